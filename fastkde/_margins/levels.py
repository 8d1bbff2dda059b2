"""The search for levels. docs/distribution.md states its accuracy.

Heights are log-densities, and a tail is the mass below a level. Errors are estimated, not bounded.
"""

import math

import numpy as np

# What is stated

HEIGHT_TOLERANCE = 0.01

# For probabilities in this range, an accurate mass will do where the height cannot be had. It must
# be within this tolerance times sqrt(p (1 - p)).
LEAST_ORDINARY = 0.001
GREATEST_ORDINARY = 0.999
MASS_TOLERANCE = 0.01

# The sums take a hundredth of the tolerance.
RTOL = 1e-4

# Below this density, the spacing of float64 takes more than a tenth of the tolerance.
LEAST_DENSITY = float(np.finfo(np.float64).smallest_subnormal) * 10 / HEIGHT_TOLERANCE

# Grids

# The standard error of the subgrids' mean height must fit four times into the tolerance.
AGREEMENT = 0.0025

# By dimension: the longest step, in the kernel's standard deviations, and how many steps make one
# of a subgrid. A subgrid's step is at most 1, so none can miss a kernel, and there are at least
# four subgrids to compare.
LONGEST_STEPS = {1: 0.02, 2: 0.15, 3: 0.5}
SUBGRID_STRIDES = {1: 8, 2: 2, 3: 2}

# A grid has at least d times the usual nodes, at which the subgrids of most estimates agree well
# within `AGREEMENT`. The most bounds its memory.
USUAL_NODES = 2**18
MOST_NODES = 2**23

# Within bounds a coarser grid is tried first: so many times the nodes that resolve the kernel, and
# no fewer than the second number. It is trusted only with this share of the mass on each side of a
# level, as all its subgrids could miss a smaller region alike. Found by trial.
COARSE_OVER_FEWEST = 2
FEWEST_COARSE_NODES = 2**15
LEAST_COARSE_SHARE = 0.005

# Subgrids with only a few nodes above a level could agree by chance.
FEWEST_NODES_ABOVE = 32

# A grid's error is relative to one kernel's peak, and a level is about its tail times that peak. So
# rtol is the tail times a third of the tolerance, and reaches 3e-12 at the thinnest tail.
RTOL_PER_TAIL = 3e-3
THINNEST_TAIL = 1e-9

# A grid must hold all but a sliver of the tail. For the first tail here, it goes this many times
# the kernel's radius past the samples; for the second, the kernel's negligible radius, which leaves
# out a thousandth of it.
USUAL_TAIL = 1e-3
USUAL_PADDING = 1.5
NEGLIGIBLE_TAIL = 1e-13

# Draws

# Standard errors that should fit into the tolerance, and those that must once the budget is spent.
AIMED_ERRORS = 3.0
REQUIRED_ERRORS = 2.5

# The stated budget is the work over d (n + the cost of drawing, in samples), within these limits.
# In few dimensions it is the most, as sums there take far less than a term for each pair.
WORK = 2**35
COST_OF_DRAWING = 1000
FEWEST_DRAWS = 2**17
MOST_DRAWS = 2**21
MOST_CHEAP_AXES = 3

# Of the budget, before a level may be given up. Until then, draws are still finding their strata.
TRIAL_SHARE = 0.125

# A stratum's error is estimated from its own draws, so each gets some whatever that estimate says:
# so many at first, and then these shares of each round, by mass and alike.
FIRST_IN_A_STRATUM = 16
SHARE_BY_MASS = 0.1
SHARE_ALIKE = 0.1

# Probabilities within a tenth in log-odds have nearly the same errors, so one stands for the rest.
CHECKS_PER_LOG_ODDS = 10

# In log-odds. The strata go so far past the rarest probability, which leaves under 2% of it in the
# outermost. The limit bounds their number.
STRATA_BEYOND = 4.0
RAREST_LOG_ODDS = 100.0

# A model of how far beyond the range of a stratum's heights an unseen draw might fall, as a share
# of that range.
OVERHANG = 0.7

# The level for 0 is stated as the highest peak reached from the highest of these draws and of the
# samples. In many dimensions there are fewer draws, to bound the memory.
SCOUTS = 2**15
MOST_SCOUT_NUMBERS = 2**20
CLIMBERS = 256
CLIMBING_ROUNDS = 50

# A kernel's table of radii

# The table goes this far each way in the logarithm of the profile's variable, which keeps its
# exponential in range. Near the mass, a cell is then about 0.002 of the law's spread.
RADIAL_HALF_RANGE = 300.0
RADIAL_CELLS = 8000

# In log-odds. Nearer to a compact kernel's edge, rounding could put a point outside it.
NEAREST_THE_EDGE = math.log(1e11)
