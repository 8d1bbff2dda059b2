"""The mass in boxes, before and after folding. It is found in the memory of their corners."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob
from fastkde._statistics.boundary.axis_masses import Intervals, mass_by_axes
from fastkde._statistics.boundary.cells import CellRange, check_count, exact_image, mirror_signs
from fastkde._statistics.boundary.domain import Domain, copy_of_residuals
from fastkde._statistics.capabilities import factorises
from fastkde._tuning.statistics import (
    BOX_IMAGES_PER_CALL,
    FEWEST_AXES_FOR_MASS_BY_AXES,
    MOST_IMAGES_OF_A_BOX,
)
from fastkde._util.arrays import Array, Namespace, namespace, slices, to_device


class BoxMass(Protocol):
    def mass(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int) -> Array:
        """Each box's share of the whole, in a new array. It is 0 if a corner has a NaN.

        There is at least one box. With no `lower`, all are open below.
        `expected_boxes` counts these and any that will follow.
        """


def shifted_corners(corners: Coordinates, shifts: Array) -> Coordinates:
    """With nothing rounded. Unlike points, corners may be infinite."""
    xp = namespace(corners.value)
    rounded = corners.rounded
    is_finite = xp.isfinite(rounded)
    origins = Coordinates(xp.zeros_like(rounded))
    shifted = _chosen(is_finite, corners, origins).shifted(shifts)
    return _chosen(is_finite, shifted, Coordinates(rounded))


def _chosen(condition: Array, if_true: Coordinates, otherwise: Coordinates) -> Coordinates:
    """`where`, with the residuals."""
    xp = namespace(condition)
    value = xp.where(condition, if_true.value, otherwise.value)
    if if_true.residual is None and otherwise.residual is None:
        return Coordinates(value)
    residual = xp.where(condition, copy_of_residuals(if_true), copy_of_residuals(otherwise))
    return Coordinates(value, residual)


def _widths(lower: Coordinates, upper: Coordinates) -> Array:
    """(m, d), with the right sign however close the corners are."""
    return upper.paired_offsets_from(lower).T


@dataclass(frozen=True, kw_only=True)
class SumMass:
    """The mass of a kernel sum over all of space."""

    engine: Engine
    rtol: float
    extent: Array  # (d, 2); the mass outside it is negligible
    may_round: bool  # corners to float64, which the fast methods need
    images_per_axis: float = 1.0

    def mass(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int) -> Array:
        lower = None if lower is None else self.nearest(lower)
        upper = self.nearest(upper)
        with_mass = self._indices_with_mass(lower, upper)
        if with_mass is None:
            return self._solve(lower, upper, expected_boxes)
        masses = namespace(with_mass).zeros(len(upper))
        lower = None if lower is None else lower[with_mass]
        masses[with_mass] = self._solve(lower, upper[with_mass], expected_boxes)
        return masses

    @property
    def is_separable(self) -> bool:
        """Whether each kernel is a product over the data's axes."""
        kernel_sum = self.engine.kernel_sum
        return kernel_sum.bandwidth.diagonal and factorises(kernel_sum.kernel, kernel_sum.samples.d)

    def nearest(self, corners: Coordinates) -> Coordinates:
        """With the nearest float64 as each value, and a residual only if it could matter."""
        if corners.residual is None:
            return corners
        if self.may_round:
            return Coordinates(corners.rounded)
        return shifted_corners(corners, namespace(corners.value).zeros(corners.d))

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
            tests.append(_widths(lower, upper) > 0)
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
            residuals=_residuals(lower, upper),
        )
        kernel_sum = self.engine.kernel_sum
        log_total = math.log(kernel_sum.total_mass) + kernel_sum.log_mass_unit
        return self.engine.solve(job).value(-log_total, overwrite=True)


def _residuals(lower: Coordinates | None, upper: Coordinates) -> Array | None:
    """As a `BoxesJob` takes them."""
    if upper.residual is None and (lower is None or lower.residual is None):
        return None
    xp = namespace(upper.value)
    below = xp.zeros_like(upper.value) if lower is None else copy_of_residuals(lower)
    residuals: Array = xp.stack([below.T, copy_of_residuals(upper).T])
    return residuals if residuals.any() else None


class _Boxes(NamedTuple):
    """With both corners in the domain."""

    starts: Coordinates
    ends: Coordinates
    crosses_seam: Array  # (m, d)
    walls: Array  # (m, d): -1 where it starts at a wall, else 1 where it ends at one, else 0

    def along(self, axis: int) -> "_Boxes":
        return _Boxes(
            starts=self.starts.of_columns([axis]),
            ends=self.ends.of_columns([axis]),
            crosses_seam=self.crosses_seam[:, axis : axis + 1],
            walls=self.walls[:, axis : axis + 1],
        )


