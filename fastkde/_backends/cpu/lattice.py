"""The lattice's three loops: spread, filter and gather."""

import functools
import math

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    WIDE,
    Lanes,
    Value,
    column,
    count,
    floor,
    fma,
    full,
    load,
    maximum,
    store,
    sum_lanes,
    sum_rows,
    transposed,
    where,
)
from fastkde._backends.protocol import STENCIL, Field, Frame, spline_polynomials
from fastkde._util.arrays import Array

STRIP = 16 if WIDE else 8  # lines that the filter carries through its registers at once
_OUTPUTS = 8 if WIDE else 6  # and nodes along each of them
_SPLINES = aligned(STENCIL**2, np.float64)
_SPLINES[:] = spline_polynomials().ravel()
_BATCH = 64  # rows placed at a time
_SQUARE = 8
_FILTER = Constants(
    square=Lanes(numba.float64, _SQUARE, _SQUARE),
    row=Lanes(numba.float64, STRIP),
    block=Lanes(numba.float64, STRIP, _OUTPUTS),
)


@functools.cache
def _constants(d: int) -> Constants:
    row = Lanes(numba.float64, STENCIL)
    return Constants(d=d, row=row, block=row.like(rows=STENCIL))


@inline
def _place(c: Value, rows: Value, frame: Value, shape: Value, places: Value) -> None:
    """Fills the rows of `places` with each axis's fraction of a cell, the first node and the coarse cell.

    The last two are flat indices, and negative for a row outside. A pass of its own keeps this
    arithmetic vectorised across rows, and out of the way of the stencil's memory traffic.
    """
    for i in range(len(rows)):
        for axis in range(c.d):
            places[c.d + 2 + axis, i] = rows[i, axis]
    for i in range(0, len(rows), STENCIL):
        node = coarse = full(c.row, 0.0)
        for axis in range(c.d):
            position = full(c.row, frame[c.d + 1, axis])
            for other in range(c.d):
                offset = load(c.row, places, (c.d + 2 + other) * _BATCH + i, 0) - frame[0, other]
                position = fma(offset, frame[1 + axis, other], position)
            cell = floor(position)
            store(places, axis * _BATCH + i, 0, position - cell)
            cell = where(
                (position >= 0.0) & (position < shape[axis] - (STENCIL - 1)), cell, -np.inf
            )
            node = fma(node, shape[axis], cell)
            coarse = fma(coarse, (shape[axis] - STENCIL + 2) >> 1, floor(cell * 0.5))
        store(places, c.d * _BATCH + i, 0, maximum(node, -1.0))
        store(places, (c.d + 1) * _BATCH + i, 0, maximum(coarse, -1.0))


@inline
def _stencils(c: Value, splines: Value, places: Value, stencils: Value) -> None:
    """Each placed row's B-spline weights along each axis."""
    for axis in range(c.d):
        for i in range(0, _BATCH, STENCIL):
            fractions = column(c.block, places, axis * _BATCH + i, 1)
            weights = full(c.block, load(c.row, splines, (STENCIL - 1) * STENCIL, 0))
            for k in range(STENCIL - 2, -1, -1):
                weights = fma(weights, fractions, load(c.row, splines, k * STENCIL, 0))
            store(stencils, (i * c.d + axis) * STENCIL, c.d * STENCIL, weights)


