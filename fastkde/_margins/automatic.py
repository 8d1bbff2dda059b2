"""The automatic bandwidth. docs/automatic.md explains the method.

"By trial" means on the known densities of bench/truths.py, from 10 to 20,000 samples.
"""

# The draws

# With so many, the width varies by a few percent from one set of draws to the next.
MOST_DRAWS = 2**15
MOST_DRAWN_NUMBERS = 2**21  # fewer are drawn in many dimensions, where little detail can be seen
FEWEST_DRAWS = 2**11

# In typical offsets. Farther rows are moved in to here, so that squares stay finite.
FARTHEST_OFFSET = 1e100

# Over the heaviest. Lighter draws hold under 1e-4 of the mass in all, and are left out so that they
# have no say in a column's spread or rounding.
LIGHTEST_WEIGHT = 1e-9

# Equal shares often end exactly on a quantile. Pulled a little towards the median, the quantiles
# pick the same rows however the sums are rounded.
QUANTILE_PULL = 1 - 1e-7

# Below this effective size there is no shape to see, and Scott's rule serves.
FEWEST_OBSERVATIONS = 3.5

# Fewer draws than this give a covariance far noisier than that of all the rows.
FEWEST_DRAWS_PER_AXIS = 8

# Ties

# In typical offsets. Rows are rounded to this, so that 0.1 + 0.2 ties with 0.3.
FINEST_DIFFERENCE = 2.0**-40

# With fewer observations than this for each distinct row, a step is too short to bound a kernel.
COPIES_THAT_MATTER = 1.1

# Steps of one lattice differ by less than this share, even in float32 or after a logarithm.
STEP_TOLERANCE = 0.1

# Where the steps vary, the kernel hides those of this share of the observations.
STEP_QUANTILE = 0.8

# Under kernels this many steps wide, the ripple that rounding leaves is 2 exp(-pi^2 / 2), or 1.4%.
LEAST_WIDTH_IN_STEPS = 0.5

# The Gaussian's kin of orders 2, 4 and 8 leave that ripple if they are about 1.2, 1.5 and 1.8 times
# as wide: the order to this power.
LEAST_WIDTH_ORDER_POWER = 0.28

# A value that is so many times as common as both its neighbours is an atom, and no part of a
# density. The repeats of a Markov chain seldom differ so much.
ATOM_RATIO = 16

# Repeats among the draws are a rough count, so they are believed only if there are this many times
# as many as chance would give, even after so many standard errors are taken off.
REPEATS_EVIDENCE = 2
REPEATS_STANDARD_ERRORS = 2

# Kernels of higher order

# The share of their widening on normal data that they get: all of it oversmooths peaks. By trial.
SHARE_OF_WIDENING = 0.85

# One dimension

# Between these, the grid has about a cell for each row.
FEWEST_CELLS = 2**10
MOST_CELLS = 2**14

CELLS_PER_QUANTILE = 4
BULK_QUANTILE = 0.75  # of the gaps between those quantiles
SPARE_RUNGS = 4

# The grid is at most this many times the length that the bulk of the samples fill. What lies
# beyond is folded back, and is too sparse to disturb the bulk.
GRID_IN_BULKS = 8.0

# In bulks. A kernel of any use is too narrow to bridge such a gap, so longer ones are closed up.
LONGEST_GAP = 0.93

RUNGS_PER_GRID = 6  # even, so that the next grid's cells are a whole number of this one's

# With more noise, a kernel holds only a sample or two. That is of no use, and far from normal.
MOST_NOISE = 0.7

# A band's detail is what it has above its noise and so many standard errors. By trial.
BAND_STANDARD_ERRORS = 1.0

# Successive bands partly cancel. A spike of mass w puts w / 3 in every band above its own width,
# yet its bias is at most 2 w. This factor on the sum so far makes that the limit.
BAND_OVERLAP = 5 / 6

# Bias and noise add as squares where they lie together, and plainly where they lie apart.
ERROR_NORM = 1.5

# No density of a given variance needs more than this times sd n^(-1/5): the oversmoothed bandwidth.
OVERSMOOTHED_WIDTH = 1.144

# At a wall or on a circle a density need not fall to 0, and is then best served by wider kernels.
FLAT_ALLOWANCE = 2.0

