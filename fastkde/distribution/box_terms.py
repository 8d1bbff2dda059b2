"""The mass of one kernel in a box. Arrays are on the host, and offsets are in units of each axis's width."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Polynomial, hermite_e, legendre

from fastkde.arrays import Array
from fastkde.kernels import Profile

_SATURATED = 800.0  # every tail has underflowed by here


def kernel_cdf(profile: Profile) -> Callable[[Array], Array]:
    """The distribution function of a one-dimensional kernel."""
    from scipy.special import ndtr

    series = Polynomial(profile.polynomial) / math.exp(profile.log_mass(1))
    in_r = Polynomial([0, 0, 1] if profile.squared else [0, 1])
    if profile.squared and not profile.compact:
        if len(profile.polynomial) == 1:
            return ndtr  # type: ignore[no-any-return]
        hermite = hermite_e.poly2herme(series(in_r).coef)[1:]
        return lambda u: ndtr(u) - hermite_e.hermeval(u := u.clip(-40, 40), hermite) * np.exp(-u * u / 2)
    if profile.compact:
        # In the distance from the edge, which keeps small tails accurate.
        beyond = (series * Polynomial([1, -1]) ** (profile.power or 0))(in_r)(Polynomial([1, -1])).integ()
    else:
        beyond = sum((series.deriv(k) for k in range(1, len(series))), series)

    def cdf(u: Array) -> Array:
        r = np.abs(u).clip(max=1 if profile.compact else _SATURATED)
        tail = beyond(1 - r) if profile.compact else beyond(r) * np.exp(-r)
        return np.where(u < 0, tail, 1 - tail)

    return cdf


def separable_mass(cdf: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """For (d, ...) corners."""
    return math.prod(cdf(b) - (0.0 if a.max() == -np.inf else cdf(a)) for a, b in zip(low, high, strict=True))


def correlated_mass(correlation: Array, low: Array, high: Array) -> Array:
    """The same for a normal law in two or three dimensions."""
    total = np.zeros(low.shape[1:])
    for lower in itertools.product((False, True), repeat=len(low)):
        corner = [a if chosen else b for chosen, a, b in zip(lower, low, high, strict=True)]
        if all(part.max() > -np.inf for part in corner):
            total += (-1) ** sum(lower) * _orthant(correlation, np.clip(corner, -40, 40))
    return total


def _orthant(correlation: Array, corner: Array) -> Array:
    """Plackett's identity: start from independent axes, and integrate as the correlations grow to full size."""
    from scipy.special import ndtr

    total, least = ndtr(corner).prod(axis=0), np.linalg.eigvalsh(correlation)[0]
    # The integrand changes on the scale of the smallest eigenvalue, so the nodes crowd towards the end.
    span = math.log1p(1 / least)
    nodes, weights = legendre.leggauss(math.ceil(5 + 5 * span))
    remaining = least * np.expm1(span * (nodes + 1) / 2)
    for t, weight in zip(1 - remaining, weights * (remaining + least) * span / 2, strict=True):
        for i, j in itertools.combinations(range(len(corner)), 2):
            r, a, b = t * correlation[i, j], corner[i], corner[j]
            residual, slack = b - r * a, 1 - r * r
            term = np.exp(-(a * a + residual * residual / slack) / 2)
            for k in {*range(len(corner))} - {i, j}:
                along = t * correlation[i, k]
                across = t * correlation[j, k] - r * along
                term *= ndtr(
                    (corner[k] - along * a - across / slack * residual) / math.sqrt(1 - along**2 - across**2 / slack)
                )
            total += weight * correlation[i, j] / (math.tau * math.sqrt(slack)) * term
    return total
