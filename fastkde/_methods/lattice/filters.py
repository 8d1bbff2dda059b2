"""The taps that give one function of one axis, and a table of the error that they leave."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e, polynomial

from fastkde._backends.splines import STENCIL
from fastkde._margins.lattice import BETWEEN_PHASES, LONGEST_FILTER_RADIUS, PHASES
from fastkde._methods.lattice.envelopes import falling
from fastkde._methods.lattice.separable import AxisFunction, evaluate
from fastkde._methods.lattice.splines import between_splines
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


class ErrorTable(NamedTuple):
    """Bounds for one sample and one point, which fall with distance. Entry k is at k phases."""

    size: Array  # of the function
    error: Array  # of what the lattice gives for it


def cell_size_at(level: float) -> float:
    """In bandwidths."""
    return float(tuning.COARSEST_CELL * 2 ** (-level / tuning.LEVELS_PER_OCTAVE))


def filter_taps(
    function: AxisFunction, cell_size: float, half: int, stencil: int = STENCIL
) -> Array:
    """The function with both B-splines divided out of its spectrum, at nodes -half to half.

    With P the polynomial that has the function's coefficients, and h the cell size, the tap at u is

        1 / sqrt(2 pi) * integral of P(iw) exp(-w^2 / 2 + iwu) / sinc(wh / 2)^(2 stencil) dw.

    The path is moved to w = t + iu, through the saddle point, where the exponential becomes
    exp(-t^2 / 2) exp(-u^2 / 2). Gauss-Hermite quadrature in t then gives each tap accurately
    relative to its own size. An FFT would bury the tails in rounding error.
    """
    u = cell_size * np.arange(-half, half + 1)
    t, weights = hermite_e.hermegauss(tuning.QUADRATURE_NODES)
    frequency = t + 1j * u[:, None]
    both_splines = np.sinc(frequency * cell_size / (2 * np.pi)) ** (2 * stencil)
    integrand = polynomial.polyval(1j * frequency, function) / both_splines
    mean = (integrand.real * weights).sum(axis=1) / weights.sum()
    return mean * np.exp(-u * u / 2)


@functools.cache
def error_table(function: AxisFunction, level: float, stencil: int = STENCIL) -> ErrorTable:
    """Runs one sample through the lattice at every pair of phases, and keeps the worst."""
    cell_size = cell_size_at(level)
    cells = math.ceil(LONGEST_FILTER_RADIUS / cell_size) + stencil
    taps = filter_taps(function, cell_size, cells + stencil - 1, stencil)
    computed = between_splines(taps, stencil)

    # Every offset of a sample from a point. The phases can add a cell at either end.
    offsets = np.arange(PHASES * (2 * cells + 2) + 1) / PHASES - cells - 1
    exact = evaluate(function, cell_size * offsets)

    phases = np.arange(PHASES)
    cell_starts = PHASES * np.arange(1, 2 * cells + 2)
    offset_index = cell_starts[:, None, None] + phases[:, None] - phases
    errors = np.abs(computed - exact[offset_index])
    worst = np.zeros_like(exact)
    np.maximum.at(worst, offset_index.ravel(), errors.ravel())
    return ErrorTable(size=falling(np.abs(exact)), error=BETWEEN_PHASES * falling(worst))
