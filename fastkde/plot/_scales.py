"""The scale of one axis of a picture: linear, logarithmic, or any other that matplotlib has."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axis import Axis
from matplotlib.scale import LogTransform
from matplotlib.transforms import IdentityTransform, Transform

from fastkde._util.arrays import Array


@dataclass(frozen=True)
class AxisScale:
    """A map from values to positions along an axis, defined strictly between two bounds."""

    transform: Transform
    lower: float
    upper: float

    @classmethod
    def of(cls, axis: Axis) -> Self:
        # Matplotlib moves a limit that it cannot show: one below 0 and, for a logit, one above 1.
        lowest, highest = axis.limit_range_for_scale(-math.inf, math.inf)
        lower = 0.0 if math.isfinite(lowest) else -math.inf
        upper = 1.0 if math.isfinite(highest) else math.inf
        return cls(axis.get_transform(), lower, upper)

    @property
    def is_linear(self) -> bool:
        return bool(self.transform.is_affine)

    def positions(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ma.filled(self.transform.transform(values), np.nan)

    def values(self, positions: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.transform.inverted().transform(positions)

    def shows(self, values: Array) -> Array:
        in_bounds = (values > self.lower) & (values < self.upper)
        return in_bounds & np.isfinite(self.positions(values))

    def widened(self, ends: Array, share: float) -> Array:
        """Each end moved out by this share of the length between, if the scale goes that far."""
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


LINEAR = AxisScale(IdentityTransform(), lower=-math.inf, upper=math.inf)
LOGARITHMIC = AxisScale(LogTransform(10), lower=0.0, upper=math.inf)