def spread_rows(
    c: Value,
    rows: Array,
    weights: Array,
    frame: Array,
    splines: Array,
    lattice: Array,
    places: Array,
    stencils: Array,
) -> float:
    shape, weight_stride, outside = lattice.shape, int(len(weights) > 1), 0.0
    line, plane = shape[-1], shape[-1] * shape[c.d // 2]
    for start in range(0, len(rows), _BATCH):
        size = min(_BATCH, len(rows) - start)
        _place(c, rows[start : start + size], frame, shape, places)
        _stencils(c, splines, places, stencils)
        for i in range(size):
            node, own, weight = (
                int(places[c.d, i]),
                i * c.d * STENCIL,
                weights[(start + i) * weight_stride],
            )
            if node < 0:
                outside += weight
                continue
            along = load(c.row, stencils, own + (c.d - 1) * STENCIL, 0) * weight
            if c.d == 1:
                store(lattice, node, 0, load(c.row, lattice, node, 0) + along)
                continue
            across = column(c.block, stencils, own + (c.d - 2) * STENCIL, 1)
            for k in range(STENCIL if c.d == 3 else 1):
                at, scaled = node + k * plane, along * stencils[own + k] if c.d == 3 else along
                store(lattice, at, line, fma(across, scaled, load(c.block, lattice, at, line)))
    return outside


def gather_rows(
    c: Value,
    rows: Array,
    frame: Array,
    splines: Array,
    lattice: Array,
    bounds: Array,
    rtol: float,
    atol: Array,
    places: Array,
    stencils: Array,
    values: Array,
    certified: Array,
) -> None:
    shape, atol_stride = lattice.shape, int(len(atol) == len(rows))
    line, plane = shape[-1], shape[-1] * shape[c.d // 2]
    for start in range(0, len(rows), _BATCH):
        size = min(_BATCH, len(rows) - start)
        _place(c, rows[start : start + size], frame, shape, places)
        _stencils(c, splines, places, stencils)
        for i in range(size):
            node, own = int(places[c.d, i]), i * c.d * STENCIL
            if node < 0:
                along = full(c.row, 0.0)
            elif c.d == 1:
                along = load(c.row, lattice, node, 0)
            else:
                square = load(c.block, lattice, node, line)
                if c.d == 3:
                    square *= stencils[own]
                    for k in range(1, STENCIL):
                        square = fma(
                            load(c.block, lattice, node + k * plane, line),
                            stencils[own + k],
                            square,
                        )
                along = sum_rows(square * column(c.block, stencils, own + (c.d - 2) * STENCIL, 1))
            value = values[start + i]
            if node >= 0:
                value += sum_lanes(along * load(c.row, stencils, own + (c.d - 1) * STENCIL, 0))
            values[start + i] = value
            spare = (
                atol[np.uint64((start + i) * atol_stride)]
                - bounds[np.uint64(int(places[c.d + 1, i]) + 1)]
            )
            certified[start + i] = rtol * abs(value) + spare >= 0
            if atol_stride:
                atol[np.uint64(start + i)] = spare


@inline
def _copy_strip(
    c: Value, lines: Value, line: int, lanes: int, strip: Value, low: int, high: int, back: bool
) -> None:
    """Nodes `low` to `high` of some lines of an (outer, length, inner) array, into a strip's lanes or back."""
    (_, length, inner), (outer, offset) = lines.shape, divmod(line, lines.shape[2])
    if lanes == STRIP and offset + STRIP <= inner:
        for k in range(low, high):
            if back:
                store(
                    lines,
                    (outer * length + k) * inner + offset,
                    0,
                    load(c.row, strip, k * STRIP, 0),
                )
            else:
                store(
                    strip,
                    k * STRIP,
                    0,
                    load(c.row, lines, (outer * length + k) * inner + offset, 0),
                )
    elif lanes == STRIP and inner == 1 and high - low >= _SQUARE:
        for lane in range(0, STRIP, _SQUARE):
            for wanted in range(low, high, _SQUARE):
                k = min(wanted, high - _SQUARE)
                there, here = (line + lane) * length + k, k * STRIP + lane
                if back:
                    store(lines, there, length, transposed(load(c.square, strip, here, STRIP)))
                else:
                    store(strip, here, STRIP, transposed(load(c.square, lines, there, length)))
    else:
        for lane in range(lanes):
            values = lines[(line + lane) // inner, :, (line + lane) % inner]
            for k in range(low, high):
                if back:
                    values[k] = strip[k * STRIP + lane]
                else:
                    strip[k * STRIP + lane] = values[k]


def filter_strips(
    c: Value,
    source: Array,
    target: Array,
    taps: Array,
    first: int,
    step: int,
    start: int,
    stop: int,
    scratch: Array,
) -> None:
    """Filter lines `start` to `stop` of (outer, length, inner) arrays. `taps` has zeros on both sides.

    `target` is either `source` or all zero.
    """
    length, outputs, margin = source.shape[1], target.shape[1], _OUTPUTS * step
    half = len(taps) // 2 - margin
    strip, result = scratch[: length * STRIP], scratch[length * STRIP :]
    for line in range(start, stop, STRIP):
        lanes = min(STRIP, stop - line)
        _copy_strip(c, source, line, lanes, strip, 0, length, False)
        # Much of a lattice is empty, and only what is within reach of a mass needs any work.
        begin, end = 0, length
        while begin < end and not count(abs(load(c.row, strip, begin * STRIP, 0)) > 0.0):
            begin += 1
        while begin < end and not count(abs(load(c.row, strip, (end - 1) * STRIP, 0)) > 0.0):
            end -= 1
        low = max((begin - half - first) // step, 0)
        high = min((end + half - first) // step + 1, outputs) if begin < end else 0
        for output in range(low, high, _OUTPUTS):
            node, total = first + output * step, full(c.block, 0.0)
            for k in range(max(node - half, begin), min(node + margin - step + half + 1, end)):
                weights = column(c.block, taps, k - node + half + margin, -step)
                total = fma(weights, load(c.row, strip, k * STRIP, 0), total)
            store(result, output * STRIP, STRIP, total)
        _copy_strip(c, target, line, lanes, result, low, high, True)


def _scratch() -> tuple[Array, Array]:
    return aligned(8 * _BATCH, np.float64).reshape(8, _BATCH), aligned(
        3 * _BATCH * STENCIL, np.float64
    )


def spread(rows: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
    weights = np.ones(1) if weights is None else weights
    loop = compiled(spread_rows, _constants(lattice.ndim))
    return float(loop(rows, weights, np.vstack(frame), _SPLINES, lattice, *_scratch()))


def gather(
    rows: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
) -> None:
    loop, frame = compiled(gather_rows, _constants(rows.shape[1])), np.vstack(field.frame)
    loop(
        rows,
        frame,
        _SPLINES,
        field.values,
        field.bounds,
        rtol,
        atol,
        *_scratch(),
        values,
        certified,
    )


def filter_lines(
    source: Array, target: Array, taps: Array, axis: int, coarsen: bool, lines: slice
) -> None:
    source, target = (
        a.reshape(math.prod(a.shape[:axis]), a.shape[axis], -1) for a in (source, target)
    )
    first, step = (STENCIL // 2, 2) if coarsen else (0, 1)
    zeros = np.zeros(_OUTPUTS * step)
    scratch = aligned((2 * source.shape[1] + _OUTPUTS) * STRIP, np.float64)
    padded = np.concatenate([zeros, taps, zeros])
    compiled(filter_strips, _FILTER)(
        source, target, padded, first, step, lines.start, lines.stop, scratch
    )