@dataclass(frozen=True)
class FoldedMass:
    """A box's mass is that of the sum in all of the box's images.

    They are found along each bounded axis alone, and then combined in every way.
    """

    sum_mass: SumMass
    domain: Domain
    cell_range: CellRange  # in which an image can have mass

    @classmethod
    def of(cls, sum_mass: SumMass, domain: Domain) -> Self:
        corners = Coordinates(sum_mass.extent.T)
        first, last = CellRange.around(domain, corners, margins=np.zeros(corners.d))
        # A box that crosses a seam reaches into the cell above its own.
        cell_range = CellRange(np.where(domain.periodic, first - 1, first), last)
        check_count(cell_range.sizes.max() if sum_mass.is_separable else cell_range.total)
        images_per_axis = float(cell_range.sizes.max())
        return cls(replace(sum_mass, images_per_axis=images_per_axis), domain, cell_range)

    def mass(self, lower: Coordinates | None, upper: Coordinates, expected_boxes: int) -> Array:
        xp = namespace(upper.value)
        if lower is None:
            lower = Coordinates(xp.full_like(upper.value, -np.inf))
        starts, ends = self._cut_at_bounds(lower, upper)
        not_empty = xp.flatnonzero((_widths(starts, ends) > 0).all(axis=1))
        masses = xp.zeros(len(upper))
        boxes_at_once = math.ceil(BOX_IMAGES_PER_CALL / self.cell_range.sizes.max())
        for batch in slices(len(not_empty), boxes_at_once):
            chosen = not_empty[batch]
            boxes = self._boxes(starts[chosen], ends[chosen])
            masses[chosen] = self._mass_of_images(boxes, expected_boxes)
        return masses

    def _mass_of_images(self, boxes: _Boxes, expected_boxes: int) -> Array:
        xp = boxes.starts.xp
        m = len(boxes.starts)
        intervals = {axis: self._intervals(boxes.along(axis), axis) for axis in self.domain.bounded}
        if self._is_quicker_by_axes(list(intervals.values())):
            for axis in set(range(boxes.starts.d)) - set(intervals):
                side = boxes.along(axis)
                intervals[axis] = Intervals(side.starts, side.ends, xp.ones(m, int), xp.arange(m))
            sides = [intervals[axis] for axis in sorted(intervals)]
            return to_device(mass_by_axes(self.sum_mass.engine.kernel_sum, sides), xp)
        counts = functools.reduce(operator.mul, [along.counts for along in intervals.values()])
        stops = counts.cumsum()
        masses = xp.zeros(m)
        for batch in slices(int(stops[-1]), BOX_IMAGES_PER_CALL):
            images = xp.arange(batch.start, batch.stop)
            owners = xp.searchsorted(stops, images, side="right")
            # An image's rank among its box's has a digit for each axis.
            ranks = images - (stops - counts).take(owners)
            lower = {}
            upper = {}
            for axis, along in intervals.items():
                bases = along.counts.take(owners)
                picks = along.firsts.take(owners) + ranks % bases
                ranks //= bases
                lower[axis] = along.lower[picks]
                upper[axis] = along.upper[picks]
            least = _with_columns(boxes.starts[owners], lower)
            greatest = _with_columns(boxes.ends[owners], upper)
            masses += xp.bincount(owners, self.sum_mass.mass(least, greatest, expected_boxes), m)
        return masses

    def _is_quicker_by_axes(self, intervals: list[Intervals]) -> bool:
        """In few dimensions the boxes' images are read from a table, whatever the samples."""
        if len(intervals) < FEWEST_AXES_FOR_MASS_BY_AXES or not self.sum_mass.is_separable:
            return False
        images = functools.reduce(operator.mul, [each.counts.astype(float) for each in intervals])
        return float(images.mean()) > MOST_IMAGES_OF_A_BOX

    def _intervals(self, boxes: _Boxes, axis: int) -> Intervals:
        """For the boxes' sides along this axis."""
        xp = boxes.starts.xp
        line = self.domain.of_axes([axis])
        assert line is not None
        cells = xp.arange(int(self.cell_range.first[axis]), int(self.cell_range.last[axis]) + 1)
        owners, cells = _owners_and_cells(boxes, cells)
        lower, upper = (self.sum_mass.nearest(end) for end in _images(line, boxes, owners, cells))
        start, end = self.sum_mass.extent[axis].tolist()
        kept = xp.flatnonzero((upper.value > start) & (lower.value < end))
        borders = xp.searchsorted(owners.take(kept), xp.arange(len(boxes.starts) + 1))
        return Intervals(lower[kept], upper[kept], counts=xp.diff(borders), firsts=borders[:-1])

    def _bounds(self, xp: Namespace) -> tuple[Coordinates, Coordinates]:
        domain = self.domain
        residuals = domain.residuals if domain.residuals.any() else None
        bounds = Coordinates(np.array([domain.lower, domain.upper]), residuals).to_device(xp)
        return bounds[:1], bounds[1:]

    def _cut_at_bounds(
        self, lower: Coordinates, upper: Coordinates
    ) -> tuple[Coordinates, Coordinates]:
        """An interval with two finite ends on a periodic axis is left whole."""
        xp = namespace(upper.value)
        least, greatest = self._bounds(xp)
        is_finite = xp.isfinite(lower.value) & xp.isfinite(upper.value)
        may_cut = ~(xp.asarray(self.domain.periodic) & is_finite)
        starts = _chosen(may_cut & (_widths(least, lower) < 0), least, lower)
        ends = _chosen(may_cut & (_widths(upper, greatest) < 0), greatest, upper)
        return starts, ends

    def _boxes(self, starts: Coordinates, ends: Coordinates) -> _Boxes:
        """From those that are not empty. Each then covers at most one period."""
        domain = self.domain
        xp = namespace(starts.value)
        walls = self._walls(starts, ends)
        if not domain.periodic.any():
            return _Boxes(starts, ends, xp.zeros(walls.shape, bool), walls)
        widths = _widths(starts, ends)
        no_rounding = np.zeros(starts.d)
        starts = domain.wrapped(starts, no_rounding)
        ends = domain.wrapped(ends, no_rounding)
        gaps = _widths(starts, ends)
        periods = xp.rint((widths - gaps) / xp.asarray(domain.length))
        crossings = xp.where(xp.asarray(domain.periodic), periods, 0)
        is_whole = (crossings > 1) | ((crossings == 1) & (gaps >= 0))
        return _Boxes(starts, _chosen(is_whole, starts, ends), crossings > 0, walls)

    def _walls(self, starts: Coordinates, ends: Coordinates) -> Array:
        """`_Boxes.walls`. The width between two infinite ends is NaN."""
        xp = namespace(starts.value)
        least, greatest = self._bounds(xp)
        at_upper = xp.where(_widths(ends, greatest) == 0, 1, 0)
        walls = xp.where(_widths(least, starts) == 0, -1, at_upper)
        return xp.where(xp.asarray(self.domain.hard), walls, 0)


