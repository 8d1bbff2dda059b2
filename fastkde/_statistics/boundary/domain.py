"""The support of an estimate: a box, each of whose axes is open, walled or periodic."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastkde._model.coordinates import Coordinates, exact_sum
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property

_HALF_OF_THE_BITS = 26


@dataclass(frozen=True)
class Domain:
    """A box whose bounds keep every digit. Its arrays are on the host."""

    lower: Array  # -inf for an open end
    upper: Array
    periodic: Array  # booleans
    residuals: Array  # (2, d): what the exact bounds have beyond `lower` and `upper`

    @cached_property
    def closed(self) -> Array:
        """Which axes have two bounds."""
        return np.isfinite(self.lower) & np.isfinite(self.upper)

    @cached_property
    def hard(self) -> Array:
        """Which axes have a wall."""
        return (np.isfinite(self.lower) | np.isfinite(self.upper)) & ~self.periodic

    @cached_property
    def bounded(self) -> list[int]:
        """The axes that have a wall or a period."""
        return np.flatnonzero(self.hard | self.periodic).tolist()

    @property
    def length(self) -> Array:
        """0 where an axis is not closed."""
        value, _ = self._exact_length
        return value

    @cached_property
    def _exact_length(self) -> tuple[Array, Array]:
        lower_residual, upper_residual = self.residuals
        terms = [self.upper, -self.lower, upper_residual, -lower_residual]
        return exact_sum(*np.where(self.closed, terms, 0.0))

    @property
    def repeats(self) -> Array:
        """The shift that leaves a point's images as they are: a period, or there and back."""
        return self._cells_per_repeat * self.length

    @property
    def _cells_per_repeat(self) -> Array:
        return np.where(self.periodic, 1, 2)

    def repeated(self, points: Coordinates, axes: list[int], turns: Array) -> Coordinates:
        """Moved by (len(axes), m) whole repeats along some closed axes, with nothing rounded."""
        xp = points.xp
        values = points.value.copy()
        residuals = copy_of_residuals(points)
        lengths, length_residuals = self._exact_length
        for axis, count in zip(axes, turns, strict=True):
            cells = count * float(self._cells_per_repeat[axis])
            length_halves = _halves(xp.full(1, lengths[axis]))
            shifts = [a * b for a in _halves(cells) for b in length_halves]
            rest = residuals[:, axis] + cells * float(length_residuals[axis])
            values[:, axis], residuals[:, axis] = exact_sum(values[:, axis], *shifts, rest)
        return Coordinates(values, residuals)

    @cached_property
    def magnitudes(self) -> Array:
        """On each axis, the size of the larger finite bound, which sets an image's rounding."""
        ends = np.array([self.lower, self.upper])
        return np.where(np.isfinite(ends), np.abs(ends), 0.0).max(axis=0)

    @cached_property
    def inner_ends(self) -> tuple[Array, Array]:
        """The least and the greatest float64 within the bounds."""
        lower_residual, upper_residual = self.residuals
        least = np.where(lower_residual > 0, np.nextafter(self.lower, np.inf), self.lower)
        greatest = np.where(upper_residual < 0, np.nextafter(self.upper, -np.inf), self.upper)
        return least, greatest

    def of_axes(self, axes: list[int]) -> Self | None:
        """None if none of them is bounded."""
        part = type(self)(
            lower=self.lower[axes],
            upper=self.upper[axes],
            periodic=self.periodic[axes],
            residuals=self.residuals[:, axes],
        )
        return part if part.bounded else None

    def only(self, marked: Array) -> Self | None:
        """With all but the marked axes open; None if none of those is bounded."""
        part = type(self)(
            lower=np.where(marked, self.lower, -np.inf),
            upper=np.where(marked, self.upper, np.inf),
            periodic=self.periodic & marked,
            residuals=np.where(marked, self.residuals, 0.0),
        )
        return part if part.bounded else None

    def relative_to(self, origin: Array) -> Self:
        """The same box in coordinates measured from `origin`."""
        ends = np.array([self.lower, self.upper])
        is_finite = np.isfinite(ends)
        shifted, residuals = exact_sum(np.where(is_finite, ends, origin), -origin, self.residuals)
        lower, upper = np.where(is_finite, shifted, ends)
        return replace(self, lower=lower, upper=upper, residuals=residuals)

    def clearances(self, points: Coordinates, axis: int) -> tuple[Array, Array]:
        """How far each point is above the lower bound, and below the upper.

        Neither is rounded at the scale of the bounds.
        """
        lower_residual, upper_residual = self.residuals[:, axis].tolist()
        above_lower = points.offsets_along(axis, float(self.lower[axis]), lower_residual)
        above_upper = points.offsets_along(axis, float(self.upper[axis]), upper_residual)
        below_upper = namespace(above_upper).negative(above_upper, out=above_upper)
        return above_lower, below_upper

    def outside(self, points: Coordinates) -> Array:
        """(d, m): where a coordinate is beyond a wall."""
        is_beyond = namespace(points.value).zeros((points.d, len(points)), bool)
        for axis in np.flatnonzero(self.hard).tolist():
            above_lower, below_upper = self.clearances(points, axis)
            is_beyond[axis] = (above_lower < 0) | (below_upper < 0)
        return is_beyond

    def wrapped(self, points: Coordinates, negligible: Array) -> Coordinates:
        """Finite points, with their periodic coordinates in the domain.

        They may be rounded by a negligible length on each axis.
        """
        xp = namespace(points.value)
        astray_on = {}
        for axis in np.flatnonzero(self.periodic).tolist():
            above_lower, below_upper = self.clearances(points, axis)
            astray = xp.flatnonzero((above_lower < 0) | (below_upper <= 0))
            if len(astray):
                astray_on[axis] = astray
        if not astray_on:
            return points

        values = points.value.copy()
        residuals = copy_of_residuals(points)
        for axis, astray in astray_on.items():
            at = (astray, axis)
            values[at], residuals[at] = self._wrapped_along(axis, values[at], residuals[at])
        result = Coordinates(values, residuals)
        return result.simplified(negligible) if points.residual is None else result

    def _wrapped_along(self, axis: int, values: Array, residuals: Array) -> tuple[Array, Array]:
        """start + (x - start) mod period, where each of the three is a value and a residual."""
        xp = namespace(values)
        start = float(self.lower[axis])
        start_residual = float(self.residuals[0, axis])
        period, period_residual = (float(part[axis]) for part in self._exact_length)

        # Remainders are exact, so whole periods come off with no error but the period's own.
        remainders = xp.fmod(values, period)
        start_remainder = math.fmod(start, period)
        turns = ((values - remainders) - (start - start_remainder)) / period
        rest = xp.fmod(residuals - start_residual - turns * period_residual, period)
        phase, phase_residual = exact_sum(remainders, xp.asarray(-start_remainder), rest)

        # Those three remainders can add up to a few periods more.
        turns = xp.floor(phase / period)
        phase_residual = phase_residual - turns * period_residual
        phase, phase_residual = exact_sum(phase, -turns * period, phase_residual)
        return exact_sum(phase, xp.asarray(start), phase_residual, xp.asarray(start_residual))

    def unrolled(self, samples: Coordinates, weights: Array | None) -> Coordinates:
        """Each periodic coordinate within half a period of its circular mean, whatever the seam."""
        if not self.periodic.any():
            return samples
        relative_weights = 1.0 if weights is None else weights / weights.max()

        def resultant(sines: Array, cosines: Array) -> tuple[float, float]:
            sine = float((relative_weights * sines).sum())
            cosine = float((relative_weights * cosines).sum())
            return sine, cosine

        return self.unrolled_towards(samples, resultant)

    def unrolled_towards(
        self, samples: Coordinates, resultant: Callable[[Array, Array], tuple[Any, Any]]
    ) -> Coordinates:
        """Each periodic coordinate within half a period of a direction.

        `resultant` takes the sines and cosines of the samples' angles along an axis. It gives the
        same two components of one direction for them all, or of one for each.
        """
        xp = namespace(samples.value)
        shifts = xp.zeros_like(samples.value)
        for axis in np.flatnonzero(self.periodic).tolist():
            period = float(self.length[axis])
            above_lower, _ = self.clearances(samples, axis)
            turns = above_lower / period
            sine, cosine = resultant(xp.sin(math.tau * turns), xp.cos(math.tau * turns))
            mean_turns = np.arctan2(sine, cosine) / math.tau % 1
            shifts[:, axis] = -period * xp.rint(turns - mean_turns)
        if samples.residual is None:
            return Coordinates(samples.value + shifts)
        return samples.shifted(shifts)

    def reflect(self, points: Coordinates, axis: int) -> Array:
        """Brings host points within an axis's walls, in place, with nothing rounded.

        Marks those that were mirrored an odd number of times.
        """
        assert points.residual is not None
        above_lower, below_upper = self.clearances(points, axis)
        outside = np.flatnonzero((above_lower < 0) | (below_upper < 0))
        depths = -np.minimum(above_lower, below_upper)[outside]
        crossings = np.zeros(len(outside))  # of the whole way between the walls
        if self.closed[axis]:
            crossings, depths = np.divmod(depths, self.length[axis])
        from_first_wall = crossings % 2 == 0
        from_lower = (above_lower[outside] < 0) == from_first_wall

        lower_residual, upper_residual = self.residuals[:, axis]
        walls = np.where(from_lower, self.lower[axis], self.upper[axis])
        wall_residuals = np.where(from_lower, lower_residual, upper_residual)
        inwards = np.where(from_lower, depths, -depths)
        value, residual = exact_sum(walls, inwards, wall_residuals)
        points.value[outside, axis] = value
        points.residual[outside, axis] = residual

        mirrored = np.zeros(len(points), bool)
        mirrored[outside] = from_first_wall
        return mirrored

    def folded(self, points: Array) -> Array:
        """(m, d) points anywhere, brought into the domain as the kernels' mass is."""
        points = points.copy()
        for axis in self.bounded:
            points[:, axis] = self._folded_along(axis, points[:, axis])
        return points

    def _folded_along(self, axis: int, values: Array) -> Array:
        xp = namespace(values)
        least, greatest = (float(ends[axis]) for ends in self.inner_ends)
        length = float(self.length[axis])
        if self.periodic[axis]:
            images = least + (values - least) % length
        elif self.closed[axis]:
            images = greatest - abs((values - least) % (2 * length) - length)
        else:
            images = xp.where(values < least, 2 * least - values, 2 * greatest - values)
        is_outside = (values < least) | (values > greatest)
        return xp.where(is_outside, images.clip(least, greatest), values)


def _halves(values: Array) -> tuple[Array, Array]:
    """Two parts with so few bits that float64 holds the product of any two such."""
    xp = namespace(values)
    mantissas, exponents = xp.frexp(values)
    leading = xp.ldexp(xp.rint(mantissas * 2**_HALF_OF_THE_BITS), exponents - _HALF_OF_THE_BITS)
    return leading, values - leading


def copy_of_residuals(points: Coordinates) -> Array:
    """Zeros if the points have none."""
    if points.residual is None:
        return namespace(points.value).zeros_like(points.value)
    return points.residual.copy()
