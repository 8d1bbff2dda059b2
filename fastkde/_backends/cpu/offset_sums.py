"""The loop for stacks of small Gaussian sums. `fastkde._engine.offset_sums` says what it finds.

A group of points is in the lanes. All of its terms are kept, so that their largest is known before
any is raised to a power, and so that a block of axes can then run through them.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    column,
    fma,
    full,
    load,
    max_rows,
    maximum,
    row_numbers,
    store,
    where,
)
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.terms import exp2, term_constants
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._margins.backends import AXES_PER_RUN
from fastkde._tuning import autodiff as tuning
from fastkde._util.arrays import Array

LANES = tuning.WIDE_LANES if WIDE else tuning.NARROW_LANES
_AXES = tuning.WIDE_AXES if WIDE else tuning.NARROW_AXES

_LOG2_E = 1 / math.log(2)


class Operands(NamedTuple):
    """C-contiguous float64, with a first axis for the problems and at least a block of sources."""

    points: Array
    sources: Array
    log_weights: Array
    factors: Array
    whitening: Array


class Sums(NamedTuple):
    scales: Array
    totals: Array
    offsets: Array  # with no columns if they are not wanted


def sum_groups(
    c: Value, given: Operands, start: int, stop: int, panel: Array, terms: Array, out: Sums
) -> None:
    """For the groups of points from `start` to `stop`, numbered through all the problems."""
    _, m, d = given.points.shape
    n = given.sources.shape[1]
    groups = (m + c.width - 1) // c.width
    for group in range(start, stop):
        problem = group // groups
        first = group % groups * c.width
        size = min(c.width, m - first)
        for lane in range(c.width):
            point = first + min(lane, size - 1)  # spare lanes repeat the last point
            for axis in range(d):
                panel[axis * c.width + lane] = given.points[problem, point, axis]

        peak = _store_exponents(c, given, problem, panel, terms)
        total = full(c.row, 0.0)
        for source in range(n):
            exponent = load(c.row, terms, source * c.width, 0)
            term = exp2(c, (exponent - peak) * _LOG2_E) * given.factors[problem, source]
            store(terms, source * c.width, 0, term)
            total += term

        results = d * c.width  # where the panel's spare rows begin
        store(panel, results, 0, peak)
        store(panel, results + c.width, 0, total)
        for lane in range(size):
            out.scales[problem, first + lane, 0] = panel[results + lane]
            out.totals[problem, first + lane, 0] = panel[results + c.width + lane]

        if out.offsets.shape[2]:
            _store_offsets(c, given.sources[problem], panel, terms)
            for lane in range(size):
                for axis in range(d):
                    found = panel[results + axis * c.width + lane]
                    out.offsets[problem, first + lane, axis] = found


@inline
def _store_exponents(c: Value, given: Operands, problem: int, panel: Array, terms: Array) -> Value:
    """Returns each point's largest."""
    sources = given.sources[problem]
    whitening = given.whitening[problem]
    n, d = sources.shape
    rate = -0.5 * whitening[0, 0] ** 2 if c.isotropic else -0.5
    peak = full(c.row, -np.inf)
    for wanted in range(0, n, c.rows):
        first = min(wanted, n - c.rows)
        exponent = column(c.block, given.log_weights[problem], first, 1)
        store(terms, first * c.width, c.width, exponent)
        for start in range(0, d, AXES_PER_RUN):
            squares = full(c.block, 0.0)
            for axis in range(start, min(start + AXES_PER_RUN, d)):
                u = _whitened(c, sources, whitening, first, axis, panel)
                squares = fma(u, u, squares)
            exponent = fma(squares, rate, load(c.block, terms, first * c.width, c.width))
            store(terms, first * c.width, c.width, exponent)
        peak = maximum(max_rows(load(c.block, terms, first * c.width, c.width)), peak)
    return peak


@inline
def _whitened(
    c: Value, sources: Array, whitening: Array, first: int, axis: int, panel: Array
) -> Value:
    """One coordinate of a block's offsets. A width that all axes share is left to the caller."""
    d = sources.shape[1]
    if c.full_matrix:
        u = full(c.block, 0.0)
        for other in range(axis + 1):
            source = column(c.block, sources, first * d + other, d)
            u = fma(source - load(c.row, panel, other * c.width, 0), whitening[axis, other], u)
    else:
        u = column(c.block, sources, first * d + axis, d) - load(c.row, panel, axis * c.width, 0)
        if not c.isotropic:
            u *= whitening[0, axis]
    return u


@inline
def _store_offsets(c: Value, sources: Array, panel: Array, terms: Array) -> None:
    """Puts the sums of the terms times their offsets in the panel's spare rows."""
    n, d = sources.shape
    for axis in range(d):
        store(panel, (d + axis) * c.width, 0, full(c.row, 0.0))
    for tile in range(0, n, c.tile):
        for wanted in range(0, d, c.axes):
            axis = min(wanted, d - c.axes)  # a ragged block backs up, and is masked
            points = load(c.axis_block, panel, axis * c.width, c.width)
            sums = full(c.axis_block, 0.0)
            for source in range(tile, min(tile + c.tile, n)):
                offsets = column(c.axis_block, sources, source * d + axis, 1) - points
                sums = fma(offsets, load(c.row, terms, source * c.width, 0), sums)
            if axis < wanted:
                sums = where(row_numbers(c.axis_block) < wanted - axis, 0.0, sums)
            at = (d + axis) * c.width
            store(panel, at, c.width, load(c.axis_block, panel, at, c.width) + sums)


def sum_offsets(loop: PairLoopSpec, given: Operands, out: Sums, groups: slice) -> None:
    _, n, d = given.sources.shape
    is_isotropic = given.whitening.shape[2] == 1
    panel = aligned(2 * (d + 1) * LANES)
    _compiled(loop, is_isotropic)(given, groups.start, groups.stop, panel, aligned(n * LANES), out)


@functools.cache
def _compiled(loop: PairLoopSpec, is_isotropic: bool) -> Callable[..., None]:
    axes = _AXES if loop.d >= _AXES else 1
    constants = Constants(
        **term_constants(loop, width=LANES, rows=tuning.ROWS, d=0, pruned=False).values,
        isotropic=is_isotropic,
        tile=tuning.SOURCES_PER_TILE,
        axes=axes,
        axis_block=Lanes(numba.float64, LANES, axes),
    )
    return compiled(sum_groups, constants)
