"""Direct sums. See "Range", "Rounding" and "Pruned tiles" in docs/accuracy.md."""

import math

# How rtol is shared out. The three add up to 1.
SKIPPING_SHARE = 0.5
ROUNDING_SHARE = 0.3
EXPONENTIAL_SHARE = 0.2

# A walk for derivatives judges their size by a proxy, the terms times min(v, 1), which can
# overstate it. So it skips with this share of the usual budget. Empirical.
DERIVATIVE_SKIPPING_SHARE = 1 / 4


# The exponential

# Accuracy rule 2 allows float32 arithmetic from here on.
LEAST_FLOAT32_RTOL = 1e-4

# Within `EXPONENTIAL_SHARE` of `LEAST_FLOAT32_RTOL`, and so of any rtol that float32 serves.
FLOAT32_EXP_ERROR = 1e-5

# Float64 has two polynomials only, as each is compiled apart. This one serves the default rtol.
LOOSE_EXP_ERROR = 1e-8

# The least relative error that the polynomial for the exponential reaches in float64.
TIGHTEST_EXP_ERROR = 2e-14


# Rounding

# So few additions to each lane round to less than the tightest tolerance, with no compensation.
MOST_UNCOMPENSATED_SAMPLES = 2**13

# In float64 eps, times the conditioning of H: whitening subtracts the centre, multiplies by the
# matrix and scales to the loop's units. Each step rounds the point and the sample by half an eps.
WHITENING_ROUNDINGS = 3

# Near an edge or a root, a slip changes a term by about the slip times the kernel's peak. Terms
# this many times smaller than the peak still meet rtol. Smaller ones fall under accuracy rule 3.
EDGE_MARGIN = 1e4

# A dot product's error is gamma eps rho^2 / 2, at a distance rho from the centre. Gamma is
# DOT_ROUNDINGS + sqrt(d) / DOT_GROWTH_DIVISOR, or DOT_ROUNDINGS + d / TENSOR_GROWTH_DIVISOR on
# tensor cores. This is a model and not a worst case; the tests try it on binary features.
DOT_ROUNDINGS = 3
DOT_GROWTH_DIVISOR = 16
TENSOR_GROWTH_DIVISOR = 14

# Accuracy rule 1 allows 16 eps for each e-fold of depth. The coordinates may take this many, which
# leaves the rest for rounding the exponent itself.
ROUNDINGS_PER_DEPTH = 10

# A sum this many e-folds below atol may be off by its own size and still be well within atol.
NEGLIGIBLE_BELOW_ATOL = 2


# Range

# Float32 coordinates are cut off here. The squares of 1e7 such axes add up to a finite number.
FARTHEST_FLOAT32 = 1e15

# A point's distance from the centre and its depth must both be under this, so that neither it nor
# any sample that matters to it was cut off. It is a thousandth of `FARTHEST_FLOAT32`.
FARTHEST_TRUSTED = 1e12

# The same on tensor cores, whose float16 halves are cut off at 3e4.
FARTHEST_TRUSTED_ON_TENSOR_CORES = 1e4

# A compact kernel's loop has no exponent for weights below this. Times the backends'
# `SMALLEST_FACTOR`, 2^-500, it is still a normal float64.
LOG_LIGHTEST = -300 * math.log(2)

# A sum this many times larger than a floor cannot be changed by terms at the floor: it is more
# than the number of samples, times a polynomial's size, over any rtol.
CLEAR_OF_A_FLOOR = 2.0**120


# The tree

# A loop that subtracts first has exact distances, but its boxes are of whitened coordinates. They
# grow by this many times the error of those, which leaves room to round the boxes themselves.
BOX_SLACK = 2
