"""Picks the fastest method for a job on one backend. The choice depends on the job alone, not on history."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fastkde.backends.protocol import Backend, Loop
from fastkde.kernels import Shape
from fastkde.mixture import Mixture, Query
from fastkde.summation import rounding
from fastkde.summation.costs import (
    PrunedEstimate,
    all_pairs_seconds,
    estimate_pruned,
    estimating_seconds,
    ordering_seconds,
)
from fastkde.summation.direct import worthwhile
from fastkde.summation.lattice.filters import separable
from fastkde.summation.lattice.layout import Demand, Layout, lay_out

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
    layout: Layout | None = None

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.loops[0].dtype if self.loops else np.dtype(np.float64)


class Planner:
    def __init__(self, mixture: Mixture[Shape], backend: Backend) -> None:
        self._mixture, self._backend = mixture, backend
        self._layouts: dict[bool, tuple[Demand, Layout | None]] = {}

    def plans(self, query: Query, attempt: int = 0) -> list[Plan]:
        """The methods that were considered, best first. `attempt` counts the lattices that these points failed."""
        mixture, backend, demanded = self._mixture, self._backend, forced.get()
        n, m, d, shape = len(mixture), len(query), mixture.rows.d, mixture.shape
        loops = rounding.loops(mixture, query, backend, pruned=False)
        loops = loops if demanded == "all pairs" else worthwhile(mixture, loops, backend, m)
        found = [Plan("all pairs", all_pairs_seconds(mixture, loops[0], backend, m), loops)]
        small = found[0].seconds < _WORTH_PLANNING * backend.speeds.call
        if demanded == "all pairs" or (small and not demanded) or not (query.rtol or shape.profile.compact):
            return found
        layout, missed = None, 1.0
        channels = separable(shape, d, query.orders)
        if channels and mixture.factors is None and attempt < LATTICE_ATTEMPTS:
            cheap = n * backend.speeds.stencil[d - 1] / _calls.get() < found[0].seconds
            if demanded == "lattice" or (cheap and not demanded):
                layout = self._layout(Demand.of(query, channels, attempt > 0, demanded == "lattice"))
        if layout:
            missed = 1 - layout.covered(mixture.whitened(query.points.pilot(128)))
            # A second lattice may well fail the same points again, so it must promise more.
            lattice_seconds = (layout.building / _calls.get() + m * layout.per_point) * (1 + attempt)
        unbeatable = layout and not missed and lattice_seconds < ordering_seconds(backend, n + m, d, n // 16 + 1)
        hopeless = ordering_seconds(backend, n, d, n) / _calls.get() + 20 * estimating_seconds(d) > found[0].seconds
        if demanded == "pruned tiles" or not (unbeatable or hopeless):
            loops = rounding.loops(mixture, query, backend, pruned=True)
            estimate = estimate_pruned(mixture, query, loops[0], backend)
            estimate = replace(estimate, building=estimate.building / _calls.get())
            found.append(Plan("pruned tiles", estimate.seconds(m), loops, pruned=estimate))
        if layout:
            rest = min(plan.pruned.seconds(missed * m) if plan.pruned else missed * plan.seconds for plan in found)
            found.append(Plan("lattice", lattice_seconds + rest, [], layout=layout))
        return sorted(found, key=lambda plan: (plan.method != demanded, plan.seconds))

    def _layout(self, demand: Demand) -> Layout | None:
        """Remembered, so that the next call finds the same layout, and with it the filtered lattice."""
        entry = self._layouts.get(demand.refined)
        if entry is None or entry[0] != demand:
            entry = self._layouts[demand.refined] = demand, lay_out(self._mixture, demand, self._backend)
        return entry[1]
