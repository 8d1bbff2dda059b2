"""Folds a sum into a domain: the value at a point is the sum over its images that can matter."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._margins.jobs import EXACT_RTOL
from fastkde._margins.statistics import FUNCTION_FIRST_CUTOFF, IMAGE_SHARE, LOG_BELOW_FLOAT64
from fastkde._margins.walls import OWN_SHARE_ON_LATTICES, SUMMED_SHARE_ON_LATTICES
from fastkde._model.jobs import PointsJob
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import NO_SCALE, LogSum
from fastkde._model.parts import Part, Solves, sum_parts
from fastkde._statistics.boundary.base import SumAt, plain_sums
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.far_points import FarImages, far_points
from fastkde._statistics.boundary.images import image_cutoffs
from fastkde._statistics.boundary.routes import Route, Router
from fastkde._statistics.boundary.search import ImageSearch
from fastkde._statistics.boundary.tables import Table
from fastkde._tuning.statistics import (
    DEPTH_TO_ROUTE_AGAIN,
    FEWEST_AXES_TO_PRUNE,
    FEWEST_POINTS_IN_A_SERIES,
    MOST_SERIES_POINTS_PER_SAMPLE,
    MOST_TABLED_AXES,
    TIGHTEST_EVENLY_SHARED_RTOL,
)
from fastkde._util.arrays import Array, namespace


class _Shares(NamedTuple):
    """How a point's tolerance is split."""

    own: float  # for the point itself, and for each image's relative error
    summed: float  # of `own`, for the absolute error in all the images that are summed

    @classmethod
    def of(cls, job: PointsJob) -> Self:
        if job.points.d <= MOST_TABLED_AXES and job.rtol >= TIGHTEST_EVENLY_SHARED_RTOL:
            return cls(OWN_SHARE_ON_LATTICES, SUMMED_SHARE_ON_LATTICES)
        return cls(1 - 2 * IMAGE_SHARE, IMAGE_SHARE)


def own_job(job: PointsJob) -> PointsJob:
    """With what the other images leave of the tolerance for the points themselves."""
    share = _Shares.of(job).own
    return replace(job, rtol=job.rtol * share, log_atol=job.log_atol + math.log(share))


def first_route(engine: Engine, domain: Domain, job: PointsJob, sum_at: SumAt) -> Route:
    return _router(own_job(job), sum_at).quickest(engine, domain)


def _router(job: PointsJob, sum_at: SumAt, log_size: float = 0.0) -> Router:
    """Plain sums of derivatives keep each image's own signs, which folding by axes would turn."""
    may_fold = not job.derivatives or sum_at is not plain_sums
    return Router(job, may_fold=may_fold, log_size=log_size)


def folded_sum(engine: Engine, domain: Domain | None, job: PointsJob, sum_at: SumAt) -> LogSum:
    """At points in the domain."""
    most_in_a_series = MOST_SERIES_POINTS_PER_SAMPLE * len(engine.kernel_sum)
    if domain is not None and FEWEST_POINTS_IN_A_SERIES <= len(job) <= most_in_a_series:
        engine = _for_a_series(engine)
    if domain is not None and sum_at is plain_sums:
        table = Table.for_job(engine, domain, job)
        if table is not None and Router(job).has_images(Route(engine, domain)):
            return table.solve(engine, job, lambda part: _by_route(engine, domain, part, sum_at))
    return _by_route(engine, domain, job, sum_at)


def _for_a_series(engine: Engine) -> Engine:
    """The points and their images are several jobs, which should share one lattice."""
    if engine.settings.expected_calls > 1:
        return engine
    settings = replace(engine.settings, expected_calls=2)
    return engine.cached("series", lambda: Engine(engine.kernel_sum, settings))


def _fit_for(engine: Engine, job: PointsJob) -> Engine:
    """The same sum, but planned for this job alone if it is too large for a series.

    A series is planned for about as many points as samples. A group of a few wide kernels is summed
    at far more images than that.
    """
    most_in_a_series = MOST_SERIES_POINTS_PER_SAMPLE * len(engine.kernel_sum)
    if engine.settings.expected_calls == 1 or len(job) <= most_in_a_series:
        return engine
    settings = replace(engine.settings, expected_calls=1)
    return engine.cached("one call", lambda: Engine(engine.kernel_sum, settings))


def _by_route(engine: Engine, domain: Domain | None, job: PointsJob, sum_at: SumAt) -> LogSum:
    if domain is not None and len(job):
        engine, domain = first_route(engine, domain, job, sum_at)
    if domain is None or not len(job):
        return sum_at(engine, job, None)
    return _over_images(engine, domain, job, sum_at)


