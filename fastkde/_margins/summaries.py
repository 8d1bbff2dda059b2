"""The default grid and `interval`, as docs/distribution.md states them."""

# The default grid

# The bulk is judged from so many samples, which know a share of 95% to within 0.7%.
BULK_SUBSAMPLE = 1024

# A grid that leaves out a tail still holds this share of the samples on that axis.
LEAST_BULK_SHARE = 0.95

# Across the shortest stretch with half of the samples. The trapezoidal rule then integrates a
# Cauchy or a log-normal estimate to within a few percent. Found by trial.
NODES_IN_DENSEST_HALF = 10

# A coarser grid has the same extent as one of this size, so that it never shows less.
USUAL_GRID_SIZE = 256

# Of the bulk's length, on each side, for the samples that the subsample missed. It takes the ends
# of 1,024 normal samples out to about 4.5 standard deviations.
BULK_MARGIN = 0.2

# Of an axis's whole length. Tails are left out only if that at least doubles the resolution.
MOST_TRIMMED_LENGTH = 0.5


# Intervals

# In the kernel's standard deviations. A Gaussian's peak between two such cells' middles is
# missed by under 1%.
FIRST_CELL = 0.25

# The most cells that an interval starts from, which take about half a gigabyte.
MOST_CELLS = 2**22

# Evenly spaced cells are added, for a kernel that is wider than its bounds.
EVEN_CELLS = 64

# A cell at a stretch's end is cut into so many, until it is this short, in the same units.
CUTS_PER_CELL = 16
LAST_CELL = 1e-7

# Densities are found within the first. Those within the second of the region's level count as
# level with it, so that the sum's own error cannot break a plateau into specks.
HEIGHT_RTOL = 1e-10
PLATEAU_DEPTH = 1e-9
