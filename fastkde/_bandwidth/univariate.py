"""Selectors for one dimension. Each returns H as a (1, 1) matrix, for samples of unit variance."""

import math
from collections.abc import Callable

import numpy as np

from fastkde._bandwidth.functionals import StandardisedData
from fastkde._bandwidth.spectrum import Spectrum
from fastkde._util.arrays import Array

_ROUGHNESS = 1 / (2 * math.sqrt(math.pi))  # the integral of the Gaussian's square
_CONDENSED_FROM = 2**15


class _Line:
    """A sample in order, with the steps that the selectors share. Widths are in `unit`, which keeps them in range."""

    def __init__(self, sample: StandardisedData, robust: bool = True) -> None:
        host, self.n, self._sample = sample.estimate.on_host(), sample.n, sample
        values = host.samples.value[:, 0]
        order = None if host.weights is None else values.argsort()
        values, shares = (
            (np.sort(values), host.shares) if order is None else (values[order], host.shares[order])
        )
        values, shares = (
            _condensed(values, shares) if len(values) >= _CONDENSED_FROM else (values, shares)
        )
        self.unit = _robust_scale(values, shares) if robust else 1.0
        self.psi = Spectrum(values / self.unit, shares).functional

    def matrix(self, width: float) -> Array:
        if not (variance := (width * self.unit) ** 2) > 1e-300:
            raise ValueError(
                "data: an outlier is over 1e150 times as far out as the rest are spread. Drop it."
            )
        return np.array([[variance]])

    def pilot_width(self, order: int, higher: float) -> float:
        """The width at which a functional's two leading biases cancel, given the functional two orders up."""
        return float(
            (2 * math.prod(range(1, order, 2)) / (math.sqrt(math.tau) * higher * self.n))
            ** (1 / (order + 3))
        )

    def two_stage(self, order: int) -> float:
        higher = self.psi(order + 2, math.sqrt(self._sample.normal_scale(order + 2).item()))
        return self.psi(order, self.pilot_width(order, higher))

    def optimal_width(self, curvature: float) -> float:
        return float((_ROUGHNESS / (curvature * self.n)) ** 0.2)


def _robust_scale(values: Array, shares: Array) -> float:
    """The smaller of the standard deviation and the one that the quartiles imply, unless those are tied."""
    ranks = np.cumsum(shares) - shares / 2  # with equal weights, this is NumPy's and R's default
    low, high = np.interp(ranks[0] + np.array([0.25, 0.75]) * (ranks[-1] - ranks[0]), ranks, values)
    return min(1.0, (high - low) / 1.349) if high > low else 1.0


def _condensed(values: Array, shares: Array) -> tuple[Array, Array]:
    """The means and the shares of cells far finer than any bandwidth."""
    gaps = np.diff(values[:: len(values) // 256])
    cells = np.floor(values / (gaps[gaps > 0].min(initial=1.0) / 4))
    starts = np.flatnonzero(np.diff(cells, prepend=-np.inf))
    weights = np.add.reduceat(shares, starts)
    return np.add.reduceat(values * shares, starts) / weights, weights


def plugin(sample: StandardisedData) -> Array:
    """Sheather and Jones's direct plug-in (1991)."""
    line = _Line(sample)
    return line.matrix(line.optimal_width(line.two_stage(4)))


def smoothed_cross_validation(sample: StandardisedData) -> Array:
    """Jones, Marron and Park (1991), whose pilot width goes as 1 / h^2."""
    from scipy.optimize import minimize_scalar

    line = _Line(sample, robust=False)
    constant = (441 / (64 * math.pi)) ** (1 / 18) * (4 * math.pi) ** -0.2 * sample.n ** (-23 / 45)
    constant *= line.two_stage(4) ** -0.4 * line.two_stage(8) ** (-1 / 9)

    def error(h: float) -> float:
        pairs = [line.psi(0, math.sqrt(k * h * h + 2 * (constant / h**2) ** 2)) for k in range(3)]
        return float(_ROUGHNESS / (sample.n * h) + pairs[2] - 2 * pairs[1] + pairs[0])

    normal = math.sqrt(sample.normal_scale().item())
    found = minimize_scalar(
        error, bounds=(0.1 * normal, 2 * normal), method="bounded", options={"xatol": 1e-4 * normal}
    )
    return line.matrix(found.x)


def sheather_jones(sample: StandardisedData) -> Array | None:
    """Their solve-the-equation rule (1991): the largest h that is optimal for the pilot that it implies."""
    line, n = _Line(sample), sample.n
    if n <= 1:
        return None
    ratio = line.psi(4, 1.24 * n ** (-1 / 7)) / line.psi(6, 1.23 * n ** (-1 / 9))

    def excess(log_h: float) -> float:
        pilot = 1.357 * ratio ** (1 / 7) * math.exp(log_h * 5 / 7)
        return math.log(line.optimal_width(line.psi(4, pilot) * n / (n - 1))) - log_h

    high = math.log(1.144 * n**-0.2)
    while excess(high) > 0:
        high += 0.3
    low = high - 0.3
    while excess(low) < 0:
        low, high = low - 0.3, low
    return line.matrix(_root(excess, low, high))


def improved_sheather_jones(sample: StandardisedData) -> Array | None:
    """Botev, Grotowski and Kroese (2010): the smallest stable fixed point of a chain of pilots, if there is one."""
    line = _Line(sample)
    floor = math.log(sample.spike_widths[0] / line.unit)

    def excess(log_h: float) -> float:
        width = math.sqrt(2) * math.exp(log_h)
        for order in range(12, 2, -2):
            higher = line.psi(order + 2, width) * 3 / (1 + 2 ** (-(order + 1) / 2))
            width = math.sqrt(2) * line.pilot_width(order, higher)
        return math.log(line.optimal_width(line.psi(4, width))) - log_h

    low = max(math.log(sample.n**-0.2 / 16), floor)
    coarsely_rounded = low == floor
    while (rise := excess(low)) < 0 and low > floor:
        low = max(low - 1.5, floor)
    while low < min(3 - math.log(line.unit), 25):
        high = low + max(
            rise, 0.4
        )  # the map is increasing, so its own step cannot pass a fixed point
        if (next_rise := excess(high)) < 0 < rise:
            return line.matrix(_root(excess, low, high))
        low, rise = high, next_rise
    # The fixed point lies below the rounding, so the narrowest kernel that hides the rounding is nearest to it.
    return line.matrix(1.5 * math.exp(floor)) if coarsely_rounded and rise < 0 else None


def _root(excess: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    return math.exp(brentq(excess, low, high, xtol=1e-5))
