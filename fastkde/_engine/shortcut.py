"""Small jobs, for which planning and dispatch would take far longer than the sum."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastkde._backends.protocol import SMALL_GROUP, PairLoopSpec
from fastkde._engine.planner import forced
from fastkde._methods.direct.operands import length_unit
from fastkde._methods.direct.precision import TIGHTEST_EXP_ERROR
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, on_device

if TYPE_CHECKING:
    from fastkde._backends.cpu.small import SmallSum

_MOST_SAMPLES = 2**13  # few enough additions per lane to need no compensation
_MOST_OPERATIONS = 2e7


def most_points(kernel_sum: KernelSum[Any]) -> int:
    """How many points the shortcut serves at a time."""
    shape, rows = kernel_sum.kernel, kernel_sum.samples
    plain = (
        isinstance(shape, KernelSpec)
        and shape.positive_everywhere
        and kernel_sum.local_scales is None
        and rows.residual is None
    )
    if not plain or len(rows) > _MOST_SAMPLES or on_device(rows.value) or forced.get():
        return 0
    return int(_MOST_OPERATIONS / len(rows) / (20 + rows.d * (3 if kernel_sum.bandwidth.diagonal else 2 * rows.d)))


class Shortcut:
    """Sums every pair with the raw loop's arithmetic, which meets any tolerance."""

    def __init__(self, kernel_sum: KernelSum[KernelSpec], log_factor: float) -> None:
        (n, d), padded = kernel_sum.samples.value.shape, math.ceil(len(kernel_sum) / SMALL_GROUP) * SMALL_GROUP
        table = np.zeros((padded, d + 1))
        table[:n, :d], table[n:, d] = kernel_sum.samples.value, -np.inf
        if kernel_sum.log_weights is not None:
            table[:n, d] = kernel_sum.log_weights / math.log(2)
        groups = table.reshape(-1, SMALL_GROUP, d + 1).transpose(0, 2, 1).copy().reshape(-1, SMALL_GROUP * (d + 1))
        loop, unit = _compiled(kernel_sum.kernel, d, d <= 4 or not kernel_sum.bandwidth.diagonal)
        self._sum = functools.partial(loop, groups, kernel_sum.bandwidth.whitening * unit, log_factor)
        self.most_points, self._d = most_points(kernel_sum), d

    def logs(self, points: Array) -> Array | None:
        """Flat, for float64 points of any leading shape. None if there are too many, or one needs special care."""
        if (m := points.size // self._d) > self.most_points:
            return None
        out = np.empty(m)
        return out if self._sum(points.ravel(), out) else None


@functools.cache
def _compiled(shape: KernelSpec, d: int, mixing: bool) -> tuple["SmallSum", float]:
    from fastkde._backends.cpu.small import small_sum

    loop = PairLoopSpec(shape, d, "subtract_first", np.dtype(np.float64), TIGHTEST_EXP_ERROR, full_matrix=mixing)
    return small_sum(loop), length_unit(shape.profile)
