"""Whitens many axes in one pass. BLAS would take several, and leave its threads spinning."""

import functools

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled
from fastkde._backends.cpu.device import Cpu
from fastkde._backends.cpu.lanes import column, fma, full, load, store
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.tree_loops import Whitener, row_blocks
from fastkde._model.coordinates import Coordinates
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_WIDTH = tuning.WIDE_WHITENING_LANES if WIDE else tuning.NARROW_WHITENING_LANES
_ROWS = tuning.WHITENING_ROWS
_ROW_PADDING = 8  # a cache line, so that rows whose length is a power of two share no cache sets


def whitener(cpu: Cpu, origin: Array, matrix: Array) -> Whitener:
    """`TreeLoops.whitener`."""
    d = len(matrix)
    full_matrix = matrix.ndim == 2
    padded = np.pad(matrix.reshape(d, -1), [(0, -d % _WIDTH), (0, 0)])
    panel_count = len(padded) // _WIDTH
    panels = aligned(padded.size).reshape(panel_count, -1, _WIDTH)
    panels[:] = padded.reshape(panel_count, _WIDTH, -1).swapaxes(1, 2)
    is_used = np.count_nonzero(panels, axis=2) > 0
    trailing_zeros = is_used[:, ::-1].argmax(axis=1)
    depths = d - trailing_zeros
    scratch_row = len(padded) + _ROW_PADDING

    def whiten(coordinates: Coordinates, unit: float, limit: float, out: Array) -> None:
        has_residual = coordinates.residual is not None
        loop = compiled(whiten_rows, _constants(full_matrix, has_residual))

        def fill(block: slice) -> None:
            rows = coordinates[block]
            scratch = aligned(2 * _ROWS * scratch_row).reshape(2, _ROWS, -1)
            target = out.T[block]
            loop(rows.table, rows.residual, origin, panels, depths, unit, limit, scratch, target)

        list(cpu.map(fill, row_blocks(len(coordinates), d, cpu.block_bytes)))

    return whiten


@functools.cache
def _constants(full_matrix: bool, has_residual: bool) -> Constants:
    row = Lanes(numba.float64, _WIDTH)
    block = row.like(rows=_ROWS)
    return Constants(full_matrix=full_matrix, has_residual=has_residual, row=row, block=block)


def whiten_rows(
    c: Value,
    coordinates: Array,
    residuals: Array,
    origin: Array,
    panels: Array,
    depths: Array,
    unit: float,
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
                if c.has_residual:
                    offsets[i, k] += residuals[first + i, k]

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
            for k in range(out.shape[1]):
                value = whitened[i, k] * unit
                out[first + i, k] = min(value, limit) if value > -limit else -limit  # NaN too
