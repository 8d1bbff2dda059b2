"""Picks the fastest method for a job on one backend. The choice depends on the job alone, not on history."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fastkde._backends.protocol import Backend, PairLoopSpec
from fastkde._methods.costs import (
    PrunedEstimate,
    all_pairs_seconds,
    estimate_pruned,
    estimating_seconds,
    ordering_seconds,
)
from fastkde._methods.direct import precision
from fastkde._methods.direct.sums import worthwhile
from fastkde._methods.lattice import exponential
from fastkde._methods.lattice.bands import Banding, band_samples
from fastkde._methods.lattice.exponential import GaussianScaleMixture
from fastkde._methods.lattice.filters import separable
from fastkde._methods.lattice.patches import Layout, LayoutKey, lay_out
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec

Method = Literal["all pairs", "pruned tiles", "lattice", "grid"]
LATTICE_ATTEMPTS = 2
_WORTH_PLANNING = 20  # all pairs must cost this many calls before a look at the data can pay
forced: contextvars.ContextVar[Method | None] = contextvars.ContextVar("method", default=None)
_calls = contextvars.ContextVar("calls", default=1)


@contextlib.contextmanager
def forcing(method: Method | None) -> Iterator[None]:
    """For tests and benchmarks: use `method` wherever it applies, whatever it costs."""
    token = forced.set(method)
    try:
        yield
    finally:
        forced.reset(token)


@contextlib.contextmanager
def expecting(calls: int) -> Iterator[None]:
    """Plan each job as one of so many like it, which share what is prepared for the first."""
    token = _calls.set(calls)
    try:
        yield
    finally:
        _calls.reset(token)


@dataclass(frozen=True)
class Plan:
    method: Method
    seconds: float  # estimated
    loops: list[PairLoopSpec]  # for a direct sum, to be tried in turn
    pruned: PrunedEstimate | None = None
    layout: Layout | Banding | GaussianScaleMixture | None = None

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.loops[0].dtype if self.loops else np.dtype(np.float64)


class Planner:
    def __init__(self, kernel_sum: KernelSum[KernelSpec], backend: Backend) -> None:
        self._kernel_sum, self._backend = kernel_sum, backend
        self._layouts: dict[bool, tuple[LayoutKey, Layout | Banding | None]] = {}

    def plans(self, job: PointsJob, attempt: int = 0) -> list[Plan]:
        """The methods that were considered, best first. `attempt` counts the lattices that these points failed."""
        kernel_sum, backend, demanded = self._kernel_sum, self._backend, forced.get()
        n, m, d = len(kernel_sum), len(job), kernel_sum.samples.d
        loops = precision.loops(kernel_sum, job, backend, pruned=False)
        loops = loops if demanded == "all pairs" else worthwhile(kernel_sum, loops, backend, m)
        found = [Plan("all pairs", all_pairs_seconds(kernel_sum, loops[0], backend, m), loops)]
        small = found[0].seconds < _WORTH_PLANNING * backend.speeds.call
        if demanded == "all pairs" or (small and not demanded) or not (job.rtol or kernel_sum.kernel.profile.compact):
            return found
        layout, missed, lattice_seconds = self._layout(job, attempt, found[0].seconds), 1.0, math.inf
        if layout:
            missed = 1 - layout.covered(kernel_sum.whitened(job.points.subsample(128)))
            # A second lattice may well fail the same points again, so it must promise more.
            lattice_seconds = (layout.building / _calls.get() + m * layout.per_point) * (1 + attempt)
        unbeatable = not missed and lattice_seconds < ordering_seconds(backend, n + m, d, n // 16 + 1)
        hopeless = ordering_seconds(backend, n, d, n) / _calls.get() + 20 * estimating_seconds(d) > found[0].seconds
        if demanded == "pruned tiles" or not (unbeatable or hopeless):
            found.append(self._pruned(job))
        if layout:
            rest = min(plan.pruned.seconds(missed * m) if plan.pruned else missed * plan.seconds for plan in found)
            found.append(Plan("lattice", lattice_seconds + rest, [], layout=layout))
        elif exponential.suits(kernel_sum, job) and not attempt and demanded in (None, "lattice"):
            worthy = demanded or 2 * exponential.least_seconds(n, m, d, backend) < min(plan.seconds for plan in found)
            if worthy and (best := exponential.best_layers(kernel_sum, job, backend)):
                found.append(Plan("lattice", best[0], [], layout=best[1]))
        return sorted(found, key=lambda plan: (plan.method != demanded, plan.seconds))

    def _pruned(self, job: PointsJob) -> Plan:
        loops = precision.loops(self._kernel_sum, job, self._backend, pruned=True)
        estimate = estimate_pruned(self._kernel_sum, job, loops[0], self._backend)
        estimate = replace(estimate, building=estimate.building / _calls.get())
        return Plan("pruned tiles", estimate.seconds(len(job)), loops, pruned=estimate)

    def _layout(self, job: PointsJob, attempt: int, seconds_to_beat: float) -> Layout | Banding | None:
        """Remembered, so that the next call finds the same layout, and with it the filtered lattice."""
        kernel_sum, speeds, demanded = self._kernel_sum, self._backend.speeds, forced.get()
        channels, adaptive = (
            separable(kernel_sum.kernel, kernel_sum.samples.d, job.derivatives),
            kernel_sum.local_scales is not None,
        )
        bandable = kernel_sum.kernel.is_gaussian and not (attempt or job.derivatives)
        if not channels or attempt >= LATTICE_ATTEMPTS or (adaptive and not bandable):
            return None
        least = len(kernel_sum) * speeds.stencil[kernel_sum.samples.d - 1] / _calls.get()
        least = 30 * least + 200 * speeds.call if adaptive else least
        if demanded != "lattice" and (demanded or least > seconds_to_beat):
            return None
        demand, entry = LayoutKey.of(job, channels, attempt > 0, demanded == "lattice"), self._layouts.get(attempt > 0)
        if entry is None or entry[0] != demand:
            search = band_samples if adaptive else lay_out
            entry = self._layouts[demand.refined] = demand, search(kernel_sum, demand, self._backend)
        return entry[1]
