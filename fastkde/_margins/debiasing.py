"""`KDE.debiased`. See docs/debiasing.md.

A width is a standard deviation of the estimate's own kernel. No accuracy rule rests on these, but
the fit's closeness to the truth does. Those found by trial were tried on the benchmark's densities
and on as many others.
"""

# The table

# By dimension, the samples in a cell of so many widths become one row. At 0.7, that takes 4% of the
# estimate's own smoothing from the data's variance. It also moves them off a wall, so cells are
# finer where that costs nothing.
CELL_WIDTHS = {1: 0.1, 2: 0.7, 3: 0.7, 4: 0.7}

# In more dimensions, the cells by a wall are cut into so many layers of so many widths.
WALL_LAYERS = 7
LAYER_WIDTHS = 0.15

# More rows than this are thinned.
MOST_ROWS = 2**16

# Folds

FOLDS = 3
FOLD_SEED = 0

# With more rows than this, one held-out fold is judge enough.
MOST_ROWS_FOR_EVERY_FOLD = 4096

# How many of the first rows tell whether the data are a chain.
CHAIN_ROWS = 2**14

# Independent rows seem to have an autocorrelation time of up to the first. Rows that seem to hold
# fewer independent ones than the second are sorted or grouped, and no chain.
LEAST_CHAIN_TIME = 2.0
FEWEST_CHAIN_STRETCHES = 50

# A chain is dealt to the folds in runs of this many autocorrelation times.
TIMES_PER_RUN = 2

# Rounding

# How many rows tell whether a column is rounded.
ROUNDING_ROWS = 4096

# In widths. No kernel can resolve a gap below the first. A held-out row is spread over no more than
# the second, as the estimate itself shows wider gaps.
LEAST_VISIBLE_GAP = 0.5
WIDEST_HIDDEN_GAP = 4.0

# How many points stand for a held-out row that is spread. A power of two.
SPREAD_POINTS = 8

# The start

# The typical kernel's width at the start of each fit, in the order in which they are tried. By
# trial, the error changes little within a factor of two.
START_WIDTHS = (11.2, 5.6, 2.8, 1.4)

# Rows share a kernel if their spread is under d / (d + this) of its width. In one or two dimensions
# that leaves no ripple; in many, it keeps the kernels few.
SHARING_AXES = 5

# Other kernels than the Gaussian have an edge or a point, which shows unless they are this much
# closer together. By trial.
ROUGH_SHARING = 0.3

# For each start. In many dimensions the spread says little of a few clusters, and these find them.
FEWEST_KERNELS = dict(zip(START_WIDTHS, (1, 4, 8, 16), strict=True))

# The steps

MOST_STEPS = 40

# A fit ends after this many steps with no gain, or after half as many again as its best took.
PATIENCE = 3

# A kernel's starting width counts as this many observations, so that one on a lone sample does not
# become a spike. By trial.
WIDTH_PRIOR = 4.0

# The estimate's own H counts as this many observations for each axis.
SHAPE_PRIOR = 4.0

# In widths. Ties would otherwise draw a kernel to a point.
NARROWEST_KERNEL = 0.7

# The kernels' shape is learnt in up to so many dimensions, and no direction is stretched or
# squeezed by more than this, as a constant column would have it.
MOST_SHAPED_AXES = 32
MOST_DISTORTION = 3.0

# A kernel that holds less than this much of one observation is dropped.
LEAST_OBSERVATIONS = 1e-3

# In lengths of a closed axis. Folded there, a Gaussian this wide is flat to 0.2%.
WIDEST_FOLDED_KERNEL = 0.6

# In a kernel's standard deviations: beyond the first, a row's image is left out, and beyond the
# second, a block of rows. A Gaussian has 3e-5 and 3e-7 of its mass further along an axis.
IMAGE_RADIUS = 4.0
BLOCK_RADIUS = 5.0

# In widths. Within a block that is no more spread than this, squared distances that are found from
# dot products keep eight digits.
MOST_BLOCK_SPREAD = 1e4

# A fit ends at a step that would take more pairs of a row and a kernel than the greater of these,
# in all and for each sample; or more images of rows than the last.
MOST_PAIRS = 2**23
MOST_PAIRS_PER_SAMPLE = 64
MOST_IMAGE_ROWS = 2**20

# The choice

# One row's log-density counts for at most this much, or lone samples would decide.
MOST_LOG_RATIO = 3.0

# For the estimate's own held-out densities, whose noise is far greater.
RTOL = 1e-4

# In log-likelihood, over the root of the number of observations. A step must gain more than this.
LEAST_GAIN = 0.002

# A fit is clearly behind another by this many standard errors. No narrower start is then tried.
CLEAR_ERRORS = 2.0

# A fit's vote is exp((log-likelihood + bonus) / temperature), with this bonus for each doubling of
# its start's width. Both were found by trial, and matter little within a factor of two.
OCTAVE_BONUS = 1.5
BLEND_TEMPERATURE = 5.0

# Beside the favourite's. A fit with less is left out.
LEAST_VOTE = 0.05

# Cut kernels

# They are tried at the walls of up to so many axes, if the rows within two widths of a wall hold so
# many observations.
MOST_CUT_AXES = 2
WALL_WIDTHS = 2.0
FEWEST_AT_WALL = 3.0

# In its standard deviations, how far beyond a wall a cut kernel's centre may lie. From there on,
# its tail is nearly exponential.
FARTHEST_CUT_CENTRE = 3.0

# In lengths of a closed axis. A wider cut kernel is a straight slope.
WIDEST_CUT_KERNEL = 2.0

# A cut kernel is built of slats that are this share of its width across the walls, by the number
# of cut axes. They are this many of their own widths apart, which leaves a ripple of 3e-4, and they
# reach so many standard deviations.
SLAT_WIDTHS = {1: 0.04, 2: 0.15}
SLAT_SPACING = 1.5
SLAT_RADIUS = 4.5

# Cut kernels are not tried where they would take more slats than this.
MOST_SLATS = 2**16

# Between two walls that are close beside a kernel's width.
FEWEST_SLATS = 4
