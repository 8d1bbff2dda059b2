"""The three lattice methods. A poor value here costs time, or leaves more points uncertified.

Lengths are in bandwidths. A "call" is one task's overhead, `Speeds.call`, and a "pass" is one of
array code over one number, `Speeds.element`.
"""

# Cell sizes. The error goes as the size to the power of the stencil's length, so one level finer
# divides it by 2.5 with a stencil of 8, and by 6.3 with one of 16. Tables here go by that length.
COARSEST_CELL = 0.5  # at level 0
LEVELS_PER_OCTAVE = 6
FINEST_LEVEL = 30
COARSEST_RTOL = {8: 4e-6, 16: 1e-8}  # no tighter one is tried at level 0
TYPICAL_BOUND_SHARE = {8: 0.8, 16: 0.3}  # of rtol, that the bound may take where samples are dense
HOPED_GAIN_PER_LEVEL = {8: 4, 16: 16}  # above the true gain, so that the search does not overshoot
LONGEST_LEVEL_STRIDE = 4
REFINEMENT_LEVELS = {8: 10, 16: 5}  # for a second lattice, under the points that the first left
DERIVATIVE_LEVELS = {8: 2, 16: 1}  # finer for several outputs, as a point left over needs them all
MOST_CHEAP_DIMENSIONS = 2  # in which that pays

# The wide stencil. Between these tolerances, the cheaper layout decides.
LOOSEST_WIDE_RTOL = 1e-7
TIGHTEST_NARROW_RTOL = 3e-11  # below which rounding leaves many points uncertified
WIDE_STENCIL_COSTS = (3, 5, 10)  # by dimension, over the narrow one's

# Filters
QUADRATURE_NODES = 20  # for one tap; what they miss is part of the tabulated error
ERROR_RATIO_SLACK = 1.5  # on the error at distance 0, so that the envelope hugs the function
DROPPED_TAPS_DEPTH = 2  # e-folds by which all that the dropped taps add stays below the tolerance
LOWERING_ROUNDS = 20  # that fit a derivative's lower envelope under its roots
LEAST_ENVELOPE_SUM = 1e-9  # stands in for a lower envelope that coarse cells have worn away
BANKS_KEPT = 256

# Memory
NODES_IN_CPU_CACHE = 2**21  # a larger lattice is visited in sorted order
MOST_KEPT_NODES = 2**26  # over all patches and outputs, for the fields to be kept for the next call
NODES_ALWAYS_ALLOWED = 2**25  # in one patch
NODES_PER_SAMPLE = 8  # allowed at any size
GENEROUS_NODES_PER_SAMPLE = 100  # allowed up to the next number
MOST_GENEROUS_NODES = 2**27
BYTES_PER_NODE = 64  # of free memory, for all the copies that filtering makes
DOUBLES_PER_CACHE_LINE = 8
MOST_LAYERS = 8  # of a job's columns, that are spread and read in one pass
MOST_STACKED_NODES = 2**25  # in those together

# Spreading onto copies of a lattice, side by side
MOST_COPIES = 64
COPY_PAYBACK = 8  # the spreading onto a copy must take this many times the copy's own cost
MOST_TASKS_PER_COPY = 10  # the longest piece of spreading, in units of `Speeds.task`

# Sorting by tiles, on the CPU
ENOUGH_COPIES = 16  # if a lattice's nodes allow so many, its samples need no sorting
FEWEST_TILED_SAMPLES = 2**19  # for a lattice that fits the cache
FEWEST_SORTED_ROWS = 2**12  # for one that does not
TILE_SIDES = ((256,), (8, 32), (8, 8, 2**20))  # by dimension, in cells; powers of two
MOST_TILES = 2**12  # or their sides double; their numbers must fit 16 bits
SORTING_TASKS_PER_THREAD = 2
FEWEST_SORTED_PER_TASK = 2**15
MOST_SORTED_PER_TASK = 2**23  # so that Ctrl-C is felt
TILE_TASKS_PER_THREAD = 4  # for each colour
LEAST_TILE_TASK_CALLS = 2  # how long one should last, going by `Speeds.stencil`
CROWDED_TILE_SHARE = 1 / 64  # of the samples; a tile with more would keep the other cores waiting
WINDOW_PAYBACK = 3  # as `COPY_PAYBACK`, for a copy of a crowded tile's nodes

