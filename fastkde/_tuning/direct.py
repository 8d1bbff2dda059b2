"""Direct sums, their tree, and blocks of array code.

Counts of work are multiplied by a backend's `Speeds`: an "operation" is `Speeds.operation`, a
"pass" is `Speeds.element`, and a "call" is `Speeds.call`.
"""

# The reference's array code, on one core, in 1 to 768 dimensions. All but the first are per pair.
REFERENCE_CALL_SECONDS = 1e-4
REFERENCE_PAIR_SECONDS = 1e-8
REFERENCE_AXIS_SECONDS = 3e-9
REFERENCE_COEFFICIENT_SECONDS = 2e-9  # of the profile's polynomial
REFERENCE_FACTOR_SECONDS = 2.5e-8  # one axis of a product kernel
REFERENCE_MATRIX_ENTRY_SECONDS = 5e-11  # in a product with a matrix
REFERENCE_DERIVATIVE_SECONDS = 4e-8
REFERENCE_BOX_AXIS_SECONDS = 4e-8
REFERENCE_CORRELATED_BOX_SECONDS = {2: 2e-7, 3: 1.5e-6}  # by dimension: a quadrature at each edge

# Operations for one pair in a compiled loop
AXIS_OPERATIONS = {"tensor": 0.25, "expanded": 1.5, "difference": 2.0, "subtract_first": 3.0}
LIBRARY_AXIS_OPERATIONS = {4: 1.8, 8: 0.6}  # by the dtype's size: an H200 runs both at one speed
LIBRARY_BLOCK_OPERATIONS = 70  # to write an entry of a block and read it again
UNHELD_SLOWDOWN = 5  # on a GPU, where a point has too many axes for a thread's registers
MATRIX_ENTRY_OPERATIONS = 2.0  # where a full matrix whitens an offset
COEFFICIENT_OPERATIONS = 2  # of the profile's polynomial, after the first
EDGE_OPERATIONS = 3  # a compact profile's envelope
WEIGHTING_OPERATIONS = 2  # to add a compact kernel's term
EXPONENTIAL_OPERATIONS = 16  # to add any other's
SQUARE_ROOT_OPERATIONS = 24
DERIVATIVE_AXIS_OPERATIONS = 4
MOMENT_OPERATIONS = 4
MOMENT_FACTOR_OPERATIONS = 2
VALUE_OPERATIONS = 1.5  # for each column

# Far tiles
FEWEST_FAR_TILE_AXES = 4  # with fewer, the lattice leaves a walk too few points to gain
MOST_FAR_TILE_AXES = 8  # with more, leaves are too wide
FAR_TILES_TIME_SHARE = 0.5  # of a pair's time in float64, on average over a walk

# Around the loop
WHITENING_CALLS = 3
WHITENING_PASSES = 6  # over each coordinate
POINT_PASSES = 25  # for each point: its rounding bound and its share of the merging
TOLERATED_HOPELESS_SHARE = 1 / 64  # of a loop's points: so few are summed sooner than set apart

# Blocks and tasks
MOST_AXES_COPIED_SINGLY = 4  # NumPy's transposing copy is slow where rows are this short
BLOCKS_PER_SPAN = 8  # all pairs go a span of samples at a time, which stays in the cache
TASKS_PER_WORKER = 8  # so that uneven tasks balance out
WANTED_TASKS = 64  # whatever the number of threads, where spans must make up for few points
FEWEST_TASK_CALLS = 5  # a task should outlast its overhead this many times
FEWEST_SPAN_CALLS = 3  # likewise for such a span, whose few points take longer than expected
DERIVATIVE_WORKERS = 4  # assumed, whatever the real number
MOST_LIBRARY_POINTS = 2**15  # in a task, so that a block of their products has a fixed size
LEAST_VISITED_SHARE = 1 / 32  # of the samples, in sizing pruned tasks: the estimate may be far low

# Guessing a point's depth, to see whether a loop is worth trying
SPARSE_DIMENSIONS = 16  # from here on, no sample is near a point
SPARSE_DEPTH_RATE = 0.25  # per squared bandwidth of its distance from the centre

# Spatial ordering
ORDERING_CALLS = 2
ORDERING_PASSES = 8  # over each coordinate
ROUND_CALLS = 2

# Estimating pruned tiles
LEAF_SIZES = (32, 128, 512, 4096)
CPU_FAR_LEAF_SIZES = (32, 128)  # with far tiles, as fewer of the larger leaves are far
SUBSAMPLE_POINTS = 33
SUBSAMPLE_SAMPLES = 512
ESTIMATING_AXIS_SECONDS = 2e-9  # one axis of one pair in those subsamples, on the host
NEIGHBOURS = 8  # the ball that holds this many of the subsample gives the local density
LEAST_BALL_RADIUS = 1e-9  # in bandwidths, where those neighbours are ties
EXTRA_DEPTH = 3  # in e-folds below rtol, as a skipped node may take only a part of the budget
CUBE_RADIUS_EXPONENT = 0.25  # a product's support counts as a ball between radii 1 and sqrt(d)
TILE_OVERHANG = 0.9  # the share of a leaf's and a group's radii that adds to the cutoff
NODES_PER_LEAF = 3  # tested for each leaf that is visited
NODES_PER_LEVEL = 2  # tested on the way down
ADAPTIVE_SLOWDOWN = 2.2  # a node reaches as far as its widest kernel
LEAF_PASSES = 60  # for each axis of a leaf's box
