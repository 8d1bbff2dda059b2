"""Ranges within which kernels, coordinates and sums stay finite and accurate."""

import math

import numpy as np

# Whitened coordinates are cut off here, so that their squares stay finite.
FARTHEST = 1e150

# Beyond this value of a profile's variable its polynomial could overflow. It is then lost in the
# exponent anyway.
FARTHEST_POLYNOMIAL = 1e30

# Up to here an offset's square is finite, so a derivative that is linear in it needs no cut-off.
FARTHEST_FIRST_POWER = math.sqrt(np.finfo(np.float64).max)

# Past this, cancellation in a kernel's polynomial would exceed the tightest rtol.
MOST_VANISHING_MOMENTS = 15

# A polynomial times an exponential lies under a plain exponential that decays this much slower.
DECAY_SPARED = 1 / 8

# A derivative's bound is found from its values on a grid of radii, and raised for those between.
BOUNDED_RADIUS = 40  # where a Gaussian has underflowed
BOUNDED_RADII = 4001
BETWEEN_RADII = 1.01

# A number within so many e-folds of a shared scale is a normal float64 there, with room to add.
SHARED_SCALE_RANGE = 650

# Along one axis, in bandwidths, where all but about 1e-16 of a kernel's mass is passed.
# Each order's polynomial lengthens the tail.
GAUSSIAN_NEGLIGIBLE_RADIUS = 8.5
GAUSSIAN_RADIUS_PER_ORDER = 0.5
EXPONENTIAL_NEGLIGIBLE_RADIUS = 38.0
EXPONENTIAL_RADIUS_PER_ORDER = 5
