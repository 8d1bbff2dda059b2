"""The mass in boxes. Times are in seconds, on two cores."""

TABLE_SECONDS = 5e-4  # to build and read a table, however small
TABLE_NODE_SECONDS = 3.5e-8
TREE_SECONDS = 3e-4  # to build and call a tree, however small
LEAF_SECONDS = 8e-9  # to put one sample in a leaf
ORDERING_SECONDS = 3e-8  # to order one
WALK_SECONDS = 1e-7  # for one box, even if it cuts no leaf
FACE_SECONDS = 3e-10  # for one sample that is near a face
DECAY_SECONDS = 3e-10  # for one exp or Phi of an edge's term

# Shares of the samples that may stay off the table, beyond each of its faces.
TRIMS = (1e-4, 1e-3, 1e-2, 0.04)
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

# Trees
LEAF = 192  # samples in each: a whole number of the loop's blocks
CORRELATED_LEAF = 64  # where terms are dearer, finer pruning pays
PRUNED_SHARE = 0.6  # of the work, that ordering usually saves
SAMPLES_TO_PRICE = 256  # from which the share near a face is found

# The share near an edge is that to this power: 2 for independent axes, and 1 for equal ones.
EDGE_POWER = 1.5

# Tasks of a tree
TASK_SECONDS = 5e-4  # on average
LONGEST_TASK_SECONDS = 0.5  # if each box cuts every leaf
