"""Direct sums. See "Range", "Rounding" and "Pruned tiles" in docs/accuracy.md."""

# The least relative error that the polynomial for the exponential reaches in float64.
TIGHTEST_EXP_ERROR = 2e-14

# So few additions to each lane round to less than the tightest tolerance, with no compensation.
MOST_UNCOMPENSATED_SAMPLES = 2**13
