"""The moment tree, local series and the outskirts. See their sections in docs/accuracy.md."""

import numpy as np

from fastkde._margins.direct import LOG_LIGHTEST

# Below this, the rounding of whitened coordinates fails most points' certificates.
LEAST_RTOL = 1e-10

# A factor that is not 0 is at least 2^-53. This many of them, for one axis or over all the axes
# that `MOST_MOMENTS` admits, times the lightest weight, are still a normal float64.
HIGHEST_POWER = 6

# Of a weight in the moment tree, which has been through a logarithm to each of two bases. It shows
# only where a sample's own term, with its true weight, is subtracted from the sum.
WEIGHT_ROUNDING = 2 * abs(LOG_LIGHTEST) * float(np.finfo(np.float64).eps)

# Of rtol, for all that a series' certificate counts. The rest is the exponential's own share.
SERIES_SHARE = 0.8

# Of the tolerance, for the core that the outskirts leave out.
CORE_SHARE = 0.1

# A distance from the centre is off by one slip of itself, and by less than another from its root.
CORE_SLIPS = 2
