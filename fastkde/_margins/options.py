"""What the options `counts`, `n_eff` and `log` rest on."""

# Counts

# Up to here float64 holds every whole number.
MOST_COUNT = 2.0**53

# Logarithms

# Rounding moves log x by up to 700 eps, which would show beside the bandwidth of data that differ
# only in their last digits. So where the quartiles are within this ratio, x is first divided by the
# median. Elsewhere the logarithms span 0.01 or more, which leaves a bandwidth about nine digits.
NARROW_QUARTILE_RATIO = 1.01
SAMPLES_FOR_QUARTILES = 64

# Within this distance of 0, log(x / unit) is found from x - unit, which is then exact.
NEAR_LOG = 0.5

# Chains

# The autocorrelation is that of ranks, which outliers cannot sway. Ranks among this many rows have
# over 99% of the variance of the exact ones.
RANKING_ROWS = 64

# A longer chain is summed in this many blocks, which keeps the variance of its mean. That variance
# is then found within about 3%, or as well as the chain's length allows.
MOST_CHAIN_BLOCKS = 2**14
