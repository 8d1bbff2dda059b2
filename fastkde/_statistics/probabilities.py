"""The mass in boxes, the distribution function and its inverse. Arguments and results are on the host."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob
from fastkde._statistics.boundary.images import cells_between, check_count
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, slices
from fastkde._util.caching import cached_property

_BOXES_PER_CALL = 2**20
_LEAST_OFFSET = 16  # times the samples' range; subtracting so large an offset is exact


class Probabilities:
    """Within `max(rtol, 1e-10)` of the exact mass."""

    @classmethod
    def of(cls, estimate: Estimate, action: str, rtol: float) -> Self:
        """One that is kept with the estimate, and with it the tables that it builds."""
        return estimate.cached(("probabilities", rtol), lambda: cls(estimate, action, rtol))

    def __init__(self, estimate: Estimate, action: str, rtol: float) -> None:
        self.shape, d = estimate.built_in_spec(action), estimate.samples.d
        separable = d == 1 or (
            (self.shape.is_gaussian or self.shape.product) and estimate.bandwidth.diagonal
        )
        if not (separable or (self.shape.is_gaussian and d <= 3)):
            raise ValueError(
                f"kernel: {action} needs one dimension, a gaussian or product kernel with a diagonal H, or the "
                "gaussian in at most three dimensions. Pass per-axis bandwidths, or Kernel(..., product=True)."
            )
        self._rtol = rtol
        self.origin = _origin(estimate)
        local = estimate.relative_to(self.origin) if self.origin.any() else estimate
        self.domain = local.domain
        self._unfolded = replace(
            local,
            samples=Coordinates(local.samples.rounded),
            bandwidth=estimate.summed_bandwidth,
            domain=None,
        )
        self.support = self._unfolded.extent(self.shape.negligible_radius)

    @cached_property
    def _cell_range(self) -> tuple[Array, Array]:
        """The first and the last of the domain's cells that a box's images can have mass in."""
        assert self.domain is not None
        first, last = self.domain.cells_reaching(
            Coordinates(self.support.T), np.zeros(len(self.support))
        )
        return first - self.domain.periodic, last

    @cached_property
    def _images_per_axis(self) -> float:
        if self.domain is None:
            return 1.0
        first, last = self._cell_range
        counts = last - first + 1
        return float(counts.max())

    def local(self, points: Coordinates) -> Array:
        """(m, d) coordinates as the other methods take them."""
        return points.to_device(np).columns_from(self.origin).T

    def cdf(self, points: Array, expected_boxes: int = 0) -> Array:
        upper = points if self.domain is None else np.minimum(points, self.domain.upper)
        return self.mass(np.full_like(points, -np.inf), upper, expected_boxes)

    def mass(self, low: Array, high: Array, expected_boxes: int = 0) -> Array:
        """`expected_boxes` is how many will be asked for in all, if more calls are to follow."""
        expected_boxes = expected_boxes or len(low)
        if self.domain is None:
            total = self._unfolded_mass(low, high, expected_boxes)
        else:
            total = self._folded_mass(low, high, expected_boxes)
        total = total.clip(0, 1) if self.shape.order == 1 else total
        return np.where(np.isnan(low).any(axis=1) | np.isnan(high).any(axis=1), np.nan, total)

    def _folded_mass(self, low: Array, high: Array, expected_boxes: int) -> Array:
        """The unfolded mass in all of a box's images."""
        domain = self.domain
        assert domain is not None
        first, last = self._cell_range
        check_count(np.prod(last - first + 1))
        # On a periodic axis, an interval with two finite ends may cross the seam, and covers at most one period.
        wraps = domain.periodic & np.isfinite(low) & np.isfinite(high)
        start = np.where(
            wraps,
            domain.lower + (low - domain.lower) % domain.length,
            np.maximum(low, domain.lower),
        )
        high = np.where(
            wraps, start + np.minimum(high - low, domain.length), np.minimum(high, domain.upper)
        )
        low, cells = start, cells_between(first, last)
        total, real = np.zeros(len(low)), np.flatnonzero((low < high).all(axis=1))
        for batch in slices(len(real) * cells.shape[1], _BOXES_PER_CALL):
            owners, cell = np.divmod(np.arange(batch.start, batch.stop), cells.shape[1])
            ends = [
                domain.image(Coordinates(corner[real[owners]]), cells[:, cell]).rounded
                for corner in (low, high)
            ]
            total += np.bincount(
                real[owners],
                self._unfolded_mass(np.minimum(*ends), np.maximum(*ends), expected_boxes),
                len(low),
            )
        return total

    def _unfolded_mass(self, low: Array, high: Array, expected_boxes: int) -> Array:
        total, low, high, (least, most) = (
            np.zeros(len(low)),
            low.T,
            high.T,
            self.support.T[:, :, None],
        )
        met = np.flatnonzero(((low < high) & (low < most) & (high > least)).all(axis=0))
        job = BoxesJob(
            lower=low.take(met, axis=1),
            upper=high.take(met, axis=1),
            rtol=self._rtol,
            images_per_axis=self._images_per_axis,
            expected_boxes=max(expected_boxes, len(met)),
        )
        engine = self._unfolded.scaled_sum().solver
        log_total = math.log(engine.kernel_sum.total_mass) + engine.kernel_sum.log_mass_unit
        total[met] = engine.solve(job).value(-log_total, overwrite=True)
        return total


def _origin(estimate: Estimate) -> Array:
    """What to measure from, so that no digit is spent on an offset that all the samples share."""
    rows = estimate.samples
    if rows.residual is not None:
        return rows.middle
    least, greatest = rows.extremes
    is_offset = _LEAST_OFFSET * (greatest - least + estimate.bandwidth.widths) < np.abs(rows.middle)
    return np.where(is_offset, rows.middle, 0.0)


def ppf(estimate: Estimate, probs: Array) -> Array:
    from scipy.optimize.elementwise import find_root

    if estimate.samples.d != 1:
        raise ValueError(
            f"data: ppf needs one dimension, not {estimate.samples.d}. Take a marginal first."
        )
    estimate.require_non_negative("ppf")
    law = Probabilities.of(estimate, "ppf", min(estimate.rtol, 1e-9))
    ends = estimate.extent(law.shape.negligible_radius)[0]
    low, high = law.support[0]
    if law.domain is not None:
        low, high = estimate.relative_to(law.origin).extent(law.shape.negligible_radius)[0]
    if estimate.domain is None and not law.shape.profile.compact:
        ends = np.array([-np.inf, np.inf])
    elif estimate.domain is not None and not law.shape.profile.compact:
        ends = np.concatenate(estimate.domain.inner_ends)

    def excess(x: Array, wanted: Array) -> Array:
        reached = law.cdf(x.reshape(-1, 1), 16 * probs.size).reshape(x.shape)
        return np.where(x <= low, 0.0, np.where(x >= high, 1.0, reached)) - wanted

    inner, resolution = (probs > 0) & (probs < 1), 1e-10 * float(estimate.finest_widths[0])
    quantiles = np.where(probs == 0, ends[0], np.where(probs == 1, ends[1], np.nan))
    if inner.any():
        found = find_root(
            excess, (low, high), args=(probs[inner],), tolerances={"xatol": resolution}
        )
        quantiles[inner] = found.x + law.origin
    return quantiles
