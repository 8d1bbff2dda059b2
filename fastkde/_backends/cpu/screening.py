"""The CPU's screen: rounds rows to int16, scores a tile of pairs, and picks those that count."""

import math
from typing import NamedTuple

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.exact_pairs import Batch, add_batch
from fastkde._backends.cpu.lanes import fma, full, load, maximum, sqrt, store, sum_lanes, where
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.cpu.screen_lanes import as_bits, lowest_bit, store_products
from fastkde._backends.screen_loops import Rounding, Rows, Rule, Samples, Sums
from fastkde._tuning.screen_loops import (
    BATCH,
    BLOCK_ROWS,
    EXACT_LANES,
    GROUP,
    NARROW_STRIP,
    TILE,
    WIDE_STRIP,
)
from fastkde._util.arrays import Array

_STRIP = WIDE_STRIP if WIDE else NARROW_STRIP
_CONSTANTS = Constants(
    group=Lanes(numba.float32, GROUP),
    block=Lanes(numba.float32, _STRIP, BLOCK_ROWS),
    axes=Lanes(numba.float64, EXACT_LANES),
)


class _Scratch(NamedTuple):
    scores: Array  # flat, with a row of `GROUP` for each sample of a tile
    best_rows: Array  # for each point of a group, the row of its best score
    thresholds: Array  # a group's, in float32
    batch: Batch


def round_rows(table: Array, rounding: Rounding, directions: Array, lengths: Array) -> None:
    """`ScreenLoops.round_rows`."""
    row = aligned(EXACT_LANES * math.ceil(table.shape[1] / EXACT_LANES))
    compiled(_round_rows, _CONSTANTS)(_read_only(table), rounding, row, directions, lengths)


def screen(rule: Rule, samples: Samples, span: slice, points: Rows, sums: Sums) -> None:
    """`ScreenLoops.screen`."""
    scratch = _Scratch(
        scores=aligned(TILE * GROUP, np.float32),
        best_rows=aligned(GROUP, np.float32),
        thresholds=aligned(GROUP, np.float32),
        batch=Batch.empty(BATCH + GROUP, rule.factors),
    )
    samples = samples._replace(rows=_in_words(samples.rows))
    loop = compiled(_screen, _CONSTANTS)
    loop(rule, samples, span.start, span.stop, _in_words(points), sums, scratch)


def _read_only(table: Array) -> Array:
    """Numba would compile again for a table that differs only in this."""
    view = table.view()
    view.flags.writeable = False
    return view


def _in_words(rows: Rows) -> Rows:
    return Rows(_read_only(rows.table), rows.directions.view(np.int32), rows.lengths)


def _round_rows(
    c: Value, table: Array, rounding: Rounding, row: Array, directions: Array, lengths: Array
) -> None:
    n, d = table.shape
    for i in range(n):
        for k in range(d):
            coordinate = (table[i, k] - rounding.origin[k]) * rounding.factors[k]
            row[k] = max(min(coordinate, rounding.farthest), -rounding.farthest)
        squares = full(c.axes, 0.0)
        for k in range(0, d, EXACT_LANES):
            coordinates = load(c.axes, row, k, 0)
            squares = fma(coordinates, coordinates, squares)
        length = math.sqrt(sum_lanes(squares))
        lengths[i] = length
        scale = rounding.length / max(length, rounding.shortest)
        for k in range(d):
            directions[i, k] = np.int32(np.rint(row[k] * scale))


def _screen(
    c: Value,
    rule: Rule,
    samples: Samples,
    start: int,
    stop: int,
    points: Rows,
    sums: Sums,
    scratch: _Scratch,
) -> None:
    """A tile's best pairs go first, so that the others meet thresholds that are already high."""
    batch = scratch.batch
    for first in range(start, stop, TILE):
        rows = min(TILE, stop - first)
        for first_point in range(0, len(points.table), GROUP):
            _score_tile(c, rule, samples, first, rows, points, first_point, scratch)
            count = _take_best(c, first, first_point, sums, scratch)
            row = 0
            while count or row < rows:
                add_batch(c, rule, samples, points.table, sums, batch, count)
                row, count = _take_survivors(c, first, row, rows, first_point, sums, scratch)


@inline
def _score_tile(
    c: Value,
    rule: Rule,
    samples: Samples,
    first: int,
    rows: int,
    points: Rows,
    first_point: int,
    scratch: _Scratch,
) -> None:
    words = points.directions.shape[1]
    panel = points.directions[first_point]
    scores = scratch.scores
    gain = np.float32(rule.gain)
    bias = np.float32(rule.bias)
    kept = np.float32(rule.kept)
    point_lengths = load(c.group, points.lengths, first_point, 0)
    point_squares = kept * point_lengths * point_lengths
    best = full(c.group, -np.inf)
    best_rows = full(c.group, 0.0)
    for top in range(0, rows, BLOCK_ROWS):
        directions = samples.rows.directions[first + top]
        for lane in range(0, GROUP, _STRIP):
            store_products(c.block, directions, panel, lane, words, scores[top * GROUP :])
        for row in range(top, top + BLOCK_ROWS):
            length = samples.rows.lengths[first + row]
            twice_cosines = fma(load(c.group, scores, row * GROUP, 0), gain, bias)
            squares = point_squares + kept * length * length
            v = maximum(fma(point_lengths * -length, twice_cosines, squares), 0.0)
            if not rule.squared:
                v = sqrt(v)
            score = fma(v, -samples.slopes[first + row], samples.heights[first + row])
            store(scores, row * GROUP, 0, score)
            best_rows = where(score > best, np.float32(row), best_rows)
            best = maximum(score, best)
    store(scratch.best_rows, 0, 0, best_rows)


@inline
def _take_best(c: Value, first: int, first_point: int, sums: Sums, scratch: _Scratch) -> int:
    """Moves each point's best pair to the batch, if it survives. Returns how many did."""
    count = 0
    for lane in range(min(GROUP, len(sums.thresholds) - first_point)):
        row = int(scratch.best_rows[lane])
        if scratch.scores[row * GROUP + lane] > sums.thresholds[first_point + lane]:
            scratch.scores[row * GROUP + lane] = -np.inf
            scratch.batch.samples[count] = first + row
            scratch.batch.points[count] = first_point + lane
            count += 1
    return count


@inline
def _take_survivors(
    c: Value, first: int, row: int, rows: int, first_point: int, sums: Sums, scratch: _Scratch
) -> tuple[int, int]:
    """Fills the batch from this row on. Returns the next row, and the number of pairs."""
    store(scratch.thresholds, 0, 0, full(c.group, np.inf))
    for lane in range(min(GROUP, len(sums.thresholds) - first_point)):
        scratch.thresholds[lane] = sums.thresholds[first_point + lane]
    thresholds = load(c.group, scratch.thresholds, 0, 0)
    count = 0
    while row < rows and count < BATCH:
        survivors = as_bits(load(c.group, scratch.scores, row * GROUP, 0) > thresholds)
        while survivors:
            scratch.batch.samples[count] = first + row
            scratch.batch.points[count] = first_point + lowest_bit(survivors)
            survivors &= survivors - 1
            count += 1
        row += 1
    return row, count
