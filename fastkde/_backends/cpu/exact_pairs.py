"""Adds the pairs that survive the screen to their points' sums, in float64."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.compiler import aligned, inline
from fastkde._backends.cpu.lanes import fma, full, load, store, sum_lanes
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.screen_lanes import load_widened
from fastkde._backends.screen_loops import UNWANTED, Rule, Samples, Sums
from fastkde._margins.backends import SMALLEST_DIVISOR
from fastkde._tuning.screen_loops import EXACT_LANES
from fastkde._util.arrays import Array


class Batch(NamedTuple):
    """Pairs that go through one pass before the next begins, so that their work overlaps.

    Rows are read a vector at a time. The last one ends with the row, and its `factors` are 0 where
    it overlaps the one before.
    """

    samples: Array  # unsigned, as Numba then spends nothing on negative indices
    points: Array
    squares: Array  # their squared distances, in their samples' own bandwidths
    factors: Array
    offset: Array  # room for one pair's

    @classmethod
    def empty(cls, size: int, factors: Array) -> "Batch":
        d = len(factors)
        return cls(
            samples=np.empty(size, np.uint64),
            points=np.empty(size, np.uint64),
            squares=np.empty(size),
            factors=_by_vectors(factors),
            offset=aligned(d),
        )


def _by_vectors(factors: Array) -> Array:
    d = len(factors)
    overlap = -d % EXACT_LANES
    whole = d - d % EXACT_LANES
    result = aligned(d + overlap)
    result[:whole] = factors[:whole]
    result[whole + overlap :] = factors[whole:]
    return result


@inline
def add_batch(
    c: Value, rule: Rule, samples: Samples, points: Array, sums: Sums, batch: Batch, count: int
) -> None:
    table = samples.rows.table
    for pair in range(count):
        i = batch.samples[pair]
        j = batch.points[pair]
        batch.squares[pair] = np.inf
        if np.int64(i) < len(table) and np.int64(i) != sums.leave_out[j]:
            squares = _squared_distance(c, table[i], points[j], batch.factors)
            batch.squares[pair] = squares * samples.inverse_scales[i] ** 2
    for pair in range(count):
        if batch.squares[pair] < np.inf:
            _add_pair(c, rule, samples, points, sums, batch, pair)


@inline
def _squared_distance(c: Value, sample: Array, point: Array, factors: Array) -> float:
    squares = full(c.axes, 0.0)
    for k in range(0, len(factors), EXACT_LANES):
        start = min(k, len(sample) - EXACT_LANES)
        differences = load_widened(c.axes, sample, start) - load_widened(c.axes, point, start)
        offsets = differences * load(c.axes, factors, k, 0)
        squares = fma(offsets, offsets, squares)
    return sum_lanes(squares)


@inline
def _polynomial(c: Value, coefficients: Array, v: float) -> float:
    value = coefficients[len(coefficients) - 1]
    for degree in range(len(coefficients) - 2, -1, -1):
        value = value * v + coefficients[degree]
    return value


@inline
def _add_pair(
    c: Value, rule: Rule, samples: Samples, points: Array, sums: Sums, batch: Batch, pair: int
) -> None:
    i = batch.samples[pair]
    j = batch.points[pair]
    v = batch.squares[pair] if rule.squared else math.sqrt(batch.squares[pair])
    sums.counts[j] += 1
    if rule.watches_tip and (v > 0 or not rule.squared):
        sums.clearances[j] = min(sums.clearances[j], math.sqrt(batch.squares[pair]))
    if rule.compact:
        sums.clearances[j] = min(sums.clearances[j], abs(1 - v))
        if v >= 1:
            return
        exponent = samples.log_weights[i] + rule.power * math.log1p(-v)
    else:
        exponent = samples.log_weights[i] - rule.rate * v
    is_gradient_alone = rule.value_column == UNWANTED and rule.hessian_column == UNWANTED
    if is_gradient_alone and v == 0 and _are_equal(c, samples.rows.table[i], points[j]):
        return

    if exponent > sums.thresholds[j] + rule.window:
        sums.thresholds[j] = max(sums.thresholds[j], exponent + math.log(_size(c, rule, v)))
    totals = sums.totals[j]
    if exponent > sums.offsets[j]:
        shrinking = math.exp(sums.offsets[j] - exponent)
        for column in range(len(totals)):
            totals[column] *= shrinking
        sums.offsets[j] = exponent
    envelope = math.exp(exponent - sums.offsets[j])

    if rule.value_column != UNWANTED:
        term = envelope * _polynomial(c, rule.polynomials[0], v)
        totals[rule.value_column] += term
        for column in range(samples.values.shape[1]):
            totals[1 + column] += term * samples.values[i, column]
    if rule.gradient_column != UNWANTED or rule.hessian_column != UNWANTED:
        sample = samples.rows.table[i]
        scale = samples.inverse_scales[i]
        _add_derivatives(c, rule, sample, scale, points[j], envelope, v, batch, totals)


@inline
def _add_derivatives(
    c: Value,
    rule: Rule,
    sample: Array,
    scale: float,
    point: Array,
    envelope: float,
    v: float,
    batch: Batch,
    totals: Array,
) -> None:
    slope = envelope * _polynomial(c, rule.polynomials[1], v)
    if rule.gradient_column != UNWANTED:
        pull = 2 * slope if rule.squared else slope / max(v, SMALLEST_DIVISOR)
        gradient = totals[rule.gradient_column :]
        _add_gradient(c, sample, point, batch.factors, pull * scale, gradient)
    if rule.hessian_column != UNWANTED:
        for k in range(len(rule.factors)):
            difference = np.float64(sample[k]) - np.float64(point[k])
            batch.offset[k] = difference * rule.factors[k] * 2 * scale
        curvature = envelope * _polynomial(c, rule.polynomials[2], v)
        _add_hessian(c, batch.offset, curvature, 2 * slope, totals[rule.hessian_column :])


@inline
def _are_equal(c: Value, sample: Array, point: Array) -> bool:
    """A distance of 0 does not tell, as squares underflow."""
    are_equal = True
    for k in range(len(sample)):
        are_equal &= sample[k] == point[k]
    return are_equal


@inline
def _size(c: Value, rule: Rule, v: float) -> float:
    """As `Rule` defines it."""
    size = np.inf
    slope = _polynomial(c, rule.polynomials[1], v)
    if rule.value_column != UNWANTED:
        size = rule.shares[0] * abs(_polynomial(c, rule.polynomials[0], v))
    if rule.gradient_column != UNWANTED:
        stretch = 2 * math.sqrt(v) if rule.squared else min(v / SMALLEST_DIVISOR, 1.0)
        size = min(size, rule.shares[1] * abs(slope) * stretch)
    if rule.hessian_column != UNWANTED:
        along_ray = slope + 2 * v * _polynomial(c, rule.polynomials[2], v)
        size = min(size, rule.shares[2] * 2 * max(abs(slope), abs(along_ray)))
    return size


@inline
def _add_gradient(
    c: Value, sample: Array, point: Array, factors: Array, pull: float, totals: Array
) -> None:
    for k in range(0, len(factors), EXACT_LANES):
        start = min(k, len(sample) - EXACT_LANES)
        differences = load_widened(c.axes, sample, start) - load_widened(c.axes, point, start)
        offsets = differences * load(c.axes, factors, k, 0)
        store(totals, start, 0, fma(offsets, pull, load(c.axes, totals, start, 0)))


@inline
def _add_hessian(c: Value, u: Array, curvature: float, diagonal: float, totals: Array) -> None:
    """The upper triangle of curvature u u^T + diagonal I, row by row."""
    start = 0
    for k in range(len(u)):
        row = totals[start:]
        later = u[k:]
        factor = curvature * u[k]
        for column in range(len(later)):
            row[column] += factor * later[column]
        row[0] += diagonal
        start += len(later)
