"""The mass in boxes. Times are in seconds, on two cores."""

TREE_SECONDS = 3e-4  # to build and call a tree, however small
TREE_PAIR_SECONDS = 1e-10  # for one sample and one box, on average
TREE_CORNER_SECONDS = 2e-9  # the same for each corner, where H has correlations
TABLE_SECONDS = 5e-4  # to build and read a table, however small
TABLE_NODE_SECONDS = 2e-8

# Shares of the samples that may stay off the table, beyond each of its faces.
TRIMS = (0.0, 1e-4, 1e-3, 1e-2, 0.04)
SAMPLES_TO_TRIM = 2**15  # from which those quantiles are found
