"""The search for levels."""

# A finer grid
REFINEMENT = 10  # times the usual one's nodes
LEAST_REFINEMENT = 2  # that is worth trying

# Rounds of draws
FIRST_DRAWS = 2**14  # and the fewest in a later round
MOST_GROWTH = 16  # of a stratum's draws in one round, as an error from few draws is a poor guide
DRAWS_PER_RANKING_SAMPLE = 4  # the budget, over the size of the subsample that ranks the kernels

# Memory
NUMBERS_PER_BLOCK = 2**20  # coordinates of draws
KEPT_RADIAL_LAWS = 8
