"""The mass of one kernel in a box. Arrays are on the host, and offsets are in units of each axis's width."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, hermite_e, legendre

from fastkde._model.jobs import BoxesJob
from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import Profile, horner
from fastkde._util.arrays import Array

_MOST_DEGREE = 48
_SATURATED = 800.0  # every tail has underflowed by here


@functools.cache
def kernel_cdf(profile: Profile) -> Callable[[Array], Array]:
    """The distribution function of a one-dimensional kernel."""
    from scipy.special import ndtr

    series = Polynomial(profile.polynomial) / math.exp(profile.log_mass(1))
    if profile.squared and not profile.compact:
        if len(profile.polynomial) == 1:
            return ndtr  # type: ignore[no-any-return]
        hermite = hermite_e.poly2herme(series(Polynomial.basis(2)).coef)[1:]
        return lambda u: (
            ndtr(u) - hermite_e.hermeval(u := u.clip(-40, 40), hermite) * np.exp(-u * u / 2)
        )
    beyond: Callable[[Array], Array]
    if profile.power is None:
        beyond = sum((series.deriv(k) for k in range(1, len(series))), series)
    else:
        beyond = _compact_tail(profile, profile.power)

    def cdf(u: Array) -> Array:
        r = np.abs(u).clip(max=1 if profile.compact else _SATURATED)
        tail = beyond(r) * (np.exp(-r) if profile.power is None else (1 - r) ** (profile.power + 1))
        return np.where(u < 0, tail, 1 - tail)

    return cdf


def _compact_tail(profile: Profile, power: float) -> Chebyshev:
    """The mass beyond r, over (1 - r)^(power + 1). That keeps small tails accurate, and plain powers would cancel."""
    from scipy.special import roots_jacobi

    nodes, weights = roots_jacobi(_MOST_DEGREE // 2, power, 0)

    def quotient(r: Array) -> Array:
        at = r[:, None] + np.outer(1 - r, (nodes + 1) / 2)
        v, other_root = (at * at, (1 + at) ** power) if profile.squared else (at, 1.0)
        smooth = horner(profile.polynomial, v) * other_root
        return smooth @ weights / 2 ** (power + 1) / math.exp(profile.log_mass(1))

    return Chebyshev.interpolate(quotient, _MOST_DEGREE, domain=[0, 1]).trim(1e-14)


def kernel_tail(shape: KernelSpec, mass: float) -> float:
    """A radius along one axis, from which on the mass further out stays below `mass`."""
    if shape.profile.compact:
        return 1.0
    radii = np.linspace(0, shape.negligible_radius, 257)
    return float(
        radii[
            np.flatnonzero(np.abs(kernel_cdf(shape.profile)(-radii[:-1])) > mass).max(initial=0) + 1
        ]
    )


@functools.lru_cache(maxsize=64)
def face_error(shape: KernelSpec, d: int, tolerance: float) -> float:
    """How much of a kernel's mass each face of a box may misplace. With lobes, an interval can hold more than 1."""
    below = kernel_cdf(shape.profile)(np.linspace(-1, 1, 1025) * shape.radius)
    return tolerance / (2 * d * max(float(np.ptp(below)), 1.0) ** (d - 1))


def face_error_for(job: BoxesJob, kernel: KernelSpec) -> float:
    """The faces of all a box's images share half of the tolerance."""
    return face_error(kernel, len(job.lower), job.tolerance / 2 / job.images_per_axis)


def separable_mass(cdf: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """For (d, ...) corners."""
    return math.prod(
        cdf(b) - (0.0 if a.max() == -np.inf else cdf(a)) for a, b in zip(low, high, strict=True)
    )


def correlated_mass(correlation: Array, low: Array, high: Array) -> Array:
    """The same for a normal law in two or three dimensions."""
    from scipy.special import ndtr

    total = separable_mass(ndtr, low, high)
    for sign, corner in corners(low, high):
        for axes in itertools.combinations(range(len(low)), 2):
            total += sign * correlation_term(correlation, axes, corner)
    return total


def corners(low: Array, high: Array) -> Iterator[tuple[int, Array]]:
    """Each corner that can have mass below it, and the sign with which that counts towards the box's."""
    for lower in itertools.product((False, True), repeat=len(low)):
        corner = [a if chosen else b for chosen, a, b in zip(lower, low, high, strict=True)]
        if all(part.max(initial=-np.inf) > -np.inf for part in corner):
            yield (-1) ** sum(lower), np.stack(corner)


def correlation_term(correlation: Array, axes: tuple[int, int], corner: Array) -> Array:
    """What two axes' correlation adds to the mass below a corner, which is nothing unless both are near 0.

    By Plackett's identity: start from independent axes, and integrate as the correlations grow to full size.
    """
    from scipy.special import ndtr

    (i, j), corner, least = axes, corner.clip(-40, 40), np.linalg.eigvalsh(correlation)[0]
    # The integrand changes on the scale of the smallest eigenvalue, so the nodes crowd towards the end.
    span = math.log1p(1 / least)
    nodes, weights = legendre.leggauss(math.ceil(5 + 5 * span))
    remaining, total = least * np.expm1(span * (nodes + 1) / 2), np.zeros(corner.shape[1:])
    for t, weight in zip(1 - remaining, weights * (remaining + least) * span / 2, strict=True):
        r, a, b = t * correlation[i, j], corner[i], corner[j]
        residual, slack = b - r * a, 1 - r * r
        term = np.exp(-(a * a + residual * residual / slack) / 2)
        for k in {*range(len(corner))} - {i, j}:
            along = t * correlation[i, k]
            across = t * correlation[j, k] - r * along
            spread = math.sqrt(1 - along**2 - across**2 / slack)
            term *= ndtr((corner[k] - along * a - across / slack * residual) / spread)
        total += weight * correlation[i, j] / (math.tau * math.sqrt(slack)) * term
    return total
