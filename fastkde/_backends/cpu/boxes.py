"""The loop behind `fastkde._methods.boxes.tree`: one box at a time, with samples in the lanes.

A box's face on one axis has a `side`: 0 for the lower, and 1 for the upper. Two faces on different
axes meet in an edge. Lengths are in widths of the kernels.
"""

import functools
import math

import numba
import numpy as np

from fastkde._backends.cpu.box_loops import SQUARINGS, BoxTree, Decay, Edges
from fastkde._backends.cpu.compiler import Constants, compiled, inline
from fastkde._backends.cpu.lanes import (
    count,
    fma,
    full,
    load,
    max_rows,
    maximum,
    minimum,
    sqrt,
    sum_lanes,
    sum_rows,
    where,
)
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_WIDTH = tuning.BOX_LANES
_ROWS = tuning.WIDE_BOX_ROWS if WIDE else tuning.NARROW_BOX_ROWS
_EDGES = ((0, 0), (0, 1), (1, 0), (1, 1))  # the sides of the faces that meet in each
_DEEPEST = 64  # levels of a tree


def sum_boxes(tree: BoxTree, edges: Edges | None, boxes: Array) -> Array:
    masses = np.empty(len(boxes))
    stack = np.empty(_DEEPEST, np.int64)
    constants = _constants(tree.rooted, correlated=edges is not None)
    compiled(walk, constants)(tree, edges, boxes, stack, masses)
    return masses


@functools.cache
def _constants(rooted: bool, correlated: bool) -> Constants:
    row = Lanes(numba.float64, _WIDTH)
    return Constants(rooted=rooted, correlated=correlated, row=row, block=row.like(rows=_ROWS))


def walk(c: Value, tree: BoxTree, edges: Edges, boxes: Array, stack: Array, masses: Array) -> None:
    """Counts a node's whole weight, or none of it, unless a face of the box cuts its kernels."""
    d = len(tree.inverse_widths)
    first_leaf = len(tree.nodes) // 2
    for i in range(len(boxes)):
        box = boxes[i]
        whole = 0.0
        partial = full(c.row, 0.0)
        stack[0] = 1  # the root
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            weight = tree.nodes[node, 2 * d + 1]
            radius = tree.radius * tree.nodes[node, 2 * d]
            is_outside = weight == 0
            is_cut = False
            for axis in range(d):
                for side in range(2):
                    nearest, farthest = _clearance(c, tree, node, box, axis, side)
                    is_outside |= farthest <= -radius
                    is_cut |= nearest < radius
            if is_outside:
                continue
            if not is_cut:
                whole += weight
            elif node >= first_leaf:
                partial += _leaf_mass(c, tree, node, box)
                if c.correlated:
                    partial += _leaf_edges(c, tree, edges, node, box)
            else:
                stack[depth] = 2 * node + 1
                stack[depth + 1] = 2 * node
                depth += 2
        masses[i] = whole + sum_lanes(partial)


@inline
def _clearance(c: Value, tree: BoxTree, node: int, box: Array, axis: int, side: int) -> Value:
    """How far inside a face a node's nearest and farthest samples are, at a local scale of 1."""
    d = len(tree.inverse_widths)
    inwards = (1 - 2 * side) * tree.inverse_widths[axis]
    nearest = tree.nodes[node, side * d + axis] - box[axis, side] - box[axis, 2 + side]
    farthest = tree.nodes[node, (1 - side) * d + axis] - box[axis, side] - box[axis, 2 + side]
    return inwards * nearest, inwards * farthest


