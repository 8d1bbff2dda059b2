"""How much work `fastkde compare` does."""

# For the reference, whose time is then scaled to all points
REFERENCE_PAIRS = 10**8
FEWEST_REFERENCE_POINTS = 8

# The quickest counts. A second call may still compile a loop that the first did without.
WARM_CALLS = 2
