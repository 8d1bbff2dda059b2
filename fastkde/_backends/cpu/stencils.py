"""Spreads samples onto a lattice, and gathers its values at points.

Both loops take a batch through three passes: place it, find its B-spline weights, and visit the
lattice. That keeps the arithmetic vectorised, and out of the way of the lattice's memory traffic.
The layers of a stack share the first two.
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
    fused,
    load,
    maximum,
    store,
    sum_lanes,
    sum_rows,
    where,
)
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.lattice_loops import Field, Frame, Reading
from fastkde._backends.splines import STENCIL, WIDE_STENCIL, spline_polynomials
from fastkde._tuning.backends import LATTICE_BATCH as _BATCH
from fastkde._util.arrays import Array

MEMBERS = 8  # of a batch, that are placed at once
_BLOCK_NUMBERS = 64  # of a stencil, that are in the registers at once

# The rows of `places`, which has a column for each member of a batch
_MOST_AXES = 3
_NODE = 0  # the stencil's first, as a flat index; -1 outside the lattice
_COARSE_CELL = 1  # the same
_FRACTIONS = 2  # of a cell, one row for each axis
_COORDINATES = _FRACTIONS + _MOST_AXES  # the same
_RESIDUALS = _COORDINATES + _MOST_AXES  # the same; 0 if the rows have none
_PLACE_ROWS = _RESIDUALS + _MOST_AXES


def spread(
    samples: Array, weights: Array | None, frame: Frame, lattice: Array, lost: Array | None
) -> float:
    """See `Backend.spread`. Returns the weight of the samples outside."""
    d = len(frame.shift)
    stack = _as_stack(lattice, d)
    assert (lost is not None) == (frame.stencil == WIDE_STENCIL)
    run = compiled(spread_samples, constants_for(d, frame.stencil))
    outside = run(
        samples=samples,
        weights=np.ones((1, 1)) if weights is None else weights.reshape(len(stack), len(samples)),
        frame=table_of(frame, stack.shape[1:]),
        splines=_splines(frame.stencil),
        stack=stack,
        lost=lost,
        places=empty_places(),
        stencils=_empty_stencils(frame),
    )
    return float(outside)


def gather(points: Array, field: Field, reading: Reading) -> Array:
    """See `Backend.gather`."""
    frame = field.frame
    d = len(frame.shift)
    stack = _as_stack(field.values, d)
    has_one_atol = isinstance(reading.atol, float)
    is_tested = reading.rtol is not None
    failed = np.empty(len(points) if is_tested else 0, np.int64)  # mostly never touched
    run = compiled(gather_points, constants_for(d, frame.stencil))
    failures = run(
        points=points,
        frame=table_of(frame, stack.shape[1:]),
        splines=_splines(frame.stencil),
        stack=stack,
        bounds=field.bounds,
        adds=reading.adds,
        rtol=reading.rtol or 0.0,
        atol=reading.atol if has_one_atol else 0.0,
        own_atols=np.empty(0) if has_one_atol else reading.atol,
        least=reading.least,
        places=empty_places(),
        stencils=_empty_stencils(frame),
        values=reading.values.reshape(len(points), len(stack)),
        failed=failed,
    )
    return failed[:failures].copy()


@functools.cache
def constants_for(d: int, stencil: int = STENCIL) -> Constants:
    row = Lanes(numba.float64, stencil)
    block_rows = _BLOCK_NUMBERS // stencil
    return Constants(
        d=d,
        stencil=stencil,
        is_wide=stencil == WIDE_STENCIL,
        members=Lanes(numba.float64, MEMBERS),
        row=row,
        block_rows=block_rows,
        block=row.like(rows=block_rows),
    )


def table_of(frame: Frame, shape: tuple[int, ...]) -> Array:
    """One array, so that the dtypes and strides of its parts make no further variants of a loop."""
    return frame.table(shape) if frame.prepared is None else frame.prepared


def empty_places() -> Array:
    return aligned(_PLACE_ROWS * _BATCH).reshape(_PLACE_ROWS, _BATCH)


def _empty_stencils(frame: Frame) -> Array:
    return aligned(_BATCH * len(frame.shift) * frame.stencil)


def _as_stack(lattice: Array, d: int) -> Array:
    return lattice[None] if lattice.ndim == d else lattice


@functools.cache
def _splines(stencil: int) -> Array:
    splines = aligned(stencil**2)
    splines[:] = spline_polynomials(stencil).ravel()
    return splines


def spread_samples(
    c: Value,
    samples: Array,
    weights: Array,
    frame: Array,
    splines: Array,
    stack: Array,
    lost: Array,
    places: Array,
    stencils: Array,
) -> float:
    shape = stack.shape[1:]
    line = shape[-1]
    plane = line * shape[c.d // 2]  # read in three dimensions only
    nodes = stack.size // len(stack)
    weight_stride = 1 if weights.shape[1] > 1 else 0
    outside = 0.0
    for start in range(0, len(samples), _BATCH):
        size = min(_BATCH, len(samples) - start)
        _place(c, samples[start : start + size], frame, shape, places)
        _fill_stencils(c, splines, places, stencils)
        for layer in range(len(stack)):
            for i in range(size):
                node = int(places[_NODE, i])
                weight = weights[layer, np.uint64((start + i) * weight_stride)]
                if node < 0:
                    outside += weight if layer == 0 else 0.0
                    continue
                node += layer * nodes
                own = i * c.d * c.stencil
                along = load(c.row, stencils, own + (c.d - 1) * c.stencil, 0) * weight
                if c.d == 1:
                    _add(c, c.row, 1.0, along, stack, lost, node, 0)
                    continue
                for first in range(0, c.stencil, c.block_rows):
                    across = column(c.block, stencils, own + (c.d - 2) * c.stencil + first, 1)
                    for k in range(c.stencil if c.d == 3 else 1):
                        at = node + k * plane + first * line
                        scaled = along * stencils[own + k] if c.d == 3 else along
                        _add(c, c.block, across, scaled, stack, lost, at, line)
    return outside


@inline
def _add(
    c: Value, kind: Value, a: Value, b: Value, stack: Array, lost: Array, at: int, line: int
) -> None:
    """Adds a * b to some nodes.

    `before - after` is exact unless the term is the larger part, so what is not kept in `lost` is
    small beside the term, however large the sum has grown.
    """
    before = load(kind, stack, at, line)
    after = fma(a, b, before)
    store(stack, at, line, after)
    if c.is_wide:
        store(lost, at, line, load(kind, lost, at, line) + fma(a, b, before - after))


def gather_points(
    c: Value,
    points: Array,
    frame: Array,
    splines: Array,
    stack: Array,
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
    nodes = stack.size // len(stack)
    failures = 0
    for start in range(0, len(points), _BATCH):
        size = min(_BATCH, len(points) - start)
        _place(c, points[start : start + size], frame, stack.shape[1:], places)
        _fill_stencils(c, splines, places, stencils)
        for layer in range(len(stack)):
            for i in range(size):
                point = np.uint64(start + i)  # unsigned, to spare Numba's test for a negative index
                node = int(places[_NODE, i])
                value = values[point, layer] if adds else 0.0
                if node >= 0:
                    value += _read(c, stack, layer * nodes + node, stencils, i * c.d * c.stencil)
                if layer > 0:
                    values[point, layer] = value
                    continue
                values[point, 0] = least if value < least else value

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
def _read(c: Value, stack: Array, node: int, stencils: Array, own: int) -> Value:
    """One point's value. Its stencil is folded an axis at a time, down to a line along the last."""
    line = stack.shape[-1]
    plane = line * stack.shape[1 + c.d // 2]  # read in three dimensions only
    if c.d == 1:
        along = load(c.row, stack, node, 0)
    else:
        along = full(c.row, -0.0)  # to which adding costs nothing
        for first in range(0, c.stencil, c.block_rows):
            at = node + first * line
            square = load(c.block, stack, at, line)
            if c.d == 3:
                square *= stencils[own]
                for k in range(1, c.stencil):
                    further = load(c.block, stack, at + k * plane, line)
                    square = fma(further, stencils[own + k], square)
            across = column(c.block, stencils, own + (c.d - 2) * c.stencil + first, 1)
            along += sum_rows(square * across)
    return sum_lanes(along * load(c.row, stencils, own + (c.d - 1) * c.stencil, 0))


@inline
def copy_coordinates(c: Value, batch: Array, places: Array) -> None:
    for i in range(len(batch)):
        for axis in range(c.d):
            places[_COORDINATES + axis, i] = batch[i, axis]
    if c.is_wide and batch.shape[1] > c.d:
        for i in range(len(batch)):
            for axis in range(c.d):
                places[_RESIDUALS + axis, i] = batch[i, c.d + axis]


@inline
def position_along(c: Value, frame: Array, places: Array, axis: int, first: int) -> Value:
    """In cells, for a row of a batch's members. `frame` is a `Frame.table`."""
    position = full(c.members, frame[c.d + 1, axis])
    for other in range(c.d):
        origin = frame[0, other]
        coordinate = load(c.members, places, (_COORDINATES + other) * _BATCH + first, 0)
        matrix_entry = frame[1 + axis, other]
        position = fma(coordinate - origin, matrix_entry, position)
    return position


@inline
def _exact_fraction(
    c: Value, frame: Array, places: Array, axis: int, first: int, cell: Value
) -> Value:
    """`position_along` less its cell, with what each step rounds away added back at the end."""
    total = frame[c.d + 1, axis] - cell  # of whole numbers
    lost = full(c.members, 0.0)
    for other in range(c.d):
        origin = frame[0, other]
        coordinate = load(c.members, places, (_COORDINATES + other) * _BATCH + first, 0)
        residual = load(c.members, places, (_RESIDUALS + other) * _BATCH + first, 0)
        matrix_entry = frame[1 + axis, other]
        offset = coordinate - origin
        product = offset * matrix_entry
        lost += (_lost_in_sum(c, coordinate, -origin) + residual) * matrix_entry
        lost += fused(offset, matrix_entry, 0.0 - product)
        lost += _lost_in_sum(c, total, product)
        total += product
    return total + lost


@inline
def _lost_in_sum(c: Value, a: Value, b: Value) -> Value:
    """Exactly, by Knuth's error-free addition."""
    total = a + b
    b_as_added = total - a
    a_as_added = total - b_as_added
    return (a - a_as_added) + (b - b_as_added)


@inline
def _place(c: Value, batch: Array, frame: Array, shape: Value, places: Array) -> None:
    """Fills `places` for a batch of samples or points."""
    copy_coordinates(c, batch, places)
    for i in range(0, len(batch), MEMBERS):
        node = full(c.members, 0.0)
        coarse_cell = full(c.members, 0.0)
        for axis in range(c.d):
            position = position_along(c, frame, places, axis, i)
            cell = floor(position)
            if c.is_wide:
                fraction = _exact_fraction(c, frame, places, axis, i, cell)
            else:
                fraction = position - cell
            store(places, (_FRACTIONS + axis) * _BATCH + i, 0, fraction)

            inside = (position >= 0.0) & (position < shape[axis] - (c.stencil - 1))
            cell = where(inside, cell, -np.inf)
            coarse_length = (shape[axis] - c.stencil + 2) >> 1
            node = fma(node, shape[axis], cell)
            coarse_cell = fma(coarse_cell, coarse_length, floor(cell * 0.5))
        store(places, _NODE * _BATCH + i, 0, maximum(node, -1.0))
        store(places, _COARSE_CELL * _BATCH + i, 0, maximum(coarse_cell, -1.0))


@inline
def _fill_stencils(c: Value, splines: Array, places: Array, stencils: Array) -> None:
    """A placed batch's B-spline weights, as (member, axis, node)."""
    for axis in range(c.d):
        for i in range(0, _BATCH, c.block_rows):
            fractions = column(c.block, places, (_FRACTIONS + axis) * _BATCH + i, 1)
            weights = full(c.block, load(c.row, splines, (c.stencil - 1) * c.stencil, 0))
            for k in range(c.stencil - 2, -1, -1):
                weights = fma(weights, fractions, load(c.row, splines, k * c.stencil, 0))
            store(stencils, (i * c.d + axis) * c.stencil, c.d * c.stencil, weights)
