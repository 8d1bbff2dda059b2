"""Folds a sum into a domain: the value at a point is the sum over all its images that can matter."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._margins.jobs import EXACT_RTOL, harmless_slip
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import ceiling
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array, namespace, slices
from fastkde._util.caching import cached_property

MOST_IMAGES = 10**7  # of one point
_IMAGES_PER_CALL = 2**21
_IMAGE_ROUNDING = 2 * float(
    np.finfo(np.float64).eps
)  # of `Domain.rounded_image`, relative to the bounds
_SHARE = 0.05  # of the tolerance for the images left out, and as much again for error in the others

# Sums at some points. Its last argument is -1 along each axis on which a point is a mirror image, else 1.
Evaluate = Callable[[Engine, PointsJob, Array | None], LogSum]


@dataclass(frozen=True)
class Images:
    """For each point, a box of cells: `first` and `sizes` are (d, m)."""

    domain: Domain
    points: Coordinates
    first: Array
    sizes: Array
    delicate: bool  # whether rounding an image's coordinates would show

    @classmethod
    def near(cls, domain: Domain, kernel_sum: KernelSum[Any], job: PointsJob, radii: Array) -> Self:
        """The images within `radii` bandwidths, one for each point, of the box around the samples."""
        xp = namespace(radii)
        points = job.points
        first = xp.zeros((points.d, len(points)), np.int64)
        sizes = xp.ones((points.d, len(points)), np.int64)
        counts = 1.0
        for axis in domain.bounded:
            above_low, below_high = domain.clearances(kernel_sum.samples.exact_extremes, axis)
            margins = radii * float(kernel_sum.spans[axis])
            below = _count_beyond(domain, points, axis, -1, margins - float(above_low[0]))
            above = _count_beyond(domain, points, axis, 1, margins - float(below_high[1]))
            first[axis] = -below
            sizes[axis] = below + above + 1
            counts = counts * (below + above + 1.0)
        check_count(float(xp.max(counts)))
        return cls(domain, points, first, sizes, _is_delicate(domain, kernel_sum, job))

    @cached_property
    def counts(self) -> Array:
        return self.sizes.prod(axis=0)

    def cells(self, owners: Array, ordinals: Array) -> Array:
        """(d, len(owners)): the cell of each owner's image with that ordinal."""
        cells = self.first.take(owners, axis=1)
        for axis in self.domain.bounded:
            ordinals, steps = namespace(cells).divmod(ordinals, self.sizes[axis].take(owners))
            cells[axis] += steps
        return cells

    def at(self, owners: Array, cells: Array) -> Coordinates:
        points = self.points[owners]
        if self.delicate:
            return self.domain.image(points, cells)
        for axis in self.domain.bounded:
            points.value[:, axis] = self.domain.rounded_image(
                axis, points.value[:, axis], cells[axis]
            )
        return points

    def others(self) -> Iterator[tuple[Array, Array]]:
        """Batches of (owners, cells) for every image but the points themselves."""
        xp, own = namespace(self.first), 0
        for axis in reversed(self.domain.bounded):
            own = own * self.sizes[axis] - self.first[axis]
        counts = self.counts - 1
        ends = xp.cumsum(counts)
        for batch in slices(int(ends[-1]), _IMAGES_PER_CALL):
            numbers = xp.arange(batch.start, batch.stop)
            owners = ends.searchsorted(numbers, side="right")
            ordinals = numbers - (ends - counts).take(owners)
            yield owners, self.cells(owners, ordinals + (ordinals >= xp.take(own, owners)))


def _count_beyond(domain: Domain, points: Coordinates, axis: int, side: int, reach: Array) -> Array:
    """How many of each point's images lie within `reach` beyond the lower (side -1) or the upper (side 1) bound."""
    counts = domain.cells_within(axis, reach)
    check_count(float(counts.max()))
    counts = counts.astype(np.int64)
    if not counts.any():
        return counts
    last_is_too_far = (counts > 0) & (domain.overshoots(points, axis, side * counts) > reach)
    return namespace(counts).where(last_is_too_far, counts - 1, counts)


def _is_delicate(domain: Domain, kernel_sum: KernelSum[Any], job: PointsJob) -> bool:
    if job.points.residual is not None:
        return True
    bandwidth = kernel_sum.bandwidth
    slip = _IMAGE_ROUNDING * float((domain.magnitudes / bandwidth.widths).max())
    return slip * bandwidth.conditioning / kernel_sum.least_scale > harmless_slip(job.rtol)


def cells_between(first: Array, last: Array) -> Array:
    """(d, count): every cell from `first` to `last`, on the host."""
    return (
        np.indices((last - first + 1).astype(int)).reshape(len(first), -1)
        + first.astype(int)[:, None]
    )


