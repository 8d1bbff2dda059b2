"""A compact polynomial kernel's sums, from whole nodes' moments and the pairs near its edge.

With a sample z and a point y measured from a node's centre, a factor's base is a dot product:

    1 - |y - z|^2 = (1 - |y|^2, y, 1) . (1, 2z, -|z|^2).

Call those entries the point's and the sample's *features*. A product of such bases is a sum of
monomials in the point's features, each times the same monomial in the sample's. A node's moments
are the weighted sums of the latter, with their multinomial coefficients.
"""

import collections
import functools
import itertools
import math
from typing import NamedTuple

import numba
import numpy as np
from llvmlite import ir

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.device import Cpu
from fastkde._backends.cpu.lanes import (
    column,
    count,
    fma,
    full,
    load,
    max_lanes,
    maximum,
    minimum,
    store,
    sum_lanes,
    sum_rows,
    where,
)
from fastkde._backends.cpu.lowering import INDEX, Argument, Call, Lanes, Value, primitive
from fastkde._backends.cpu.monomials import monomials_of, polynomial_of
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.tree_loops import CompactPolynomial, LeafTree, Moments
from fastkde._margins.backends import BLUR_PER_SLIP, MOMENT_ROUNDINGS, MOST_BLUR
from fastkde._tuning import tree as tuning
from fastkde._util.arrays import Array, slices

_EPS = float(np.finfo(np.float64).eps)
_BROOD = 4  # a node's grandchildren

# For each mask over a brood, its true lanes first.
_LANES_OF_MASKS = np.array(
    [sorted(range(_BROOD), key=lambda lane: not mask >> lane & 1) for mask in range(2**_BROOD)],
    np.float64,
)


@primitive(lambda mask: numba.int32)
def bits(call: Call, mask: Argument) -> Value:
    """The number whose binary digits are a row's lanes."""
    (vector,) = mask.rows()
    return call.builder.zext(call.builder.bitcast(vector, ir.IntType(mask.kind.width)), INDEX)


class _Scratch(NamedTuple):
    points: Array  # a row of lanes for each axis
    features: Array  # a row for each
    box: Array  # the points' lower corner, then their upper one
    cut: Array  # the nodes of one level that the support's edge may cut
    spare: Array  # those of the next
    inside: Array  # the nodes wholly inside the support


def node_moments(cpu: Cpu, polynomial: CompactPolynomial, tree: LeafTree) -> Moments:
    """See `CpuTreeLoops.node_moments`."""
    run = compiled(fill_moments, _constants(polynomial))
    moments = np.empty((len(tree.nodes), polynomial.moments))
    first_leaf = len(tree.nodes) // 2

    def fill(task: tuple[range, int]) -> None:
        nodes, size = task
        sums = aligned(polynomial.moments * tuning.MOMENT_GROUP)
        run(tree, nodes.start, nodes.stop, size, _scratch(polynomial, 0), sums, moments)

    tasks = []
    for level in range(first_leaf.bit_length()):
        nodes = range(2**level, 2 ** (level + 1))
        size = tuning.MOMENT_LEAF * (first_leaf >> level)
        per_task = math.ceil(tuning.MOMENT_TASK_SAMPLES / size)
        tasks += [(nodes[block], size) for block in slices(len(nodes), per_task)]
    list(cpu.map(fill, tasks))
    return Moments(moments, np.ascontiguousarray(tree.nodes[:, : 2 * polynomial.d].T))


def sum_moments(
    polynomial: CompactPolynomial, tree: LeafTree, moments: Moments, columns: Array, chosen: Array
) -> tuple[Array, Array]:
    """See `CpuTreeLoops.sum_moments`."""
    m = len(chosen)
    sums, bounds = np.empty((2, m + -m % tuning.MOMENT_GROUP))
    scratch = _scratch(polynomial, len(tree.nodes))
    run = compiled(sum_groups, _constants(polynomial))
    run(tree, moments, columns, chosen, scratch, sums, bounds)
    return sums[:m], bounds[:m]


def _scratch(polynomial: CompactPolynomial, nodes: int) -> _Scratch:
    features = polynomial.factors * (polynomial.axes + 2)
    return _Scratch(
        points=aligned(polynomial.d * tuning.MOMENT_GROUP),
        features=aligned(features * tuning.MOMENT_GROUP),
        box=np.empty(2 * polynomial.d),
        cut=np.empty(nodes + _BROOD),
        spare=np.empty(nodes + _BROOD),
        inside=np.empty(nodes + _BROOD),
    )


