"""One GPU, as every family of loops uses it."""

import functools
from collections.abc import Callable, Iterator, Sequence

import cupy

from fastkde._backends.protocol import Result, Speeds, Task
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Namespace


class Gpu:
    name = "cupy"
    xp: Namespace = cupy
    workers = 1
    block_bytes = tuning.GPU_BLOCK_BYTES

    def __init__(self, device: int) -> None:
        self.device = device
        self.multiprocessors, self.capability = _properties(device)
        self.speeds = _speeds(self.multiprocessors, self.capability)

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Stays one task ahead of the device: it is kept busy, and Ctrl-C waits for little."""
        previous_done = None
        for number, task in enumerate(tasks, start=1):
            yield function(task)
            if number == len(tasks):  # none is left to hold back
                return
            if previous_done is not None:
                previous_done.synchronize()
            previous_done = cupy.cuda.get_current_stream().record()

    def free_bytes(self) -> float:
        pool = cupy.get_default_memory_pool()
        unallocated, _total = cupy.cuda.Device(self.device).mem_info
        free = unallocated + pool.free_bytes()
        if pool.get_limit():
            free = min(free, pool.get_limit() - pool.used_bytes())
        return float(free)


@functools.cache
def _properties(device: int) -> tuple[int, int]:
    """The number of multiprocessors, and the compute capability times ten."""
    handle = cupy.cuda.Device(device)
    return handle.attributes["MultiProcessorCount"], int(handle.compute_capability)


def _speeds(multiprocessors: int, capability: int) -> Speeds:
    slowdown = tuning.MEASURED_MULTIPROCESSORS / multiprocessors
    measured_float64_slowdown = tuning.DATA_CENTRE_FLOAT64_SLOWDOWN
    is_data_centre = capability in tuning.DATA_CENTRE_CAPABILITIES
    float64_slowdown = (
        measured_float64_slowdown if is_data_centre else tuning.OTHER_FLOAT64_SLOWDOWN
    )
    float32_operation = tuning.GPU_FLOAT32_OPERATION_SECONDS * slowdown
    return Speeds(
        call=tuning.GPU_CALL_SECONDS,
        operation={4: float32_operation, 8: float32_operation * float64_slowdown},
        element=tuning.GPU_ELEMENT_SECONDS * slowdown,
        sort=tuning.GPU_SORT_SECONDS * slowdown,
        node=tuning.GPU_NODE_SECONDS * slowdown,
        stencil=(
            tuning.GPU_STENCIL_1D_SECONDS * slowdown,
            tuning.GPU_STENCIL_2D_SECONDS * slowdown,
            tuning.GPU_STENCIL_3D_SECONDS * slowdown,
        ),
        tap=tuning.GPU_TAP_SECONDS * slowdown * float64_slowdown / measured_float64_slowdown,
        task=tuning.GPU_TASK_SECONDS,
    )
