"""The mass in boxes, before and after folding. It is found in the memory of their corners."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob
from fastkde._statistics.boundary.cells import CellRange, check_count, exact_image
from fastkde._statistics.boundary.domain import Domain
from fastkde._tuning.statistics import BOX_IMAGES_PER_CALL
from fastkde._util.arrays import Array, namespace, slices


class BoxMass(Protocol):
    def mass(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int) -> Array:
        """Each box's share of the whole, in a new array. It is 0 if a corner has a NaN.

        There is at least one box, and no corner has a residual. With no `lower`, all are open
        below. `expected_boxes` counts these and any that will follow.
        """


@dataclass(frozen=True, kw_only=True)
class SumMass:
    """The mass of a kernel sum over all of space."""

    engine: Engine
    rtol: float
    extent: Array  # (d, 2); the mass outside it is negligible
    images_per_axis: float = 1.0

    def mass(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int) -> Array:
        with_mass = self._indices_with_mass(lower, upper)
        if with_mass is None:
            return self._solve(lower, upper, expected_boxes)
        masses = namespace(with_mass).zeros(len(upper))
        lower = None if lower is None else lower[with_mass]
        masses[with_mass] = self._solve(lower, upper[with_mass], expected_boxes)
        return masses

    def _indices_with_mass(self, lower: Coordinates | None, upper: Coordinates) -> Array | None:
        """Of the boxes that are not empty, and overlap the extent; None if all are such.

        Where the corners' extremes pass a test, no box need take it.
        """
        xp = namespace(upper.value)
        starts, ends = self.extent.T
        tests = []
        least_upper, _ = upper.extremes
        if not (least_upper > starts).all():
            tests.append(upper.value > xp.asarray(starts))
        if lower is not None:
            tests.append(lower.value < upper.value)
            _, greatest_lower = lower.extremes
            if not (greatest_lower < ends).all():
                tests.append(lower.value < xp.asarray(ends))
        if not tests:
            return None
        overlaps = functools.reduce(operator.iand, tests)
        # Reducing along short rows is slow, so it is done only if some box has no mass.
        return None if overlaps.all() else xp.flatnonzero(overlaps.all(axis=1))

    def _solve(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int) -> Array:
        job = BoxesJob(
            lower=None if lower is None else lower.value.T,
            upper=upper.value.T,
            rtol=self.rtol,
            images_per_axis=self.images_per_axis,
            expected_boxes=max(expected_boxes, len(upper)),
        )
        kernel_sum = self.engine.kernel_sum
        log_total = math.log(kernel_sum.total_mass) + kernel_sum.log_mass_unit
        return self.engine.solve(job).value(-log_total, overwrite=True)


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

    def mass(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int) -> Array:
        xp = namespace(upper.value)
        given_starts = xp.full_like(upper.value, -np.inf) if lower is None else lower.value
        starts, ends = self._within_domain(given_starts, upper.value)
        not_empty = xp.flatnonzero((starts < ends).all(axis=1))
        cells = xp.asarray(self.cell_range.cells())
        images_per_box = cells.shape[1]
        masses = xp.zeros(len(upper))
        for batch in slices(len(not_empty) * images_per_box, BOX_IMAGES_PER_CALL):
            images = xp.arange(batch.start, batch.stop)
            owners = not_empty.take(images // images_per_box)
            their_cells = cells.take(images % images_per_box, axis=1)
            corner = self._images(starts.take(owners, axis=0), their_cells)
            opposite = self._images(ends.take(owners, axis=0), their_cells)
            image_masses = self.sum_mass.mass(
                Coordinates(xp.minimum(corner, opposite)),
                Coordinates(xp.maximum(corner, opposite)),
                expected_boxes,
            )
            masses += xp.bincount(owners, image_masses, len(upper))
        return masses

    def _within_domain(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Cut off at the bounds, unless an interval on a periodic axis has two finite ends.

        That one starts in the domain, may cross the seam, and covers at most one period.
        """
        xp = namespace(upper)
        domain = self.domain
        least, greatest, length = xp.asarray(np.array([domain.lower, domain.upper, domain.length]))
        cut_lower = xp.maximum(lower, least)
        cut_upper = xp.minimum(upper, greatest)
        if not domain.periodic.any():
            return cut_lower, cut_upper
        wraps = xp.asarray(domain.periodic) & xp.isfinite(lower) & xp.isfinite(upper)
        wrapped_lower = least + (lower - least) % length
        wrapped_upper = wrapped_lower + xp.minimum(upper - lower, length)
        return xp.where(wraps, wrapped_lower, cut_lower), xp.where(wraps, wrapped_upper, cut_upper)

    def _images(self, corners: Array, cells: Array) -> Array:
        return exact_image(self.domain, Coordinates(corners), cells).rounded
