"""Which of a point's images can matter, and where they are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastkde._margins.jobs import harmless_slip
from fastkde._margins.statistics import (
    CROWDED_BANDWIDTHS,
    FARTHEST_IMAGE_WIDTHS,
    IMAGE_ROUNDING,
    NEAREST_IMAGES,
    SPARED_DECAY,
)
from fastkde._model.coordinates import Coordinates
from fastkde._model.folds import Box
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import ceiling
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import Profile
from fastkde._statistics.boundary.cells import (
    cells_within,
    check_count,
    exact_image,
    overshoots,
    rounded_image,
)
from fastkde._statistics.boundary.domain import Domain
from fastkde._tuning.statistics import FEWEST_AXES_TO_SPARE_DECAY, IMAGES_PER_CALL
from fastkde._util.arrays import Array, namespace, slices
from fastkde._util.caching import cached_property

# The sides of a domain, as the signs of the cells beyond them
BELOW = -1
ABOVE = 1


@dataclass(frozen=True, kw_only=True)
class Images:
    """For each point, a box of cells. An image is known by its owner and its ordinal in the box."""

    domain: Domain
    points: Coordinates
    first: Array  # (d, m): the box's lowest cell
    sizes: Array  # (d, m)
    keeps_digits: bool  # as rounding an image's coordinates would show

    @classmethod
    def near(
        cls,
        domain: Domain,
        kernel_sum: KernelSum[Any],
        job: PointsJob,
        cutoffs: Array,
        axes: list[int] | None = None,
    ) -> Self:
        """The images within each point's cutoff, in bandwidths, of the box around the samples.

        They are sought along `axes`, or along all that are bounded.
        """
        xp = namespace(cutoffs)
        points = job.points
        first = xp.zeros((points.d, len(points)), np.int64)
        sizes = xp.ones((points.d, len(points)), np.int64)
        counts = xp.ones(1)  # floats, which cannot overflow before they are checked
        for axis in domain.bounded if axes is None else axes:
            above_lower, below_upper = samples_clearances(kernel_sum, domain, axis)
            margins = cutoffs * float(kernel_sum.spans[axis])
            margins = margins.clip(None, farthest_image(domain, kernel_sum, job, axis))
            below = count_beyond(domain, points, axis, BELOW, margins - above_lower)
            above = count_beyond(domain, points, axis, ABOVE, margins - below_upper)
            first[axis] = -below
            sizes[axis] = below + above + 1
            counts = counts * sizes[axis]
        check_count(float(xp.max(counts)))
        return cls(
            domain=domain,
            points=points,
            first=first,
            sizes=sizes,
            keeps_digits=rounding_would_show(domain, kernel_sum, job),
        )

    @cached_property
    def counts(self) -> Array:
        """Of each point's images, itself among them."""
        return self.sizes.prod(axis=0)

    def cells(self, owners: Array, ordinals: Array) -> Array:
        """(d, len(owners)): the cell of each owner's image with that ordinal."""
        xp = namespace(owners)
        cells = self.first.take(owners, axis=1)
        *faster, slowest = self.domain.bounded
        for axis in faster:
            ordinals, steps = xp.divmod(ordinals, self.sizes[axis].take(owners))
            cells[axis] += steps
        cells[slowest] += ordinals
        return cells

    def at(self, owners: Array, cells: Array) -> Coordinates:
        """Each owner's image in its cell."""
        points = self.points[owners]
        if self.keeps_digits:
            return exact_image(self.domain, points, cells)
        for axis in self.domain.bounded:
            column = points.value[:, axis]
            column[:] = rounded_image(self.domain, axis, column, cells[axis])
        return points

    def every(self) -> Iterator[tuple[Array, Array]]:
        """Batches of ascending owners and their cells."""
        for owners, ordinals in enumerated(self.counts):
            yield owners, self.cells(owners, ordinals)

    def others(self, size: int) -> Iterator[tuple[Array, Array]]:
        """Likewise, for all but the points themselves, and so many at a time."""
        xp = namespace(self.first)
        own_ordinals = self._own_ordinals()
        for owners, ranks in enumerated(self.counts - 1, size):
            ordinals = xp.where(ranks < own_ordinals.take(owners), ranks, ranks + 1)
            yield owners, self.cells(owners, ordinals)

    def _own_ordinals(self) -> Array:
        """Those of cell 0."""
        *faster, slowest = self.domain.bounded
        ordinals = -self.first[slowest]
        for axis in reversed(faster):
            ordinals = ordinals * self.sizes[axis] - self.first[axis]
        return ordinals


def enumerated(counts: Array, size: int = IMAGES_PER_CALL) -> Iterator[tuple[Array, Array]]:
    """Batches of ascending owners, each with every ordinal below its count."""
    xp = namespace(counts)
    stops = xp.cumsum(counts)
    starts = stops - counts
    for batch in slices(int(stops[-1]), size):
        ordinals = xp.arange(batch.start, batch.stop)
        owners = stops.searchsorted(ordinals, side="right")
        ordinals -= starts.take(owners)
        yield owners, ordinals


def samples_clearances(
    kernel_sum: KernelSum[Any], domain: Domain, axis: int
) -> tuple[float, float]:
    """How far all the samples are above the lower bound, and below the upper."""
    above_lower, below_upper = domain.clearances(kernel_sum.samples.exact_extremes, axis)
    return float(above_lower[0]), float(below_upper[1])


