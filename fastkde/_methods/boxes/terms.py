"""The mass of one kernel in a box. Arrays are on the host, and offsets are in each axis's width."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, hermite_e, legendre

from fastkde._margins import boxes as margins
from fastkde._model.jobs import BoxesJob
from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import Profile, horner
from fastkde._tuning.boxes import TAIL_RADII
from fastkde._util.arrays import Array, to_host

Function: TypeAlias = Callable[[Array], Array]


@functools.cache
def kernel_cdf(profile: Profile) -> Function:
    """The distribution function of a one-dimensional kernel."""
    if profile.power is not None:
        tail = _compact_tail(profile, profile.power)
    elif profile.squared:
        return _gaussian_family_cdf(profile)
    else:
        tail = _exponential_tail(profile)

    def cdf(u: Array) -> Array:
        beyond = tail(np.abs(u))
        return np.where(u < 0, beyond, 1 - beyond)

    return cdf


def _normalised_polynomial(profile: Profile) -> Polynomial:
    return Polynomial(profile.polynomial) / math.exp(profile.log_mass(1))


def _gaussian_family_cdf(profile: Profile) -> Function:
    """By Hermite's polynomials: He_k(u) exp(-u^2 / 2) integrates to -He_(k-1)(u) exp(-u^2 / 2)."""
    from scipy.special import ndtr

    if len(profile.polynomial) == 1:
        return ndtr
    in_u = _normalised_polynomial(profile)(Polynomial.basis(2))
    hermite = hermite_e.poly2herme(in_u.coef)[1:]

    def cdf(u: Array) -> Array:
        # Further out the Gaussian is 0, and the polynomial must stay finite.
        near = u.clip(-margins.GAUSSIAN_UNDERFLOW, margins.GAUSSIAN_UNDERFLOW)
        return ndtr(u) - hermite_e.hermeval(near, hermite) * np.exp(-near * near / 2)

    return cdf


def _exponential_tail(profile: Profile) -> Function:
    """The mass of p(r) exp(-r) beyond r is (p + p' + p'' + ...)(r) exp(-r)."""
    polynomial = _normalised_polynomial(profile)
    series = sum((polynomial.deriv(k) for k in range(1, len(polynomial))), polynomial)

    def tail(r: Array) -> Array:
        near = r.clip(max=margins.EXPONENTIAL_UNDERFLOW)
        return series(near) * np.exp(-near)

    return tail


