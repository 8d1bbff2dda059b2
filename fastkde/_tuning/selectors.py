"""The sample covariance and the bandwidth selectors."""

NUMBERS_PER_FUNCTIONAL_JOB = 2**24  # points times partial derivatives
CONDENSED_FROM = 2**15  # samples in one dimension, for merging close ones to pay
SAMPLES_TO_BOUND_GAPS = 1024  # that are looked at before all are sorted

# Blocks of samples, whose products are summed at a time
SAMPLES_PER_BLOCK = 2**15  # on the host, divided by the number of whole groups of axes
AXES_PER_GROUP = 4
FEWEST_SAMPLES_PER_BLOCK = 2048
SAMPLES_PER_DEVICE_BLOCK = 2**22

# Pieces of a Gram matrix that are too small to wake BLAS's threads
SMALL_GRAM_NUMBERS = 2000  # with fewer coordinates than this, it is one such piece already
MOST_DOT_PRODUCT_AXES = 4  # dot products beat so thin a matrix product
DOT_PRODUCT_LENGTH = 8192
MOST_TILE_AXES = 32
PRODUCTS_PER_TILE = 2**18
