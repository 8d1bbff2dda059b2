"""The CuPy backend: chooses each launch's program and shape."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import cupy
import numpy as np

from fastkde._backends.gpu import programs, tensor
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.gpu.programs import THREADS
from fastkde._backends.protocol import (
    STENCIL,
    Distance,
    Field,
    Frame,
    PairLoopSpec,
    Pruning,
    Result,
    Sources,
    Speeds,
    Targets,
    Task,
    coarse_length,
)
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, Namespace

_FEW_POINTS = 48  # below this, a warp takes one point and divides the samples
_MOST_PARTIAL_SUMS = 2**23


class CupyBackend:
    name = "cupy"
    xp: Namespace = cupy
    workers = 1
    block_bytes = 2**27

    def __init__(self, device: int) -> None:
        self.device = device
        self._processors, self._capability = _properties(device)
        # Data-centre chips run float64 at half the speed of float32; all others at 1/32 or less.
        slowdown = 2.6 if self._capability in (60, 70, 80, 90, 100) else 64
        size = 132 / self._processors  # the figures below are scaled from bare loops on an H100
        self.speeds = Speeds(
            call=1e-4,
            operation={4: 1.7e-14 * size, 8: 1.7e-14 * size * slowdown},
            element=8e-12 * size,
            sort=4e-10 * size,
            node=2e-12 * size,
            stencil=(3e-10 * size, 3e-10 * size, 1.2e-9 * size),
            tap=3e-13 * size * slowdown / 2.6,
            task=0.1,
        )

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Stays one task ahead of the device: enough to keep it busy, and little to wait for after Ctrl-C."""
        previous = None
        for task in tasks:
            yield function(task)
            if previous is not None:
                previous.synchronize()
            previous = cupy.cuda.get_current_stream().record() if len(tasks) > 1 else None

    def free_bytes(self) -> float:
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.Device(self.device).mem_info[0] + pool.free_bytes()
        return float(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def dot_products(self, d: int, dtype: np.dtype[np.floating]) -> tuple[Distance, ...]:
        if d <= 4:
            return ()
        usable = dtype == np.float32 and self._capability >= 80 and d <= programs.MOST_TENSOR_AXES
        return ("tensor", "expanded") if usable else ("expanded",)

    def group(self, loop: PairLoopSpec) -> int:
        return 32 * programs.points_per_thread(loop, pruned=True)

    def arranged(self, sources: Sources) -> Sources:
        return tensor.packed_samples(sources) if sources.loop.distance == "tensor" else sources

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        if sources.loop.distance == "tensor":
            out = self._on_tensor_cores(sources, targets, span)
        else:
            out = self._on_cores(sources, targets, span, pruning)
        scale, derivatives = out[:, :1] * math.log(2), bool(sources.loop.derivatives)
        partial = LogSum(scale, out[:, 2:] if derivatives else out[:, 1:2])
        sums = partial[0] if len(out) == 1 else partial.merged()
        return LogSum(sums.scale.T, sums.total.T) if derivatives else sums[0]

    def _splits(self, blocks: int, tiles: int, sums_per_split: int) -> int:
        """Over how many blocks to divide the samples, so that every multiprocessor has several waves of work."""
        wanted = math.ceil(32 * self._processors / blocks)
        return max(min(wanted, tiles // 2, _MOST_PARTIAL_SUMS // sums_per_split, 65535), 1)

    def _on_cores(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> Array:
        loop, m, rows = sources.loop, len(targets.coordinates), 2 + len(sources.moments)
        few = m < _FEW_POINTS and pruning is None
        slices = 32 if few else 1
        per_thread = 1 if few else programs.points_per_thread(loop, pruning is not None)
        blocks = math.ceil(m * slices / (THREADS * per_thread))
        splits = (
            1
            if pruning
            else self._splits(blocks, (span.stop - span.start) // (64 * slices), slices * rows * m)
        )
        nodes, leaf, rtol = pruning or (sources.matrix, 0, 0.0)
        out = cupy.empty((splits * slices, rows, m))
        launch(
            programs.pairs(loop, pruning is not None, len(targets.leave_out) > 0, few),
            "sum_pairs",
            (blocks, splits),
            *(sources.coordinates, sources.weights, len(sources.weights) > 1, sources.narrowing),
            *(sources.matrix, sources.polynomials, span.start, span.stop),
            *(targets.coordinates.T.copy(), m, targets.leave_out, targets.log2_atol),
            *(nodes, len(nodes) // 2, leaf, rtol, out),
        )
        return out

    def _on_tensor_cores(self, sources: Sources, targets: Targets, span: slice) -> Array:
        m, (_, blocks_per_warp, groups) = (
            len(targets.coordinates),
            programs.tensor_shape(sources.loop.d),
        )
        per_block = THREADS // 32 * 16 * blocks_per_warp
        first, last = (
            math.ceil(end / (8 * groups)) for end in (span.start, span.stop)
        )  # spans start on a tile
        blocks = math.ceil(m / per_block)
        splits = self._splits(blocks, last - first, 8 * m)
        out = cupy.empty((4 * splits, 2, m))
        launch(
            programs.tensor(sources.loop, len(targets.leave_out) > 0),
            "sum_tensor",
            (blocks, splits),
            *(sources.coordinates, sources.weights, first, last),
            *(*tensor.packed_points(targets.coordinates, per_block), m, targets.leave_out, out),
        )
        return out

    def spread(self, rows: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        weights, outside = cupy.ones(1) if weights is None else weights, cupy.zeros(1)
        arguments = (
            rows,
            len(rows),
            weights,
            len(weights) > 1,
            _on_device(frame, lattice),
            lattice,
            outside,
        )
        launch(programs.lattice(lattice.ndim), "spread", _grid(len(rows) * STENCIL), *arguments)
        return float(outside[0])

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        shape, length = list(lattice.shape), lattice.shape[axis]
        first, step, shape[axis] = (
            (STENCIL // 2, 2, coarse_length(length)) if coarsen else (0, 1, length)
        )
        result, inner = cupy.empty(shape), math.prod(shape[axis + 1 :])
        window = cupy.asarray(taps), len(taps) // 2, first, step
        arguments = lattice, length, inner, *window, shape[axis], result.size, result
        launch(programs.lattice(lattice.ndim), "filter", _grid(result.size), *arguments)
        return result

    def gather(
        self, rows: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        arguments = (
            rows,
            len(rows),
            _on_device(field.frame, field.values),
            field.values,
            field.bounds,
        )
        results = rtol, atol, len(atol) == len(rows), values, certified
        launch(
            programs.lattice(rows.shape[1]),
            "gather",
            _grid(len(rows) * STENCIL),
            *arguments,
            *results,
        )


def _grid(threads: int) -> tuple[int]:
    return (math.ceil(threads / THREADS),)


def _on_device(frame: Frame, lattice: Array) -> Array:
    return cupy.asarray(np.vstack([*frame, lattice.shape]))


@functools.cache
def _properties(device: int) -> tuple[int, int]:
    """The number of multiprocessors, and the compute capability times ten."""
    handle = cupy.cuda.Device(device)
    return handle.attributes["MultiProcessorCount"], int(handle.compute_capability)
