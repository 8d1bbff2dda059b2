"""In one dimension, the functionals come from the samples' power spectrum, where no terms cancel.

By Parseval's theorem, for an even order r and shares s_j,

    |psi_r(g)| = 1/pi times the integral over w > 0 of
                 w^r exp(-g^2 w^2 / 2) |sum_j s_j exp(i w X_j)|^2.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._margins.selectors import CELLS_PER_WIDTH, GAUSSIAN_CUTOFF, WIDTH_RATIO
from fastkde._util.arrays import Array

_CUTOFF_CELLS = GAUSSIAN_CUTOFF * WIDTH_RATIO * CELLS_PER_WIDTH  # no kernel bridges a wider gap


class _Periodogram(NamedTuple):
    frequencies: Array  # angular, ascending
    power: Array  # times the weights of the trapezoid rule, and over pi


class Spectrum:
    def __init__(self, values: Array, shares: Array) -> None:
        """Of ascending values on the host."""
        self._gaps = np.diff(values, prepend=values[0])
        self._shares = shares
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
        count = next_fast_len(math.ceil(positions[-1]) + _CUTOFF_CELLS + STENCIL, real=True)
        masses = _spread(positions, self._shares, count)

        cycles_per_cell = np.fft.rfftfreq(count)
        spline_response = np.sinc(cycles_per_cell) ** STENCIL
        amplitudes = np.abs(np.fft.rfft(masses)) / spline_response
        power = np.square(amplitudes) * 2 / (count * cell_size)
        power[0] /= 2
        return _Periodogram(math.tau * cycles_per_cell / cell_size, power)


def _spread(positions: Array, shares: Array, count: int) -> Array:
    """The masses at `count` nodes, of a B-spline at each position.

    The backends spread with the same spline, but only in compiled loops. The selectors must also
    run where there is only NumPy, and for one axis this is too quick to be worth compiling.
    """
    powers = np.vander(positions % 1, STENCIL, increasing=True)
    stencils = powers @ spline_polynomials() * shares[:, None]
    nodes = positions.astype(np.int64)[:, None] + np.arange(STENCIL)
    return np.bincount(nodes.ravel(), stencils.ravel(), count)
