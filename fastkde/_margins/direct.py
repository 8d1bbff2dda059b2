"""Direct sums. See "Range", "Rounding" and "Pruned tiles" in docs/accuracy.md."""

import math

# How rtol is shared out. The three add up to 1.
SKIPPING_SHARE = 0.5
ROUNDING_SHARE = 0.3
EXPONENTIAL_SHARE = 0.2

# A walk with far tiles moves this much from rounding, of which float64 needs little, to the budget
# that skipped nodes and far tiles share.
FAR_TILES_SHARE = 0.25

# Below this, too few tiles are far, and float64's own rounding may need its whole share.
LEAST_FAR_TILES_RTOL = 1e-10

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

# A plain sum of k equal terms drifts by at most this times k eps of itself, as each addition
# within a power of two rounds the same way. Unequal terms round less, as their errors average out.
DRIFT_PER_ADDITION = 3 / 16

# The library may add up all d products in one run. Their sum is up to rho^2, so its gamma is
# DOT_ROUNDINGS + d times this.
LIBRARY_GROWTH = 2 * DRIFT_PER_ADDITION

# Its blocks are merged plainly in float64. So few samples to a task keep that drift under 200 eps.
MOST_LIBRARY_SAMPLES = 2**18

# Accuracy rule 1 allows 16 eps for each e-fold of depth. The coordinates may take this many, which
# leaves the rest for rounding the exponent itself.
ROUNDINGS_PER_DEPTH = 10
EXPONENT_ROUNDINGS = 16 - ROUNDINGS_PER_DEPTH

# A sum this many e-folds below atol may be off by its own size and still be well within atol.
NEGLIGIBLE_BELOW_ATOL = 2


# A Gaussian's gradient, in float32 or by a second product

# The part of the rounding's share that goes to the offsets u. The rest is for the terms.
OFFSETS_SHARE = 1 / 3

# The offsets' error, in eps times the point's largest coordinate. A difference rounds the point and
# the sample. A second product also drifts in two sums, which take this many plain additions in all:
# at most 155 on the CPU, 128 in a GPU's own loops, and 320 in the library's product.
SUMMING_ROUNDINGS = {"difference": 1, "expanded": 32, "library": 64}

# Weighted by the sizes of the gradient's terms, the mean of r^2 - 2 log r is at most twice their
# depth. As 2 log r <= r^2 / 8 + log 8 - 1, that of r^2 is at most 1.3 + 2.3 depth.
GRADIENT_SQUARED_SLOPE = 1.3
GRADIENT_SQUARED_SLOPE_PER_DEPTH = 2.3

# In rtol / eps. The log-density's gradient is as large at any depth, so a deeper point would feel
# the allowance of accuracy rule 1, and takes a more exact loop.
DEEPEST_GRADIENT = 0.5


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

# A gradient under this, in units of its largest term's envelope, may have lost terms to underflow.
FAINTEST_GRADIENT = 2.0**-900
