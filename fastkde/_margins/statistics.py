"""The statistics. See "Bounds and periods" in docs/accuracy.md, and docs/distribution.md."""

import numpy as np

_EPS = float(np.finfo(np.float64).eps)

# Images

# A Gaussian this many times wider than a closed axis folds to a constant. Between two walls its
# greatest ripple is 2 exp(-(2.6 pi)^2 / 2), which is under 1e-14, and a period's is smaller.
FLAT_WIDTH = 2.6

# Of the tolerance, for the images left out, and as much again for the error in the others. The
# images' sums fall off so fast that a small share is cheap, and the points keep the rest.
# Where a lattice may sum them they get more: see `walls.SUMMED_SHARE_ON_LATTICES`.
IMAGE_SHARE = 0.05

# Of `cells.rounded_image`, relative to the bounds: a few operations, each off by half an ulp.
IMAGE_ROUNDING = 2 * _EPS

# Stands in for the size of a sum that is exactly 0. The least float64 is exp(-744.4).
LOG_BELOW_FLOAT64 = -750.0

# The images left out along one axis are counted as no more than the point and its two nearest
# mirror images, and one for each cell in so many bandwidths. That is a generous allowance, as the
# terms beyond the cutoff fall by a factor of about e or more in each bandwidth.
NEAREST_IMAGES = 3
CROWDED_BANDWIDTHS = 100

# Any share of the decay gives a bound. This one is near the tightest on 5 to 20 axes.
SPARED_DECAY = 0.06

# A Gaussian's tail beyond so many widths is under 1e-21 of it, which no float64 sum can feel.
FARTHEST_IMAGE_WIDTHS = 10.0

# A log-density this far below a kernel's peak is over 30 widths from any sample. Between walls, any
# long tail but the Gaussian's then takes ever more images. What needs no exact value stops here.
LONE_DEPTH = 500.0
LONE_DEPTH_OF_ERROR = LONE_DEPTH + 40  # an absolute error this deep cannot be felt above that

# Nothing is known of a kernel function's tails, so these are guesses, in bandwidths. The first is
# doubled until that changes nothing. The second is where a Gaussian has underflowed.
FUNCTION_FIRST_CUTOFF = 8.0
FUNCTION_CROSS_TERM_CUTOFF = 40.0

# Images of total size e, left out beside kernels whose squares add up to Q, change the squares of
# the folded kernels by about 2 e sqrt(Q). Twice that allows for the folded kernels' being larger.
CROSS_TERM_GROWTH = 4

# The cross terms of N images are at most N times their squares, and N is under exp(17).
LOG_MOST_CROSS_TERMS = 20.0

# The box that finds the samples near some images is widened, so that rounding loses none: by a
# share of the cutoff, and by a few ulps of its corners.
NEIGHBOURHOOD_WIDENING = 1.001
NEIGHBOURHOOD_ROUNDING = 1e-15

# Corners

# A kernel's mass beyond a wall is taken to fall in a straight line, from a half to 0 at this many
# standard deviations. That has the area of the Gaussian's tail, and leaves far walls no say.
SPILL_REACH = 1.6

# How many rows tell how much of the mass spills at each corner.
CORNER_SAMPLES = 4096

# A corner's skew is small in mass but plain to see, so it counts for this many times its mass. By
# trial, a normal law that is cut to a quadrant at its mean keeps a correlation from about 0.95.
CORNER_IMPORTANCE = 20.0

# Weights

# Above this share, one sample is treated apart. Up to it, dividing by 1 less a share at most
# doubles an error.
DOMINANT_SHARE = 0.5

# Times sqrt(n), which no scale of Abramson's exceeds with equal weights. Only a lone sample of
# almost no weight gets this far beyond.
MOST_ABRAMSON_SCALE = 30

# The variance expands a square, a^2 - 2 a b + b^2, whose coefficients' sizes add up to this. Each
# of its sums gets rtol divided by it.
VARIANCE_TIGHTENING = 4

# No standard error that float64 holds can feel an error this small, even at the tightest rtol.
LOG_NEGLIGIBLE_STDERR = LOG_BELOW_FLOAT64 - 40

# The gradient of the log-density. A depth is in e-folds below one kernel's peak.

# The compiled loops drop the slope of a pair that is 1e15 bandwidths apart. The exponential
# kernel gets there soonest, at that same depth.
DEEPEST_IN_LOOPS = 1e14

# Rule 1's 16 eps, for each of the two sums in the ratio.
RATIO_ROUNDING_PER_DEPTH = 32 * _EPS

# Up to this depth that rounding is under 1e-10, and is accepted whatever the tolerance.
SHALLOW_DEPTH = 1e4

# The backward pass

# The bandwidth's gradient magnifies the sums' errors by the points' distance from their centre, in
# bandwidths. Up to here the default rtol leaves it four digits; beyond, the sums are tightened.
ORDINARY_DISTANCE = 100.0

# Of float64's rounding, which then leaves about seven digits. Beyond, a point goes pair by pair.
MOST_MAGNIFICATION = 1e9

# Probabilities

# The promise of `ppf`: the distribution function at a quantile is within this of the probability.
QUANTILE_MASS_ERROR = 1e-9

# In bandwidths. No kernel's peak is much above 1, so this moves about a tenth of that mass.
QUANTILE_RESOLUTION = 1e-10
