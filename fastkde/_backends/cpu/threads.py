"""Threads for loops that release the GIL. Unlike Numba's, they survive forks and many callers."""

import concurrent.futures
import contextvars
import functools
import math
import os
import queue
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Generic

from fastkde._backends.cpu.task_times import current_task_times
from fastkde._backends.protocol import Result, Task
from fastkde._tuning.backends import TASKS_AHEAD
from fastkde._util import limits


def usable_cores() -> int:
    """The cores that this process may run on, capped by its quota and by NUMBA_NUM_THREADS."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else (os.cpu_count() or 1)
    try:
        asked = int(os.environ["NUMBA_NUM_THREADS"])
    except (KeyError, ValueError):
        asked = cores
    return max(math.ceil(min(cores, limits.cpu_quota(), asked)), 1)


@functools.cache
def _pool(threads: int) -> Executor:
    # The class is looked up only now, as importing it fails once the interpreter is exiting.
    return concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="fastkde")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_in_order(
    function: Callable[[Task], Result], tasks: Sequence[Task], threads: int
) -> Iterator[Result]:
    """Each task's result. The calling thread is one of the `threads`, and needs no other."""
    if threads == 1 or len(tasks) <= 1:
        yield from map(function, tasks)
        return
    times = current_task_times.get()
    if times is not None:
        yield from times.one_by_one(function, tasks)
        return
    crew: _Crew[Result] = _Crew(helpers=threads - 1)
    added = 0
    try:
        for number in range(len(tasks)):
            while added < min(number + 1 + TASKS_AHEAD * threads, len(tasks)):
                crew.add(added, functools.partial(function, tasks[added]))
                added += 1
            yield crew.result(number)
    finally:
        crew.cancel()


class _Crew(Generic[Result]):
    """The caller and some helpers from the pool, who take numbered tasks from one line.

    A helper stays until the line is empty, so the pool is asked once for many tasks. It never
    waits, so a caller that pauses or fails holds up nobody else.
    """

    def __init__(self, helpers: int) -> None:
        self._helpers = helpers
        self._vacancies = deque([None] * helpers)  # a count that needs no lock
        self._waiting: deque[tuple[int, Callable[[], Result]]] = deque()
        self._results: dict[int, Result] = {}
        self._errors: dict[int, BaseException] = {}
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()  # an entry for each task done

    def add(self, number: int, task: Callable[[], Result]) -> None:
        self._waiting.append((number, task))

    def cancel(self) -> None:
        self._waiting.clear()
        self._results.clear()
        self._errors.clear()

    def result(self, number: int) -> Result:
        """The caller works on any task until this one is done."""
        self._call_helpers()
        while number not in self._results:
            if number in self._errors:
                raise self._errors.pop(number)
            # Ctrl-C is no `Exception`, so it leaves at once.
            if not self._run_next(catching=Exception):
                self._news.get()
        return self._results.pop(number)

    def _call_helpers(self) -> None:
        for _ in range(min(len(self._vacancies), len(self._waiting) - 1)):
            self._vacancies.pop()
            context = contextvars.copy_context()  # it carries NumPy's error state
            try:
                _pool(self._helpers).submit(context.run, self._help)
            except RuntimeError:  # the interpreter is exiting, or no thread can be started
                _pool.cache_clear()
                self._vacancies.clear()
                return

    def _help(self) -> None:
        while self._run_next(catching=BaseException):
            self._news.put(None)
        self._vacancies.append(None)

    def _run_next(self, catching: type[BaseException]) -> bool:
        """Returns whether there was a task."""
        try:
            number, task = self._waiting.popleft()
        except IndexError:
            return False
        try:
            self._results[number] = task()
        except catching as error:
            self._errors[number] = error
        return True
