"""The bandwidth selectors."""

NUMBERS_PER_FUNCTIONAL_JOB = 2**24  # points times partial derivatives
SEPARABLE_PAIRS_PER_BLOCK = 2**14  # so that the arrays stay in the cache
SEPARABLE_TERM_SECONDS = 1e-8  # for one pair along one axis, at the least
FEWEST_PROBES = 8  # that a search is taken to need, in judging whether it would take hours
CONDENSED_FROM = 2**15  # samples in one dimension, for merging close ones to pay

# The spectrum of a lattice. Its nodes are counted once for each mirror image.
MOST_SPECTRUM_AXES = 3  # the loops that spread have no more
NODES_ALWAYS_ALLOWED = 2**21
NODES_PER_SAMPLE = 96
MOST_NODES = 2**25
PAIRS_PER_NODE = 2  # with fewer, and no images, it is quicker to sum the pairs
MOST_NODES_READ_TO_HOST = 2**19  # the host then works faster than it could launch
SPECTRA_KEPT = 3

# A lattice also serves kernels that are wider or narrower than the one it was made for. Its cells
# are the finer while that costs little beside spreading the samples again.
WIDENING = 1.5
LEAST_NARROWING = 1.25
MOST_NARROWING = 4.0
SPARE_NODES_PER_SAMPLE = 1 / 8
CONDITIONING_WORTH_SPHERING = 2.0  # a correlation of about 0.5

# Spreading
RTOL_FOR_PLACING = 1e-6  # of the sum whose device is chosen
ADDITIONS_PER_COPIED_NODE = 64
FEWEST_ADDITIONS = 2**20  # in one task
MOST_SAMPLES_PER_RUN = 2**19  # so that Ctrl-C is felt
ADDITIONS_PER_ARRAY = 2**17  # that array code makes at a time
