"""Taps that stay above a function of one axis, or below it.

Filtering a lattice with them bounds a sum over the samples. The result is kept only for coarse
cells, each a pair of cells, and is read at their middles with no spline. So an envelope must hold
for any point that is within one cell of where it is read.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastkde._backends.splines import STENCIL
from fastkde._margins.lattice import PHASES
from fastkde._methods.lattice.separable import AxisFunction, evaluate
from fastkde._methods.lattice.splines import through_spline
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array

_TINY = 1e-300  # keeps a quotient that is not used from dividing by zero


def running_maximum_from_end(values: Array) -> Array:
    """The least falling sequence that is nowhere below these."""
    return np.maximum.accumulate(values[::-1])[::-1]


def falling(values: Array) -> Array:
    """The least falling function of the distance that is above a table centred on distance 0."""
    middle = len(values) // 2
    return running_maximum_from_end(np.maximum(values[middle:], values[middle::-1]))


def mirrored(side: Array, half: int) -> Array:
    """Symmetric taps at nodes -half to half, from those at nodes 0 and up."""
    return np.concatenate([side[half:0:-1], side[: half + 1]])


def upper_envelope_side(table: Array, stencil: int = STENCIL) -> Array:
    """Taps at nodes 0 and up that stay above a falling table, whose entry k is at k phases."""
    # The point may be a cell nearer than where the taps are read, and the sample a phase nearer.
    widened = np.concatenate([np.full(PHASES + 1, table[0]), table])
    side = widened[::PHASES]

    # The spline blurs the taps, so they are raised by the worst shortfall that this leaves.
    blurred = through_spline(mirrored(side, len(side) - 1), stencil).ravel()
    centre = PHASES * (len(side) - stencil // 2)
    distance = np.abs(np.arange(len(blurred)) - centre)
    clear_of_ends = distance < len(table) - 2 * stencil * PHASES
    return side * np.max(widened[distance][clear_of_ends] / blurred[clear_of_ends])


def upper_envelope(function: Callable[[Array], Array], cell_size: float, half: int) -> Array:
    """Taps at nodes -half to half that stay above a falling function of the distance."""
    distances = cell_size / PHASES * np.arange(PHASES * (half + 3 * STENCIL))
    return mirrored(upper_envelope_side(function(distances)), half)


def lower_envelope(function: AxisFunction, cell_size: float, half: int, stencil: int) -> Array:
    """Taps that stay under the function's magnitude. They reach a stencil beyond `half`.

    A derivative's may dip below zero at its roots, which wastes far less. A product of envelopes
    is then still a lower bound, provided that only one of them is a derivative's.
    """
    least = _least_within_a_cell(function, cell_size, half + stencil)
    taps = np.pad(least[::PHASES][stencil:-stencil], stencil)
    # The spline blurs the taps, so they must be cut until `through_spline` stays under this.
    margin = _nodes_before(stencil) * PHASES
    ceiling = least[margin : -margin - 1].reshape(-1, PHASES)
    has_constant_term = function[0] != 0
    if has_constant_term:
        return _scaled_under(ceiling, taps, stencil)
    return _lowered_under(ceiling, taps, stencil)


def _least_within_a_cell(function: AxisFunction, cell_size: float, cells: int) -> Array:
    """The least magnitude within one cell of each phase, out to so many cells on either side."""
    last_phase = (cells + 1) * PHASES
    u = cell_size / PHASES * np.arange(-last_phase, last_phase + 1)
    nearby = sliding_window_view(evaluate(function, u), 2 * PHASES + 1)
    # Both are negative where the sign changes.
    return np.maximum(np.maximum(nearby.min(axis=1), -nearby.max(axis=1)), 0)


def _scaled_under(ceiling: Array, taps: Array, stencil: int) -> Array:
    """Each tap is scaled down by the worst excess among the cells that it touches."""
    near_a_root = _neighbours(taps, _nodes_before(stencil)).min(axis=1) == 0
    taps = np.where(near_a_root, 0.0, taps)
    blurred = through_spline(taps, stencil)
    allowed = np.where(blurred > ceiling, ceiling / np.maximum(blurred, _TINY), 1.0)
    return taps * _cells_touched(allowed.min(axis=1), stencil).min(axis=1)


def _lowered_under(ceiling: Array, taps: Array, stencil: int) -> Array:
    """Each cell's excess comes off its two nearest taps, and what stays off all that touch it."""
    also_between_phases = _neighbours(ceiling.ravel(), 1).min(axis=1).reshape(ceiling.shape)

    def excess(taps: Array) -> Array:
        return (through_spline(taps, stencil) - also_between_phases).max(axis=1).clip(0)

    for _ in range(tuning.LOWERING_ROUNDS):
        taps = taps - np.convolve(np.pad(excess(taps), _nodes_before(stencil)), [0.5, 0.5])
    return taps - _cells_touched(excess(taps), stencil).max(axis=1)


def _nodes_before(stencil: int) -> int:
    """Those before the cell that the sample is in."""
    return stencil // 2 - 1


def _neighbours(values: Array, radius: int) -> Array:
    """A row for each entry, of those within `radius` of it. There are zeros beyond the ends."""
    return sliding_window_view(np.pad(values, radius), 2 * radius + 1)


def _cells_touched(per_cell: Array, stencil: int) -> Array:
    """A row for each tap, of the cells whose stencils hold it. There are zeros beyond the ends."""
    return sliding_window_view(np.pad(per_cell, stencil - 1), stencil)
