"""The backends' speeds, which `protocol.Speeds` describes, and the sizes of their blocks."""

# The CPU's speeds, measured on two cores with AVX-512. Only their ratios matter.
CPU_CALL_SECONDS = 4e-5
CPU_FLOAT32_OPERATION_SECONDS = 2.8e-12
CPU_FLOAT64_OPERATION_SECONDS = 5.6e-12
CPU_ELEMENT_SECONDS = 5e-10
CPU_SORT_SECONDS = 1.2e-8
CPU_NODE_SECONDS = 5e-10
CPU_STENCIL_1D_SECONDS = 2e-9
CPU_STENCIL_2D_SECONDS = 6e-9
CPU_STENCIL_3D_SECONDS = 2.5e-8
CPU_TAP_SECONDS = 1.6e-11
CPU_TASK_SECONDS = 0.02

# The CPU's tasks
CPU_BLOCK_BYTES = 2**19  # that array code takes on at a time
TASKS_AHEAD = 2  # for each thread: enough to keep it busy, and few results to hold
FILTER_TASKS_PER_THREAD = 4
FEWEST_TAPS_PER_TASK = 2**23  # taps times nodes, for a task to be worth handing to a thread
MOST_TAPS_PER_TASK = 2**30  # so that Ctrl-C is felt

# Far tiles. A leaf is tried in float32 if its error would be under this many times the budget, were
# all its weight at its nearest corner. Its sum is mostly far less, and if not it is summed again.
FAR_OPTIMISM = 8.0

# The CPU's direct sums
CPU_MOST_AXES_FOR_DIFFERENCES = 8  # with more, dot products are faster
MOST_COMPILED_AXES = 4  # up to here a loop gains from knowing d when it is compiled
CHECKING_PASSES = 24  # of array code over each point, besides its axes, to check its rounding
CHECKING_NUMBERS_PER_TASK = 2**20  # points, times those passes and their axes

# The CPU's blocks fill its registers: 32 of 64 bytes if they are wide, or else 16 of 32.
GROUP_BYTES = 64  # of one coordinate of the points that are summed together
DOT_PRODUCT_GROUP_BYTES = 4 * GROUP_BYTES  # narrow registers take GROUP_BYTES of them at a time
FAR_GROUP_BYTES = 2 * GROUP_BYTES  # likewise; in a walk with far tiles, nodes take much of the time
WIDE_DIFFERENCE_ROWS = 8
NARROW_DIFFERENCE_ROWS = 3
WIDE_DOT_PRODUCT_ROWS = 4
NARROW_DOT_PRODUCT_ROWS = 6
WIDE_FAR_ROWS = 4  # of two samples each: a whole number of such blocks makes any leaf, and a tile
NARROW_FAR_ROWS = 4
WIDE_FILTER_LINES = 16  # a multiple of 8, as they are transposed in squares
NARROW_FILTER_LINES = 8
WIDE_FILTER_OUTPUTS = 8
NARROW_FILTER_OUTPUTS = 6
BOX_LANES = 8
WIDE_BOX_ROWS = 8  # lanes times rows must divide each size of leaf in `boxes.py`
NARROW_BOX_ROWS = 2
WIDE_WHITENING_LANES = 32
NARROW_WHITENING_LANES = 8
WHITENING_ROWS = 6

# The CPU's batches: samples that go through one pass before the next begins
LATTICE_BATCH = 64  # a multiple of the stencil's length
BINNING_BATCH = 64  # a multiple of the number of powers
SCAN_BATCH = 16  # whose chords are found before any is marked, so marking waits for no square root

# A GPU's speeds, from its kernels' times on an H200, with normal data under Scott's rule.
# All but a call and a task scale with its size.
MEASURED_MULTIPROCESSORS = 132
GPU_CALL_SECONDS = 1e-4  # two launches: the host took 1.09 ms over 22 of them
GPU_FLOAT32_OPERATION_SECONDS = 2e-14  # 2.65e12 pairs a second at d = 2, and 1.95e12 at d = 4
GPU_ELEMENT_SECONDS = 8e-12  # scaled from a bare loop on an H100, as are the next two
GPU_SORT_SECONDS = 4e-10
GPU_NODE_SECONDS = 2e-12
GPU_STENCIL_1D_SECONDS = 2.5e-10  # at most 2.8e-10: all the kernels took 5.6 ms at n = m = 1e7
GPU_STENCIL_2D_SECONDS = 2.5e-10  # 0.37 ms to spread 1e6 samples, and 0.12 ms to read 1e6 points
GPU_STENCIL_3D_SECONDS = 1.3e-9  # 2.0 ms to spread them; reading is taken as a third of that
GPU_TAP_SECONDS = 6e-13  # 0.30 ms for 4.5e8 taps at d = 2, and 2.7 ms for 4.4e9 at d = 3
GPU_TASK_SECONDS = 0.1

# Data-centre chips run float64 at half the speed of float32, and all others at 1/32 or less.
DATA_CENTRE_CAPABILITIES = (60, 70, 80, 90, 100)  # compute capabilities, times ten
DATA_CENTRE_FLOAT64_SLOWDOWN = 3.1  # 8.2e11, 5.7e11 and 3.8e11 pairs a second at d = 2, 8 and 16
OTHER_FLOAT64_SLOWDOWN = 64

# A GPU's launches
GPU_BLOCK_BYTES = 2**27  # that array code takes on at a time
THREADS = 128  # in a block: a power of two, and at least a warp
BLOCKS_PER_MULTIPROCESSOR = 32  # several waves of work
FEWEST_TILES_PER_SPLIT = 2
MOST_PARTIAL_SUMS = 2**23  # numbers that one launch writes
PARTIAL_SUMS_PER_THREAD = 8  # in merging them, until a sum has a whole block to itself

# A GPU's direct sums
GPU_MOST_AXES_FOR_DIFFERENCES = 4  # with more, dot products are faster
GPU_MOST_AXES_FOR_GRADIENTS_BY_DIFFERENCES = 8  # with fewer, a second product often fails its check
FEW_POINTS = 48  # below this, a warp takes one point and divides the samples
GPU_FLOAT32_ROWS = 8  # samples that a thread takes at a time
GPU_FLOAT64_ROWS = 4
SECOND_PRODUCT_ROWS = 2  # the samples stay in registers between the two products
POINTS_PER_THREAD = 4
FEWER_POINTS_PER_THREAD = 2  # where they crowd the registers, or a warp's points must stay close
ROOMY_POINT_BYTES = 32  # a point of this size leaves registers to spare
CROWDED_POINT_BYTES = 128  # a larger one is read as needed, and takes none
MOST_HELD_COLUMNS = 16  # of a point in registers, and of a sample in shared memory
MOST_HELD_VALUES = 16  # columns whose sums a thread keeps in registers
MOST_UNROLLED_AXES = 16
MOST_UNROLLED_MOMENTS = 32

# The library's product
LIBRARY_ALIGNMENT = 8  # rows are padded to a multiple of this, as its fastest kernels need
MOST_LIBRARY_RUNS = 256  # in a block: one thread merges them
LIBRARY_ROWS = 8  # of a block, which a thread reads at a time

# Tensor cores. A step is 16 axes, and a group is 8 samples.
MOST_TENSOR_AXES = 256  # a warp keeps its points in registers
MOST_STEPS_FOR_TWO_FRAGMENTS = 4  # of points, in one warp
STEPS_PER_TILE = 32  # at most, over all its groups
GROUPS_PER_BATCH = 4  # between two looks at the offsets, while they are watched
MOST_STEPS_FOR_ONE_LOOK = 2  # at each tile; with more it saves little, and costs registers
