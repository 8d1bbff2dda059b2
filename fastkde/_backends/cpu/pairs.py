"""The direct sum: a group of points in the lanes, against a range of samples or a tree of them."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    column,
    count,
    dot_rows,
    floor,
    fma,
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
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.terms import block_terms, difference, exp2, read_slot, term_constants
from fastkde._backends.pair_loops import (
    FIRST_MOMENT_ROW,
    OFFSET_ROW,
    TOTAL_ROW,
    PairLoopSpec,
    Pruning,
    Sources,
    Targets,
)
from fastkde._backends.rounding import squared_norms
from fastkde._margins.backends import CPU_TILE, HEADROOM, LARGEST_BOUND_EXPONENT, SKIP_SHARE
from fastkde._model.logsum import LogSum
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_DEEPEST = 40  # levels of a tree


class _Samples(NamedTuple):
    """The arrays of `Sources`, which are all of it that compiled code can take."""

    coordinates: Array
    weights: Array
    inverse_scales: Array
    matrix: Array
    polynomials: Array
    moments: Array


class _Group(NamedTuple):
    """The points that are being summed, and their scratch space. Each row has a lane for each."""

    panel: Array  # a row for each coordinate, then one for the sample that is left out
    leave_out: Array
    moments: Array  # their sums so far
    slots: Array
    bounds: Array  # of the nodes on the stack


class _Sums(NamedTuple):
    """A group's sums so far, in units of 2^offset."""

    offset: Value
    total: Value
    excess: Value  # what rounding has added to the total
    spare: Value  # the absolute tolerance, less the bounds of all that was skipped


def sum_pairs(sources: Sources, targets: Targets, span: slice, pruning: Pruning | None) -> LogSum:
    """See `Backend.sum_pairs`."""
    loop = sources.loop
    m, columns = targets.coordinates.shape
    constants = _constants(loop, pruning is not None)
    samples = _Samples(
        coordinates=sources.coordinates,
        weights=sources.weights,
        inverse_scales=sources.inverse_scales,
        matrix=sources.matrix,
        polynomials=sources.polynomials,
        moments=sources.moments,
    )
    out = np.empty((FIRST_MOMENT_ROW + len(sources.moments), m))
    slots = 1 + (loop.d + 1) * (max(loop.derivatives) + 1) if loop.derivatives else 0
    scratch_rows = columns + 1 + _DEEPEST + len(out) + slots * constants.values["rows"]
    scratch = aligned(scratch_rows * constants.values["width"], loop.dtype)
    stack = np.empty(_DEEPEST, np.int64)

    run = compiled(sum_groups, constants)
    run(samples, span.start, span.stop, targets, pruning, scratch, stack, out)

    scale = out[OFFSET_ROW] * math.log(2)
    if targets.log_per_norm:
        scale += targets.log_per_norm * squared_norms(targets.coordinates)
    if loop.derivatives:
        return LogSum(scale[:, None], out[FIRST_MOMENT_ROW:].T)
    return LogSum(scale, out[TOTAL_ROW])


@functools.cache
def _constants(loop: PairLoopSpec, pruned: bool) -> Constants:
    if loop.expanded:
        row_bytes = tuning.DOT_PRODUCT_GROUP_BYTES if WIDE else tuning.GROUP_BYTES
        rows = tuning.WIDE_DOT_PRODUCT_ROWS if WIDE else tuning.NARROW_DOT_PRODUCT_ROWS
    else:
        row_bytes = tuning.GROUP_BYTES
        rows = tuning.WIDE_DIFFERENCE_ROWS if WIDE else tuning.NARROW_DIFFERENCE_ROWS

    # A compilation for each d is worth its wait only for the usual job.
    has_options = loop.derivatives or loop.subtracts_first or loop.adaptive
    is_usual = loop.kernel.is_gaussian and not has_options
    d = loop.d if is_usual and loop.d <= tuning.MOST_COMPILED_AXES else 0
    return term_constants(
        loop, width=row_bytes // loop.dtype.itemsize, rows=rows, d=d, pruned=pruned
    )


