"""Whitens many axes in one pass. BLAS would take several, and leave its threads spinning."""

import functools
from collections.abc import Callable

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled
from fastkde._backends.cpu.lanes import column, fma, full, load, store
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_WIDTH = tuning.WIDE_WHITENING_LANES if WIDE else tuning.NARROW_WHITENING_LANES
_ROWS = tuning.WHITENING_ROWS
_ROW_PADDING = 8  # a cache line, so that rows whose length is a power of two share no cache sets


def whitener(origin: Array, matrix: Array, limit: float) -> Callable[[Array, Array], None]:
    """A function of (coordinates, out) that writes `matrix @ (x - origin)` for each row x.

    The results are cut off at the limit. A `matrix` of one dimension is a diagonal.
    """
    d = len(matrix)
    constants = _constants(full_matrix=matrix.ndim == 2)
    padded = np.pad(matrix.reshape(d, -1), [(0, -d % _WIDTH), (0, 0)])
    panel_count = len(padded) // _WIDTH
    panels = aligned(padded.size).reshape(panel_count, -1, _WIDTH)
    panels[:] = padded.reshape(panel_count, _WIDTH, -1).swapaxes(1, 2)
    is_used = np.count_nonzero(panels, axis=2) > 0
    trailing_zeros = is_used[:, ::-1].argmax(axis=1)
    depths = d - trailing_zeros

    def whiten(coordinates: Array, out: Array) -> None:
        scratch = aligned(2 * _ROWS * (len(padded) + _ROW_PADDING)).reshape(2, _ROWS, -1)
        compiled(whiten_rows, constants)(coordinates, origin, panels, depths, limit, scratch, out)

    return whiten


@functools.cache
def _constants(full_matrix: bool) -> Constants:
    row = Lanes(numba.float64, _WIDTH)
    return Constants(full_matrix=full_matrix, row=row, block=row.like(rows=_ROWS))


def whiten_rows(
    c: Value,
    coordinates: Array,
    origin: Array,
    panels: Array,
    depths: Array,
    limit: float,
    scratch: Array,
    out: Array,
) -> None:
    """Each panel holds some of the matrix's rows, transposed, and only zeros beyond its depth."""
    n, d = coordinates.shape
    stride = scratch.shape[2]
    offsets = scratch[0]
    whitened = scratch[1] if c.full_matrix else offsets
    for first in range(0, n, _ROWS):
        size = min(_ROWS, n - first)
        for i in range(size):
            for k in range(d):
                offsets[i, k] = coordinates[first + i, k] - origin[k]

        for panel in range(len(panels)):
            if c.full_matrix:
                total = full(c.block, 0.0)
                for k in range(depths[panel]):
                    entries = load(c.row, panels, (panel * d + k) * _WIDTH, 0)
                    total = fma(column(c.block, offsets, k, stride), entries, total)
            else:
                diagonal = load(c.row, panels, panel * _WIDTH, 0)
                total = load(c.block, offsets, panel * _WIDTH, stride) * diagonal
            store(whitened, panel * _WIDTH, stride, total)

        for i in range(size):
            for k in range(d):
                value = whitened[i, k]
                out[first + i, k] = min(value, limit) if value > -limit else -limit  # NaN too
