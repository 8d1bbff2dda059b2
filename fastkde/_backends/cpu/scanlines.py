"""The loop behind `fastkde._methods.grid.scan_lines`: eight rows of a grid at a time, one in each lane."""

import functools
import math

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    Lanes,
    Value,
    column,
    floor,
    fma,
    full,
    load,
    maximum,
    minimum,
    scatter_add,
    sqrt,
    store,
)
from fastkde._backends.protocol import SCAN_ROWS, Scan
from fastkde._util.arrays import Array

_SLOTS = 8  # per node: up to seven coefficients, then the number of samples in reach
_ROW_NUMBERS = np.arange(float(SCAN_ROWS))
_BATCH = 16  # samples whose chords are found before any is marked, so that marking waits for no square root
_E, _BEGIN, _END, _PARTS, _RECORD = (
    0,
    SCAN_ROWS,
    2 * SCAN_ROWS,
    3 * SCAN_ROWS,
    3 * SCAN_ROWS + 4 * _SLOTS,
)


@functools.cache
def _constants(degree: int) -> Constants:
    row = Lanes(numba.float64, SCAN_ROWS)
    return Constants(degree=degree, row=row, block=row.like(rows=SCAN_ROWS))


@inline
def _find_chords(
    c: Value,
    scan: Value,
    i: int,
    top: int,
    centre: float,
    left: int,
    width: int,
    records: Value,
    at: int,
) -> None:
    """Records, for each row: the room e that is left for the chord, and where its two ends fall in `changes`.

    Then records the sample's polynomial in t, as one vector of coefficients for each power of e.
    """
    positions, weights, metric, table = scan[:4]
    rows, middle = load(c.row, _ROW_NUMBERS, 0, 0), (SCAN_ROWS - 1) / 2
    y, weight = positions[i, 0] - top, weights[i * int(len(weights) > 1)]
    shear, stretch = metric[1, 0], 1 / metric[1, 1]
    z, gap = (
        shear * (y - middle) + metric[1, 1] * (positions[i, 1] - centre),
        (rows - y) * metric[0, 0],
    )
    e = maximum(1.0 - gap * gap, 0.0)
    midpoint, half = (
        fma(rows - middle, -shear * stretch, z * stretch + (centre - left + 1)),
        sqrt(e) * stretch,
    )
    store(records, at + _E, 0, e)
    for place, end in ((_BEGIN, midpoint - half), (_END, midpoint + half)):
        store(
            records,
            at + place,
            0,
            fma(rows, width + 1, minimum(maximum(floor(end), 0.0), width)) * _SLOTS,
        )
    for k in range(c.degree + 1):
        part = load(c.row, table, (k * _SLOTS + 2 * (c.degree - k)) * _SLOTS, 0)
        for power in range(2 * (c.degree - k) - 1, -1, -1):
            part = fma(part, z, load(c.row, table, (k * _SLOTS + power) * _SLOTS, 0))
        part = part * weight if k else fma(part, weight, load(c.row, table, table.size - _SLOTS, 0))
        store(records, at + _PARTS + k * _SLOTS, 0, part)


@inline
def _mark(c: Value, records: Value, at: int, changes: Value) -> None:
    """Adds a sample's polynomial where its chord begins in each row, and takes it off where that ends."""
    e = column(c.block, records, at + _E, 1)
    polynomials = full(c.block, load(c.row, records, at + _PARTS + c.degree * _SLOTS, 0))
    for k in range(c.degree - 1, -1, -1):
        polynomials = fma(polynomials, e, load(c.row, records, at + _PARTS + k * _SLOTS, 0))
    scatter_add(changes, records, at + _BEGIN, polynomials)
    scatter_add(changes, records, at + _END, 0.0 - polynomials)


def scan_rows(
    c: Value,
    scan: Value,
    top: int,
    ranges: Array,
    values: Array,
    bounds: Array,
    records: Array,
    changes: Array,
) -> None:
    """Adds to `values` and `bounds`, which are the grid's rows from `top` on."""
    _, weights, metric, _, first_centre, tile_width, half_span, error = scan
    for tile in range(len(ranges)):
        centre, start, stop = first_centre + tile * tile_width, ranges[tile, 0], ranges[tile, 1]
        left = max(math.floor(centre - half_span), 0)
        width = min(math.ceil(centre + half_span) + 1, values.shape[1]) - left
        if start == stop or width <= 0:
            continue
        for first in range(start, stop, _BATCH):
            for i in range(min(_BATCH, stop - first)):
                _find_chords(c, scan, first + i, top, centre, left, width, records, i * _RECORD)
            for i in range(min(_BATCH, stop - first)):
                _mark(c, records, i * _RECORD, changes)
        bound = (
            error
            * (stop - start + width)
            * (weights[start:stop].sum() if len(weights) > 1 else stop - start)
        )
        for row in range(SCAN_ROWS):
            running = full(c.row, 0.0)
            for j in range(width + 1):
                at = (row * (width + 1) + j) * _SLOTS
                running += load(c.row, changes, at, 0)
                store(changes, at, 0, full(c.row, 0.0))
                store(records, 0, 0, running)
                if records[_SLOTS - 1] and j < width and row < len(values):
                    t = metric[1, 0] * (row - (SCAN_ROWS - 1) / 2) + metric[1, 1] * (
                        left + j - centre
                    )
                    value = records[2 * c.degree]
                    for power in range(2 * c.degree - 1, -1, -1):
                        value = value * t + records[power]
                    values[row, left + j] += value
                    bounds[row, left + j] += bound


def scan_band(scan: Scan, top: int, ranges: Array, values: Array, bounds: Array) -> None:
    """`ranges` has, for each run of SCAN_ROWS rows and each tile, the samples that can reach it."""
    width = min(2 * math.ceil(scan.half_span) + 3, values.shape[1]) + 1
    spaces = [aligned(size, np.float64) for size in (_BATCH * _RECORD, SCAN_ROWS * width * _SLOTS)]
    table = aligned(scan.table.size, np.float64).reshape(scan.table.shape)
    table[:] = scan.table
    loop, fields = (
        compiled(scan_rows, _constants(len(scan.table) - 1)),
        tuple(scan._replace(table=table)),
    )
    for run, first in enumerate(range(0, len(values), SCAN_ROWS)):
        rows = slice(first, first + SCAN_ROWS)
        loop(fields, top + first, ranges[run], values[rows], bounds[rows], *spaces)
