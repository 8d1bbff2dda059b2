"""Densities, derivatives and probabilities: the sizes of batches, and choices between routes."""

# Boundaries
IMAGES_PER_CALL = 2**21
IMAGE_PAIRS_PER_CALL = 2**22
BOX_IMAGES_PER_CALL = 2**20
SAMPLES_PER_IMAGE = 8  # with fewer, a term for each sample beats a sum for each pair of images
POINTS_PER_NEIGHBOURHOOD = 64  # that share one list of the samples near their images
FAR_DEPTH = 1000.0  # in e-folds below a kernel's peak; beyond what `pdf` can show
SHORT_AXIS_CELLS = 3  # an axis is short if a far point's cutoff spans more of its lengths

# Derivatives
MOST_PARTIALS_AS_A_MATRIX = 64  # up to here, one product takes them all to the data's axes
PAIRWISE_ENTRIES = 2**18  # coordinates of offsets that the backward pass holds at a time

# Quantiles
CDF_CALLS_PER_QUANTILE = 16  # that the root finder is expected to make
