"""The shape of Dask's graphs."""

FAN_IN = 4  # partial sums that one task adds, and so holds in memory at once
