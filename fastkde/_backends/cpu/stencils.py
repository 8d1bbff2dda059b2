"""Spreads samples onto a lattice, and gathers its values at points.

Both loops take a batch through three passes: place it, find its B-spline weights, and visit the
lattice. That keeps the arithmetic vectorised, and out of the way of the lattice's memory traffic.
"""

import functools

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
    store,
    sum_lanes,
    sum_rows,
    where,
)
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.lattice_loops import Field, Frame, Reading
from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._tuning.backends import LATTICE_BATCH as _BATCH
from fastkde._util.arrays import Array

_SPLINES = aligned(STENCIL**2)
_SPLINES[:] = spline_polynomials().ravel()

# The rows of `places`, which has a column for each member of a batch
_MOST_AXES = 3
_NODE = 0  # the stencil's first, as a flat index; -1 outside the lattice
_COARSE_CELL = 1  # the same
_FRACTIONS = 2  # of a cell, one row for each axis
_COORDINATES = _FRACTIONS + _MOST_AXES  # the same
_PLACE_ROWS = _COORDINATES + _MOST_AXES


def spread(samples: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
    """Onto one lattice. Returns the weight of the samples outside it."""
    if weights is None:
        weights = np.ones(1)
    table = table_of(frame, lattice.shape)
    run = compiled(spread_samples, constants_for(lattice.ndim))
    return float(run(samples, weights, table, _SPLINES, lattice, empty_places(), _empty_stencils()))


def gather(points: Array, field: Field, reading: Reading) -> Array:
    """See `Backend.gather`."""
    has_one_atol = isinstance(reading.atol, float)
    is_tested = reading.rtol is not None
    failed = np.empty(len(points) if is_tested else 0, np.int64)  # mostly never touched
    run = compiled(gather_points, constants_for(points.shape[1]))
    failures = run(
        points=points,
        frame=table_of(field.frame, field.values.shape),
        splines=_SPLINES,
        lattice=field.values,
        bounds=field.bounds,
        adds=reading.adds,
        rtol=reading.rtol or 0.0,
        atol=reading.atol if has_one_atol else 0.0,
        own_atols=np.empty(0) if has_one_atol else reading.atol,
        least=reading.least,
        places=empty_places(),
        stencils=_empty_stencils(),
        values=reading.values,
        failed=failed,
    )
    return failed[:failures].copy()


@functools.cache
def constants_for(d: int) -> Constants:
    row = Lanes(numba.float64, STENCIL)
    return Constants(d=d, row=row, block=row.like(rows=STENCIL))


def table_of(frame: Frame, shape: tuple[int, ...]) -> Array:
    """One array, so that the dtypes and strides of its parts make no further variants of a loop."""
    return frame.table(shape) if frame.prepared is None else frame.prepared


def empty_places() -> Array:
    return aligned(_PLACE_ROWS * _BATCH).reshape(_PLACE_ROWS, _BATCH)


def _empty_stencils() -> Array:
    return aligned(_BATCH * _MOST_AXES * STENCIL)


def spread_samples(
    c: Value,
    samples: Array,
    weights: Array,
    frame: Array,
    splines: Array,
    lattice: Array,
    places: Array,
    stencils: Array,
) -> float:
    line = lattice.shape[-1]
    plane = line * lattice.shape[c.d // 2]  # read in three dimensions only
    weight_stride = 1 if len(weights) > 1 else 0
    outside = 0.0
    for start in range(0, len(samples), _BATCH):
        size = min(_BATCH, len(samples) - start)
        _place(c, samples[start : start + size], frame, lattice.shape, places)
        _fill_stencils(c, splines, places, stencils)
        for i in range(size):
            node = int(places[_NODE, i])
            weight = weights[(start + i) * weight_stride]
            if node < 0:
                outside += weight
                continue
            own = i * c.d * STENCIL
            along = load(c.row, stencils, own + (c.d - 1) * STENCIL, 0) * weight
            if c.d == 1:
                store(lattice, node, 0, load(c.row, lattice, node, 0) + along)
                continue
            across = column(c.block, stencils, own + (c.d - 2) * STENCIL, 1)
            for k in range(STENCIL if c.d == 3 else 1):
                at = node + k * plane
                scaled = along * stencils[own + k] if c.d == 3 else along
                store(lattice, at, line, fma(across, scaled, load(c.block, lattice, at, line)))
    return outside


def gather_points(
    c: Value,
    points: Array,
    frame: Array,
    splines: Array,
    lattice: Array,
    bounds: Array,
    adds: bool,
    rtol: float,
    atol: float,
    own_atols: Array,
    least: float,
    places: Array,
    stencils: Array,
    values: Array,
    failed: Array,
) -> int:
    """Returns how many entries of `failed` it has set. That and `own_atols` may be empty."""
    line = lattice.shape[-1]
    plane = line * lattice.shape[c.d // 2]  # read in three dimensions only
    failures = 0
    for start in range(0, len(points), _BATCH):
        size = min(_BATCH, len(points) - start)
        _place(c, points[start : start + size], frame, lattice.shape, places)
        _fill_stencils(c, splines, places, stencils)
        for i in range(size):
            point = np.uint64(start + i)  # unsigned, to spare Numba's test for a negative index
            node = int(places[_NODE, i])
            own = i * c.d * STENCIL

            # The stencil is folded an axis at a time, down to one line along the last.
            if node < 0:
                along = full(c.row, 0.0)
            elif c.d == 1:
                along = load(c.row, lattice, node, 0)
            else:
                square = load(c.block, lattice, node, line)
                if c.d == 3:
                    square *= stencils[own]
                    for k in range(1, STENCIL):
                        layer = load(c.block, lattice, node + k * plane, line)
                        square = fma(layer, stencils[own + k], square)
                along = sum_rows(square * column(c.block, stencils, own + (c.d - 2) * STENCIL, 1))
            value = values[point] if adds else 0.0
            if node >= 0:
                value += sum_lanes(along * load(c.row, stencils, own + (c.d - 1) * STENCIL, 0))
            values[point] = least if value < least else value

            bound = bounds[np.uint64(int(places[_COARSE_CELL, i]) + 1)]
            spare = atol - bound
            if len(own_atols):
                spare = own_atols[point] - bound
                own_atols[point] = spare
            is_certified = rtol * abs(value) + spare >= 0
            if not is_certified and len(failed):
                failed[failures] = point
                failures += 1
    return failures


@inline
def copy_coordinates(c: Value, batch: Array, places: Array) -> None:
    for i in range(len(batch)):
        for axis in range(c.d):
            places[_COORDINATES + axis, i] = batch[i, axis]


@inline
def position_along(c: Value, frame: Array, places: Array, axis: int, first: int) -> Value:
    """In cells, for a row of a batch's members. `frame` is a `Frame.table`."""
    position = full(c.row, frame[c.d + 1, axis])
    for other in range(c.d):
        origin = frame[0, other]
        coordinate = load(c.row, places, (_COORDINATES + other) * _BATCH + first, 0)
        matrix_entry = frame[1 + axis, other]
        position = fma(coordinate - origin, matrix_entry, position)
    return position


@inline
def _place(c: Value, batch: Array, frame: Array, shape: Value, places: Array) -> None:
    """Fills `places` for a batch of samples or points."""
    copy_coordinates(c, batch, places)
    for i in range(0, len(batch), STENCIL):
        node = full(c.row, 0.0)
        coarse_cell = full(c.row, 0.0)
        for axis in range(c.d):
            position = position_along(c, frame, places, axis, i)
            cell = floor(position)
            store(places, (_FRACTIONS + axis) * _BATCH + i, 0, position - cell)

            inside = (position >= 0.0) & (position < shape[axis] - (STENCIL - 1))
            cell = where(inside, cell, -np.inf)
            coarse_length = (shape[axis] - STENCIL + 2) >> 1
            node = fma(node, shape[axis], cell)
            coarse_cell = fma(coarse_cell, coarse_length, floor(cell * 0.5))
        store(places, _NODE * _BATCH + i, 0, maximum(node, -1.0))
        store(places, _COARSE_CELL * _BATCH + i, 0, maximum(coarse_cell, -1.0))


@inline
def _fill_stencils(c: Value, splines: Array, places: Array, stencils: Array) -> None:
    """A placed batch's B-spline weights, as (member, axis, node)."""
    for axis in range(c.d):
        for i in range(0, _BATCH, STENCIL):
            fractions = column(c.block, places, (_FRACTIONS + axis) * _BATCH + i, 1)
            weights = full(c.block, load(c.row, splines, (STENCIL - 1) * STENCIL, 0))
            for k in range(STENCIL - 2, -1, -1):
                weights = fma(weights, fractions, load(c.row, splines, k * STENCIL, 0))
            store(stencils, (i * c.d + axis) * STENCIL, c.d * STENCIL, weights)
