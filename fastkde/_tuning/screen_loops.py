"""The screen's loops. An "operation" is a backend's `Speeds.operation` for float32."""

# The CPU's costs, in operations
CPU_AXIS_OPERATIONS = 0.8  # of one pair's product
CPU_SCORE_OPERATIONS = 25
CPU_EXACT_AXIS_OPERATIONS = 25  # of one pair that survives
CPU_EXACT_TERM_OPERATIONS = 2000
CPU_FEWEST_POINTS = 256  # fewer would leave cores idle, so they are charged as so many
SLOWDOWN_WITHOUT_X86 = 4  # of the product, by a count of ARM's instructions; not measured

# A GPU's, from an H200's data sheet; not measured
TENSOR_AXIS_OPERATIONS = 0.15
GPU_AXIS_OPERATIONS = 1.5  # with no tensor cores
GPU_SCORE_OPERATIONS = 75
GPU_EXACT_AXIS_OPERATIONS = 130
GPU_EXACT_TERM_OPERATIONS = 4000
GPU_POINTS_PER_MULTIPROCESSOR = 16  # that keep it busy
GPU_FLOAT64_SLOWDOWN_HIDDEN = 16  # up to this, exact pairs wait for the memory in any case

# The CPU's blocks
GROUP = 64  # points, one to each bit of a mask
BLOCK_ROWS = 6
WIDE_STRIP = 64  # points whose products with those rows fill the registers
NARROW_STRIP = 16
WIDE_PRODUCT_LANES = 16
NARROW_PRODUCT_LANES = 8
EXACT_LANES = 16  # no more than the screen's `FEWEST_AXES`
TILE = 1920  # samples whose scores stay in the cache; a multiple of `ROW_MULTIPLE`
BATCH = 128  # exact pairs between two looks at the thresholds
CPU_SPAN_NUMBERS = 2**21  # of the samples that all the cores work on at a time
CPU_ROUNDED_NUMBERS = 2**18  # in a task
CPU_MOST_POINTS = 512  # in a task

# A GPU's block of products takes 4 MiB for each multiprocessor, so 528 MiB on an H200.
GPU_SPAN = 2**15
GPU_TASK_POINTS_PER_MULTIPROCESSOR = 64
GPU_ROUNDED_NUMBERS = 2**24  # in a task
GPU_LOADS = 4  # of products, that a lane has in flight
