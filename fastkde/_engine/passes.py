"""The work on whole arrays before and after a sum. It runs where the array lies."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastkde._backends.cpu.passes import CpuPassLoops
from fastkde._backends.passes import PassLoops
from fastkde._backends.protocol import Result
from fastkde._inputs.reals import read_plainly
from fastkde._model.coordinates import Coordinates, OffsetSums
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._tuning import passes as tuning
from fastkde._util import cuda
from fastkde._util.arrays import Array, namespace, on_device, slices


class Passes:
    """The thread count changes no result."""

    def __init__(self, threads: int | None) -> None:
        self._host = CpuPassLoops(threads)

    @staticmethod
    def of(settings: Settings) -> "Passes":
        """The reference keeps to the calling thread."""
        return _on_threads(1 if settings.backend == "numpy" else settings.threads)

    def read(
        self, table: Array, copy: bool, with_sums: bool = False, diagonal: bool = False
    ) -> Coordinates:
        """A `Reader`. `with_sums` asks the survey for the sums behind the moments too.

        With `diagonal`, those behind the variances are enough.
        """
        loops = self._loops_for(table)
        if loops is None:
            return read_plainly(table, copy)
        return loops.survey(table, copy, with_sums, diagonal)

    def weighted_sums(
        self, samples: Coordinates, weights: Array, origin: Array
    ) -> OffsetSums | None:
        """`scatter.offset_sums` of a large table in one pass, or None if it has no such loop."""
        if (
            samples.xp is not np
            or samples.residual is not None
            or samples.d > tuning.MOST_AXES_IN_LANES
        ):
            return None
        return self._host.weighted_sums(samples.value, weights, origin)

    def in_blocks(self, function: Callable[[slice], Result], table: Array) -> list[Result]:
        """Array code's result for each block of an (n, d) table's rows, in order."""
        n, d = table.shape
        if namespace(table) is np:
            return list(self._host.in_blocks(function, n, d))
        return [
            function(block) for block in slices(n, math.ceil(tuning.NUMBERS_PER_DEVICE_BLOCK / d))
        ]

    def mapped(self, function: Callable[[Array], Array], values: Array) -> Array:
        """`function(values)`, for array code that works entry by entry on flat float64."""
        if _is_one_piece(values):
            return function(values)
        results = np.empty(len(values))

        def fill(block: slice) -> None:
            results[block] = function(values[block])

        self.in_blocks(fill, values[:, None])
        return results

    def total(self, function: Callable[[Array], Array], values: Array) -> float:
        """The sum of what `mapped` gives. Blocks spare it the fresh memory for all of that."""
        if _is_one_piece(values, most=tuning.MOST_NUMBERS_WITHOUT_TASKS):
            return float(function(values).sum())
        return math.fsum(
            self.in_blocks(lambda block: function(values[block]).sum(), values[:, None])
        )

    def reduced(self, reduction: Callable[[Array], Any], values: Array) -> float:
        """`reduction(values)`, for the least, the greatest or the sum of flat values."""
        if _is_one_piece(values):
            return float(reduction(values))
        partial_results = self.in_blocks(lambda block: reduction(values[block]), values[:, None])
        return float(reduction(np.array(partial_results)))

    def argmax(self, values: Array) -> int:
        if _is_one_piece(values):
            return int(values.argmax())
        best = self.in_blocks(lambda block: block.start + values[block].argmax(), values[:, None])
        return int(best[values[best].argmax()])

    def finished(
        self, sums: LogSum, dtype: np.dtype[Any], *, logarithm: bool, overwrite: bool
    ) -> Array:
        """Flat sums' values or logarithms. With `overwrite`, they may take the sums' memory."""
        totals = sums.unamended_total
        loops = self._loops_for(totals)
        in_place = overwrite and totals.flags.c_contiguous
        if loops is None:
            convert = sums.log if logarithm else sums.value
            return convert(out=totals if in_place else None).astype(dtype, copy=False)
        out = totals if in_place and dtype == np.float64 else sums.xp.empty(len(totals), dtype)
        first, amendments = sums.layers()
        loops.finish(first, logarithm, out, None)
        for index, amendment in amendments:
            loops.finish(amendment, logarithm, out, index)
        return out

    def _loops_for(self, array: Array) -> PassLoops | None:
        """None where plain array code should take the whole array."""
        if isinstance(array, np.ndarray):
            return self._host if array.size > tuning.MOST_NUMBERS_WITHOUT_TASKS else None
        if not array.size or cuda.fault():
            return None
        return _gpu_loops(cuda.cupy().cuda.Device().id)


_on_threads = functools.cache(Passes)
ON_THIS_THREAD = Passes(threads=1)


def _is_one_piece(values: Array, most: int = tuning.MOST_FLAT_NUMBERS_WITHOUT_TASKS) -> bool:
    return len(values) <= most or on_device(values)


@functools.cache
def _gpu_loops(card: int) -> PassLoops:
    from fastkde._backends.gpu.passes import GpuPassLoops

    return GpuPassLoops(card)
