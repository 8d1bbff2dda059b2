"""Direct sums, over all pairs or pruned. Each point takes the fastest loop that is right for it."""

from dataclasses import replace

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.protocol import Backend
from fastkde._margins import direct as margins
from fastkde._methods.costs import PrunedEstimate, all_pairs_seconds, whitening_seconds
from fastkde._methods.direct import operands, precision
from fastkde._methods.direct.tasks import empty_sums, run_loop
from fastkde._methods.direct.twins import have_copies, merged_copies, twins_of, with_twins
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.reference import reference_sum
from fastkde._tuning import direct as tuning
from fastkde._util.arrays import Array, namespace


def worthwhile(
    kernel_sum: KernelSum[KernelSpec], loops: list[PairLoopSpec], backend: Backend, m: int
) -> list[PairLoopSpec]:
    """Drops the leading loops that a later, more accurate one beats, as for few points it can."""
    seconds = [all_pairs_seconds(kernel_sum, loop, backend, m) for loop in loops]
    fastest = seconds.index(min(seconds))
    return loops[fastest:]


def likely_loop(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, loops: list[PairLoopSpec], backend: Backend
) -> PairLoopSpec:
    """The one that should serve most points. In many dimensions it is often not the first."""
    if job.points.d < tuning.SPARSE_DIMENSIONS or len(loops) == 1:
        return loops[0]
    columns = kernel_sum.whitened(job.points.subsample(tuning.SUBSAMPLE_POINTS))
    squared_distance = np.median(np.square(columns).sum(axis=0), keepdims=True)
    while len(loops) > 1:
        bound = precision.rounding_bound(loops[0], kernel_sum, job.rtol)
        if bound.holds(squared_distance * bound.unit**2, None, -np.inf).all():
            break
        loops = worthwhile(kernel_sum, loops[1:], backend, len(job))
    return loops[0]


def direct_sum(
    workspace: Workspace, job: PointsJob, loops: list[PairLoopSpec], pruned: PrunedEstimate | None
) -> LogSum:
    """The sums, all within tolerance, but without a compact kernel's light samples.

    Each point tries `loops` in turn until one's rounding is small enough for it; the last must be
    right for any. With an estimate for pruning they walk a tree, and otherwise visit all pairs.
    """
    sums = _by_loops(workspace, job, loops, pruned)
    if not precision.may_lose_gradients(workspace.kernel_sum, job):
        return sums
    faint = workspace.xp.flatnonzero(precision.is_faint(sums))
    if not len(faint):
        return sums
    twins = twins_of(workspace, job.points[faint])
    chosen = faint[twins >= 0]
    if len(chosen):
        merged, log_factor = merged_copies(workspace)
        without_twins = replace(job[chosen], leave_out=twins[twins >= 0])
        sums[chosen] = _by_loops(merged, without_twins, loops, pruned).times_exp(log_factor)
    return sums


def _by_loops(
    workspace: Workspace, job: PointsJob, loops: list[PairLoopSpec], pruned: PrunedEstimate | None
) -> LogSum:
    if loops[0].derivatives != job.derivatives:  # they sum the value too, to check the gradient
        with_value = replace(job, derivatives=loops[0].derivatives)
        return _by_loops(workspace, with_value, loops, pruned)[:, 1:]
    if pruned is None:
        sums = _escalate(workspace, job, loops, pruned)
    else:
        # A group of points walks the tree together, so it should lie close together.
        group = workspace.backend.group(loops[0])
        order = spatial_order(workspace, workspace.whitened(job.points), group)
        sums = empty_sums(job)
        sums[order] = _escalate(workspace, job[order], loops, pruned)

    kernel = workspace.kernel_sum.kernel
    if kernel.profile.compact and kernel.product:
        tiny = workspace.xp.flatnonzero(precision.underflowed(sums))
        if len(tiny):
            sums[tiny] = reference_sum(_without_light_samples(workspace.kernel_sum), job[tiny])
    return sums


def _without_light_samples(kernel_sum: KernelSum[KernelSpec]) -> KernelSum[KernelSpec]:
    """What a compact kernel's loop sums."""
    if kernel_sum.log_weights is None:
        return kernel_sum
    is_light = kernel_sum.log_weights < margins.LOG_LIGHTEST
    log_weights = namespace(is_light).where(is_light, -np.inf, kernel_sum.log_weights)
    return replace(kernel_sum, log_weights=log_weights)


def _escalate(
    workspace: Workspace, job: PointsJob, loops: list[PairLoopSpec], pruned: PrunedEstimate | None
) -> LogSum:
    """Tries the first loop where it has a chance, and passes the rest of the points on."""
    loop, *later = loops
    if loop.subtracts_first and pruned is None:
        return run_loop(workspace, job, None, loop, pruned)
    whitened = workspace.in_loop_units(job.points, operands.point_unit(loop), loop.dtype)
    if loop.subtracts_first:
        return run_loop(workspace, job, whitened, loop, pruned)

    backend = workspace.backend
    bound = precision.rounding_bound(loop, workspace.kernel_sum, job.rtol)
    rest = backend.inaccurate(bound, whitened, None, job.log_atol)
    if len(rest) == len(job):
        return _passed_on(workspace, job, later, pruned)
    if len(rest) > tuning.TOLERATED_HOPELESS_SHARE * len(job):
        has_chance = workspace.xp.ones(len(job), bool)
        has_chance[rest] = False
        tried = workspace.xp.flatnonzero(has_chance)
        sums = empty_sums(job)
        sums[tried] = _escalate(workspace, job[tried], loops, pruned)
    else:
        sums = run_loop(workspace, job, whitened, loop, pruned)
        if loop.checks_gradient:
            sizes = precision.checked_sizes(loop, workspace.kernel_sum, job.rtol, whitened, sums)
            rest = backend.inaccurate(bound, whitened, sizes, -np.inf)
            if loop.second_product and job.leave_out is None and len(rest):
                rest = _retry_without_twins(workspace, job, loops, rest, out=sums)
        elif loop.positive:  # its bound depends on the depth, which is known only now
            rest = backend.inaccurate(bound, whitened, precision.plain_sums(sums), job.log_atol)

    if len(rest):
        sums[rest] = _passed_on(workspace, job[rest], later, pruned)
    return sums


def _retry_without_twins(
    workspace: Workspace, job: PointsJob, loops: list[PairLoopSpec], failed: Array, out: LogSum
) -> Array:
    """Redoes those of the failed points that sit on one sample, and returns the others."""
    twins = twins_of(workspace, job.points[failed])
    has_twin = (twins >= 0) & ~have_copies(workspace)[twins]  # a copy would swamp it just the same
    chosen = failed[has_twin]
    if not len(chosen):
        return failed
    twins = twins[has_twin]
    others = _passed_on(workspace, replace(job[chosen], leave_out=twins), loops, None)
    out[chosen] = with_twins(workspace, others, twins)
    return failed[~has_twin]


def _passed_on(
    workspace: Workspace, job: PointsJob, loops: list[PairLoopSpec], pruned: PrunedEstimate | None
) -> LogSum:
    """A few points visit all pairs sooner than the samples could be prepared for another walk."""
    kernel_sum = workspace.kernel_sum
    backend = workspace.backend
    if pruned is None:
        return _escalate(workspace, job, worthwhile(kernel_sum, loops, backend, len(job)), None)
    preparing = whitening_seconds(kernel_sum, backend, len(job))
    if all_pairs_seconds(kernel_sum, loops[-1], backend, len(job)) < preparing:
        return run_loop(workspace, job, None, loops[-1], None)
    return _escalate(workspace, job, loops, pruned)
