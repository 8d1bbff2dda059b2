"""Bounds on the pointwise error of an estimate with H = h^2 I.

They hold for every density that is at most `f_max` and whose derivatives of order l = beta - 1 are
L-Lipschitz, if the kernel has l vanishing moments. `n`, `h` and `mse` may be arrays.
"""

import math
from typing import Any

import numpy as np

from fastkde._inputs.parsing import as_count, as_positive
from fastkde._model.kernels import KernelLike, as_kernel
from fastkde._util.arrays import Array
from fastkde.theory._kernel_integrals import check_kernel, integrals


def _log_variance_constant(d: int, f_max: float, kernel: KernelLike) -> float:
    return (
        math.log(as_positive(f_max, "f_max"))
        + integrals(as_kernel(kernel), as_count(d, "d")).log_kappa_squared
    )


def _log_bias_constant(d: int, beta: int, L: float, kernel: KernelLike) -> float:
    needed, report = as_count(beta, "beta") - 1, check_kernel(kernel, d)
    if abs(report.mass - 1) > 1e-4:
        raise ValueError(
            f"kernel: integrates to {report.mass:.6g}, not 1, so its bias does not vanish. Normalise it."
        )
    if report.vanishing_moments < needed:
        raise ValueError(
            f"kernel: beta={beta} needs {needed} vanishing moments, and this kernel has {report.vanishing_moments}. "
            f"Use Kernel(..., vanishing_moments={needed})."
        )
    return math.log(as_positive(L, "L") * integrals(as_kernel(kernel), d).spread(needed))


def variance_bound(
    n: Any, h: Any, d: int, *, f_max: float, kernel: KernelLike = "gaussian"
) -> Array:
    """f_max kappa^2 / (n h^d)."""
    return np.exp(
        _log_variance_constant(d, f_max, kernel)
        - np.log(as_positive(n, "n"))
        - d * np.log(as_positive(h, "h"))
    )


def bias_bound(h: Any, d: int, *, beta: int, L: float, kernel: KernelLike = "gaussian") -> Array:
    """C h^beta, with C = L times the sum over |alpha| = l of the integral of |u| |u^alpha| |K(u)| / alpha!."""
    return math.exp(_log_bias_constant(d, beta, L, kernel)) * as_positive(h, "h") ** beta


def mse_bound(
    n: Any, h: Any, d: int, *, beta: int, L: float, f_max: float, kernel: KernelLike = "gaussian"
) -> Array:
    """The squared bias bound plus the variance bound."""
    return bias_bound(h, d, beta=beta, L=L, kernel=kernel) ** 2 + variance_bound(
        n, h, d, f_max=f_max, kernel=kernel
    )


def optimal_bandwidth(
    n: Any, d: int, *, beta: int, L: float, f_max: float, kernel: KernelLike = "gaussian"
) -> Array:
    """The h that minimises `mse_bound`."""
    log_ratio = _log_variance_constant(d, f_max, kernel) - 2 * _log_bias_constant(
        d, beta, L, kernel
    )
    return np.exp((log_ratio + np.log(d / (2 * beta) / as_positive(n, "n"))) / (2 * beta + d))


def mse_rate(beta: float, d: int) -> float:
    """The exponent of 1/n in the bound at the optimal bandwidth.

    >>> mse_rate(2, 1)
    0.8
    """
    return float(2 * as_positive(beta, "beta") / (2 * beta + as_count(d, "d")))


def sample_size(
    mse: Any, d: int, *, beta: int, L: float, f_max: float, kernel: KernelLike = "gaussian"
) -> Array:
    """The least n at which the bound, at the optimal bandwidth, is at most `mse`. A float, as it grows fast."""
    h = optimal_bandwidth(1, d, beta=beta, L=L, f_max=f_max, kernel=kernel)
    at_one = mse_bound(1, h, d, beta=beta, L=L, f_max=f_max, kernel=kernel)
    with np.errstate(over="ignore"):
        return np.maximum(
            np.ceil((at_one / as_positive(mse, "mse")) ** (1 / mse_rate(beta, d))), 1.0
        )
