"""The loop behind `fastkde._methods.folded_pairs`, with points in the lanes.

`fastkde._model.folded_terms` has the formula. Each point keeps its sums in units of 2^offset.
"""

import functools
import math

import numba
import numpy as np

from fastkde._backends import wall_loops as layout
from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    column,
    dot_rows,
    floor,
    fma,
    full,
    load,
    max_rows,
    maximum,
    minimum,
    row_numbers,
    store,
    where,
)
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.terms import exp2, exp2_constants, read_slot
from fastkde._backends.wall_loops import AXIS_FIELDS, UNIT, FoldedLoop, FoldedTables
from fastkde._model.logsum import LogSum
from fastkde._tuning import walls as tuning
from fastkde._util.arrays import Array

_ROWS = tuning.WIDE_ROWS if WIDE else tuning.NARROW_ROWS
_MIRROR_EXPONENT = -4.0  # times both clearances: (a - b)^2 - (a + b)^2


def folded_sums(loop: FoldedLoop, tables: FoldedTables, samples: Array, points: Array) -> LogSum:
    d = len(tables.axes)
    m, fields = points.shape
    groups = math.ceil(m / tuning.LANES)
    padded = points.take(np.arange(groups * tuning.LANES), axis=0, mode="clip")
    panels = aligned(padded.size).reshape(groups, fields, tuning.LANES)
    panels[:] = padded.reshape(groups, tuning.LANES, fields).transpose(0, 2, 1)

    values = samples.shape[1] - d * AXIS_FIELDS - layout.FIRST_VALUE
    columns = 1 + values + len(tables.slot_pairs)
    sums = aligned(groups * columns * tuning.LANES).reshape(groups, columns, tuning.LANES)
    offsets = LogSum.zeros((groups, tuning.LANES), np).scale
    slots = aligned((1 + 2 * d) * _ROWS * tuning.LANES)
    compiled(sum_groups, _constants(loop))(tables, samples, panels, slots, offsets, sums)
    totals = sums.transpose(0, 2, 1).reshape(-1, columns)
    return LogSum.of_rows(offsets.ravel()[:m] * math.log(2), totals[:m])


@functools.cache
def _constants(loop: FoldedLoop) -> Constants:
    row = Lanes(numba.float64, tuning.LANES)
    return Constants(
        row=row,
        block=row.like(rows=_ROWS),
        width=tuning.LANES,
        rows=_ROWS,
        adaptive=loop.adaptive,
        squared=loop.squared,
        derivatives=loop.derivatives,
        **exp2_constants(np.dtype(np.float64), loop.exp_error),
    )


def sum_groups(
    c: Value,
    tables: FoldedTables,
    samples: Array,
    panels: Array,
    slots: Array,
    offsets: Array,
    sums: Array,
) -> None:
    tail = len(tables.axes) * AXIS_FIELDS
    store(slots, 0, c.width, full(c.block, 1.0))
    for group in range(len(panels)):
        panel = panels[group]
        totals = sums[group]
        offset = load(c.row, offsets, group * c.width, 0)
        left_out = load(c.row, panel, (tail + layout.LEFT_OUT) * c.width, 0)
        for first in range(0, len(samples), c.rows):
            squares, factors = _pairs(c, tables.axes, samples, first, panel, slots)
            if c.squared:
                squares += squares
                factors *= factors
            exponents = _field(c, samples, first, tail + layout.LOG2_WEIGHT) - squares
            exponents = where(row_numbers(c.block) == left_out - first, -np.inf, exponents)

            raised = maximum(floor(max_rows(exponents)), offset)
            shrinkage = exp2(c, offset - raised)
            offset = raised
            powers = exp2(c, exponents - offset)
            _add(c, totals, 0, shrinkage, dot_rows(powers, factors))
            terms = powers * factors
            values = samples.shape[1] - tail - layout.FIRST_VALUE
            for k in range(values):
                value = _field(c, samples, first, tail + layout.FIRST_VALUE + k)
                _add(c, totals, 1 + k, shrinkage, dot_rows(terms, value))
            if c.derivatives:
                for k in range(len(tables.slot_pairs)):
                    left = read_slot(c, slots, tables.slot_pairs[k, 0])
                    right = read_slot(c, slots, tables.slot_pairs[k, 1])
                    _add(c, totals, 1 + k, shrinkage, dot_rows(terms * left, right))
        store(offsets, group * c.width, 0, offset)


