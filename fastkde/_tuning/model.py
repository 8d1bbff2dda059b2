"""Array code: how coordinates are laid out, and the reference's blocks."""

LONG_ROW = 16  # with more numbers than this, arithmetic along a row vectorises
MOST_AXES_ALWAYS_WIDENED = 16  # with more, float32 coordinates are stored as they came
FOLDED_ROWS = 512  # short rows are joined so many at a time, so that reductions vectorise
FEWEST_FOLDS = 4  # that repay the joining
SAMPLES_FOR_MIDDLE = 127

# The overview: rows that stay on the host, from which small subsamples are drawn
MOST_OVERVIEW_ROWS = 1024
FEWEST_OVERVIEW_ROWS = 128
MOST_OVERVIEW_NUMBERS = 2**16  # more would be slow to read from a GPU

# SciPy's LAPACK is quicker to call than NumPy's. From this size it starts threads, which stall
# behind NumPy's own.
THREADED_AXES = 128

# Numbers in a block of pairs. Larger blocks save calls, but a short job would not earn back the
# fresh memory.
GPU_BLOCK_NUMBERS = 2**24
LONG_JOB_BLOCK_NUMBERS = 2**17
SHORT_JOB_BLOCK_NUMBERS = 2**16
LONG_JOB_PAIRS = 10**7
FEWEST_NUMBERS_PER_PAIR = 4  # temporary arrays hold this many in any case
FEWEST_BLOCK_PAIRS = 64
POINTS_PER_SPAN = 8  # that share the work of laying out a span of samples
