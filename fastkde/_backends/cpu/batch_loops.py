"""The loops over many small groups on the CPU. Importing this loads Numba."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.batch_loops import (
    FIRST_PRODUCTS_ROW,
    OFFSETS_ROW,
    ORIGIN_ROW,
    GroupKernels,
    GroupResults,
    GroupRows,
    GroupTargets,
    Sizes,
)
from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.device import Cpu
from fastkde._backends.cpu.lanes import count, floor, fma, full, load, maximum, store, where
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.terms import block_terms, exp2, term_constants
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._margins import backends as margins
from fastkde._tuning import batches as tuning
from fastkde._tuning.backends import MOST_COMPILED_AXES
from fastkde._util.arrays import Array


class CpuBatchLoops(Cpu):
    """See `BatchLoops`."""

    sizes = Sizes(
        most_operations=tuning.CPU_MOST_OPERATIONS,
        most_moment_products=tuning.CPU_MOST_MOMENT_PRODUCTS,
        task_operations=tuning.CPU_TASK_OPERATIONS,
        folded_points=tuning.CPU_FOLDED_POINTS,
    )

    def group_moments(
        self, rows: GroupRows, origins: Array, d: int, diagonal: bool, chosen: slice
    ) -> Array:
        has_residual = rows.coordinates.shape[1] > d
        constants = _moment_constants(d, diagonal, has_residual, rows.weights is not None)
        record_rows = FIRST_PRODUCTS_ROW + (1 if diagonal else d)
        records = np.zeros((chosen.stop - chosen.start, record_rows, d))
        compiled(add_moments, constants)(rows, origins, chosen.start, np.empty(d), records)
        return records

    def sum_groups(
        self,
        loop: PairLoopSpec,
        rows: GroupRows,
        kernels: GroupKernels,
        targets: GroupTargets,
        chosen: slice,
        out: GroupResults,
    ) -> None:
        constants = _sum_constants(loop, rows.weights is not None, targets.leave_out is not None)
        width = constants.values["width"]
        panel = aligned(targets.coordinates.shape[1] * width)
        run = compiled(sum_groups, constants)
        run(rows, kernels, targets, chosen.start, chosen.stop, panel, aligned(2 * width), out)


@functools.cache
def _moment_constants(d: int, diagonal: bool, has_residual: bool, weighted: bool) -> Constants:
    known_d = d if d <= MOST_COMPILED_AXES else 0
    return Constants(d=known_d, diagonal=diagonal, has_residual=has_residual, weighted=weighted)


def add_moments(
    c: Value, rows: GroupRows, origins: Array, first_group: int, offsets: Array, records: Array
) -> None:
    """`records` start at 0, and `offsets` is scratch space."""
    d = c.d or len(offsets)
    table = rows.coordinates
    for place in range(len(records)):
        group = first_group + place
        origin = origins[group]
        record = records[place]
        for axis in range(d):
            record[ORIGIN_ROW, axis] = table[origin, axis]
        for row in range(rows.starts[group], rows.stops[group]):
            weight = rows.weights[row] if c.weighted else 1.0  # type: ignore[index]
            for axis in range(d):
                offset = table[row, axis] - record[ORIGIN_ROW, axis]
                if c.has_residual:
                    offset += table[row, d + axis] - table[origin, d + axis]
                offsets[axis] = offset
                weighted = weight * offset
                record[OFFSETS_ROW, axis] += weighted
                if c.diagonal:
                    record[FIRST_PRODUCTS_ROW, axis] += weighted * offset
                else:
                    for other in range(axis + 1):
                        record[FIRST_PRODUCTS_ROW + axis, other] += weighted * offsets[other]


class _Group(NamedTuple):
    """All that `block_terms` reads of the samples, and which of them are this group's."""

    coordinates: Array
    matrix: Array
    polynomials: Array
    weights: Array | None
    start: int
    stop: int


