"""Hard bounds and periods, and the images of a point that they make."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from fastkde import inputs
from fastkde.arrays import Array, namespace
from fastkde.caching import cached_property
from fastkde.rows import Rows


@dataclass(frozen=True)
class Domain:
    """A box. Each axis is cut into cells: cell 0 is the domain, and the others are its mirrored or shifted copies."""

    low: Array  # -inf for an open end
    high: Array
    periodic: Array  # booleans

    @cached_property
    def closed(self) -> Array:
        return np.isfinite(self.low) & np.isfinite(self.high)

    @cached_property
    def hard(self) -> Array:
        """Which axes have a bound that reflects."""
        return (np.isfinite(self.low) | np.isfinite(self.high)) & ~self.periodic

    @cached_property
    def length(self) -> Array:
        """0 where an axis is not closed."""
        return np.where(self.closed, self.high - self.low, 0.0)

    def of_axes(self, axes: list[int]) -> Self | None:
        part = type(self)(self.low[axes], self.high[axes], self.periodic[axes])
        return part if (part.hard | part.periodic).any() else None

    @cached_property
    def bounded(self) -> list[int]:
        """The axes that have cells other than cell 0."""
        return list(map(int, np.flatnonzero(self.hard | self.periodic)))

    def outside(self, rows: Rows) -> Array:
        """(d, n): where an entry is beyond a hard bound."""
        values, beyond = rows.rounded.T, namespace(rows.high).zeros((rows.d, len(rows)), bool)
        for axis in np.flatnonzero(self.hard).tolist():
            beyond[axis] = (values[axis] < float(self.low[axis])) | (values[axis] > float(self.high[axis]))
        return beyond

    def wrapped(self, rows: Rows) -> Rows:
        """Finite rows, with their periodic coordinates in the domain."""
        xp, high, low = namespace(rows.high), rows.high, rows.low
        for axis in np.flatnonzero(self.periodic).tolist():
            start, period = float(self.low[axis]), float(self.length[axis])
            if len(astray := xp.flatnonzero((high[:, axis] < start) | (high[:, axis] >= float(self.high[axis])))):
                high = high.copy() if high is rows.high else high
                high[astray, axis] = start + (high[astray, axis] % period - start) % period
        return Rows(high, low)

    def unrolled(self, rows: Rows, weights: Array | None) -> Rows:
        """Each periodic coordinate within half a period of its circular mean, wherever the seam is."""
        xp, high = namespace(rows.high), rows.high.copy() if self.periodic.any() else rows.high
        shares = 1.0 if weights is None else weights / weights.max()
        for axis in np.flatnonzero(self.periodic).tolist():
            period = float(self.length[axis])
            turns = (high[:, axis] - float(self.low[axis])) / period
            sine, cosine = (float((shares * part(math.tau * turns)).sum()) for part in (xp.sin, xp.cos))
            high[:, axis] -= period * xp.rint(turns - math.atan2(sine, cosine) / math.tau % 1)
        return Rows(high, rows.low)

    def folded(self, values: Array) -> Array:
        """Host points anywhere, brought into the domain as the kernels' mass is."""
        values = values.copy()
        for axis, (low, high, length) in enumerate(zip(self.low, self.high, self.length, strict=True)):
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

    def image(self, points: Rows, cells: Array) -> Rows:
        """Each point's image in the given (d, m) cells, without rounding."""
        xp, extra = namespace(cells), 0.0 if points.low is None else points.low
        mirrored, cells = self.signs(cells).T.copy() < 0, cells.T.copy()
        wall = xp.where(cells > 0, xp.asarray(self.high), xp.asarray(self.low))
        shift = (cells - xp.where(mirrored, xp.sign(cells), 0)) * xp.asarray(self.length)
        anchor = xp.where(mirrored, wall, points.high)
        return Rows(anchor, shift + xp.where(mirrored, wall - points.high - extra, extra))

    def rounded_image(self, axis: int, values: Array, cells: Array) -> Array:
        """The same along one axis, with rounding as large as the bounds' last place. Many times faster."""
        shifts = cells * float(self.length[axis])
        if not self.hard[axis]:
            return values + shifts
        walls = [end for end in (self.low[axis], self.high[axis]) if math.isfinite(end)]
        return values + (shifts + (cells & 1) * (float(walls[0] + walls[-1]) - 2 * values))

    def cells_reaching(self, lowest: Array, highest: Array) -> tuple[Array, Array]:
        """The first and the last cell, as floats, that meet each (d, ...) interval. Cell 0 is always between them."""
        xp = namespace(lowest)
        first, last = xp.zeros(lowest.shape), xp.zeros(lowest.shape)
        for axis in self.bounded:
            low, high, length = float(self.low[axis]), float(self.high[axis]), float(self.length[axis])
            below, above = low - lowest[axis], highest[axis] - high
            first[axis] -= xp.fmax(xp.ceil(below / length), 0) if length else below > 0
            last[axis] += xp.fmax(xp.ceil(above / length), 0) if length else above > 0
        return first, last


def as_domain(bounds: Any, periodic: Any, samples: inputs.Table) -> Domain | None:
    """Also checks that the samples lie within the hard bounds."""
    if bounds is None and isinstance(periodic, tuple) and not periodic:
        return None
    d, wrapping = samples.rows.d, inputs.as_axes(periodic, samples, "periodic")
    if bounds is None:
        bounds = [None] * d
    if isinstance(bounds, str) or not hasattr(bounds, "__len__"):
        raise TypeError(f"bounds: expected None or (low, high) for each axis, got {type(bounds).__name__}.")
    if d == 1 and len(bounds) == 2:
        bounds = [bounds]
    if len(bounds) != d:
        raise ValueError(f"bounds: expected None or (low, high) for each of the {d} axes; got {len(bounds)} entries.")
    low, high = np.array([_as_pair(pair, axis) for axis, pair in enumerate(bounds)]).T
    wraps = np.isin(np.arange(d), wrapping)
    if samples.dtype == np.float32:  # a sample that was clipped to a bound has been rounded, perhaps outwards
        low, high = np.where(wraps, [low, high], [np.minimum(low, np.float32(low)), np.maximum(high, np.float32(high))])
    domain = Domain(low, high, wraps)
    if unbounded := [axis for axis in wrapping if not domain.closed[axis]]:
        raise ValueError(f"periodic: axis {unbounded[0]} needs finite bounds (low, high), which set its period.")
    if (outside := domain.outside(samples.rows)).any():
        row, axis = namespace(outside).argwhere(outside.T)[0].tolist()
        raise ValueError(
            f"data: row {row}, column {inputs.column_label(axis, samples.names)} is {samples.rows.rounded[row, axis]}, "
            f"outside the bounds [{low[axis]}, {high[axis]}]. Widen the bounds or drop such rows."
        )
    return domain.of_axes(list(range(d)))


def _as_pair(pair: Any, axis: int) -> tuple[float, float]:
    if pair is None:
        return -math.inf, math.inf
    if np.shape(pair) != (2,) or not all(end is None or isinstance(end, Real) for end in pair):
        raise ValueError(f"bounds: axis {axis} needs None or (low, high), with None for an open end; got {pair!r}.")
    low, high = (-math.inf if pair[0] is None else float(pair[0]), math.inf if pair[1] is None else float(pair[1]))
    if not low < high:
        raise ValueError(f"bounds: axis {axis} needs low < high; got ({low}, {high}).")
    return low, high
