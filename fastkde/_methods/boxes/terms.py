"""The mass of one kernel in a box. Arrays are on the host, and offsets are in each axis's width."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, hermite_e

from fastkde._margins import boxes as margins
from fastkde._methods.boxes.plackett import EdgeTerm
from fastkde._model.coordinates import Coordinates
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


@functools.lru_cache(maxsize=64)
def tail_radius(kernel: KernelSpec, mass: float) -> float:
    """A radius along one axis, from which on the mass further out stays below `mass`."""
    if kernel.profile.compact:
        return 1.0
    radii = np.linspace(0, kernel.negligible_radius, TAIL_RADII)
    tails = np.abs(kernel_cdf(kernel.profile)(-radii[:-1]))
    last_too_heavy = np.flatnonzero(tails > mass).max(initial=0)
    return float(radii[last_too_heavy + 1])


def corners_on_host(job: BoxesJob) -> tuple[Coordinates, Coordinates]:
    """The lower and the upper."""
    upper = to_host(job.upper)
    lower = np.full_like(upper, -np.inf) if job.lower is None else to_host(job.lower)
    if job.residuals is None:
        return Coordinates(lower.T), Coordinates(upper.T)
    lower_residual, upper_residual = to_host(job.residuals)
    return Coordinates(lower.T, lower_residual.T), Coordinates(upper.T, upper_residual.T)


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
    masses = (_between(cdf, start, end) for start, end in zip(lower, upper, strict=True))
    return functools.reduce(np.multiply, masses)


def _between(cdf: Function, start: Array, end: Array) -> Array:
    is_open_below = start.max() == -np.inf
    return cdf(end) if is_open_below else cdf(end) - cdf(start)


def correlated_mass(terms: list[EdgeTerm], lower: Array, upper: Array) -> Array:
    """Of a normal law in two or three dimensions, between (d, ...) corners."""
    from scipy.special import ndtr

    total = separable_mass(ndtr, lower, upper)
    for term in terms:
        faces = [_faces(lower[axis], upper[axis]) for axis in term.axes]
        for (x_sign, x), (y_sign, y) in itertools.product(*faces):
            total += x_sign * y_sign * _along_edge(term, x + y, x - y, lower, upper)
    return total


def _faces(start: Array, end: Array) -> list[tuple[int, Array]]:
    """Those on one axis that are not all at infinity, each after the sign with which it counts."""
    return [
        (sign, face.clip(-margins.GAUSSIAN_UNDERFLOW, margins.GAUSSIAN_UNDERFLOW))
        for sign, face in [(1, end), (-1, start)]
        if np.isfinite(face).any()
    ]


def _along_edge(term: EdgeTerm, sums: Array, gaps: Array, lower: Array, upper: Array) -> Array:
    """The term at an edge's upper end, less that at its lower."""
    from scipy.special import ndtr

    squared_sums = sums * sums
    squared_gaps = gaps * gaps
    total = np.zeros(sums.shape)
    for node, weight in enumerate(term.weights):
        exponents = -term.sum_rates[node] * squared_sums - term.gap_rates[node] * squared_gaps
        density = weight * np.exp(exponents)
        if term.slopes is not None:
            on_third, on_sum, on_gap = term.slopes[node]
            shift = on_sum * sums + on_gap * gaps
            start = on_third * lower[term.third] + shift
            density *= _between(ndtr, start, on_third * upper[term.third] + shift)
        total += density
    if term.third is not None and term.slopes is None:
        total *= _between(ndtr, lower[term.third], upper[term.third])
    return total
