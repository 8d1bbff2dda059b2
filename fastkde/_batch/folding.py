"""Folds many groups' sums into their domain: each point's value is the sum over its images."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastkde._batch.stack import Stack
from fastkde._engine import BatchEngine, pair_operations
from fastkde._margins import statistics as margins
from fastkde._margins.jobs import EXACT_RTOL, harmless_slip
from fastkde._model.coordinates import Coordinates
from fastkde._model.grouped import GroupedJob, GroupedSum, stretches
from fastkde._model.kernel_derivatives import ceiling
from fastkde._model.logsum import LogSum
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.images import (
    ABOVE,
    BELOW,
    Images,
    count_beyond,
    log_crowding,
    squared_cutoffs,
)
from fastkde._statistics.estimate import Estimate
from fastkde._tuning import batches as tuning
from fastkde._util.arrays import Array, Namespace, to_device, to_host


def folded_sums(
    engine: BatchEngine, stack: Stack, grouped: GroupedSum, job: GroupedJob
) -> tuple[LogSum, Array]:
    """The sums, and which groups they serve: those whose points have few enough images."""
    pooled = stack.pooled
    domain = pooled.domain
    assert domain is not None
    shape = (pooled.samples.d, len(stack))
    spans = np.broadcast_to(stack.frames.spans, shape)
    finest_widths = np.broadcast_to(stack.bandwidths.finest_widths(), shape)
    slips = margins.IMAGE_ROUNDING * (domain.magnitudes[:, None] / finest_widths).sum(axis=0)
    needs_digits = grouped.is_wanted & (slips > harmless_slip(job.rtol))
    log_peaks = grouped.log_factors + np.log(stack.weights.totals)

    points = job.points.to_device(engine.loops.xp)
    job = replace(job, points=Coordinates(points.value, points.residual))  # images need float64
    sums = LogSum(engine.loops.xp.empty(len(job)), engine.loops.xp.empty(len(job)))
    is_served = grouped.is_wanted.copy()
    most_points = engine.loops.sizes.folded_points / max(points.d / tuning.FOLDED_AXES, 1)

    def fold(groups: slice) -> None:
        block = _Block(
            engine=replace(engine, progress=False),
            pooled=pooled,
            domain=domain,
            grouped=grouped[groups],
            spans=spans[:, groups],
            log_peaks=log_peaks[groups],
            keeps_digits=bool(needs_digits[groups].any()),
            images_per_call=math.ceil(tuning.IMAGES_PER_FOLDED_POINT * most_points),
        )
        found, crowded = block.sums(job[groups])
        results = slice(int(job.edges[groups.start]), int(job.edges[groups.stop]))
        sums.scale[results] = found.scale
        sums.total[results] = found.total
        is_served[groups][crowded] = False

    blocks = stretches(np.diff(job.edges), most_points)
    engine.run(fold, [each for each in blocks if grouped.is_wanted[each].any()], "all pairs")
    return sums, is_served


@dataclass(frozen=True, kw_only=True)
class _Block:
    """Some consecutive groups."""

    engine: BatchEngine
    pooled: Estimate
    domain: Domain
    grouped: GroupedSum
    spans: Array  # (d, B)
    log_peaks: Array  # of each group's density, were all its samples at one place
    keeps_digits: bool  # as rounding an image's coordinates would show
    images_per_call: int

    def sums(self, job: GroupedJob) -> tuple[LogSum, Array]:
        """At any points. Also lists the groups whose points have too many images."""
        xp = job.points.xp
        results = xp.arange(len(job))
        codes = to_device(job.edges, xp).searchsorted(results, side="right") - 1
        points = job.points[results % len(job.points)] if job.are_shared else job.points
        is_usable = xp.isfinite(points.table.T) & ~self.domain.outside(points)
        is_wanted = to_device(self.grouped.is_wanted, xp).take(codes)
        inside = xp.flatnonzero(is_usable.all(axis=0) & is_wanted)

        sums = LogSum.zeros(len(job), xp)
        sums.total[xp.isnan(points.table).any(axis=1)] = np.nan
        if not len(inside):
            return sums, np.arange(0)
        leave_out = inside if job.leaves_out else None
        found, crowded = self._inside(self.pooled.wrapped(points[inside]), codes[inside], leave_out)
        sums.scale[inside] = found.scale
        sums.total[inside] = found.total
        return sums, crowded

    def _inside(
        self, points: Coordinates, codes: Array, leave_out: Array | None
    ) -> tuple[LogSum, Array]:
        """The sum at each point itself sets the tolerance for its images."""
        sums = self._plain(points, codes, leave_out)
        images, is_crowded = self._images(points, codes, self._cutoffs(sums, codes))
        for owners, cells in images.others(self.images_per_call):
            own_rows = None if leave_out is None else leave_out.take(owners)
            others = self._plain(images.at(owners, cells), codes.take(owners), own_rows)
            reached, totals = others.grouped(owners)
            added = sums[reached] + totals
            sums.scale[reached] = added.scale
            sums.total[reached] = added.total
        return sums, np.flatnonzero(to_host(is_crowded))

    def _plain(self, points: Coordinates, codes: Array, leave_out: Array | None) -> LogSum:
        """At points whose groups' `codes` ascend."""
        edges = to_host(codes.searchsorted(points.xp.arange(len(self.log_peaks) + 1)))
        job = GroupedJob(points=points, edges=edges.astype(np.int64), rtol=self.pooled.rtol)
        return self.engine.sums(self.grouped, job, leave_out)

    def _cutoffs(self, own: LogSum, codes: Array) -> Array:
        """How many bandwidths beyond a bound images cease to matter. See `image_cutoffs`."""
        xp = own.xp
        kernel = self.grouped.kernel
        if kernel.profile.compact:
            ones: Array = xp.ones(len(codes))
            return ones
        height, rate = ceiling(kernel, len(self.spans), ())
        log_most = self.log_peaks + height + log_crowding(self.spans.T, self.domain)
        log_share = math.log(margins.IMAGE_SHARE * (self.pooled.rtol or EXACT_RTOL))
        log_ratios = to_device(log_most - log_share, xp).take(codes) - own.log()
        return xp.sqrt(squared_cutoffs(kernel.profile, rate, log_ratios))

    def _images(self, points: Coordinates, codes: Array, cutoffs: Array) -> tuple[Images, Array]:
        """Those within the cutoffs, and a mask of the groups with too many to be given any."""
        xp = points.xp
        domain = self.domain
        first = xp.zeros((points.d, len(points)), np.int64)
        sizes = xp.ones((points.d, len(points)), np.int64)
        counts = xp.ones(len(points))
        for axis in domain.bounded:
            distances = cutoffs * to_device(self.spans[axis].copy(), xp).take(codes)
            below = _count_beyond(domain, points, axis, BELOW, distances)
            above = _count_beyond(domain, points, axis, ABOVE, distances)
            first[axis] = -below
            sizes[axis] = below + above + 1
            counts *= sizes[axis]

        counts = xp.where(counts > tuning.MOST_IMAGES, np.inf, counts)
        is_crowded = xp.bincount(codes, counts, len(self.log_peaks)) > self._most_images(xp)
        is_left_out = is_crowded.take(codes)
        images = Images(
            domain=domain,
            points=points,
            first=xp.where(is_left_out, 0, first),
            sizes=xp.where(is_left_out, 1, sizes),
            keeps_digits=self.keeps_digits or points.residual is not None,
        )
        return images, is_crowded

    def _most_images(self, xp: Namespace) -> Array:
        """Of all of each group's points. With more, it is quicker alone, folded axis by axis."""
        grouped = self.grouped
        per_pair = pair_operations(len(self.spans), diagonal=grouped.whitening.shape[-1] == 1)
        per_image = np.diff(grouped.edges) * float(per_pair) + tuning.IMAGE_OPERATIONS
        most_operations = tuning.FOLDING_ALLOWANCE * self.engine.loops.sizes.most_operations
        return to_device(most_operations / per_image, xp)


def _count_beyond(
    domain: Domain, points: Coordinates, axis: int, side: int, distances: Array
) -> Array:
    """As `count_beyond`, for either side of any axis. It stops counting once there are too many."""
    bound = domain.lower[axis] if side == BELOW else domain.upper[axis]
    if not math.isfinite(bound):
        none: Array = points.xp.zeros(len(points), np.int64)
        return none
    if domain.closed[axis]:
        distances = distances.clip(None, (tuning.MOST_IMAGES + 1) * float(domain.length[axis]))
    return count_beyond(domain, points, axis, side, distances)
