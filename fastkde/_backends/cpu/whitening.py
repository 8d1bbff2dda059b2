"""Whitens long rows in one pass. BLAS would take several, and leave its threads spinning on the cores."""

import functools
from collections.abc import Callable

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled
from fastkde._backends.cpu.lanes import WIDE, Lanes, Value, column, fma, full, load, store
from fastkde._util.arrays import Array

_WIDTH, _ROWS = 32 if WIDE else 8, 6


@functools.cache
def _constants(mixing: bool) -> Constants:
    return Constants(
        mixing=mixing, row=Lanes(numba.float64, _WIDTH), block=Lanes(numba.float64, _WIDTH, _ROWS)
    )


def whiten_rows(
    c: Value,
    rows: Array,
    origin: Array,
    panels: Array,
    depths: Array,
    limit: float,
    space: Array,
    out: Array,
) -> None:
    """Each panel holds some of the matrix's rows, transposed, and has only zeros beyond its depth."""
    (n, d), stride = rows.shape, space.shape[2]
    offsets, whitened = space[0], space[int(c.mixing)]
    for first in range(0, n, _ROWS):
        for i in range(min(_ROWS, n - first)):
            for k in range(d):
                offsets[i, k] = rows[first + i, k] - origin[k]
        for j in range(len(panels)):
            if c.mixing:
                total = full(c.block, 0.0)
                for k in range(depths[j]):
                    total = fma(
                        column(c.block, offsets, k, stride),
                        load(c.row, panels, (j * d + k) * _WIDTH, 0),
                        total,
                    )
            else:
                total = load(c.block, offsets, j * _WIDTH, stride) * load(
                    c.row, panels, j * _WIDTH, 0
                )
            store(whitened, j * _WIDTH, stride, total)
        for i in range(min(_ROWS, n - first)):
            for k in range(d):
                out[first + i, k] = (
                    min(whitened[i, k], limit) if whitened[i, k] > -limit else -limit
                )


def whitener(origin: Array, matrix: Array, limit: float) -> Callable[[Array, Array], None]:
    """A function of (rows, out) that writes `matrix @ (row - origin)`, cut off at the limit. A vector is a diagonal."""
    d, mixing = len(matrix), matrix.ndim == 2
    padded = np.pad(matrix.reshape(d, -1), [(0, -d % _WIDTH), (0, 0)])
    panels = aligned(padded.size, np.float64).reshape(len(padded) // _WIDTH, -1, _WIDTH)
    panels[:] = padded.reshape(len(panels), _WIDTH, -1).swapaxes(1, 2)
    depths = d - panels.any(axis=2)[:, ::-1].argmax(axis=1)

    def whiten(rows: Array, out: Array) -> None:
        space = aligned(2 * _ROWS * (len(padded) + 8), np.float64).reshape(2, _ROWS, -1)
        compiled(whiten_rows, _constants(mixing))(rows, origin, panels, depths, limit, space, out)

    return whiten
