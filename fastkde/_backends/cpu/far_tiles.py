"""Sums a far leaf of a Gaussian in float32. See "Far tiles" in docs/accuracy.md.

From the leaf's centre, let z be a sample and y a point. With w and h for log2 of the sample's
weight and of the leaf's, a term is

    2^(h - |y|^2 + s) * 2^((w - h - |z|^2) + z . 2y - s),

where s is the whole number that keeps the second factor under 2. The first is the same for the
whole leaf, and stays in float64. The second has only small numbers in it, and is found in float32.
Each lane of float64 holds two of float32, so a point meets two samples at a time.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from fastkde._backends.cpu.compiler import inline
from fastkde._backends.cpu.device import Cpu
from fastkde._backends.cpu.lanes import (
    column,
    count,
    dot_rows,
    floor,
    fma,
    full,
    load,
    maximum,
    minimum,
    power_of_two,
    store,
)
from fastkde._backends.cpu.lowering import INDEX, Argument, Call, Lanes, Value, Vector, primitive
from fastkde._backends.cpu.ranges import Group, Sums, compensated
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.terms import exp2, term_constants
from fastkde._backends.pair_loops import PairLoopSpec, Sources
from fastkde._backends.rounding import far_error_rate
from fastkde._backends.tree_loops import row_blocks
from fastkde._margins.backends import (
    CPU_TILE,
    FAR_EXP_ERROR,
    FAR_FIXED_ERROR,
    FAR_SHARE,
    FAR_WEIGHT_RANGE,
    LARGEST_FAR_EXPONENT,
    LARGEST_PART,
)
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_PER_LANE = 2  # numbers of float32
_LIGHT_SHARE = 2.0**-FAR_WEIGHT_RANGE


class Leaf(NamedTuple):
    """How a group's points see one leaf."""

    is_far: bool  # so far from all of them that float32 is worth trying
    error: Value  # relative, of its sum in float32
    shift: Value  # s
    exponent: Value  # h - |y|^2 + s
    most: Value  # that it can add, in units of 2^offset
    budget: Value  # the error that they have yet to spend, likewise


