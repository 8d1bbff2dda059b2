"""How the classifier and the outlier detector choose a bandwidth that is left to them.

All were found by trial on scikit-learn's small data sets, and on made-up classes.
"""

# Above this, a full H has so many entries that it fits noise, and inflates rare columns.
MOST_AXES_FOR_OWN_SHAPE = 8

# A column's span is its range, unless that is over so many times the span between these quantiles.
SPAN_QUANTILES = (0.01, 0.99)
MOST_RANGE_OVER_BULK = 4.0
ROWS_FOR_QUANTILES = 4096

# The classes' pooled covariance, as a kernel's shape.
MOST_AXES_FOR_POOLED_SHAPE = 128
POOLED_SHRINKAGE = 0.1  # of its correlations towards 0
LEAST_POOLED_WIDTH = 0.01  # in spans

# Each class's own covariance, as its kernel's shape.
CLASS_SHRINKAGE = 0.5  # towards a round one
CLASS_FOLDS = 3
FEWEST_MEAN_ROWS_FOR_CLASS_SHAPES = 16

# Multiples of the width that suits the density. Telling classes apart often wants more.
OWN_FACTORS = (1.0, 1.5)
CLASS_FACTORS = (1.5, 2.25)
SHARED_FACTORS = (1.5, 1.0, 2.25, 0.5, 3.5)  # the likeliest first

# Equal rows are copies if a row would have fewer ties than this, were the columns independent.
FEWEST_CHANCE_TIES = 0.1
ATOM_OVER_MEAN_COUNT = 16

ROWS_FOR_TRIALS = 1024
FEWEST_TRIAL_ROWS_OF_A_CLASS = 4
# In the Brier score, for a later candidate to win, so that rounding cannot decide.
LEAST_GAIN = 1e-4
