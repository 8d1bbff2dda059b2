"""Direct sums on a GPU: chooses each launch's program and shape."""

import math
from dataclasses import replace

import cupy
import numpy as np

from fastkde._backends.gpu import finishing, library, pair_programs, programs, tensor
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.pair_loops import (
    FIRST_MOMENT_ROW,
    Distance,
    PairLoopSpec,
    Pruning,
    Sources,
    Targets,
)
from fastkde._backends.rounding import RoundingBound
from fastkde._margins.backends import GPU_TILE
from fastkde._model.logsum import LogSum
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array

_OLDEST_FOR_TENSOR_CORES = 80  # compute capability, times ten
_MOST_BLOCKS_ALONG_Y = 65535


class GpuPairLoops(Gpu):
    def dot_products(
        self, d: int, dtype: np.dtype[np.floating], gradient: bool, values: bool = False
    ) -> tuple[Distance, ...]:
        most_for_differences = tuning.GPU_MOST_AXES_FOR_DIFFERENCES
        if gradient:
            most_for_differences = tuning.GPU_MOST_AXES_FOR_GRADIENTS_BY_DIFFERENCES
        if d <= most_for_differences:
            return ()
        found: list[Distance] = []
        fits_tensor_cores = dtype == np.float32 and d <= tuning.MOST_TENSOR_AXES
        has_tensor_cores = self.capability >= _OLDEST_FOR_TENSOR_CORES
        if fits_tensor_cores and has_tensor_cores and not (gradient or values):
            found.append("tensor")
        holds_points = d <= tuning.MOST_HELD_COLUMNS
        if not holds_points:
            found.append("library")
        if holds_points or not gradient:  # slow if it does not, but it rounds less than the library
            found.append("expanded")
        return tuple(found)

    def group(self, loop: PairLoopSpec) -> int:
        if loop.distance == "library":
            return programs.WARP
        return pair_programs.pairs_shape(loop, pruned=True, few_points=False).points_per_warp

    def arranged(self, sources: Sources) -> Sources:
        if sources.loop.distance == "tensor":
            return tensor.packed_samples(sources)
        if sources.loop.distance == "library":
            return library.padded_samples(sources)
        if sources.values is None:
            return sources
        return sources._replace(values=_in_groups(sources.values))

    def far_samples(self, sources: Sources, nodes: Array, leaf: int) -> None:
        """A warp converts each tile as it reads it."""

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        if sources.loop.distance == "tensor":
            partials = self._on_tensor_cores(sources, targets, span)
        elif sources.loop.distance == "library":
            partials = library.partial_sums(sources, targets, span)
        elif sources.values is not None:
            return self._with_values(sources, sources.values, targets, span, pruning)
        else:
            partials = self._on_cores(sources, targets, span, pruning)
        return finishing.merged_sums(partials, targets)

    def inaccurate(
        self, bound: RoundingBound, points: Array, sums: LogSum | None, log_atol: float | Array
    ) -> Array:
        return finishing.inaccurate(bound, points, sums, log_atol)

    def log_sums(self, sources: Sources, points: Array, log_factor: float) -> Array | None:
        """The whole of a small job: each point's log sum plus `log_factor`, if all are usable.

        The loop is one that subtracts first, for a positive kernel. This waits for the device.
        """
        targets = Targets(
            coordinates=points, leave_out=cupy.empty(0, np.int64), log2_atol=cupy.empty(0)
        )
        partials = self._on_cores(sources, targets, slice(0, len(sources.coordinates)), None)
        return finishing.merged_logs(partials, log_factor)

    def _splits(self, blocks: int, tiles: int, numbers_per_split: int) -> int:
        """Among how many blocks to divide the samples, so that every multiprocessor has work."""
        wanted = math.ceil(tuning.BLOCKS_PER_MULTIPROCESSOR * self.multiprocessors / blocks)
        worthwhile = tiles // tuning.FEWEST_TILES_PER_SPLIT
        affordable = tuning.MOST_PARTIAL_SUMS // numbers_per_split
        return max(min(wanted, worthwhile, affordable, _MOST_BLOCKS_ALONG_Y), 1)

    def _with_values(
        self,
        sources: Sources,
        groups: Array,
        targets: Targets,
        span: slice,
        pruning: Pruning | None,
    ) -> LogSum:
        """A launch for each group of columns. They have the same terms, and so the same scales."""
        loop = replace(sources.loop, value_columns=groups.shape[2])
        found = []
        for group in groups:
            some_columns = sources._replace(loop=loop, values=group)
            partials = self._on_cores(some_columns, targets, span, pruning)
            found.append(finishing.merged_sums(partials, targets))
        first, *others = found
        if not others:
            return first
        totals = cupy.hstack([first.total, *(sums.total[:, 1:] for sums in others)])
        return LogSum(first.scale, totals[:, : sources.loop.moment_count].copy())

    def _on_cores(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> Array:
        """(partial sums, rows, points)."""
        m = len(targets.coordinates)
        rows = FIRST_MOMENT_ROW + sources.loop.moment_count
        pruned = pruning is not None
        few_points = m < tuning.FEW_POINTS and not pruned
        excluding = len(targets.leave_out) > 0
        equal_weights = len(sources.weights) == 1
        shape = pair_programs.pairs_shape(sources.loop, pruned, few_points)
        blocks = math.ceil(m / (tuning.THREADS // programs.WARP * shape.points_per_warp))
        tiles = (span.stop - span.start) // (GPU_TILE * shape.slices)
        splits = 1 if pruned else self._splits(blocks, tiles, shape.slices * rows * m)
        out = cupy.empty((splits * shape.slices, rows, m))
        points = targets.coordinates.astype(sources.loop.dtype, copy=False)
        if not pair_programs.holds_points(sources.loop):
            points = points.T.copy()
        launch(
            pair_programs.pairs(
                sources.loop,
                pruned=pruned,
                excluding=excluding,
                few_points=few_points,
                equal_weights=equal_weights,
                stored=sources.coordinates.dtype,
            ),
            "sum_pairs",
            (blocks, splits),
            coordinates=sources.coordinates,
            weights=sources.weights,
            weight_stride=0 if equal_weights else 1,
            inverse_scales=sources.inverse_scales,
            values=sources.values,
            matrix=sources.matrix,
            polynomials=sources.polynomials,
            start=span.start,
            stop=span.stop,
            point_coordinates=points,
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
        rows = FIRST_MOMENT_ROW
        shape = pair_programs.tensor_shape(sources.loop.d)
        start_tile = span.start // shape.tile  # spans start on a tile
        stop_tile = math.ceil(span.stop / shape.tile)
        blocks = math.ceil(m / shape.points_per_block)
        splits = self._splits(
            blocks, stop_tile - start_tile, pair_programs.THREADS_PER_POINT * rows * m
        )
        out = cupy.empty((splits * pair_programs.THREADS_PER_POINT, rows, m))
        point_values, point_residuals = tensor.packed_points(targets.coordinates)
        launch(
            pair_programs.tensor(sources.loop, excluding=len(targets.leave_out) > 0),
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


def _in_groups(values: Array) -> Array:
    """(groups, n, columns in each), so few that a thread's sums fit in its registers."""
    n, columns = values.shape
    groups = math.ceil(columns / tuning.MOST_HELD_VALUES)
    if groups == 1:
        return values[None]
    padded = cupy.zeros((n, groups * math.ceil(columns / groups)), values.dtype)
    padded[:, :columns] = values
    return cupy.ascontiguousarray(padded.reshape(n, groups, -1).transpose(1, 0, 2))
