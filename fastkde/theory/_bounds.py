"""Bounds on the error of an estimate at a point, and the h and n that follow from them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastkde._inputs.parsing import as_count, as_positive
from fastkde._margins.theory import MASS_TOLERANCE
from fastkde._model.kernels import KernelLike, as_kernel
from fastkde._util.arrays import Array
from fastkde.theory._kernel_integrals import check_kernel, integrals


def variance_bound(
    n: ArrayLike, h: ArrayLike, d: int, *, f_max: float, kernel: KernelLike = "gaussian"
) -> Array:
    """The most that the estimate's variance can be at any point: f_max kappa^2 / (n h^d).

    Here kappa^2 is the integral of the kernel's square.

    Args:
        n: The number of samples, or an array of such numbers.
        h: The bandwidth, with H = h^2 I, or an array of bandwidths.
        d: The number of dimensions.
        f_max: An upper bound on the density.
        kernel: A name, a `Kernel` or a function K(u).

    Returns:
        The bound, with the shape that `n` and `h` broadcast to.

    Raises:
        TypeError: If `d` is not an integer.
        ValueError: If a number is not positive and finite, or `check_kernel` refuses the kernel.

    >>> variance_bound([100, 1000], 0.5, d=1, f_max=1, kernel="epanechnikov").round(4)
    array([0.012 , 0.0012])
    """
    log_constant = _log_variance_constant(d, f_max, kernel)
    log_n = np.log(as_positive(n, "n"))
    log_h = np.log(as_positive(h, "h"))
    return np.exp(log_constant - log_n - d * log_h)


def bias_bound(
    h: ArrayLike, d: int, *, beta: int, L: float, kernel: KernelLike = "gaussian"
) -> Array:
    """The most that the size of the estimate's bias can be at any point: C h^beta.

    C is L times the sum, over the multi-indices with |alpha| = beta - 1, of the integral of
    |u| |u^alpha| |K(u)| / alpha!.

    Args:
        h: The bandwidth, with H = h^2 I, or an array of bandwidths.
        d: The number of dimensions.
        beta: The density's smoothness, an integer from 1.
        L: The Lipschitz constant of each of the density's derivatives of order beta - 1.
        kernel: A name, a `Kernel` or a function K(u), with beta - 1 vanishing moments or more.

    Returns:
        The bound, with the shape of `h`. It is infinite if that integral diverges.

    Raises:
        TypeError: If `d` or `beta` is not an integer.
        ValueError: If a number is not positive and finite; or if the kernel does not integrate
            to 1, has too few vanishing moments, or is refused by `check_kernel`.

    >>> bias_bound([0.1, 0.2], d=1, beta=2, L=5).round(4)
    array([0.05, 0.2 ])
    """
    constant = math.exp(_log_bias_constant(d, beta, L, kernel))
    return constant * as_positive(h, "h") ** beta


def mse_bound(
    n: ArrayLike,
    h: ArrayLike,
    d: int,
    *,
    beta: int,
    L: float,
    f_max: float,
    kernel: KernelLike = "gaussian",
) -> Array:
    """The most that the mean squared error can be at any point: `bias_bound`^2 + `variance_bound`.

    Args:
        n: The number of samples, or an array of such numbers.
        h: The bandwidth, with H = h^2 I, or an array of bandwidths.
        d: The number of dimensions.
        beta: The density's smoothness, an integer from 1.
        L: The Lipschitz constant of each of the density's derivatives of order beta - 1.
        f_max: An upper bound on the density.
        kernel: A name, a `Kernel` or a function K(u), with beta - 1 vanishing moments or more.

    Returns:
        The bound, with the shape that `n` and `h` broadcast to.

    Raises:
        TypeError: If `d` or `beta` is not an integer.
        ValueError: If a number is not positive and finite; or if the kernel does not integrate
            to 1, has too few vanishing moments, or is refused by `check_kernel`.

    >>> mse_bound(1000, [0.05, 0.15, 0.5], d=1, beta=2, L=1, f_max=1).round(4)
    array([0.0056, 0.0024, 0.0631])
    """
    bias = bias_bound(h, d, beta=beta, L=L, kernel=kernel)
    variance = variance_bound(n, h, d, f_max=f_max, kernel=kernel)
    return bias**2 + variance


def optimal_bandwidth(
    n: ArrayLike, d: int, *, beta: int, L: float, f_max: float, kernel: KernelLike = "gaussian"
) -> Array:
    """The h that minimises `mse_bound`: (d f_max kappa^2 / (2 beta C^2 n))^(1 / (2 beta + d)).

    Here kappa^2 is as in `variance_bound`, and C as in `bias_bound`.

    Args:
        n: The number of samples, or an array of such numbers.
        d: The number of dimensions.
        beta: The density's smoothness, an integer from 1.
        L: The Lipschitz constant of each of the density's derivatives of order beta - 1.
        f_max: An upper bound on the density.
        kernel: A name, a `Kernel` or a function K(u), with beta - 1 vanishing moments or more.

    Returns:
        The bandwidth h, for H = h^2 I, with the shape of `n`.

    Raises:
        TypeError: If `d` or `beta` is not an integer.
        ValueError: If a number is not positive and finite; or if the kernel does not integrate
            to 1, has too few vanishing moments, or is refused by `check_kernel`.

    >>> optimal_bandwidth([1000, 32_000], d=1, beta=2, L=1, f_max=1).round(3)
    array([0.148, 0.074])
    """
    log_variance_constant = _log_variance_constant(d, f_max, kernel)
    log_bias_constant = _log_bias_constant(d, beta, L, kernel)
    log_ratio = log_variance_constant - 2 * log_bias_constant
    log_power_of_h = log_ratio + np.log(d / (2 * beta) / as_positive(n, "n"))
    return np.exp(log_power_of_h / (2 * beta + d))


def mse_rate(beta: float, d: int) -> float:
    """The exponent of 1/n in `mse_bound` at the optimal bandwidth.

    Args:
        beta: The density's smoothness, which here need not be an integer.
        d: The number of dimensions.

    Returns:
        2 beta / (2 beta + d), which falls towards 0 as d grows.

    Raises:
        TypeError: If `d` is not an integer.
        ValueError: If `beta` or `d` is not positive and finite.

    >>> mse_rate(2, 1), mse_rate(2, 16)
    (0.8, 0.2)
    """
    return float(2 * as_positive(beta, "beta") / (2 * beta + as_count(d, "d")))


def sample_size(
    mse: ArrayLike, d: int, *, beta: int, L: float, f_max: float, kernel: KernelLike = "gaussian"
) -> Array:
    """The least n at which `mse_bound`, at the optimal bandwidth, is at most `mse`.

    Args:
        mse: The mean squared error to be reached, or an array of such errors.
        d: The number of dimensions.
        beta: The density's smoothness, an integer from 1.
        L: The Lipschitz constant of each of the density's derivatives of order beta - 1.
        f_max: An upper bound on the density.
        kernel: A name, a `Kernel` or a function K(u), with beta - 1 vanishing moments or more.

    Returns:
        Whole numbers from 1, with the shape of `mse`. They are floats, as they grow so fast with
        d, and are infinite past the range of float64.

    Raises:
        TypeError: If `d` or `beta` is not an integer.
        ValueError: If a number is not positive and finite; or if the kernel does not integrate
            to 1, has too few vanishing moments, or is refused by `check_kernel`.

    >>> [int(sample_size(0.01, d, beta=2, L=1, f_max=1)) for d in (1, 2, 4)]
    [167, 527, 11681]
    """
    h = optimal_bandwidth(1, d, beta=beta, L=L, f_max=f_max, kernel=kernel)
    bound_for_one_sample = mse_bound(1, h, d, beta=beta, L=L, f_max=f_max, kernel=kernel)
    with np.errstate(over="ignore"):
        reduction = bound_for_one_sample / as_positive(mse, "mse")
        n = np.ceil(reduction ** (1 / mse_rate(beta, d)))
    return np.maximum(n, 1.0)


def _log_variance_constant(d: int, f_max: float, kernel: KernelLike) -> float:
    """The logarithm of f_max kappa^2."""
    log_f_max = math.log(as_positive(f_max, "f_max"))
    return log_f_max + integrals(as_kernel(kernel), as_count(d, "d")).log_kappa_squared


def _log_bias_constant(d: int, beta: int, L: float, kernel: KernelLike) -> float:
    """The logarithm of C, for a kernel that has one."""
    degree = as_count(beta, "beta") - 1
    report = check_kernel(kernel, d)
    if abs(report.mass - 1) > MASS_TOLERANCE:
        raise ValueError(
            f"kernel: integrates to {report.mass:.6g}, not 1, so its bias does not vanish. "
            "Normalise it."
        )
    if report.vanishing_moments < degree:
        raise ValueError(
            f"kernel: beta={beta} needs {degree} vanishing moments, and this kernel has "
            f"{report.vanishing_moments}. Use Kernel(..., vanishing_moments={degree})."
        )
    return math.log(as_positive(L, "L") * integrals(as_kernel(kernel), d).bias_integral(degree))
