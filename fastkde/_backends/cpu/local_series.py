"""The Gaussian's sum over a cell of points, as one Taylor series with a bound on its error.

Let a point lie at y from the middle of its cell's box, and a sample at x. For any centre m,

    exp(-|x - y|^2 / 2) = exp(m.y - |y|^2 / 2) * t * exp(z.y),   t = exp(-|x|^2 / 2), z = x - m.

The first factor is the point's own. The centre is put among the samples whose t is largest, so z is
small for all that matter, however far away they are. Along an axis on which the box has the
half-width h, let u = h z. Cutting that axis's series of exp(z y) after p terms changes a sample's
part by at most its *ceiling*, t exp(|u_1| + |u_2|), times |u|^p / p!.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    fma,
    full,
    load,
    max_lanes,
    maximum,
    minimum,
    row_numbers,
    store,
    sum_lanes,
    where,
)
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.terms import exp2, term_constants
from fastkde._backends.cpu.tree_loops import Cells, LeafTree
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._margins.backends import SERIES_ROUNDINGS, SLIPS_PER_EXPONENT
from fastkde._model.logsum import LogSum
from fastkde._tuning import tree as tuning
from fastkde._util.arrays import Array

_DEEPEST = 64  # levels of a tree
_EPS = float(np.finfo(np.float64).eps)
_LOG_2 = math.log(2)
_LEAF = tuning.SERIES_LEAF
_TERMS = tuning.MOST_SERIES_TERMS


class _Cell(NamedTuple):
    """The cell that is being summed, and its scratch space. The first four have d entries."""

    middle: Array
    halves: Array  # of its box's sides
    centre: Array  # from the middle
    terms: Array  # the most that any leaf has needed, in its two entries
    leaf_terms: Array
    stack: Array
    stack_bounds: Array
    offsets: Array  # u: a row for each axis, with an entry for each of a leaf's samples
    ceilings: Array
    powers: Array  # `_TERMS` such rows for each of two axes. The first axis's include t.
    sums: Array  # lanes for each pair of powers
    coefficients: Array
    places: Array  # of some points, from -1 to 1 across the box


class _Series(NamedTuple):
    log_unit: float  # of its coefficients, and of the next
    bound: float


def sum_series(loop: PairLoopSpec, tree: LeafTree, cells: Cells, rtol: float, out: LogSum) -> Array:
    """See `CpuTreeLoops.sum_series`."""
    d = loop.d
    cell = _Cell(
        middle=np.empty(d),
        halves=np.empty(d),
        centre=np.empty(d),
        terms=np.ones(2, np.int64),
        leaf_terms=np.ones(2, np.int64),
        stack=np.empty(_DEEPEST, np.int64),
        stack_bounds=np.empty(_DEEPEST),
        offsets=aligned(d * _LEAF),
        ceilings=aligned(_LEAF),
        powers=aligned(2 * _TERMS * _LEAF),
        sums=aligned(_TERMS**2 * tuning.SERIES_LANES),
        coefficients=np.empty((_TERMS, _TERMS)),
        places=aligned(2 * tuning.SERIES_LANES * tuning.SERIES_ROWS),
    )
    cell.powers[_TERMS * _LEAF :][:_LEAF] = 1
    failed = np.empty(cells.starts[-1] - cells.starts[0], np.int64)
    run = compiled(sum_cells, _constants(loop))
    return failed[: run(tree, cells, rtol, cell, out.scale, out.total, failed)].copy()


@functools.cache
def _constants(loop: PairLoopSpec) -> Constants:
    width = tuning.SERIES_LANES
    constants = term_constants(loop, width=width, rows=tuning.SERIES_ROWS, d=loop.d, pruned=True)
    reciprocals = tuple(1 / math.factorial(power) for power in range(_TERMS + 1))
    return Constants(**constants.values, reciprocal_factorials=reciprocals)


def sum_cells(
    c: Value,
    tree: LeafTree,
    cells: Cells,
    rtol: float,
    cell: _Cell,
    scales: Array,
    totals: Array,
    failed: Array,
) -> int:
    """Returns how many points it has listed in `failed`."""
    failures = 0
    for number in range(len(cells.starts) - 1):
        members = cells.order[cells.starts[number] : cells.starts[number + 1]]
        series = _Series(0.0, np.inf)
        if _place_box(c, cells.columns, members, cell):
            log_unit = _place_centre(c, tree, cell)
            series = _Series(log_unit, _add_tree(c, tree, cell, log_unit, rtol))
        _read(c, cells.columns, members, cell, series.log_unit, scales, totals)
        for point in members:
            if not series.bound < rtol * totals[point]:
                failed[failures] = point
                failures += 1
    return failures


@inline
def _place_box(c: Value, columns: Array, members: Array, cell: _Cell) -> bool:
    """Returns whether the points lie as close together as a cell's should."""
    is_small = True
    for axis in range(c.d):
        lower = np.inf
        upper = -np.inf
        for point in members:
            lower = min(lower, columns[axis, point])
            upper = max(upper, columns[axis, point])
        middle = (lower + upper) / 2
        cell.middle[axis] = middle
        cell.halves[axis] = max(upper - middle, middle - lower, _EPS)
        cell.centre[axis] = 0.0
        is_small &= cell.halves[axis] <= tuning.CELL_SIDE
    return is_small


