"""When a group may be taken with the others. See "Accuracy" in docs/batches.md."""

import numpy as np

from fastkde._margins.direct import DRIFT_PER_ADDITION, ROUNDING_SHARE
from fastkde._margins.jobs import EXACT_RTOL, harmless_slip

_EPS = float(np.finfo(np.float64).eps)

# A covariance must clear the test of its rank by this factor, so that rounding cannot decide it.
RANK_CLEARANCE = 4.0

# Rounding moves the mean of a group's directions on a circle by some eps. So it cannot carry the
# seam opposite that mean past a sample, if the mean's component towards the sample or across it is
# this large.
SEAM_CLEARANCE = 1e-9

# The error in a logarithm, over 1 plus its size. The 1 is for an integer that float64 rounds.
LOG_ROUNDING = _EPS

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
