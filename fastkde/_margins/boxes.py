"""The mass in boxes. See "Probabilities" in docs/accuracy.md."""

# The faces of all a box's images share this much of the tolerance. The rest is for the edges of
# a correlated Gaussian, the samples outside a table's extent, and rounding.
FACES_SHARE = 1 / 2

# Of the tolerance, for rounding samples and corners to float64. A slip of s bandwidths in each
# moves at most 2 s times the kernel's peak past each of a box's 2 d faces.
ROUNDING_SHARE = 1 / 8

# A rounding of under this share of the tolerance, in bandwidths, keeps no method from serving. So
# the samples' offset is not worth taking off.
UNFELT_ROUNDING_SHARE = 1 / 64

# A kernel's distribution function is read at so many places, to find the most mass that an
# interval can hold. A kernel has at most 8 lobes on a side, so each gets dozens.
LOBE_PROBES = 1025


# One kernel's distribution function

# In bandwidths: exp(-u^2 / 2) and exp(-u) are 0 in float64 from here on.
GAUSSIAN_UNDERFLOW = 40
EXPONENTIAL_UNDERFLOW = 800.0

# Of the series for a compact kernel's tail. The polynomial kernels need at most 17, at 15
# vanishing moments; the cosine's series and a marginal's square root have converged by here.
COMPACT_TAIL_DEGREE = 48

# Chebyshev coefficients smaller than this, of a function of size 1, are rounding.
COEFFICIENT_ROUNDING = 1e-14


# A Gaussian's correlations

# Of the tolerance: for the quadratures, and for the polynomials that stand for exp and Phi in them.
QUADRATURE_SHARE = 3 / 16
EDGE_FACTORS_SHARE = 1 / 8

# A rule of N nodes for z from 0 to Z misplaces at most Z (Z + this) / ellipse^(2 N) of the mass.
# The factor was found by trial. A test integrates the misplaced mass itself, over a range of Z.
QUADRATURE_OFFSET = 0.5

# The greatest float64 below 1, and a correlation that moves less mass than rounding does.
STRONGEST_CORRELATION = 1 - 2.0**-53
WEAKEST_CORRELATION = 2.0**-53

# The polynomials are within 2^-bits. Beyond the most, the rounding of their 16th powers shows.
FEWEST_DECAY_BITS = 8
MOST_DECAY_BITS = 44
MOST_DECAY_DEGREE = 20

# Of that error: the function's value where its polynomial ends, and the most that may be found at
# so many probes, of which each swing of the error gets dozens.
DECAY_END_SHARE = 0.5
DECAY_PROBED_SHARE = 0.9
DECAY_PROBES = 513


# The tree

# Of a face's error: the mass that is cut off with the tail. Cutting its series takes the rest.
TREE_TAIL_SHARE = 1 / 2

# That series is cut from one of this degree, whose own error the bound takes to be rounding.
TREE_SERIES_DEGREE = 80

# Relative to a coordinate's size: over 4 eps, for the few roundings that place a sample or a node.
POSITION_ROUNDING = 1e-15


# Every table

# In steps: how far rounding may move its ends. Each has two nodes to spare, and the bound on a
# filter's error takes in the neighbouring cells.
MOST_SLIP_OF_AN_END = 1e-3

# Of the tolerance, for adding up the spread samples. At worst, each addition to a node is off by a
# unit roundoff of its mass, so this limits how many are made in a row.
ADDITIONS_SHARE = 1 / 8


# A Gaussian's table

# Of the tolerance: for the splines and the tails, and for the density at the nodes.
GAUSSIAN_SPLINE_SHARE = 1 / 2
GAUSSIAN_DENSITY_SHARE = 1 / 4

# Where the samples are spread instead, that spline aliases each frequency just as the one that
# reads the table does. So the two split those shares evenly.
GAUSSIAN_SHARE_OF_EACH_SPLINE = (GAUSSIAN_SPLINE_SHARE + GAUSSIAN_DENSITY_SHARE) / 2

# At a step of so many bandwidths, a corner is read within this error, which then falls as the
# step to the power of the splines' order. Empirical, and tested on one sample, the worst case.
GAUSSIAN_STEP = 0.5
GAUSSIAN_STEP_ERROR = 1e-6

# At longer steps the nodes alias the Gaussian, and the error grows faster than that power.
LONGEST_GAUSSIAN_STEP = 0.6


# Other kernels' tables

# Of a face's error: for cutting the kernel off on each side, and for the filter's tabulated error.
# Together they leave 7.5% for the rounding of the FFTs.
TABLE_TAIL_SHARE = 1 / 16
TABLE_FILTER_SHARE = 0.8
