"""Selectors for one dimension. Each gives H as a (1, 1) matrix, for samples of unit variance.

Here h is the bandwidth, g a pilot's, and psi_r(g) the size of the functional Psi_r(g^2).
"""

import math
import sys
from collections.abc import Callable

import numpy as np

from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.functionals import StandardisedData, normal_moment
from fastkde._bandwidth.limits import Limits
from fastkde._bandwidth.spectrum import Spectrum
from fastkde._margins import selectors as margins
from fastkde._margins.automatic import OVERSMOOTHED_WIDTH
from fastkde._tuning.selectors import CONDENSED_FROM
from fastkde._util.arrays import Array

_ROUGHNESS = 1 / (2 * math.sqrt(math.pi))  # the integral of the Gaussian's square
_LEAST_PSI = math.sqrt(sys.float_info.min)
_QUARTILES = np.array([0.25, 0.75])
_NORMAL_INTERQUARTILE_RANGE = 1.349

# Jones, Marron and Park (1991)
_SCV_PILOT_CONSTANT = (441 / (64 * math.pi)) ** (1 / 18) * (4 * math.pi) ** -0.2
_SCV_RANGE = (0.1, 2)  # that is searched, in normal-scale widths, as in R's ks

# Sheather and Jones (1991), in the form that R's bw.SJ has
_SJ_FOURTH_ORDER_PILOT = 1.24
_SJ_SIXTH_ORDER_PILOT = 1.23
_SJ_PILOT_CONSTANT = 1.357

# Botev, Grotowski and Kroese (2010): the functionals whose pilots follow from the one before
_ISJ_ORDERS = (12, 10, 8, 6, 4)

# Maps log h to how far above it lies the logarithm of the width that it implies.
_Excess = Callable[[float], float]


def plugin(data: StandardisedData) -> Array:
    """Sheather and Jones's direct plug-in (1991)."""
    line = _Line(data, robust=True)
    return line.matrix(line.optimal_width(line.two_stage_psi(order=4)))


def smoothed_cross_validation(data: StandardisedData) -> Array:
    """Jones, Marron and Park (1991), whose pilot width goes as 1 / h^2."""
    from scipy.optimize import minimize_scalar

    line = _Line(data, robust=False)
    n = data.n_eff
    psi_4 = line.two_stage_psi(order=4)
    psi_8 = line.two_stage_psi(order=8)
    pilot_at_one = _SCV_PILOT_CONSTANT * n ** (-23 / 45) * (psi_4**-0.4 * psi_8 ** (-1 / 9))

    def error(h: float) -> float:
        pilot_variance = max(2 * (pilot_at_one / h**2) ** 2, line.pilot_within_limits(4, 0.0) ** 2)
        unsmoothed = line.spectrum.functional(0, math.sqrt(pilot_variance))
        once = line.spectrum.functional(0, math.sqrt(h * h + pilot_variance))
        twice = line.spectrum.functional(0, math.sqrt(2 * h * h + pilot_variance))
        return float(_ROUGHNESS / (n * h) + twice - 2 * once + unsmoothed)

    normal_width = math.sqrt(data.normal_scale().item())
    minimum = minimize_scalar(
        error,
        bounds=[multiple * normal_width for multiple in _SCV_RANGE],
        method="bounded",
        options={"xatol": margins.SCV_TOLERANCE * normal_width},
    )
    return line.matrix(line.within_limits(minimum.x))


def sheather_jones(data: StandardisedData, form: Form) -> Array | None:
    """Their solve-the-equation rule (1991): the largest h that is best for the pilot it implies."""
    n = data.n_eff
    if n <= 1:
        return None
    line = _Line(data, robust=True)
    psi_4 = line.psi(4, _SJ_FOURTH_ORDER_PILOT * n ** (-1 / 7))
    psi_6 = line.psi(6, _SJ_SIXTH_ORDER_PILOT * n ** (-1 / 9))
    pilot_at_one = _SJ_PILOT_CONSTANT * (psi_4 / psi_6) ** (1 / 7)

    def excess(log_h: float) -> float:
        pilot = pilot_at_one * math.exp(log_h * 5 / 7)
        # They divide the sum over pairs by n (n - 1), not by n^2.
        return math.log(line.optimal_width(line.psi(4, pilot) * n / (n - 1))) - log_h

    upper = math.log(OVERSMOOTHED_WIDTH * n**-0.2)
    while excess(upper) > 0:
        upper += margins.SJ_STEP
    lower = upper - margins.SJ_STEP
    while excess(lower) < 0:
        upper = lower
        lower -= margins.SJ_STEP
    return line.matrix(_fixed_point(excess, lower, upper))


def improved_sheather_jones(data: StandardisedData, form: Form) -> Array | None:
    """Botev, Grotowski and Kroese (2010): the smallest stable fixed point of a chain of pilots."""
    line = _Line(data, robust=True)

    def excess(log_h: float) -> float:
        pilot = math.sqrt(2) * math.exp(log_h)
        for order in _ISJ_ORDERS:
            higher_psi = line.psi(order + 2, pilot) * 3 / (1 + 2 ** (-(order + 1) / 2))
            pilot = math.sqrt(2) * line.pilot_width(order, higher_psi)
        return math.log(line.optimal_width(line.psi(4, pilot))) - log_h

    log_spike = math.log(data.spike_widths.item() / line.unit)
    log_start = math.log(data.n_eff**-0.2 / margins.ISJ_UNDERSMOOTHING)
    log_widest = min(
        margins.ISJ_LARGEST_LOG_WIDTH - math.log(line.unit), margins.ISJ_LARGEST_ROBUST_LOG_WIDTH
    )

    lower = max(log_start, log_spike)
    lower_excess = excess(lower)
    while lower_excess < 0 and lower > log_spike:
        lower = max(lower - margins.ISJ_STEP_DOWN, log_spike)
        lower_excess = excess(lower)

    while lower < log_widest:
        # The map is increasing, so its own step cannot pass a fixed point.
        upper = lower + max(lower_excess, margins.ISJ_LEAST_STEP_UP)
        upper_excess = excess(upper)
        if upper_excess <= 0 <= lower_excess:
            return line.matrix(_fixed_point(excess, lower, upper))
        lower = upper
        lower_excess = upper_excess
    return None


