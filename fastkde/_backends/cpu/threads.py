"""Threads for loops that release the GIL. Unlike Numba's, they survive forks and many callers."""

import concurrent.futures
import contextvars
import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future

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
    """Each task's result. What no other thread can take runs on the calling one."""
    if threads == 1 or len(tasks) <= 1:
        yield from map(function, tasks)
        return
    times = current_task_times.get()
    if times is not None:
        yield from times.one_by_one(function, tasks)
        return
    in_flight: deque[Future[Result]] = deque()
    handed_over = 0
    try:
        for task in tasks:
            future = _hand_over(function, task, threads)
            if future is None:
                break
            handed_over += 1
            in_flight.append(future)
            if len(in_flight) > TASKS_AHEAD * threads:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
    finally:
        for unfinished in in_flight:
            unfinished.cancel()
    yield from map(function, tasks[handed_over:])


def _hand_over(
    function: Callable[[Task], Result], task: Task, threads: int
) -> Future[Result] | None:
    """None if the pool refuses: while the interpreter exits, or where no thread can be started."""
    # A pool that fails to start a thread has queued the task already. This future can withdraw it.
    future: Future[Result] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(task))
            except BaseException as error:
                future.set_exception(error)

    context = contextvars.copy_context()  # it carries NumPy's error state
    try:
        _pool(threads).submit(context.run, work)
    except RuntimeError:
        _pool.cache_clear()  # or its queue would keep the task's arrays alive
        if future.cancel():
            return None
    return future
