"""The direct sum: a group of points in the lanes, against a range of samples or a tree of them."""

import functools
from typing import NamedTuple

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    WIDE,
    Lanes,
    Value,
    column,
    count,
    dot_rows,
    floor,
    fma,
    fraction_bits,
    full,
    load,
    max_rows,
    maximum,
    minimum,
    row_numbers,
    sqrt,
    store,
    sum_rows,
    where,
)
from fastkde._backends.cpu.terms import HEADROOM, block_terms, difference, exp2, read_slot
from fastkde._backends.protocol import (
    SKIP_SHARE,
    PairLoopSpec,
    Pruning,
    Sources,
    Targets,
    exp2_polynomial,
)
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array

_TILE = 384  # samples between two compensated additions
_DEEPEST = 40  # levels of a tree


def block_shape(loop: PairLoopSpec) -> tuple[int, int]:
    """(lanes, rows) of a block, chosen to fill the registers: 32 of 64 bytes, or else 16 of 32."""
    size, rows = ((256, 4) if WIDE else (64, 6)) if loop.expanded else (64, 8 if WIDE else 3)
    return size // loop.dtype.itemsize, rows


@functools.cache
def constants(loop: PairLoopSpec, pruned: bool) -> Constants:
    (width, rows), info = block_shape(loop), np.finfo(loop.dtype)
    real = numba.from_dtype(loop.dtype)
    return Constants(
        row=Lanes(real, width),
        block=Lanes(real, width, rows),
        width=width,
        rows=rows,
        pruned=pruned,
        # A known d gains only with few axes, and is worth a compilation each only for the usual kernel.
        d=loop.d
        if loop.d <= 4
        and loop.kernel.is_gaussian
        and not (loop.derivatives or loop.subtracts_first or loop.adaptive)
        else 0,
        **loop.switches,
        # A Gaussian's gradient needs only u itself, which is quicker to find again than to store.
        slotted=bool(
            loop.expansion
            and not (
                loop.expansion.constant
                and max(loop.derivatives) == 1
                and not (loop.subtracts_first or loop.adaptive)
            )
        ),
        exp2=exp2_polynomial(loop.exp_error, fraction_bits(loop.dtype)),
        rounder=1.5 * 2.0 ** (info.nmant - fraction_bits(loop.dtype)) + info.maxexp - 1,
        least_exponent=1.0 - info.maxexp,
        no_offset=-float(info.max),
    )


class Running(NamedTuple):
    """A group's sums so far, in units of 2^offset."""

    offset: Value
    total: Value
    excess: Value  # what rounding has added to the total
    spare: Value  # the absolute tolerance, less the bounds of all that was skipped


@inline
def _times_slots(c: Value, product: Value, slots: Value, chosen: Value) -> Value:
    for slot in chosen:
        if slot:
            product *= read_slot(c, slots, slot)
    return product


@inline
def _add_moments(c: Value, sources: Value, scratch: Value, first: int, envelope: Value) -> None:
    samples, _, _, matrix, _, factors = sources
    panel, _, slots, moments = scratch
    for moment in range(len(factors)):
        if c.slotted:
            part = sum_rows(_times_slots(c, envelope, slots, factors[moment]))
        elif factors[moment, 0]:
            part = dot_rows(
                envelope, difference(c, samples, panel, first, len(matrix), factors[moment, 0] - 1)
            )
        else:
            part = sum_rows(envelope)
        store(moments, moment * c.width, 0, load(c.row, moments, moment * c.width, 0) + part)


@inline
def _add_range(
    c: Value, sources: Value, scratch: Value, excluded: Value, sums: Value, start: int, stop: int
) -> Value:
    weights = sources[1]
    panel, _, slots, moments = scratch
    offset, total, excess, spare = sums
    weight_stride, own_row = int(len(weights) > 1), len(panel) - c.width
    for tile in range(start, stop, _TILE):
        end, masked = min(tile + _TILE, stop), False
        for i in range(len(excluded)):
            masked |= tile <= excluded[i] < end
            panel[own_row + i] = excluded[i] - tile
        part = full(c.row, 0.0)
        for wanted in range(tile, end, c.rows):
            first = max(
                min(wanted, end - c.rows), 0
            )  # a ragged block backs up over rows that are masked
            v, factor = block_terms(c, sources, panel, slots, first)
            weight = column(c.block, weights, first * weight_stride, weight_stride)
            if masked or wanted + c.rows > end:
                row = row_numbers(c.block) + (first - tile)
                unwanted = (row < wanted - tile) | (row >= end - tile)
                if masked:
                    unwanted = unwanted | (row == load(c.row, panel, own_row, 0))
                weight = where(unwanted, 0.0 if c.compact else -np.inf, weight)
            if not c.compact:
                exponent = weight - v
                peak = max_rows(maximum(exponent, -np.inf) if c.raw else exponent)
                if count(peak - offset > HEADROOM):
                    raised = maximum(floor(peak), offset)
                    shrink, offset = exp2(c, offset - raised), raised
                    part, total, excess, spare = (
                        part * shrink,
                        total * shrink,
                        excess * shrink,
                        spare * shrink,
                    )
                    for at in range(0, len(moments) if c.derivatives else 0, c.width):
                        store(moments, at, 0, load(c.row, moments, at, 0) * shrink)
                weight = exp2(c, exponent - offset)
            if c.derivatives:
                _add_moments(c, sources, scratch, first, weight * factor)
                factor *= minimum(
                    v, 1.0
                )  # the total then only gauges the derivatives' size, for skipping
            part += sum_rows(weight * factor)
        part -= excess
        total, excess = total + part, ((total + part) - total) - part
    return Running(offset, total, excess, spare)


