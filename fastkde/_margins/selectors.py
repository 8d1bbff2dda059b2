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

# A guard against an endless descent: these steps could change a width by a factor of 1e173.
MOST_STEPS = 2000

# Where each step costs a sum over pairs, a descent ends at 0.1% of a width, far inside the 3% to
# which H is held. Where steps cost next to nothing, it goes on.
SUMMED_TOLERANCE = 1e-3
ALGEBRAIC_TOLERANCE = 1e-6

# Of the sums in a criterion, whatever the estimate's own. See `DIFFERENCE_STEP`.
FUNCTIONAL_RTOL = 1e-6

# Ties

# Cross-validation comes down from this many times the normal-scale width. No density of the same
# variance has an asymptotically optimal width above 1.08 times it, in one dimension.
OVERSMOOTHING = 1.5

# Gaussians as wide as this share of the gap between them add up to a ripple of
# 2 exp(-2 pi^2 0.4^2), or 8%, which grows fast as they narrow. Such a kernel shows the rounding.
SPIKE_SHARE_OF_GAP = 0.4

# Where no values are tied there is no rounding to show, so only an endless descent is stopped.
SPIKE_SHARE_WITHOUT_TIES = 1e-6

# At this many times a spike's width, the ripple is down to 0.2%, and the rounding is hidden.
HIDING_WIDTHS = 1.5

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
