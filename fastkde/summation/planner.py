"""Picks the fastest method for a job on one backend. The choice depends on the job alone, not on history."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fastkde.backends.protocol import Backend, Loop
from fastkde.kernels import Shape
from fastkde.mixture import Mixture, Query
from fastkde.summation import layers, rounding
from fastkde.summation.costs import (
    PrunedEstimate,
    all_pairs_seconds,
    estimate_pruned,
    estimating_seconds,
    ordering_seconds,
)
from fastkde.summation.direct import worthwhile
from fastkde.summation.lattice.bands import Banding, band_samples
from fastkde.summation.lattice.filters import separable
from fastkde.summation.lattice.layout import Demand, Layout, lay_out
from fastkde.summation.layers import Layers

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
    loops: list[Loop]  # for a direct sum, to be tried in turn
    pruned: PrunedEstimate | None = None
    layout: Layout | Banding | Layers | None = None

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.loops[0].dtype if self.loops else np.dtype(np.float64)


class Planner:
    def __init__(self, mixture: Mixture[Shape], backend: Backend) -> None:
        self._mixture, self._backend = mixture, backend
        self._layouts: dict[bool, tuple[Demand, Layout | Banding | None]] = {}

    def plans(self, query: Query, attempt: int = 0) -> list[Plan]:
        """The methods that were considered, best first. `attempt` counts the lattices that these points failed."""
        mixture, backend, demanded = self._mixture, self._backend, forced.get()
        n, m, d = len(mixture), len(query), mixture.rows.d
        loops = rounding.loops(mixture, query, backend, pruned=False)
        loops = loops if demanded == "all pairs" else worthwhile(mixture, loops, backend, m)
        found = [Plan("all pairs", all_pairs_seconds(mixture, loops[0], backend, m), loops)]
        small = found[0].seconds < _WORTH_PLANNING * backend.speeds.call
        if demanded == "all pairs" or (small and not demanded) or not (query.rtol or mixture.shape.profile.compact):
            return found
        layout, missed, lattice_seconds = self._layout(query, attempt, found[0].seconds), 1.0, math.inf
        if layout:
            missed = 1 - layout.covered(mixture.whitened(query.points.pilot(128)))
            # A second lattice may well fail the same points again, so it must promise more.
            lattice_seconds = (layout.building / _calls.get() + m * layout.per_point) * (1 + attempt)
        unbeatable = not missed and lattice_seconds < ordering_seconds(backend, n + m, d, n // 16 + 1)
        hopeless = ordering_seconds(backend, n, d, n) / _calls.get() + 20 * estimating_seconds(d) > found[0].seconds
        if demanded == "pruned tiles" or not (unbeatable or hopeless):
            found.append(self._pruned(query))
        if layout:
            rest = min(plan.pruned.seconds(missed * m) if plan.pruned else missed * plan.seconds for plan in found)
            found.append(Plan("lattice", lattice_seconds + rest, [], layout=layout))
        elif layers.suits(mixture, query) and not attempt and demanded in (None, "lattice"):
            worthy = demanded or 2 * layers.least_seconds(n, m, d, backend) < min(plan.seconds for plan in found)
            if worthy and (best := layers.best_layers(mixture, query, backend)):
                found.append(Plan("lattice", best[0], [], layout=best[1]))
        return sorted(found, key=lambda plan: (plan.method != demanded, plan.seconds))

    def _pruned(self, query: Query) -> Plan:
        loops = rounding.loops(self._mixture, query, self._backend, pruned=True)
        estimate = estimate_pruned(self._mixture, query, loops[0], self._backend)
        estimate = replace(estimate, building=estimate.building / _calls.get())
        return Plan("pruned tiles", estimate.seconds(len(query)), loops, pruned=estimate)

    def _layout(self, query: Query, attempt: int, seconds_to_beat: float) -> Layout | Banding | None:
        """Remembered, so that the next call finds the same layout, and with it the filtered lattice."""
        mixture, speeds, demanded = self._mixture, self._backend.speeds, forced.get()
        channels, adaptive = separable(mixture.shape, mixture.rows.d, query.orders), mixture.factors is not None
        bandable = mixture.shape.normal and not (attempt or query.orders)
        if not channels or attempt >= LATTICE_ATTEMPTS or (adaptive and not bandable):
            return None
        least = len(mixture) * speeds.stencil[mixture.rows.d - 1] / _calls.get()
        least = 30 * least + 200 * speeds.call if adaptive else least
        if demanded != "lattice" and (demanded or least > seconds_to_beat):
            return None
        demand, entry = Demand.of(query, channels, attempt > 0, demanded == "lattice"), self._layouts.get(attempt > 0)
        if entry is None or entry[0] != demand:
            search = band_samples if adaptive else lay_out
            entry = self._layouts[demand.refined] = demand, search(mixture, demand, self._backend)
        return entry[1]
