"""The host's cores, as every family of loops uses them."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastkde._backends.cpu.threads import map_in_order, usable_cores
from fastkde._backends.protocol import Result, Speeds, Task
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Namespace


class Cpu:
    name = "numba"
    xp: Namespace = np
    block_bytes = tuning.CPU_BLOCK_BYTES
    speeds = Speeds(
        call=tuning.CPU_CALL_SECONDS,
        operation={
            4: tuning.CPU_FLOAT32_OPERATION_SECONDS,
            8: tuning.CPU_FLOAT64_OPERATION_SECONDS,
        },
        element=tuning.CPU_ELEMENT_SECONDS,
        sort=tuning.CPU_SORT_SECONDS,
        node=tuning.CPU_NODE_SECONDS,
        stencil=(
            tuning.CPU_STENCIL_1D_SECONDS,
            tuning.CPU_STENCIL_2D_SECONDS,
            tuning.CPU_STENCIL_3D_SECONDS,
        ),
        tap=tuning.CPU_TAP_SECONDS,
        task=tuning.CPU_TASK_SECONDS,
    )

    def __init__(self, threads: int | None) -> None:
        self._threads = threads

    @property
    def workers(self) -> int:
        return self._threads or usable_cores()

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        threads = self.workers if len(tasks) > 1 else 1  # a small job would feel counting the cores
        return map_in_order(function, tasks, threads)

    def free_bytes(self) -> float:
        return math.inf
