"""The quadrature behind `fastkde.theory`.

No bound rests on the numbers of nodes. The tests hold them to closed forms, and hold the rules for
built-in kernels and for functions to each other.
"""

# Judging a kernel. Each is well above the quadrature's own error, so a true kernel passes.

MASS_TOLERANCE = 1e-4

# A moment this small beside the integral of its magnitude has vanished.
VANISHED_SHARE = 1e-6

# In more dimensions, a function's rays are too few for that, and a rougher test stands in.
MOST_FINELY_INTEGRATED_AXES = 3
ROUGHLY_VANISHED_SHARE = 1e-3

# Along a ray

NODES_PER_PANEL = 8  # Gauss-Legendre, so exact up to degree 15
RADIAL_PANELS = 4000  # for a built-in kernel

# Their mass peaks near a radius of sqrt(d) and of d. At these distances past sqrt(d) and 2d, it has
# fallen by a factor of over exp(100), which leaves room for the powers of r in the moments.
GAUSSIAN_TAIL = 20
EXPONENTIAL_TAIL = 200

# A function's rays, by dimension. Both counts fall so that the nodes stay within a few million.

NODES_PER_HALF_EDGE = {1: 2, 2: 25, 3: 13, 4: 7, 5: 4}  # of the cube through which the rays pass
PANELS_PER_RAY = {1: 4000, 2: 400, 3: 24, 4: 24, 5: 24}

# Panels grow geometrically from 1 over this, times the ray's end if that is below 1.
FIRST_PANEL_DIVISOR = 50

# A function is sought between these radii. Each probe is just under twice as far as the last, so a
# ray ends within twice the last radius at which the function was seen.
NEAREST_RADIUS = 1e-9
FARTHEST_RADIUS = 1e12
PROBED_RADII = 71
END_BISECTIONS = 45  # these place the end within 3e-14 of its radius

# A moment is taken to diverge if more than this share of it lies in the last two decades. One that
# diverges as slowly as a logarithm has a sixth of itself there.
OUTSKIRTS_RADIUS = FARTHEST_RADIUS / 100
DIVERGENT_SHARE = 1e-4

# The trapezoid rule in log t for a product kernel's |u|. At the upper end the terms have fallen by
# exp(-22). Below the lower one they are a geometric series, which is added in closed form.
LEAST_LOG_T = -24
GREATEST_LOG_T = 44
LOG_T_STEP = 0.5
