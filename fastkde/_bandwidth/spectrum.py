"""In one dimension, the functionals come from the samples' power spectrum, where no terms cancel.

By Parseval's theorem, for an even order r and shares s_j,

    |psi_r(g)| = 1/pi times the integral over w > 0 of
                 w^r exp(-g^2 w^2 / 2) |sum_j s_j exp(i w X_j)|^2.

The samples lie on a circle: the period, or the way to the upper wall and back through their mirror
images. An open end is a gap in it that no kernel bridges.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.splines import STENCIL
from fastkde._engine.binning import spline_stencils
from fastkde._margins.selectors import CELLS_PER_WIDTH, GAUSSIAN_CUTOFF, WIDTH_RATIO
from fastkde._util.arrays import Array

_CUTOFF_CELLS = GAUSSIAN_CUTOFF * WIDTH_RATIO * CELLS_PER_WIDTH  # no kernel bridges a wider gap


class _Periodogram(NamedTuple):
    frequencies: Array  # angular, ascending
    power: Array  # times the weights of the trapezoid rule, and over pi


class Spectrum:
    def __init__(
        self,
        values: Array,
        shares: Array,
        bounds: tuple[float, float] = (-math.inf, math.inf),
        periodic: bool = False,
    ) -> None:
        """Of ascending values on the host."""
        lower, upper = bounds
        below = max(values[0] - lower, 0)
        above = max(upper - values[-1], 0)
        gaps = np.diff(values)
        if periodic or math.isinf(min(below, above)):
            self._gaps = np.append(below + above, gaps)
            self._shares = shares
        else:
            self._gaps = np.concatenate([[2 * below], gaps, [2 * above], gaps[::-1]])
            # The circle holds each pair twice.
            self._shares = np.append(shares, shares[::-1]) / math.sqrt(2)
        self._periodograms: dict[int, _Periodogram] = {}

    def functional(self, order: int, width: float) -> float:
        """|psi_order(width)|, to about 1e-8 of itself."""
        frequencies, power = self._periodogram_for(width)
        count = frequencies.searchsorted(GAUSSIAN_CUTOFF / width)
        squares = np.square(frequencies[:count] * width)
        terms = power[:count] * squares ** (order // 2) * np.exp(-squares / 2)
        # NumPy's power overflows to infinity, where Python's would raise.
        return float(np.sum(terms) / np.float64(width) ** order)

    def _periodogram_for(self, width: float) -> _Periodogram:
        exponent = math.floor(math.log(width, WIDTH_RATIO))
        if exponent not in self._periodograms:
            narrowest = float(WIDTH_RATIO) ** exponent
            self._periodograms[exponent] = self._periodogram(narrowest / CELLS_PER_WIDTH)
        return self._periodograms[exponent]

    def _periodogram(self, cell_size: float) -> _Periodogram:
        from scipy.fft import next_fast_len

        # Closing up the gaps that no kernel bridges changes no sum, and outliers cost few cells.
        positions = np.cumsum(np.minimum(self._gaps / cell_size, _CUTOFF_CELLS))
        count = next_fast_len(math.ceil(positions[-1]), real=True)
        refinement = count / positions[-1]  # so that whole cells go round the circle
        cell_size /= refinement
        nodes, weights = spline_stencils(positions * refinement)
        masses = np.bincount(
            nodes.ravel() % count, (weights * self._shares[:, None]).ravel(), count
        )

        cycles_per_cell = np.fft.rfftfreq(count)
        spline_response = np.sinc(cycles_per_cell) ** STENCIL
        amplitudes = np.abs(np.fft.rfft(masses)) / spline_response
        power = np.square(amplitudes) * 2 / (count * cell_size)
        power[0] /= 2
        return _Periodogram(math.tau * cycles_per_cell / cell_size, power)
