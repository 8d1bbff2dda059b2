"""The sample covariance and the bandwidth selectors. docs/bandwidths.md states what they give."""

import numpy as np

# The covariance

# Sums are taken about the heaviest sample, which is within sqrt(n) standard deviations of the
# mean. That can cancel a factor of n: three digits here. More samples of equal weight use the
# median, which is within one.
MOST_SAMPLES_ABOUT_THE_HEAVIEST = 1000

# Sums of squares in this range are a hundred decades from overflow and underflow. Outside it, the
# samples are summed again in units of their own range.
SMALLEST_PLAIN_SQUARES = 1e-200
LARGEST_PLAIN_SQUARES = 1e200

# Such a unit and its reciprocal are both normal numbers, whose binary exponents end at 1022.
LARGEST_UNIT_EXPONENT = 1000

# Rounding each entry of a correlation matrix by a few eps moves its eigenvalues by up to d times
# that. An eigenvalue below d times this cannot be told from 0.
COLLINEAR_EIGENVALUE = 16 * float(np.finfo(np.float64).eps)

# The descent. Lengths are in the logarithm of a width.

# A criterion can have several valleys, and the answer is the first on the way from the start. A
# step changes a width by at most 22%, so as not to jump over one.
LONGEST_STEP = 0.2

# Half the span of a central difference. Its error goes as the square of this, 2.5e-5, and that
# from the sums as `FUNCTIONAL_RTOL` over this, 2e-4. Both are below `SUMMED_TOLERANCE`.
DIFFERENCE_STEP = 0.005

# A step that overshot is cut to a share in this range, so that it neither stalls nor collapses.
SHORTEST_CUT = 0.1
LONGEST_CUT = 0.6

# Steps and tolerances are in units of the start's shape. So a search begins afresh once the widths
# have changed by factors that differ this much, as they do where an outlier stretched the start.
MOST_DISTORTION = 8

# A guard against an endless descent: these steps could change a width by a factor of 1e173.
MOST_STEPS = 2000

# Where each step costs a sum over pairs, a descent ends at 0.1% of a width, far inside the 3% to
# which H is held. Where steps cost next to nothing, it goes on.
SUMMED_TOLERANCE = 1e-3
ALGEBRAIC_TOLERANCE = 1e-6

# Of the sums in a criterion, whatever the estimate's own. See `DIFFERENCE_STEP`.
FUNCTIONAL_RTOL = 1e-6

# The pairs of different observations are found as all pairs less the own ones. With a smaller share
# of the weight than this, that difference keeps under two digits.
LEAST_SHARE_OF_OTHER_PAIRS = 100 * FUNCTIONAL_RTOL

# Cross-validation comes down from this many times the normal-scale width. No density of the same
# variance has an asymptotically optimal width above 1.08 times it, in one dimension.
OVERSMOOTHING = 1.5

# The squared bias of a second-order kernel goes as this power of its width.
BIAS_ORDER = 4

# Limits on the widths

# Gaussians as wide as this share of the gap between them add up to a ripple of
# 2 exp(-2 pi^2 0.6^2), or 0.2%. At 0.4 it is 8%, and the rounding shows.
HIDING_SHARE_OF_GAP = 0.6

# A search that ends within this factor of a limit was held by it.
NEARLY_ON_THE_LIMIT = 1.1

# Where there is no rounding to hide, only an endless descent is stopped: at this share of about
# the mean gap between the values.
SPIKE_SHARE = 1e-6

# Or at a kernel whose width across is this share of its width along an axis, beyond what the data's
# own correlations explain. Its inverse then still has six digits.
FLATTEST_SHARE = 1e-5

# A scalar H hides the rounding of this share of the columns: of all, up to ten. A few tied columns
# among many cannot pull it far down, and it would be spoilt for the rest if it had to hide them.
SHARE_OF_COLUMNS_HIDDEN = 0.9

# Of the length of a closed axis. A kernel so wide leaves 11% of a period's first harmonic and 58%
# of the slope between two walls. A wider one gains little on flat data, and has many more images.
WIDEST_SHARE = 1 / 3

# In standard deviations. It stops the search for a pilot for flat data, and is far beyond others.
WIDEST_PILOT = 10.0

# Ties

# Values are equal if they agree to this many bits of the distance between the quartiles. That
# forgives five digits of rounding error, and is far finer than any bandwidth.
BITS_THAT_TELL_APART = 36
ROWS_FOR_SPREAD = 127

# If at most this share of the observations repeat another, H moves by about 1% for it.
NEGLIGIBLE_REPEATS = 0.02

# Equal rows count as copies only if they are this many standard errors more than chance would give.
# For Poisson counts, the variance of the noise that fourth differences find is this factor times
# the sum of the squared means: twice the sum of the differences' squared autocorrelations.
SIGNIFICANT_ERRORS = 3
VARIANCE_OF_NOISE = 5.3

# A normal column has so few values, in effect, if it is rounded to 0.3 standard deviations. The
# kernel that hides that is wide enough for copies to do no harm.
FEWEST_VALUES_TO_SHOW_NOISE = 12

# A unit of rounding is the least of so many gaps in a row. A gap is also one if it differs from the
# two beside it by less than this log-ratio. Among continuous values, 4% of the gaps pass for units.
# So if a share this large of the ties seem to be copies, all are taken to be.
GAPS_TO_FIND_ROUNDING = 65
LIKE_GAPS_LOG_RATIO = 0.2
NEARLY_ALL_REPEATED = 0.8

