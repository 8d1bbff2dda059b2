"""A few Gaussian sums far from the data's centre, without the many samples that lie near it.

The lattice leaves such points where tails are heavy. One pass sets the samples' *core* aside, which
takes far less time than ordering it into a tree that no point would enter.
"""

import math
from dataclasses import replace

import numpy as np

from fastkde._margins.expansions import CORE_SHARE, CORE_SLIPS
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.direct import precision
from fastkde._methods.features import Feature
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.parts import Part
from fastkde._tuning import expansions as tuning
from fastkde._util.arrays import Array


def _radii(kernel_sum: KernelSum[KernelSpec], coordinates: Coordinates) -> Array:
    """In bandwidths from the samples' middle."""
    columns = kernel_sum.whitened(coordinates)
    return np.sqrt(np.einsum("ij,ij->j", columns, columns))


def _beyond(context: Context, radius: float) -> Part[Context] | None:
    """The samples outside the core, if any has weight."""
    kernel_sum = context.kernel_sum
    workspace = context.workspace

    def outside(block: slice) -> Array:
        return np.flatnonzero(_radii(kernel_sum, kernel_sum.samples[block]) > radius) + block.start

    blocks = workspace.blocks(len(kernel_sum), kernel_sum.samples.d)
    index = np.concatenate(list(workspace.run(outside, blocks)))
    if not len(index) or not kernel_sum[index].has_weight:
        return None
    return Part.of_samples(kernel_sum, index, context.for_sum)


def _log_from_core(kernel_sum: KernelSum[KernelSpec], job: PointsJob, radius: float) -> Array:
    """The most that the core can add to any of each point's sums.

    At a distance r, a derivative of order k is at most (r + k)^k exp(-r^2 / 2), which falls from
    r = 1 on.
    """
    slip = CORE_SLIPS * precision.coordinate_error(np.dtype(np.float64), kernel_sum.bandwidth)
    gaps = _radii(kernel_sum, job.points) * (1 - slip) - radius * (1 + slip)
    order = max(job.derivatives, default=0)
    log_terms = order * np.log(np.maximum(gaps, 1) + order) - gaps**2 / 2
    return np.where(gaps >= 1, math.log(kernel_sum.total_weight) + log_terms, np.inf)


def _sum(context: Context, radius: float, job: PointsJob) -> Result:
    part = context.cache.get("outskirts", radius, lambda: _beyond(context, radius))
    if part is None:
        return Result(job.zero_sums(), np.arange(len(job)))
    rest = replace(job, rtol=(1 - CORE_SHARE) * job.rtol)
    rest = replace(rest, routing=job.routing.after_failure(METHOD.name))
    sums = part.solve(rest.with_atol(job.log_atol + math.log1p(-CORE_SHARE)))

    log_sizes = sums.log().reshape(len(job), -1).min(axis=1)
    log_allowed = np.logaddexp(log_sizes + math.log(job.rtol), job.log_atol)
    log_allowed += math.log(CORE_SHARE / (1 + job.rtol))
    is_within = _log_from_core(context.kernel_sum, job, radius) <= log_allowed
    return Result(sums, np.flatnonzero(~is_within))


def _passing_seconds(context: Context) -> float:
    speeds = context.backend.speeds
    passes = tuning.CORE_PASSES * context.kernel_sum.samples.table.size * speeds.element
    return passes / context.settings.expected_calls + tuning.FIXED_CALLS * speeds.call


def _suits(job: PointsJob, kernel_sum: KernelSum[KernelSpec]) -> bool:
    has_few_points = len(job) < tuning.MOST_OUTSKIRTS_SHARE * len(kernel_sum)
    return kernel_sum.kernel.is_gaussian and has_few_points


def _least_seconds(job: PointsJob, context: Context) -> float:
    if not _suits(job, context.kernel_sum):
        return math.inf
    return max(_passing_seconds(context), costs.worth_estimating_seconds(job.points.d))


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    if not _suits(job, kernel_sum):
        return None
    depth = math.log(len(kernel_sum) / (CORE_SHARE * job.rtol)) + tuning.OUTSKIRTS_DEPTH
    innermost = _radii(kernel_sum, job.points.subsample(tuning.CORE_SUBSAMPLE)).min()
    radius = innermost - math.sqrt(2 * depth)
    if not radius > 1:
        return None
    radius = tuning.CORE_RATIO ** math.floor(math.log(radius, tuning.CORE_RATIO))
    samples = kernel_sum.samples.subsample(tuning.CORE_SUBSAMPLE)
    share = (np.count_nonzero(_radii(kernel_sum, samples) > radius) + 1) / len(samples)
    if share > tuning.MOST_OUTSKIRTS_SHARE:
        return None

    loop = precision.loops(kernel_sum, job, context.backend, pruned=True)[0]
    pruned = costs.estimate_pruned(kernel_sum, job, loop, context.backend)
    preparing = _passing_seconds(context)
    preparing += share * pruned.building / context.settings.expected_calls
    return Plan(
        run=lambda job: _sum(context, radius, job),
        seconds=preparing + len(job) * pruned.per_point,
        preparing_seconds=preparing,
        family="pruned tiles",
    )


METHOD: Method[PointsJob] = Method(
    name="outskirts",
    supports=(
        Feature.POINTS
        | Feature.CPU_LOOPS
        | Feature.DERIVATIVES
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
)
