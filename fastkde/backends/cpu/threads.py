"""A thread pool for loops that release the GIL. Unlike Numba's own, it survives forks and many callers."""

import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from fastkde.backends.protocol import Result, Task


def usable_cores() -> int:
    """The cores that this process may run on, capped by NUMBA_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, int(os.environ.get("NUMBA_NUM_THREADS", cores))))


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="fastkde")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_in_order(function: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> Iterator[Result]:
    if threads == 1 or len(tasks) == 1:
        yield from map(function, tasks)
        return
    in_flight: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            # The context carries NumPy's error state to the worker.
            in_flight.append(_pool(threads).submit(contextvars.copy_context().run, function, task))
            if len(in_flight) > 2 * threads:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
    finally:
        for future in in_flight:
            future.cancel()
