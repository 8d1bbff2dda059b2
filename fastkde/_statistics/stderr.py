"""The standard error of the density.

Below, s_i is a sample's share, K_i its kernel after the boundary has acted, and f = sum s_i K_i.
The sums run over the observations, of which a row with a count holds several.
"""

import functools
import math
from dataclasses import replace

from fastkde._margins.statistics import LOG_NEGLIGIBLE_STDERR, VARIANCE_TIGHTENING
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array


def standard_error(
    estimate: Estimate, points: Coordinates, log_factors: float | Array = 0.0
) -> Array:
    """The root of the variance, times `exp(log_factors)`.

    For independent observations the variance is sum s_i^2 (K_i - f)^2 / (1 - sum s_i^2). A given
    `n_eff` changes it in inverse proportion.
    """
    capabilities.require(estimate, "stderr")
    if estimate.count_with_weight < 2:
        raise ValueError("data: stderr needs at least two samples with non-zero weight.")
    # With no floor, a far point would need ever more pairs of images, only to underflow.
    log_negligible = LOG_NEGLIGIBLE_STDERR - _greatest_gain(log_factors)
    job = PointsJob(points, estimate.rtol / VARIANCE_TIGHTENING, 2 * log_negligible)
    dominant = estimate.dominant_sample
    if dominant is None:
        variance = _variance(estimate, job)
    else:
        variance = _variance_beside_dominant(estimate, job, dominant)
    variance = variance.times_exp(math.log(estimate.variance_inflation))
    roots = job.xp.sqrt(variance.total.clip(0, None))  # rounding can leave it just below 0
    return LogSum(variance.scale / 2 + log_factors, roots).value()


def _greatest_gain(log_factors: float | Array) -> float:
    """The greatest that is finite, or 0 if that is more."""
    if isinstance(log_factors, float):
        return max(log_factors, 0.0)
    gains = log_factors[(log_factors > 0) & (log_factors < math.inf)]
    return float(gains.max()) if len(gains) else 0.0


def _variance(estimate: Estimate, job: PointsJob) -> LogSum:
    density = estimate.evaluate(job)
    scatter = _scatter(estimate, job, density, centre=density)
    return scatter.times_exp(-math.log1p(-estimate.concentration))


def _variance_beside_dominant(estimate: Estimate, job: PointsJob, dominant: int) -> LogSum:
    """Where one sample holds most of the weight, 1 - sum s_i^2 and its own K - f would cancel.

    With its share s, and the others' share r, density g and concentration c, those two are
    r (2 s + r (1 - c)) and r (K - g).
    """
    xp = estimate.xp
    log_weights = estimate.log_weights
    assert log_weights is not None
    others = estimate.without_sample(dominant)
    log_next_heaviest = float(log_weights[xp.arange(len(log_weights)) != dominant].max())
    log_share = -math.log(estimate.total_weight)
    log_others_share = log_share + log_next_heaviest + math.log(others.total_weight)

    own_kernel = estimate.of_samples(xp.asarray([dominant])).evaluate(job)
    others_density = others.evaluate(job)
    density = own_kernel.times_exp(log_share) + others_density.times_exp(log_others_share)

    # The scatter is over r^2, and the divisor over r.
    deviation = (own_kernel - others_density).times_exp(log_share)
    scatter = deviation * deviation + _scatter(others, job, others_density, centre=density)
    divisor = 2 * math.exp(log_share) + math.exp(log_others_share) * (1 - others.concentration)
    return scatter.times_exp(log_others_share - math.log(divisor))


def _scatter(estimate: Estimate, job: PointsJob, density: LogSum, centre: LogSum) -> LogSum:
    """sum s_i^2 (K_i - centre)^2, given the density f.

    That is sum s_i^2 K_i^2 + centre (centre - 2 mean) sum s_i^2, where the mean of the kernels is
    weighted by s_i^2.
    """
    if estimate.log_weights is None:
        mean = density
    else:
        reweighted = estimate.cached(
            "squared weights", lambda: estimate.reweighted(_log_square_weights(estimate))
        )
        mean = reweighted.evaluate(job)
    beyond_squares = centre * (centre - mean.times_exp(math.log(2)))
    squares = _sum_of_squares(estimate, job)
    return squares + beyond_squares.times_exp(math.log(estimate.concentration))


def _sum_of_squares(estimate: Estimate, job: PointsJob) -> LogSum:
    """sum s_i^2 K_i^2."""
    rooted = estimate
    if estimate.counts is not None:
        # A row's c observations add as much to it as one with 1 / sqrt(c) of the row's weight.
        rooted = estimate.cached("rooted weights", lambda: _with_root_weights(estimate))
    sum_of_squares = functools.partial(rooted.boundary.sum_of_squares, rooted.scaled_sum())
    squares = rooted.on_support(job, sum_of_squares)
    return squares.times_exp(math.log(estimate.concentration / rooted.concentration))


def _with_root_weights(estimate: Estimate) -> Estimate:
    return replace(estimate, counts=None).reweighted(_log_square_weights(estimate) / 2)


def _log_square_weights(estimate: Estimate) -> Array:
    """For each row, the log of the sum of its observations' squared weights."""
    assert estimate.log_weights is not None
    log_squares = 2 * estimate.log_weights
    if estimate.counts is not None:
        log_squares -= estimate.xp.log(estimate.counts.clip(1, None))
    return log_squares
