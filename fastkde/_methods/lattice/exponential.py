"""The exponential kernel, as a mixture of Gaussians whose sums go to the lattice."""

import functools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._margins import lattice as margins
from fastkde._margins.direct import TIGHTEST_EXP_ERROR
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.costs import estimate_pruned
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice.scale_mixture import GaussianScaleMixture, scale_mixture
from fastkde._model.jobs import FREE, PointsJob
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._model.profiles import PROFILES
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


def mixture_sum(job: PointsJob, mixture: GaussianScaleMixture, context: Context) -> Result:
    """The widest component comes first, so that the sum so far can excuse the narrow ones."""
    xp = context.xp
    beyond_cutoff = context.workspace.kernel_sum.total_weight * mixture.tail_height
    least_sum = beyond_cutoff / (margins.CUTOFF_SHARE * job.rtol)  # beside which that is lost
    rtol = margins.COMPONENT_SHARE * job.rtol
    share_of_sum_so_far = margins.SUM_SO_FAR_SHARE * job.rtol / mixture.component_count

    total = xp.zeros(job.shape)
    plain_sums = total[:, 0] if job.value_columns else total
    certified = xp.ones(len(job), bool)
    for part in _parts(mixture, context):
        log_atol = xp.log(xp.maximum(plain_sums, least_sum) * share_of_sum_so_far)
        share = replace(job, rtol=rtol, log_atol=log_atol, routing=FREE).for_part(part.log_factor)
        result = part.solver.attempt(share, tuning.TOLERATED_IN_A_COMPONENT)
        total += result.sums.value(part.log_factor, overwrite=True)
        certified[xp.asarray(result.uncertified)] = False
    certified &= plain_sums >= least_sum
    return Result(LogSum.plain(total), xp.flatnonzero(~certified))


def _parts(mixture: GaussianScaleMixture, context: Context) -> Iterable[Part[Context]]:
    """They are kept for the next call, unless that would take too much memory."""
    parts = (
        Part(context.for_sum(component.kernel_sum), component.log_height)
        for component in mixture.components(context.workspace.kernel_sum)
    )
    if len(context.kernel_sum) * len(mixture.widths) > tuning.MOST_KEPT_COMPONENT_SAMPLES:
        return parts
    return context.cache.get("components", mixture, lambda: list(parts))


def _seconds_apart_from_nodes(job: PointsJob, context: Context) -> float:
    speeds = context.backend.speeds
    stencils = (len(context.kernel_sum) + len(job)) * speeds.stencil[job.points.d - 1]
    return tuning.TYPICAL_COMPONENTS * (tuning.CALLS_PER_COMPONENT * speeds.call + stencils)


def _seconds(
    mixture: GaussianScaleMixture, sides: Array, job: PointsJob, context: Context
) -> float:
    """For samples in a box with these whitened sides."""
    d = job.points.d
    speeds = context.backend.speeds
    extents = tuning.BOX_GROWTH * sides / mixture.widths[:, None] + tuning.TYPICAL_MARGINS
    nodes = np.prod(extents / tuning.TYPICAL_CELL, axis=1).sum()
    per_axis = tuning.TYPICAL_TAPS * speeds.tap + tuning.PASSES_PER_NODE * speeds.element
    filtering = nodes * tuning.BALL_IN_CUBE[d - 1] * d * per_axis

    tips = mixture.tips(context.kernel_sum)
    loop = PairLoopSpec(
        kernel=tips.kernel,
        d=d,
        distance="difference",
        dtype=np.dtype(np.float64),
        exp_error=TIGHTEST_EXP_ERROR,  # any will do, as a tip has no exponential
    )
    summing_tips = estimate_pruned(tips, job, loop, context.backend).seconds(len(job))
    lattices = _seconds_apart_from_nodes(job, context) + filtering
    return (1 + job.value_columns) * lattices + summing_tips


def _least_seconds(job: PointsJob, context: Context) -> float:
    return tuning.EXPONENTIAL_SAFETY * _seconds_apart_from_nodes(job, context)


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    if kernel_sum.kernel.profile != PROFILES["exponential"] or kernel_sum.kernel.product:
        return None
    allowed_beyond = margins.CUTOFF_SHARE * job.rtol
    cutoff = math.ceil(math.log(tuning.CUTOFF_HEADROOM * kernel_sum.total_weight / allowed_beyond))
    subsample = kernel_sum.whitened(kernel_sum.samples.subsample(tuning.SAMPLES_TO_MEASURE_BOX))
    lower, upper = np.quantile(subsample, tuning.BOX_QUANTILES, axis=1)

    # A wider tip has more pairs in it, and leaves the lattices coarser.
    seconds = {}
    for tip_radius in tuning.TIP_RADII:
        mixture = scale_mixture(tip_radius, job.rtol, cutoff)
        if mixture is not None:
            seconds[mixture] = _seconds(mixture, upper - lower, job, context)
    if not seconds:
        return None
    best = min(seconds, key=seconds.__getitem__)
    run = functools.partial(mixture_sum, mixture=best, context=context)
    return Plan(run=run, seconds=seconds[best], family="lattice")


METHOD: Method[PointsJob] = Method(
    name="exponential lattice",
    supports=(
        Feature.POINTS
        | COMPILED
        | Feature.VALUES
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
)
