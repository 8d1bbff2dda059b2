"""The loop behind `fastkde._methods.boxes.tree`: one box at a time, with samples in the lanes.

A box's face on one axis has a `side`: 0 for the lower, and 1 for the upper.
"""

import functools

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, compiled, inline
from fastkde._backends.cpu.lanes import fma, full, load, minimum, sqrt, sum_lanes, sum_rows, where
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.records import BOX_LEAF, BoxTree
from fastkde._backends.cpu.registers import WIDE
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_WIDTH = tuning.BOX_LANES
_ROWS = tuning.WIDE_BOX_ROWS if WIDE else tuning.NARROW_BOX_ROWS
_DEEPEST = 64  # levels of a tree


def sum_boxes(tree: BoxTree, boxes: Array) -> Array:
    """The weighted mass in each of (m, d, 2) boxes."""
    masses = np.empty(len(boxes))
    stack = np.empty(_DEEPEST, np.int64)
    compiled(walk, _constants(tree.rooted))(tree, boxes, stack, masses)
    return masses


@functools.cache
def _constants(rooted: bool) -> Constants:
    row = Lanes(numba.float64, _WIDTH)
    return Constants(rooted=rooted, row=row, block=row.like(rows=_ROWS))


def walk(c: Value, tree: BoxTree, boxes: Array, stack: Array, masses: Array) -> None:
    """Counts a node's whole weight, or none of it, unless a face of the box cuts its kernels."""
    d = len(tree.radii)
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
            is_outside = weight == 0
            is_cut = False
            for axis in range(d):
                for side in range(2):
                    nearest, farthest, radius = _clearance(c, tree, node, box, axis, side)
                    is_outside |= farthest <= -radius
                    is_cut |= nearest < radius
            if is_outside:
                continue
            if not is_cut:
                whole += weight
            elif node >= first_leaf:
                partial += _leaf_mass(c, tree, node, box)
            else:
                stack[depth] = 2 * node + 1
                stack[depth + 1] = 2 * node
                depth += 2
        masses[i] = whole + sum_lanes(partial)


@inline
def _clearance(c: Value, tree: BoxTree, node: int, box: Array, axis: int, side: int) -> Value:
    """How far inside a face a node's nearest and farthest samples are, and their largest radius."""
    d = len(tree.radii)
    inwards = 1 - 2 * side
    nearest = inwards * (tree.nodes[node, side * d + axis] - box[axis, side])
    farthest = inwards * (tree.nodes[node, (1 - side) * d + axis] - box[axis, side])
    largest_scale = tree.nodes[node, 2 * d]
    return nearest, farthest, largest_scale * tree.radii[axis]


@inline
def _leaf_mass(c: Value, tree: BoxTree, node: int, box: Array) -> Value:
    """The sum of each sample's weight times its kernel's mass between the faces on every axis."""
    d = len(tree.radii)
    leaf = tree.leaves[node - len(tree.nodes) // 2]
    total = full(c.row, 0.0)
    for first in range(0, BOX_LEAF, _WIDTH * _ROWS):
        mass = load(c.block, leaf, (d + 1) * BOX_LEAF + first, _WIDTH)  # the weights, at first
        for axis in range(d):
            between = full(c.block, 1.0)
            for side in range(2):
                nearest, _, radius = _clearance(c, tree, node, box, axis, side)
                if nearest < radius:
                    samples = load(c.block, leaf, axis * BOX_LEAF + first, _WIDTH)
                    inverse_scales = load(c.block, leaf, d * BOX_LEAF + first, _WIDTH)
                    inwards = 1 - 2 * side
                    u = (box[axis, side] - samples) * (inwards / tree.radii[axis]) * inverse_scales
                    between -= _mass_below(c, tree.tail, u)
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