def sum_groups(
    c: Value,
    samples: _Samples,
    start: int,
    stop: int,
    targets: Targets,
    pruning: Value,
    scratch: Array,
    stack: Array,
    out: Array,
) -> None:
    """Fills a column of `out` for each point. `pruning` is None unless `c.pruned`."""
    points = targets.coordinates
    columns = points.shape[1]
    bounds_at = (columns + 1) * c.width
    results_at = bounds_at + _DEEPEST * c.width
    slots_at = results_at + len(out) * c.width
    panel = scratch[:bounds_at]
    results = scratch[results_at:slots_at]
    zero = full(c.row, 0.0)

    for first in range(0, len(points), c.width):
        size = min(c.width, len(points) - first)
        for lane in range(c.width):
            point = first + min(lane, size - 1)  # spare lanes repeat the last point
            results[lane] = targets.log2_atol[point] if c.pruned else -np.inf
            for k in range(columns):
                panel[k * c.width + lane] = points[point, k]
        group = _Group(
            panel=panel,
            leave_out=targets.leave_out[first : first + size],
            moments=results[FIRST_MOMENT_ROW * c.width :],
            slots=scratch[slots_at:],
            bounds=scratch[bounds_at:results_at],
        )

        # The offset starts just below the absolute tolerance, which is then at least one unit.
        log2_atol = load(c.row, results, 0, 0)
        offset = zero if c.compact else maximum(floor(log2_atol), c.no_offset)
        spare = where(log2_atol > -np.inf, 1.0, zero)
        sums = _Sums(offset=offset, total=zero, excess=zero, spare=spare)
        for row in range(FIRST_MOMENT_ROW, len(out)):
            store(results, row * c.width, 0, zero)

        if c.pruned:
            sums = _add_tree(c, samples, group, sums, stop, pruning, stack)
        else:
            sums = _add_range(c, samples, group, sums, start, stop)

        store(results, OFFSET_ROW * c.width, 0, sums.offset)
        store(results, TOTAL_ROW * c.width, 0, sums.total)
        for row in range(len(out)):
            for lane in range(size):
                out[row, first + lane] = results[row * c.width + lane]


@inline
def _add_range(
    c: Value, samples: _Samples, group: _Group, sums: _Sums, start: int, stop: int
) -> _Sums:
    """Adds samples `start` to `stop`: plainly within a tile, and with compensation between them."""
    offset = sums.offset
    total = sums.total
    excess = sums.excess
    spare = sums.spare
    weight_stride = 1 if len(samples.weights) > 1 else 0
    left_out_at = len(group.panel) - c.width
    for tile in range(start, stop, CPU_TILE):
        end = min(tile + CPU_TILE, stop)
        leaves_out = False
        for lane in range(len(group.leave_out)):
            leaves_out |= tile <= group.leave_out[lane] < end
            group.panel[left_out_at + lane] = group.leave_out[lane] - tile  # exact in float32 too

        part = full(c.row, 0.0)
        for wanted in range(tile, end, c.rows):
            first = max(min(wanted, end - c.rows), 0)  # a ragged block backs up, and is masked
            v, factor = block_terms(c, samples, group.panel, group.slots, first)
            weight = column(c.block, samples.weights, first * weight_stride, weight_stride)
            if leaves_out or wanted + c.rows > end:
                in_tile = row_numbers(c.block) + (first - tile)
                masked = (in_tile < wanted - tile) | (in_tile >= end - tile)
                if leaves_out:
                    masked = masked | (in_tile == load(c.row, group.panel, left_out_at, 0))
                weight = where(masked, 0.0 if c.compact else -np.inf, weight)

            if not c.compact:
                exponent = weight - v
                # Overflow in a far pair can leave NaN, which `maximum` drops.
                peak = max_rows(maximum(exponent, -np.inf) if c.subtracts_first else exponent)
                if count(peak - offset > HEADROOM):
                    raised = maximum(floor(peak), offset)
                    shrink = exp2(c, offset - raised)
                    offset = raised
                    part *= shrink
                    total *= shrink
                    excess *= shrink
                    spare *= shrink
                    if c.derivatives:
                        for at in range(0, len(group.moments), c.width):
                            store(group.moments, at, 0, load(c.row, group.moments, at, 0) * shrink)
                weight = exp2(c, exponent - offset)

            if c.derivatives:
                _add_moments(c, samples, group, first, weight * factor)
                factor *= minimum(v, 1.0)  # the total then stands for their size, for skipping
            part += sum_rows(weight * factor)

        part -= excess
        new_total = total + part
        excess = (new_total - total) - part
        total = new_total
    return _Sums(offset=offset, total=total, excess=excess, spare=spare)