@functools.cache
def _constants(polynomial: CompactPolynomial) -> Constants:
    per_factor = polynomial.axes + 2
    choices = [
        itertools.combinations_with_replacement(range(first, first + per_factor), polynomial.power)
        for first in range(0, polynomial.factors * per_factor, per_factor)
    ]
    monomials = [sum(parts, ()) for parts in itertools.product(*choices)]
    orderings = math.factorial(polynomial.power) ** polynomial.factors
    coefficients = [
        orderings / math.prod(map(math.factorial, collections.Counter(monomial).values()))
        for monomial in monomials
    ]
    rows = tuning.WIDE_SHELL_ROWS if WIDE else tuning.NARROW_SHELL_ROWS
    return Constants(
        row=Lanes(numba.float64, tuning.MOMENT_GROUP),
        block=Lanes(numba.float64, tuning.MOMENT_GROUP, rows),
        feature_block=Lanes(numba.float64, tuning.MOMENT_GROUP, polynomial.factors * per_factor),
        moment_block=Lanes(numba.float64, tuning.MOMENT_GROUP, len(monomials)),
        brood=Lanes(numba.float64, _BROOD),
        width=tuning.MOMENT_GROUP,
        rows=rows,
        axes=polynomial.axes,
        degree=polynomial.power * polynomial.factors,
        is_uniform=polynomial.power == 0,
        monomials=tuple(monomials),
        coefficients=tuple(coefficients),
        **polynomial._asdict(),
    )


@inline
def _fill_features(
    c: Value,
    nodes: Array,
    node: int,
    rows: Array,
    start: int,
    stride: int,
    of_samples: bool,
    out: Array,
) -> None:
    """For a vector of samples or of points, whose axes lie `stride` apart."""
    ones = full(c.row, 1.0)
    for factor in range(c.factors):
        first = factor * (c.axes + 2)
        squares = full(c.row, 0.0)
        for k in range(c.axes):
            axis = factor * c.axes + k
            centre = (nodes[node, axis] + nodes[node, c.d + axis]) / 2
            offsets = load(c.row, rows, start + axis * stride, 0) - centre
            squares = fma(offsets, offsets, squares)
            store(out, (first + 1 + k) * c.width, 0, 2.0 * offsets if of_samples else offsets)
        store(out, first * c.width, 0, ones if of_samples else 1.0 - squares)
        store(out, (first + c.axes + 1) * c.width, 0, 0.0 - squares if of_samples else ones)


def fill_moments(
    c: Value,
    tree: LeafTree,
    first: int,
    stop: int,
    size: int,
    scratch: _Scratch,
    sums: Array,
    out: Array,
) -> None:
    """For some nodes of the level at which each has `size` samples."""
    n = len(tree.weights)
    first_of_level = len(tree.nodes) // 2 * tuning.MOMENT_LEAF // size
    for node in range(first, stop):
        widest = 0.0
        for axis in range(c.d):
            widest = max(widest, abs(tree.nodes[node, c.d + axis] - tree.nodes[node, axis]))
        if widest > 2:
            continue
        sums[:] = 0.0
        start = (node - first_of_level) * size
        for at in range(start, min(start + size, n), c.width):
            _fill_features(c, tree.nodes, node, tree.columns, at, n, True, scratch.features)
            weights = load(c.row, tree.weights, at, 0)
            features = load(c.feature_block, scratch.features, 0, c.width)
            earlier = load(c.moment_block, sums, 0, c.width)
            store(sums, 0, c.width, fma(monomials_of(c, features), weights, earlier))
        for number in range(len(c.coefficients)):
            total = sum_lanes(load(c.row, sums, number * c.width, 0))
            out[node, number] = c.coefficients[number] * total


def sum_groups(
    c: Value,
    tree: LeafTree,
    moments: Moments,
    columns: Array,
    chosen: Array,
    scratch: _Scratch,
    sums: Array,
    bounds: Array,
) -> None:
    """Fills `sums` and `bounds`, which have room for whole groups.

    Rounding moves a pair's 1 - r^2 by less than the group's *blur*. The pairs near the edge are
    summed with the support widened by that much, so a sum that is 0 is exact.
    """
    for first in range(0, len(chosen), c.width):
        from_centre = 1.0  # at least that of any sample within reach
        for axis in range(c.d):
            for lane in range(c.width):
                point = chosen[min(first + lane, len(chosen) - 1)]  # spare lanes repeat the last
                scratch.points[axis * c.width + lane] = columns[axis, point]
            along = load(c.row, scratch.points, axis * c.width, 0)
            scratch.box[axis] = -max_lanes(0.0 - along)
            scratch.box[c.d + axis] = max_lanes(along)
            from_centre += max_lanes(abs(along)) + 1
        blur = BLUR_PER_SLIP * tree.slip * from_centre
        if blur > MOST_BLUR:
            sums[first : first + c.width] = 0.0
            bounds[first : first + c.width] = np.inf
            continue

        leaves, inside, additions = _sort_nodes(c, moments.corners, blur, scratch)
        near_edge, in_doubt, edge_weight = _sum_leaves(c, tree, leaves, blur, scratch.points)
        within, inside_weight = _sum_nodes(c, tree.nodes, moments.sums, inside, scratch)

        # Each of a term's `degree` bases is off by up to twice the blur. The sizes of a base's
        # parts add up to at most 2, so a node's monomials cancel by at most 2^degree.
        per_weight = 2 * blur * c.degree * (1 + 2 * blur) ** c.degree
        rounding = _EPS * (additions + len(c.coefficients) + MOMENT_ROUNDINGS * (c.degree + 1))
        from_edge = where(near_edge > 0.0, edge_weight * per_weight + in_doubt, 0.0)
        from_inside = inside_weight * (per_weight + rounding * 2.0**c.degree)
        store(sums, first, 0, near_edge + within)
        store(bounds, first, 0, fma(near_edge, 2 * rounding, from_edge + from_inside))


