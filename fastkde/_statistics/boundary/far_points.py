"""A Gaussian's images of a point that is far from all the samples.

Call the closed axes that are short beside that distance c, and the others g. With B the regression
of c on g under H, an offset's squared distance is that of its part on g, plus that of

    (x_c - B x_g) - (X_c - B X_g)

under the conditional H. The images repeat along c, so any sample or point may be moved by whole
repeats. Each is moved by those nearest to its own B x_g. The images that matter then lie in a few
cells, however far apart the points and the samples are on g.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._margins.jobs import harmless_slip
from fastkde._margins.statistics import FARTHEST_IMAGE_WIDTHS
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._statistics.boundary.base import SumAt
from fastkde._statistics.boundary.cells import check_count, mirror_signs
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.images import Images, image_cutoffs
from fastkde._tuning.statistics import FAR_DEPTH, SHORT_AXIS_CELLS
from fastkde._util.arrays import Array, namespace, to_host


def far_points(kernel_sum: KernelSum[Any], domain: Domain, job: PointsJob) -> Array | None:
    """Marks the points whose `log_atol` is so deep that `FarImages` should serve them, if any."""
    if not (kernel_sum.kernel.is_gaussian and domain.closed.any()):
        return None
    if kernel_sum.bandwidth.diagonal and not job.derivatives:  # `Images.near` finds few enough
        return None
    is_far = job.xp.asarray(job.log_atol) < -FAR_DEPTH
    return is_far if is_far.any() else None


@dataclass(frozen=True, kw_only=True)
class FarImages:
    """Sums over each point's images, the point itself among them.

    What it leaves out, and its absolute error in the rest, are each within the job's `log_atol`,
    apart from a share of each sample's terms that is too small for float64.
    """

    engine: Engine
    domain: Domain
    sum_at: SumAt
    shape: tuple[int, ...]  # of one point's answer

    def solve(self, job: PointsJob) -> LogSum:
        xp = job.xp
        kernel_sum = self.engine.kernel_sum
        cutoffs = image_cutoffs(kernel_sum, self.domain, job, xp.asarray(job.log_atol))
        closed = np.flatnonzero(self.domain.closed)
        lengths = (self.domain.length / kernel_sum.spans)[closed]
        shortest_first = closed[lengths.argsort()].tolist()
        short_counts = xp.asarray(SHORT_AXIS_CELLS * np.sort(lengths)).searchsorted(cutoffs)

        sums = LogSum.zeros((len(job), *self.shape), xp)
        for count in xp.unique(short_counts).tolist():
            rows = xp.flatnonzero(short_counts == count)
            sums[rows] = self._summed(job[rows], cutoffs[rows], shortest_first[:count])
        return sums

    def _summed(self, job: PointsJob, cutoffs: Array, short: list[int]) -> LogSum:
        xp = job.xp
        engine = self.engine
        long = [axis for axis in self.domain.bounded if axis not in short]
        images = Images.near(self.domain, engine.kernel_sum, job, cutoffs, long)
        batches = _batches(images, self.domain)
        if short:
            shear = _Shear.of(engine.kernel_sum, self.domain, short, job.rtol)
            engine, centres = shear.aligned(engine)
            batches = shear.along_short_axes(batches, centres, cutoffs)

        log_atols = xp.asarray(job.log_atol)
        sums = LogSum.zeros((len(job), *self.shape), xp)
        for batch in batches:
            part = replace(
                job,
                points=batch.points,
                log_atol=log_atols[batch.owners] - xp.log(batch.counts),
                leave_out=None if job.leave_out is None else job.leave_out[batch.owners],
            )
            signs = batch.signs if job.derivatives else None
            served, found = self.sum_at(engine, part, signs).grouped(batch.owners)
            sums[served] += found
        return sums


class _Batch(NamedTuple):
    """Some images."""

    points: Coordinates
    owners: Array  # ascending
    signs: Array  # (m, d): -1 where mirrored
    counts: Array  # each image has one part in so many of its owner's tolerance


def _batches(images: Images, domain: Domain) -> Iterator[_Batch]:
    for owners, cells in images.every():
        counts = images.counts[owners].astype(np.float64)
        yield _Batch(images.at(owners, cells), owners, mirror_signs(domain, cells).T, counts)


@dataclass(frozen=True, kw_only=True)
class _Shear:
    """The conditional law of a kernel on the short axes. Its arrays are on the host."""

    domain: Domain
    short: list[int]
    origin: Array
    slopes: Array  # (short, d): B, with zeros for the short axes
    widths: Array  # (short,): of the widest kernel
    radius: float  # in those widths, beyond which no sample's image matters
    negligible: Array  # (d,) lengths

    @classmethod
    def of(cls, kernel_sum: KernelSum[Any], domain: Domain, short: list[int], rtol: float) -> Self:
        bandwidth = kernel_sum.bandwidth
        given = [axis for axis in range(bandwidth.d) if axis not in short]
        slopes = np.zeros((len(short), bandwidth.d))
        slopes[:, given], conditional = bandwidth.regression(short, given)
        widest = conditional.scaled(kernel_sum.greatest_scale)
        # Axis by axis, some image is within half a repeat of its mean given the earlier axes.
        nearest = np.linalg.norm(domain.repeats[short] / 2 / widest.root.diagonal())
        return cls(
            domain=domain,
            short=short,
            origin=kernel_sum.samples.middle,
            slopes=slopes,
            widths=widest.widths,
            radius=math.hypot(nearest, FARTHEST_IMAGE_WIDTHS),
            negligible=harmless_slip(rtol) * bandwidth.finest_widths(kernel_sum.least_scale),
        )

    def aligned(self, engine: Engine) -> tuple[Engine, Array]:
        """With its samples moved, and the (2, short) range of X_c - B X_g - lower bounds."""
        samples = engine.kernel_sum.samples
        turns, rests = self._drifts(samples)
        centres = []
        for axis, rest in zip(self.short, rests, strict=True):
            above_lower, _ = self.domain.clearances(samples, axis)
            heights = above_lower - rest
            centres.append([to_host(heights.min()), to_host(heights.max())])
        if turns.any():
            moved = replace(engine.kernel_sum, samples=self._moved(samples, turns))
            engine = Engine(moved, engine.settings)
        return engine, np.array(centres).T

    def along_short_axes(
        self, batches: Iterator[_Batch], centres: Array, cutoffs: Array
    ) -> Iterator[_Batch]:
        """The images that matter of each of these, for samples that are aligned on `centres`."""
        for batch in batches:
            turns, rests = self._drifts(batch.points)
            radii = cutoffs[batch.owners].clip(None, self.radius)
            images = self._around(batch.points, rests, centres, radii)
            for inner in _batches(images, self.domain):
                yield _Batch(
                    points=self._moved(inner.points, turns[:, inner.owners]),
                    owners=batch.owners[inner.owners],
                    signs=batch.signs[inner.owners] * inner.signs,
                    counts=batch.counts[inner.owners] * inner.counts,
                )

    def _drifts(self, points: Coordinates) -> tuple[Array, Array]:
        """B x_g, as (short, m) whole repeats and the lengths that are left."""
        xp = points.xp
        repeats = xp.asarray(self.domain.repeats[self.short])[:, None]
        drifts = xp.asarray(self.slopes) @ points.columns_from(self.origin) / repeats
        drifts = xp.where(xp.isfinite(drifts), drifts, 0.0)  # beyond any kernel's reach
        turns = xp.rint(drifts)
        return turns, (drifts - turns) * repeats

    def _moved(self, points: Coordinates, turns: Array) -> Coordinates:
        return self.domain.repeated(points, self.short, turns).simplified(self.negligible)

    def _around(self, points: Coordinates, rests: Array, centres: Array, radii: Array) -> Images:
        """The cells within each point's radius of a sample's conditional mean."""
        xp = namespace(rests)
        lengths = xp.asarray(self.domain.length[self.short])[:, None]
        least, greatest = xp.asarray(centres)[:, :, None]
        margins = xp.asarray(self.widths)[:, None] * radii
        lowest = xp.floor((least + rests - margins) / lengths)
        counts = xp.floor((greatest + rests + margins) / lengths) - lowest + 1
        check_count(float(counts.prod(axis=0).max()))

        first = xp.zeros((points.d, len(points)), np.int64)
        sizes = xp.ones((points.d, len(points)), np.int64)
        first[self.short] = lowest.astype(np.int64)
        sizes[self.short] = counts.astype(np.int64)
        return Images(
            domain=self.domain, points=points, first=first, sizes=sizes, keeps_digits=True
        )
