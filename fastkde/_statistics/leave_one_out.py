"""What the estimate says of its own samples: leave-one-out scores and Abramson's law."""

import math
from dataclasses import replace

from fastkde._engine import Passes
from fastkde._inputs.parsing import LOCAL_SCALE_RANGE
from fastkde._margins.statistics import DOMINANT_SHARE, MOST_ABRAMSON_SCALE
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array


def leave_one_out(
    estimate: Estimate, derivatives: tuple[int, ...] = (), log_atol: float = -math.inf
) -> LogSum:
    """At each sample i, the estimate from the others: sum_(j != i) s_j K_j(X_i) / (1 - s_i).

    Of a row with a count, one observation is left out.
    """
    if estimate.count_with_weight < 2:
        raise ValueError(
            "data: leaving a sample out needs at least two samples with non-zero weight."
        )
    xp = estimate.xp
    n = len(estimate.samples)
    log_atol = max(log_atol, estimate.log_atol)
    job = PointsJob(
        points=estimate.folded_centres,
        rtol=estimate.rtol,
        log_atol=log_atol + math.log(1 - DOMINANT_SHARE),  # the least divisor
        leave_out=xp.arange(n),
        derivatives=derivatives,
    )
    sums = estimate.evaluate(job)
    if estimate.weights is None:
        return sums.times_exp(-math.log1p(-1 / n))
    if estimate.counts is not None:
        # Only a part of the row goes, so the sum lies between those without it and with it.
        part_gone = 1 / estimate.counts.clip(1, None)
        with_row = estimate.evaluate(replace(job, leave_out=None))
        sums = sums.times_exp(xp.log(part_gone)) + with_row.times_exp(xp.log1p(-part_gone))
    sums = sums.times_exp(-xp.log1p(-estimate.observation_shares.clip(0, DOMINANT_SHARE)))

    dominant = estimate.dominant_sample
    if dominant is not None:
        # Subtracting its share would cancel, so the rest are weighed anew.
        own = slice(dominant, dominant + 1)
        sums[own] = estimate.without_sample(dominant).evaluate(replace(job[own], leave_out=None))
    return sums


def logpdf_loo(estimate: Estimate) -> Array:
    capabilities.require(estimate, "logpdf_loo")
    return estimate.logarithm(leave_one_out(estimate))


def weighted_mean(estimate: Estimate, values: Array) -> float:
    """Over the samples that have weight, whatever the others' values."""
    if estimate.weights is None:
        return float(values.sum()) / len(values)
    counted = estimate.xp.where(estimate.shares > 0, values, 0.0)
    return float((counted * estimate.shares).sum())


def abramson_scales(estimate: Estimate) -> Array:
    """The local scales (f(X_i) / g)^(-1/2).

    Here f is a pilot estimate with the fixed bandwidth, and g its geometric mean at the samples.
    """
    pilot = replace(estimate, kernel=replace(estimate.kernel, vanishing_moments=1), atol=0.0)
    logs = pilot.logpdf(pilot.samples)
    mean_log = weighted_mean(pilot, logs)
    if not math.isfinite(mean_log):
        raise ValueError(
            "adaptive: the pilot density is 0 at a sample. Use a kernel that is positive at 0."
        )
    xp = estimate.xp
    least, _ = LOCAL_SCALE_RANGE
    greatest = MOST_ABRAMSON_SCALE * math.sqrt(estimate.observation_count)

    def into_scales(block: slice) -> None:
        values = logs[block]
        values -= mean_log
        values *= -0.5
        xp.exp(values, out=values)
        values.clip(least, greatest, out=values)

    Passes.of(estimate.settings).in_blocks(into_scales, logs[:, None])
    local_scales = logs
    return local_scales if pilot.weights is None else xp.where(pilot.shares > 0, local_scales, 1.0)
