"""The standard error of the density, and a check of its numerical error."""

import math
from dataclasses import replace

import numpy as np

from fastkde.arrays import Array, namespace, spread_indices
from fastkde.distribution.cross_terms import cross_terms
from fastkde.distribution.estimate import Estimate, Summation
from fastkde.kernels import CustomShape, Kernel
from fastkde.logsum import LogSum
from fastkde.mixture import Query
from fastkde.rows import Rows
from fastkde.summation.engine import Settings

_VERIFIED_PAIRS = 2 * 10**7


def standard_error(estimate: Estimate, points: Rows) -> Array:
    """sqrt(sum s_i^2 (K_i - f)^2 / (1 - sum s_i^2)), for shares s_i and each sample's folded kernel K_i."""
    xp, concentration = namespace(points.high), float((estimate.shares**2).sum())
    if concentration >= 1:
        raise ValueError("data: stderr needs at least two samples with non-zero weight.")
    query = Query(points, estimate.rtol / 4)  # the three sums partly cancel
    density = estimate.evaluate(query)
    cross = density if estimate.weights is None else replace(estimate, weights=estimate.shares**2).evaluate(query)
    squares = _sum_of_squares(estimate, query)
    # All three are taken relative to the sum of squares, which is the largest.
    half = xp.where(squares.total > 0, squares.log(), 0.0) / 2 - math.log(concentration) / 2
    f, g = density.times_exp(-half).value(), cross.times_exp(-half).value()
    spread = xp.maximum((squares.total > 0) - 2 * f * g + f * f, 0.0) * concentration / (1 - concentration)
    return LogSum(half, xp.sqrt(spread)).value()


def _sum_of_squares(estimate: Estimate, query: Query) -> LogSum:
    """sum s_i^2 K_i^2."""
    engine, log_factor = estimate.summation()
    sums = estimate.evaluate(query, Summation.of(engine.mixture.squared(), 2 * log_factor, estimate.settings)).copy()
    if estimate.domain is None:
        return sums
    if len(index := namespace(sums.total).flatnonzero(sums.total > 0)):
        near = replace(query, points=estimate.domain.wrapped(query.points[index]))
        log_squares = sums[index].log() - 2 * log_factor
        sums[index] += cross_terms(engine, estimate.domain, near, log_squares).times_exp(2 * log_factor)
    return sums


def largest_error(estimate: Estimate, points: Rows) -> float:
    """See `KDE.verify`."""
    xp, values = namespace(points.high), estimate.pdf(points)
    usable = xp.flatnonzero(~xp.isnan(values))
    count = min(max(_VERIFIED_PAIRS // len(estimate.rows), 8), 256)
    lowest = usable[xp.where(values[usable] == 0, np.inf, xp.abs(values[usable])).argsort()[: count // 4]]
    chosen = xp.concatenate([usable[xp.asarray(spread_indices(len(usable), count - len(lowest)))], lowest])
    reference = replace(estimate, settings=Settings("numpy"), rtol=0.0, atol=0.0)
    exact = sizes = reference.pdf(points[chosen])
    if isinstance(estimate.shape, CustomShape) or estimate.shape.order > 1:
        sizes = replace(reference, kernel=Kernel(lambda u: abs(estimate.kernel(u)))).pdf(points[chosen])
    errors = xp.where(values[chosen] == exact, 0.0, xp.abs(values[chosen] - exact) - estimate.atol)
    return float(max((errors / xp.maximum(sizes, np.finfo(np.float64).tiny)).max(), 0)) if len(chosen) else 0.0
