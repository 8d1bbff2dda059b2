"""The moment tree, local series and the outskirts. Times are for two cores."""

TASK_SHARE = 1 / 4  # of `Speeds.task`, that a task should last, as the estimates may be low
FIXED_CALLS = 15  # around the loops, whatever the job's size

# The moment tree
MOST_MOMENTS = 100  # of a node
ON_THE_EDGE = 1e-10  # in bandwidths: a sample so near it is not there by chance
SHELL_OVERHANG = 1.1  # the share of a leaf's and a group's radii by which the edge is blurred
MOMENT_BUILDING_SECONDS = 1e-9  # one moment of one sample, over all the levels
SHELL_OPERATION_SECONDS = 1e-11  # for one pair: one axis, or one power of one factor
MOMENT_NODE_SECONDS = 1e-10  # for one point, and each axis of a leaf in its shell
MOMENT_READING_SECONDS = 1e-11  # for one point, such a leaf, and each moment
MOMENT_POINT_SECONDS = 1e-8

# Local series
CELL_RADII = (0.5, 0.56)  # by dimension: that of a ball as large as a cell, over its side
FEWEST_SERIES_TASKS = 32
CELL_SECONDS = 5e-6  # its walks, apart from their samples
SERIES_SAMPLE_SECONDS = 6e-10  # for one cell, and each axis
SERIES_PRODUCT_SECONDS = 6e-9  # and this for a cell among the samples, in two dimensions
SERIES_POINT_SECONDS = 2e-8  # sorting it into its cell, and reading the series

# The outskirts
MOST_OUTSKIRTS_SHARE = 1 / 3  # of the samples, that the outskirts or the points may number
CORE_PASSES = 5  # over each coordinate
CORE_SUBSAMPLE = 1024  # of the points and of the samples, from which the core is chosen
CORE_RATIO = 1.05  # its radius is a power of this, so that similar jobs share one
OUTSKIRTS_DEPTH = 10  # in e-folds below one kernel's peak, that the innermost point's sum may lie
