"""What a normal law's correlations add to its mass in a box, as a sum over the box's edges.

By Plackett's identity, the derivative of the mass below x by the correlation r of axes i and j is

    phi(x_i, x_j; r) * P(X_k <= x_k | x_i, x_j),

where phi is the bivariate density and k is any third axis. So start from independent axes, and tie
them on one at a time: an axis's correlations with those before it grow in proportion from 0. That
is an integral over Fisher's z of the axis's multiple correlation, and a Gauss-Legendre rule takes
it. Its nodes depend on H and the tolerance alone. See "Probabilities" in docs/accuracy.md.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from fastkde._margins import boxes as margins
from fastkde._util.arrays import Array


class EdgeTerm(NamedTuple):
    """What one correlation adds at a corner x, with s = x_i + x_j and t = x_i - x_j:

        sum over the nodes of weight * exp(-sum_rate * s^2 - gap_rate * t^2) * Phi(u),

    where u = slopes @ (x_k, s, t). It is nothing unless both x_i and x_j are near 0.
    """

    axes: tuple[int, int]  # i and j
    third: int | None  # k; in two dimensions there is no Phi(u)
    weights: Array
    sum_rates: Array
    gap_rates: Array
    slopes: Array | None  # (nodes, 3); None if u is x_k itself


def edge_terms(correlation: Array, tolerance: float) -> list[EdgeTerm]:
    """In two or three dimensions. Their error in any set of disjoint boxes fits the tolerance."""
    d = len(correlation)
    error = tolerance * margins.QUADRATURE_SHARE / (d - 1)
    if d == 2:
        return _first_pair(correlation, (0, 1), None, error)
    # The last axis has the dearest terms, so it is the one that needs the fewest nodes.
    last = min(range(d), key=functools.partial(_multiple_correlation, correlation))
    return [
        *_first_pair(correlation, _others(last), last, error),
        *_last_axis(correlation, last, error),
    ]


def node_count(reach: float, error: float) -> int:
    """For the integral over z from 0 to `reach`.

    The integrand is analytic where |Im z| < pi / 2. So with each node the error falls by the
    square of the size of the largest Bernstein ellipse in that strip.
    """
    log_ellipse = math.asinh(math.pi / 2 / reach)
    first_error = reach * (reach + margins.QUADRATURE_OFFSET)
    return max(math.ceil(math.log(first_error / error) / (2 * log_ellipse)), 1)


class _Path(NamedTuple):
    """The nodes of an integral over the fraction that some correlations have reached."""

    fractions: Array
    weights: Array
    unexplained: Array  # the share of the new axis's variance that the others then leave


def _path(multiple_correlation: float, error: float) -> _Path:
    strength = min(multiple_correlation, margins.STRONGEST_CORRELATION)
    reach = math.atanh(strength)
    nodes, weights = _gauss_legendre(node_count(reach, error))
    z = reach * (nodes + 1) / 2
    unexplained = np.cosh(z) ** -2
    return _Path(
        fractions=np.tanh(z) / multiple_correlation,
        weights=weights * unexplained * (reach / multiple_correlation / 2),
        unexplained=unexplained,
    )


_gauss_legendre = functools.cache(legendre.leggauss)


def _others(axis: int) -> tuple[int, int]:
    return (axis + 1) % 3, (axis + 2) % 3


def _multiple_correlation(correlation: Array, axis: int) -> float:
    """Of one axis with the other two."""
    i, j = _others(axis)
    between = correlation[i, j]
    beyond_first = correlation[axis, j] - between * correlation[axis, i]
    second = beyond_first / math.sqrt(_unexplained(between))
    return math.hypot(correlation[axis, i], second)


def _unexplained(rho: float) -> float:
    strength = min(abs(rho), margins.STRONGEST_CORRELATION)
    return (1 - strength) * (1 + strength)


def _first_pair(
    correlation: Array, axes: tuple[int, int], third: int | None, error: float
) -> list[EdgeTerm]:
    """Ties two axes together, while any third is still independent."""
    rho = correlation[axes]
    if abs(rho) < margins.WEAKEST_CORRELATION:
        return []
    return [_term(rho, _path(abs(rho), error), axes, third)]


def _last_axis(correlation: Array, last: int, error: float) -> list[EdgeTerm]:
    """Ties it to the other two, which already have their own correlation."""
    i, j = _others(last)
    multiple_correlation = _multiple_correlation(correlation, last)
    if multiple_correlation < margins.WEAKEST_CORRELATION:
        return []
    path = _path(multiple_correlation, error)
    terms = []
    for partner, third in [(i, j), (j, i)]:
        if correlation[partner, last]:
            term = _term(correlation[partner, last], path, (partner, last), third)
            terms.append(term._replace(slopes=_slopes(correlation, term, path)))
    return terms


def _term(rho: float, path: _Path, axes: tuple[int, int], third: int | None) -> EdgeTerm:
    r = _along(path, rho)
    sum_variances = 2 * (1 + r)
    gap_variances = 2 * (1 - r)
    return EdgeTerm(
        axes=axes,
        third=third,
        weights=rho * path.weights / (math.tau * np.sqrt((1 - r) * (1 + r))),
        sum_rates=1 / (2 * sum_variances),
        gap_rates=1 / (2 * gap_variances),
        slopes=None,
    )


def _along(path: _Path, rho: float) -> Array:
    """A correlation at each node."""
    return (rho * path.fractions).clip(
        -margins.STRONGEST_CORRELATION, margins.STRONGEST_CORRELATION
    )


def _slopes(correlation: Array, term: EdgeTerm, path: _Path) -> Array:
    """Of the third axis's standardised residual. The sum and the gap are independent regressors."""
    assert term.third is not None
    partner, last = term.axes
    r = _along(path, correlation[partner, last])
    with_partner = correlation[term.third, partner]
    with_last = _along(path, correlation[term.third, last])
    on_sum = (with_partner + with_last) / (2 * (1 + r))
    on_gap = (with_partner - with_last) / (2 * (1 - r))
    determinants = _unexplained(with_partner) * path.unexplained
    deviations = np.sqrt(determinants / ((1 - r) * (1 + r)))
    return np.column_stack([np.ones(len(r)), -on_sum, -on_gap]) / deviations[:, None]
