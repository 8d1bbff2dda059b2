"""Whitening, spatial ordering and the tree's boxes."""

FEWEST_BLOCK_ROWS = 256  # that array code takes on at a time

# Whitening
MOST_AXES_FOR_ARRAY_CODE = 16  # on the CPU, where longer rows fill a compiled loop's lanes
AXES_PER_WHITENING_CUT = 4  # its blocks shrink by d over this, so that BLAS starts no threads
MOST_AXES_WITHOUT_BLAS = 64  # on a GPU, where a larger full matrix goes to a matrix product

# Ordering
AXIS_PROBES = 32  # rows of a segment, from which its widest axis is guessed; a warp has as many
MOST_LEVELS_FOR_ONE_CUT = 8  # a deeper tree cuts along each axis twice

# Ordering on the CPU, in rows
ORDERING_TASKS = 32  # where that leaves each one enough rows
FEWEST_TASK_ROWS = 2**13  # with fewer, a task would hold the GIL for much of its time
MOST_TASK_ROWS = 2**15  # which stay in a core's cache
MOST_ROWS_FOR_ONE_CORE = 2**16  # several cores share the sorting of a longer segment

# Ordering on a GPU, in rows
KEYS_PER_BLOCK = 1024  # that share the cost of probing their segment
SHARED_KEYS = 4096  # a power of two. One block sorts so many in its shared memory.

# The nodes on a GPU
LEVELS_PER_LAUNCH = 8

# Walking the tree. A group of points skips a node only if all of them can, so it looks further than
# any one of them by about this many of its own radii. On a GPU that gives the pairs of a simulated
# walk to within 4%, for 10^6 normal samples in 2, 4 and 6 dimensions.
GROUP_REACH = {"numba": 0.5, "cupy": 1.6}

# Far tiles lie beyond a point's nearest sample by d plus this, in squared bandwidths. That is about
# the 97th percentile of chi-squared, as float32's error on the rest of the sum fits the budget.
NEAR_SQUARED_DISTANCE = 7

# The moment tree
MOMENT_GROUP = 16  # points that walk together
MOMENT_LEAF = 16  # samples; a multiple of the group
WIDE_SHELL_ROWS = 4  # samples that a group takes at a time; they must divide the leaf
NARROW_SHELL_ROWS = 1
MOMENT_TASK_SAMPLES = 2**17  # under the nodes whose moments one task finds

# Local series
CELL_SIDE = 2.0  # in bandwidths
MOST_SERIES_TERMS = 28  # along one axis; a multiple of the rows
SERIES_LEAF = 128  # samples; a multiple of the lanes
SERIES_LANES = 8
SERIES_ROWS = 4  # coefficients that are added up, or vectors of points that are read, at a time
CENTRE_DEPTH = 2.0  # the samples that place a series' centre lie within so many e-folds of the best
SERIES_BUDGET_SHARE = 0.3  # of the tolerance, for skipped nodes, and again for the terms left off
SERIES_SPENDING_SHARE = 1 / 32  # of what is left of either, that one node may take