@inline
def _log_ceiling(c: Value, nodes: Array, node: int, cell: _Cell, reach: float) -> float:
    """The most that a node's ceilings can add up to, for a box `reach` times the cell's."""
    bound = nodes[node, -1] * _LOG_2
    for axis in range(c.d):
        lower = nodes[node, axis] - cell.middle[axis]
        upper = nodes[node, c.d + axis] - cell.middle[axis]
        half = reach * cell.halves[axis]
        centre = cell.centre[axis]
        above = min(max(half, lower), upper)
        below = min(max(-half, lower), upper)
        on_one_side = (above - centre) * half - above * above / 2
        bound += max(on_one_side, (centre - below) * half - below * below / 2)
    return bound


@inline
def _push_children(c: Value, nodes: Array, node: int, cell: _Cell, reach: float, depth: int) -> int:
    """With the greater bound on top. Returns the stack's new depth."""
    left = _log_ceiling(c, nodes, 2 * node, cell, reach)
    right = _log_ceiling(c, nodes, 2 * node + 1, cell, reach)
    greater = 2 * node if left >= right else 2 * node + 1
    cell.stack[depth] = greater ^ 1
    cell.stack[depth + 1] = greater
    cell.stack_bounds[depth] = min(left, right)
    cell.stack_bounds[depth + 1] = max(left, right)
    return depth + 2


@inline
def _log_terms(c: Value, tree: LeafTree, first: int, cell: _Cell) -> Value:
    """Log t, with the weights, for a vector of samples."""
    squares = full(c.row, 0.0)
    for axis in range(c.d):
        x = load(c.row, tree.columns, axis * len(tree.weights) + first, 0) - cell.middle[axis]
        squares = fma(x, x, squares)
    return fma(squares, -0.5, load(c.row, tree.weights, first, 0) * _LOG_2)


@inline
def _place_centre(c: Value, tree: LeafTree, cell: _Cell) -> float:
    """At the mean of the near leaves' best samples, weighted by t. Returns the greatest log t.

    A poor centre fails the certificate, so nothing here need be exact.
    """
    first_leaf = len(tree.nodes) // 2
    greatest = -np.inf
    mass = 0.0
    cell.stack[0] = 1  # the root
    cell.stack_bounds[0] = np.inf
    depth = 1
    while depth:
        depth -= 1
        node = cell.stack[depth]
        if cell.stack_bounds[depth] <= greatest + math.log(_LEAF) - tuning.CENTRE_DEPTH:
            continue
        if node < first_leaf:
            depth = _push_children(c, tree.nodes, node, cell, 0.0, depth)
            continue

        start = (node - first_leaf) * _LEAF
        peaks = full(c.row, -np.inf)
        for at in range(0, _LEAF, c.width):
            log_terms = _log_terms(c, tree, start + at, cell)
            store(cell.ceilings, at, 0, log_terms)
            peaks = maximum(log_terms, peaks)
        peak = max_lanes(peaks)
        best = 0
        while cell.ceilings[best] < peak:
            best += 1
        if peak > greatest:
            mass *= math.exp(greatest - peak)
            greatest = peak
        term = math.exp(peak - greatest)
        mass += term
        for axis in range(c.d):
            x = tree.columns[axis, start + best] - cell.middle[axis]
            cell.centre[axis] += (x - cell.centre[axis]) * (term / mass)
    return greatest


