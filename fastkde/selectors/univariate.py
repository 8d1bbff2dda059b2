"""Selectors for one dimension. Each returns H as a (1, 1) matrix, for samples of unit variance."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastkde.arrays import Array
from fastkde.rows import Rows
from fastkde.selectors.functionals import Sample

_ROUGHNESS = 1 / (2 * math.sqrt(math.pi))  # the integral of the Gaussian's square
_CONDENSED_FROM = 2**15


def _condensed(sample: Sample) -> Sample:
    """Large samples as the means of cells far finer than any bandwidth, as these selectors take many sums."""
    host, xp = sample.estimate.on_host(), sample.estimate.xp
    if len(host.rows) < _CONDENSED_FROM:
        return sample
    values = host.rows.high[:, 0]
    order = None if host.weights is None else values.argsort()
    values, shares = (np.sort(values), host.shares) if order is None else (values[order], host.shares[order])
    gaps = np.diff(values[:: len(values) // 256])
    cells = np.floor(values / (gaps[gaps > 0].min(initial=1.0) / 4))
    starts = np.flatnonzero(np.diff(cells, prepend=-np.inf))
    weights = np.add.reduceat(shares, starts)
    means = np.add.reduceat(values * shares, starts) / weights
    return replace(
        sample, estimate=replace(sample.estimate, rows=Rows(xp.asarray(means[:, None])), weights=xp.asarray(weights))
    )


def _psi(sample: Sample, order: int, width: float) -> float:
    """The functional's magnitude. High orders cancel heavily, so they are summed more tightly."""
    (psi,) = sample.functionals(np.array([[width**2]]), (order,), 1e-8 if order > 6 else 1e-7)
    return abs(float(psi.item()))


def _pilot_width(sample: Sample, order: int, higher: float) -> float:
    """The width at which a functional's two leading biases cancel, given the functional two orders up."""
    return float((2 * math.prod(range(1, order, 2)) / (math.sqrt(math.tau) * higher * sample.n)) ** (1 / (order + 3)))


def _two_stage(sample: Sample, order: int, scale: float) -> float:
    higher = _psi(sample, order + 2, scale * math.sqrt(sample.normal_scale(order + 2).item()))
    return _psi(sample, order, _pilot_width(sample, order, higher))


def _robust_scale(sample: Sample) -> float:
    """The smaller of the standard deviation and the one that the quartiles imply, unless those are tied."""
    host = sample.estimate.on_host()
    values, shares = host.rows.high[:, 0], host.shares
    order = values.argsort()
    ranks = np.cumsum(shares[order]) - shares[order] / 2  # with equal weights, this is NumPy's and R's default
    low, high = np.interp(ranks[0] + np.array([0.25, 0.75]) * (ranks[-1] - ranks[0]), ranks, values[order])
    return min(1.0, (high - low) / 1.349) if high > low else 1.0


def _optimal_width(sample: Sample, curvature: float) -> float:
    return float((_ROUGHNESS / (curvature * sample.n)) ** 0.2)


def plugin(sample: Sample) -> Array:
    """Sheather and Jones's direct plug-in (1991)."""
    sample = _condensed(sample)
    return np.array([[_optimal_width(sample, _two_stage(sample, 4, _robust_scale(sample))) ** 2]])


def smoothed_cross_validation(sample: Sample) -> Array:
    """Jones, Marron and Park (1991), whose pilot width goes as 1 / h^2."""
    from scipy.optimize import minimize_scalar

    sample = _condensed(sample)
    constant = (441 / (64 * math.pi)) ** (1 / 18) * (4 * math.pi) ** -0.2 * sample.n ** (-23 / 45)
    constant *= _two_stage(sample, 4, 1.0) ** -0.4 * _two_stage(sample, 8, 1.0) ** (-1 / 9)

    def error(h: float) -> float:
        pairs = [
            sample.functionals(np.array([[k * h * h + 2 * (constant / h**2) ** 2]]), (0,), 1e-9)[0] for k in range(3)
        ]
        return float(_ROUGHNESS / (sample.n * h) + pairs[2] - 2 * pairs[1] + pairs[0])

    normal = math.sqrt(sample.normal_scale().item())
    found = minimize_scalar(
        error, bounds=(0.1 * normal, 2 * normal), method="bounded", options={"xatol": 1e-4 * normal}
    )
    return np.array([[found.x**2]])


def sheather_jones(sample: Sample) -> Array:
    """Their solve-the-equation rule (1991): the largest h that is optimal for the pilot that it implies."""
    sample = _condensed(sample)
    scale, n = _robust_scale(sample), sample.n
    ratio = _psi(sample, 4, 1.24 * scale * n ** (-1 / 7)) / _psi(sample, 6, 1.23 * scale * n ** (-1 / 9))

    def excess(log_h: float) -> float:
        pilot = 1.357 * ratio ** (1 / 7) * math.exp(log_h * 5 / 7)
        return math.log(_optimal_width(sample, _psi(sample, 4, pilot) * n / (n - 1))) - log_h

    high = math.log(1.144 * scale * n**-0.2)
    while excess(high) > 0:
        high += 0.3
    low = high - 0.3
    while excess(low) < 0:
        low, high = low - 0.3, low
    return _root(excess, low, high)


def improved_sheather_jones(sample: Sample) -> Array | None:
    """Botev, Grotowski and Kroese (2010): the smallest stable fixed point of a chain of pilots, if there is one."""
    floor, sample = math.log(sample.spike_widths[0]), _condensed(sample)

    def excess(log_h: float) -> float:
        width = math.sqrt(2) * math.exp(log_h)
        for order in range(12, 2, -2):
            higher = _psi(sample, order + 2, width) * 3 / (1 + 2 ** (-(order + 1) / 2))
            width = math.sqrt(2) * _pilot_width(sample, order, higher)
        return math.log(_optimal_width(sample, _psi(sample, 4, width))) - log_h

    low = max(math.log(_robust_scale(sample) * sample.n**-0.2 / 16), floor)
    coarsely_rounded = low == floor
    while (rise := excess(low)) < 0 and low > floor:
        low = max(low - 1.5, floor)
    while low < 3:
        high = low + max(rise, 0.4)  # the map is increasing, so its own step cannot pass a fixed point
        if (next_rise := excess(high)) < 0 < rise:
            return _root(excess, low, high)
        low, rise = high, next_rise
    # The fixed point lies below the rounding, so the narrowest kernel that hides the rounding is nearest to it.
    return np.array([[(1.5 * math.exp(floor)) ** 2]]) if coarsely_rounded and rise < 0 else None


def _root(excess: Callable[[float], float], low: float, high: float) -> Array:
    from scipy.optimize import brentq

    return np.array([[math.exp(2 * brentq(excess, low, high, xtol=1e-5))]])
