"""What a method is, and what it is given. docs/architecture.md shows how to add one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from fastkde._backends.protocol import Backend
from fastkde._methods.cache import Cache
from fastkde._methods.features import Feature
from fastkde._methods.trace import Family
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import BoxesJob, GridJob, Job, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._util.arrays import Array, Namespace

AnyJob = TypeVar("AnyJob", PointsJob, GridJob, BoxesJob)
_NO_INDICES = np.arange(0)
_FLOAT64 = np.dtype(np.float64)


class Result(NamedTuple):
    sums: LogSum
    # Where they may be out of tolerance, in the same memory. These are planned again.
    uncertified: Array = _NO_INDICES


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[AnyJob]):
    """How a method would serve one job, and what that should cost."""

    run: Callable[[AnyJob], Result]  # takes that job, moved to the device
    seconds: float
    preparing_seconds: float = 0.0  # the part of them that would not fall with fewer points
    uncertified_share: float = 0.0  # expected; the planner adds the cost of redoing it
    family: Family = "all pairs"
    dtype: np.dtype[np.floating] = _FLOAT64


@dataclass(frozen=True, kw_only=True, eq=False)
class Method(Generic[AnyJob]):
    """One algorithm. Its functions are called only for jobs whose features it supports."""

    name: str
    supports: Feature

    # A lower bound from sizes alone, so that a method that cannot win is spared its planning.
    least_seconds: Callable[[AnyJob, "Context"], float]

    # None if it cannot serve this kernel, dimension or tolerance.
    plan: Callable[[AnyJob, "Context"], Plan[AnyJob] | None]

    attempts: int = 1  # how often it may be given the same points
    delegates: bool = False  # it only cuts a job into others, which get any pin and move themselves


class Choice(NamedTuple):
    """The planner's decision for one job."""

    method: Method[Any]
    plan: Plan[Any]
    estimates: dict[str, float]  # the seconds in all for each method that was planned, best first

    @property
    def seconds(self) -> float:
        return self.estimates[self.method.name]


class Context(Protocol):
    """One sum on one device."""

    kernel_sum: KernelSum[Any]  # wherever it was given; the workspace has it on the device
    settings: Settings
    cache: Cache

    @property
    def xp(self) -> Namespace: ...

    @property
    def backend(self) -> Backend:
        """The compiled loops. Not for jobs with `Feature.ARRAY_CODE`."""

    @property
    def workspace(self) -> Workspace:
        """Not for jobs with `Feature.ARRAY_CODE`, nor for planning, as it copies the samples."""

    @property
    def rows_that_fit(self) -> float:
        """How many samples, and how many points, the device can take at a time."""

    def for_sum(self, kernel_sum: KernelSum[Any]) -> "Context":
        """Another sum on the same device, with a cache of its own."""

    def least_seconds(self, job: Job) -> float:
        """The lowest bound of all the methods that support the job."""

    def choose(self, job: Job) -> Choice: ...

    def solve(self, job: Job, choice: Choice | None = None) -> LogSum:
        """The certified sums, in the memory in which the job wants them."""

    def attempt(self, job: PointsJob, tolerated_share: float) -> Result:
        """As `solve`, but if under this share of the points is uncertified, they stay so."""
