"""What the estimate says of its own samples: leave-one-out scores and Abramson's law."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fastkde._engine import Passes
from fastkde._inputs.parsing import LOCAL_SCALE_RANGE
from fastkde._margins.statistics import DOMINANT_SHARE, MOST_ABRAMSON_SCALE
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part, sum_parts
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array


def leave_one_out(
    estimate: Estimate, derivatives: tuple[int, ...] = (), log_atol: float = -math.inf
) -> LogSum:
    """At each sample i, the estimate from the others: sum_(j != i) s_j K_j(X_i) / (1 - s_i).

    Of a row with a count, one observation is left out. A conditional may have several slices of
    one observation, and these are left out together.
    """
    _check_leaves_some(estimate.count_with_weight)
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
    if estimate.origins is not None:
        distinct, observations = xp.unique(estimate.origins, return_inverse=True)
        if len(distinct) < n:
            return _without_slices(estimate, job, observations)
    sums = estimate.evaluate(job)
    if estimate.weights is None:
        return sums.times_exp(-math.log1p(-1 / n))
    sums = _with_rest_of_rows(estimate, job, sums)
    sums = sums.times_exp(-xp.log1p(-estimate.observation_shares.clip(0, DOMINANT_SHARE)))

    dominant = estimate.dominant_sample
    if dominant is not None:
        # Subtracting its share would cancel, so the rest are weighed anew.
        own = slice(dominant, dominant + 1)
        sums[own] = estimate.without_sample(dominant).evaluate(replace(job[own], leave_out=None))
    return sums


def _check_leaves_some(count: int) -> None:
    if count < 2:
        raise ValueError(
            "data: leaving a sample out needs at least two samples with non-zero weight."
        )


def _with_rest_of_rows(estimate: Estimate, job: PointsJob, without_row: LogSum) -> LogSum:
    """Only a part of a row with a count goes, so the sum lies between those without and with it."""
    if estimate.counts is None:
        return without_row
    xp = estimate.xp
    part_gone = 1 / estimate.counts.clip(1, None)
    with_row = estimate.evaluate(replace(job, leave_out=None))
    return without_row.times_exp(xp.log(part_gone)) + with_row.times_exp(xp.log1p(-part_gone))


def _without_slices(estimate: Estimate, job: PointsJob, observations: Array) -> LogSum:
    """At each slice, the estimate from the other observations, which are numbered from 0."""
    xp = estimate.xp
    layers = list(_layers(estimate, observations))
    sums = _with_rest_of_rows(estimate, job, sum_parts(layers, len(layers), job))
    shares = xp.bincount(observations, estimate.observation_shares)
    sums = sums.times_exp(-xp.log1p(-shares.clip(0, DOMINANT_SHARE))[observations])

    is_own = observations == shares.argmax()
    is_single = estimate.counts is None or (estimate.counts[is_own] == 1).all()
    if is_single and shares.max() > DOMINANT_SHARE:  # as for a dominant sample
        own = xp.flatnonzero(is_own)
        _check_leaves_some(1 + len(is_own) - len(own))
        others = estimate.of_samples(xp.flatnonzero(~is_own))
        sums[own] = others.evaluate(replace(job[own], leave_out=None))
    return sums


@dataclass(frozen=True)
class _Layer:
    """Slices of which no two are of one observation, so that a job can leave one out."""

    estimate: Estimate

    def solve(self, job: PointsJob) -> LogSum:
        return self.estimate.evaluate(job)


def _layers(estimate: Estimate, observations: Array) -> Iterator[Part[_Layer]]:
    """The estimate in parts. Their ranks take a slice to that of the same observation."""
    xp = estimate.xp
    log_weights = estimate.log_weights
    assert log_weights is not None
    order = xp.argsort(observations)
    in_order = observations[order]
    depths = xp.arange(len(order)) - in_order.searchsorted(in_order)
    for depth in range(int(depths.max()) + 1):
        rows = order[depths == depth]
        layer = estimate.of_samples(rows)
        places = xp.full(len(order), -1)
        places[observations[rows]] = xp.arange(len(rows))
        log_share = math.log(layer.total_weight / estimate.total_weight)
        log_share += float(log_weights[rows].max())
        yield Part(_Layer(layer), log_share, ranks=places[observations])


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
