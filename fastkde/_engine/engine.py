"""Chooses the backend for each job."""

import math
import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fastkde._backends import cpu
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.protocol import Backend
from fastkde._engine.allowance import NumpyAllowance
from fastkde._engine.planner import forced
from fastkde._engine.solver import Runner
from fastkde._methods.costs import reference_box_seconds, reference_seconds
from fastkde._methods.grid import bins, scan_lines
from fastkde._methods.reference import reference_sum
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util import cuda
from fastkde._util.arrays import Array, Namespace, namespace, on_device, to_device
from fastkde._util.caching import cached_property

BackendName = Literal["auto", "numpy", "numba", "cupy"]
_BACKENDS = get_args(BackendName)
_WORTH_A_GPU_SECONDS = 0.25  # below this, starting CUDA costs more than it can save
_LEAST_NUMBA_GAIN = 50  # over NumPy, on a job that is large enough for a GPU
_MEASURED_CORES = 2  # that the Numba backend's speeds are for
_TRANSFER_BYTES_PER_SECOND = 8e9
_WORTH_A_WARNING_SECONDS = 10.0  # on NumPy, for want of Numba
_INNER_MODULES = ("fastkde.", "torch._dynamo.")  # the second wraps our entry points once it is loaded
_allowance = NumpyAllowance()


@dataclass(frozen=True)
class Explanation:
    """How a call would run."""

    backend: str  # "numpy", "numba" or "cupy"
    method: str  # "all pairs", "pruned tiles" or "lattice"
    dtype: np.dtype[np.floating]  # of the arithmetic; a point that needs more precision gets it
    reason: str

    def __str__(self) -> str:
        return f"{self.method} on {self.backend} in {self.dtype}: {self.reason}"


@dataclass(frozen=True)
class Settings:
    backend: BackendName = "auto"
    threads: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.backend not in _BACKENDS:
            raise ValueError(f"backend: unknown name {self.backend!r}. Choose from {', '.join(_BACKENDS)}.")

    def warn_of_fallback(self) -> None:
        if self.backend == "cupy" and (fault := cuda.fault()):
            _warn_caller(f'backend="cupy" falls back to the CPU: {fault}')
        if self.backend == "numba" and (fault := cpu.fault()):
            _warn_caller(f'backend="numba" falls back to NumPy: {fault}')


def _warn_caller(message: str) -> None:
    """Points the warning at the user's own line, however many calls lie between."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INNER_MODULES):
        frame = frame.f_back
        level += 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


class Stratum(NamedTuple):
    """Some of an engine's samples, with weights in units of exp(log_weight)."""

    engine: "Engine"
    log_weight: float = 0.0
    ranks: Array | None = None  # of all the samples within it, or -1; None if it has them all

    def narrowed(self, job: PointsJob) -> PointsJob:
        """A query of the whole, as its engine should see it."""
        excluded = job.leave_out
        if excluded is not None and self.ranks is not None:
            excluded = to_device(self.ranks, namespace(excluded))[excluded]
        return replace(job, log_atol=job.log_atol - self.log_weight, leave_out=excluded)


