"""When a group may be taken with the others. See "Accuracy" in docs/batches.md."""

import numpy as np

from fastkde._margins.direct import DRIFT_PER_ADDITION, ROUNDING_SHARE
from fastkde._margins.jobs import EXACT_RTOL, harmless_slip

_EPS = float(np.finfo(np.float64).eps)

# The CPU first adds a point's terms as they are, and those under 2^-1022 are lost. Beside a sum of
# this size they cannot show, even times a higher-order kernel's polynomial. A smaller sum is found
# again, in units of its largest term.
FAINTEST_PLAIN_SUM = 2.0**-500

# A covariance must clear the test of its rank by this factor, so that rounding cannot decide it.
RANK_CLEARANCE = 4.0

# A circular mean is in doubt if its resultant is under this share of the weight, and so is a sample
# within so many periods of the seam opposite it. Rounding moves that seam by about eps over the
# first of them, which is far less than the second.
LEAST_RESULTANT = 1e-4
NEAREST_TO_SEAM = 1e-9

# Between these widths, neither H nor its inverse can leave the range of float64.
LEAST_WIDTH = 1e-150
GREATEST_WIDTH = 1e150

# A relative error in H shows in a log-density times its depth. With rounding magnified by no more
# than this, that is under a quarter of the default rtol out to a thousand bandwidths.
MOST_MAGNIFICATION = 1000.0


def most_magnification(rtol: float) -> float:
    """By how much cancellation and ill conditioning may magnify a rounding error in H.

    Two ways of finding the same H then differ by a harmless slip for each bandwidth of distance.
    """
    return min(harmless_slip(rtol) / _EPS, MOST_MAGNIFICATION)


def most_additions(rtol: float) -> float:
    """How many terms may be added up with no compensation."""
    return ROUNDING_SHARE * (rtol or EXACT_RTOL) / (DRIFT_PER_ADDITION * _EPS)
