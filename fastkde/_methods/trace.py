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


# Threads that inherit a caller's context, as Dask's do, share its trace but not its running step.
current_trace: ContextVar[list[Step] | None] = ContextVar("trace", default=None)
_running_step: ContextVar[Step | None] = ContextVar("running_step", default=None)


@contextlib.contextmanager
def running(step: Step, trace: list[Step]) -> Iterator[None]:
    outer = _running_step.get()
    step.depth = 0 if outer is None else outer.depth + 1
    trace.append(step)
    token = _running_step.set(step)
    try:
        yield
    finally:
        _running_step.reset(token)


def note_built(what: Hashable) -> None:
    """What is prepared while planning belongs to no step."""
    step = _running_step.get()
    if step is not None:
        step.built.append(what)


@contextlib.contextmanager
def tracing() -> Iterator[list[Step]]:
    """Collects the steps of the calls inside it, in the order in which they start.

    >>> import fastkde
    >>> with tracing() as steps:
    ...     density = fastkde.KDE([0.0, 1.0], backend="numpy").pdf([0.5])
    >>> [(step.method, step.served.tolist()) for step in steps]
    [('reference', [0])]
    """
    trace: list[Step] = []
    token = current_trace.set(trace)
    try:
        yield trace
    finally:
        current_trace.reset(token)
