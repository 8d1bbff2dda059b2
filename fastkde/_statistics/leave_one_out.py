"""What the estimate says about its own samples: leave-one-out scores, entropy and Abramson's factors."""

import math
from dataclasses import replace

from fastkde._inputs.parsing import FACTOR_RANGE
from fastkde._model.logsum import LogSum
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array


def leave_one_out(estimate: Estimate, orders: tuple[int, ...] = ()) -> LogSum:
    """At each sample, the estimate from all the others."""
    xp, n = estimate.xp, len(estimate.samples)
    if estimate.count_with_weight < 2:
        raise ValueError(
            "data: leaving a sample out needs at least two samples with non-zero weight."
        )
    job = estimate.density_job(estimate.samples)
    job = replace(
        job, log_atol=job.log_atol - math.log(2), leave_out=xp.arange(n), derivatives=orders
    )
    sums = estimate.evaluate(job)
    if estimate.weights is None:
        return sums.times_exp(-math.log1p(-1 / n))
    sums = sums.times_exp(-xp.log1p(-estimate.shares.clip(0, 0.5)))
    if estimate.total_weight < 2:
        # One sample holds most of the weight. Subtracting its share would cancel, so the rest are weighed anew.
        top = int(estimate.weights.argmax())
        rest = estimate.of_samples(xp.flatnonzero(xp.arange(n) != top))
        sums[top : top + 1] = rest.evaluate(replace(job[top : top + 1], leave_out=None))
    return sums


def logpdf_loo(estimate: Estimate, action: str = "logpdf_loo") -> Array:
    estimate.require_non_negative(action)
    return estimate.logarithm(leave_one_out(estimate))


def weighted_mean(estimate: Estimate, values: Array) -> float:
    """Over the samples that have weight, whatever the others' values."""
    return float((estimate.xp.where(estimate.shares > 0, values, 0.0) * estimate.shares).sum())


def entropy(estimate: Estimate) -> float:
    return -weighted_mean(estimate, logpdf_loo(estimate, "entropy"))


def abramson_factors(estimate: Estimate) -> Array:
    """(f(X_i) / g)^(-1/2) for a fixed-bandwidth pilot f, whose geometric mean at the samples is g."""
    pilot = replace(estimate, kernel=replace(estimate.kernel, vanishing_moments=1), atol=0.0)
    scores = pilot.logpdf(pilot.samples)
    if not math.isfinite(mean := weighted_mean(pilot, scores)):
        raise ValueError(
            "adaptive: the pilot density is 0 at a sample. Use a kernel that is positive at 0."
        )
    xp = estimate.xp
    # With equal weights no factor exceeds sqrt(n). Only a lone sample of almost no weight gets far beyond.
    factors = xp.exp((mean - scores) / 2).clip(FACTOR_RANGE[0], 30 * math.sqrt(len(scores)))
    return xp.where(pilot.shares > 0, factors, 1.0)