def _fixed_point(excess: _Excess, log_lower: float, log_upper: float) -> float:
    from scipy.optimize import brentq

    return math.exp(brentq(excess, log_lower, log_upper, xtol=margins.ROOT_TOLERANCE))


class _Line:
    """The samples along their one axis, with the steps that the selectors share.

    Widths are in `unit`: the standard deviation or, if `robust`, a scale that outliers do not move.
    Each width that a step takes or gives is kept within its limits.
    """

    def __init__(self, data: StandardisedData, *, robust: bool) -> None:
        values, shares = _in_order(data)
        if len(values) >= CONDENSED_FROM:
            values, shares = _condensed(values, shares)
        elif shares is None:
            shares = np.full(len(values), 1 / len(values))
        self.unit = _robust_scale(values, shares) if robust else 1.0
        self._data = data
        self._limits = Limits(data.limits.least / self.unit, data.limits.greatest / self.unit)
        domain = data.estimate.domain
        if domain is None:
            self.spectrum = Spectrum(values / self.unit, shares)
        else:
            bounds = (domain.lower.item() / self.unit, domain.upper.item() / self.unit)
            self.spectrum = Spectrum(values / self.unit, shares, bounds, domain.periodic.item())

    def within_limits(self, width: float) -> float:
        return _within(width, self._limits)

    def pilot_within_limits(self, order: int, width: float) -> float:
        return _within(width, self._limits.for_pilot(order))

    def psi(self, order: int, width: float) -> float:
        """Above 0, even for data that are perfectly even."""
        found = self.spectrum.functional(order, self.pilot_within_limits(order, width))
        return max(found, _LEAST_PSI)

    def pilot_width(self, order: int, higher_psi: float) -> float:
        """The g at which the two leading biases of psi_order cancel, given psi_(order + 2)."""
        smoothing = math.sqrt(math.tau) * higher_psi * self._data.n_eff
        return float((2 * normal_moment(order) / smoothing) ** (1 / (order + 3)))

    def two_stage_psi(self, order: int) -> float:
        """Its pilot comes from the functional two orders up, whose own suits normal data."""
        normal_pilot = math.sqrt(self._data.normal_scale_pilot(order + 2).item())
        higher_psi = self.psi(order + 2, normal_pilot)
        return self.psi(order, self.pilot_width(order, higher_psi))

    def optimal_width(self, psi_4: float) -> float:
        """The h that minimises the asymptotic mean integrated squared error."""
        return self.within_limits((_ROUGHNESS / (psi_4 * self._data.n_eff)) ** (1 / 5))

    def matrix(self, width: float) -> Array:
        variance = (width * self.unit) ** 2
        if not variance > margins.SMALLEST_VARIANCE:
            raise ValueError(
                "data: an outlier is over 1e150 times as far out as the rest are spread. Drop it."
            )
        return np.array([[variance]])


def _within(width: float, limits: Limits) -> float:
    return float(max(min(width, limits.greatest.item()), limits.least.item()))


def _in_order(data: StandardisedData) -> tuple[Array, Array | None]:
    """The values in ascending order, and their shares unless those are equal, on the host."""
    host = data.estimate.on_host()
    values = host.samples.value[:, 0]
    if host.weights is None:
        return np.sort(values), None
    order = values.argsort()
    return values[order], host.shares[order]


def _condensed(values: Array, shares: Array | None) -> tuple[Array, Array]:
    """The means and the shares of cells far finer than any bandwidth."""
    n = len(values)
    quantiles = values[:: n // margins.CONDENSING_QUANTILES]
    gaps = np.diff(quantiles)
    cell_size = gaps[gaps > 0].min(initial=1.0) / margins.CELLS_PER_QUANTILE
    cells = values / cell_size
    np.floor(cells, out=cells)
    starts = np.append(0, np.flatnonzero(cells[1:] != cells[:-1]) + 1)
    if shares is None:
        counts = np.diff(starts, append=n)
        return np.add.reduceat(values, starts) / counts, counts / n
    cell_shares = np.add.reduceat(shares, starts)
    return np.add.reduceat(values * shares, starts) / cell_shares, cell_shares


def _robust_scale(values: Array, shares: Array) -> float:
    """The standard deviation that the quartiles imply, if they differ and it is the smaller."""
    # With equal weights, these ranks give NumPy's and R's default quantiles.
    ranks = np.cumsum(shares) - shares / 2
    quartile_ranks = ranks[0] + _QUARTILES * (ranks[-1] - ranks[0])
    lower, upper = np.interp(quartile_ranks, ranks, values)
    if upper > lower:
        return min(1.0, (upper - lower) / _NORMAL_INTERQUARTILE_RANGE)
    return 1.0
