"""The passes over the samples and the points on the way in, and over the values on the way out."""

# The host's tasks. They depend on the array's shape alone, so that the bits do too.
TASKS_PER_PASS = 64
FEWEST_NUMBERS_PER_TASK = 2**16  # so that NumPy's calls are long beside their hold on the GIL
MOST_NUMBERS_PER_TASK = 2**18  # a huge page of fresh memory, and within reach of the cache
FEWEST_ROWS = 128  # in a task, beside which its extremes are small
FEWEST_ROWS_FOR_PRODUCTS = 2048  # beside which its d x d products are small
MOST_NUMBERS_WITHOUT_TASKS = 2**17  # less work than this does not repay waking a thread
MOST_FLAT_NUMBERS_WITHOUT_TASKS = 2**19  # the same, for one quick operation on each
MOST_AXES_IN_LANES = 4  # with more, matrix products are faster
MOST_AXES_COPIED_BY_COLUMN = 3  # from a table with gaps, or in another order
SURVEY_LANES = 256  # whose running extremes and sums stay in the nearest cache

# Pieces of a Gram matrix that are too small to wake BLAS's threads
SMALL_GRAM_NUMBERS = 2000  # with fewer coordinates than this, it is one such piece already
MOST_DOT_PRODUCT_AXES = 4  # dot products beat so thin a matrix product
LONGEST_DOT_PRODUCT = 8192
ROWS_PER_RUN = 128  # NumPy releases the GIL only for a call that has over 500 results
FEWEST_RUNS = 4  # that are added to the tiles at a time

# A GPU
NUMBERS_PER_DEVICE_BLOCK = 2**24  # that array code takes on at a time
SURVEY_TILE_AXES = 4  # that one thread follows
SURVEY_ROWS_AHEAD = 8  # long ones, whose loads are in flight together
MOST_AXES_FOR_FUSED_SUMS = 32  # with more, a matrix product is faster
SURVEY_BLOCKS_PER_MULTIPROCESSOR = 4  # the host reads a record from each
FEWEST_ROWS_PER_THREAD = 4
