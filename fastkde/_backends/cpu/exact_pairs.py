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
    """Pairs that go through one pass before the next begins, so that their work overlaps."""

    samples: Array
    points: Array
    squares: Array  # their squared distances, in their samples' own bandwidths
    offset: Array  # room for one pair's

    @classmethod
    def empty(cls, size: int, d: int) -> "Batch":
        return cls(np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size), aligned(d))


@inline
def add_batch(
    c: Value, rule: Rule, samples: Samples, points: Array, sums: Sums, batch: Batch, count: int
) -> None:
    table = samples.rows.table
    for pair in range(count):
        i = batch.samples[pair]
        j = batch.points[pair]
        batch.squares[pair] = np.inf
        if i < len(table) and i != sums.leave_out[j]:
            squares = _squared_distance(c, table[i], points[j], rule.factors)
            batch.squares[pair] = squares * samples.inverse_scales[i] ** 2
    for pair in range(count):
        if batch.squares[pair] < np.inf:
            _add_pair(c, rule, samples, points, sums, batch, pair)


@inline
def _offsets(c: Value, sample: Array, point: Array, factors: Array, k: int) -> Value:
    """Along some axes, from the k-th on."""
    differences = load_widened(c.axes, sample, k) - load_widened(c.axes, point, k)
    return differences * load(c.axes, factors, k, 0)


@inline
def _offset(c: Value, sample: Array, point: Array, factors: Array, k: int) -> float:
    return (np.float64(sample[k]) - np.float64(point[k])) * factors[k]


@inline
def _squared_distance(c: Value, sample: Array, point: Array, factors: Array) -> float:
    d = len(factors)
    whole = d - d % EXACT_LANES
    squares = full(c.axes, 0.0)
    for k in range(0, whole, EXACT_LANES):
        offsets = _offsets(c, sample, point, factors, k)
        squares = fma(offsets, offsets, squares)
    rest = 0.0
    for k in range(whole, d):
        rest += _offset(c, sample, point, factors, k) ** 2
    return sum_lanes(squares) + rest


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
    if rule.watches_tip:
        sums.clearances[j] = min(sums.clearances[j], v)
    if rule.compact:
        sums.clearances[j] = min(sums.clearances[j], abs(1 - v))
        if v >= 1:
            return
        exponent = samples.log_weights[i] + rule.power * math.log1p(-v)
    else:
        exponent = samples.log_weights[i] - rule.rate * v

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
        totals[rule.value_column] += envelope * _polynomial(c, rule.polynomials[0], v)
    if rule.gradient_column == UNWANTED and rule.hessian_column == UNWANTED:
        return
    sample = samples.rows.table[i]
    scale = samples.inverse_scales[i]
    slope = envelope * _polynomial(c, rule.polynomials[1], v)
    if rule.gradient_column != UNWANTED:
        pull = 2 * slope if rule.squared else slope / max(v, SMALLEST_DIVISOR)
        gradient = totals[rule.gradient_column :]
        _add_gradient(c, sample, points[j], rule.factors, pull * scale, gradient)
    if rule.hessian_column != UNWANTED:
        for k in range(len(rule.factors)):
            batch.offset[k] = 2 * scale * _offset(c, sample, points[j], rule.factors, k)
        curvature = envelope * _polynomial(c, rule.polynomials[2], v)
        _add_hessian(c, batch.offset, curvature, 2 * slope, totals[rule.hessian_column :])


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
    d = len(factors)
    whole = d - d % EXACT_LANES
    for k in range(0, whole, EXACT_LANES):
        offsets = _offsets(c, sample, point, factors, k)
        store(totals, k, 0, fma(offsets, pull, load(c.axes, totals, k, 0)))
    for k in range(whole, d):
        totals[k] += pull * _offset(c, sample, point, factors, k)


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
