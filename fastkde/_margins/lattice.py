"""The three lattice methods. See "The lattice" and the next two sections of docs/accuracy.md."""

# The error of a filter

# The positions in a cell at which the error is tabulated, for the sample and again for the point.
# It swings about once across a cell, so that eight come near its peak.
PHASES = 8

# The most that the error between those positions is taken to exceed the table. It is not proved:
# the tests try it at random positions.
BETWEEN_PHASES = 1.25

# In bandwidths. The Gaussian is 1e-196 here, so the tables stay well within float64's range.
LONGEST_FILTER_RADIUS = 30.0

# Rounding

UNIT_ROUNDOFF = 2.0**-53  # of one operation in float64

# What each axis's spline weights, filter and reading are taken to add. This is a model: the worst
# case would be one for each tap, but only the few taps near the middle carry much of a sum.
ROUNDINGS_PER_AXIS = 64

# What any number of additions at a node lose together, if each one's loss is kept: one rounding of
# the term and one of the loss, and one when the losses are added back.
COMPENSATED_ROUNDINGS = 3

# In bandwidths from the samples' middle. Further out, float64 cannot place a corner to a bandwidth.
FARTHEST_CORNER = 2.0**52

# The adaptive lattice

# Of rtol, for the sum over the samples in no width group. The certificate takes it off what the
# lattices may use, so any share below 1 is sound.
UNGROUPED_SHARE = 1 / 8

# Added to every bound, for terms that float64 loses: each is under 1e-307, and there are fewer
# than 1e27 of them.
UNDERFLOW = 1e-280

# The interpolation's error is tabulated at so many widths for each fixed one, as it has one swing
# between two of those. Four to a swing miss a sine's peak by at most 1 / cos(pi / 8), or 1.083.
TABULATED_WIDTHS_PER_FIXED = 4
BETWEEN_WIDTHS = 1.1

# A width group's bound has a fixed allowance for rounding. These shares of it go to the samples'
# positions and to the additions at one node. The rest is for adding up the copies and the widths.
POSITIONS_SHARE = 1 / 2
ADDITIONS_SHARE = 1 / 4

# The exponential lattice

# How rtol is shared out. They add up to 0.95, which leaves room for their products.
MIXTURE_SHARE = 0.25  # the mixture against exp(-r), out to its cutoff
CUTOFF_SHARE = 0.05  # the samples beyond the cutoff
COMPONENT_SHARE = 0.45  # each component's sum, relative to itself
SUM_SO_FAR_SHARE = 0.2  # all the components' sums together, relative to the total

# The mixture is checked at so many distances within its tip, and so many beyond. There it may use
# only this much of its share, which leaves the rest for the distances between. That is not proved:
# the tests try it at random distances.
CHECKS_IN_TIP = 1000
CHECKS_BEYOND_TIP = 2000
SHARE_AT_CHECKS = 0.9

# Beyond its cutoff the mixture is below this many times exp(-cutoff), as it falls with distance
# and is within its share of that at the cutoff.
TAIL_HEIGHT = 2
