"""The distribution function of a Gaussian estimate in linear time: integrate a grid, then read it by splines."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde.arrays import Array, moved, to_host
from fastkde.backends.protocol import STENCIL, Backend, Field, Frame, coarse_length
from fastkde.distribution.estimate import Estimate
from fastkde.distribution.grids import grid_density

MOST_NODES = 2**25


def table_axes(estimate: Estimate, tolerance: float) -> list[Array] | None:
    """Nodes that resolve every kernel and pass beyond them all, or None if that takes too many."""
    order, d = estimate.built_in_shape("cdf").order, estimate.rows.d
    steps = min(0.5 * (tolerance / 1e-6 / 2**d) ** (1 / STENCIL), 0.6) / math.sqrt(order) * estimate.finest_widths
    low, high = estimate.extent(math.sqrt(-2 * math.log(tolerance)) + order / 2).T
    counts = np.ceil((high - low) / steps) + 2 * STENCIL
    rounded = np.maximum(np.abs(low), np.abs(high)) * 1e-15 > tolerance * steps  # the nodes would be unevenly spaced
    if counts.prod() > MOST_NODES or rounded.any():
        return None
    return [start + step * (np.arange(count) - STENCIL) for start, step, count in zip(low, steps, counts, strict=True)]


@dataclass(frozen=True)
class CdfTable:
    field: Field
    low: Array  # beyond these corners the function no longer changes
    high: Array
    backend: Backend

    @classmethod
    def build(cls, estimate: Estimate, axes: list[Array], backend: Backend) -> Self:
        """The estimate must have no bounds."""
        xp, steps = backend.xp, np.array([(axis[-1] - axis[0]) / (len(axis) - 1) for axis in axes])
        values = moved(grid_density(estimate, axes, log_volume=float(np.log(steps).sum())), xp)
        for k, axis in enumerate(axes):
            # A running sum integrates up to half a step on, short of one factor sinc; the spline takes the rest.
            correction = xp.asarray(np.sinc(np.fft.rfftfreq(len(axis))) ** (1 - STENCIL)).reshape(
                -1, *[1] * (len(axes) - 1 - k)
            )
            values = xp.fft.irfft(xp.fft.rfft(values, axis=k) * correction, len(axis), axis=k).cumsum(axis=k)
        frame = Frame(np.array([axis[0] for axis in axes]), np.diag(1 / steps), np.full(len(axes), 0.5 - STENCIL / 2))
        unused = xp.zeros(1 + math.prod(coarse_length(len(axis)) for axis in axes))
        low, high = (np.array([axis[end] for axis in axes]) for end in (STENCIL // 2, -1 - STENCIL // 2))
        return cls(Field(frame, xp.ascontiguousarray(values), unused), low, high, backend)

    def mass(self, low: Array, high: Array) -> Array:
        """In (m, d) boxes, on the host."""
        xp, total = self.backend.xp, np.zeros(len(low))
        for lower in itertools.product((False, True), repeat=low.shape[1]):
            corners = np.where(lower, low, high)
            if len(index := np.flatnonzero((corners > self.low).all(axis=1))):
                values, rows = xp.zeros(len(index)), xp.asarray(np.minimum(corners[index], self.high))
                self.backend.gather(rows, self.field, 0.0, xp.zeros(1), values, xp.empty(len(index), bool))
                total[index] += (-1) ** sum(lower) * to_host(values)
        return total