# A point mass is this many times as common as any of so many values on each side. A Laplace
# density's peak is that steep only if it is rounded to more than its scale.
POINT_MASS_RATIO = 3
POINT_MASS_NEIGHBOURS = 2
# It matters if its pairs weigh this share of the other pairs of equal values, own pairs included.
# And it is no chance if it has so many copies.
POINT_MASS_PAIR_SHARE = 0.25
FEWEST_IN_POINT_MASS = 4
# A column of fewer values is made of categories, with no rest for H to suit. And the rows that are
# in no point mass must be enough to choose H from.
FEWEST_VALUES_AROUND_POINT_MASS = 8
FEWEST_UNCUT_ROWS_PER_AXIS = 10

# This gives about half the normal-scale width, as the data may be less smooth than normal ones.
CAUTIOUS_SHARE_OF_QUARTILE_RANGE = 0.4

# Sums over pairs

# At the root of 40 + 5 r widths, the Gaussian's derivative of order r is below 1e-8 of its peak.
# A lattice's highest frequency is that many reciprocal widths or more. The terms that matter lie
# below a third of it, where the aliases of an eighth-order spline are 3e-6 of the signal.
SQUARED_CUTOFF = 40
SQUARED_CUTOFF_PER_ORDER = 5

# Images are a small part of a sum, and their number grows as a power of their reach. At the root of
# 25 + 2 r widths, the derivatives up to order 6 are below 1e-4 of their peak.
SQUARED_IMAGE_REACH = 25.0
SQUARED_IMAGE_REACH_PER_ORDER = 2

# Above three dimensions the own pairs are so large a part of a criterion that it can spare the
# 0.1% of a kernel's mass that lies beyond this shorter reach.
SQUARED_IMAGE_REACH_SHARE_IN_MANY_AXES = 0.4

# The pairs of a sample with its own images are a few percent of the own pairs, so this many rows
# give them closely enough.
ROWS_FOR_OWN_IMAGES = 2048

# With many walls, each sample has hundreds of images. Above three dimensions, only so many samples
# then stand second in the pairs that their images keep within these numbers. That adds noise to H.
IMAGES_PER_SAMPLE = 16
IMAGES_ALWAYS_ALLOWED = 2**16
FEWEST_PARTNERS = 128

# The mirrors double with each bounded axis. Beyond this many, the sums go axis by axis instead.
# An axis counts if a sample is within so many normal-scale widths of a bound: see the reach above.
MOST_MIRRORED_AXES = 3
WIDTHS_TO_A_BOUND_IN_REACH = 3

# Those sums take partners for this many pairs times axes, or more as the samples grow in number, so
# that the noise in H still falls. Both were found by trial.
SEPARABLE_TERMS = 2**21
SAMPLES_PER_PARTNER = 32

# The spectrum, in one dimension

# One spectrum serves the widths within this ratio. It has this many cells to the narrowest. The
# fourteenth derivative, the highest in use, peaks at 0.47 radians a cell, where the aliases of an
# eighth-order spline are (0.47 / 5.8)^8, or 2e-9, of the signal.
WIDTH_RATIO = 4
CELLS_PER_WIDTH = 8

# In widths, and in reciprocal widths for frequencies: the Gaussian is exp(-50) there.
GAUSSIAN_CUTOFF = 10

# Many samples are merged in cells of a quarter of the narrowest gap between 256 quantiles. Such a
# cell holds about a thousandth of the mass at most, so it is far finer than a bandwidth.
CONDENSING_QUANTILES = 256
CELLS_PER_QUANTILE = 4

# Searches in one dimension

# A smaller H, in units of the data's variance, is about to underflow.
SMALLEST_VARIANCE = 1e-300

# Both are far inside the 3% to which H is held.
SCV_TOLERANCE = 1e-4  # of the normal-scale width
ROOT_TOLERANCE = 1e-5  # in log h

# Steps in log h, with which a root is bracketed. Two roots within one step could be missed.
SJ_STEP = 0.3
ISJ_LEAST_STEP_UP = 0.4
ISJ_STEP_DOWN = 1.5  # this one only seeks a width below the root, so it can be long

# The smallest fixed point is wanted, so the search starts at n^(-1/5) over this, well below it for
# most data. It gives up at a width of exp(3) standard deviations or exp(25) robust ones, which is
# wider than the data.
ISJ_UNDERSMOOTHING = 16
ISJ_LARGEST_LOG_WIDTH = 3
ISJ_LARGEST_ROBUST_LOG_WIDTH = 25

# Kernels of higher order

# The widening goes as less than the fifth root of the sample size, so a coarse table of sizes does.
EQUIVALENT_SIZES = 64

# In standard deviations. These hold the best width of any order for up to 1e10 normal samples, and
# the frequencies that its error comes from. The integrand is smooth in their logarithm.
NORMAL_WIDTH_RANGE = (0.005, 10.0)
SQUARED_FREQUENCY_RANGE = (1e-4, 1e8)
SQUARED_FREQUENCIES = 1024

# With more, the variance comes from frequencies at which 1 - L is lost to rounding. The widening is
# by then small, and changes slowly.
MOST_AXES_FOR_NORMAL_ERROR = 64

# At this many times the Gaussian's width, 2 phi_H - phi_2H hides rounding better than the Gaussian
# did. By trial, it is also about the best for a density with a kink. The search's end is in log h.
LEAST_WIDENING = 1.15
WIDENING_TOLERANCE = 0.02