@functools.cache
def _sum_constants(loop: PairLoopSpec, weighted: bool, excluding: bool) -> Constants:
    """A block is one sample against many points, so that no group's rows need padding."""
    width = tuning.WIDE_LANES if WIDE else tuning.NARROW_LANES
    d = loop.d if loop.d <= MOST_COMPILED_AXES else 0
    terms = term_constants(loop, width=width, rows=1, d=d, pruned=False)
    faintest = margins.FAINTEST_PLAIN_SUM
    return Constants(**terms.values, weighted=weighted, excluding=excluding, faintest=faintest)


def sum_groups(
    c: Value,
    rows: GroupRows,
    kernels: GroupKernels,
    targets: GroupTargets,
    first_group: int,
    stop_group: int,
    panel: Array,
    lanes: Array,
    out: GroupResults,
) -> None:
    """`panel` and `lanes` are scratch space."""
    points = targets.coordinates
    for number in range(first_group, stop_group):
        group = _Group(
            rows.coordinates,
            kernels.matrices[min(number, len(kernels.matrices) - 1)],
            kernels.polynomials,
            rows.weights,
            rows.starts[number],
            rows.stops[number],
        )
        start = targets.edges[number]
        stop = targets.edges[number + 1]
        for first in range(start, stop, c.width):
            size = min(c.width, stop - first)
            first_point = first - start if targets.are_shared else first
            for lane in range(c.width):
                point = first_point + min(lane, size - 1)  # spare lanes repeat the last point
                for k in range(points.shape[1]):
                    panel[k * c.width + lane] = points[point, k]
                if c.excluding:
                    lanes[lane] = targets.leave_out[point]  # type: ignore[index]

            offset, total = _sum_at_panel(c, group, panel, load(c.row, lanes, 0, 0))
            store(lanes, 0, 0, fma(offset, math.log(2), kernels.log_factors[number]))
            store(lanes, c.width, 0, total)
            for lane in range(size):
                out.scales[first + lane] = lanes[lane]
                out.totals[first + lane] = lanes[c.width + lane]


@inline
def _sum_at_panel(c: Value, group: _Group, panel: Array, left_out: Value) -> Value:
    """Offsets and totals. No term is large, so only a sum that underflows needs an offset."""
    offset = full(c.row, 0.0)
    total = _total(c, group, panel, left_out, offset)
    if not c.compact:
        is_faint = abs(total) < c.faintest
        if count(is_faint):
            offset = where(is_faint, floor(_peak(c, group, panel, left_out)), 0.0)
            total = _total(c, group, panel, left_out, offset)

    for at in range(0, len(panel), c.width):
        coordinate = load(c.row, panel, at, 0)
        total = where(abs(coordinate) == np.inf, 0.0, total)
    for at in range(0, len(panel), c.width):
        coordinate = load(c.row, panel, at, 0)
        total = where(coordinate == coordinate, total, np.nan)
    return offset, total


@inline
def _total(c: Value, group: _Group, panel: Array, left_out: Value, offset: Value) -> Value:
    """In units of 2^offset."""
    total = full(c.row, 0.0)
    less_offset = 0.0 - offset
    for row in range(group.start, group.stop):
        v, term = block_terms(c, group, panel, None, row)
        if c.compact:
            if c.weighted:
                term *= group.weights[row]  # type: ignore[index]
        elif c.weighted:
            term *= exp2(c, (group.weights[row] - v) - offset)  # type: ignore[index]
        else:
            term *= exp2(c, less_offset - v)
        if c.excluding:
            term = where(left_out == float(row), 0.0, term)
        total += term
    return total


@inline
def _peak(c: Value, group: _Group, panel: Array, left_out: Value) -> Value:
    """The largest of the terms' exponents."""
    peak = full(c.row, c.no_offset)
    for row in range(group.start, group.stop):
        v, _ = block_terms(c, group, panel, None, row)
        exponent = (group.weights[row] if c.weighted else 0.0) - v  # type: ignore[index]
        if c.excluding:
            exponent = where(left_out == float(row), c.no_offset, exponent)
        peak = maximum(exponent, peak)
    return peak
