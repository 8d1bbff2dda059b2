"""A sum in parts: how it is split, how they share its tolerance, and how they merge."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from fastkde._model.jobs import Job, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array


class Solves(Protocol):
    def solve(self, job: Any, /) -> LogSum: ...


Solver = TypeVar("Solver", bound=Solves, covariant=True)


@dataclass(frozen=True)
class Part(Generic[Solver]):
    """A sum that counts `exp(log_factor)` times in a larger quantity, and what solves it."""

    solver: Solver
    log_factor: float = 0.0
    ranks: Array | None = None  # of all the whole's samples in this part, or -1; None if the same

    @classmethod
    def of(
        cls,
        kernel_sum: KernelSum[Any],
        solver_for: Callable[[KernelSum[Any]], Solver],
        log_factor: float = 0.0,
        ranks: Array | None = None,
    ) -> "Part[Solver]":
        """The log-weights may be of any size. The solver sees them relative to the heaviest."""
        rescaled, log_heaviest = kernel_sum.rescaled()
        return cls(solver_for(rescaled), log_factor + log_heaviest, ranks)

    @classmethod
    def of_samples(
        cls,
        whole: KernelSum[Any],
        index: slice | Array,
        solver_for: Callable[[KernelSum[Any]], Solver],
    ) -> "Part[Solver]":
        """The terms of some of a sum's samples."""
        xp = whole.xp
        chosen = whole[index]
        ranks = xp.full(len(whole), -1)
        ranks[index] = xp.arange(len(chosen))
        return cls.of(chosen, solver_for, ranks=ranks)

    def solve(self, job: Job) -> LogSum:
        """What this part adds to the whole. The job and the answer are in the whole's terms."""
        sums = self.solver.solve(job.for_part(self.log_factor, self.ranks))
        return sums.times_exp(self.log_factor)


def sum_parts(parts: Iterable[Part[Any]], count: int, job: PointsJob) -> LogSum:
    """The whole, from its `count` parts. These may be made one at a time, to save memory.

    Relative errors add up to a relative error, so only the absolute tolerance is shared out.
    """
    share = job.with_atol(job.log_atol - math.log(count))
    total = None
    for part in parts:
        sums = part.solve(share)
        total = sums if total is None else total + sums
    return job.zero_sums() if total is None else total
