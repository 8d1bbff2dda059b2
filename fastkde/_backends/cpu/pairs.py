"""The direct sum: a group of points in the lanes, against a range of samples or a tree of them."""

import functools
import math

import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.far_tiles import add_far_leaf, far_constants, leaves_out, look_at_leaf
from fastkde._backends.cpu.lanes import (
    count,
    floor,
    fma,
    full,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.ranges import Group, Samples, Sums, add_range, close_moments
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.terms import exp2, needs_slots, term_constants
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
from fastkde._margins.backends import LARGEST_BOUND_EXPONENT, SAMPLES_PER_RUN, SKIP_SHARE
from fastkde._model.logsum import LogSum
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_DEEPEST = 40  # levels of a tree


def sum_pairs(sources: Sources, targets: Targets, span: slice, pruning: Pruning | None) -> LogSum:
    """See `Backend.sum_pairs`."""
    loop = sources.loop
    m, columns = targets.coordinates.shape
    constants = _constants(loop, pruning is not None)
    samples = Samples(
        coordinates=sources.coordinates,
        weights=sources.weights,
        inverse_scales=sources.inverse_scales,
        matrix=sources.matrix,
        polynomials=sources.polynomials,
        moments=sources.moments,
        values=sources.values,
    )
    out = np.empty((FIRST_MOMENT_ROW, m))
    moments = np.empty((m, loop.moment_count))
    group = _empty_group(loop, constants, columns)
    row = aligned(constants.values["width"], loop.dtype)
    stack = np.empty(_DEEPEST, np.int64)

    run = compiled(sum_groups, constants)
    run(samples, span.start, span.stop, targets, pruning, group, row, stack, out, moments)

    scale = out[OFFSET_ROW] * math.log(2)
    if targets.log_per_norm:
        scale += targets.log_per_norm * squared_norms(targets.coordinates)
    if loop.moment_count:
        return LogSum(scale[:, None], moments)
    return LogSum(scale, out[TOTAL_ROW])


def _empty_group(loop: PairLoopSpec, constants: Constants, columns: int) -> Group:
    """For points with this many columns. Its arrays lie in one piece of memory, in this order."""
    slots = 1 + (loop.d + 1) * (max(loop.derivatives) + 1) if needs_slots(loop) else 0
    rows = {
        "moments": loop.moment_count,
        "earlier_moments": loop.moment_count if loop.compensates_moments else 0,
        "terms": SAMPLES_PER_RUN if loop.second_product else 0,
        "panel": columns + 1,
        "slots": slots * constants.values["rows"],
        "bounds": _DEEPEST,
        "far_panel": loop.d if loop.far_tiles else 0,
        "far_moments": loop.value_columns if loop.far_tiles else 0,
    }
    width = constants.values["width"]
    memory = aligned(sum(rows.values()) * width, loop.dtype)
    arrays = {}
    start = 0
    for name, length in rows.items():
        arrays[name] = memory[start : start + length * width]
        start += length * width
    scaled_rows = rows["moments"] + rows["earlier_moments"] + rows["terms"]
    return Group(scaled=memory[: scaled_rows * width], **arrays)


@functools.cache
def _constants(loop: PairLoopSpec, pruned: bool) -> Constants:
    if loop.expanded:
        row_bytes = tuning.DOT_PRODUCT_GROUP_BYTES if WIDE else tuning.GROUP_BYTES
        rows = tuning.WIDE_DOT_PRODUCT_ROWS if WIDE else tuning.NARROW_DOT_PRODUCT_ROWS
    elif loop.far_tiles and WIDE:
        row_bytes = tuning.FAR_GROUP_BYTES
        rows = tuning.WIDE_DIFFERENCE_ROWS * tuning.GROUP_BYTES // row_bytes
    else:
        row_bytes = tuning.GROUP_BYTES
        rows = tuning.WIDE_DIFFERENCE_ROWS if WIDE else tuning.NARROW_DIFFERENCE_ROWS

    # A compilation for each d is worth its wait only for the usual job.
    has_options = loop.derivatives or loop.subtracts_first or loop.adaptive
    is_usual = loop.kernel.is_gaussian and not has_options
    d = loop.d if is_usual and loop.d <= tuning.MOST_COMPILED_AXES else 0
    width = row_bytes // loop.dtype.itemsize
    constants = term_constants(loop, width=width, rows=rows, d=d, pruned=pruned)
    return Constants(**constants.values, **far_constants(loop, width))


def sum_groups(
    c: Value,
    samples: Samples,
    start: int,
    stop: int,
    targets: Targets,
    pruning: Value,
    group: Group,
    row: Array,
    stack: Array,
    out: Array,
    moments: Array,
) -> None:
    """Fills a column of `out` and a row of `moments` for each point.

    `pruning` is None unless `c.pruned`. `group`, `row` and `stack` are scratch space.
    """
    points = targets.coordinates
    zero = full(c.row, 0.0)
    for first in range(0, len(points), c.width):
        size = min(c.width, len(points) - first)
        for lane in range(c.width):
            point = first + min(lane, size - 1)  # spare lanes repeat the last point
            row[lane] = targets.log2_atol[point] if c.pruned else -np.inf
            for k in range(points.shape[1]):
                group.panel[k * c.width + lane] = points[point, k]
        for at in range(0, len(group.scaled), c.width):
            store(group.scaled, at, 0, zero)
        leave_out = targets.leave_out[first : first + size]

        # The offset starts just below the absolute tolerance, which is then at least one unit.
        log2_atol = load(c.row, row, 0, 0)
        offset = zero if c.compact else maximum(floor(log2_atol), c.no_offset)
        spare = where(log2_atol > -np.inf, 1.0, zero)
        sums = Sums(offset=offset, total=zero, excess=zero, spare=spare)
        if c.pruned:
            sums = _add_tree(c, samples, group, leave_out, sums, stop, pruning, stack)
        else:
            sums = add_range(c, samples, group, leave_out, sums, start, stop)
        if c.far_tiles and c.has_values:
            close_moments(c, group)  # which far leaves do not

        store(row, 0, 0, sums.offset)
        for lane in range(size):
            out[OFFSET_ROW, first + lane] = row[lane]
        store(row, 0, 0, sums.total)
        for lane in range(size):
            out[TOTAL_ROW, first + lane] = row[lane]
        found = group.earlier_moments if c.compensates_moments else group.moments
        for lane in range(size):
            for moment in range(moments.shape[1]):
                moments[first + lane, moment] = found[moment * c.width + lane]


@inline
def _add_tree(
    c: Value,
    samples: Samples,
    group: Group,
    leave_out: Array,
    sums: Sums,
    n: int,
    pruning: Pruning,
    stack: Array,
) -> Sums:
    """Walks the tree, near side first, skipping each node that fits every point's error budget."""
    first_leaf = len(pruning.nodes) // 2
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
                sums = Sums(offset=sums.offset, total=sums.total, excess=sums.excess, spare=spare)
                continue

        if node >= first_leaf:
            start = (node - first_leaf) * pruning.leaf
            stop = min(start + pruning.leaf, n)
            if c.far_tiles:
                leaf = look_at_leaf(c, pruning.nodes, node, group, most, budget)
                if leaf.is_far and not leaves_out(c, leave_out, start, stop):
                    fits, sums = add_far_leaf(
                        c, pruning.far_samples, group, leaf, sums, start, stop
                    )
                    if fits:
                        continue
            sums = add_range(c, samples, group, leave_out, sums, start, stop)
            continue

        _push_children(c, pruning.nodes, node, group, sums.offset, stack, depth)
        depth += 2
    return sums


@inline
def _push_children(
    c: Value, nodes: Array, node: int, group: Group, offset: Value, stack: Array, depth: int
) -> None:
    """Puts them and their bounds on the stack, with the nearer on top."""
    whitened_at = len(group.panel) - nodes.shape[1] // 2 * c.width  # d rows, and one more
    left = _node_bound(c, nodes, 2 * node, group.panel, whitened_at)
    right = _node_bound(c, nodes, 2 * node + 1, group.panel, whitened_at)
    near = 2 * node
    far = 2 * node + 1
    near_bound = left
    far_bound = right
    # The points whose sums could still grow by much vote on where to look first.
    # LLVM keeps this a branch, past which the CPU can speculate. A select is 5 to 10% slower.
    voting = maximum(left, right) > offset
    if not c.compact and count(voting & (right > left)) > count(voting & (left > right)):
        near = 2 * node + 1
        far = 2 * node
        near_bound = right
        far_bound = left
    stack[depth] = far
    stack[depth + 1] = near
    store(group.bounds, depth * c.width, 0, far_bound)
    store(group.bounds, (depth + 1) * c.width, 0, near_bound)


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
