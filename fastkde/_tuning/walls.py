"""The loops that fold kernels at walls: their costs, and the sizes of their blocks."""

# Folded pairs, in the operations of `Speeds.operation`
PAIR_OPERATIONS = 40
OPEN_AXIS_OPERATIONS = 6
TABLED_AXIS_OPERATIONS = 40
IMAGE_OPERATIONS = 36
COLUMN_OPERATIONS = 6
REFERENCE_SLOWDOWN = 10  # of array code, beside its plain sum

TASKS_PER_JOB = 64  # unless they would be too short or too long
FEWEST_TASK_CALLS = 16  # the least that a task lasts, in units of `Speeds.call`
LANES = 8
WIDE_ROWS = 4
NARROW_ROWS = 2
SAMPLE_MULTIPLE = 4  # of both numbers of rows
BLOCKS_PER_MULTIPROCESSOR = 8  # that a launch aims at, by splitting the samples
FEWEST_SAMPLES_PER_SPLIT = 32

# Products at pairs of images
TILE = 32  # samples that share a box: a multiple of LANES times both numbers of rows
TILES_PER_GROUP = 32
PRODUCT_OPERATIONS = 12  # for each sample, at worst, per axis
