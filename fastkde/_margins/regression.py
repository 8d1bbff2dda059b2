"""Regression. See "Regression" in docs/accuracy.md."""

# A value differs from a mean of the values by at most this many times their largest size. So an
# error in the terms may show that much larger in the mean, and the sums get rtol over this.
WIDEST_DEVIATION = 2
