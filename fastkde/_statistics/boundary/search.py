"""Finds the images that lie within each point's cutoff of the samples, one axis at a time.

A box of cells has 2^d or more, but most of them are far from every sample. With H's triangular
root, an image's first k whitened coordinates depend on its first k cells alone. So their distance
from the samples' bounds that of all its descendants, and an image that is already too far takes
them with it.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._margins.walls import WHITENING_ROUNDING
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.boundary import images
from fastkde._statistics.boundary.cells import (
    MOST_IMAGES,
    cells_within,
    check_count,
    exact_image,
    rounded_image,
)
from fastkde._statistics.boundary.domain import Domain, copy_of_residuals
from fastkde._tuning import statistics as tuning
from fastkde._util.arrays import Array, slices, spread_indices, to_host

_WITH_BOTH_NEIGHBOURS = 3  # cells along an axis


class Found(NamedTuple):
    """Some images, in no order."""

    points: Coordinates
    owners: Array
    cutoffs: Array  # their owners'
    squares: Array | None  # (k, 2): of the distances so far from the hull's box and from its middle
    signs: Array | None  # (k, d): -1 where mirrored; None if no derivative needs them

    @property
    def size(self) -> int:
        return len(self.owners)

    def taken(self, rows: Array) -> "Found":
        _, *columns = self
        taken = (None if each is None else each.take(rows, axis=0) for each in columns)
        return Found(self.points[rows], *taken)  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: list["Found"]) -> "Found":
        if len(parts) == 1:
            return parts[0]
        xp = parts[0].points.xp
        points, *columns = zip(*parts, strict=True)
        residuals = None
        if any(each.residual is not None for each in points):
            residuals = xp.concatenate([copy_of_residuals(each) for each in points])
        values = xp.concatenate([each.value for each in points])
        joined = (None if each[0] is None else xp.concatenate(each) for each in columns)
        return cls(Coordinates(values, residuals), *joined)  # type: ignore[arg-type]


class _Hull(NamedTuple):
    """A box and balls around the samples, in the widest kernel's bandwidths from their middle.

    It is on the host.
    """

    whitening: Array  # lower triangular
    least: Array
    greatest: Array
    radii: Array  # on the first axis, the first two, and so on

    @classmethod
    def of(cls, kernel_sum: KernelSum[Any]) -> Self:
        bandwidth = kernel_sum.bandwidth
        if bandwidth.symmetric:
            bandwidth = BandwidthMatrix(bandwidth.scales, bandwidth.core)
        whitening = bandwidth.whitening / kernel_sum.greatest_scale
        samples = kernel_sum.samples
        rows = samples.exact_extremes if bandwidth.diagonal else _with_weight(kernel_sum)
        matrix = rows.xp.asarray(whitening)
        corners = []
        squares = np.full(rows.d, math.inf if bandwidth.diagonal else 0.0)
        for block in slices(len(rows), math.ceil(tuning.IMAGE_NUMBERS_PER_CALL / rows.d)):
            columns = matrix @ rows[block].columns_from(samples.middle)
            corners += [to_host(columns.min(axis=1)), to_host(columns.max(axis=1))]
            squares = np.maximum(squares, to_host((columns * columns).cumsum(axis=0).max(axis=1)))
        slack = WHITENING_ROUNDING * bandwidth.conditioning * np.abs(corners).max(axis=0).sum()
        least = np.min(corners, axis=0) - slack
        return cls(whitening, least, np.max(corners, axis=0) + slack, np.sqrt(squares) + slack)


def _with_weight(kernel_sum: KernelSum[Any]) -> Coordinates:
    """The other samples add nothing at any image, and would only swell the hull."""
    log_weights = kernel_sum.log_weights
    if log_weights is None:
        return kernel_sum.samples
    kept = kernel_sum.xp.flatnonzero(log_weights > -np.inf)
    return kernel_sum.samples[kept] if 0 < len(kept) < len(kernel_sum) else kernel_sum.samples


@dataclass(frozen=True, kw_only=True)
class ImageSearch:
    domain: Domain
    kernel_sum: KernelSum[Any]
    own: Found  # the points themselves
    farthest: Array  # (d,) distances from the samples beyond which no image matters
    most_cells: Array  # (d,) that any point has
    hull: _Hull | None  # None where a box of cells will do
    keeps_digits: bool  # as rounding an image's coordinates would show

    @classmethod
    def of(cls, engine: Engine, domain: Domain, job: PointsJob, cutoffs: Array) -> Self:
        """For a cutoff for each point, in bandwidths."""
        xp = job.xp
        kernel_sum = engine.kernel_sum
        farthest, most_cells = extent_of_images(kernel_sum, domain, job, float(cutoffs.max()))
        hull = None
        has_many_axes = np.count_nonzero(most_cells > 1) >= tuning.FEWEST_AXES_TO_PRUNE
        if has_many_axes and _cutoff_is_a_radius(kernel_sum):
            hull = engine.cached("hull", lambda: _Hull.of(kernel_sum))
        own = Found(
            points=job.points,
            owners=xp.arange(len(job)),
            cutoffs=cutoffs,
            squares=None if hull is None else xp.zeros((len(job), 2)),
            signs=xp.ones(job.points.table.shape, np.int8) if job.derivatives else None,
        )
        return cls(
            domain=domain,
            kernel_sum=kernel_sum,
            own=own,
            farthest=farthest,
            most_cells=most_cells,
            hull=hull,
            keeps_digits=images.rounding_would_show(domain, kernel_sum, job),
        )

    @property
    def most_images(self) -> float:
        """A bound on any point's, itself among them."""
        return float(self.most_cells.prod())

    def log_counts(self, batch: Found) -> float | Array:
        """Of each point's other images, or a bound on them where there may be other batches."""
        if self.own.size * self.most_images > self._batch_size:
            return math.log(self.most_images)
        xp = batch.points.xp
        log_counts: Array = xp.log(xp.bincount(batch.owners, minlength=self.own.size).clip(1, None))
        return log_counts

    def others(self, rows: Array | None = None) -> Iterator[Found]:
        """Batches of the images of some of the points, or of all, but for the points themselves."""
        own = self.own if rows is None else self.own.taken(rows)
        batches: Iterator[Found] = iter(())
        for axis in self._axes:
            batches = self._in_batches(self._along(axis, own, batches))
            own = self._pruned(own, axis)
        return batches

    def expected_count(self, rows: Array | None = None) -> float:
        """About how many images a point has, itself among them, from a few at each step.

        The count stops once it is too large to serve.
        """
        found = self.own if rows is None else self.own.taken(rows)
        weight = 1 / found.size
        for axis in self._axes:
            kept = min(tuning.IMAGES_TO_COUNT, tuning.CELLS_TO_COUNT / self.most_cells[axis])
            if found.size > kept:
                weight *= found.size / math.ceil(kept)
                found = found.taken(
                    found.points.xp.asarray(spread_indices(found.size, math.ceil(kept)))
                )
            moved = self._along(axis, found, iter(()))
            found = Found.joined([self._pruned(found, axis), *moved])
            if not 0 < found.size * weight <= MOST_IMAGES:
                break
        return max(found.size * weight, 1.0)

    def check_count(self) -> None:
        """That of the point with the greatest cutoff."""
        if self.most_images > MOST_IMAGES:
            check_count(self.expected_count(self.own.cutoffs.argmax().reshape(1)))

    @property
    def _axes(self) -> list[int]:
        """Those along which images move or are pruned."""
        moving = np.flatnonzero(self.most_cells > 1).tolist()
        # With a diagonal H, the cutoffs have already lost a point's gaps along the open axes.
        if self.hull is None or self.kernel_sum.bandwidth.diagonal:
            return moving
        folded = self.kernel_sum.folded_axes
        return [axis for axis in range(self.own.points.d) if axis not in folded]

    def _along(self, axis: int, own: Found, others: Iterator[Found]) -> Iterator[Found]:
        """The others as they are, and all that they and the points become along one more axis."""
        for moved in self._moved(own, axis):
            yield self._pruned(moved, axis)
        for found in others:
            yield self._pruned(found, axis)
            for moved in self._moved(found, axis):
                yield self._pruned(moved, axis)

    def _moved(self, found: Found, axis: int) -> Iterator[Found]:
        """Into each other cell along an axis that is within the cutoff of the samples' range."""
        if self.most_cells[axis] == 1 or not found.size:
            return
        xp = found.points.xp
        domain = self.domain
        reaches = found.cutoffs * float(self.kernel_sum.spans[axis])
        reaches.clip(None, float(self.farthest[axis]), out=reaches)
        clearances = domain.clearances(found.points, axis)
        first_overshoots = clearances if domain.hard[axis] else clearances[::-1]
        gaps = images.samples_clearances(self.kernel_sum, domain, axis)

        sides = (images.BELOW, images.ABOVE)
        for side, overshoots, gap in zip(sides, first_overshoots, gaps, strict=True):
            if gap == math.inf:
                continue
            distances = reaches - gap
            rows = xp.flatnonzero(overshoots <= distances)
            if len(rows):
                yield self._into_cells(found.taken(rows), axis, side)
            if len(rows) and self.most_cells[axis] > _WITH_BOTH_NEIGHBOURS:
                rows = rows[distances.take(rows) > float(domain.length[axis])]
                yield from self._further(found.taken(rows), axis, side, distances.take(rows))

    def _further(self, found: Found, axis: int, side: int, distances: Array) -> Iterator[Found]:
        """Into the cells beyond the first, on one side."""
        if not found.size:
            return
        counts = images.count_beyond(self.domain, found.points, axis, side, distances)
        for rows, ordinals in images.enumerated(counts - 1, self._batch_size):
            yield self._into_cells(found.taken(rows), axis, side * (ordinals + 2))

    def _into_cells(self, found: Found, axis: int, cells: Any) -> Found:
        """It takes over the memory of `found`. `cells` is one for all, or one for each."""
        xp = found.points.xp
        points = found.points
        if found.signs is not None and self.domain.hard[axis]:
            found.signs[:, axis] = 1 - 2 * (cells & 1)
        if self.keeps_digits:
            all_cells = xp.zeros((points.d, len(points)), np.int64)
            all_cells[axis] = cells
            return found._replace(points=exact_image(self.domain, points, all_cells))
        values = points.value
        values[:, axis] = rounded_image(self.domain, axis, values[:, axis], cells)
        return found._replace(points=Coordinates(values))

    def _pruned(self, found: Found, axis: int) -> Found:
        """Those that are within their cutoffs once this axis is counted."""
        if self.hull is None or found.squares is None:
            return found
        xp = found.points.xp
        offsets = found.points.columns_from(self.kernel_sum.samples.middle)
        u = xp.asarray(self.hull.whitening[axis]) @ offsets
        gaps = xp.maximum(float(self.hull.least[axis]) - u, u - float(self.hull.greatest[axis]))
        squares = found.squares + xp.square(xp.column_stack([xp.fmax(gaps, 0), u]))
        from_box, from_middle = xp.sqrt(squares).T
        distances = xp.fmax(from_box, from_middle - float(self.hull.radii[axis]))
        return found._replace(squares=squares).taken(xp.flatnonzero(distances <= found.cutoffs))

    @property
    def _batch_size(self) -> int:
        return math.ceil(tuning.IMAGE_NUMBERS_PER_CALL / self.own.points.d)

    def _in_batches(self, parts: Iterable[Found]) -> Iterator[Found]:
        waiting: list[Found] = []
        for part in parts:
            if part.size:
                waiting.append(part)
            if sum(each.size for each in waiting) >= self._batch_size:
                yield Found.joined(waiting)
                waiting = []
        if waiting:
            yield Found.joined(waiting)


def extent_of_images(
    kernel_sum: KernelSum[Any], domain: Domain, job: PointsJob, cutoff: float
) -> tuple[Array, Array]:
    """On each axis: how far from the samples an image may matter, and in how many cells."""
    farthest = np.full(job.points.d, math.inf)
    most_cells = np.ones(job.points.d)
    for axis in domain.bounded:
        farthest[axis] = images.farthest_image(domain, kernel_sum, job, axis)
        reach = min(cutoff * kernel_sum.spans[axis], farthest[axis])
        distances = reach - np.array(images.samples_clearances(kernel_sum, domain, axis))
        below, above = cells_within(domain, axis, distances)
        # A side with more than one cell must be told from two sides with one each.
        most_cells[axis] += below + above if max(below, above) <= 1 else 2 * max(below, above)
    check_count(float(most_cells.max()))
    return farthest, most_cells


def _cutoff_is_a_radius(kernel_sum: KernelSum[Any]) -> bool:
    """That of a compact product kernel is half the side of a cube, and a function's is a guess."""
    kernel = kernel_sum.kernel
    return isinstance(kernel, KernelSpec) and not (kernel.product and kernel.profile.compact)
