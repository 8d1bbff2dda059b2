"""Limits on what a job may ask."""

import math

import numpy as np

# What rtol=0 aims at: half of the 1e-12 to which rule 2 has it agree with the reference.
EXACT_RTOL = 5e-13

# The absolute error of a probability is never held below this, which a table's FFTs can meet.
TIGHTEST_MASS_ERROR = 1e-10

# exp of this is finite, with room for a few factors to spare.
LARGEST_EXPONENT = 700.0

# Samples that together hold less than this share of the mass may lie outside a sum's extent.
# It is a thousandth of `TIGHTEST_MASS_ERROR`.
NEGLIGIBLE_MASS = 1e-13

# Of rtol, so that even 40 bandwidths out a slip in a coordinate costs a small part of it.
SLIP_SHARE = 0.004


def harmless_slip(rtol: float) -> float:
    """How far, in bandwidths, rounding may move a coordinate without showing at any depth."""
    rtol = rtol or EXACT_RTOL
    # At r bandwidths the error is r times the slip, and rule 1 allows rtol + 8 eps r^2.
    return min(SLIP_SHARE * rtol, math.sqrt(np.finfo(np.float64).eps * rtol))
