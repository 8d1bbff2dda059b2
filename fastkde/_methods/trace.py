"""A record of which method served which points."""

import contextlib
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fastkde._util.arrays import Array

# How `explain` names a method to users.
Family = Literal["all pairs", "pruned tiles", "lattice"]


@dataclass
class Step:
    """One method's turn at a job."""

    method: str
    family: Family
    backend: str
    dtype: np.dtype[np.floating]  # of the first arithmetic that it tries
    estimates: dict[str, float]  # the seconds expected of each method that was planned, best first
    given: Array  # the points' indices, in the job as it was first asked at this depth
    uncertified: Array = field(default_factory=lambda: np.arange(0))  # those of them left over
    built: list[Hashable] = field(default_factory=list)  # what it prepared, not finding it cached
    depth: int = 0  # how many other methods' turns it is a part of

    @property
    def served(self) -> Array:
        return np.setdiff1d(self.given, self.uncertified)


class Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._running: list[Step] = []

    @contextlib.contextmanager
    def running(self, step: Step) -> Iterator[None]:
        step.depth = len(self._running)
        self.steps.append(step)
        self._running.append(step)
        try:
            yield
        finally:
            self._running.pop()

    def note_built(self, what: Hashable) -> None:
        """What is prepared while planning belongs to no step."""
        if self._running:
            self._running[-1].built.append(what)


current_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextlib.contextmanager
def tracing() -> Iterator[list[Step]]:
    """Collects this thread's steps, in the order in which they start.

    >>> import fastkde
    >>> with tracing() as steps:
    ...     density = fastkde.KDE([0.0, 1.0], backend="numpy").pdf([0.5])
    >>> [(step.method, step.served.tolist()) for step in steps]
    [('reference', [0])]
    """
    trace = Trace()
    token = current_trace.set(trace)
    try:
        yield trace.steps
    finally:
        current_trace.reset(token)
