"""Chooses the backend for each job."""

import math
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fastkde import cuda
from fastkde.arrays import Array, Namespace, moved, namespace, on_device
from fastkde.backends.cpu import NumbaBackend
from fastkde.backends.protocol import Backend
from fastkde.caching import cached_property
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.summation import binning, scanlines
from fastkde.summation.blocks import reference_sum
from fastkde.summation.costs import reference_seconds
from fastkde.summation.planner import forced
from fastkde.summation.runner import Runner
from fastkde.summation.workspace import Workspace

BackendName = Literal["auto", "numpy", "numba", "cupy"]
_BACKENDS = get_args(BackendName)
_COMPILE_SECONDS = 0.5
_WORTH_A_GPU_SECONDS = 0.25  # below this, starting CUDA costs more than it can save
_TRANSFER_BYTES_PER_SECOND = 8e9
# For each kernel, the seconds spent on NumPy so as not to compile; infinite once it is compiled.
_spent_on_numpy: defaultdict[object, float] = defaultdict(float)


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
            warnings.warn(f'backend="cupy" falls back to the CPU: {fault}', RuntimeWarning, stacklevel=3)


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

    @cached_property
    def strata(self) -> list[Stratum]:
        """The samples, with the unusually wide ones set apart by octave."""
        factors, xp, found = self.mixture.factors, namespace(self.mixture.rows.high), []
        if factors is None:
            return [Stratum(self)]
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
            _spent_on_numpy[self._kind] += self._reference_seconds(len(query))
            return reference_sum(self.mixture.moved(xp), query.moved(xp), self.settings.progress).moved(home)
        if xp is np:
            self.note_compiled()
        return runner.run(query)

    def uses_numba_for(self, m: int) -> bool:
        """Whether a small job on the host would go to Numba."""
        backend = self.settings.backend
        return backend == "numba" or (backend == "auto" and not self._stays_on_numpy(m))

    def compiles_for(self, m: int) -> bool:
        """Whether other work, with a term for each sample and each of m points, should use compiled loops."""
        if self.settings.backend == "auto" and self._stays_on_numpy(m):
            _spent_on_numpy[self._kind] += self._reference_seconds(m)
            return False
        return self.settings.backend != "numpy"

    def note_compiled(self) -> None:
        """From now on, small jobs with this kind of kernel gain nothing by staying on NumPy."""
        _spent_on_numpy[self._kind] = math.inf

    def _stays_on_numpy(self, m: int) -> bool:
        return bool(_spent_on_numpy[self._kind] + self._reference_seconds(m) < _COMPILE_SECONDS)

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

    @property
    def _kind(self) -> object:
        """What decides, in the main, which loop must be compiled."""
        if not isinstance(shape := self.mixture.shape, Shape):
            return None
        return shape.profile.squared, shape.profile.power, shape.product, shape.order > 1

    def _reference_seconds(self, m: int) -> float:
        return reference_seconds(len(self.mixture) * m, self.mixture.rows.d)

    def _choose(self, query: Query) -> tuple[Runner | None, Namespace, str]:
        """A runner, or None for the reference's array code; the memory that it works in; and why."""
        asked = self.settings.backend
        reason, use_gpu = f'backend="{asked}"', asked == "cupy"
        if asked == "numpy":
            return None, np, reason
        if asked == "auto" and (on_device(self.mixture.rows.high) or on_device(query.points.high)):
            reason, use_gpu = "the arrays are on the GPU", True
        if use_gpu and (fault := cuda.fault()):
            reason, use_gpu = f"fell back to the CPU, as {fault.rstrip('.')}", False
        if not isinstance(self.mixture.shape, Shape):
            return None, cuda.cupy() if use_gpu else np, f"{reason}, but a kernel function runs as array code"
        if asked == "auto" and not use_gpu:
            if self._stays_on_numpy(len(query)):
                return None, np, "the job is too small to be worth compiling for"
            use_gpu = self._gpu_is_faster(query)
            reason = "the job is worth moving to the GPU" if use_gpu else "the arrays are on the host"
        runner = self._runner("cupy" if use_gpu else "numba")
        return runner, runner.backend.xp, reason

    def _gpu_is_faster(self, query: Query) -> bool:
        if self._reference_seconds(len(query)) < 50 * _WORTH_A_GPU_SECONDS or not cuda.installed():
            return False
        host = self._runner("numba")
        seconds = host.plans(query)[0].seconds * 2 / host.backend.workers  # its speeds are those of two cores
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
