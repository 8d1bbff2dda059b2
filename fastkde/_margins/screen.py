"""The screen. See "The screen" in docs/accuracy.md."""

# Rows are scaled to these lengths, and then rounded. Every entry fits in int16, and by Cauchy and
# Schwarz every sum of products fits in int32, with room for rounding up to 10^8 axes.
INT16_LENGTH = 32_700.0
FLOAT16_LENGTH = 128.0  # a product is then a quarter of the largest float16

# Half a float16 eps each: one for either row and one for the result. The other three are for a
# library that adds up a long product's parts in float16. That number is a model.
FLOAT16_ROUNDINGS = 6

# In float32 eps for each axis. Tensor cores cut off where they should round, which costs one.
ACCUMULATOR_ROUNDINGS = 2

# In float32 eps. No path from a length, a product or a weight to the comparison of a score with its
# threshold has more than ten roundings, of half an eps each.
SCORE_ROUNDINGS = 8

# Slips of s |x| and s |q| change |x - q|^2 by at most 2 s (|x| + |q|)^2 <= 4 s (|x|^2 + |q|^2).
SLIP_GROWTH = 4

# Scores are in float32. Each of these cuts can only raise a score, and together they keep it
# finite up to a million axes.
FARTHEST_COORDINATE = 1e12
STEEPEST_SLOPE = 1e7
LOWEST_HEIGHT = -1e30

# A shorter row is not scaled all the way up. Its products are too small to show in any score.
SHORTEST_LENGTH = 1e-30

# The rows that fill out the last block lie beyond all real ones.
PADDING_LENGTH = 1e15

# A polynomial's bound may slow the envelope's decay by at most this share.
MOST_DECAY_SPARED = 1 / 8

# In float64 eps: how far two orders of adding up the same squares may differ. A model.
SQUARES_ROUNDINGS = 16
