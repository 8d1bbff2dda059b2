"""The loop behind `fastkde.summation.scanlines`: eight rows of a grid at a time, one in each lane."""

import functools
import math

import numba
import numpy as np

from fastkde.arrays import Array
from fastkde.backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde.backends.cpu.lanes import Lanes, Value, floor, fma, full, load, maximum, minimum, sqrt, store
from fastkde.backends.protocol import SCAN_ROWS, Scan

_SLOTS = 8  # per node: up to seven coefficients, then the number of samples in reach
_E, _BEGIN, _END, _ROWS = (SCAN_ROWS * k for k in range(4))  # places in the scratch space


@functools.cache
def _constants(degree: int) -> Constants:
    return Constants(degree=degree, row=Lanes(numba.float64, SCAN_ROWS))


@inline
def _mark(
    c: Value, table: Value, weight: float, z: float, scratch: Value, changes: Value, parts: Value
) -> None:
    """Adds one sample's polynomial where its chord begins in each row, and takes it off where that ends."""
    for k in range(c.degree + 1):
        part = load(c.row, table, (k * _SLOTS + 2 * (c.degree - k)) * _SLOTS, 0)
        for power in range(2 * (c.degree - k) - 1, -1, -1):
            part = fma(part, z, load(c.row, table, (k * _SLOTS + power) * _SLOTS, 0))
        store(
            parts,
            k * _SLOTS,
            0,
            part * weight if k else fma(part, weight, load(c.row, table, table.size - _SLOTS, 0)),
        )
    for row in range(SCAN_ROWS):
        polynomial = load(c.row, parts, c.degree * _SLOTS, 0)
        for k in range(c.degree - 1, -1, -1):
            polynomial = fma(polynomial, scratch[_E + row], load(c.row, parts, k * _SLOTS, 0))
        begin, end = int(scratch[_BEGIN + row]), int(scratch[_END + row])
        store(changes, begin, 0, load(c.row, changes, begin, 0) + polynomial)
        store(changes, end, 0, load(c.row, changes, end, 0) - polynomial)


def scan_rows(
    c: Value,
    scan: Value,
    top: int,
    ranges: Array,
    values: Array,
    bounds: Array,
    scratch: Array,
    parts: Array,
    changes: Array,
) -> None:
    """Adds to `values` and `bounds`, which are the grid's rows from `top` on."""
    positions, weights, metric, table, first_centre, tile_width, half_span, error = scan
    down, shear, across = metric[0, 0], metric[1, 0], metric[1, 1]
    for row in range(SCAN_ROWS):
        scratch[_ROWS + row] = row
    rows, middle, weight_stride = load(c.row, scratch, _ROWS, 0), (SCAN_ROWS - 1) / 2, int(len(weights) > 1)
    for tile in range(len(ranges)):
        centre, start, stop = first_centre + tile * tile_width, ranges[tile, 0], ranges[tile, 1]
        left = max(math.floor(centre - half_span), 0)
        width = min(math.ceil(centre + half_span) + 1, values.shape[1]) - left
        if start == stop or width <= 0:
            continue
        mass, row_starts = 0.0, rows * ((width + 1) * _SLOTS)
        for i in range(start, stop):
            y, weight = positions[i, 0] - top, weights[i * weight_stride]
            z = shear * (y - middle) + across * (positions[i, 1] - centre)
            gap = (rows - y) * down
            e = maximum(1.0 - gap * gap, 0.0)
            midpoint, half = (
                fma(rows - middle, -shear / across, z / across + (centre - left + 1)),
                sqrt(e) * (1 / across),
            )
            store(scratch, _E, 0, e)
            for place, end in ((_BEGIN, midpoint - half), (_END, midpoint + half)):
                store(scratch, place, 0, fma(minimum(maximum(floor(end), 0.0), width), _SLOTS, row_starts))
            _mark(c, table, weight, z, scratch, changes, parts)
            mass += weight
        bound = error * mass * (stop - start + width)
        for row in range(SCAN_ROWS):
            running = full(c.row, 0.0)
            for j in range(width + 1):
                at = (row * (width + 1) + j) * _SLOTS
                running += load(c.row, changes, at, 0)
                store(changes, at, 0, full(c.row, 0.0))
                store(parts, 0, 0, running)
                if parts[_SLOTS - 1] and j < width and row < len(values):
                    t, value = shear * (row - middle) + across * (left + j - centre), parts[2 * c.degree]
                    for power in range(2 * c.degree - 1, -1, -1):
                        value = value * t + parts[power]
                    values[row, left + j] += value
                    bounds[row, left + j] += bound


def scan_band(scan: Scan, top: int, ranges: Array, values: Array, bounds: Array) -> None:
    """`ranges` has, for each run of SCAN_ROWS rows and each tile, the samples that can reach it."""
    width = min(2 * math.ceil(scan.half_span) + 3, values.shape[1]) + 1
    spaces = [aligned(size, np.float64) for size in (4 * SCAN_ROWS, 4 * _SLOTS, SCAN_ROWS * width * _SLOTS)]
    loop, fields = compiled(scan_rows, _constants(len(scan.table) - 1)), tuple(scan)
    for run, first in enumerate(range(0, len(values), SCAN_ROWS)):
        rows = slice(first, first + SCAN_ROWS)
        loop(fields, top + first, ranges[run], values[rows], bounds[rows], *spaces)
