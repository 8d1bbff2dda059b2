"""The search for modes."""

# Each of its jobs is planned as one of so many, which share a lattice or a tree.
USUAL_ROUNDS = 30

# With fewer points in full stride, looking for those that meet does not pay.
FEWEST_PATHS_TO_MERGE = 64

# How much longer a step may be than the last, where no curvature says how far to go.
STEP_GROWTH = 4

NUMBERS_PER_ASCENT = 2**22  # in the inverse Hessians of the sites that climb together
NUMBERS_PER_LANCZOS_VECTOR = 2**20  # for all the sites that are examined together