def _owners_and_cells(boxes: _Boxes, cells: Array) -> tuple[Array, Array]:
    """For each image of some intervals, in a run of cells along their line.

    An interval against a wall, as every one of `cdf` is, meets its mirror image there. The two are
    taken as one, which belongs to the even cell of the pair.
    """
    partners = cells - boxes.walls
    has_partner = (boxes.walls != 0) & (partners >= cells[:1]) & (partners <= cells[-1:])
    is_joined_on = has_partner & (cells % 2 == 1)
    images = namespace(cells).flatnonzero(~is_joined_on)
    owners = images // len(cells)
    return owners, cells.take(images - owners * len(cells))


def _images(
    line: Domain, boxes: _Boxes, owners: Array, cells: Array
) -> tuple[Coordinates, Coordinates]:
    """The lower and upper ends of each owner's image in its cell."""
    xp = namespace(cells)
    cells = cells[:, None]
    is_mirrored = mirror_signs(line, cells.T).T < 0
    # An end at a wall gives way to the mirror image of the other end.
    walls = xp.where(is_mirrored, 0, boxes.walls.take(owners, axis=0))
    starts = _chosen(walls < 0, boxes.ends[owners], boxes.starts[owners])
    ends = _chosen(walls > 0, starts, boxes.ends[owners])
    start_cells = xp.where(walls < 0, cells - 1, cells)
    end_cells = xp.where((walls > 0) | boxes.crosses_seam.take(owners, axis=0), cells + 1, cells)
    start = exact_image(line, starts, start_cells.T)
    end = exact_image(line, ends, end_cells.T)
    return _chosen(is_mirrored, end, start), _chosen(is_mirrored, start, end)


def _with_columns(corners: Coordinates, columns: dict[int, Coordinates]) -> Coordinates:
    """It overwrites the corners."""
    values = corners.value
    for axis, column in columns.items():
        values[:, axis] = column.value[:, 0]
    if all(part.residual is None for part in [corners, *columns.values()]):
        return Coordinates(values)
    residuals = copy_of_residuals(corners)
    for axis, column in columns.items():
        residuals[:, axis] = copy_of_residuals(column)[:, 0]
    return Coordinates(values, residuals)
