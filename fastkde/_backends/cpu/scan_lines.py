"""The loop behind `fastkde._methods.grid.scan_lines`: a few rows of a grid, one in each lane.

Along a row, a kernel is a polynomial in 1 - r^2 = e - (t - z)^2. Here t is the node's whitened
offset from the tile's centre, z is the sample's, and e is the room that the row leaves for a chord.
`changes` holds, at each node, the polynomials in t whose chords begin there less those that end.
"""

import functools
import math

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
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
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.records import SCAN_ROWS, Scan
from fastkde._tuning.backends import SCAN_BATCH as _BATCH
from fastkde._util.arrays import Array

_ROW_NUMBERS = np.arange(float(SCAN_ROWS))
_MIDDLE_ROW = (SCAN_ROWS - 1) / 2

# A polynomial is one vector: up to seven coefficients, then the number of samples that it sums.
_SLOTS = SCAN_ROWS
_COUNT = _SLOTS - 1
_MOST_DEGREE = (_COUNT - 1) // 2  # in e

# Where the parts of one sample's record start
_ROOM = 0  # e, for each row
_BEGIN = SCAN_ROWS  # where the chord begins in `changes`, for each row
_END = 2 * SCAN_ROWS
_POLYNOMIALS = 3 * SCAN_ROWS  # one in t for each power of e
_RECORD = _POLYNOMIALS + (_MOST_DEGREE + 1) * _SLOTS


def scan_grid_rows(scan: Scan, top: int, ranges: Array, values: Array, bounds: Array) -> None:
    """Adds to `values` and `bounds`, which are the grid's rows from `top` on.

    `ranges` has, for each run of SCAN_ROWS rows and each tile, the samples that can touch it.
    """
    widest = min(2 * math.ceil(scan.half_span) + 3, values.shape[1])
    records = aligned(_BATCH * _RECORD)
    changes = aligned(SCAN_ROWS * (widest + 1) * _SLOTS)
    table = aligned(scan.table.size).reshape(scan.table.shape)
    table[:] = scan.table
    scan = scan._replace(table=table)
    run = compiled(scan_rows, _constants(len(table) - 1))
    for index, first in enumerate(range(0, len(values), SCAN_ROWS)):
        rows = slice(first, first + SCAN_ROWS)
        run(scan, top + first, ranges[index], values[rows], bounds[rows], records, changes)


@functools.cache
def _constants(degree: int) -> Constants:
    row = Lanes(numba.float64, SCAN_ROWS)
    return Constants(degree=degree, row=row, block=row.like(rows=SCAN_ROWS))


def scan_rows(
    c: Value,
    scan: Scan,
    top: int,
    ranges: Array,
    values: Array,
    bounds: Array,
    records: Array,
    changes: Array,
) -> None:
    """Scans up to SCAN_ROWS rows, tile by tile. `changes` is all zero before and after."""
    for tile in range(len(ranges)):
        start = ranges[tile, 0]
        stop = ranges[tile, 1]
        centre = scan.first_centre + tile * scan.tile_width
        left = max(math.floor(centre - scan.half_span), 0)
        width = min(math.ceil(centre + scan.half_span) + 1, values.shape[1]) - left
        if start == stop or width <= 0:
            continue

        for first in range(start, stop, _BATCH):
            size = min(_BATCH, stop - first)
            for i in range(size):
                _find_chords(c, scan, first + i, top, centre, left, width, records, i * _RECORD)
            for i in range(size):
                _mark(c, records, i * _RECORD, changes)

        additions = stop - start + width
        weight = scan.weights[start:stop].sum() if len(scan.weights) > 1 else stop - start
        bound = scan.error * additions * weight
        polynomial = records[:_SLOTS]  # which are free again
        for row in range(SCAN_ROWS):
            running = full(c.row, 0.0)
            for j in range(width + 1):
                at = (row * (width + 1) + j) * _SLOTS
                running += load(c.row, changes, at, 0)
                store(changes, at, 0, full(c.row, 0.0))
                store(polynomial, 0, 0, running)
                if polynomial[_COUNT] != 0 and j < width and row < len(values):
                    sheared = scan.metric[1, 0] * (row - _MIDDLE_ROW)
                    t = sheared + scan.metric[1, 1] * (left + j - centre)
                    value = polynomial[2 * c.degree]
                    for power in range(2 * c.degree - 1, -1, -1):
                        value = value * t + polynomial[power]
                    values[row, left + j] += value
                    bounds[row, left + j] += bound


@inline
def _find_chords(
    c: Value,
    scan: Scan,
    sample: int,
    top: int,
    centre: float,
    left: int,
    width: int,
    records: Array,
    at: int,
) -> None:
    """Fills one sample's record, for the `width` nodes from `left` on."""
    rows = load(c.row, _ROW_NUMBERS, 0, 0)
    y = scan.positions[sample, 0] - top
    weight_stride = 1 if len(scan.weights) > 1 else 0
    weight = scan.weights[sample * weight_stride]
    shear = scan.metric[1, 0]
    radius = 1 / scan.metric[1, 1]  # along a row, in nodes

    z = shear * (y - _MIDDLE_ROW) + scan.metric[1, 1] * (scan.positions[sample, 1] - centre)
    gap = (rows - y) * scan.metric[0, 0]
    e = maximum(1.0 - gap * gap, 0.0)
    midpoint = fma(rows - _MIDDLE_ROW, -shear * radius, z * radius + (centre - left + 1))
    half_chord = sqrt(e) * radius
    store(records, at + _ROOM, 0, e)
    for part, end in ((_BEGIN, midpoint - half_chord), (_END, midpoint + half_chord)):
        node = minimum(maximum(floor(end), 0.0), width)
        store(records, at + part, 0, fma(rows, width + 1, node) * _SLOTS)

    for k in range(c.degree + 1):
        degree_in_z = 2 * (c.degree - k)
        polynomial = load(c.row, scan.table, (k * _SLOTS + degree_in_z) * _SLOTS, 0)
        for power in range(degree_in_z - 1, -1, -1):
            coefficients = load(c.row, scan.table, (k * _SLOTS + power) * _SLOTS, 0)
            polynomial = fma(polynomial, z, coefficients)
        if k == 0:
            one_sample = load(c.row, scan.table, scan.table.size - _SLOTS, 0)
            polynomial = fma(polynomial, weight, one_sample)
        else:
            polynomial *= weight
        store(records, at + _POLYNOMIALS + k * _SLOTS, 0, polynomial)


@inline
def _mark(c: Value, records: Array, at: int, changes: Array) -> None:
    """Adds a sample's polynomial where each row's chord begins, and takes it off at its end."""
    e = column(c.block, records, at + _ROOM, 1)
    first = at + _POLYNOMIALS
    polynomials = full(c.block, load(c.row, records, first + c.degree * _SLOTS, 0))
    for k in range(c.degree - 1, -1, -1):
        polynomials = fma(polynomials, e, load(c.row, records, first + k * _SLOTS, 0))
    scatter_add(changes, records, at + _BEGIN, polynomials)
    scatter_add(changes, records, at + _END, 0.0 - polynomials)
