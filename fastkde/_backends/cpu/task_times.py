"""How a call's time divides between the calling thread and tasks that other cores could take."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from fastkde._backends.protocol import Result, Task


class Stage(NamedTuple):
    """Tasks that may all run at once."""

    name: str
    task_seconds: list[float]

    def seconds_on(self, cores: int) -> float:
        return max(*self.task_seconds, sum(self.task_seconds) / cores)


@dataclass
class TaskTimes:
    """In the thread's own CPU time, so other work on the machine disturbs them little."""

    stages: list[Stage] = field(default_factory=list)
    seconds: float = 0.0  # in all, on one core

    @property
    def serial_seconds(self) -> float:
        return self.seconds - sum(sum(stage.task_seconds) for stage in self.stages)

    def seconds_on(self, cores: int) -> float:
        """A prediction. It knows nothing of the GIL or of the memory's bandwidth."""
        return self.serial_seconds + sum(stage.seconds_on(cores) for stage in self.stages)

    def one_by_one(
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[Result]:
        name = getattr(getattr(function, "func", function), "__qualname__", "")
        stage = Stage(name, task_seconds=[])
        self.stages.append(stage)
        for task in tasks:
            token = current_task_times.set(None)  # a task's own tasks are a part of it
            start = time.thread_time()
            try:
                result = function(task)
            finally:
                stage.task_seconds.append(time.thread_time() - start)
                current_task_times.reset(token)
            yield result


current_task_times: ContextVar[TaskTimes | None] = ContextVar("task_times", default=None)


@contextlib.contextmanager
def timing_tasks() -> Iterator[TaskTimes]:
    """Runs this thread's tasks one by one, and times each. Ask for as many threads as you model."""
    times = TaskTimes()
    token = current_task_times.set(times)
    start = time.thread_time()
    try:
        yield times
    finally:
        times.seconds = time.thread_time() - start
        current_task_times.reset(token)
