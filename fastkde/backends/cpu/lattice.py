"""The lattice's three loops: spread, filter and gather."""

import functools
import math

import numba
import numpy as np

from fastkde.arrays import Array
from fastkde.backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde.backends.cpu.lanes import WIDE, Lanes, Value, column, fma, full, load, store, sum_lanes, sum_rows
from fastkde.backends.protocol import STENCIL, Frame, spline_polynomials

STRIP = 16 if WIDE else 8  # lines that the filter carries through its registers at once
_OUTPUTS = 8 if WIDE else 6  # and nodes along each of them
_FILTER = Constants(row=Lanes(numba.float64, STRIP), block=Lanes(numba.float64, STRIP, _OUTPUTS))


@functools.cache
def _constants(d: int) -> Constants:
    return Constants(d=d, row=Lanes(numba.float64, STENCIL), block=Lanes(numba.float64, STENCIL, STENCIL))


@inline
def _locate(c: Value, rows: Value, i: int, frame: Value, shape: Value, splines: Value, stencil: Value) -> Value:
    """Row i's first node and coarse cell as flat indices, or -1 twice. Leaves the weights in `stencil`."""
    node = coarse = 0
    for axis in range(c.d):
        position = frame[c.d + 1, axis]
        for other in range(c.d):
            position += frame[1 + axis, other] * (rows[i, other] - frame[0, other])
        if not 0.0 <= position < shape[axis] - (STENCIL - 1):
            return -1, -1
        cell = int(position)
        node = node * shape[axis] + cell
        coarse = coarse * ((shape[axis] - STENCIL + 2) >> 1) + (cell >> 1)
        weights = load(c.row, splines, (STENCIL - 1) * STENCIL, 0)
        for k in range(STENCIL - 2, -1, -1):
            weights = fma(weights, position - cell, load(c.row, splines, k * STENCIL, 0))
        store(stencil, axis * STENCIL, 0, weights)
    return node, coarse


def spread_rows(
    c: Value, rows: Array, weights: Array, frame: Array, splines: Array, lattice: Array, stencil: Array
) -> float:
    shape, weight_stride, outside = lattice.shape, int(len(weights) > 1), 0.0
    line, plane = shape[-1], shape[-1] * shape[c.d // 2]
    for i in range(len(rows)):
        node, _ = _locate(c, rows, i, frame, shape, splines, stencil)
        if node < 0:
            outside += weights[i * weight_stride]
            continue
        along = load(c.row, stencil, (c.d - 1) * STENCIL, 0) * weights[i * weight_stride]
        if c.d == 1:
            store(lattice, node, 0, load(c.row, lattice, node, 0) + along)
            continue
        across = column(c.block, stencil, (c.d - 2) * STENCIL, 1)
        for k in range(STENCIL if c.d == 3 else 1):
            at, scaled = node + k * plane, along * stencil[k] if c.d == 3 else along
            store(lattice, at, line, fma(across, scaled, load(c.block, lattice, at, line)))
    return outside


def gather_rows(
    c: Value, rows: Array, frame: Array, splines: Array, lattice: Array, stencil: Array, values: Array, cells: Array
) -> None:
    shape = lattice.shape
    line, plane = shape[-1], shape[-1] * shape[c.d // 2]
    for i in range(len(rows)):
        node, cells[i] = _locate(c, rows, i, frame, shape, splines, stencil)
        if node < 0:
            values[i] = 0.0
            continue
        if c.d == 1:
            along = load(c.row, lattice, node, 0)
        else:
            square = load(c.block, lattice, node, line)
            if c.d == 3:
                square *= stencil[0]
                for k in range(1, STENCIL):
                    square = fma(load(c.block, lattice, node + k * plane, line), stencil[k], square)
            along = sum_rows(square * column(c.block, stencil, (c.d - 2) * STENCIL, 1))
        values[i] = sum_lanes(along * load(c.row, stencil, (c.d - 1) * STENCIL, 0))


def filter_strips(
    c: Value, source: Array, target: Array, taps: Array, first: int, step: int, start: int, stop: int, scratch: Array
) -> None:
    """Filter lines `start` to `stop` of (outer, length, inner) arrays. `taps` has zeros on both sides."""
    (_, length, inner), outputs, margin = source.shape, target.shape[1], _OUTPUTS * step
    half = len(taps) // 2 - margin
    strip, result = scratch[: length * STRIP], scratch[length * STRIP :]
    for line in range(start, stop, STRIP):
        lanes, (outer, offset) = min(STRIP, stop - line), divmod(line, inner)
        adjacent = lanes == STRIP and offset + STRIP <= inner
        if adjacent:
            for k in range(length):
                store(strip, k * STRIP, 0, load(c.row, source, (outer * length + k) * inner + offset, 0))
        else:
            for lane in range(lanes):
                values = source[(line + lane) // inner, :, (line + lane) % inner]
                for k in range(length):
                    strip[k * STRIP + lane] = values[k]
        for output in range(0, outputs, _OUTPUTS):
            node, total = first + output * step, full(c.block, 0.0)
            for k in range(max(node - half, 0), min(node + margin - step + half + 1, length)):
                weights = column(c.block, taps, k - node + half + margin, -step)
                total = fma(weights, load(c.row, strip, k * STRIP, 0), total)
            store(result, output * STRIP, STRIP, total)
        if adjacent:
            for k in range(outputs):
                store(target, (outer * outputs + k) * inner + offset, 0, load(c.row, result, k * STRIP, 0))
        else:
            for lane in range(lanes):
                values = target[(line + lane) // inner, :, (line + lane) % inner]
                for k in range(outputs):
                    values[k] = result[k * STRIP + lane]


def spread(rows: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
    weights = np.ones(1) if weights is None else weights
    loop, stencil = compiled(spread_rows, _constants(lattice.ndim)), aligned(3 * STENCIL, np.float64)
    return float(loop(rows, weights, np.vstack(frame), spline_polynomials(), lattice, stencil))


def gather(rows: Array, frame: Frame, lattice: Array) -> tuple[Array, Array]:
    values, cells = np.empty(len(rows)), np.empty(len(rows), np.int64)
    loop, stencil = compiled(gather_rows, _constants(lattice.ndim)), aligned(3 * STENCIL, np.float64)
    loop(rows, np.vstack(frame), spline_polynomials(), lattice, stencil, values, cells)
    return values, cells


def filter_lines(source: Array, target: Array, taps: Array, axis: int, coarsen: bool, lines: slice) -> None:
    source, target = (a.reshape(math.prod(a.shape[:axis]), a.shape[axis], -1) for a in (source, target))
    first, step = (STENCIL // 2, 2) if coarsen else (0, 1)
    zeros = np.zeros(_OUTPUTS * step)
    scratch = aligned((2 * source.shape[1] + _OUTPUTS) * STRIP, np.float64)
    scratch[:] = 0  # idle lanes would otherwise run on leftover subnormals, which is slow
    padded = np.concatenate([zeros, taps, zeros])
    compiled(filter_strips, _FILTER)(source, target, padded, first, step, lines.start, lines.stop, scratch)
