"""The methods for grids. Times are in seconds, on two cores."""

LISTING_SECONDS = 7e-5  # to list a grid's nodes as points and to assemble their sums, however few

BINS_SECONDS = 1.5e-4  # however small the job
BINNED_SAMPLE_SECONDS = 8e-10
BIN_PRODUCT_SECONDS = 1e-10  # one moment of one bin at one node

SCAN_SECONDS = 3e-4  # however small the job
SCANNED_SAMPLE_SECONDS = 1.5e-8  # to place and sort it
CHORD_SECONDS = 5e-10  # one sample in one row of nodes
SCANNED_NODE_SECONDS = 5e-9

# The shape of bins. Every node's bound is checked, so a poor choice only leaves more to redo.
WIDEST_CELL = 0.3  # in bandwidths, over the kernel's order
MOST_CELLS = 2**16
ANYWHERE_SHARE = 0.1  # of atol; a bound for all the weight in the worst bin will do if it is less
NEGLIGIBLE_COEFFICIENT = 1e-13  # powers with none larger are dropped, before the fit is checked
MOST_PRODUCTS = 1e6  # of a moment and a coefficient, on one side of all the nodes
MOST_PRODUCTS_PER_SAMPLE = 10  # besides those
SAMPLES_PER_PIECE = 2**18  # the fewest that are worth a task, with bins of its own
SAMPLES_PER_CELL = 100  # besides those, to pay for adding its bins to the others

# The shape of scan lines. Beyond these, the tiles are too narrow or too much cancels in them.
LEAST_SCAN_RADIUS = 2.0  # in nodes
MOST_SHEAR = 4.0
SCAN_STEP_SECONDS = 1e-8  # one sample or one column in a run of rows, in sizing tasks
SCAN_TASK_SHARE = 1 / 8  # of `Speeds.task`, so that uneven tasks balance out