# Several patches or widths, on the CPU
MOST_ROWS_FOR_ONE_CORE = 2**20  # samples and points of one part; the cores share a larger one
MOST_NODES_FOR_ONE_CORE = 2**20
MOST_LONG_BLOCKS = 64  # in which rows are divided among the parts
BOXES_AT_ONCE = 8  # against which a row is tested, in finding its patches

# Filtering, bounding and reading
BLOCKS_PER_FILTER_PIECE = 8  # of outputs in registers, along a lone line
TAPS_PER_COPIED_NODE = 64  # what it costs a filter on the CPU to bring a node in and out
BOUNDS_PER_TASK = 2**17
READING_TASKS_PER_THREAD = 8
LEAST_POINTS_PER_BLOCK = 2**15
MOST_SORTED_POINTS_PER_BLOCK = 2**14  # as their copy should stay in cache
POINTS_TO_TEST_ORDER = 64  # that are looked at to see if they are sorted already

# Layouts
POINTS_TO_TEST_COVERAGE = 128  # that are checked against the patches
POINT_COUNT_RATIO = 4  # jobs within about this ratio in size share a layout
GENEROUS_ATOL_DEPTH = 8  # an atol within so many e-folds of rtol may spare the far points
BALL_IN_CUBE = (1.0, 0.8, 0.5)  # by dimension; filters skip the empty corners
LONELY_DISTANCE = 4.5  # from any sample, where certificates fail
LONELY_TEST_STRIDE = 4  # one in so many of the tested points is measured against every sample

# The search for patches: its subsample
SAMPLES_PER_SUBSAMPLED = 256
SMALLEST_SUBSAMPLE = 1024
LARGEST_SUBSAMPLE = 16384
LUMP_RATIO = 2.5  # the most by which a lump's sides exceed those of its smallest subsample
LUMP_REACH = 1 / 4  # of the way from that subsample's box to the whole lump's

# Rounding, which the certificate measures
BATCH_SHARE = 1 / 16  # of rtol, for the additions at one node
SMALLEST_BATCH = 256
LARGEST_BATCH = 2**40
ROUNDING_HEADROOM = 3  # a patch is laid only if rtol is this many times its rounding

# Growing a patch
SPARE_EFFORT = 0.25  # nodes may add this much to the time for samples and points
SPARE_CALLS = 12  # and this much in any case
GROWTHS = (1.25, 1.6)  # of a box around part of the subsample, to take in what that missed
GROWTHS_OF_WHOLE = (*GROWTHS, 2.5, 5.0, 1e6)  # around all of it; the last takes in every sample
SPARE_LEVELS = 12  # divided by d, and with one stride more: the most by which its cells get finer
SPARE_LEVEL_STRIDE = 2
COMPLETE_PATCH_BUDGET = 2  # times the best other layout's seconds
COMPLETE_PATCH_DEPTH = 3  # e-folds by which kernels fall below atol across its margins

# Splitting a patch
GOOD_ENOUGH_RATIO = 2  # to the time for samples and points, within which one patch is not split
GOOD_ENOUGH_CALLS = 20
SEARCH_CALLS = 250  # that looking for several patches takes
HALVING_RATIO = 8  # a patch with no gap is halved only if it costs this many times the least
SHORTEST_HALVED_SIDE = 4  # in filter radii

