"""The search for modes. docs/distribution.md states what it finds.

Lengths are in standard deviations of the kernels at hand, and heights are log-densities. The
search is a heuristic: a reason here says what a value must be far from, and no more is proved.
"""

import numpy as np

# Heights

# Mean shift only proposes, so its sums need not be the tightest. Its slopes are then good to 1e-7.
ROUGH_RTOL = 1e-7

# For doubtful sites: the accuracy that rtol=0 promises.
TIGHT_RTOL = 1e-12

# Accuracy rule 1 allows this much more error for each unit of depth.
ROUNDING_PER_DEPTH = 16 * float(np.finfo(np.float64).eps)

# Heights count as level within this many errors: one for each of the two, and one to spare.
LEVEL_ERRORS = 3

# A compact kernel magnifies the rounding of a point near its edge. A slip of this many bandwidths
# is a tenth of `TIGHT_RTOL`, and changes nothing even there.
HARMLESS_SLIP_AT_AN_EDGE = 1e-13

# Mean shift

# One sample climbs from each occupied cell of this side. Two equal Gaussians make two modes only
# once they are 2 apart, so a cell seldom holds the samples of two.
CELL_SIDE = 0.7

# Takes a start off a saddle: its slope is then far above `ROUGH_RTOL`, but it stays in its cell.
NUDGE = 1e-3

# No step of a climb is longer, so that it does not cross a valley unseen.
LONGEST_STEP = 0.5

# A point that takes so long a step is still far from its mode.
FULL_STRIDE = 0.9 * LONGEST_STEP

# Mean shift ends at this step, well within `AT_THE_PEAK`. A climb that runs out of rounds is
# doubtful, and goes on as an ascent.
SETTLED_STEP = 1e-6
MOST_MEAN_SHIFT_ROUNDS = 300

# Telling a peak

# Sites this close are one mode. It is far more than the distance between two climbs that ended on
# one plain peak, and far less than a kernel.
SAME_MODE = 0.02

# Slopes this far apart give a curvature that is good to about `ROUGH_RTOL` over this, at worst.
# A peak is plain only if it curves down by more than that, and Newton's step to its top is short.
ROUGH_SPACING = 1e-3
FIRM_CURVATURE = 1e-4
AT_THE_PEAK = 3e-5

# At `TIGHT_RTOL` the slopes can be nearer, and so show a narrower feature.
TIGHT_SPACING = 1e-4

# Above this d, a Krylov subspace stands in for the whole Hessian. Extreme eigenvalues show first.
MOST_LANCZOS_VECTORS = 8

# A smaller share of the Hessian's action outside that subspace is rounding.
UNEXPLAINED_SHARE = 1e-6

# The ascent

# The weak Wolfe conditions, with their textbook values. A step counts if it rises by this share of
# what the slope promised, and a line goes on while it keeps this share of its first slope.
ENOUGH_RISE = 1e-4
STILL_STEEP = 0.9

# From a doubtful site the first step is far shorter than usual, as a valley may be very near.
USUAL_FIRST_STEP = 1e-3
CAUTIOUS_FIRST_STEP = 1e-6

# On a smooth peak the height's error is the square of the place's. At a cusp it is the same size,
# and so the place must be right within `TIGHT_RTOL`.
LAST_STEP_SMOOTH = 1e-9
LAST_STEP_KINKED = 1e-13

# Climbs that have met are merged after each pass. The most is a guard against an endless search.
ROUNDS_PER_PASS = 60
MOST_PASSES = 100

# Walks

# Steps double from the shortest, so that a dip of any size is stepped into, not over. A Gaussian
# estimate's ripples that rounding does not hide are over three times its longest step. Nothing
# smooths the ripples of a kernel with a kink, so there the steps stay shorter.
SHORTEST_WALKING_STEP = 1e-7
LONGEST_WALKING_STEP_SMOOTH = 0.25
LONGEST_WALKING_STEP_KINKED = 0.05

# A way that would take more steps is covered in longer ones. The most leaves room for detours.
STEPS_OF_A_LONG_WALK = 1000
MOST_WALKING_STEPS = 3 * STEPS_OF_A_LONG_WALK

# How far a walk with no goal goes. A Gaussian there is exp(-32) of its peak, below `TIGHT_RTOL`.
LOOKOUT = 8.0

# A doubtful site tries to walk to this many others: in a plane, those of all the cells around it.
NEIGHBOURS = 8

# Of the ascent back to a ridge that a step has fallen off. It starts within a step of the crest.
ROUNDS_TO_THE_CREST = 12
