"""Regression. See "Regression" in docs/accuracy.md."""

# A value differs from a mean of the values by at most this many times their largest size. So an
# error in the terms may show that much larger in the mean, and the sums get rtol over this.
WIDEST_DEVIATION = 2

# Rounding adds 16 eps to a term for each e-fold of depth, which from here on nears the default
# rtol. A point that is this deep beyond all the samples compares its terms with the largest.
DISTANT_DEPTH = 1e8

# That leaves out images. So with bounds it waits until rounding has left no digit of a term.
DISTANT_DEPTH_WITH_BOUNDS = 1e15

# From so many bandwidths on, a kernel's polynomial is the same for all the terms that matter.
FARTHEST_POLYNOMIAL = 1e50

# Each turn finds the largest term from a better guess at it, with 15 more digits. Most need two.
MOST_TURNS_TO_FIND_LARGEST = 4

# Where a kernel's lobes nearly cancel in the density, a mean magnifies the sums' errors. It shows
# as one this many times the values' largest size, and is found again at this rtol. A heuristic.
WILD_MEAN = 2.0
WILD_MEAN_RTOL = 1e-12