# Several dimensions

# With these, the choice of probes moves a width by a few percent.
FEWEST_PROBES = 96
MOST_PROBES = 256
MOST_PROBES_PER_AXIS = 64
NUMBERS_PER_PROBE = 20
MOST_NEIGHBOURS = 2**13

# The pilot's variance over the normal rule's: curvature needs more smoothing than height. By trial.
PILOT_RATIO = 2.0

# The first look is through a pilot that holds only so many neighbours, which hides no structure. If
# they fill more than this share of its variance there is none, and the rounds go on from the normal
# rule. Chance alone leaves about 1 +- 0.07.
FIRST_NEIGHBOURS = 5.0
FIRST_PROBES = 48
FEATURELESS_VARIANCE = 0.8

# A probe's covariance is taken over at least about so many neighbours.
FEWEST_NEIGHBOURS = 8.0
LEAST_FREEDOM = 1e-3  # keeps it finite if a probe has no second neighbour

# A probe with under this share of the median probe's mass is a stray, and has less of a say.
STRAY_MASS = 0.05

# So has one whose neighbours have under this share of the median probe's variance. By trial.
SPIKE_VARIANCE = 0.1

LEAST_OTHERS = 1e-6  # a smaller share of a row, once its probe is left out, is rounding
DEEPEST_NEIGHBOUR = 40.0  # exp(-this) adds nothing, and is spared the slow path of an underflow

# The neighbours' variance, in the pilot's. Below the first it may be 0 by chance. Above the second
# the blob's is lost in the noise. The next round goes on from there.
LEAST_SEEN_VARIANCE = 1e-3
GREATEST_SEEN_VARIANCE = 0.95

# Of the variance that the eigenvalues would have with no pilot, at least this share is left.
LEAST_SHAPE_NOISE = 0.1

# Over 1, as the images beyond walls add to a blob's mass.
GREATEST_BLOB_SHARE = 3.0

# Keeps H well clear of singular where the samples lie on a curve or on parallel planes.
LEAST_CORRELATION_EIGENVALUE = 1e-12

# A blob is searched for a flat if its correlations have an eigenvalue below the first. One with a
# smaller share of the rows does not draw the blob in, and a few rounds find any other. By trial.
THIN_BLOB_VARIANCE = 0.02
LEAST_FLAT_SHARE = 0.2
FLAT_ROWS_PER_AXIS = 4  # as any d rows lie on a flat
FLAT_ROUNDS = 4

# In a blob's widths. A flat is thinner than the first, which allows for float32's rounding.
FLAT_THICKNESS = 1e-5
OFF_FLAT_HEIGHT = 10 * FLAT_THICKNESS

# The rounds end once no variance of the pilot would change by more than this factor.
SETTLED_RATIO = 1.5
MOST_ROUNDS = 10

# With so many axes or so few rows, the probes' neighbours give a rough covariance. It must then
# beat the plain one in likelihood, by this much over the whole sample. With fewer rows still, it
# could do so by chance. All by trial.
FEWEST_AXES_FOR_CONTEST = 5
MOST_ROWS_FOR_CONTEST = 100
WINNING_LOG_LIKELIHOOD = 3.0
FEWEST_ROWS_FOR_BLOBS = 8

# Beyond this, the draws are at most 8 for each axis: too few for a blob's own full covariance,
# whose search would take seconds.
MOST_AXES_FOR_FULL_BLOBS = 512

# In pilot widths. Space is wrapped on a torus of this side, on which a squared distance is good to
# about 1e-8 for each axis, and distant clusters seldom meet. A point too far out to have a place on
# it is first moved in.
TORUS_SIDE = 10_007.0
FARTHEST_POINT = 1e14

# In pilot widths: a row farther than this from a wall has no image that matters.
IMAGE_REACH = 3.0

# In typical offsets: a row beyond this has no say in the covariance, which it could make singular.
FARTHEST_INLIER = 1e3

# The normal rule has the least squared error as n grows. The variance that misplaces the least mass
# is (the first - the second / d) times that: a fit to normal samples, for n = 10 to 2,000 and d = 2
# to 50.
MASS_FACTOR_LIMIT = 1.7
MASS_FACTOR_SHORTFALL = 1.3
