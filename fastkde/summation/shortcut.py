"""Small jobs, for which planning and dispatch would take far longer than the sum."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastkde.arrays import Array, on_device
from fastkde.backends.protocol import SMALL_GROUP, Loop
from fastkde.kernels import Shape
from fastkde.mixture import Mixture
from fastkde.summation.operands import length_unit
from fastkde.summation.planner import forced
from fastkde.summation.rounding import TIGHTEST_EXP_ERROR

if TYPE_CHECKING:
    from fastkde.backends.cpu.small import SmallSum

_MOST_SAMPLES = 2**13  # few enough additions per lane to need no compensation
_MOST_OPERATIONS = 2e7


def most_points(mixture: Mixture[Any]) -> int:
    """How many points the shortcut serves at a time."""
    shape, rows = mixture.shape, mixture.rows
    plain = isinstance(shape, Shape) and shape.positive and mixture.factors is None and rows.low is None
    if not plain or len(rows) > _MOST_SAMPLES or on_device(rows.high) or forced.get():
        return 0
    return int(_MOST_OPERATIONS / len(rows) / (20 + rows.d * (3 if mixture.bandwidth.diagonal else 2 * rows.d)))


class Shortcut:
    """Sums every pair with the raw loop's arithmetic, which meets any tolerance."""

    def __init__(self, mixture: Mixture[Shape], log_factor: float) -> None:
        (n, d), padded = mixture.rows.high.shape, math.ceil(len(mixture) / SMALL_GROUP) * SMALL_GROUP
        table = np.zeros((padded, d + 1))
        table[:n, :d], table[n:, d] = mixture.rows.high, -np.inf
        if mixture.log_weights is not None:
            table[:n, d] = mixture.log_weights / math.log(2)
        groups = table.reshape(-1, SMALL_GROUP, d + 1).transpose(0, 2, 1).copy().reshape(-1, SMALL_GROUP * (d + 1))
        loop, unit = _compiled(mixture.shape, d, d <= 4 or not mixture.bandwidth.diagonal)
        self._sum = functools.partial(loop, groups, mixture.bandwidth.whitening * unit, log_factor)
        self.most_points, self._d = most_points(mixture), d

    def logs(self, points: Array) -> Array | None:
        """Flat, for float64 points of any leading shape. None if there are too many, or one needs special care."""
        if (m := points.size // self._d) > self.most_points:
            return None
        out = np.empty(m)
        return out if self._sum(points.ravel(), out) else None


@functools.cache
def _compiled(shape: Shape, d: int, mixing: bool) -> tuple["SmallSum", float]:
    from fastkde.backends.cpu.small import small_sum

    loop = Loop(shape, d, "raw", np.dtype(np.float64), TIGHTEST_EXP_ERROR, mixing=mixing)
    return small_sum(loop), length_unit(shape.profile)
