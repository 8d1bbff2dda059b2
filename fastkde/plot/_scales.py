"""The scale of one axis of a picture: linear, logarithmic, or any other that matplotlib has."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.scale import LogTransform

from fastkde._util.arrays import Array


@dataclass(frozen=True)
class Scale:
    """A map from values to positions along the axis, which is defined strictly between `floor` and `ceiling`."""

    transform: Any
    floor: float
    ceiling: float

    @classmethod
    def of(cls, axis: Any) -> Self:
        # Matplotlib moves a limit that the scale cannot show: one below 0, and for a logit also one above 1.
        lowest, highest = axis.limit_range_for_scale(-math.inf, math.inf)
        floor = 0.0 if math.isfinite(lowest) else -math.inf
        ceiling = 1.0 if math.isfinite(highest) else math.inf
        return cls(axis.get_transform(), floor, ceiling)

    @property
    def linear(self) -> bool:
        return bool(self.transform.is_affine)

    def positions(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ma.filled(self.transform.transform(values), np.nan)

    def values(self, positions: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.transform.inverted().transform(positions)

    def shows(self, values: Array) -> Array:
        return (values > self.floor) & (values < self.ceiling) & np.isfinite(self.positions(values))

    def widened(self, ends: Array, share: float) -> Array:
        """The ends, each moved out by this share of the distance between them, if the scale goes that far."""
        first, last = self.positions(ends)
        margin = share * (last - first)
        outer = self.values(np.array([first - margin, last + margin]))
        return np.where(self.shows(outer), outer, ends)

    def spaced(self, ends: Array, count: int) -> Array:
        """Values from one end to the other, at equal distances in the picture."""
        first, last = self.positions(ends)
        nodes = self.values(np.linspace(first, last, count))
        nodes[[0, -1]] = ends  # rounding must not move an end past a wall
        return nodes


LOGARITHMIC = Scale(LogTransform(10), floor=0.0, ceiling=math.inf)


def scales_of(ax: Any) -> list[Scale]:
    return [Scale.of(ax.xaxis), Scale.of(ax.yaxis)]
