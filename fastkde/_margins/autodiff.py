"""Differentiable log-densities. Distances are in bandwidths."""

# A small problem's terms are added plainly. So many drift by at most 1.7e-13 of their sum.
MOST_PLAIN_TERMS = 2**12

# Its offsets are squared and summed before they are whitened. Within this factor of 1, a width
# leaves the squares far inside the range of float64.
WIDTH_RANGE = 1e100

# Whitening such a sum magnifies its rounding by about the condition number of the correlations'
# root. Up to here that stays within what rtol=0 allows.
MOST_CONDITIONING = 100.0

# Its backward pass takes one exponent from another, and one position from another. Each loses a
# factor of at most this, which leaves eight digits beside the exponential's error of 2e-14.
MOST_SMALL_MAGNIFICATION = 1e6

# Second derivatives are not held to a tighter tolerance than this.
TIGHTEST_CURVATURE_RTOL = 1e-10

# They expand squared distances about one sample, which costs a point at a distance rho about
# 4 eps rho^2. This leaves a factor of 8 for the differences that follow.
CURVATURE_ROUNDINGS = 32

# The Hessian of log f is that of f over f, less the square of the slope. At a distance r from the
# samples, both are r^2 times larger than it is. Beyond this r^2 the sums take every pair.
SHALLOW_SQUARED_DISTANCE = 50.0

# The exponents' rounding then costs about eps r^4. Beyond this r^2, four digits would not be left.
MOST_SQUARED_DISTANCE = 5e5
