"""The loop behind `fastkde._methods.boxes.tree`: one box at a time, with samples in the lanes."""

import functools

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, compiled, inline
from fastkde._backends.cpu.lanes import (
    WIDE,
    Lanes,
    Value,
    fma,
    full,
    load,
    minimum,
    sqrt,
    sum_lanes,
    sum_rows,
    where,
)
from fastkde._backends.protocol import BOX_LEAF, BoxTree
from fastkde._util.arrays import Array

_WIDTH, _ROWS = 8, 8 if WIDE else 2


@functools.cache
def _constants(rooted: bool) -> Constants:
    return Constants(
        rooted=rooted, row=Lanes(numba.float64, _WIDTH), block=Lanes(numba.float64, _WIDTH, _ROWS)
    )


@inline
def _mass_below(c: Value, tail: Value, u: Value) -> Value:
    """By Clenshaw's recurrence."""
    r = minimum(abs(u), 1.0)
    twice = fma(sqrt(1.0 - r) if c.rooted else r, 4.0, -2.0)
    last, before = full(c.block, tail[len(tail) - 1]), full(c.block, 0.0)
    for k in range(len(tail) - 2, 0, -1):
        last, before = fma(twice, last, tail[k] - before), last
    beyond = fma(twice * 0.5, last, tail[0] - before)
    return where(u < 0.0, beyond, 1.0 - beyond)


@inline
def _clearance(c: Value, tree: Value, node: int, box: Value, axis: int, side: int) -> Value:
    """How far inside one face of the box the node's nearest and farthest samples are, and how far they reach."""
    nodes, _, radii, _ = tree
    d, inwards = len(radii), 1 - 2 * side
    nearest = inwards * (nodes[node, side * d + axis] - box[axis, side])
    farthest = inwards * (nodes[node, (1 - side) * d + axis] - box[axis, side])
    return nearest, farthest, nodes[node, 2 * d] * radii[axis]


@inline
def _leaf_mass(c: Value, tree: Value, node: int, box: Value) -> Value:
    nodes, leaves, radii, tail = tree
    d, leaf, total = len(radii), leaves[node - len(nodes) // 2], full(c.row, 0.0)
    for first in range(0, BOX_LEAF, _WIDTH * _ROWS):
        product = load(c.block, leaf, (d + 1) * BOX_LEAF + first, _WIDTH)
        for axis in range(d):
            inside = full(c.block, 1.0)
            for side in range(2):
                nearest, _, reach = _clearance(c, tree, node, box, axis, side)
                if nearest < reach:
                    offsets = box[axis, side] - load(c.block, leaf, axis * BOX_LEAF + first, _WIDTH)
                    narrowing = load(c.block, leaf, d * BOX_LEAF + first, _WIDTH)
                    inside -= _mass_below(
                        c, tail, offsets * ((1 - 2 * side) / radii[axis]) * narrowing
                    )
            product *= inside
        total += sum_rows(product)
    return total


def walk(c: Value, tree: Value, boxes: Array, stack: Array, out: Array) -> None:
    nodes, _, radii, _ = tree
    for i in range(len(boxes)):
        stack[0], depth, whole, parts = 1, 1, 0.0, full(c.row, 0.0)
        while depth:
            depth -= 1
            node, weight = stack[depth], nodes[stack[depth], 2 * len(radii) + 1]
            outside, crossed = weight == 0, False
            for axis in range(len(radii)):
                for side in range(2):
                    nearest, farthest, reach = _clearance(c, tree, node, boxes[i], axis, side)
                    outside |= farthest <= -reach
                    crossed |= nearest < reach
            if outside:
                continue
            if not crossed:
                whole += weight
            elif node >= len(nodes) // 2:
                parts += _leaf_mass(c, tree, node, boxes[i])
            else:
                stack[depth], stack[depth + 1] = 2 * node + 1, 2 * node
                depth += 2
        out[i] = whole + sum_lanes(parts)


def sum_boxes(tree: BoxTree, boxes: Array) -> Array:
    out = np.empty(len(boxes))
    compiled(walk, _constants(tree.rooted))(tree[:4], boxes, np.empty(64, np.int64), out)
    return out