@inline
def _add_tree(c: Value, tree: LeafTree, cell: _Cell, log_unit: float, rtol: float) -> float:
    """Fills the coefficients, and returns a bound on the series' error anywhere in the box."""
    first_leaf = len(tree.nodes) // 2
    budget = tuning.SERIES_BUDGET_SHARE * rtol
    total = 0.0  # of t, which is about the series' least value
    ceilings = 0.0
    skipped = 0.0
    left_off = 0.0
    farthest = 0.0  # of the |z| on any axis
    leaves = 0
    cell.terms[:] = 1
    cell.stack[0] = 1
    cell.stack_bounds[0] = np.inf
    depth = 1
    while depth:
        depth -= 1
        node = cell.stack[depth]
        most = math.exp(cell.stack_bounds[depth] - log_unit)
        # The best sample's t is 1, whether or not it has yet been added.
        to_skip = (budget * max(total, 1.0) - skipped) * tuning.SERIES_SPENDING_SHARE
        if not most > to_skip:
            skipped += most
        elif node < first_leaf:
            depth = _push_children(c, tree.nodes, node, cell, 1.0, depth)
        else:
            leaf = _weigh_leaf(c, tree, (node - first_leaf) * _LEAF, cell, log_unit, to_skip)
            skipped += leaf.dropped
            if leaf.ceiling > 0:
                spare = max(budget * max(total, 1.0) - left_off, 0.0) * tuning.SERIES_SPENDING_SHARE
                left_off += _add_leaf(c, cell, leaf.ceiling, budget * leaf.total + spare)
                total += leaf.total
                ceilings += leaf.ceiling
                farthest = max(farthest, leaf.farthest)
                leaves += 1

    _close_sums(c, cell)
    # A slip in a sample's offset changes its term by that times their distance.
    distance = c.d * farthest
    from_origin = 0.0
    for axis in range(c.d):
        distance += abs(cell.centre[axis]) + cell.halves[axis]
        from_origin += abs(cell.middle[axis])
    slips = SLIPS_PER_EXPONENT * tree.slip * (from_origin + distance) * distance
    additions = leaves + _LEAF // c.width + c.width
    roundings = additions + SERIES_ROUNDINGS * c.d * _TERMS + SERIES_ROUNDINGS * abs(log_unit)
    return skipped + left_off + ceilings * math.expm1(slips + _EPS * roundings)


class _Leaf(NamedTuple):
    total: float  # of t over the samples that are kept
    ceiling: float  # the sum of theirs
    farthest: float  # of their |z| on any axis
    dropped: float  # the sum of the other samples' ceilings


@inline
def _weigh_leaf(
    c: Value, tree: LeafTree, start: int, cell: _Cell, log_unit: float, to_skip: float
) -> _Leaf:
    """Fills in each sample's t and u, or zeros if its ceiling is under its share of `to_skip`."""
    totals = full(c.row, 0.0)
    kept = full(c.row, 0.0)
    dropped = full(c.row, 0.0)
    farthest = full(c.row, 0.0)
    for at in range(0, _LEAF, c.width):
        log_terms = _log_terms(c, tree, start + at, cell) - log_unit
        log_ceilings = log_terms
        for axis in range(c.d):
            x = load(c.row, tree.columns, axis * len(tree.weights) + start + at, 0)
            z = x - cell.middle[axis] - cell.centre[axis]
            store(cell.offsets, axis * _LEAF + at, 0, z)
            log_ceilings = fma(abs(z), cell.halves[axis], log_ceilings)
        ceilings = exp2(c, minimum(log_ceilings * (1 / _LOG_2), -c.least_exponent))
        is_kept = ceilings > to_skip / _LEAF
        terms = where(is_kept, exp2(c, log_terms * (1 / _LOG_2)), 0.0)
        store(cell.powers, at, 0, terms)
        totals += terms
        kept += where(is_kept, ceilings, 0.0)
        dropped += where(is_kept, 0.0, ceilings)
        for axis in range(c.d):
            z = where(is_kept, load(c.row, cell.offsets, axis * _LEAF + at, 0), 0.0)
            farthest = maximum(abs(z), farthest)
            store(cell.offsets, axis * _LEAF + at, 0, z * cell.halves[axis])
    return _Leaf(sum_lanes(totals), sum_lanes(kept), max_lanes(farthest), sum_lanes(dropped))