def check_count(images: float) -> None:
    if images > MOST_IMAGES:
        raise ValueError(
            f"bandwidth: the kernel is so much wider than the bounds that a point has {images:.1g} images, and "
            f"the limit is {MOST_IMAGES:.0g}. Use a narrower bandwidth."
        )


def radii(
    kernel_sum: KernelSum[KernelSpec], domain: Domain, job: PointsJob, log_negligible: Array
) -> Array:
    """How far from the samples, in bandwidths, images can together still add more than `exp(log_negligible)`."""
    xp, profile = namespace(log_negligible), kernel_sum.kernel.profile
    if profile.compact:
        return xp.ones(len(job))
    height, rate = ceiling(kernel_sum.kernel, job.points.d, job.derivatives)
    crowding = np.log(3 + 100 * kernel_sum.spans / np.where(domain.closed, domain.length, np.inf))[
        domain.bounded
    ].sum()
    v = xp.maximum(math.log(kernel_sum.total_weight) + height + crowding - log_negligible, 0) / rate
    squares = v if profile.squared else v * v
    # A point that is far along an open axis has all its images as far.
    for axis in (
        sorted({*range(job.points.d)} - {*domain.bounded}) if kernel_sum.bandwidth.diagonal else ()
    ):
        gaps = _gaps(job.points, kernel_sum.samples.exact_extremes, axis) / float(
            kernel_sum.spans[axis]
        )
        squares = xp.fmax(squares - gaps * gaps, 0)
    return xp.sqrt(squares)


def _gaps(points: Coordinates, box: Coordinates, axis: int) -> Array:
    """How far along one axis each point is from the box with these two corners."""
    least, greatest = box.value[:, axis].tolist()
    least_residual, greatest_residual = (
        (0.0, 0.0) if box.residual is None else box.residual[:, axis].tolist()
    )
    below = -points.offsets_along(axis, least, least_residual)
    above = points.offsets_along(axis, greatest, greatest_residual)
    return namespace(below).maximum(below, above).clip(0, None)


def own_job(job: PointsJob) -> PointsJob:
    """With what is left of the tolerance for the points themselves."""
    return replace(
        job, rtol=job.rtol * (1 - 2 * _SHARE), log_atol=job.log_atol + math.log(1 - 2 * _SHARE)
    )


def folded_sum(evaluate: Evaluate, engine: Engine, domain: Domain, job: PointsJob) -> LogSum:
    """The points must be inside the domain. Wide kernels have many images, so they are summed on their own."""
    xp, job = namespace(job.points.value), own_job(job)
    sums = evaluate(engine, job, None)
    sizes = sums.log().reshape(len(job), -1)
    size = (
        sizes.max(axis=1)
        if len(job.derivatives) < 2
        else xp.minimum(sizes[:, 0], sizes[:, 1:].max(axis=1))
    )
    # An exact zero says nothing of the scale, so the range of float64 stands in.
    size = xp.where(size > -np.inf, size, -750.0) + math.log(job.rtol or EXACT_RTOL)
    job = job.with_atol(
        xp.maximum(size, job.log_atol) + math.log(_SHARE / len(engine.width_groups))
    )
    for group in engine.width_groups:
        so_far = sums.times_exp(-group.log_factor)
        sums = _with_images(
            evaluate, group.solver, domain, job.for_part(group.log_factor, group.ranks), so_far
        )
        sums = sums.times_exp(group.log_factor)
    return sums


def _with_images(
    evaluate: Evaluate, engine: Engine, domain: Domain, job: PointsJob, own: LogSum
) -> LogSum:
    """`own` plus the sums at the other images. What is left out, and the error in the rest, are each within atol."""
    xp, kernel_sum = namespace(job.points.value), engine.kernel_sum

    def within(radius: Array) -> LogSum:
        images, sums = Images.near(domain, kernel_sum, job, radius), own.copy()
        log_atols = job.log_atol - xp.log(images.counts.astype(np.float64))
        for owners, cells in images.others():
            excluded = None if job.leave_out is None else job.leave_out[owners]
            part = replace(
                job, points=images.at(owners, cells), log_atol=log_atols[owners], leave_out=excluded
            )
            which, added = evaluate(
                engine, part, domain.signs(cells).T if job.derivatives else None
            ).grouped(owners)
            sums[which] += added
        return sums

    if isinstance(kernel_sum.kernel, KernelSpec):
        return within(radii(kernel_sum, domain, job, job.log_atol))
    # Of a function's tails nothing is known, so the radius doubles until that changes nothing.
    radius, sums = xp.full(len(job), 8.0), own
    while True:
        previous, sums = sums, within(radius)
        change = (sums - previous).log()
        allowed = xp.maximum(sums.log() + math.log(_SHARE * (job.rtol or EXACT_RTOL)), job.log_atol)
        if radius[0] > 8 and (change <= allowed).all():
            return sums
        radius *= 2
