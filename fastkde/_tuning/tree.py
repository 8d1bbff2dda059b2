"""Whitening, spatial ordering and the tree's boxes."""

FEWEST_BLOCK_ROWS = 256  # that array code takes on at a time

# Whitening
MOST_AXES_FOR_ARRAY_CODE = 16  # on the CPU, where longer rows fill a compiled loop's lanes
AXES_PER_WHITENING_CUT = 4  # its blocks shrink by d over this, so that BLAS starts no threads
MOST_AXES_WITHOUT_BLAS = 64  # on a GPU, where a larger full matrix goes to a matrix product

# Ordering
AXIS_PROBES = 32  # rows of a segment, from which its widest axis is guessed; a warp has as many
MOST_LEVELS_FOR_ONE_CUT = 8  # a deeper tree cuts along each axis twice

# Ordering on the CPU, in rows
ORDERING_TASKS = 32  # where that leaves each one enough rows
FEWEST_TASK_ROWS = 2**13  # with fewer, a task would hold the GIL for much of its time
MOST_TASK_ROWS = 2**15  # which stay in a core's cache
MOST_ROWS_FOR_ONE_CORE = 2**16  # several cores share the sorting of a longer segment

# Ordering on a GPU, in rows
KEYS_PER_BLOCK = 1024  # that share the cost of probing their segment
SHARED_KEYS = 4096  # a power of two. One block sorts so many in its shared memory.

# The nodes on a GPU
LEVELS_PER_LAUNCH = 8

# Walking the tree. A group of points skips a node only if all of them can, so it looks further than
# any one of them by about this many of its own radii. On a GPU that gives the pairs of a simulated
# walk to within 4%, for 10^6 normal samples in 2, 4 and 6 dimensions.
GROUP_REACH = {"numba": 0.5, "cupy": 1.6}