@inline
def _row(c: Value, tree: BoxTree, node: int, row: int, first: int) -> Value:
    """A block of one of a leaf's rows."""
    leaf = tree.leaves[node - len(tree.nodes) // 2]
    return load(c.block, leaf, row * leaf.shape[1] + first, _WIDTH)


@inline
def _offsets(
    c: Value, tree: BoxTree, node: int, first: int, box: Array, axis: int, side: int
) -> Value:
    """From a block of a leaf's samples to a face, each in its own kernel's width."""
    d = len(tree.inverse_widths)
    offsets = box[axis, side] - _row(c, tree, node, axis, first) + box[axis, 2 + side]
    if tree.leaves.shape[1] > d + 2:
        offsets -= _row(c, tree, node, d + 2 + axis, first)
    return offsets * tree.inverse_widths[axis] * _row(c, tree, node, d, first)


# Independent axes


@inline
def _leaf_mass(c: Value, tree: BoxTree, node: int, box: Array) -> Value:
    """The sum of each sample's weight times its kernel's mass between the faces on every axis."""
    d = len(tree.inverse_widths)
    radius = tree.radius * tree.nodes[node, 2 * d]
    total = full(c.row, 0.0)
    for first in range(0, tree.leaves.shape[2], _WIDTH * _ROWS):
        mass = _row(c, tree, node, d + 1, first)  # the weights, at first
        for axis in range(d):
            between = full(c.block, 1.0)
            for side in range(2):
                nearest, _ = _clearance(c, tree, node, box, axis, side)
                if nearest < radius:
                    offsets = _offsets(c, tree, node, first, box, axis, side)
                    inwards = 1 - 2 * side
                    between -= _mass_below(c, tree.tail, offsets * (inwards / tree.radius))
            mass *= between
        total += sum_rows(mass)
    return total


@inline
def _mass_below(c: Value, tail: Array, u: Value) -> Value:
    """A kernel's distribution function at u radii, by Clenshaw's recurrence for `BoxTree.tail`."""
    r = minimum(abs(u), 1.0)
    twice_argument = fma(sqrt(1.0 - r) if c.rooted else r, 4.0, -2.0)  # 2 (2x - 1)
    latest = full(c.block, tail[len(tail) - 1])
    earlier = full(c.block, 0.0)
    for k in range(len(tail) - 2, 0, -1):
        following = fma(twice_argument, latest, tail[k] - earlier)
        earlier = latest
        latest = following
    beyond = fma(twice_argument * 0.5, latest, tail[0] - earlier)
    return where(u < 0.0, beyond, 1.0 - beyond)


# What correlations add


@inline
def _leaf_edges(c: Value, tree: BoxTree, edges: Edges, node: int, box: Array) -> Value:
    """The weighted sum of the terms of each edge that the leaf's kernels reach."""
    d = len(tree.inverse_widths)
    # An exponent is at least half the square of the offset from either face.
    reach = math.sqrt(-2 * edges.exponential.end) * tree.nodes[node, 2 * d]
    total = full(c.row, 0.0)
    for term in range(len(edges.axes)):
        i, j, _ = edges.axes[term]
        for side_i, side_j in _EDGES:
            nearest_i, farthest_i = _clearance(c, tree, node, box, i, side_i)
            nearest_j, farthest_j = _clearance(c, tree, node, box, j, side_j)
            if max(nearest_i, nearest_j, -farthest_i, -farthest_j) >= reach:
                continue
            sign = 1.0 if side_i == side_j else -1.0
            for first in range(0, tree.leaves.shape[2], _WIDTH * _ROWS):
                x = _offsets(c, tree, node, first, box, i, side_i)
                y = _offsets(c, tree, node, first, box, j, side_j)
                terms = _edge_term(c, tree, edges, term, node, first, box, x + y, x - y)
                total += sum_rows(terms * _row(c, tree, node, d + 1, first)) * sign
    return total


@inline
def _edge_term(
    c: Value,
    tree: BoxTree,
    edges: Edges,
    term: int,
    node: int,
    first: int,
    box: Array,
    sums: Value,
    gaps: Value,
) -> Value:
    """An `EdgeTerm` of a block of samples, at the edge's upper end less at its lower."""
    third = edges.axes[term, 2]
    has_third = len(tree.inverse_widths) > 2
    is_open_below = box[third, 0] == -np.inf
    lower = _offsets(c, tree, node, first, box, third, 0)
    upper = _offsets(c, tree, node, first, box, third, 1)

    total = full(c.block, 0.0)
    for k in range(edges.starts[term], edges.starts[term + 1]):
        weight, sum_rate, gap_rate, on_third, on_sum, on_gap = edges.nodes[k]
        exponents = fma(sums * sums, -sum_rate, gaps * gaps * -gap_rate)
        exponents = maximum(exponents, edges.exponential.end)
        if _has_ended(c, edges.exponential, exponents):
            continue
        density = _decay(c, edges.exponential, exponents)
        if edges.is_conditional[term]:
            shift = fma(sums, on_sum, gaps * on_gap)
            between = _normal_cdf(c, edges.normal_tail, fma(upper, on_third, shift))
            if not is_open_below:
                between -= _normal_cdf(c, edges.normal_tail, fma(lower, on_third, shift))
            density *= between
        total = fma(density, weight, total)

    if has_third and not edges.is_conditional[term]:
        below_upper = _normal_cdf(c, edges.normal_tail, upper)
        total *= below_upper - _normal_cdf(c, edges.normal_tail, lower)
    return total


@inline
def _normal_cdf(c: Value, tail: Decay, u: Value) -> Value:
    x = maximum(0.0 - abs(u), tail.end)
    beyond = full(c.block, 0.0) if _has_ended(c, tail, x) else _decay(c, tail, x)
    return where(u < 0.0, beyond, 1.0 - beyond)


@inline
def _has_ended(c: Value, decay: Decay, x: Value) -> Value:
    """In every lane."""
    return count(max_rows(x) > decay.end) == 0


@inline
def _decay(c: Value, decay: Decay, x: Value) -> Value:
    """For x from its end to 0."""
    degree = len(decay.coefficients) - 1
    value = fma(x, decay.coefficients[degree], decay.coefficients[degree - 1])
    for k in range(degree - 2, -1, -1):
        value = fma(value, x, decay.coefficients[k])
    for _ in range(SQUARINGS):
        value *= value
    return value
