"""Hard bounds and periods, and the images of a point that they make."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._model.coordinates import Coordinates, exact_sum
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property


@dataclass(frozen=True)
class Domain:
    """A box. Each axis is cut into cells: cell 0 is the domain, and the others are its mirrored or shifted copies."""

    lower: Array  # -inf for an open end
    upper: Array
    periodic: Array  # booleans
    residuals: Array  # (2, d): what the exact bounds have beyond `low` and `high`

    @cached_property
    def closed(self) -> Array:
        return np.isfinite(self.lower) & np.isfinite(self.upper)

    @cached_property
    def hard(self) -> Array:
        """Which axes have a bound that reflects."""
        return (np.isfinite(self.lower) | np.isfinite(self.upper)) & ~self.periodic

    @cached_property
    def _exact_length(self) -> tuple[Array, Array]:
        low_residual, high_residual = self.residuals
        terms = np.where(self.closed, [self.upper, -self.lower, high_residual, -low_residual], 0.0)
        return exact_sum(*terms)

    @property
    def length(self) -> Array:
        """0 where an axis is not closed."""
        return self._exact_length[0]

    @cached_property
    def bounded(self) -> list[int]:
        """The axes that have cells other than cell 0."""
        return list(map(int, np.flatnonzero(self.hard | self.periodic)))

    @cached_property
    def magnitudes(self) -> Array:
        """On each axis, the size of the larger finite bound, which sets the rounding of an image."""
        ends = np.array([self.lower, self.upper])
        return np.where(np.isfinite(ends), np.abs(ends), 0.0).max(axis=0)

    @cached_property
    def inner_ends(self) -> tuple[Array, Array]:
        """The least and the greatest float64 within the bounds."""
        low_residual, high_residual = self.residuals
        low = np.where(low_residual > 0, np.nextafter(self.lower, np.inf), self.lower)
        high = np.where(high_residual < 0, np.nextafter(self.upper, -np.inf), self.upper)
        return low, high

    def of_axes(self, axes: list[int]) -> Self | None:
        part = type(self)(
            self.lower[axes], self.upper[axes], self.periodic[axes], self.residuals[:, axes]
        )
        return part if part.bounded else None

    def relative_to(self, origin: Array) -> Self:
        """The same box in coordinates measured from `origin`."""
        ends = np.array([self.lower, self.upper])
        finite = np.isfinite(ends)
        shifted, residuals = exact_sum(np.where(finite, ends, origin), -origin, self.residuals)
        low, high = np.where(finite, shifted, ends)
        return replace(self, lower=low, upper=high, residuals=residuals)

    def clearances(self, rows: Coordinates, axis: int) -> tuple[Array, Array]:
        """How far each row is above the lower bound, and below the upper. Neither is rounded at the bounds' scale."""
        low_residual, high_residual = self.residuals[:, axis].tolist()
        above_low = rows.offsets_along(axis, float(self.lower[axis]), low_residual)
        above_high = rows.offsets_along(axis, float(self.upper[axis]), high_residual)
        return above_low, namespace(above_high).negative(above_high, out=above_high)

    def outside(self, rows: Coordinates) -> Array:
        """(d, n): where an entry is beyond a hard bound."""
        beyond = namespace(rows.value).zeros((rows.d, len(rows)), bool)
        for axis in np.flatnonzero(self.hard).tolist():
            above_low, below_high = self.clearances(rows, axis)
            beyond[axis] = (above_low < 0) | (below_high < 0)
        return beyond

    def wrapped(self, rows: Coordinates, negligible: Array) -> Coordinates:
        """Finite rows, with their periodic coordinates in the domain to within a negligible length on each axis."""
        xp = namespace(rows.value)
        result = rows
        for axis in np.flatnonzero(self.periodic).tolist():
            above_low, below_high = self.clearances(rows, axis)
            astray = xp.flatnonzero((above_low < 0) | (below_high <= 0))
            if not len(astray):
                continue
            if result is rows:
                result = Coordinates(
                    rows.value.copy(),
                    xp.zeros_like(rows.value) if rows.residual is None else rows.residual.copy(),
                )
            assert result.residual is not None
            value, residual = self._wrapped_along(
                axis, result.value[astray, axis], result.residual[astray, axis]
            )
            result.value[astray, axis] = value
            result.residual[astray, axis] = residual
        return result.simplified(negligible) if rows.residual is None else result

    def _wrapped_along(self, axis: int, values: Array, residuals: Array) -> tuple[Array, Array]:
        xp = namespace(values)
        start = float(self.lower[axis])
        start_residual = float(self.residuals[0, axis])
        period, period_residual = (float(part[axis]) for part in self._exact_length)
        # Remainders are exact, so whole periods come off with no error but the period's own.
        remainders = xp.fmod(values, period)
        start_remainder = math.fmod(start, period)
        turns = ((values - remainders) - (start - start_remainder)) / period
        rest = xp.fmod(residuals - start_residual - turns * period_residual, period)
        phase, phase_residual = exact_sum(remainders, -start_remainder, rest)
        turns = xp.floor(phase / period)
        phase, phase_residual = exact_sum(
            phase, -turns * period, phase_residual - turns * period_residual
        )
        return exact_sum(phase, start, phase_residual, start_residual)

    def unrolled(self, rows: Coordinates, weights: Array | None) -> Coordinates:
        """Each periodic coordinate within half a period of its circular mean, wherever the seam is."""
        if not self.periodic.any():
            return rows
        xp = namespace(rows.value)
        shares = 1.0 if weights is None else weights / weights.max()
        shifts = xp.zeros_like(rows.value)
        for axis in np.flatnonzero(self.periodic).tolist():
            period = float(self.length[axis])
            turns = self.clearances(rows, axis)[0] / period
            sine = float((shares * xp.sin(math.tau * turns)).sum())
            cosine = float((shares * xp.cos(math.tau * turns)).sum())
            mean_turn = math.atan2(sine, cosine) / math.tau % 1
            shifts[:, axis] = -period * xp.rint(turns - mean_turn)
        return Coordinates(rows.value + shifts) if rows.residual is None else rows.shifted(shifts)

    def folded(self, values: Array) -> Array:
        """Host points anywhere, brought into the domain as the kernels' mass is."""
        values = values.copy()
        for axis, (low, high, length) in enumerate(zip(*self.inner_ends, self.length, strict=True)):
            column = values[:, axis]
            if self.periodic[axis]:
                inside = low + (column - low) % length
            elif length:
                inside = high - np.abs((column - low) % (2 * length) - length)
            else:
                inside = np.where(column < low, 2 * low - column, 2 * high - column)
            values[:, axis] = np.where(
                (column < low) | (column > high), inside.clip(low, high), column
            )
        return values

    def signs(self, cells: Array) -> Array:
        """For (d, m) cells: -1 along each axis on which they are mirrored, else 1."""
        return 1 - 2 * (cells & namespace(cells).asarray(self.hard, cells.dtype)[:, None])

    def overshoots(self, points: Coordinates, axis: int, cells: Array) -> Array:
        """How far beyond the nearer bound each point's image in its cell lies, for cells other than 0."""
        xp = namespace(cells)
        above_low, below_high = self.clearances(points, axis)
        from_high = cells < 0
        if self.hard[axis]:
            from_high ^= cells % 2 == 1  # odd cells are mirrored
        return (xp.abs(cells) - 1) * float(self.length[axis]) + xp.where(
            from_high, below_high, above_low
        )

    def image(self, points: Coordinates, cells: Array) -> Coordinates:
        """Each point's image in the given (d, m) cells, as an offset from the nearer bound.

        No sample is closer than that bound, so rounding the offset costs no digit of a distance.
        """
        xp = namespace(cells)
        anchors = points.value.copy()
        offsets = xp.zeros_like(anchors) if points.residual is None else points.residual.copy()
        for axis in self.bounded:
            above = cells[axis] > 0
            is_own = cells[axis] == 0
            low_residual, high_residual = self.residuals[:, axis].tolist()
            overshoots = self.overshoots(points, axis, cells[axis])
            bounds = xp.where(above, float(self.upper[axis]), float(self.lower[axis]))
            beyond = xp.where(above, high_residual + overshoots, low_residual - overshoots)
            anchors[:, axis] = xp.where(is_own, anchors[:, axis], bounds)
            offsets[:, axis] = xp.where(is_own, offsets[:, axis], beyond)
        return Coordinates(anchors, offsets)

    def rounded_image(self, axis: int, values: Array, cells: Array) -> Array:
        """The same along one axis, with rounding as large as the bounds' last place. Many times faster."""
        shifts = cells * float(self.length[axis])
        if not self.hard[axis]:
            return values + shifts
        walls = [end for end in (self.lower[axis], self.upper[axis]) if math.isfinite(end)]
        return values + (shifts + (cells & 1) * (float(walls[0] + walls[-1]) - 2 * values))

    def cells_within(self, axis: int, distances: Array) -> Array:
        """How many cells, as floats, begin less than each distance beyond a bound."""
        xp = namespace(distances)
        length = float(self.length[axis])
        if not length:
            return xp.where(distances > 0, 1.0, 0.0)
        return xp.fmax(xp.ceil(distances / length), 0)

    def cells_reaching(self, box: Coordinates, margins: Array) -> tuple[Array, Array]:
        """The first and the last cell, as floats, within (d,) margins of the box with these two corners."""
        first = np.zeros(box.d)
        last = np.zeros(box.d)
        for axis in self.bounded:
            above_low, below_high = self.clearances(box, axis)
            first[axis] = -self.cells_within(axis, margins[axis] - above_low[0])
            last[axis] = self.cells_within(axis, margins[axis] - below_high[1])
        return first, last
