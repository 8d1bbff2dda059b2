"""In one dimension, the functionals come from the samples' power spectrum, where no terms cancel."""

import math

import numpy as np

from fastkde._backends.protocol import STENCIL, spline_polynomials
from fastkde._util.arrays import Array

_SPAN = 4  # one spectrum serves widths within this ratio
_CELLS, _REACH = 8, 10  # per narrowest width, and in widest widths


class Spectrum:
    def __init__(self, values: Array, shares: Array) -> None:
        """Of ascending values on the host."""
        self._gaps, self._shares = np.diff(values, prepend=values[0]), shares
        self._bands: dict[int, tuple[Array, Array]] = {}

    def functional(self, order: int, width: float) -> float:
        """|sum_ij s_i s_j phi^(order)(X_i - X_j)| for an even order and a Gaussian of this width, to about 1e-8."""
        band = math.floor(math.log(width, _SPAN))
        if band not in self._bands:
            self._bands[band] = self._power(float(_SPAN) ** band)
        frequencies, power = self._bands[band]
        squares = np.square(frequencies[: frequencies.searchsorted(_REACH / width)] * width)
        return float(
            np.sum(power[: len(squares)] * squares ** (order // 2) * np.exp(-squares / 2))
            / np.float64(width) ** order
        )

    def _power(self, narrowest: float) -> tuple[Array, Array]:
        """Frequencies, and the weights of a trapezoid rule over them."""
        from scipy.fft import next_fast_len

        cell, unbridged = narrowest / _CELLS, _REACH * _SPAN * _CELLS
        positions = np.cumsum(
            np.minimum(self._gaps / cell, unbridged)
        )  # so that outliers cost few cells
        count = next_fast_len(math.ceil(positions[-1]) + unbridged + STENCIL, real=True)
        stencils = (
            np.vander(positions % 1, STENCIL, increasing=True)
            @ spline_polynomials()
            * self._shares[:, None]
        )
        masses = np.bincount(
            (positions.astype(np.int64)[:, None] + np.arange(STENCIL)).ravel(),
            stencils.ravel(),
            count,
        )
        turns = np.fft.rfftfreq(count)
        power = (
            np.square(np.abs(np.fft.rfft(masses)) / np.sinc(turns) ** STENCIL) * 2 / (count * cell)
        )
        power[0] /= 2
        return math.tau * turns / cell, power