def _over_images(engine: Engine, domain: Domain, whole: PointsJob, sum_at: SumAt) -> LogSum:
    """The sum at each point itself sets the tolerance for its images."""
    xp = whole.xp
    job = own_job(whole)
    own = sum_at(engine, job, None)
    log_sizes = _log_sizes(own, job)
    log_atol = xp.maximum(log_sizes + math.log(job.rtol or EXACT_RTOL), job.log_atol)
    log_atol += math.log(IMAGE_SHARE)
    job = job.with_atol(log_atol)

    summed_share = _Shares.of(whole).summed
    shape = own.total.shape[1:]

    def by_groups(
        solver: Callable[..., Solves], groups: list[Part[Engine]], part: PointsJob
    ) -> LogSum:
        """Wide kernels have many images, so each group of widths is folded on its own."""
        parts = []
        for group in groups:
            images = solver(engine=group.solver, domain=domain, sum_at=sum_at, shape=shape)
            parts.append(Part(images, group.log_factor, group.ranks))
        return sum_parts(parts, len(parts), part)

    def at_other_images(part: PointsJob) -> LogSum:
        solver = functools.partial(_OtherImages, summed_share=summed_share)
        return by_groups(solver, Router(part).groups(engine, domain), part)

    def with_far_apart(is_far: Array, far_sums: Callable[[Array], LogSum]) -> LogSum:
        sums = own.copy()
        far = xp.flatnonzero(is_far)
        sums[far] = far_sums(far)
        near = xp.flatnonzero(~is_far)
        if len(near):
            sums[near] = _added(own[near], at_other_images(job[near]))
        return sums

    # A small sum has more images that matter than the route was chosen for.
    if len(domain.bounded) >= FEWEST_AXES_TO_PRUNE and engine.kernel_sum.kernel.is_gaussian:
        is_deep = log_atol < -DEPTH_TO_ROUTE_AGAIN
        if is_deep.any():
            router = _router(
                whole[xp.flatnonzero(is_deep)], sum_at, float(log_sizes[is_deep].mean())
            )
            route = router.other_than_images(engine, domain)
            if route is not None:
                return with_far_apart(is_deep, lambda far: folded_sum(*route, whole[far], sum_at))

    is_far = far_points(engine.kernel_sum, domain, job)
    if is_far is None:
        return _added(own, at_other_images(job))
    return with_far_apart(is_far, lambda far: by_groups(FarImages, engine.width_groups, job[far]))


def _shared_scale(sums: LogSum) -> float | None:
    scales, shift = sums.split_scale()
    if scales is None:
        return shift
    return None if any(scales.strides) else float(scales[(0,) * scales.ndim]) + shift


def _added(own: LogSum, others: LogSum) -> LogSum:
    """Adding is costly unless they have one scale, and few points may have other images."""
    scale = _shared_scale(own)
    if scale is not None and scale == _shared_scale(others):
        return LogSum.plain(own.total + others.total, scale)
    xp = namespace(own.total)
    has_others = others.total != 0
    reached = xp.flatnonzero(has_others if has_others.ndim == 1 else has_others.any(axis=1))
    if not len(reached):
        return own
    sums = own.copy()
    sums[reached] += others[reached]
    return sums


def by_owner(sums: LogSum, owners: Array, m: int) -> LogSum:
    """For each of m points, the total of the rows that it owns. They may be in any order."""
    xp = sums.xp
    shape = (m, *sums.total.shape[1:])
    columns = math.prod(shape[1:])
    places = owners if columns == 1 else (owners[:, None] * columns + xp.arange(columns)).ravel()
    scale = _shared_scale(sums)
    if scale is not None:
        totals = xp.bincount(places, sums.total.ravel(), m * columns)
        return LogSum.plain(totals.reshape(shape), scale)

    totals = sums.total.ravel()
    scales = xp.where(totals == 0, NO_SCALE, sums.scale.ravel())
    greatest = xp.full(m * columns, NO_SCALE)
    xp.maximum.at(greatest, places, scales)
    totals = xp.bincount(places, totals * xp.exp(scales - greatest.take(places)), m * columns)
    return LogSum(greatest, totals).reshape(*shape)


def _log_sizes(sums: LogSum, job: PointsJob) -> Array:
    """For each point, what its errors are relative to."""
    xp = job.xp
    logs = sums.log().reshape(len(job), -1)
    if len(job.derivatives) < 2:
        sizes = logs[:, 0] if logs.shape[1] == 1 else logs.max(axis=1)
    else:
        # The value comes with its derivatives, and each must be accurate beside its own size.
        sizes = xp.minimum(logs[:, 0], logs[:, 1:].max(axis=1))
    return xp.where(sizes > -np.inf, sizes, LOG_BELOW_FLOAT64)


@dataclass(frozen=True, kw_only=True)
class _OtherImages:
    """Sums over each point's images, apart from the point itself.

    What it leaves out is within the job's `log_atol`, which is `IMAGE_SHARE` of a tolerance. Its
    absolute error in the rest is within `summed_share` of that tolerance.
    """

    engine: Engine
    domain: Domain
    sum_at: SumAt
    shape: tuple[int, ...]  # of one point's answer, which `sum_at` decides
    summed_share: float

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
        search = ImageSearch.of(self.engine, self.domain, job, cutoffs)
        search.check_count()
        log_atols = job.xp.asarray(job.log_atol) + math.log(self.summed_share / IMAGE_SHARE)
        sums = None
        for images in search.others():
            batch = replace(
                job,
                points=images.points,
                log_atol=(log_atols - search.log_counts(images)).take(images.owners),
                leave_out=None if job.leave_out is None else job.leave_out[images.owners],
            )
            at_images = self.sum_at(_fit_for(self.engine, batch), batch, images.signs)
            found = by_owner(at_images, images.owners, len(job))
            sums = found if sums is None else _added(sums, found)
        return LogSum.plain(job.xp.zeros((len(job), *self.shape))) if sums is None else sums
