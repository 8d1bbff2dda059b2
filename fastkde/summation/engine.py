"""Chooses the backend for each job."""

import math
import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fastkde import cuda
from fastkde.arrays import Array, Namespace, moved, namespace, on_device
from fastkde.backends import cpu
from fastkde.backends.cpu import NumbaBackend
from fastkde.backends.protocol import Backend
from fastkde.caching import cached_property
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.summation import binning, scanlines
from fastkde.summation.allowance import NumpyAllowance
from fastkde.summation.blocks import reference_sum
from fastkde.summation.costs import reference_box_seconds, reference_seconds
from fastkde.summation.planner import forced
from fastkde.summation.runner import Runner
from fastkde.summation.workspace import Workspace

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

    def narrowed(self, query: Query) -> Query:
        """A query of the whole, as its engine should see it."""
        excluded = query.excluded
        if excluded is not None and self.ranks is not None:
            excluded = moved(self.ranks, namespace(excluded))[excluded]
        return replace(query, log_atol=query.log_atol - self.log_weight, excluded=excluded)


class Engine:
    """Sums one mixture, and keeps what it prepares for the next call."""

    def __init__(self, mixture: Mixture[Any], settings: Settings) -> None:
        self.mixture, self.settings = mixture, settings
        self._runners: dict[int | None, Runner] = {}

    @property
    def strata(self) -> list[Stratum]:
        """The samples, with the unusually wide ones set apart by octave."""
        # Were the first kept, the engine would refer to itself, and its memory would wait for the garbage collector.
        return [Stratum(self)] if self.mixture.factors is None else self._strata_by_width

    @cached_property
    def _strata_by_width(self) -> list[Stratum]:
        factors = self.mixture.factors
        xp = namespace(factors)
        found = []
        octaves = xp.maximum(xp.floor(xp.log2(factors / xp.median(factors)) + 0.5), 0)
        for chosen in (octaves == octave for octave in xp.unique(octaves).tolist()):
            mixture, top = self.mixture[xp.flatnonzero(chosen)].rescaled()
            if mixture.has_weight:
                found.append(Stratum(Engine(mixture, self.settings), top, xp.where(chosen, xp.cumsum(chosen) - 1, -1)))
        return found

    def explain(self, query: Query) -> Explanation:
        runner, xp, reason = self._choose(query)
        if runner is None or not len(query):
            name = runner.backend.name if runner else "numpy" if xp is np else "cupy"
            return Explanation(name, "all pairs", np.dtype(np.float64), reason)
        plans = runner.plans(query)
        estimates = ", ".join(f"{plan.method} {plan.seconds:.2g} s" for plan in plans)
        return Explanation(runner.backend.name, plans[0].method, plans[0].dtype, f"{reason}; estimated {estimates}")

    def run(self, query: Query) -> LogSum:
        """The sums, in the memory that the points are in."""
        home = namespace(query.points.high)
        if not len(query):
            return query.no_sums()
        runner, xp, _ = self._choose(query)
        if runner is None:
            return self._reference_sum(query, xp).moved(home)
        if xp is np:
            self.note_compiled()
        return runner.run(query)

    def uses_numba_for(self, m: int) -> bool:
        """Whether a small job on the host would go to Numba."""
        backend = self.settings.backend
        wanted = backend == "numba" or (backend == "auto" and not self._stays_on_numpy(m))
        return wanted and not cpu.fault()

    def compiles_for(self, boxes: int) -> bool:
        """Whether the mass in so many boxes should be found by compiled loops. If not, NumPy is charged for it."""
        if self.settings.backend == "auto":
            seconds = reference_box_seconds(self.mixture, boxes)
            if seconds < _allowance.left(self.mixture.shape):
                _allowance.spend(self.mixture.shape, seconds)
                return False
        return self.settings.backend != "numpy" and not cpu.fault()

    def note_compiled(self) -> None:
        """From now on, small jobs with this kind of kernel gain nothing by staying on NumPy."""
        _allowance.end(self.mixture.shape)

    def gridded(self, axes: list[Array], rtol: float, atol: float) -> tuple[Array, Array] | None:
        """The sums on a grid and the flat indices of those in doubt, if a method for grids suits this one."""
        mixture, usable = self.mixture, isinstance(self.mixture.shape, Shape) and forced.get() in (None, "grid")
        if not usable or on_device(mixture.rows.high) or not self.uses_numba_for(math.prod(map(len, axes))):
            return None
        backend = NumbaBackend(self.settings.threads)
        workspace = Workspace(mixture, backend, self.settings.progress)
        if binning.suits(mixture, axes, atol):
            return binning.binned_grid(workspace, backend, axes, rtol, atol)
        return scanlines.scan_grid(workspace, backend, axes, rtol, atol) if scanlines.suits(mixture, axes) else None

    def compiled_backend(self) -> Backend:
        """The backend for large jobs, wherever the settings allow one."""
        asked = self.settings.backend
        wanted = asked == "cupy" or (asked == "auto" and on_device(self.mixture.rows.high))
        return self._runner("cupy" if wanted and not cuda.fault() else "numba").backend

    def _stays_on_numpy(self, m: int, orders: tuple[int, ...] = ()) -> bool:
        left = _allowance.left(self.mixture.shape)
        return left > 0 and reference_seconds(self.mixture, m, orders) < left

    def _reference_sum(self, query: Query, xp: Namespace) -> LogSum:
        mixture = self.mixture.moved(xp)
        if self.settings.backend != "auto" or not isinstance(mixture.shape, Shape):
            return reference_sum(mixture, query.moved(xp), self.settings.progress)
        seconds = reference_seconds(mixture, len(query), query.orders)
        if seconds > _WORTH_A_WARNING_SECONDS:  # only a fault leaves so long a job here
            _warn_caller(f"A long job falls back to NumPy: {cpu.fault()}")
        with _allowance.spending(mixture.shape):
            return reference_sum(mixture, query.moved(xp), self.settings.progress)

    def _choose(self, query: Query) -> tuple[Runner | None, Namespace, str]:
        """A runner, or None for the reference's array code; the memory that it works in; and why."""
        asked = self.settings.backend
        reason = f'backend="{asked}"'
        if asked == "numpy":
            return None, np, reason
        use_gpu = asked == "cupy"
        if asked == "auto" and (on_device(self.mixture.rows.high) or on_device(query.points.high)):
            use_gpu = True
            reason = "the arrays are on the GPU"
        if use_gpu and (fault := cuda.fault()):
            use_gpu = False
            reason = f"fell back to the CPU, as {fault.rstrip('.')}"
        if not isinstance(self.mixture.shape, Shape):
            return None, cuda.cupy() if use_gpu else np, f"{reason}, but a kernel function runs as array code"
        if asked == "auto" and not use_gpu:
            if self._stays_on_numpy(len(query), query.orders):
                return None, np, "the job is too small to be worth compiling for"
            use_gpu = self._gpu_is_faster(query)
            reason = "the job is worth moving to the GPU" if use_gpu else "the arrays are on the host"
        if not use_gpu and (fault := cpu.fault()):
            return None, np, f"{reason}, but {fault.rstrip('.')}"
        runner = self._runner("cupy" if use_gpu else "numba")
        return runner, runner.backend.xp, reason

    def _gpu_is_faster(self, query: Query) -> bool:
        if not cuda.installed():
            return False
        if reference_seconds(self.mixture, len(query), query.orders) < _LEAST_NUMBA_GAIN * _WORTH_A_GPU_SECONDS:
            return False
        host = self._runner("numba")
        seconds = host.plans(query)[0].seconds * _MEASURED_CORES / host.backend.workers
        if seconds < _WORTH_A_GPU_SECONDS or cuda.fault():
            return False
        transfer = (self.mixture.rows.high.nbytes + 2 * query.points.high.nbytes) / _TRANSFER_BYTES_PER_SECOND
        return bool(self._runner("cupy").plans(query)[0].seconds + transfer < seconds)

    def _runner(self, name: str) -> Runner:
        """One for the CPU, and one for each GPU."""
        device = cuda.cupy().cuda.Device().id if name == "cupy" else None
        if device not in self._runners:
            self._runners[device] = Runner(self.mixture, self._backend(device), self.settings.progress)
        return self._runners[device]

    def _backend(self, device: int | None) -> Backend:
        if device is None:
            return NumbaBackend(self.settings.threads)
        from fastkde.backends.gpu.backend import CupyBackend

        return CupyBackend(device)
