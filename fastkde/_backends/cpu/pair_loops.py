"""Direct sums on the CPU. Each loop is imported when first needed, as that loads Numba."""

import math

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.pair_loops import Distance, PairLoopSpec, Pruning, Sources, Targets
from fastkde._backends.rounding import RoundingBound, squared_norms
from fastkde._model.logsum import LogSum
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array, slices

_MOST_BLOCK_ROWS = max(
    tuning.WIDE_DIFFERENCE_ROWS,
    tuning.NARROW_DIFFERENCE_ROWS,
    tuning.WIDE_DOT_PRODUCT_ROWS,
    tuning.NARROW_DOT_PRODUCT_ROWS,
)


class CpuPairLoops(Cpu):
    def dot_products(
        self, d: int, dtype: np.dtype[np.floating], gradient: bool, values: bool = False
    ) -> tuple[Distance, ...]:
        return ("expanded",) if d > tuning.CPU_MOST_AXES_FOR_DIFFERENCES else ()

    def group(self, loop: PairLoopSpec) -> int:
        group_bytes = tuning.DOT_PRODUCT_GROUP_BYTES if loop.expanded else tuning.GROUP_BYTES
        if loop.far_tiles:
            group_bytes = tuning.FAR_GROUP_BYTES
        return group_bytes // loop.dtype.itemsize

    def arranged(self, sources: Sources) -> Sources:
        """Loops read whole blocks, so a handful of samples is repeated to fill one, and masked."""
        if len(sources.coordinates) >= _MOST_BLOCK_ROWS:
            return sources

        def repeated(array: Array) -> Array:
            return np.resize(array, (_MOST_BLOCK_ROWS, *array.shape[1:]))

        return sources._replace(
            coordinates=repeated(sources.coordinates),
            weights=repeated(sources.weights),
            inverse_scales=repeated(sources.inverse_scales),
            values=None if sources.values is None else repeated(sources.values),
        )

    def far_samples(self, sources: Sources, nodes: Array, leaf: int) -> Array:
        from fastkde._backends.cpu.far_tiles import packed

        return packed(self, sources, nodes, leaf)

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        from fastkde._backends.cpu.pairs import sum_pairs

        return sum_pairs(sources, targets, span, pruning)

    def inaccurate(
        self, bound: RoundingBound, points: Array, sums: LogSum | None, log_atol: float | Array
    ) -> Array:
        def failures_in(block: slice) -> Array:
            logs = None if sums is None else sums[block].log()
            tolerance = log_atol if isinstance(log_atol, float) else log_atol[block]
            holds = bound.holds(squared_norms(points[block]), logs, tolerance)
            return np.flatnonzero(~holds) + block.start

        m, d = points.shape
        size = math.ceil(tuning.CHECKING_NUMBERS_PER_TASK / (d + tuning.CHECKING_PASSES))
        return np.concatenate(list(self.map(failures_in, list(slices(m, size)))))
