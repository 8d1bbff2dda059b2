"""See "Bins" and "Scan lines" in docs/accuracy.md."""

# A node is certified if its bound is within this share of its tolerance. The rest covers the tail
# that bins leave out, and the use of the computed value in place of the true one.
BOUND_SHARE = 1 / 2

# Of atol: the most that all the samples beyond a node's last bin add together.
TAIL_SHARE = 1 / 4

# A bin's interpolation error is measured at the extrema of the next Chebyshev polynomial. It would
# peak exactly there were the kernel's next derivative constant; this factor allows for its change.
FIT_MARGIN = 2

# In eps of its distance from zero or from the first cell: a sample's place is measured from a
# rounded origin, in rounded cells, and compared with a node that was itself rounded.
POSITION_ROUNDINGS = 4

# Turns an error in a position, in cells, into one in a term, relative to the summed sizes of its
# bin's coefficients. A model: the place crosses a cell at a rate of 2, and high powers are small.
SLOPE_PER_CELL = 4

# Both methods take the nodes as evenly spaced, but rounding moves each by eps times its distance
# from zero. That can carry a sample across a compact kernel's edge, where no bound sees it. Within
# this many cells or steps of zero, the move is under 3e-10 of one.
MOST_STEPS_FROM_ZERO = 1e6

# Of rtol: how far, in bandwidths, rounding may move a node under scan lines. These kernels' slopes
# are a few times their peaks, so a term changes by a few hundredths of rtol times the peak.
NODE_SLIP_SHARE = 1 / 100

# In nodes. Scan lines place a sample from the grid's corner, so the same limit holds for one that
# is a radius away.
MOST_SCAN_RADIUS = MOST_STEPS_FROM_ZERO
