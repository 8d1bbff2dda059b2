"""Folds a sum into a domain: the value at a point is the sum over its images that can matter."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastkde._engine import Engine
from fastkde._margins.jobs import EXACT_RTOL
from fastkde._margins.statistics import FUNCTION_FIRST_CUTOFF, IMAGE_SHARE, LOG_BELOW_FLOAT64
from fastkde._model.jobs import PointsJob
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part, sum_parts
from fastkde._statistics.boundary.base import SumAt
from fastkde._statistics.boundary.cells import mirror_signs
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.far_points import FarImages, far_points
from fastkde._statistics.boundary.images import Images, image_cutoffs
from fastkde._util.arrays import Array, namespace

_OWN_SHARE = 1 - 2 * IMAGE_SHARE


def own_job(job: PointsJob) -> PointsJob:
    """With what the other images leave of the tolerance for the points themselves."""
    return replace(job, rtol=job.rtol * _OWN_SHARE, log_atol=job.log_atol + math.log(_OWN_SHARE))


def folded_sum(engine: Engine, domain: Domain, job: PointsJob, sum_at: SumAt) -> LogSum:
    """At points in the domain. The sum at each point itself sets the tolerance for its images."""
    if not len(job):
        return sum_at(engine, job, None)
    job = own_job(job)
    own = sum_at(engine, job, None)
    log_relative = _log_sizes(own, job) + math.log(job.rtol or EXACT_RTOL)
    log_atol = job.xp.maximum(log_relative, job.log_atol) + math.log(IMAGE_SHARE)
    job = job.with_atol(log_atol)

    def by_groups(solver: type[_OtherImages | FarImages], part: PointsJob) -> LogSum:
        """Wide kernels have many images, so each group of widths is folded on its own."""
        shape = own.total.shape[1:]
        parts = []
        for group in engine.width_groups:
            images = solver(engine=group.solver, domain=domain, sum_at=sum_at, shape=shape)
            parts.append(Part(images, group.log_factor, group.ranks))
        return sum_parts(parts, len(parts), part)

    is_far = far_points(engine.kernel_sum, domain, job)
    if is_far is None:
        return _added(own, by_groups(_OtherImages, job))
    sums = own.copy()
    far = job.xp.flatnonzero(is_far)
    sums[far] = by_groups(FarImages, job[far])
    near = job.xp.flatnonzero(~is_far)
    if len(near):
        sums[near] = _added(own[near], by_groups(_OtherImages, job[near]))
    return sums


def _added(own: LogSum, others: LogSum) -> LogSum:
    """Adding is costly, and under a narrow kernel few points have other images."""
    xp = namespace(own.total)
    has_others = others.total != 0
    reached = xp.flatnonzero(has_others if has_others.ndim == 1 else has_others.any(axis=1))
    sums = own.copy()
    sums[reached] += others[reached]
    return sums


def _log_sizes(sums: LogSum, job: PointsJob) -> Array:
    """For each point, what its errors are relative to."""
    xp = job.xp
    logs = sums.log().reshape(len(job), -1)
    if len(job.derivatives) < 2:
        sizes = logs.max(axis=1)
    else:
        # The value comes with its derivatives, and each must be accurate beside its own size.
        sizes = xp.minimum(logs[:, 0], logs[:, 1:].max(axis=1))
    return xp.where(sizes > -np.inf, sizes, LOG_BELOW_FLOAT64)


@dataclass(frozen=True, kw_only=True)
class _OtherImages:
    """Sums over each point's images, apart from the point itself.

    What it leaves out, and its absolute error in the rest, are each within the job's `log_atol`.
    """

    engine: Engine
    domain: Domain
    sum_at: SumAt
    shape: tuple[int, ...]  # of one point's answer, which `sum_at` decides

    def solve(self, job: PointsJob) -> LogSum:
        kernel_sum = self.engine.kernel_sum
        if not isinstance(kernel_sum.kernel, KernelSpec):
            return self._until_settled(job)
        log_atols = job.xp.asarray(job.log_atol)
        return self._within(job, image_cutoffs(kernel_sum, self.domain, job, log_atols))

    def _until_settled(self, job: PointsJob) -> LogSum:
        """Nothing is known of a function's tails, so the cutoff doubles until nothing changes."""
        xp = job.xp
        log_rtol = math.log(IMAGE_SHARE * (job.rtol or EXACT_RTOL))
        cutoffs = xp.full(len(job), FUNCTION_FIRST_CUTOFF)
        sums = self._within(job, cutoffs)
        while True:
            previous = sums
            cutoffs *= 2
            sums = self._within(job, cutoffs)
            log_changes = (sums - previous).log().reshape(len(job), -1).max(axis=1)
            log_sizes = sums.log().reshape(len(job), -1).max(axis=1)
            if (log_changes <= xp.maximum(log_sizes + log_rtol, job.log_atol)).all():
                return sums

    def _within(self, job: PointsJob, cutoffs: Array) -> LogSum:
        xp = job.xp
        images = Images.near(self.domain, self.engine.kernel_sum, job, cutoffs)
        log_atols = xp.asarray(job.log_atol)
        sums = LogSum.zeros((len(job), *self.shape), xp)
        for number, (owners, cells) in enumerate(images.others()):
            log_counts = xp.log(images.counts[owners].astype(np.float64))
            batch = replace(
                job,
                points=images.at(owners, cells),
                log_atol=log_atols[owners] - log_counts,
                leave_out=None if job.leave_out is None else job.leave_out[owners],
            )
            signs = mirror_signs(self.domain, cells).T if job.derivatives else None
            served, found = self.sum_at(self.engine, batch, signs).grouped(owners)
            # Most jobs have one batch, which need not be added to zeros.
            sums[served] = found if number == 0 else sums[served] + found
        return sums