def packed(cpu: Cpu, sources: Sources, nodes: Array, leaf: int) -> Array:
    """A row for each two samples, with both's z, w - h - |z|^2 and values, in pairs of float32.

    Samples of no weight fill the last leaf.
    """
    n, d = sources.coordinates.shape
    leaves = math.ceil(n / leaf)
    boxes = nodes[len(nodes) // 2 :]
    columns = d + 1 + sources.loop.value_columns
    table = np.empty((leaves * leaf // _PER_LANE, columns, _PER_LANE), np.float32)

    def fill(block: slice) -> None:
        rows = slice(block.start * leaf, min(block.stop * leaf, n))
        size = rows.stop - rows.start
        centres = (boxes[block, :d] + boxes[block, d : 2 * d]) / 2
        offsets = sources.coordinates[rows] - centres.repeat(leaf, axis=0)[:size]
        weights = sources.weights if len(sources.weights) == 1 else sources.weights[rows]
        shares = weights - boxes[block, -1].repeat(leaf)[:size]

        singly = np.zeros(((block.stop - block.start) * leaf, columns))
        singly[:size, :d] = offsets
        singly[:size, d] = shares - np.einsum("ij,ij->i", offsets, offsets)
        singly[size:, d] = -np.inf
        if sources.values is not None:
            singly[:size, d + 1 :] = sources.values[rows]
        in_pairs = singly.reshape(-1, _PER_LANE, columns).transpose(0, 2, 1)
        with np.errstate(over="ignore"):  # a leaf as wide as that is never far
            table[block.start * leaf // _PER_LANE : block.stop * leaf // _PER_LANE] = in_pairs

    list(cpu.map(fill, row_blocks(leaves, leaf * columns, cpu.block_bytes)))
    return table.view(np.float64).reshape(-1, columns)


def far_constants(loop: PairLoopSpec, width: int) -> dict[str, Any]:
    """Those that a loop with groups of this width needs besides its own."""
    if not loop.far_tiles:
        return {}
    rows = tuning.WIDE_FAR_ROWS if WIDE else tuning.NARROW_FAR_ROWS
    single = replace(loop, dtype=np.dtype(np.float32), exp_error=FAR_EXP_ERROR)
    return {
        "single": term_constants(single, width=_PER_LANE * width, rows=rows, d=0, pruned=True),
        "far_rows": rows,
        "far_block": Lanes(numba.float64, width, rows),
        "far_row": Lanes(numba.float32, _PER_LANE * width),
        "far_error_rate": far_error_rate(loop.d),
    }


def _picked(call: Call, vector: Vector, lanes: list[int]) -> Vector:
    return call.builder.shuffle_vector(vector, vector, ir.VectorType(INDEX, len(lanes))(lanes))


@primitive(lambda row: row)
def _twice(call: Call, row: Argument) -> list[Vector]:
    """Each lane's bits become those of two copies of its number in float32."""
    (vector,) = row.rows()
    width = row.kind.width
    rounded = call.builder.fptrunc(vector, ir.VectorType(ir.FloatType(), width))
    copies = _picked(call, rounded, [lane // _PER_LANE for lane in range(_PER_LANE * width)])
    return [call.builder.bitcast(copies, call.result.vector)]


@primitive(lambda pairs: Lanes(numba.float32, _PER_LANE * pairs.width, pairs.rows))
def _singles(call: Call, pairs: Argument) -> list[Vector]:
    """The same bits, as twice as many lanes of float32."""
    return [call.builder.bitcast(vector, call.result.vector) for vector in pairs.rows()]


@primitive(lambda row: Lanes(numba.float64, row.width // _PER_LANE))
def _in_pairs(call: Call, row: Argument) -> list[Vector]:
    """The reverse of `_singles`."""
    (vector,) = row.rows()
    return [call.builder.bitcast(vector, call.result.vector)]


@primitive(lambda row: Lanes(numba.float64, row.width // _PER_LANE))
def _sum_of_each_two(call: Call, row: Argument) -> list[Vector]:
    (vector,) = row.rows()
    lanes = list(range(row.kind.width))
    sums = call.builder.fadd(_picked(call, vector, lanes[::2]), _picked(call, vector, lanes[1::2]))
    return [call.builder.fpext(sums, call.result.vector)]


@inline
def look_at_leaf(
    c: Value, nodes: Array, node: int, group: Group, most: Value, budget: Value
) -> Leaf:
    """Also fills the group's far panel with 2y."""
    d = c.d or nodes.shape[1] // 2 - 1
    exponent = full(c.row, nodes[node, 2 * d + 1])
    size = full(c.row, 0.0)  # a bound on |z|^2 + |z . 2y|, and on every partial sum of that
    greatest = full(c.row, 0.0)  # of z . 2y - |z|^2
    for axis in range(d):
        centre = (nodes[node, axis] + nodes[node, d + axis]) / 2
        half_width = max(nodes[node, d + axis] - centre, centre - nodes[node, axis])
        y = load(c.row, group.panel, axis * c.width, 0) - centre
        exponent -= y * y
        size = fma(fma(abs(y), 2.0, half_width), half_width, size)
        nearest = minimum(abs(y), half_width)
        greatest = fma(fma(abs(y), 2.0, 0.0 - nearest), nearest, greatest)
        store(group.far_panel, axis * c.width, 0, _twice(y + y))
    error = fma(size + FAR_WEIGHT_RANGE, c.far_error_rate, FAR_FIXED_ERROR)
    in_range = (size < LARGEST_FAR_EXPONENT) & (most < LARGEST_PART)
    is_far = count(in_range & (most * error < budget * tuning.FAR_OPTIMISM)) == c.width
    shift = floor(greatest)
    return Leaf(
        is_far=is_far, error=error, shift=shift, exponent=exponent + shift, most=most, budget=budget
    )


@inline
def leaves_out(c: Value, leave_out: Array, start: int, stop: int) -> bool:
    """Whether any point leaves out one of these samples."""
    found = False
    for sample in leave_out:
        found |= start <= sample < stop
    return found


@inline
def _powers(c: Value, t: Value, shift: Value) -> tuple[Value, Value]:
    """Two factors of 2^(t - shift). It is `exp2`, in whose constants a whole shift comes free."""
    rounder = c.rounder - shift
    t = maximum(t, shift + c.least_exponent)
    rounded = t + rounder
    fraction = t - (rounded - rounder)
    value = fma(fraction, c.exp2[-1], c.exp2[-2])
    for i in range(len(c.exp2) - 3, -1, -1):
        value = fma(value, fraction, c.exp2[i])
    return value, power_of_two(rounded)


@inline
def add_far_leaf(
    c: Value, table: Value, group: Group, leaf: Leaf, sums: Sums, start: int, stop: int
) -> tuple[bool, Sums]:
    """Adds samples `start` to `stop`, and charges their error, if that fits every budget."""
    columns = c.d + 1 if c.d and not c.has_values else table.shape[1]
    d = c.d or len(group.far_panel) // c.width
    if c.has_values:
        if stop - start > CPU_TILE:  # the moments would take too many plain additions
            return False, sums
        for at in range(0, len(group.far_moments), c.width):
            store(group.far_moments, at, 0, full(c.row, 0.0))
    shift = _singles(_twice(leaf.shift))
    part = full(c.row, 0.0)
    for tile in range(start, stop, CPU_TILE):
        tile_sum = full(c.far_row, 0.0)
        for first in range(tile, min(tile + CPU_TILE, stop), _PER_LANE * c.far_rows):
            at = first // _PER_LANE * columns
            exponents = _singles(column(c.far_block, table, at + d, columns))
            for axis in range(d):
                z = _singles(column(c.far_block, table, at + axis, columns))
                twice_y = _singles(load(c.row, group.far_panel, axis * c.width, 0))
                exponents = fma(z, twice_y, exponents)
            mantissas, scales = _powers(c.single, exponents, shift)
            tile_sum += dot_rows(mantissas, scales)
            if c.has_values:
                _add_far_values(c, table, at + d + 1, group, mantissas * scales)
        part += _sum_of_each_two(tile_sum)
    factor = exp2(c, leaf.exponent - sums.offset)
    part *= factor

    error = leaf.error * fma(leaf.most, (stop - start) * _LIGHT_SHARE, part)
    if count(error <= leaf.budget * FAR_SHARE) < c.width:
        return False, sums
    if c.has_values:
        _keep_far_moments(c, group, part, factor)
    total, excess = compensated(c, sums.total, sums.excess, part)
    return True, Sums(offset=sums.offset, total=total, excess=excess, spare=sums.spare - error)


@inline
def _add_far_values(c: Value, table: Array, first_value: int, group: Group, terms: Value) -> None:
    """Adds a block's terms times each column of its values to the leaf's own sums."""
    for k in range(len(group.far_moments) // c.width):
        values = _singles(column(c.far_block, table, first_value + k, table.shape[1]))
        earlier = _singles(load(c.row, group.far_moments, k * c.width, 0))
        store(group.far_moments, k * c.width, 0, _in_pairs(earlier + dot_rows(terms, values)))


@inline
def _keep_far_moments(c: Value, group: Group, part: Value, factor: Value) -> None:
    """Adds a leaf's sum, and its others times the factor that they share, to the moments."""
    store(group.moments, 0, 0, load(c.row, group.moments, 0, 0) + part)
    for at in range(0, len(group.far_moments), c.width):
        found = _sum_of_each_two(_singles(load(c.row, group.far_moments, at, 0)))
        earlier = load(c.row, group.moments, c.width + at, 0)
        store(group.moments, c.width + at, 0, fma(found, factor, earlier))
