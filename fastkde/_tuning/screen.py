"""The screen's plan and its tasks, on either device."""

FEWEST_AXES = 16  # a row must fill the CPU's vector; and with fewer, a score outweighs its product

DERIVATIVE_COST = 1.0  # of each column, in axes of an exact pair
ROUNDING_PASSES = 1  # over each coordinate
CALLS = 10
PRODUCTS_SHARE_OF_MEMORY = 1 / 8  # of what is free, for one task's
TASKS_PER_WORKER = 8

# Estimating how many pairs survive
SUBSAMPLE_POINTS = 16
SUBSAMPLE_SAMPLES = 384
ESTIMATING_AXIS_SECONDS = 5e-10  # one axis of one pair in those subsamples, on the host
ESTIMATING_CALLS = 15
ESTIMATES_TO_SCREEN = 8  # a job must take this many times as long as the estimate
TAIL_SAMPLES = 8  # the best scores, whose spacing tells how the best grows with more samples
TAIL_GROWTH = 0.5  # over that of an exponential tail; by trial on normal data
SAME_SAMPLE = 1e-9  # a squared distance under this share of the squared lengths is taken for 0
LEAST_SHARE_FOR_FLOAT32 = 0.8  # of the points that it would serve; the rest take a second turn
