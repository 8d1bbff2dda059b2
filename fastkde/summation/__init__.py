"""Ways to sum and the choice among them, written once for NumPy and CuPy arrays."""