@inline
def _add_leaf(c: Value, cell: _Cell, ceiling: float, allowed: float) -> float:
    """With as few terms as keep its error within what is allowed. Returns a bound on that."""
    left_off = 0.0
    for axis in range(c.d):
        sizes = full(c.row, 0.0)
        for at in range(axis * _LEAF, (axis + 1) * _LEAF, c.width):
            sizes = maximum(abs(load(c.row, cell.offsets, at, 0)), sizes)
        size = max_lanes(sizes)
        terms = 1
        power = ceiling * size
        while power * c.reciprocal_factorials[terms] > allowed / c.d and terms < _TERMS:
            for at in range(0, _LEAF, c.width):
                u = load(c.row, cell.offsets, axis * _LEAF + at, 0)
                row = (axis * _TERMS + terms) * _LEAF + at
                store(cell.powers, row, 0, u * load(c.row, cell.powers, row - _LEAF, 0))
            terms += 1
            power *= size
        left_off += power * c.reciprocal_factorials[terms]
        cell.leaf_terms[axis] = terms
        cell.terms[axis] = max(cell.terms[axis], terms)

    # A matrix product, in blocks of the first axis's powers. A block's spare rows are masked.
    for j in range(cell.leaf_terms[1]):
        for i in range(0, cell.leaf_terms[0], c.rows):
            products = full(c.block, 0.0)
            for at in range(0, _LEAF, c.width):
                second = load(c.row, cell.powers, (_TERMS + j) * _LEAF + at, 0)
                products = fma(load(c.block, cell.powers, i * _LEAF + at, _LEAF), second, products)
            products = where(row_numbers(c.block) < cell.leaf_terms[0] - i, products, 0.0)
            at = (j * _TERMS + i) * c.width
            store(cell.sums, at, c.width, load(c.block, cell.sums, at, c.width) + products)
    return left_off


@inline
def _close_sums(c: Value, cell: _Cell) -> None:
    """Turns the sums into coefficients, and clears them for the next cell."""
    for j in range(cell.terms[1]):
        for i in range(cell.terms[0]):
            at = (j * _TERMS + i) * c.width
            total = sum_lanes(load(c.row, cell.sums, at, 0))
            cell.coefficients[j, i] = (
                total * c.reciprocal_factorials[i] * c.reciprocal_factorials[j]
            )
            store(cell.sums, at, 0, full(c.row, 0.0))


@inline
def _read(
    c: Value,
    columns: Array,
    members: Array,
    cell: _Cell,
    log_unit: float,
    scales: Array,
    totals: Array,
) -> None:
    """The series at a cell's points, by Horner's rule, and each one's own factor."""
    size = c.rows * c.width
    for first in range(0, len(members), size):
        points = members[first : first + size]
        for lane, point in enumerate(points):
            scale = log_unit
            for axis in range(c.d):
                y = columns[axis, point] - cell.middle[axis]
                scale += y * (cell.centre[axis] - y / 2)
                cell.places[axis * size + lane] = y / cell.halves[axis]
            scales[point] = scale

        along_first = load(c.block, cell.places, 0, c.width)
        along_second = load(c.block, cell.places, size, c.width)
        values = full(c.block, 0.0)
        for j in range(cell.terms[1] - 1, -1, -1):
            inner = full(c.block, 0.0)
            for i in range(cell.terms[0] - 1, -1, -1):
                inner = fma(inner, along_first, cell.coefficients[j, i])
            values = fma(values, along_second, inner)
        store(cell.places, 0, c.width, values)
        for lane, point in enumerate(points):
            totals[point] = cell.places[lane]
