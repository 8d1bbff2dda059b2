"""Whitening, ordering and boxing on a GPU."""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import tree_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.gpu.programs import WARP, Program
from fastkde._backends.tree_loops import Leaves, NodeRule, Whitener, index_mask, strided
from fastkde._model.coordinates import Coordinates
from fastkde._tuning import tree as tuning
from fastkde._tuning.backends import THREADS
from fastkde._util.arrays import Array

_FLOAT64 = np.dtype(np.float64)


class GpuTreeLoops(Gpu):
    def whitener(self, origin: Array, matrix: Array) -> Whitener | None:
        is_full = matrix.ndim == 2
        if is_full and len(origin) > tuning.MOST_AXES_WITHOUT_BLAS:
            return None
        frame = cupy.asarray(np.concatenate([origin, matrix.T.ravel()]))
        uploaded = cupy.cuda.get_current_stream().record()

        def whiten(coordinates: Coordinates, unit: float, limit: float, out: Array) -> None:
            if not out.size:
                return
            # The upload may be on another thread's stream. The device waits, but not the host.
            cupy.cuda.get_current_stream().wait_event(uploaded)
            target = strided(out)
            table = cupy.ascontiguousarray(coordinates.table)
            is_single = table.dtype == np.float32
            launch(
                tree_programs.tree(out.dtype),
                "whiten",
                _grid(out.size),
                values=None if is_single else table,
                singles=table if is_single else None,
                residuals=_contiguous(coordinates.residual),
                count=len(coordinates),
                d=coordinates.d,
                frame=frame,
                is_full=is_full,
                unit=unit,
                limit=limit,
                axes=len(out),
                axis_stride=target.axis_stride,
                row_stride=target.row_stride,
                out=target.memory,
            )

        return whiten

    def sort_segments(self, columns: Array, sizes: list[int]) -> Array:
        """A round of long segments is one sort of all the keys. One launch does all the rest."""
        program = tree_programs.tree(_FLOAT64)
        d, n = columns.shape
        table = strided(columns)
        rows = {
            "columns": table.memory,
            "axis_stride": table.axis_stride,
            "row_stride": table.row_stride,
            "d": d,
            "count": n,
            "index_mask": index_mask(n),
        }
        short_sizes = [size for size in sizes if tuning.SHARED_KEYS % size == 0]

        keys = None
        for size in sizes[: len(sizes) - len(short_sizes)]:
            previous = keys
            keys = cupy.empty(n, np.int64)
            segments = math.ceil(n / size)
            blocks_per_segment = math.ceil(min(size, n) / tuning.KEYS_PER_BLOCK)
            launch(
                program,
                "make_keys",
                (segments * blocks_per_segment,),
                **rows,
                previous=previous,
                size=size,
                blocks_per_segment=blocks_per_segment,
                segment_bits=(segments - 1).bit_length(),
                keys=keys,
            )
            keys.sort()

        order = cupy.empty(n, np.int64)
        grid = (math.ceil(n / tuning.SHARED_KEYS),)
        size_bits = sum(short_sizes)  # as they are distinct powers of two
        launch(program, "finish_order", grid, **rows, previous=keys, sizes=size_bits, order=order)
        return order

    def nodes(self, leaves: Leaves, rule: NodeRule) -> Array:
        program = tree_programs.tree(rule.dtype)
        summaries = _summaries(program, leaves)
        nodes = cupy.empty(summaries.shape, rule.dtype)
        launch(
            program,
            "describe_nodes",
            _grid(len(nodes)),
            summaries=summaries,
            count=len(nodes),
            d=len(leaves.columns),
            farthest=leaves.farthest,
            slack=rule.slack,
            unit=rule.unit,
            limit=rule.limit,
            rate=rule.rate,
            power=rule.power,
            has_peak=rule.log_peak is not None,
            log_peak=rule.log_peak or 0.0,
            nodes=nodes,
        )
        return nodes


def _summaries(program: Program, leaves: Leaves) -> Array:
    """Of every node, as tree.cu lays them out."""
    d, n = leaves.columns.shape
    table = strided(leaves.columns)
    width = 1 << (math.ceil(n / leaves.size) - 1).bit_length()  # the nodes in a level
    summaries = cupy.empty((2 * width, 2 * d + 2))
    launch(
        program,
        "summarise_leaves",
        _grid(width * WARP),
        columns=table.memory,
        axis_stride=table.axis_stride,
        row_stride=table.row_stride,
        d=d,
        count=n,
        farthest=leaves.farthest,
        order=leaves.order,
        log_weights=_contiguous(leaves.log_weights),
        local_scales=_contiguous(leaves.local_scales),
        size=leaves.size,
        width=width,
        summaries=summaries,
    )
    while width > 1:
        span = min(width, 2**tuning.LEVELS_PER_LAUNCH)
        grid = (width // span,)
        launch(program, "climb", grid, d=d, width=width, span=span, summaries=summaries)
        width //= span
    return summaries


def _contiguous(array: Array | None) -> Array | None:
    return None if array is None else cupy.ascontiguousarray(array, _FLOAT64)


def _grid(threads: int) -> tuple[int]:
    return (math.ceil(threads / THREADS),)
