"""Small jobs, for which planning would take far longer than the sum.

This is the one method that stands in front of the planner, as two microseconds leave no time to
plan. `Shortcut.admits_points` is its gate.
"""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastkde._backends import cpu
from fastkde._backends.cpu.records import SMALL_GROUP
from fastkde._engine import devices
from fastkde._engine.engine import Engine, Explanation
from fastkde._engine.gpu_shortcut import GpuShortcut, exact_loop
from fastkde._engine.pinning import pinned_method
from fastkde._margins.direct import MOST_UNCOMPENSATED_SAMPLES
from fastkde._methods.costs import reference_seconds
from fastkde._methods.direct.operands import length_unit
from fastkde._methods.features import Feature, features_of_sum
from fastkde._methods.trace import Step, current_trace
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.parts import Part
from fastkde._tuning import planning
from fastkde._util import cuda
from fastkde._util.arrays import Array, on_device, resides
from fastkde._util.caching import cached_property

if TYPE_CHECKING:
    from fastkde._backends.cpu.small import SmallSum

NAME = "shortcut"
_SUPPORTS = Feature.WEIGHTS | Feature.HIGH_DIMENSIONS


class Shortcut:
    """Sums every pair in one compiled call, with arithmetic that meets any tolerance."""

    def __init__(self, density: Part[Engine]) -> None:
        self._kernel_sum = density.solver.kernel_sum
        self._log_factor = density.log_factor
        self._backend = density.solver.settings.backend
        self._d = self._kernel_sum.samples.d
        self._most_points = _most_points(self._kernel_sum)
        self._sum: functools.partial[bool] | None = None

    def admits(self, m: int) -> bool:
        """Whether it would take a job of m float64 points on the host."""
        pin = pinned_method.get()
        if not 0 < m <= self._most_points or (pin is not None and pin != NAME):
            return False
        if self._sum is not None:
            return True
        if self._backend == "auto" and pin is None:
            seconds = reference_seconds(self._kernel_sum, m)
            if seconds < devices.allowance.left(self._kernel_sum.kernel):
                return False
        return self._backend in ("auto", "numba") and not cpu.fault()

    def admits_points(self, points: Coordinates) -> bool:
        if points.residual is not None:
            return False
        if on_device(points.table):
            return self._admits_on_gpu(points)
        return self.admits(len(points))

    def logs_at(self, points: Coordinates) -> Array | None:
        """As `logs`, for points of any kind, and in their memory."""
        if not self.admits_points(points):
            return None
        if not on_device(points.table):
            return self.logs(points.value)
        logs = self._on_gpu.logs(points.value)
        trace = current_trace.get()
        if logs is not None and trace is not None:
            trace.append(self._step(len(points)))
        return logs

    def logs(self, points: Array) -> Array | None:
        """Flat, for float64 points on the host, of any leading shape.

        None if the job is not admitted, or if one of the points needs special care.
        """
        m = points.size // self._d
        if not self.admits(m):
            return None
        if self._sum is None:
            self._sum = self._prepared()
        logs = np.empty(m)
        if not self._sum(points.ravel(), logs):
            return None
        trace = current_trace.get()
        if trace is not None:
            trace.append(self._step(m))
        return logs

    def explain(self) -> Explanation:
        return Explanation.of(self._step(0), "the job is too small to be worth planning")

    def _admits_on_gpu(self, points: Coordinates) -> bool:
        if self._backend not in ("auto", "cupy") or pinned_method.get() not in (None, NAME):
            return False
        xp = points.xp
        if not (resides(points.table, xp) and resides(self._kernel_sum.samples.table, xp)):
            return False
        if not _is_supported(self._kernel_sum) or cuda.fault():
            return False
        return 0 < len(points) <= self._on_gpu.most_points

    @cached_property
    def _on_gpu(self) -> GpuShortcut:
        return GpuShortcut(self._kernel_sum, self._log_factor)

    def _step(self, m: int) -> Step:
        return Step(
            method=NAME,
            family="all pairs",
            backend="cupy" if on_device(self._kernel_sum.samples.table) else "numba",
            dtype=np.dtype(np.float64),
            estimates={},
            given=np.arange(m),
        )

    def _prepared(self) -> "functools.partial[bool]":
        kernel = self._kernel_sum.kernel
        bandwidth = self._kernel_sum.bandwidth
        full_matrix = self._d <= planning.SHORTCUT_FULL_MATRIX_AXES or not bandwidth.diagonal
        loop = _compiled(kernel, self._d, full_matrix)
        devices.allowance.end(kernel)
        whitening = bandwidth.whitening if full_matrix else bandwidth.compact_whitening[:, None]
        matrix = whitening * length_unit(kernel.profile)
        return functools.partial(loop, _groups(self._kernel_sum), matrix, self._log_factor)


def _is_supported(kernel_sum: KernelSum[Any]) -> bool:
    return features_of_sum(kernel_sum) in _SUPPORTS and kernel_sum.kernel.positive_everywhere


def _most_points(kernel_sum: KernelSum[Any]) -> int:
    """How many points it serves at a time on the host; 0 for a sum that it does not support."""
    if len(kernel_sum) > MOST_UNCOMPENSATED_SAMPLES or on_device(kernel_sum.samples.table):
        return 0
    if not _is_supported(kernel_sum):
        return 0
    d = kernel_sum.samples.d
    per_axis = planning.SHORTCUT_AXIS_OPERATIONS if kernel_sum.bandwidth.diagonal else 2 * d
    per_pair = planning.SHORTCUT_PAIR_OPERATIONS + d * per_axis
    return int(planning.SHORTCUT_OPERATIONS / len(kernel_sum) / per_pair)


def _groups(kernel_sum: KernelSum[Any]) -> Array:
    """A row for each group of samples: their values on each axis in turn, then log2 weights."""
    n, d = kernel_sum.samples.table.shape
    table = np.zeros((math.ceil(n / SMALL_GROUP) * SMALL_GROUP, d + 1))
    table[:n, :d] = kernel_sum.samples.table
    table[n:, d] = -np.inf
    if kernel_sum.log_weights is not None:
        table[:n, d] = kernel_sum.log_weights / math.log(2)
    groups = table.reshape(-1, SMALL_GROUP, d + 1).transpose(0, 2, 1).copy()
    return groups.reshape(len(groups), -1)


@functools.cache
def _compiled(kernel: KernelSpec, d: int, full_matrix: bool) -> "SmallSum":
    from fastkde._backends.cpu.small import small_sum

    return small_sum(exact_loop(kernel, d, full_matrix))
