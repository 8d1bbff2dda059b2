"""What taps become when they are read through B-splines, at each phase of a cell.

A phase is one of `PHASES` evenly spaced positions, from the start of the cell.
"""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._margins.lattice import PHASES
from fastkde._util.arrays import Array


def through_spline(taps: Array, stencil: int = STENCIL) -> Array:
    """What one sample adds to one node. Entry [k, a] has it at phase a of cell k."""
    return sliding_window_view(taps, stencil) @ _stencil_weights(stencil).T


def between_splines(taps: Array, stencil: int = STENCIL) -> Array:
    """What one sample adds to one point.

    Entry [k, a, b] has the sample at phase a and the point at phase b. The sample's cell is k
    further than the point's, counting from the middle entry.
    """
    runs = sliding_window_view(taps, stencil)
    node_to_node = sliding_window_view(runs, stencil, axis=0)[:, :, ::-1]
    return _stencil_weights(stencil) @ node_to_node @ _stencil_weights(stencil).T


@functools.cache
def _stencil_weights(stencil: int) -> Array:
    """Entry [a, j] is the weight of a stencil's node j at phase a."""
    fractions = np.arange(PHASES) / PHASES
    return np.vander(fractions, stencil, increasing=True) @ spline_polynomials(stencil)
