"""Inner loops. Only this package imports Numba or CuPy, and only on first need."""
