"""The log-density around chosen points.

It is found at offsets from them, which keep their digits however large the coordinates are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._margins.modes import HARMLESS_SLIP_AT_AN_EDGE
from fastkde._model.bandwidth_matrix import times
from fastkde._model.coordinates import Coordinates, exact_sum
from fastkde._model.jobs import PointsJob
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.derivatives import logpdf_and_gradient
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, to_host
from fastkde._util.caching import cached_property


@dataclass(frozen=True)
class Tilt:
    """log |dx / dy|, by which a log-density in the data's units is below that of the logs."""

    slopes: Array  # 1 on the log axes, and 0 on the others
    at_origin: float

    @classmethod
    def of(cls, estimate: Estimate, origin: Array) -> Self | None:
        log_axes = estimate.log_axes
        if log_axes is None:
            return None
        at_origin = log_axes.log_jacobians(Coordinates(origin[None])).item()
        return cls(log_axes.slopes(len(origin)), at_origin)

    def at(self, columns: Sequence[Array]) -> Array:
        """For each axis's offsets from the origin, which broadcast."""
        on_log_axes = [columns[axis] for axis in np.flatnonzero(self.slopes).tolist()]
        return sum(on_log_axes, np.array(self.at_origin))


@dataclass(frozen=True)
class Terrain:
    """A height is a log-density, and a place is an anchor and an offset from it.

    Offsets are whitened, in the kernel's standard deviations. Beyond a bound the terrain goes on as
    its own image. Arguments and results are on the host.

    Places are in the coordinates in which the samples are smoothed, but heights are those of the
    density in the data's units. On log axes the two differ by a plane, the `tilt`.
    """

    estimate: Estimate
    kernel: KernelSpec
    tilt: Tilt | None = None

    @classmethod
    def of(cls, estimate: Estimate, kernel: KernelSpec, rtol: float) -> Self:
        """In coordinates measured from the samples' middle, where residuals are seldom needed."""
        estimate = replace(estimate, rtol=rtol, atol=0.0)
        origin = estimate.samples.middle
        return cls(estimate.relative_to(origin), kernel, Tilt.of(estimate, origin))

    @property
    def d(self) -> int:
        return self.estimate.samples.d

    @property
    def is_smooth(self) -> bool:
        """Whether the slope is continuous."""
        domain = self.estimate.domain
        if self.tilt is not None and domain is not None and self.tilt.slopes[domain.hard].any():
            return False  # the tilt meets its mirror image in a crease
        profile = self.kernel.profile
        return profile.squared and (profile.power is None or profile.power >= 2)

    @cached_property
    def deviation(self) -> float:
        """The kernel's standard deviation, in bandwidths."""
        return math.sqrt(self.kernel.variance)

    @cached_property
    def root(self) -> Array:
        """Turns offsets into the data's units. It is compact, as `times` takes it."""
        return self.estimate.summed_bandwidth.compact_root * self.deviation

    def whitened(self, columns: Array) -> Array:
        """(d, m) offsets, from lengths in the data's units."""
        return self.estimate.summed_bandwidth.whitened(columns) / self.deviation

    @cached_property
    def part_with_weight(self) -> Estimate:
        """The estimate without its samples of zero weight. The next four describe its kernels."""
        estimate = self.estimate
        if estimate.log_weights is None:
            return estimate
        return estimate.of_samples(estimate.xp.flatnonzero(estimate.log_weights > -np.inf))

    @cached_property
    def centres(self) -> Coordinates:
        return self.part_with_weight.samples.to_device(np)

    @cached_property
    def shares(self) -> Array:
        return to_host(self.part_with_weight.shares)

    @cached_property
    def local_scales(self) -> Array:
        local_scales = self.part_with_weight.local_scales
        return np.ones(len(self.centres)) if local_scales is None else to_host(local_scales)

    @cached_property
    def own_peaks(self) -> Array:
        """The height that each kernel alone gives at its centre, before any tilt."""
        log_peak = self.kernel.log_normaliser - self.estimate.summed_bandwidth.log_volume
        return log_peak + np.log(self.shares) - self.d * np.log(self.local_scales)

    def offsets_under(self, kernels: Array, u: Array) -> Array:
        """From the centres with these indices, to where each kernel's argument is `u`."""
        return u * (self.local_scales[kernels, None] / self.deviation)

    def located(self, anchors: Coordinates, offsets: Array) -> Coordinates:
        """The places as points in the domain."""
        points, _ = self._folded(anchors, offsets)
        return points

    def offsets_between(self, starts: Coordinates, ends: Coordinates) -> Array:
        """From each start to its end, by the shorter way round a periodic axis."""
        gaps = ends.paired_offsets_from(starts).T
        domain = self.estimate.domain
        if domain is not None:
            periods = domain.length[domain.periodic]
            gaps[:, domain.periodic] -= periods * np.round(gaps[:, domain.periodic] / periods)
        return self.whitened(gaps.T).T

    def heights(self, anchors: Coordinates, offsets: Array) -> Array:
        return self.heights_at(self.located(anchors, offsets))

    def heights_at(self, points: Coordinates) -> Array:
        return self.tilted(to_host(self.estimate.logpdf(self._for_summing(points))), points)

    def tilted(self, logs: Array, points: Coordinates) -> Array:
        """Heights, from log-densities in the smoothed coordinates at these points."""
        return logs if self.tilt is None else logs - self.tilt.at(list(points.value.T))

    def survey(self, anchors: Coordinates, offsets: Array) -> tuple[Array, Array]:
        """The heights, and their slopes with respect to the offsets; 0 where the density is."""
        points, mirrored = self._folded(anchors, offsets)
        heights, slopes = logpdf_and_gradient(self.estimate, self._for_summing(points))
        slopes = to_host(slopes)
        if self.tilt is not None:
            slopes -= self.tilt.slopes
        slopes[mirrored] *= -1
        return self.tilted(to_host(heights), points), np.nan_to_num(times(slopes, self.root))

    def typical_scales(self, points: Coordinates) -> Array:
        """The local scale of the kernels that shape the density at each point.

        Its inverse square is the mean of theirs, weighted by what each adds to the density there.
        """
        estimate = self.estimate
        if estimate.local_scales is None:
            return np.ones(len(points))
        job = PointsJob(self._for_summing(points), estimate.rtol)
        over_squared_scales = estimate.evaluate(job, estimate.scaled_sum(2)).log()
        return np.exp(to_host(estimate.evaluate(job).log() - over_squared_scales) / 2)

    def _folded(self, anchors: Coordinates, offsets: Array) -> tuple[Coordinates, Array]:
        """The places as points in the domain, with residuals, and where an axis was mirrored."""
        shifts = times(offsets, self.root.T)
        terms = [shifts] if anchors.residual is None else [shifts, anchors.residual]
        value, residual = exact_sum(anchors.value, *terms)
        points = Coordinates(value, residual)
        mirrored = np.zeros(offsets.shape, bool)
        domain = self.estimate.domain
        if domain is None:
            return points, mirrored
        for axis in np.flatnonzero(domain.hard).tolist():
            mirrored[:, axis] = domain.reflect(points, axis)
        return domain.wrapped(points, np.zeros(points.d)), mirrored

    def _for_summing(self, points: Coordinates) -> Coordinates:
        """Sums are faster without residuals, so those are passed on only where they would show."""
        estimate = self.estimate
        negligible = estimate.negligible_lengths
        if self.kernel.profile.compact:
            negligible = np.minimum(negligible, HARMLESS_SLIP_AT_AN_EDGE * estimate.finest_widths)
        return points.simplified(negligible).to_device(estimate.xp)