@inline
def _sort_nodes(c: Value, corners: Array, blur: float, scratch: _Scratch) -> Value:
    """The leaves that the edge may cut, the nodes inside, and a bound on any run of additions.

    It goes down two levels at a time, with a node's four grandchildren in the lanes.
    """
    cut = scratch.cut
    spare = scratch.spare
    leaves_in_node = corners.shape[1] // 2
    cut[0] = 1  # the root
    length = 1
    if round(math.log2(leaves_in_node)) % 2:
        cut[0] = 2
        cut[1] = 3
        length = 2
        leaves_in_node //= 2

    inside = 0
    leaves_inside = 0
    while leaves_in_node > 1:
        leaves_in_node //= _BROOD
        earlier = inside
        kept = 0
        for node in cut[:length]:
            first = _BROOD * int(node)
            nearest, farthest = _squared_distances(c, corners, first, scratch.box)
            kept = _listed(c, spare, kept, first, (nearest < 1 + blur) & (farthest >= 1 - blur))
            inside = _listed(c, scratch.inside, inside, first, farthest < 1 - blur)
        leaves_inside += (inside - earlier) * leaves_in_node
        cut, spare = spare, cut
        length = kept
    additions = tuning.MOMENT_LEAF * (leaves_inside / c.width + length / c.rows)
    return cut[:length], scratch.inside[:inside], additions


@inline
def _listed(c: Value, nodes: Array, length: int, first: int, mask: Value) -> int:
    """Appends the chosen nodes of a brood, with no branch to mispredict. Returns the new length."""
    store(nodes, length, 0, load(c.brood, _LANES_OF_MASKS, _BROOD * bits(mask), 0) + first)
    return length + count(mask)


@inline
def _squared_distances(c: Value, corners: Array, first: int, box: Array) -> tuple[Value, Value]:
    """The least and the greatest from the points' box to a brood's, in the worst factor."""
    nearest = full(c.brood, 0.0)
    farthest = full(c.brood, 0.0)
    for axis in range(c.d):
        lower = load(c.brood, corners, axis * corners.shape[1] + first, 0)
        upper = load(c.brood, corners, (c.d + axis) * corners.shape[1] + first, 0)
        gap = maximum(maximum(lower - box[c.d + axis], box[axis] - upper), 0.0)
        span = maximum(upper - box[axis], box[c.d + axis] - lower)
        if c.factors == 1:
            nearest = fma(gap, gap, nearest)
            farthest = fma(span, span, farthest)
        else:
            nearest = maximum(gap * gap, nearest)
            farthest = maximum(span * span, farthest)
    return nearest, farthest


@inline
def _sum_leaves(c: Value, tree: LeafTree, leaves: Array, blur: float, points: Array) -> Value:
    """The sums pair by pair, the weight that is too near a jump to place, and the leaves' own."""
    n = len(tree.weights)
    totals = full(c.block, 0.0)
    certain = full(c.block, 0.0)
    weight = 0.0
    for listed in leaves:
        leaf = int(listed)
        weight += tree.nodes[leaf, -1]
        start = (leaf - len(tree.nodes) // 2) * tuning.MOMENT_LEAF
        for first in range(start, start + tuning.MOMENT_LEAF, c.rows):
            bases = full(c.block, 1.0)
            for factor in range(c.factors):
                base = full(c.block, -1 - blur)
                for axis in range(factor * c.axes, (factor + 1) * c.axes):
                    samples = column(c.block, tree.columns, axis * n + first, 1)
                    offsets = samples - load(c.row, points, axis * c.width, 0)
                    base = fma(offsets, offsets, base)
                if c.is_uniform:
                    bases = base if factor == 0 else maximum(bases, base)
                else:
                    bases *= minimum(base, 0.0)

            # The bases are negated, which spares an operation on each pair.
            weights = column(c.block, tree.weights, first, 1)
            if c.is_uniform:
                totals = where(bases < 0.0, totals + weights, totals)
                certain = where(bases < -2 * blur, certain + weights, certain)
            else:
                for _ in range(c.power - 1):
                    weights *= bases
                totals = fma(weights, bases, totals)
    in_doubt = sum_rows(totals - certain) if c.is_uniform else full(c.row, 0.0)
    return abs(sum_rows(totals)), in_doubt, weight


@inline
def _sum_nodes(c: Value, nodes: Array, moments: Array, inside: Array, scratch: _Scratch) -> Value:
    """The sums from the moments, and the nodes' weight."""
    totals = full(c.row, 0.0)
    weight = 0.0
    for listed in inside:
        node = int(listed)
        weight += nodes[node, -1]
        _fill_features(c, nodes, node, scratch.points, 0, c.width, False, scratch.features)
        features = load(c.feature_block, scratch.features, 0, c.width)
        totals += polynomial_of(c, features, column(c.moment_block, moments[node], 0, 1))
    return totals, weight
