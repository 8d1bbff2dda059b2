"""The standard error of the density, and a check of its numerical error."""

import math
from dataclasses import replace

import numpy as np

from fastkde._engine import Engine, pinned
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernels import FunctionKernel, Kernel
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._statistics.boundary.cross_terms import cross_terms
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace, spread_indices

_VERIFIED_PAIRS = 2 * 10**7


def standard_error(estimate: Estimate, points: Coordinates) -> Array:
    """sqrt(sum s_i^2 (K_i - f)^2 / (1 - sum s_i^2)), for shares s_i and each sample's folded kernel K_i."""
    if estimate.count_with_weight < 2:
        raise ValueError("data: stderr needs at least two samples with non-zero weight.")
    job = PointsJob(points, estimate.rtol / 4)  # the sums partly cancel
    if estimate.weights is not None and estimate.total_weight < 2:
        variance = _variance_beside_heaviest(estimate, job)
    else:
        density = estimate.evaluate(job)
        variance = _scatter(estimate, job, density, density).times_exp(
            -math.log1p(-_concentration(estimate))
        )
    return LogSum(
        variance.scale / 2, namespace(points.value).sqrt(variance.total.clip(0, None))
    ).value()


def _concentration(estimate: Estimate) -> float:
    """sum s_i^2."""
    return (
        1 / len(estimate.samples) if estimate.weights is None else float((estimate.shares**2).sum())
    )


def _scatter(estimate: Estimate, job: PointsJob, density: LogSum, centre: LogSum) -> LogSum:
    """sum s_i^2 (K_i - centre)^2, where `density` is sum s_i K_i."""
    log_weights = estimate.log_weights
    mean = density if log_weights is None else estimate.reweighted(2 * log_weights).evaluate(job)
    beyond_squares = centre * (centre - mean.times_exp(math.log(2)))
    return _sum_of_squares(estimate, job) + beyond_squares.times_exp(
        math.log(_concentration(estimate))
    )


def _variance_beside_heaviest(estimate: Estimate, job: PointsJob) -> LogSum:
    """Where one sample holds most of the weight, both 1 - sum s_i^2 and its own K_i - f would cancel.

    With its share s, and the others' share r, density g and concentration c, those are
    r (2 s + r (1 - c)) and r (K_i - g).
    """
    xp = estimate.xp
    log_weights = estimate.log_weights
    assert log_weights is not None
    is_heaviest = xp.arange(len(log_weights)) == log_weights.argmax()
    others = estimate.of_samples(xp.flatnonzero(~is_heaviest))
    log_share = -math.log(estimate.total_weight)
    log_rest = log_share + float(log_weights[~is_heaviest].max()) + math.log(others.total_weight)

    own_kernel = estimate.of_samples(xp.flatnonzero(is_heaviest)).evaluate(job)
    others_density = others.evaluate(job)
    density = own_kernel.times_exp(log_share) + others_density.times_exp(log_rest)
    deviation = (own_kernel - others_density).times_exp(log_share)
    scatter = deviation * deviation + _scatter(others, job, others_density, density)
    divisor = 2 * math.exp(log_share) + math.exp(log_rest) * (1 - _concentration(others))
    return scatter.times_exp(log_rest - math.log(divisor))


def _sum_of_squares(estimate: Estimate, job: PointsJob) -> LogSum:
    """sum s_i^2 K_i^2."""
    density = estimate.scaled_sum()
    engine = density.solver
    log_factor = density.log_factor
    sums = estimate.evaluate(
        job, Engine.scaled(engine.kernel_sum.squared(), 2 * log_factor, estimate.settings)
    ).copy()
    if estimate.domain is None:
        return sums
    if len(index := namespace(sums.total).flatnonzero(sums.total > 0)):
        near = replace(job, points=estimate.wrapped(job.points[index]))
        log_squares = sums[index].log() - 2 * log_factor
        sums[index] += cross_terms(engine, estimate.domain, near, log_squares).times_exp(
            2 * log_factor
        )
    return sums


def largest_error(estimate: Estimate, points: Coordinates) -> float:
    """See `KDE.verify`."""
    xp, values = namespace(points.value), estimate.pdf(points)
    usable = xp.flatnonzero(~xp.isnan(values))
    count = min(max(_VERIFIED_PAIRS // len(estimate.samples), 8), 256)
    lowest = usable[
        xp.where(values[usable] == 0, np.inf, xp.abs(values[usable])).argsort()[: count // 4]
    ]
    chosen = xp.concatenate(
        [usable[xp.asarray(spread_indices(len(usable), count - len(lowest)))], lowest]
    )
    reference = replace(estimate, settings=Settings("numpy"), rtol=0.0, atol=0.0)
    with pinned(None):
        exact = sizes = reference.pdf(points[chosen])
        if isinstance(estimate.spec, FunctionKernel) or estimate.spec.order > 1:
            sizes = replace(reference, kernel=Kernel(lambda u: abs(estimate.kernel(u)))).pdf(
                points[chosen]
            )
    errors = xp.where(values[chosen] == exact, 0.0, xp.abs(values[chosen] - exact) - estimate.atol)
    return (
        float(max((errors / xp.maximum(sizes, np.finfo(np.float64).tiny)).max(), 0))
        if len(chosen)
        else 0.0
    )
