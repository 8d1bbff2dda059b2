"""Batches of estimates. An operation is as in `planning.SHORTCUT_OPERATIONS`."""

# Which groups are taken together. One that is taken alone costs a few hundred microseconds.
MOST_GROUPS_ON_NUMPY = 128  # with more, "auto" does not put off loading Numba
NUMPY_OPERATION_SECONDS = 5e-10
MOST_ROWS = 2**16  # of one group, as one thread goes through them all
MOST_CORRELATED_AXES = 64  # with more, LAPACK factorises one H sooner than array code does
CPU_MOST_OPERATIONS = 4e7  # for one group's sums
GPU_MOST_OPERATIONS = 4e9
FOLDING_ALLOWANCE = 2  # times those, with its images, as one with bounds also costs more alone
IMAGE_OPERATIONS = 2500  # to list one image and add its sum to its point's
MOST_IMAGES = 10**5  # of one point
CPU_MOST_MOMENT_PRODUCTS = 2e5  # for one group's covariance
GPU_MOST_MOMENT_PRODUCTS = 1e8

# Tasks
CPU_TASK_OPERATIONS = 6e7
GPU_TASK_OPERATIONS = 1e12
MOMENT_PRODUCT_OPERATIONS = 40  # as they are not in lanes
CPU_FOLDED_POINTS = 2**15  # whose images are listed at a time
GPU_FOLDED_POINTS = 2**23
FOLDED_AXES = 4  # with more, so many fewer points are taken
IMAGES_PER_FOLDED_POINT = 4  # that are summed at a time

# The points that the CPU sums together: four registers of them
WIDE_LANES = 32
NARROW_LANES = 16

# Groups that are taken one at a time
MOST_GROUPS_FITTED_ON_GPU = 16  # more have their bandwidths chosen from a copy on the host
# A rule's fit to fewer coordinates is mostly Python, and threads make it up to 2.5 times slower.
FEWEST_NUMBERS_FOR_THREADS = 2**14