def _compact_tail(profile: Profile, power: float) -> Function:
    """The mass beyond r, as (1 - r)^(power + 1) times a smooth series.

    That keeps small tails accurate, where plain powers of r would cancel.
    """
    from scipy.special import roots_jacobi

    nodes, weights = roots_jacobi(margins.COMPACT_TAIL_DEGREE // 2, power, 0)

    def smooth_part(r: Array) -> Array:
        """By Gauss-Jacobi quadrature from r to 1, whose weight takes the root at the edge."""
        u = r[:, None] + np.outer(1 - r, (nodes + 1) / 2)
        if profile.squared:
            integrand = horner(profile.polynomial, u * u) * (1 + u) ** power
        else:
            integrand = horner(profile.polynomial, u)
        return integrand @ weights / 2 ** (power + 1) / math.exp(profile.log_mass(1))

    series = Chebyshev.interpolate(smooth_part, margins.COMPACT_TAIL_DEGREE, domain=[0, 1])
    series = series.trim(margins.COEFFICIENT_ROUNDING)

    def tail(r: Array) -> Array:
        inside = r.clip(max=1)
        return series(inside) * (1 - inside) ** (power + 1)

    return tail


def tail_radius(kernel: KernelSpec, mass: float) -> float:
    """A radius along one axis, from which on the mass further out stays below `mass`."""
    if kernel.profile.compact:
        return 1.0
    radii = np.linspace(0, kernel.negligible_radius, TAIL_RADII)
    tails = np.abs(kernel_cdf(kernel.profile)(-radii[:-1]))
    last_too_heavy = np.flatnonzero(tails > mass).max(initial=0)
    return float(radii[last_too_heavy + 1])


def corners_on_host(job: BoxesJob) -> tuple[Array, Array]:
    """The (d, m) lower and upper corners."""
    upper = to_host(job.upper)
    lower = np.full_like(upper, -np.inf) if job.lower is None else to_host(job.lower)
    return lower, upper


def face_error_for(job: BoxesJob, kernel: KernelSpec) -> float:
    """How much of a kernel's mass each face of each of a box's images may misplace."""
    d = len(job.upper)
    per_image = job.tolerance * margins.FACES_SHARE / job.images_per_axis
    # An error on one axis is multiplied by the masses on all the others.
    return per_image / (2 * d * _most_in_an_interval(kernel) ** (d - 1))


@functools.lru_cache(maxsize=64)
def _most_in_an_interval(kernel: KernelSpec) -> float:
    """With negative lobes, an interval can hold more than the whole mass."""
    offsets = np.linspace(-1, 1, margins.LOBE_PROBES) * kernel.radius
    return max(float(np.ptp(kernel_cdf(kernel.profile)(offsets))), 1.0)


def separable_mass(cdf: Function, lower: Array, upper: Array) -> Array:
    """Of a product of one kernel on each axis, between (d, ...) corners."""

    def between(start: Array, end: Array) -> Array:
        is_open_below = start.max() == -np.inf
        return cdf(end) if is_open_below else cdf(end) - cdf(start)

    return functools.reduce(np.multiply, map(between, lower, upper))


def correlated_mass(correlation: Array, lower: Array, upper: Array) -> Array:
    """Of a normal law in two or three dimensions, between (d, ...) corners."""
    from scipy.special import ndtr

    total = separable_mass(ndtr, lower, upper)
    for sign, corner in corners(lower, upper):
        for axes in itertools.combinations(range(len(lower)), 2):
            total += sign * correlation_term(correlation, axes, corner)
    return total


def corners(lower: Array, upper: Array) -> Iterator[tuple[int, Array]]:
    """Each corner that can have mass below it, after the sign with which that counts in the box."""
    ends = [[(1, end), (-1, start)] for start, end in zip(lower, upper, strict=True)]
    for chosen in itertools.product(*ends):
        signs, corner = zip(*chosen, strict=True)
        if all(along_axis.max(initial=-np.inf) > -np.inf for along_axis in corner):
            yield math.prod(signs), np.stack(corner)


def correlation_term(correlation: Array, axes: tuple[int, int], corner: Array) -> Array:
    """What two axes' correlation adds to a normal law's mass below a (d, ...) corner.

    By Plackett's identity: start from independent axes, and let all the correlations grow in
    proportion to t. With rho the correlation of axes i and j, the term is

        integral from 0 to 1 of rho * phi(x_i, x_j; t rho) * P(X_k <= x_k | x_i, x_j) dt,

    where phi is the bivariate density and k is any third axis. It is nothing unless both x_i and
    x_j are near 0.
    """
    from scipy.special import ndtr

    i, j = axes
    third_axes = [k for k in range(len(corner)) if k not in axes]
    corner = corner.clip(-margins.GAUSSIAN_UNDERFLOW, margins.GAUSSIAN_UNDERFLOW)
    first = corner[i]
    total = np.zeros(corner.shape[1:])
    for t, weight in zip(*_plackett_quadrature(correlation), strict=True):
        rho = t * correlation[i, j]
        residual = corner[j] - rho * first  # of axis j's regression on axis i
        variance = 1 - rho * rho
        term = np.exp(-(first * first + residual * residual / variance) / 2)
        for k in third_axes:
            with_first = t * correlation[i, k]
            with_residual = t * correlation[j, k] - rho * with_first
            deviation = math.sqrt(1 - with_first**2 - with_residual**2 / variance)
            centred = corner[k] - with_first * first - with_residual / variance * residual
            term *= ndtr(centred / deviation)
        total += weight * correlation[i, j] / (math.tau * math.sqrt(variance)) * term
    return total


def _plackett_quadrature(correlation: Array) -> tuple[Array, Array]:
    """Nodes and weights for t from 0 to 1.

    Near 1 the integrand changes on the scale of the least eigenvalue, so the rule is
    Gauss-Legendre in log(1 - t + that eigenvalue).
    """
    least = np.linalg.eigvalsh(correlation)[0]
    e_folds = math.log1p(1 / least)
    nodes, weights = legendre.leggauss(math.ceil(margins.CORRELATION_NODES * (1 + e_folds)))
    remaining = least * np.expm1(e_folds * (nodes + 1) / 2)
    return 1 - remaining, weights * (remaining + least) * e_folds / 2