def farthest_image(domain: Domain, kernel_sum: KernelSum[Any], job: PointsJob, axis: int) -> float:
    """A distance from the samples beyond which no image matters, however small a point's sum is.

    Where a Gaussian has a factor for this axis alone, the point itself is within the axis's length
    L of each sample. An image at sqrt(L^2 + (c h)^2) then adds under exp(-c^2 / 2) of its term.
    """
    kernel = kernel_sum.kernel
    bandwidth = kernel_sum.bandwidth
    is_gaussian = isinstance(kernel, KernelSpec) and kernel.is_gaussian
    if job.derivatives or not (is_gaussian and domain.closed[axis]):
        return math.inf
    if bandwidth.core is not None and np.count_nonzero(bandwidth.core[axis]) > 1:
        return math.inf
    return math.hypot(domain.length[axis], FARTHEST_IMAGE_WIDTHS * kernel_sum.spans[axis])


def count_beyond(
    domain: Domain, points: Coordinates, axis: int, side: int, distances: Array
) -> Array:
    """How many of each point's images lie within its distance beyond the bound on one side."""
    counts = cells_within(domain, axis, distances)
    check_count(float(counts.max()))
    counts = counts.astype(np.int64)
    if not counts.any():
        return counts
    last_is_too_far = (counts > 0) & (overshoots(domain, points, axis, side * counts) > distances)
    return namespace(counts).where(last_is_too_far, counts - 1, counts)


def rounding_would_show(domain: Domain, kernel_sum: KernelSum[Any], job: PointsJob) -> bool:
    if job.points.residual is not None:
        return True
    bandwidth = kernel_sum.bandwidth
    slip = IMAGE_ROUNDING * float((domain.magnitudes / bandwidth.widths).max())
    return slip * bandwidth.conditioning / kernel_sum.least_scale > harmless_slip(job.rtol)


def image_cutoffs(
    kernel_sum: KernelSum[KernelSpec], domain: Domain, job: PointsJob, log_negligible: Array
) -> Array:
    """For each point, how many bandwidths from the samples its images cease to matter.

    A term is at most exp(height - rate v), where v is the distance or its square. So N images
    beyond v, of samples whose weights total W, add at most N W exp(height - rate v). The cutoff is
    where that equals `exp(log_negligible)`.

    On many axes N is vast. There a small share of a Gaussian's rate is spent on adding up all the
    images, which then count for far less.
    """
    xp = namespace(log_negligible)
    profile = kernel_sum.kernel.profile
    if profile.compact:
        return xp.ones(len(job))
    height, rate = ceiling(kernel_sum.kernel, job.points.d, job.derivatives)
    log_most = log_greatest_sum(kernel_sum) + height
    log_images = float(log_crowding(kernel_sum.spans, domain))
    if profile.squared and len(domain.bounded) >= FEWEST_AXES_TO_SPARE_DECAY:
        log_images = _log_sum_over_images(kernel_sum, domain, SPARED_DECAY * rate)
        rate *= 1 - SPARED_DECAY
    squares = squared_cutoffs(profile, rate, log_most + log_images - log_negligible)
    if kernel_sum.bandwidth.diagonal:
        # A point that is far along an open axis has all its images as far.
        bounded = domain.bounded + kernel_sum.folded_axes
        open_axes = [axis for axis in range(job.points.d) if axis not in bounded]
        for axis in open_axes:
            gaps = _gaps(job.points, kernel_sum.samples.exact_extremes, axis)
            gaps /= float(kernel_sum.spans[axis])
            squares = xp.fmax(squares - gaps * gaps, 0)
    return xp.sqrt(squares)


def squared_cutoffs(profile: Profile, rate: float, log_ratios: Array) -> Array:
    """The squared distances, in bandwidths, at which exp(-rate v) has fallen by these ratios."""
    v: Array = namespace(log_ratios).maximum(log_ratios, 0) / rate
    return v if profile.squared else v * v


def log_greatest_sum(kernel_sum: KernelSum[KernelSpec]) -> float:
    """For a kernel that is nowhere above 1, with all the images that are folded into it."""
    log_weight = math.log(kernel_sum.total_weight)
    folds = kernel_sum.folds
    if folds is None:
        return log_weight
    log_images = float(log_crowding(kernel_sum.spans, folds.box))
    return log_weight + (2 * log_images if folds.squared else log_images)


def log_crowding(spans: Array, box: Box) -> Array:
    """Of the number of images that is allowed for beyond a cutoff, by kernels of (..., d) spans."""
    is_closed = box.length > 0
    crowds = NEAREST_IMAGES + CROWDED_BANDWIDTHS * spans / np.where(is_closed, box.length, 1)
    per_axis = np.where(is_closed, crowds, 2)  # one wall makes just one other image
    logs: Array = np.log(per_axis)[..., box.bounded].sum(axis=-1)
    return logs


def _log_sum_over_images(kernel_sum: KernelSum[KernelSpec], domain: Domain, rate: float) -> float:
    """A bound on that of exp(-rate r^2), from any sample.

    Given the earlier axes, each axis has a Gaussian no wider than its span. Along a row of images
    one repeat apart, that adds up to no more than its peak plus its integral over the repeat.
    """
    repeats = np.where(domain.closed, domain.repeats, np.inf)
    along_a_row = 1 + math.sqrt(math.pi / rate) * kernel_sum.spans / repeats
    rows = np.where(domain.hard, 2, 1)
    return float(np.log(rows * along_a_row).sum())


def _gaps(points: Coordinates, corners: Coordinates, axis: int) -> Array:
    """How far along one axis each point is from the box with these two corners."""
    least, greatest = corners.value[:, axis].tolist()
    residuals = [0.0, 0.0] if corners.residual is None else corners.residual[:, axis].tolist()
    least_residual, greatest_residual = residuals
    below = -points.offsets_along(axis, least, least_residual)
    above = points.offsets_along(axis, greatest, greatest_residual)
    return namespace(below).maximum(below, above).clip(0, None)
