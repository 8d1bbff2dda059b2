"""Where a job runs: as array code, in Numba's loops, or on a GPU."""

import contextlib
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np

from fastkde._backends import cpu
from fastkde._backends.cpu import NumbaBackend
from fastkde._engine.allowance import NumpyAllowance
from fastkde._engine.solver import Device, Solver
from fastkde._methods import reference
from fastkde._methods.boxes import pairs
from fastkde._model.jobs import BoxesJob, Job, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import FunctionKernel
from fastkde._model.settings import Settings
from fastkde._tuning import planning
from fastkde._util import cuda
from fastkde._util.arrays import on_device

# The second wraps our entry points once it is loaded.
_INNER_MODULES = ("fastkde.", "torch._dynamo.")
_ARRAY_CODE_METHODS = (reference.METHOD.name, pairs.METHOD.name)
allowance = NumpyAllowance()


def warn_of_fallback(settings: Settings) -> None:
    """If the backend that was asked for cannot run."""
    if settings.backend == "cupy" and cuda.fault():
        _warn_caller(f'backend="cupy" falls back to the CPU: {cuda.fault()}')
    if settings.backend == "numba" and cpu.fault():
        _warn_caller(f'backend="numba" falls back to NumPy: {cpu.fault()}')


def _warn_caller(message: str) -> None:
    """Points the warning at the user's own line, however many calls lie between."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INNER_MODULES):
        frame = frame.f_back
        level += 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


class Placement(NamedTuple):
    solver: Solver
    reason: str


class Devices:
    """One sum's solvers, each made when a job is first placed on its device."""

    def __init__(self, kernel_sum: KernelSum[Any], settings: Settings) -> None:
        self._kernel_sum = kernel_sum
        self._settings = settings
        self._solvers: dict[tuple[int | None, bool], Solver] = {}

    def place(self, job: Job) -> Placement:
        asked = self._settings.backend
        reason = f'backend="{asked}"'
        if asked == "numpy":
            return Placement(self._solver(gpu=False, compiled=False), reason)

        gpu = asked == "cupy"
        if asked == "auto" and (on_device(self._kernel_sum.samples.table) or job.xp is not np):
            gpu = True
            reason = "the arrays are on the GPU"
        if gpu and cuda.fault():
            gpu = False
            reason = f"fell back to the CPU, as {_clause(cuda.fault())}"
        if isinstance(self._kernel_sum.kernel, FunctionKernel):
            reason += ", but a kernel function runs as array code"
            return Placement(self._solver(gpu=gpu, compiled=False), reason)

        if asked == "auto" and not gpu:
            if self._stays_on_numpy(job):
                reason = "the job is too small to be worth compiling for"
                return Placement(self._solver(gpu=False, compiled=False), reason)
            gpu = self._gpu_is_faster(job)
            reason = "the job is worth moving to the GPU" if gpu else "the arrays are on the host"
        if not gpu and cpu.fault():
            reason += f", but {_clause(cpu.fault())}"
            return Placement(self._solver(gpu=False, compiled=False), reason)
        return Placement(self._solver(gpu=gpu, compiled=True), reason)

    def accounting(self, solver: Solver, job: Job) -> contextlib.AbstractContextManager[None]:
        """Keeps the allowance up to date while a job runs where it was placed."""
        kernel = self._kernel_sum.kernel
        if solver.xp is not np or isinstance(kernel, FunctionKernel):
            return contextlib.nullcontext()
        if solver.device.backend is not None:
            allowance.end(kernel)
            return contextlib.nullcontext()
        if self._settings.backend != "auto":
            return contextlib.nullcontext()
        # Only a fault leaves so long a job on NumPy.
        if solver.least_seconds(job) > planning.WORTH_A_WARNING_SECONDS:
            _warn_caller(f"A long job falls back to NumPy: {cpu.fault()}")
        return allowance.spending(kernel)

    def _stays_on_numpy(self, job: Job) -> bool:
        if job.routing.pinned is not None:
            return job.routing.pinned in _ARRAY_CODE_METHODS
        left = allowance.left(self._kernel_sum.kernel)
        return left > 0 and self._numpy_seconds(job) < left

    def _numpy_seconds(self, job: Job) -> float:
        return self._solver(gpu=False, compiled=False).least_seconds(job)

    def _gpu_is_faster(self, job: Job) -> bool:
        """For a job on the host. Starting CUDA is slow, so the cheap tests come first."""
        if isinstance(job, BoxesJob) or not cuda.installed():  # their trees are on the host
            return False
        least_seconds = planning.WORTH_A_GPU_SECONDS
        if cuda.running():
            least_seconds = planning.WORTH_A_RUNNING_GPU_SECONDS
        if self._numpy_seconds(job) < planning.LEAST_NUMBA_GAIN * least_seconds:
            return False
        host_seconds = self._host_seconds(job)
        if host_seconds < least_seconds or cuda.fault():
            return False
        # The samples and the points go there, and a number for each point comes back.
        numbers = (len(self._kernel_sum) + len(job)) * self._kernel_sum.samples.d + len(job)
        if isinstance(job, PointsJob):
            numbers += (len(self._kernel_sum) + len(job)) * job.value_columns
        transfer_bytes = numbers * np.dtype(np.float64).itemsize
        transfer_seconds = transfer_bytes / planning.TRANSFER_BYTES_PER_SECOND
        gpu_seconds = self._solver(gpu=True, compiled=True).choose(job).seconds
        return gpu_seconds + transfer_seconds < host_seconds

    def _host_seconds(self, job: Job) -> float:
        host = self._solver(gpu=False, compiled=True)
        choice = host.choose(job)
        cores = host.backend.workers
        if choice.plan.family == "lattice":
            # It is bound by the memory, and has not been seen to gain much from more cores.
            cores = min(cores, planning.MEASURED_CORES)
        return choice.seconds * planning.MEASURED_CORES / cores

    def _solver(self, *, gpu: bool, compiled: bool) -> Solver:
        card = cuda.cupy().cuda.Device().id if gpu else None
        key = (card, compiled)
        if key not in self._solvers:
            device = self._device(card, compiled)
            self._solvers[key] = Solver(self._kernel_sum, device, self._settings)
        return self._solvers[key]

    def _device(self, card: int | None, compiled: bool) -> Device:
        if card is None:
            return Device(np, NumbaBackend(self._settings.threads) if compiled else None)
        from fastkde._backends.gpu.backend import CupyBackend

        return Device(cuda.cupy(), CupyBackend(card) if compiled else None)


def _clause(sentence: str | None) -> str:
    return str(sentence).rstrip(".")
