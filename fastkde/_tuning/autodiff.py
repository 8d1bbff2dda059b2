"""Differentiable log-densities: which problems are small, and the sizes of their blocks.

An operation is one that a vector lane does for one pair.
"""

PAIR_OPERATIONS = 20  # apart from those for each axis
AXIS_OPERATIONS = 4  # a difference and a product, for the distance and again for the offset

MOST_SMALL_OPERATIONS = 2**27  # in one problem; the engine's fast methods can beat a longer sum
MOST_ARRAY_OPERATIONS = 2**22  # of a first step that is not worth compiling for: a few milliseconds
FEWEST_TASK_OPERATIONS = 2**25  # they take about twice as long as handing them to a thread
MOST_TASK_OPERATIONS = 2**28  # so that Ctrl-C is felt, and a slow thread holds up little

CHUNK_NUMBERS = 2**21  # of the problems of a batch that are gathered at a time
BLOCK_NUMBERS = 2**16  # in one of array code's arrays over pairs
GPU_BLOCK_NUMBERS = 2**23
FEWEST_BLOCK_POINTS = 32  # for second derivatives, which shift every sample for each block

MOST_AXES_FOR_HESSIANS = 3  # with more there is no lattice, and products of matrices are faster

# The compiled loop's block, for 32 registers of 64 bytes and for 16 of 32
WIDE_LANES = 16
NARROW_LANES = 8
ROWS = 4  # sources at a time, for the distances
WIDE_AXES = 4  # at a time, for the offsets
NARROW_AXES = 2
SOURCES_PER_TILE = 64  # they and their terms stay in the first cache while the axes take turns
