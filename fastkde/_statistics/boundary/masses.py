"""The mass in boxes, before and after folding. Corners are (m, d), and all is on the host."""

import math
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob
from fastkde._statistics.boundary.cells import CellRange, check_count, exact_image
from fastkde._statistics.boundary.domain import Domain
from fastkde._tuning.statistics import BOX_IMAGES_PER_CALL
from fastkde._util.arrays import Array, slices


class BoxMass(Protocol):
    def mass(self, lower: Array, upper: Array, expected_boxes: int) -> Array:
        """Each box's share of the whole. `expected_boxes` counts these and any that will follow."""


@dataclass(frozen=True, kw_only=True)
class SumMass:
    """The mass of a kernel sum over all of space."""

    engine: Engine
    rtol: float
    extent: Array  # (d, 2); the mass outside it is negligible
    images_per_axis: float = 1.0

    def mass(self, lower: Array, upper: Array, expected_boxes: int) -> Array:
        masses = np.zeros(len(lower))
        lower = lower.T
        upper = upper.T
        overlaps = (lower < upper) & (lower < self.extent[:, 1:]) & (upper > self.extent[:, :1])
        with_mass = np.flatnonzero(overlaps.all(axis=0))
        job = BoxesJob(
            lower=lower.take(with_mass, axis=1),
            upper=upper.take(with_mass, axis=1),
            rtol=self.rtol,
            images_per_axis=self.images_per_axis,
            expected_boxes=max(expected_boxes, len(with_mass)),
        )
        kernel_sum = self.engine.kernel_sum
        log_total = math.log(kernel_sum.total_mass) + kernel_sum.log_mass_unit
        masses[with_mass] = self.engine.solve(job).value(-log_total, overwrite=True)
        return masses


@dataclass(frozen=True)
class FoldedMass:
    """A box's mass is that of the sum in all of the box's images."""

    sum_mass: SumMass
    domain: Domain
    cell_range: CellRange  # in which an image can have mass

    @classmethod
    def of(cls, sum_mass: SumMass, domain: Domain) -> Self:
        corners = Coordinates(sum_mass.extent.T)
        first, last = CellRange.around(domain, corners, margins=np.zeros(corners.d))
        # A box that crosses a seam reaches into the cell above its own.
        cell_range = CellRange(np.where(domain.periodic, first - 1, first), last)
        check_count(cell_range.total)
        images_per_axis = float(cell_range.sizes.max())
        return cls(replace(sum_mass, images_per_axis=images_per_axis), domain, cell_range)

    def mass(self, lower: Array, upper: Array, expected_boxes: int) -> Array:
        lower, upper = self._within_domain(lower, upper)
        not_empty = np.flatnonzero((lower < upper).all(axis=1))
        cells = self.cell_range.cells()
        images_per_box = cells.shape[1]
        masses = np.zeros(len(lower))
        for batch in slices(len(not_empty) * images_per_box, BOX_IMAGES_PER_CALL):
            ranks, ordinals = np.divmod(np.arange(batch.start, batch.stop), images_per_box)
            owners = not_empty[ranks]
            corner = self._images(lower[owners], cells[:, ordinals])
            opposite = self._images(upper[owners], cells[:, ordinals])
            image_masses = self.sum_mass.mass(
                np.minimum(corner, opposite), np.maximum(corner, opposite), expected_boxes
            )
            masses += np.bincount(owners, image_masses, len(lower))
        return masses

    def _within_domain(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Cut off at the bounds, unless an interval on a periodic axis has two finite ends.

        That one starts in the domain, may cross the seam, and covers at most one period.
        """
        domain = self.domain
        wraps = domain.periodic & np.isfinite(lower) & np.isfinite(upper)
        wrapped_lower = domain.lower + (lower - domain.lower) % domain.length
        wrapped_upper = wrapped_lower + np.minimum(upper - lower, domain.length)
        return (
            np.where(wraps, wrapped_lower, np.maximum(lower, domain.lower)),
            np.where(wraps, wrapped_upper, np.minimum(upper, domain.upper)),
        )

    def _images(self, corners: Array, cells: Array) -> Array:
        return exact_image(self.domain, Coordinates(corners), cells).rounded
