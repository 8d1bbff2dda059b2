"""Hard bounds and periods, and the images of a point that they make."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde.arrays import Array, namespace
from fastkde.caching import cached_property
from fastkde.rows import Rows, exact_sum


@dataclass(frozen=True)
class Domain:
    """A box. Each axis is cut into cells: cell 0 is the domain, and the others are its mirrored or shifted copies."""

    low: Array  # -inf for an open end
    high: Array
    periodic: Array  # booleans
    residuals: Array  # (2, d): what the exact bounds have beyond `low` and `high`

    @cached_property
    def closed(self) -> Array:
        return np.isfinite(self.low) & np.isfinite(self.high)

    @cached_property
    def hard(self) -> Array:
        """Which axes have a bound that reflects."""
        return (np.isfinite(self.low) | np.isfinite(self.high)) & ~self.periodic

    @cached_property
    def _exact_length(self) -> tuple[Array, Array]:
        low_residual, high_residual = self.residuals
        terms = np.where(self.closed, [self.high, -self.low, high_residual, -low_residual], 0.0)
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
        ends = np.array([self.low, self.high])
        return np.where(np.isfinite(ends), np.abs(ends), 0.0).max(axis=0)

    @cached_property
    def inner_ends(self) -> tuple[Array, Array]:
        """The least and the greatest float64 within the bounds."""
        low_residual, high_residual = self.residuals
        low = np.where(low_residual > 0, np.nextafter(self.low, np.inf), self.low)
        high = np.where(high_residual < 0, np.nextafter(self.high, -np.inf), self.high)
        return low, high

    def of_axes(self, axes: list[int]) -> Self | None:
        part = type(self)(self.low[axes], self.high[axes], self.periodic[axes], self.residuals[:, axes])
        return part if part.bounded else None

    def relative_to(self, origin: Array) -> Self:
        """The same box in coordinates measured from `origin`."""
        ends = np.array([self.low, self.high])
        finite = np.isfinite(ends)
        shifted, residuals = exact_sum(np.where(finite, ends, origin), -origin, self.residuals)
        low, high = np.where(finite, shifted, ends)
        return replace(self, low=low, high=high, residuals=residuals)

    def clearances(self, rows: Rows, axis: int) -> tuple[Array, Array]:
        """How far each row is above the lower bound, and below the upper. Neither is rounded at the bounds' scale."""
        low_residual, high_residual = self.residuals[:, axis].tolist()
        above_low = rows.offsets_along(axis, float(self.low[axis]), low_residual)
        above_high = rows.offsets_along(axis, float(self.high[axis]), high_residual)
        return above_low, namespace(above_high).negative(above_high, out=above_high)

    def outside(self, rows: Rows) -> Array:
        """(d, n): where an entry is beyond a hard bound."""
        beyond = namespace(rows.high).zeros((rows.d, len(rows)), bool)
        for axis in np.flatnonzero(self.hard).tolist():
            above_low, below_high = self.clearances(rows, axis)
            beyond[axis] = (above_low < 0) | (below_high < 0)
        return beyond

    def wrapped(self, rows: Rows, negligible: Array) -> Rows:
        """Finite rows, with their periodic coordinates in the domain to within a negligible length on each axis."""
        xp = namespace(rows.high)
        result = rows
        for axis in np.flatnonzero(self.periodic).tolist():
            above_low, below_high = self.clearances(rows, axis)
            astray = xp.flatnonzero((above_low < 0) | (below_high <= 0))
            if not len(astray):
                continue
            if result is rows:
                result = Rows(rows.high.copy(), xp.zeros_like(rows.high) if rows.low is None else rows.low.copy())
            assert result.low is not None
            value, residual = self._wrapped_along(axis, result.high[astray, axis], result.low[astray, axis])
            result.high[astray, axis] = value
            result.low[astray, axis] = residual
        return result.simplified(negligible) if rows.low is None else result

    def _wrapped_along(self, axis: int, values: Array, residuals: Array) -> tuple[Array, Array]:
        xp = namespace(values)
        start = float(self.low[axis])
        start_residual = float(self.residuals[0, axis])
        period, period_residual = (float(part[axis]) for part in self._exact_length)
        # Remainders are exact, so whole periods come off with no error but the period's own.
        remainders = xp.fmod(values, period)
        start_remainder = math.fmod(start, period)
        turns = ((values - remainders) - (start - start_remainder)) / period
        rest = xp.fmod(residuals - start_residual - turns * period_residual, period)
        phase, phase_residual = exact_sum(remainders, -start_remainder, rest)
        turns = xp.floor(phase / period)
        phase, phase_residual = exact_sum(phase, -turns * period, phase_residual - turns * period_residual)
        return exact_sum(phase, start, phase_residual, start_residual)

    def unrolled(self, rows: Rows, weights: Array | None) -> Rows:
        """Each periodic coordinate within half a period of its circular mean, wherever the seam is."""
        if not self.periodic.any():
            return rows
        xp = namespace(rows.high)
        shares = 1.0 if weights is None else weights / weights.max()
        shifts = xp.zeros_like(rows.high)
        for axis in np.flatnonzero(self.periodic).tolist():
            period = float(self.length[axis])
            turns = self.clearances(rows, axis)[0] / period
            sine = float((shares * xp.sin(math.tau * turns)).sum())
            cosine = float((shares * xp.cos(math.tau * turns)).sum())
            mean_turn = math.atan2(sine, cosine) / math.tau % 1
            shifts[:, axis] = -period * xp.rint(turns - mean_turn)
        return Rows(rows.high + shifts) if rows.low is None else rows.shifted(shifts)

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
            values[:, axis] = np.where((column < low) | (column > high), inside.clip(low, high), column)
        return values

    def signs(self, cells: Array) -> Array:
        """For (d, m) cells: -1 along each axis on which they are mirrored, else 1."""
        return 1 - 2 * (cells & namespace(cells).asarray(self.hard, cells.dtype)[:, None])

    def overshoots(self, points: Rows, axis: int, cells: Array) -> Array:
        """How far beyond the nearer bound each point's image in its cell lies, for cells other than 0."""
        xp = namespace(cells)
        above_low, below_high = self.clearances(points, axis)
        from_high = cells < 0
        if self.hard[axis]:
            from_high ^= cells % 2 == 1  # odd cells are mirrored
        return (xp.abs(cells) - 1) * float(self.length[axis]) + xp.where(from_high, below_high, above_low)

    def image(self, points: Rows, cells: Array) -> Rows:
        """Each point's image in the given (d, m) cells, as an offset from the nearer bound.

        No sample is closer than that bound, so rounding the offset costs no digit of a distance.
        """
        xp = namespace(cells)
        anchors = points.high.copy()
        offsets = xp.zeros_like(anchors) if points.low is None else points.low.copy()
        for axis in self.bounded:
            above = cells[axis] > 0
            is_own = cells[axis] == 0
            low_residual, high_residual = self.residuals[:, axis].tolist()
            overshoots = self.overshoots(points, axis, cells[axis])
            bounds = xp.where(above, float(self.high[axis]), float(self.low[axis]))
            beyond = xp.where(above, high_residual + overshoots, low_residual - overshoots)
            anchors[:, axis] = xp.where(is_own, anchors[:, axis], bounds)
            offsets[:, axis] = xp.where(is_own, offsets[:, axis], beyond)
        return Rows(anchors, offsets)

    def rounded_image(self, axis: int, values: Array, cells: Array) -> Array:
        """The same along one axis, with rounding as large as the bounds' last place. Many times faster."""
        shifts = cells * float(self.length[axis])
        if not self.hard[axis]:
            return values + shifts
        walls = [end for end in (self.low[axis], self.high[axis]) if math.isfinite(end)]
        return values + (shifts + (cells & 1) * (float(walls[0] + walls[-1]) - 2 * values))

    def cells_within(self, axis: int, distances: Array) -> Array:
        """How many cells, as floats, begin less than each distance beyond a bound."""
        xp = namespace(distances)
        length = float(self.length[axis])
        if not length:
            return xp.where(distances > 0, 1.0, 0.0)
        return xp.fmax(xp.ceil(distances / length), 0)

    def cells_reaching(self, box: Rows, margins: Array) -> tuple[Array, Array]:
        """The first and the last cell, as floats, within (d,) margins of the box with these two corners."""
        first = np.zeros(box.d)
        last = np.zeros(box.d)
        for axis in self.bounded:
            above_low, below_high = self.clearances(box, axis)
            first[axis] = -self.cells_within(axis, margins[axis] - above_low[0])
            last[axis] = self.cells_within(axis, margins[axis] - below_high[1])
        return first, last
