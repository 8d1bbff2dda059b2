"""What pictures leave out and how finely they resolve the rest, as docs/plots.md states it.

These bound what the eye can see. The densities at the nodes keep the estimate's own tolerance.
"""

# Views

# The share of the mass that a view may leave out on each side, so that a rare outlier does not
# flatten the picture.
USUAL_TAIL = 1e-3

# Of the mass outside the outermost contour. Four sides then cut off at most a fifth of it, which
# leaves room for the contour inside the view.
TAIL_PER_OUTSIDE_MASS = 0.05

# Views grow as the tail's logarithm. This holds a kernel's cutoff to three times the usual one.
THINNEST_TAIL = 1e-9

# A view is placed by quantiles of a subsample. With this many in each tail, the mass beyond a
# quantile is known to about a third of itself. The cap keeps that for tails down to 1e-5.
SUBSAMPLE_IN_TAIL = 10
LARGEST_SUBSAMPLE = 10**6

# Outliers beyond those tails are left out as a default grid leaves them out: up to 5% of the mass,
# if they are some 40 standard deviations away. A nearer cluster of that size would be a visible
# peak. But up to this share, or a lone row, is not, and is left out as a grid of so few nodes would
# do it, from about 15 standard deviations.
STRAY_SHARE = 0.01
STRAY_ROWS = 1.5  # one, and room for the subsample's rounding
STRAY_GRID_SIZE = 64

# Nodes

# In bandwidths. A lone peak midway between two such nodes is missed by 1 - exp(-1/32), or 3%.
GAUSSIAN_STEP = 0.5

# In standard deviations, for kernels with edges or cusps. A triangular peak is missed by 4%.
ROUGH_STEP = 0.2

# In bandwidths, for a kernel function, whose width is unknown. It allows for a Gaussian a fifth as
# wide as the bandwidth.
FUNCTION_STEP = 0.1

# A curve shows its peaks' heights directly, so where it needs more nodes it halves those steps. A
# Gaussian peak is then missed by under 1%.
CURVE_FINENESS = 2

# A peak is followed until this share of its mass is left, as a straight line from its last node may
# cross a long gap, and would add a visible area if it started higher.
PEAK_TAIL = 1e-6

# Samples that together hold less than this share of the mass get no nodes of their own. It is a
# thousandth of `USUAL_TAIL`.
UNSEEN_MASS = 1e-6

# Of a line's mean height, times `rtol`: the `atol` of one curve among several. A logarithmic
# density axis ends at this share of the peak, so all that it shows is still within about `rtol`.
UNSEEN_DENSITY = 1e-5

# Copies of a kernel on each side of a period. One that is longer than so many periods is flat along
# the period, and needs no nodes.
MOST_WRAPS = 3

# Past these, detail is far finer than a pixel, and is thinned or smoothed instead. A mesh may also
# have `MESH_NODES_PER_NODE_ASKED` times the nodes that `size` asks for.
MOST_CURVE_NODES = 2**16
MOST_MESH_NODES = 2**20
MESH_NODES_PER_NODE_ASKED = 4

# A mesh is explored from the samples and the draws, and from the crossings of so many of its lines
# each way, in case a region holds neither.
SEED_LINES = 64

# A mesh covers the region above this share of the lowest level, which leaves room to correct it.
MESH_DEPTH = 0.8

# A mesh's `atol`, as a share of the density at its edge. It matches the default `rtol` there.
MESH_ATOL_SHARE = 1e-6

# A curve's band

# Standard errors on each side, for 95%.
BAND_ERRORS = 1.96

# Of the automatic bandwidth, which suits a density as a whole and is too wide for its sharpest
# peak. Found by trial, on skewed, peaked, bounded and heavy-tailed densities.
BAND_WIDTH = 0.6

# Of the width at which a Gaussian hides the gaps in rounded data. A fourth-order kernel lets more
# of their ripple through, and needs about this much more to hide them as well.
BAND_WIDTH_OVER_TIES = 1.4

# Levels

# Contours are checked against so many draws. A share of them has a standard error of at most
# 0.5 / sqrt(2^15) = 0.0028, so the tolerance is over five of those, and chance moves no level.
CHECKING_DRAWS = 2**15
SHARE_TOLERANCE = 0.015

# The mass that a grid misses, as a share of that outside the outermost contour. For a normal law a
# level is proportional to the mass outside it, so these are also relative errors of the level. Up
# to the first the miss is ignored. Past the second the grid is not used for levels, unless the mass
# is known to lie beyond it and outside the regions.
NEGLIGIBLE_MISS = 0.01
CORRECTABLE_MISS = 0.1

# The least by which a level is lowered, relative to itself, to take in a plateau whole. With rtol=0
# the densities on a plateau differ only by rounding, which is far less.
BELOW_PLATEAU = 1e-9
