"""The direct sum: a group of points in the lanes, against a range of samples or a tree of them."""

import functools
from typing import NamedTuple

import numba
import numpy as np

from fastkde.arrays import Array
from fastkde.backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde.backends.cpu.lanes import (
    WIDE,
    Lanes,
    Value,
    column,
    count,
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
from fastkde.backends.cpu.terms import block_terms, exp2
from fastkde.backends.protocol import SKIP_SHARE, Loop, Pruning, Sources, Targets, exp2_polynomial
from fastkde.logsum import LogSum

_TILE = 384  # samples between two compensated additions
_HEADROOM = 24.0  # how far, in powers of two, a term may rise above its point's offset
_DEEPEST = 40  # levels of a tree


def block_shape(loop: Loop) -> tuple[int, int]:
    """(lanes, rows) of a block, chosen to fill the registers: 32 of 64 bytes, or else 16 of 32."""
    size, rows = ((256, 4) if WIDE else (64, 6)) if loop.expanded else (64, 8 if WIDE else 4)
    return size // loop.dtype.itemsize, rows


@functools.cache
def constants(loop: Loop, pruned: bool) -> Constants:
    (width, rows), info = block_shape(loop), np.finfo(loop.dtype)
    real = numba.from_dtype(loop.dtype)
    return Constants(
        row=Lanes(real, width),
        block=Lanes(real, width, rows),
        width=width,
        rows=rows,
        pruned=pruned,
        # Beyond a few axes a known d gains nothing, and one compiled loop serves all.
        d=loop.d if loop.d <= 4 and not (loop.raw or loop.shape.product or loop.switches["modulated"]) else 0,
        **loop.switches,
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
def _add_range(c: Value, sources: Value, panel: Value, excluded: Value, sums: Value, start: int, stop: int) -> Value:
    weights = sources[1]
    offset, total, excess, spare = sums
    weight_stride = int(len(weights) > 1)
    nothing = 0.0 if c.compact else -np.inf
    for tile in range(start, stop, _TILE):
        end = min(tile + _TILE, stop)
        masked = False
        own_row = len(panel) - c.width
        for i in range(len(excluded)):
            masked |= tile <= excluded[i] < end
            panel[own_row + i] = excluded[i] - tile
        part = full(c.row, 0.0)
        for wanted in range(tile, end, c.rows):
            first = max(min(wanted, end - c.rows), 0)  # a ragged block backs up over rows that are masked
            decay, factor = block_terms(c, sources, panel, first)
            weight = column(c.block, weights, first * weight_stride, weight_stride)
            if masked or wanted + c.rows > end:
                row = row_numbers(c.block) + (first - tile)
                unwanted = (row < wanted - tile) | (row >= end - tile)
                if masked:
                    unwanted = unwanted | (row == load(c.row, panel, own_row, 0))
                weight = where(unwanted, nothing, weight)
            if c.compact:
                part += sum_rows(weight * factor)
                continue
            exponent = weight - decay
            peak = max_rows(maximum(exponent, -np.inf) if c.raw else exponent)
            if count(peak - offset > _HEADROOM):
                raised = maximum(floor(peak), offset)
                shrink, offset = exp2(c, offset - raised), raised
                part, total, excess, spare = part * shrink, total * shrink, excess * shrink, spare * shrink
            part += sum_rows(exp2(c, exponent - offset) * factor)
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


def sum_groups(
    c: Value,
    samples: Array,
    weights: Array,
    narrowing: Array,
    matrix: Array,
    polynomial: Array,
    start: int,
    stop: int,
    points: Array,
    excluded: Array,
    nodes: Array,
    leaf: int,
    rtol: float,
    log2_atol: float,
    scratch: Array,
    stack: Array,
    out: Array,
) -> None:
    columns = points.shape[1]
    panel, bounds = scratch[: (columns + 1) * c.width], scratch[(columns + 1) * c.width :]
    sources = (samples, weights, narrowing, matrix, polynomial)
    positions = (columns - len(matrix)) * c.width  # where the panel has the coordinates of the boxes' frame
    leaves = len(nodes) // 2
    for group in range(0, len(points), c.width):
        size = min(c.width, len(points) - group)
        for i in range(c.width):
            for k in range(columns):
                panel[k * c.width + i] = points[group + min(i, size - 1), k]
        zero = full(c.row, 0.0)
        offset = zero if c.compact else maximum(floor(zero + log2_atol), c.no_offset)
        sums = Running(offset, zero, zero, zero + (1.0 if log2_atol > -np.inf else 0.0))
        stack[0], depth = 1, 1
        store(bounds, 0, 0, zero + np.inf)
        while depth:
            depth -= 1
            node, low, high = stack[depth], start, stop
            if c.pruned:
                bound = load(c.row, bounds, depth * c.width, 0)
                if c.compact:
                    if not count(bound > 0.0):
                        continue
                else:
                    most = exp2(c, minimum(bound - sums.offset, 100.0))
                    allowed = maximum(fma(abs(sums.total), rtol, sums.spare) * SKIP_SHARE, 0.0)
                    if not count(most > allowed):
                        sums = Running(sums.offset, sums.total, sums.excess, sums.spare - most)
                        continue
                if node < leaves:
                    near, far = 2 * node, 2 * node + 1
                    first = _node_bound(c, nodes, near, panel, positions)
                    second = _node_bound(c, nodes, far, panel, positions)
                    # The points whose sums could still grow by much vote on where to look first.
                    voting = maximum(first, second) > sums.offset
                    if not c.compact and count(voting & (second > first)) > count(voting & (first > second)):
                        near, far, first, second = far, near, second, first
                    stack[depth], stack[depth + 1] = far, near
                    store(bounds, depth * c.width, 0, second)
                    store(bounds, (depth + 1) * c.width, 0, first)
                    depth += 2
                    continue
                low = (node - leaves) * leaf
                high = min(low + leaf, stop)
            sums = _add_range(c, sources, panel, excluded[group : group + size], sums, low, high)
        store(bounds, 0, 0, sums.offset)
        store(bounds, c.width, 0, sums.total)
        for i in range(size):
            out[0, group + i], out[1, group + i] = bounds[i], bounds[c.width + i]


def sum_pairs(sources: Sources, targets: Targets, span: slice, pruning: Pruning | None) -> LogSum:
    loop, (count, columns) = sources.loop, targets.coordinates.shape
    width, _ = block_shape(loop)
    out = np.empty((2, count))
    tree = pruning or Pruning(np.empty((0, 0), loop.dtype), 0, 0.0, -np.inf)
    compiled(sum_groups, constants(loop, pruning is not None))(
        sources.coordinates,
        sources.weights,
        sources.narrowing,
        sources.matrix,
        sources.polynomial,
        span.start,
        span.stop,
        targets.coordinates,
        np.empty(0, np.int64) if targets.excluded is None else targets.excluded,
        *tree,
        aligned((columns + 1 + _DEEPEST) * width, loop.dtype),
        np.empty(_DEEPEST, np.int64),
        out,
    )
    return LogSum(out[0] * np.log(2), out[1])
