"""Array code: how coordinates are laid out, and the reference's blocks."""

LONG_ROW = 16  # with more numbers than this, arithmetic along a row vectorises
MOST_AXES_ALWAYS_WIDENED = 16  # with more, float32 coordinates are stored as they came
FOLDED_NUMBERS = 1024  # short rows are joined up to this length, so that reductions vectorise
FEWEST_FOLDS = 4  # that repay the joining
SAMPLES_FOR_MIDDLE = 127

# The overview: rows that stay on the host, from which small subsamples are drawn
MOST_OVERVIEW_ROWS = 1024
FEWEST_OVERVIEW_ROWS = 128
MOST_OVERVIEW_NUMBERS = 2**16  # more would be slow to read from a GPU

# BLAS and LAPACK start threads for large matrices, which then spin on the cores that the sums need.
THREADED_AXES = 128  # from here LAPACK does, so matrices are factorised in tiles
MOST_QUIET_AXES = 2048  # with more, the spinning is short beside the work, and tiles are slower
TILE_AXES = 32
MOST_QUIET_PRODUCTS = 2**18  # of single numbers, in one product of matrices

# Numbers in a block of pairs. Larger blocks save calls, but a short job would not earn back the
# fresh memory.
GPU_BLOCK_NUMBERS = 2**24
LONG_JOB_BLOCK_NUMBERS = 2**18
SHORT_JOB_BLOCK_NUMBERS = 2**16
LONG_JOB_PAIRS = 2 * 10**6
FEWEST_NUMBERS_PER_PAIR = 4  # temporary arrays hold this many in any case
FEWEST_BLOCK_PAIRS = 64
ARRAYS_PER_BLOCK = 4  # at least half as many as are alive at a time
MOST_KEPT_NUMBERS = 2**21  # glibc takes no notice of a piece of 32 MiB
POINTS_PER_SPAN = 8  # that share the work of laying out a span of samples