# What a patch costs
FILTER_OVERHEAD = 1.3  # on the filters for the values, for those of the envelopes
PASSES_PER_NODE = 3  # besides filtering
CALLS_PER_PATCH = 6
CALLS_PER_FILTER = 2
SORTING_PASSES_PER_AXIS = 5  # for one sample or point, besides the sort itself
READING_PASSES = 2  # for one point and one output

# What pruned tiles would cost instead. Neighbours are counted in boxes.
NEIGHBOURHOOD_SIDE = 8
NEIGHBOURS_PER_BOX_MATE = 2
NEIGHBOURS_PER_ORTHANT = 64  # that even an isolated point visits
PAIR_OPERATIONS = 22
SORTS_PER_POINT = 8

# The adaptive lattice: its least time
ADAPTIVE_SPREADINGS = 30  # of each sample, over the fixed widths of its group
ADAPTIVE_CALLS = 200

# Width groups
GROUP_OCTAVES = (1.0, 1.0, 0.5)  # by dimension; margins fit the widest, and cost most in three
OCTAVE_STEPS = 4  # a group's range of widths is rounded up to these, so that groups share filters
DEPTH_STEP = 4  # and so are the e-folds by which a lone kernel may be lighter than its group
MOST_VOLUME_DEPTH = 12  # the most of those that is put down to its width
MOST_GROUP_SPLITS = 6
GROUP_SPLIT_RATIO = 4  # a group is halved only if its nodes cost this many times the rest
SHORTEST_SPLIT_SIDE = 50  # in its widest kernel's bandwidths
CALLS_PER_GROUP = 50
CALLS_PER_WIDTH = 4
PASSES_PER_SHARE = 6  # to find one sample's share in one fixed width
KERNEL_DIAMETER = 12  # within which a direct sum would visit a sample
ADAPTIVE_PAIR_OPERATIONS = 30

# Interpolation between widths
MOST_FIXED_WIDTHS = 24
INTERPOLATION_SHARE = 0.1  # of rtol, typically; a group's error also reaches sparser neighbours
ROUNDING_ALLOWANCE = 1 / 8  # of the finest filter's error, added to the bound for rounding
ERROR_INTEGRAL_RADIUS = 16  # of the widest kernel, over which the typical error is integrated
ERROR_INTEGRAL_STEP = 0.125
INTERPOLATIONS_KEPT = 64

# The exponential kernel's mixture. Each is checked against the kernel before it is used.
TIP_RADII = tuple(2.0**power for power in range(-5, 3))
TIP_DEGREES = range(8, 25, 2)
CUTOFF_HEADROOM = 40  # the cutoff serves sums down to `TAIL_HEIGHT` over this, in peaks
TRAPEZOID_HEADROOM = 8  # the rule aims this many times below the mixture's error
TRAPEZOID_STEP = 4.6  # over the e-folds of accuracy
TRAPEZOID_KNEE = 0.45  # times their root: the width below which widths are spaced geometrically
TRAPEZOID_OVERSHOOT = 0.3  # beyond the widest Gaussian that the cutoff calls for
TRAPEZOID_END = -9  # the logarithm of the narrowest width, in knees
LEAST_COMPONENT_SHARE = 1 / 4  # of the error; a Gaussian that adds less beyond the tip is dropped
MIXTURES_KEPT = 64

# The exponential lattice
TOLERATED_IN_A_COMPONENT = 0.05  # of the points; so few are cheaper to redo once than in every one
MOST_KEPT_COMPONENT_SAMPLES = 2**25  # samples times components, for what is prepared to be kept
EXPONENTIAL_SAFETY = 2  # on its least time, before it is worth planning
TYPICAL_COMPONENTS = 20
CALLS_PER_COMPONENT = 30
SAMPLES_TO_MEASURE_BOX = 1024
BOX_QUANTILES = (0.001, 0.999)
BOX_GROWTH = 1.3  # of that box, to hold the rest
TYPICAL_MARGINS = 18  # both filter radii
TYPICAL_CELL = 0.28
TYPICAL_TAPS = 90  # along one axis, for the values and the envelope
