"""Sums that are folded pair by pair. See "Bounds and periods" in docs/accuracy.md."""

import numpy as np

_EPS = float(np.finfo(np.float64).eps)

# Of rtol, each to be shared among the axes. A square doubles the errors, and they still fit.
OMITTED_SHARE = 0.1
EXPONENTIAL_SHARE = 0.1
ROUNDING_SHARE = 0.1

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

# In binary places. The loops multiply the axes' factors before they scale them.
MOST_FACTOR_BITS = 400

# The loop for products of compact kernels has no exponent, so a squared weight times a product at
# the edges, of 1e-16 to the kernel's power twice over, must be a normal float64.
LOG_LIGHTEST_IN_PRODUCTS = -150.0
