"""Densities, derivatives and probabilities: the sizes of batches, and choices between routes."""

# Boundaries
IMAGES_PER_CALL = 2**21
IMAGE_NUMBERS_PER_CALL = 2**22  # images, or pairs of them, times their axes
BOX_IMAGES_PER_CALL = 2**20
FEWEST_AXES_FOR_MASS_BY_AXES = 4
MOST_IMAGES_OF_A_BOX = 20  # with more, array code that goes axis by axis beats a loop for each
SAMPLES_PER_IMAGE = 8  # with fewer, a term for each sample beats a sum for each pair of images
POINTS_PER_NEIGHBOURHOOD = 64  # that share one list of the samples near their images
FAR_DEPTH = 1000.0  # in e-folds below a kernel's peak; beyond what `pdf` can show
SHORT_AXIS_CELLS = 3  # an axis is short if a far point's cutoff spans more of its lengths

# The search for images, and the choice of a route
FEWEST_AXES_TO_PRUNE = 3  # with fewer, a box of cells holds few that are out of reach
FEWEST_AXES_TO_SPARE_DECAY = 3  # with fewer, the other bound on a cutoff is as tight
FEW_IMAGES = 25  # up to here no other route is priced
PARTNERS_PER_IMAGE = 10  # whose cross terms need a sum, at a guess
POINTS_TO_COUNT = 32
IMAGES_TO_COUNT = 256  # that go on to the next axis
CELLS_TO_COUNT = 2**18  # that those may reach along it
SEARCH_SECONDS_PER_AXIS = 3e-4
IMAGE_SECONDS_PER_AXIS = 1e-8
DEPTH_TO_ROUTE_AGAIN = 60.0  # in e-folds below a kernel's peak, of a point's absolute tolerance
FEWEST_POINTS_TO_MERGE_WIDTHS = 1024  # with fewer, counting the images costs more than it saves
MOST_GROWTH_IN_IMAGES = 2.0  # that is worth it, to sum all the widths at once
TIGHTEST_EVENLY_SHARED_RTOL = 1e-9  # beyond it, a lattice needs all the tolerance that it can get

# Tables of a folded sum
FEWEST_POINTS_IN_A_SERIES = 2**14  # from here, the points' and the images' sums are planned alike
MOST_SERIES_POINTS_PER_SAMPLE = 8  # as a series is planned for as many points as samples
FEWEST_TABLED_POINTS = 2**14
MOST_TABLED_AXES = 3  # as for any lattice
POINTS_PER_NODE = 8  # with fewer, the nodes in empty corners cost more than the points save
POINTS_TO_COVER = 2048
UNCOVERED_SHARES = (0.02, 0.06)  # of the points, on the low side of a table and again on the high

# Derivatives
MOST_PARTIALS_AS_A_MATRIX = 64  # up to here, one product takes them all to the data's axes
PAIRWISE_ENTRIES = 2**18  # coordinates of offsets that the backward pass holds at a time

# Quantiles
CDF_CALLS_PER_QUANTILE = 16  # that the root finder is expected to make