@inline
def _add_moments(c: Value, samples: _Samples, group: _Group, first: int, envelope: Value) -> None:
    """Adds the block from `first` on to each moment: the envelope times that moment's slots."""
    for moment in range(len(samples.moments)):
        if c.slotted:
            part = sum_rows(_times_slots(c, envelope, group.slots, samples.moments[moment]))
        elif samples.moments[moment, 0] > 0:
            d = len(samples.matrix)
            axis = samples.moments[moment, 0] - 1
            u = difference(c, samples.coordinates, group.panel, first, d, axis)
            part = dot_rows(envelope, u)
        else:
            part = sum_rows(envelope)
        at = moment * c.width
        store(group.moments, at, 0, load(c.row, group.moments, at, 0) + part)


@inline
def _times_slots(c: Value, product: Value, slots: Array, chosen: Array) -> Value:
    for slot in chosen:
        if slot != 0:  # which stands for 1
            product *= read_slot(c, slots, slot)
    return product


@inline
def _add_tree(
    c: Value, samples: _Samples, group: _Group, sums: _Sums, n: int, pruning: Pruning, stack: Array
) -> _Sums:
    """Walks the tree, near side first, skipping each node that fits every point's error budget."""
    first_leaf = len(pruning.nodes) // 2
    whitened_at = len(group.panel) - (len(samples.matrix) + 1) * c.width
    stack[0] = 1  # the root
    store(group.bounds, 0, 0, full(c.row, np.inf))
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth]
        bound = load(c.row, group.bounds, depth * c.width, 0)
        if c.compact:
            if not count(bound > 0.0):
                continue
        else:
            most = exp2(c, minimum(bound - sums.offset, LARGEST_BOUND_EXPONENT))
            budget = fma(abs(sums.total), pruning.rtol, sums.spare)
            if not count(most > maximum(budget * SKIP_SHARE, 0.0)):
                spare = sums.spare - most
                sums = _Sums(offset=sums.offset, total=sums.total, excess=sums.excess, spare=spare)
                continue

        if node >= first_leaf:
            start = (node - first_leaf) * pruning.leaf
            sums = _add_range(c, samples, group, sums, start, min(start + pruning.leaf, n))
            continue

        left = _node_bound(c, pruning.nodes, 2 * node, group.panel, whitened_at)
        right = _node_bound(c, pruning.nodes, 2 * node + 1, group.panel, whitened_at)
        near = 2 * node
        far = 2 * node + 1
        near_bound = left
        far_bound = right
        # The points whose sums could still grow by much vote on where to look first.
        # LLVM keeps this a branch, past which the CPU can speculate. A select is 5 to 10% slower.
        voting = maximum(left, right) > sums.offset
        if not c.compact and count(voting & (right > left)) > count(voting & (left > right)):
            near = 2 * node + 1
            far = 2 * node
            near_bound = right
            far_bound = left
        stack[depth] = far
        stack[depth + 1] = near
        store(group.bounds, depth * c.width, 0, far_bound)
        store(group.bounds, (depth + 1) * c.width, 0, near_bound)
        depth += 2
    return sums


@inline
def _node_bound(c: Value, nodes: Array, node: int, panel: Array, whitened_at: int) -> Value:
    """`height + slope * v` for each point, as `Pruning` describes."""
    d = c.d or nodes.shape[1] // 2 - 1
    v = full(c.row, 0.0)
    for axis in range(d):
        point = load(c.row, panel, whitened_at + axis * c.width, 0)
        below = nodes[node, axis] - point
        above = point - nodes[node, d + axis]
        gap = maximum(maximum(below, above), 0.0)
        if c.product and c.compact:
            v = maximum(v, gap)
        elif c.product and not c.squared:
            v += gap
        else:
            v = fma(gap, gap, v)
    if not (c.squared or c.product or c.compact):
        v = sqrt(v)
    slope = nodes[node, 2 * d]
    height = nodes[node, 2 * d + 1]
    return fma(v, slope, height)
