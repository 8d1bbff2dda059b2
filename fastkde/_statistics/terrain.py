"""The log-density around chosen points, at offsets that keep their digits however large the coordinates are."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._model.coordinates import Coordinates, exact_sum
from fastkde._model.jobs import PointsJob
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.derivatives import log_slope
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, to_host
from fastkde._util.caching import cached_property

_UNSEEN_AT_AN_EDGE = (
    1e-13  # a rounding of a point, in bandwidths, that changes nothing even at a kernel's edge
)


@dataclass(frozen=True)
class Terrain:
    """A place is an anchor and an offset from it. Offsets are whitened, in the kernel's standard deviations.

    Beyond a bound the terrain goes on as its own image. Arguments and results are on the host.
    """

    estimate: Estimate
    shape: KernelSpec

    @classmethod
    def of(cls, estimate: Estimate, shape: KernelSpec, rtol: float) -> Self:
        """In coordinates measured from the samples' middle, where the low digits are seldom needed."""
        return cls(
            replace(estimate, rtol=rtol, atol=0.0).relative_to(estimate.samples.middle), shape
        )

    @cached_property
    def root(self) -> Array:
        """Turns offsets into the data's units."""
        return self.estimate.summed_bandwidth.root * math.sqrt(self.shape.variance)

    @cached_property
    def whitening(self) -> Array:
        return self.estimate.summed_bandwidth.whitening / math.sqrt(self.shape.variance)

    @cached_property
    def samples(self) -> Estimate:
        """The part of the estimate that has weight."""
        log_weights = self.estimate.log_weights
        if log_weights is None:
            return self.estimate
        return self.estimate.of_samples(self.estimate.xp.flatnonzero(log_weights > -np.inf))

    @cached_property
    def centres(self) -> Coordinates:
        """Of the kernels that have weight."""
        return self.samples.samples.to_device(np)

    @cached_property
    def factors(self) -> Array:
        """Of the same kernels."""
        return (
            np.ones(len(self.centres))
            if self.samples.local_scales is None
            else to_host(self.samples.local_scales)
        )

    @cached_property
    def own_peaks(self) -> Array:
        """The log-density that each of the same kernels gives at its centre."""
        log_peak = self.shape.log_normaliser - self.estimate.summed_bandwidth.log_volume
        return (
            log_peak + np.log(to_host(self.samples.shares)) - self.centres.d * np.log(self.factors)
        )

    @property
    def smooth(self) -> bool:
        """Whether the slope is continuous."""
        profile = self.shape.profile
        return profile.squared and (profile.power is None or profile.power >= 2)

    def offsets_under(self, kernels: Array, u: Array) -> Array:
        """From the centres with these indices, to where each kernel's argument is `u`."""
        return u * (self.factors[kernels, None] / math.sqrt(self.shape.variance))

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
        return gaps @ self.whitening.T

    def heights(self, anchors: Coordinates, offsets: Array) -> Array:
        """The log-density."""
        return self.heights_at(self.located(anchors, offsets))

    def heights_at(self, points: Coordinates) -> Array:
        return to_host(self.estimate.logpdf(self._for_summing(points)))

    def survey(self, anchors: Coordinates, offsets: Array) -> tuple[Array, Array]:
        """The log-density, and its gradient with respect to the offsets, which is 0 where the density is."""
        points, mirrored = self._folded(anchors, offsets)
        heights, slopes = log_slope(self.estimate, self._for_summing(points))
        slopes = to_host(slopes)
        slopes[mirrored] *= -1
        return to_host(heights), np.nan_to_num(slopes @ self.root)

    def widths(self, points: Coordinates) -> Array:
        """The typical factor of the kernels that shape the density at each point."""
        estimate = self.estimate
        if estimate.local_scales is None:
            return np.ones(len(points))
        job = PointsJob(self._for_summing(points), estimate.rtol)
        over_squared_factors = estimate.evaluate(job, estimate.scaled_sum(2)).log()
        return np.exp(to_host(estimate.evaluate(job).log() - over_squared_factors) / 2)

    def _folded(self, anchors: Coordinates, offsets: Array) -> tuple[Coordinates, Array]:
        """The places as points in the domain, with low digits, and where an axis was mirrored on the way."""
        shifts = offsets @ self.root.T
        terms = [shifts] if anchors.residual is None else [shifts, anchors.residual]
        points = Coordinates(*exact_sum(anchors.value, *terms))
        mirrored = np.zeros(offsets.shape, bool)
        domain = self.estimate.domain
        if domain is None:
            return points, mirrored
        for axis in np.flatnonzero(domain.hard).tolist():
            mirrored[:, axis] = _reflect(domain, points, axis)
        return domain.wrapped(points, np.zeros(points.d)), mirrored

    def _for_summing(self, points: Coordinates) -> Coordinates:
        """Sums are faster without the low digits, so those are passed on only where they would show."""
        estimate = self.estimate
        negligible = estimate.negligible_lengths
        if self.shape.profile.compact:
            negligible = np.minimum(negligible, _UNSEEN_AT_AN_EDGE * estimate.finest_widths)
        return points.simplified(negligible).to_device(estimate.xp)


def _reflect(domain: Domain, points: Coordinates, axis: int) -> Array:
    """Brings the points within an axis's walls, in place. Marks those that were mirrored an odd number of times."""
    assert points.residual is not None
    above_low, below_high = domain.clearances(points, axis)
    outside = np.flatnonzero((above_low < 0) | (below_high < 0))
    depths = -np.minimum(above_low, below_high)[outside]
    bounces = np.zeros(len(outside))
    if domain.closed[axis]:
        bounces, depths = np.divmod(depths, domain.length[axis])
    from_first_wall = bounces % 2 == 0
    from_low = (above_low[outside] < 0) == from_first_wall
    walls = np.where(from_low, domain.lower[axis], domain.upper[axis])
    residuals = np.where(from_low, *domain.residuals[:, axis])
    inwards = np.where(from_low, depths, -depths)
    points.value[outside, axis], points.residual[outside, axis] = exact_sum(
        walls, inwards, residuals
    )

    mirrored = np.zeros(len(points), bool)
    mirrored[outside] = from_first_wall
    return mirrored