class Engine:
    """Sums one mixture, and keeps what it prepares for the next call."""

    def __init__(self, kernel_sum: KernelSum[Any], settings: Settings) -> None:
        self.kernel_sum, self.settings = kernel_sum, settings
        self._runners: dict[int | None, Runner] = {}

    @property
    def strata(self) -> list[Stratum]:
        """The samples, with the unusually wide ones set apart by octave."""
        # Were the first kept, the engine would refer to itself, and its memory would wait for the garbage collector.
        return [Stratum(self)] if self.kernel_sum.local_scales is None else self._strata_by_width

    @cached_property
    def _strata_by_width(self) -> list[Stratum]:
        factors = self.kernel_sum.local_scales
        xp = namespace(factors)
        found = []
        octaves = xp.maximum(xp.floor(xp.log2(factors / xp.median(factors)) + 0.5), 0)
        for chosen in (octaves == octave for octave in xp.unique(octaves).tolist()):
            kernel_sum, top = self.kernel_sum[xp.flatnonzero(chosen)].rescaled()
            if kernel_sum.has_weight:
                found.append(
                    Stratum(Engine(kernel_sum, self.settings), top, xp.where(chosen, xp.cumsum(chosen) - 1, -1))
                )
        return found

    def explain(self, job: PointsJob) -> Explanation:
        runner, xp, reason = self._choose(job)
        if runner is None or not len(job):
            name = runner.backend.name if runner else "numpy" if xp is np else "cupy"
            return Explanation(name, "all pairs", np.dtype(np.float64), reason)
        plans = runner.plans(job)
        estimates = ", ".join(f"{plan.method} {plan.seconds:.2g} s" for plan in plans)
        return Explanation(runner.backend.name, plans[0].method, plans[0].dtype, f"{reason}; estimated {estimates}")

    def run(self, job: PointsJob) -> LogSum:
        """The sums, in the memory that the points are in."""
        home = namespace(job.points.value)
        if not len(job):
            return job.zero_sums()
        runner, xp, _ = self._choose(job)
        if runner is None:
            return self._reference_sum(job, xp).to_device(home)
        if xp is np:
            self.note_compiled()
        return runner.run(job)

    def uses_numba_for(self, m: int) -> bool:
        """Whether a small job on the host would go to Numba."""
        backend = self.settings.backend
        wanted = backend == "numba" or (backend == "auto" and not self._stays_on_numpy(m))
        return wanted and not cpu.fault()

    def compiles_for(self, boxes: int) -> bool:
        """Whether the mass in so many boxes should be found by compiled loops. If not, NumPy is charged for it."""
        if self.settings.backend == "auto":
            seconds = reference_box_seconds(self.kernel_sum, boxes)
            if seconds < _allowance.left(self.kernel_sum.kernel):
                _allowance.spend(self.kernel_sum.kernel, seconds)
                return False
        return self.settings.backend != "numpy" and not cpu.fault()

    def note_compiled(self) -> None:
        """From now on, small jobs with this kind of kernel gain nothing by staying on NumPy."""
        _allowance.end(self.kernel_sum.kernel)

    def gridded(self, axes: list[Array], rtol: float, atol: float) -> tuple[Array, Array] | None:
        """The sums on a grid and the flat indices of those in doubt, if a method for grids suits this one."""
        kernel_sum, usable = (
            self.kernel_sum,
            isinstance(self.kernel_sum.kernel, KernelSpec) and forced.get() in (None, "grid"),
        )
        if not usable or on_device(kernel_sum.samples.value) or not self.uses_numba_for(math.prod(map(len, axes))):
            return None
        backend = NumbaBackend(self.settings.threads)
        workspace = Workspace(kernel_sum, backend, self.settings.progress)
        if bins.suits(kernel_sum, axes, atol):
            return bins.binned_grid(workspace, backend, axes, rtol, atol)
        return (
            scan_lines.scan_grid(workspace, backend, axes, rtol, atol) if scan_lines.suits(kernel_sum, axes) else None
        )

    def compiled_backend(self) -> Backend:
        """The backend for large jobs, wherever the settings allow one."""
        asked = self.settings.backend
        wanted = asked == "cupy" or (asked == "auto" and on_device(self.kernel_sum.samples.value))
        return self._runner("cupy" if wanted and not cuda.fault() else "numba").backend

    def _stays_on_numpy(self, m: int, orders: tuple[int, ...] = ()) -> bool:
        left = _allowance.left(self.kernel_sum.kernel)
        return left > 0 and reference_seconds(self.kernel_sum, m, orders) < left

    def _reference_sum(self, job: PointsJob, xp: Namespace) -> LogSum:
        kernel_sum = self.kernel_sum.to_device(xp)
        if self.settings.backend != "auto" or not isinstance(kernel_sum.kernel, KernelSpec):
            return reference_sum(kernel_sum, job.to_device(xp), self.settings.progress)
        seconds = reference_seconds(kernel_sum, len(job), job.derivatives)
        if seconds > _WORTH_A_WARNING_SECONDS:  # only a fault leaves so long a job here
            _warn_caller(f"A long job falls back to NumPy: {cpu.fault()}")
        with _allowance.spending(kernel_sum.kernel):
            return reference_sum(kernel_sum, job.to_device(xp), self.settings.progress)

    def _choose(self, job: PointsJob) -> tuple[Runner | None, Namespace, str]:
        """A runner, or None for the reference's array code; the memory that it works in; and why."""
        asked = self.settings.backend
        reason = f'backend="{asked}"'
        if asked == "numpy":
            return None, np, reason
        use_gpu = asked == "cupy"
        if asked == "auto" and (on_device(self.kernel_sum.samples.value) or on_device(job.points.value)):
            use_gpu = True
            reason = "the arrays are on the GPU"
        if use_gpu and (fault := cuda.fault()):
            use_gpu = False
            reason = f"fell back to the CPU, as {fault.rstrip('.')}"
        if not isinstance(self.kernel_sum.kernel, KernelSpec):
            return None, cuda.cupy() if use_gpu else np, f"{reason}, but a kernel function runs as array code"
        if asked == "auto" and not use_gpu:
            if self._stays_on_numpy(len(job), job.derivatives):
                return None, np, "the job is too small to be worth compiling for"
            use_gpu = self._gpu_is_faster(job)
            reason = "the job is worth moving to the GPU" if use_gpu else "the arrays are on the host"
        if not use_gpu and (fault := cpu.fault()):
            return None, np, f"{reason}, but {fault.rstrip('.')}"
        runner = self._runner("cupy" if use_gpu else "numba")
        return runner, runner.backend.xp, reason

    def _gpu_is_faster(self, job: PointsJob) -> bool:
        if not cuda.installed():
            return False
        if reference_seconds(self.kernel_sum, len(job), job.derivatives) < _LEAST_NUMBA_GAIN * _WORTH_A_GPU_SECONDS:
            return False
        host = self._runner("numba")
        seconds = host.plans(job)[0].seconds * _MEASURED_CORES / host.backend.workers
        if seconds < _WORTH_A_GPU_SECONDS or cuda.fault():
            return False
        transfer = (self.kernel_sum.samples.value.nbytes + 2 * job.points.value.nbytes) / _TRANSFER_BYTES_PER_SECOND
        return bool(self._runner("cupy").plans(job)[0].seconds + transfer < seconds)

    def _runner(self, name: str) -> Runner:
        """One for the CPU, and one for each GPU."""
        device = cuda.cupy().cuda.Device().id if name == "cupy" else None
        if device not in self._runners:
            self._runners[device] = Runner(self.kernel_sum, self._backend(device), self.settings.progress)
        return self._runners[device]

    def _backend(self, device: int | None) -> Backend:
        if device is None:
            return NumbaBackend(self.settings.threads)
        from fastkde._backends.gpu.backend import CupyBackend

        return CupyBackend(device)
