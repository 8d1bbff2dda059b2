"""Sums that are folded pair by pair, or on a grid. See "Bounds and periods" in docs/accuracy.md."""

import numpy as np

from fastkde._margins.api import DOUBLE_RTOL
from fastkde._margins.direct import DRIFT_PER_ADDITION

_EPS = float(np.finfo(np.float64).eps)

# A bandwidth for which no form is given

# A point may have about so many images that each need a sum. They are counted for a fixed rtol, so
# that H does not depend on the one that is asked for.
MOST_DEFAULT_IMAGES = 128
CROWDING_RTOL = DOUBLE_RTOL

# An image counts for so many where its sum is folded along other axes. By trial, 15 to 20.
IMAGES_PER_FOLDED_SUM = 16

# So many bounded axes keep their correlations, whatever their images.
MOST_FREELY_TIED_AXES = 4

# In widths: a bound that is further than this from every sample has no images that matter.
CROWDING_REACH = 6.0

# How many rows tell which axes' bounds are the most crowded.
CROWDING_SAMPLES = 1024

# In e-folds of a kernel's volume. Less may be only rounding.
LEAST_CORRELATION_WORTH = 1e-9

# Images on a lattice

# A lattice's bound just beyond a wall is about as large as at the point itself, although the sum is
# far smaller. So there the images need as much of the tolerance as the point does. With those that
# are left out, the total is 0.5 + 0.5 (0.6 + 0.05) s, where the point's own sum, which sets the
# images' tolerance, may be s times too large. For any rtol, s is under 1.5.
OWN_SHARE_ON_LATTICES = 0.5
SUMMED_SHARE_ON_LATTICES = 0.6

# Folded pairs

# Of rtol, each to be shared among the axes. A square doubles the errors, and they still fit.
OMITTED_SHARE = 0.1
EXPONENTIAL_SHARE = 0.1
ROUNDING_SHARE = 0.1

# Of rtol, for adding up a span of the samples. At worst they are tied, and their sum drifts.
ADDITIONS_SHARE = 0.3
DRIFT_PER_TERM = DRIFT_PER_ADDITION * _EPS

# All that is left out along an axis, over the largest such term: two families on two sides, each a
# series that falls by half or more at a step, or else has as many terms that are kept.
OMITTED_TERMS = 8

# In e-folds, for a derivative's polynomial: under exp(5) out to 12 widths.
DERIVATIVE_DEPTH = 5.0

# A polynomial with float64 coefficients is not reliably closer to the exponential than this.
LEAST_EXP_ERROR = 2e-15

# Between walls that are L widths apart, the tabled factors reach exp(2 L^2), which must be finite.
LONGEST_TABLED_AXIS = 18.0

# Their exponents are then off by this much times L^2: a few operations on each.
TABLED_ROUNDING = 8 * _EPS

# Of a whitened coordinate, relative to its size, before H's conditioning magnifies it.
WHITENING_ROUNDING = 4 * _EPS

# In widths, between any sample and point. A wall that is cut off at `FARTHEST` then stays far.
WIDEST_IN_LOOPS = 1e140

# In binary places. The loops multiply the axes' factors before they scale them.
MOST_FACTOR_BITS = 400

# The loop for products of compact kernels has no exponent, so a squared weight times a product at
# the edges, of 1e-16 to the kernel's power twice over, must be a normal float64.
LOG_LIGHTEST_IN_PRODUCTS = -150.0

# Tables of a folded sum

# Of rtol, at a point where the sum is level. The rest lets the sum slope, as it does in a tail.
RESAMPLING_SHARE = 0.02  # before the envelope's gain
NODE_SHARE = 0.4
NODE_ATOL_SHARE = 0.1  # of the job's atol, or of rtol times an average sample's peak

# Finer cells leave an error of 4e-10 on each axis, from far out on a Gaussian. Beside that, the
# filters' rounding, of about 1e-14, is within `BETWEEN_TABULATED`.
TIGHTEST_TABLED_RTOL = 1e-7

# The prefilter's series, and how far the envelope reaches beyond the weights, in cells. There it is
# level, so that it outweighs the outermost weights however steep a Gaussian is. All found by trial.
PREFILTER_DEGREE = 10
ENVELOPE_OVERHANG = 2
ENVELOPE_FLOOR = 0.01
FEWEST_CELLS_PER_WIDTH = 2.5
RESAMPLING_ERROR_AT_ONE_CELL = 2e-4  # only guides the choice of cells

# The error is tabulated at so many places in a cell, at distances up to where a Gaussian has
# underflowed, and for these multiples of the least width. It is raised for what lies between.
RESAMPLING_PHASES = 8
RESAMPLING_DISTANCE = 40.0
RESAMPLING_DISTANCES = 161
RESAMPLING_WIDTHS = (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 6.0)
BETWEEN_PHASES = 1.02
BETWEEN_TABULATED = 1.25