@inline
def _field(c: Value, samples: Array, first: int, field: int) -> Value:
    return column(c.block, samples, first * samples.shape[1] + field, samples.shape[1])


@inline
def _add(c: Value, totals: Array, place: int, shrinkage: Value, addition: Value) -> None:
    earlier = load(c.row, totals, place * c.width, 0)
    store(totals, place * c.width, 0, fma(earlier, shrinkage, addition))


@inline
def _pairs(c: Value, axes: Array, samples: Array, first: int, panel: Array, slots: Array) -> Value:
    """The squared distances from the nearest images, and the factors for all the others."""
    d = len(axes)
    inverse_scales = full(c.block, 1.0)
    widest = 1.0
    if c.adaptive:
        place = d * AXIS_FIELDS + layout.INVERSE_SCALE
        inverse_scales = _field(c, samples, first, place)
        widest = 0.0
        for row in range(first, first + c.rows):
            widest = max(widest, 1 / samples[row, place])

    squares = full(c.block, 0.0)
    factors = full(c.block, 1.0)
    for axis in range(d):
        start = axis * AXIS_FIELDS
        kind = axes[axis, layout.KIND]
        sample = _field(c, samples, first, start + layout.COORDINATE)
        point = load(c.row, panel, (start + layout.COORDINATE) * c.width, 0)
        sample_above = _field(c, samples, first, start + layout.ABOVE_LOWER)
        sample_below = _field(c, samples, first, start + layout.BELOW_UPPER)
        above = load(c.row, panel, (start + layout.ABOVE_LOWER) * c.width, 0)
        below = load(c.row, panel, (start + layout.BELOW_UPPER) * c.width, 0)
        t = sample - point
        if kind == layout.TABLED:
            balance = load(c.row, panel, (start + layout.BALANCE) * c.width, 0)
            both_walls = fma(_field(c, samples, first, start + layout.BALANCE), balance, 1.0)
            shifted = fma(sample_above, below, fma(sample_below, above, 1.0))
            factors *= fma(exp2(c, sample * (point * _MIRROR_EXPONENT)), both_walls, shifted)
            squares = fma(t, t, squares)
            continue

        t *= axes[axis, layout.PER_UNIT]
        mirrored = t
        if kind == layout.PERIODIC:
            upwards = sample_above + below
            downwards = sample_below + above
            t = where(downwards < t, 0.0 - downwards, where(upwards + t < 0.0, upwards, t))
        elif kind == layout.WALLED:
            by_lower = sample_above + above
            by_upper = sample_below + below
            mirrored = where(by_lower < by_upper, by_lower, 0.0 - by_upper)
        t *= inverse_scales
        squares = fma(t, t, squares)
        mirrored *= inverse_scales
        factors *= _fold(c, axes, axis, t, mirrored, inverse_scales, widest, slots)
    return squares, factors


@inline
def _fold(
    c: Value,
    axes: Array,
    axis: int,
    t: Value,
    mirrored: Value,
    inverse_scales: Value,
    widest: float,
    slots: Array,
) -> Value:
    """An axis's factor, given the offsets from each family's nearest image. Fills its slots."""
    nearest_square = t * t
    total = full(c.block, 1.0)
    moment = t
    second_moment = nearest_square
    size = 2 * math.ceil(axes[axis, layout.REACH] * widest)  # as in `family_size`
    size = size + 1 if c.derivatives else max(size, 1)
    repeats = inverse_scales * axes[axis, layout.REPEAT]

    families = 2 if axes[axis, layout.KIND] == layout.WALLED else 1
    for family in range(families):
        nearest = mirrored if family else t
        sign = -1.0 if family else 1.0
        outwards = where(nearest < 0.0, 0.0 - repeats, repeats)
        for rank in range(1 - family, size):  # the own family's first is counted already
            turns = -((rank + 1) >> 1) if rank & 1 else rank >> 1
            o = fma(outwards, turns, nearest)
            square = o * o
            ratio = exp2(c, minimum(nearest_square - square, 0.0))
            total += ratio
            if c.derivatives:
                moment = fma(o * sign, ratio, moment)
                second_moment = fma(square, ratio, second_moment)

    if c.derivatives:
        slot_size = c.rows * c.width
        in_bandwidths = UNIT / total
        store(slots, (1 + axis) * slot_size, c.width, 0.0 - moment * in_bandwidths)
        curvature = fma(second_moment * UNIT, in_bandwidths, -1.0)
        store(slots, (1 + len(axes) + axis) * slot_size, c.width, curvature)
    return total
