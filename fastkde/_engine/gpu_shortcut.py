"""The shortcut for samples and points that are on one GPU: a sum, a merge and one read."""

import functools
import math

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec, Sources
from fastkde._margins.direct import TIGHTEST_EXP_ERROR
from fastkde._methods.costs import pair_seconds
from fastkde._methods.direct import operands
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import planning
from fastkde._util.arrays import Array


class GpuShortcut:
    """The loop that subtracts first is right for any point, so nothing is whitened or checked."""

    def __init__(self, kernel_sum: KernelSum[KernelSpec], log_factor: float) -> None:
        from fastkde._backends.gpu.backend import CupyBackend  # which imports CuPy

        full_matrix = not kernel_sum.bandwidth.diagonal
        self._kernel_sum = kernel_sum
        self._log_factor = log_factor
        self._backend = CupyBackend(kernel_sum.xp.cuda.Device().id)
        self._loop = exact_loop(kernel_sum.kernel, kernel_sum.samples.d, full_matrix)
        self._sources: Sources | None = None
        self.most_points = self._most_points()

    def logs(self, points: Array) -> Array | None:
        """At (m, d) points. None if one of them needs special care."""
        sources = self._sources
        if sources is None:
            sources = operands.sources(self._kernel_sum, self._loop, self._kernel_sum.samples.table)
        logs = self._backend.log_sums(sources, points, self._log_factor)
        self._sources = sources  # only now is it ready for other streams, as this one has finished
        return logs

    def _most_points(self) -> int:
        """So many that the whole sum takes less time than planning a faster one would."""
        seconds = planning.GPU_SHORTCUT_CALLS * self._backend.speeds.call
        per_point = len(self._kernel_sum) * pair_seconds(self._loop, self._backend)
        group = self._backend.group(self._loop)
        return min(math.floor(seconds / per_point / group) * group, planning.GPU_SHORTCUT_POINTS)


@functools.cache
def exact_loop(kernel: KernelSpec, d: int, full_matrix: bool) -> PairLoopSpec:
    """One whose arithmetic meets any tolerance."""
    return PairLoopSpec(
        kernel=kernel,
        d=d,
        distance="subtract_first",
        dtype=np.dtype(np.float64),
        exp_error=TIGHTEST_EXP_ERROR,
        full_matrix=full_matrix,
    )
