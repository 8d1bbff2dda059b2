"""The one way in to the methods."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, cast

import numpy as np

from fastkde._backends.cpu import NumbaBackend
from fastkde._engine.devices import Devices
from fastkde._engine.pinning import pinned_method
from fastkde._methods.ordering import spatial_order
from fastkde._methods.trace import Step
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import Job, Routing
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._model.settings import Settings
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property

SomeJob = TypeVar("SomeJob", bound=Job)
Prepared = TypeVar("Prepared")


@dataclass(frozen=True)
class Explanation:
    """How a call would run.

    Attributes:
        backend: "numpy", "numba" or "cupy".
        method: "all pairs", "pruned tiles" or "lattice".
        dtype: Of the arithmetic. A point that needs more precision gets it.
        reason: Why that backend, and the time expected of each method that was considered.
    """

    backend: str
    method: str
    dtype: np.dtype[np.floating]
    reason: str

    @classmethod
    def of(cls, step: Step, reason: str) -> Self:
        estimates = [f"{method} {seconds:.2g} s" for method, seconds in step.estimates.items()]
        if estimates:
            reason += f"; estimated {', '.join(estimates)}"
        return cls(step.backend, step.family, step.dtype, reason)

    def __str__(self) -> str:
        return f"{self.method} on {self.backend} in {self.dtype}: {self.reason}"


class Engine:
    """Solves jobs for one sum, on any device, and keeps what it prepares for the next."""

    def __init__(self, kernel_sum: KernelSum[Any], settings: Settings) -> None:
        self.kernel_sum = kernel_sum
        self.settings = settings
        self._devices = Devices(kernel_sum, settings)
        self._prepared: dict[Hashable, Any] = {}

    @classmethod
    def scaled(
        cls, kernel_sum: KernelSum[Any], log_factor: float, settings: Settings
    ) -> "Part[Engine]":
        """For `exp(log_factor)` times a sum, whose log-weights may be of any size."""
        return Part.of(kernel_sum, functools.partial(Engine, settings=settings), log_factor)

    def solve(self, job: Job) -> LogSum:
        """The certified sums, in the memory in which the job wants them."""
        if not len(job):
            return job.zero_sums()
        job = _routed(job)
        solver = self._devices.place(job).solver
        with self._devices.accounting(solver, job):
            return solver.solve(job)

    def explain(self, job: Job) -> Explanation:
        solver, reason = self._devices.place(_routed(job))
        if not len(job):
            return Explanation(solver.device.name, "all pairs", np.dtype(np.float64), reason)
        return Explanation.of(self.preview(job), reason)

    def preview(self, job: Job) -> Step:
        """The record with which the job's trace would begin. Nothing is summed."""
        job = _routed(job)
        solver = self._devices.place(job).solver
        return solver.step_for(solver.choose(job), given=np.arange(0))

    def workspace_for(self, job: Job) -> Workspace | None:
        """For compiled work that is no job, where this one would run. None for array code."""
        solver = self._devices.place(job).solver
        return None if solver.device.backend is None else solver.workspace

    def cached(self, key: Hashable, build: Callable[[], Prepared]) -> Prepared:
        """What `build` gives, kept for as long as the engine. It must not refer back to it."""
        if key not in self._prepared:
            self._prepared[key] = build()
        return cast(Prepared, self._prepared[key])

    def spatial_order(self, points: Coordinates, group: int) -> Array:
        """A permutation, on the host, after which each run of `group` points is compact."""
        workspace = Workspace(self.kernel_sum, NumbaBackend(threads=1), progress=False)
        columns = workspace.kernel_sum.whitened(points.to_device(np))
        return spatial_order(workspace, columns, group)

    @cached_property
    def of_squares(self) -> "Engine":
        """For the sum of the terms' squares."""
        return Engine(self.kernel_sum.squared(), self.settings)

    @property
    def width_groups(self) -> "list[Part[Engine]]":
        """The sum in parts, with the unusually wide kernels set apart by octave."""
        if self.kernel_sum.local_scales is None:
            # Not cached: an engine that referred to itself would wait for the garbage collector.
            return [Part(self)]
        return self._groups_by_octave

    @cached_property
    def _groups_by_octave(self) -> "list[Part[Engine]]":
        scales = self.kernel_sum.local_scales
        assert scales is not None
        xp = self.kernel_sum.xp
        octaves = xp.maximum(xp.floor(xp.log2(scales / xp.median(scales)) + 0.5), 0)
        engine_for = functools.partial(Engine, settings=self.settings)
        groups = [
            Part.of_samples(self.kernel_sum, xp.flatnonzero(octaves == octave), engine_for)
            for octave in xp.unique(octaves).tolist()
        ]
        return [group for group in groups if group.solver.kernel_sum.has_weight]


def _routed(job: SomeJob) -> SomeJob:
    """The planner learns of a pin from the job alone."""
    method = pinned_method.get()
    return job if method is None else replace(job, routing=Routing(pinned=method))
