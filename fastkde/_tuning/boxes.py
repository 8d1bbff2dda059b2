"""The mass in boxes. Times are in seconds, on two cores."""

TREE_SECONDS = 3e-4  # to build and call a tree, however small
TREE_PAIR_SECONDS = 1e-10  # for one sample and one box, on average
TREE_CORNER_SECONDS = 2e-9  # the same for each corner, where H has correlations
TABLE_SECONDS = 5e-4  # to build and read a table, however small
TABLE_NODE_SECONDS = 2e-8

# Shares of the samples that may stay off the table, beyond each of its faces.
TRIMS = (0.0, 1e-4, 1e-3, 1e-2, 0.04)
SAMPLES_TO_TRIM = 2**15  # from which those quantiles are found

# Tables
MOST_TABLE_NODES = 2**25
FEWEST_CELLS = 4  # in one bandwidth
MOST_CELLS_IN_A_RADIUS = 2**17
REFINEMENTS_PER_OCTAVE = 4  # cell sizes come from this ladder, so that filters are reused
TAIL_RADII = 257  # the candidates for where a kernel is cut off

# Spreading onto a table
MOST_COPIES = 32  # of it, that threads spread onto side by side
COPY_PAYBACK = 4  # the spreading onto a copy must take this many times the copy's own cost
MOST_TASKS_PER_COPY = 10  # the longest piece of spreading, in units of `Speeds.task`

# Tasks of a tree
LEAF_ENTRY_SECONDS = 2e-10  # for one number in the leaves, and a box that cuts them all
CORNER_PAIRS_PER_TASK = 2**15
