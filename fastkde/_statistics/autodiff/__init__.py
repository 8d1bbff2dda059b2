"""The passes of a differentiable log-density, on NumPy or CuPy arrays, for PyTorch and JAX."""
