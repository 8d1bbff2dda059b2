"""The choice of a device and of a method. A "call" is one task's overhead, `Speeds.call`."""

# Devices
COMPILE_SECONDS = 0.5  # loading Numba and compiling one loop
WORTH_A_GPU_SECONDS = 0.25  # below this, starting CUDA costs more than it can save
WORTH_A_RUNNING_GPU_SECONDS = 3e-3  # below this, its launches and transfers do
LEAST_NUMBA_GAIN = 50  # over NumPy, on a job that is large enough for a GPU
MEASURED_CORES = 2  # that the Numba backend's speeds are for
TRANSFER_BYTES_PER_SECOND = 8e9  # between the host and a GPU
WORTH_A_WARNING_SECONDS = 10.0  # on NumPy, for want of Numba

# Memory
ROWS_SHARE_OF_MEMORY = 1 / 3  # for the samples, and again for the points; the lattice has the rest
NUMBERS_PER_COORDINATE = 8  # the most copies that a method holds at a time
NUMBERS_PER_ROW = 12  # besides those: weights, orders, sums and certificates
NODES_PER_BLOCK = 2**22  # of a grid, listed as points at a time

# Planning
NOT_WORTH_PLANNING_SECONDS = 1.2e-4  # so short a job would feel even the other methods' bounds
CALLS_TO_LOOK_AT_DATA = 25  # a job must cost this many before a look at its data can pay
CALLS_FOR_A_SMALL_LATTICE = 12  # or this many, where one is sure to be found, on the CPU
MOST_SMALL_LATTICE_VOLUME = 4000  # in bandwidths^d
SMALL_LATTICE_MARGINS = 14  # in bandwidths, which its filters add to each side
MOST_SAMPLES_TO_MEASURE = 2**16  # with more, spreading them takes longer than any look
ESTIMATES_TO_PRUNE = 20  # a job must take this many times as long as estimating pruned tiles
FEWEST_PAIR_OPERATIONS = 7  # a compact kernel in one dimension
FEWEST_LEAVES = 16  # in a tree that is worth building
AXES_THAT_BOXES_SEPARATE = 16  # with more, a box's distance is only a part of its samples'

# Refusals
MOST_HOURS = 2.0  # that a job may be expected to take, unless the user allows more
SECONDS_NEVER_REFUSED = 1.0  # so that small jobs do not look up that limit
BYTES_THAT_ALWAYS_FIT = 2**24  # likewise for the memory's size
GPU_ARRAY_CODE_GAIN = 300  # over NumPy, at the most: about the ratio of their memories' speeds

# The shortcut
SHORTCUT_OPERATIONS = 2e7  # the most that it takes on, as it runs on one thread
SHORTCUT_PAIR_OPERATIONS = 20  # for one pair, apart from its distance
SHORTCUT_AXIS_OPERATIONS = 3  # for one axis of a distance, with a diagonal bandwidth
SHORTCUT_FULL_MATRIX_AXES = 4  # up to here one compiled loop serves diagonal and full matrices
GPU_SHORTCUT_CALLS = 4  # its longest sum: about what planning, whitening and checking would take
GPU_SHORTCUT_POINTS = 2**18  # the most, as it reads back a byte for each
