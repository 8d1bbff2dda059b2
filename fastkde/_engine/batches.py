"""Runs the work of many groups at once."""

from collections.abc import Callable, Iterator, Sequence

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.protocol import Result, Task
from fastkde._model.settings import Settings


def across_cores(
    work: Callable[[Task], Result], tasks: Sequence[Task], settings: Settings
) -> Iterator[Result]:
    """Each task's result, in order. The reference keeps to the calling thread."""
    return Cpu(1 if settings.backend == "numpy" else settings.threads).map(work, tasks)
