"""The estimator's theory as tools: for choosing h and n, and for teaching.

The bounds are on the error at any one point, of an estimate with H = h^2 I from n independent
samples in d dimensions. They hold for every density that is at most `f_max` and whose derivatives
of order l = beta - 1 are L-Lipschitz, if the kernel has l vanishing moments. docs/theory.md has the
statements.
"""

from fastkde.theory._bounds import (
    bias_bound,
    mse_bound,
    mse_rate,
    optimal_bandwidth,
    sample_size,
    variance_bound,
)
from fastkde.theory._geometry import ball_volume, nearest_neighbour_bound
from fastkde.theory._kernel_integrals import check_kernel
from fastkde.theory._taylor import TaylorPolynomial, multi_indices

__all__ = [
    "TaylorPolynomial",
    "ball_volume",
    "bias_bound",
    "check_kernel",
    "mse_bound",
    "mse_rate",
    "multi_indices",
    "nearest_neighbour_bound",
    "optimal_bandwidth",
    "sample_size",
    "variance_bound",
]