@inline
def _node_bound(c: Value, nodes: Value, node: int, panel: Value, at: int) -> Value:
    """See `Pruning.nodes`."""
    d = c.d or nodes.shape[1] // 2 - 1
    v = full(c.row, 0.0)
    for axis in range(d):
        point = load(c.row, panel, at + axis * c.width, 0)
        gap = maximum(maximum(nodes[node, axis] - point, point - nodes[node, d + axis]), 0.0)
        if c.product and c.compact:
            v = maximum(v, gap)
        elif c.product and not c.squared:
            v += gap
        else:
            v = fma(gap, gap, v)
    if not (c.squared or c.product or c.compact):
        v = sqrt(v)
    return fma(v, nodes[node, 2 * d], nodes[node, 2 * d + 1])


@inline
def _add_tree(
    c: Value,
    sources: Value,
    scratch: Value,
    excluded: Value,
    sums: Value,
    n: int,
    pruning: Value,
    stack: Value,
) -> Value:
    """Walks the tree, near side first, skipping each node that fits every point's remaining error budget."""
    panel, bounds, _, _ = scratch
    nodes, leaf, rtol = pruning
    leaves, positions = len(nodes) // 2, len(panel) - (len(sources[3]) + 1) * c.width
    stack[0], depth = 1, 1
    store(bounds, 0, 0, full(c.row, np.inf))
    while depth:
        depth -= 1
        node, bound = stack[depth], load(c.row, bounds, depth * c.width, 0)
        if c.compact:
            if not count(bound > 0.0):
                continue
        else:
            most = exp2(c, minimum(bound - sums.offset, 100.0))
            if not count(most > maximum(fma(abs(sums.total), rtol, sums.spare) * SKIP_SHARE, 0.0)):
                sums = Running(sums.offset, sums.total, sums.excess, sums.spare - most)
                continue
        if node >= leaves:
            start = (node - leaves) * leaf
            sums = _add_range(c, sources, scratch, excluded, sums, start, min(start + leaf, n))
            continue
        near, far = 2 * node, 2 * node + 1
        first, second = (
            _node_bound(c, nodes, near, panel, positions),
            _node_bound(c, nodes, far, panel, positions),
        )
        # The points whose sums could still grow by much vote on where to look first.
        voting = maximum(first, second) > sums.offset
        if not c.compact and count(voting & (second > first)) > count(voting & (first > second)):
            near, far, first, second = far, near, second, first
        stack[depth], stack[depth + 1] = far, near
        store(bounds, depth * c.width, 0, second)
        store(bounds, (depth + 1) * c.width, 0, first)
        depth += 2
    return sums


def sum_groups(
    c: Value,
    sources: Value,
    start: int,
    stop: int,
    targets: Value,
    pruning: Value,
    space: Array,
    stack: Array,
    out: Array,
) -> None:
    """Row 0 of `out` gets each point's offset, row 1 its total, and the rest its moments."""
    points, excluded, log2_atol = targets
    columns, zero = points.shape[1], full(c.row, 0.0)
    panel, space = space[: (columns + 1) * c.width], space[(columns + 1) * c.width :]
    bounds, space = space[: _DEEPEST * c.width], space[_DEEPEST * c.width :]
    results, slots = space[: len(out) * c.width], space[len(out) * c.width :]
    scratch = (panel, bounds, slots, results[2 * c.width :])
    for group in range(0, len(points), c.width):
        size = min(c.width, len(points) - group)
        for i in range(c.width):
            point = group + min(i, size - 1)
            results[i] = log2_atol[point] if c.pruned else -np.inf
            for k in range(columns):
                panel[k * c.width + i] = points[point, k]
        tolerance = load(c.row, results, 0, 0)
        offset = zero if c.compact else maximum(floor(tolerance), c.no_offset)
        sums = Running(offset, zero, zero, where(tolerance > -np.inf, 1.0, zero))
        for row in range(2, len(out)):
            store(results, row * c.width, 0, zero)
        if c.pruned:
            sums = _add_tree(
                c, sources, scratch, excluded[group : group + size], sums, stop, pruning, stack
            )
        else:
            sums = _add_range(
                c, sources, scratch, excluded[group : group + size], sums, start, stop
            )
        store(results, 0, 0, sums.offset)
        store(results, c.width, 0, sums.total)
        for row in range(len(out)):
            for i in range(size):
                out[row, group + i] = results[row * c.width + i]


def sum_pairs(sources: Sources, targets: Targets, span: slice, pruning: Pruning | None) -> LogSum:
    loop, (m, columns) = sources.loop, targets.coordinates.shape
    c = constants(loop, pruning is not None)
    out = np.empty((2 + len(sources.moments), m))
    slots = 1 + (loop.d + 1) * (max(loop.derivatives) + 1) if loop.derivatives else 0
    space = aligned(
        (columns + 1 + _DEEPEST + len(out) + slots * c.values["rows"]) * c.values["width"],
        loop.dtype,
    )
    tree = tuple(pruning or (sources.matrix, 0, 0.0))
    stack = np.empty(_DEEPEST, np.int64)
    compiled(sum_groups, c)(
        sources[1:], span.start, span.stop, tuple(targets), tree, space, stack, out
    )
    scale = out[0] * np.log(2)
    return LogSum(scale[:, None], out[2:].T) if loop.derivatives else LogSum(scale, out[1])
