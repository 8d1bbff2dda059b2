"""How much work `fastkde compare` gives the reference, whose time is then scaled to all points."""

REFERENCE_PAIRS = 10**8
FEWEST_REFERENCE_POINTS = 8
