"""The CuPy backend: chooses each launch's program and shape."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import cupy
import numpy as np

from fastkde._backends.gpu import programs, tensor
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.protocol import (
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
)
from fastkde._backends.splines import STENCIL, filter_outputs
from fastkde._margins.backends import GPU_TILE
from fastkde._model.logsum import LogSum
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array, Namespace

_OLDEST_FOR_TENSOR_CORES = 80  # compute capability, times ten
_MOST_BLOCKS_ALONG_Y = 65535

# The rows of each partial sum that a launch writes
_OFFSET = 0
_TOTAL = 1
_FIRST_MOMENT = 2


class CupyBackend:
    """A `Backend` for one GPU."""

    name = "cupy"
    xp: Namespace = cupy
    workers = 1
    block_bytes = tuning.GPU_BLOCK_BYTES

    def __init__(self, device: int) -> None:
        self.device = device
        self._multiprocessors, self._capability = _properties(device)
        self.speeds = _speeds(self._multiprocessors, self._capability)

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Stays one task ahead of the device: it is kept busy, and Ctrl-C waits for little."""
        previous_done = None
        for task in tasks:
            yield function(task)
            if previous_done is not None:
                previous_done.synchronize()
            if len(tasks) > 1:
                previous_done = cupy.cuda.get_current_stream().record()

    def free_bytes(self) -> float:
        pool = cupy.get_default_memory_pool()
        unallocated, _total = cupy.cuda.Device(self.device).mem_info
        free = unallocated + pool.free_bytes()
        if pool.get_limit():
            free = min(free, pool.get_limit() - pool.used_bytes())
        return float(free)

    def dot_products(self, d: int, dtype: np.dtype[np.floating]) -> tuple[Distance, ...]:
        if d <= tuning.GPU_MOST_AXES_FOR_DIFFERENCES:
            return ()
        has_tensor_cores = self._capability >= _OLDEST_FOR_TENSOR_CORES
        if has_tensor_cores and dtype == np.float32 and d <= tuning.MOST_TENSOR_AXES:
            return ("tensor", "expanded")
        return ("expanded",)

    def group(self, loop: PairLoopSpec) -> int:
        return programs.pairs_shape(loop, pruned=True, few_points=False).points_per_warp

    def arranged(self, sources: Sources) -> Sources:
        return tensor.packed_samples(sources) if sources.loop.distance == "tensor" else sources

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        if sources.loop.distance == "tensor":
            out = self._on_tensor_cores(sources, targets, span)
        else:
            out = self._on_cores(sources, targets, span, pruning)

        if sources.loop.derivatives:
            scale = out[:, _OFFSET, None] * math.log(2)
            sums = _merged(LogSum(scale, out[:, _FIRST_MOMENT:]))
            return LogSum(sums.scale.T, sums.total.T)
        return _merged(LogSum(out[:, _OFFSET] * math.log(2), out[:, _TOTAL]))

    def _splits(self, blocks: int, tiles: int, numbers_per_split: int) -> int:
        """Among how many blocks to divide the samples, so that every multiprocessor has work."""
        wanted = math.ceil(tuning.BLOCKS_PER_MULTIPROCESSOR * self._multiprocessors / blocks)
        worthwhile = tiles // tuning.FEWEST_TILES_PER_SPLIT
        affordable = tuning.MOST_PARTIAL_SUMS // numbers_per_split
        return max(min(wanted, worthwhile, affordable, _MOST_BLOCKS_ALONG_Y), 1)

    def _on_cores(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> Array:
        """(partial sums, rows, points)."""
        m = len(targets.coordinates)
        rows = _FIRST_MOMENT + len(sources.moments)
        pruned = pruning is not None
        few_points = m < tuning.FEW_POINTS and not pruned
        excluding = len(targets.leave_out) > 0
        shape = programs.pairs_shape(sources.loop, pruned, few_points)
        blocks = math.ceil(m / (tuning.THREADS // programs.WARP * shape.points_per_warp))
        tiles = (span.stop - span.start) // (GPU_TILE * shape.slices)
        splits = 1 if pruned else self._splits(blocks, tiles, shape.slices * rows * m)
        out = cupy.empty((splits * shape.slices, rows, m))
        launch(
            programs.pairs(sources.loop, pruned=pruned, excluding=excluding, few_points=few_points),
            "sum_pairs",
            (blocks, splits),
            coordinates=sources.coordinates,
            weights=sources.weights,
            weight_stride=1 if len(sources.weights) > 1 else 0,
            inverse_scales=sources.inverse_scales,
            matrix=sources.matrix,
            polynomials=sources.polynomials,
            start=span.start,
            stop=span.stop,
            columns=targets.coordinates.T.copy(),
            m=m,
            leave_out=targets.leave_out,
            log2_atol=targets.log2_atol,
            nodes=pruning.nodes if pruning else None,
            first_leaf=len(pruning.nodes) // 2 if pruning else 0,
            leaf_size=pruning.leaf if pruning else 0,
            rtol=pruning.rtol if pruning else 0.0,
            out=out,
        )
        return out

    def _on_tensor_cores(self, sources: Sources, targets: Targets, span: slice) -> Array:
        """(partial sums, rows, points)."""
        m = len(targets.coordinates)
        rows = _FIRST_MOMENT
        shape = programs.tensor_shape(sources.loop.d)
        start_tile = span.start // shape.tile  # spans start on a tile
        stop_tile = math.ceil(span.stop / shape.tile)
        blocks = math.ceil(m / shape.points_per_block)
        splits = self._splits(blocks, stop_tile - start_tile, programs.THREADS_PER_POINT * rows * m)
        out = cupy.empty((splits * programs.THREADS_PER_POINT, rows, m))
        point_values, point_residuals = tensor.packed_points(targets.coordinates)
        launch(
            programs.tensor(sources.loop, excluding=len(targets.leave_out) > 0),
            "sum_tensor",
            (blocks, splits),
            samples=sources.coordinates,
            weights=sources.weights,
            start_tile=start_tile,
            stop_tile=stop_tile,
            point_values=point_values,
            point_residuals=point_residuals,
            m=m,
            leave_out=targets.leave_out,
            out=out,
        )
        return out

    def spread(self, rows: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        if weights is None:
            weights = cupy.ones(1)
        outside = cupy.zeros(1)
        launch(
            programs.lattice(lattice.ndim),
            "spread",
            _grid(len(rows) * STENCIL),
            samples=rows,
            count=len(rows),
            weights=weights,
            weight_stride=1 if len(weights) > 1 else 0,
            frame=_packed(frame, lattice),
            lattice=lattice,
            outside=outside,
        )
        return float(outside[0])

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        outputs = filter_outputs(lattice.shape[axis], coarsen)
        shape = list(lattice.shape)
        shape[axis] = outputs.length
        result = cupy.empty(shape)
        launch(
            programs.lattice(lattice.ndim),
            "filter",
            _grid(result.size),
            source=lattice,
            length=lattice.shape[axis],
            inner=math.prod(shape[axis + 1 :]),
            taps=cupy.asarray(taps),
            radius=len(taps) // 2,
            first=outputs.first,
            step=outputs.step,
            outputs=outputs.length,
            size=result.size,
            target=result,
        )
        return result

    def gather(
        self, rows: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        launch(
            programs.lattice(rows.shape[1]),
            "gather",
            _grid(len(rows) * STENCIL),
            points=rows,
            count=len(rows),
            frame=_packed(field.frame, field.values),
            lattice=field.values,
            bounds=field.bounds,
            rtol=rtol,
            atol=atol,
            atol_stride=1 if len(atol) == len(rows) else 0,
            values=values,
            certified=certified,
        )


def _merged(partial_sums: LogSum) -> LogSum:
    """Along the first axis."""
    return partial_sums[0] if len(partial_sums.total) == 1 else partial_sums.merged()


def _grid(threads: int) -> tuple[int]:
    return (math.ceil(threads / tuning.THREADS),)


def _packed(frame: Frame, lattice: Array) -> Array:
    """As lattice.cu reads it, in one upload."""
    return cupy.asarray(np.vstack([frame.origin, frame.matrix, frame.shift, lattice.shape]))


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
