"""The mass in boxes, the distribution function and its inverse."""

from dataclasses import replace
from typing import Self

import numpy as np

from fastkde._margins.boxes import POSITION_ROUNDING, ROUNDING_SHARE, UNFELT_ROUNDING_SHARE
from fastkde._margins.jobs import TIGHTEST_MASS_ERROR
from fastkde._margins.statistics import QUANTILE_MASS_ERROR, QUANTILE_RESOLUTION
from fastkde._model.coordinates import Coordinates
from fastkde._statistics import capabilities
from fastkde._statistics.boundary.masses import SumMass, shifted_corners
from fastkde._statistics.estimate import Estimate
from fastkde._tuning.statistics import CDF_CALLS_PER_QUANTILE
from fastkde._util.arrays import Array, namespace


class Probabilities:
    """Within `max(rtol, 1e-10)` of the exact mass, in coordinates measured from `origin`."""

    @classmethod
    def of(cls, estimate: Estimate, action: str, rtol: float) -> Self:
        """One that is kept with the estimate, and with it the tables that it builds."""
        return estimate.cached(("probabilities", rtol), lambda: cls(estimate, action, rtol))

    def __init__(self, estimate: Estimate, action: str, rtol: float) -> None:
        capabilities.require(estimate, action)
        spec = estimate.built_in_spec(action)
        self.origin = _origin(estimate, rtol)
        local = estimate.relative_to(self.origin) if self.origin.any() else estimate
        unbounded = replace(local, bandwidth=estimate.summed_bandwidth, domain=None)
        sum_extent = _widened(unbounded.extent(spec.negligible_radius))
        may_round = _rounding_is_harmless(sum_extent, estimate, rtol)
        if may_round and local.samples.residual is not None:
            unbounded = replace(unbounded, samples=Coordinates(local.samples.rounded))
        sum_mass = SumMass(
            engine=unbounded.scaled_sum().solver, rtol=rtol, extent=sum_extent, may_round=may_round
        )
        self.extent = local.boundary.extent(sum_extent)  # the mass outside it is negligible
        self._box_mass = local.boundary.box_mass(sum_mass)
        self._is_signed = spec.order > 1

    def local(self, points: Coordinates) -> Coordinates:
        """As the other methods take them: from the origin, with nothing rounded."""
        if not self.origin.any():
            return points
        return shifted_corners(points, namespace(points.value).asarray(-self.origin))

    def cdf(self, points: Coordinates, expected_boxes: int = 0) -> Array:
        return self.mass(None, points, expected_boxes)

    def mass(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int = 0) -> Array:
        """In the corners' memory. With no `lower`, every box is open below.

        `expected_boxes` is how many will be asked for in all, if more calls are to follow.
        """
        xp = namespace(upper.value)
        if not len(upper):
            return xp.zeros(0)
        masses = self._box_mass.mass(lower, upper, expected_boxes or len(upper))
        if not self._is_signed:
            masses.clip(0.0, 1.0, out=masses)
        for corners in (lower, upper):
            if corners is not None and np.isnan(corners.extremes).any():
                masses[xp.isnan(corners.value).any(axis=1)] = np.nan
        return masses


def _widened(extent: Array) -> Array:
    """So that it holds what it would have held with nothing rounded."""
    margins = POSITION_ROUNDING * np.abs(extent).max(axis=1)
    return extent + np.outer(margins, [-1, 1])


def _rounding_is_harmless(extent: Array, estimate: Estimate, rtol: float) -> bool:
    """Whether float64 holds every place within the extent well enough, as it nearly always does."""
    slips = np.spacing(np.abs(extent).max(axis=1)) / 2 / estimate.finest_widths
    return bool(4 * slips.sum() <= ROUNDING_SHARE * max(rtol, TIGHTEST_MASS_ERROR))


def _origin(estimate: Estimate, rtol: float) -> Array:
    """What to measure from, where an offset that all the samples share would cost needed digits."""
    samples = estimate.samples
    roundings = POSITION_ROUNDING * np.abs(samples.extremes).max(axis=0)
    tolerance = max(rtol, TIGHTEST_MASS_ERROR)
    is_felt = roundings > UNFELT_ROUNDING_SHARE * tolerance * estimate.finest_widths
    if not is_felt.any():
        return np.zeros(samples.d)
    if samples.residual is not None:
        return samples.middle
    is_offset = np.abs(samples.middle) > np.ptp(samples.extremes, axis=0)
    return np.where(is_felt & is_offset, samples.middle, 0.0)


def ppf(estimate: Estimate, probabilities: Array) -> Array:
    """The quantiles of a flat array. Those of 0 and 1 are the ends of the support."""
    capabilities.require(estimate, "ppf")
    lower, upper = _ends_of_support(estimate)
    quantiles = np.full(probabilities.shape, np.nan)
    quantiles[probabilities == 0] = lower
    quantiles[probabilities == 1] = upper
    is_inner = (probabilities > 0) & (probabilities < 1)
    if is_inner.any():
        quantiles[is_inner] = _inner_quantiles(estimate, probabilities[is_inner])
    return quantiles


def _ends_of_support(estimate: Estimate) -> Array:
    spec = estimate.built_in_spec("ppf")
    if spec.profile.compact:
        return estimate.extent(spec.negligible_radius)[0]
    whole_line = np.array([[-np.inf, np.inf]])
    return estimate.boundary.extent(whole_line)[0]


def _inner_quantiles(estimate: Estimate, probabilities: Array) -> Array:
    from scipy.optimize.elementwise import find_root

    law = Probabilities.of(estimate, "ppf", min(estimate.rtol, QUANTILE_MASS_ERROR))
    lower, upper = law.extent[0]
    expected_boxes = CDF_CALLS_PER_QUANTILE * len(probabilities)

    def excess(x: Array, wanted: Array) -> Array:
        reached = law.cdf(Coordinates(x.reshape(-1, 1)), expected_boxes).reshape(x.shape)
        # The ends must bracket every root, whatever the error in the mass.
        reached[x >= upper] = 1.0
        reached[x <= lower] = 0.0
        return reached - wanted

    resolution = QUANTILE_RESOLUTION * float(estimate.finest_widths[0])
    roots = find_root(
        excess, (lower, upper), args=(probabilities,), tolerances={"xatol": resolution}
    )
    return roots.x + law.origin
