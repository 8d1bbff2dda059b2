"""Runs jobs for one sum on one device: plan, compute, and redo what is left uncertified."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkde._backends.protocol import Backend
from fastkde._engine import planner, refusals
from fastkde._methods.base import Choice, Result
from fastkde._methods.cache import Cache
from fastkde._methods.features import Feature, features_of_job, features_of_sum
from fastkde._methods.trace import Step, current_trace, running
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import Job, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._tuning import planning
from fastkde._util.arrays import Array, Namespace, to_host
from fastkde._util.caching import cached_property


@dataclass(frozen=True)
class Device:
    """A memory, and the compiled loops that work on it."""

    xp: Namespace
    backend: Backend | None  # None for array code

    @property
    def name(self) -> str:
        if self.backend is not None:
            return self.backend.name
        return "numpy" if self.xp is np else "cupy"

    @property
    def feature(self) -> Feature:
        if self.backend is None:
            return Feature.ARRAY_CODE
        return Feature.CPU_LOOPS if self.xp is np else Feature.GPU_LOOPS

    @cached_property
    def free_bytes(self) -> float:
        """Read once, so that a job's own arrays do not change how later jobs are cut."""
        return math.inf if self.backend is None else self.backend.free_bytes()


class Solver:
    """The `Context` that methods are given."""

    def __init__(self, kernel_sum: KernelSum[Any], device: Device, settings: Settings) -> None:
        self.kernel_sum = kernel_sum
        self.device = device
        self.settings = settings
        self.cache = Cache(device.xp)
        self._features = features_of_sum(kernel_sum) | device.feature

    @property
    def xp(self) -> Namespace:
        return self.device.xp

    @property
    def backend(self) -> Backend:
        assert self.device.backend is not None
        return self.device.backend

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.kernel_sum, self.backend, self.settings.progress, self.cache)

    @cached_property
    def rows_that_fit(self) -> float:
        d = self.kernel_sum.samples.d
        numbers = planning.NUMBERS_PER_COORDINATE * d + planning.NUMBERS_PER_ROW
        if self.kernel_sum.values is not None:  # they are copied as often as coordinates are
            numbers += planning.NUMBERS_PER_COORDINATE * self.kernel_sum.values.shape[1]
        row_bytes = numbers * np.dtype(np.float64).itemsize
        return max(self.device.free_bytes * planning.ROWS_SHARE_OF_MEMORY / row_bytes, 1.0)

    def for_sum(self, kernel_sum: KernelSum[Any]) -> "Solver":
        return Solver(kernel_sum, self.device, self.settings)

    def least_seconds(self, job: Job) -> float:
        methods = planner.eligible(job, self._all_features(job))
        return min((method.least_seconds(job, self) for method in methods), default=math.inf)

    def choose(self, job: Job) -> Choice:
        return planner.choose(job, self._all_features(job), self)

    def solve(self, job: Job, choice: Choice | None = None) -> LogSum:
        return self._settle(job, choice).sums

    def attempt(self, job: PointsJob, tolerated_share: float) -> Result:
        return self._settle(job, tolerated_share=tolerated_share)

    def step_for(self, choice: Choice, given: Array) -> Step:
        """The record of a turn that has not yet run."""
        return Step(
            method=choice.method.name,
            family=choice.plan.family,
            backend=self.device.name,
            dtype=choice.plan.dtype,
            estimates=choice.estimates,
            given=to_host(given),
        )

    def _all_features(self, job: Job) -> Feature:
        features = self._features | features_of_job(job)
        if isinstance(job, PointsJob) and max(len(job), len(self.kernel_sum)) > self.rows_that_fit:
            return features | Feature.OVERSIZED
        return features

    def _settle(
        self, job: Job, choice: Choice | None = None, tolerated_share: float = 0.0
    ) -> Result:
        if not len(job) or not self.kernel_sum.has_weight:
            return Result(job.zero_sums())
        refusals.check_memory(job)
        home = job.xp
        choice = choice or self.choose(job)
        job = self._placed(job, choice)
        sums, uncertified = self._run(job, choice, given=None)
        if len(uncertified) < tolerated_share * len(job):
            return Result(sums.to_device(home), uncertified)

        given = None  # the indices of the points that are left, in the job as it was first asked
        while len(uncertified):
            given = uncertified if given is None else given[uncertified]
            job = job.left_over(uncertified, choice.method.name)
            choice = self.choose(job)
            job = self._placed(job, choice)
            redone, uncertified = self._run(job, choice, given)
            sums = sums.amended(given, redone)
        return Result(sums.to_device(home))

    def _placed(self, job: Job, choice: Choice) -> Job:
        refusals.check_time(job, choice, self, is_compiled=self.device.backend is not None)
        return job if choice.method.delegates else job.to_device(self.xp)

    def _run(self, job: Job, choice: Choice, given: Array | None) -> Result:
        trace = current_trace.get()
        if trace is None:
            return choice.plan.run(job)
        step = self.step_for(choice, np.arange(len(job)) if given is None else given)
        with running(step, trace):
            result = choice.plan.run(job)
        step.uncertified = step.given[to_host(result.uncertified)]
        return result
