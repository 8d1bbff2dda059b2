"""The passes on the host, as tasks of a few long NumPy calls.

They need no Numba. So building an estimate never loads it, and H has the same bits whichever
backend takes the sums.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.protocol import Result
from fastkde._model.coordinates import Coordinates, OffsetSums, Survey, overview_rows, stored_dtype
from fastkde._model.logsum import LogSum
from fastkde._model.scatter import offset_sums
from fastkde._tuning import passes as tuning
from fastkde._tuning.model import FOLDED_ROWS, THREADED_AXES
from fastkde._util.arrays import Array, slices


class CpuPassLoops(Cpu):
    def in_blocks(self, function: Callable[[slice], Result], n: int, d: int) -> Iterator[Result]:
        """The result for each block of an (n, d) table's rows, in order."""
        blocks = _blocks(n, d)
        if d >= THREADED_AXES:  # a product of such rows starts BLAS's own threads
            return map(function, blocks)
        return self.map(function, blocks)

    def survey(self, table: Array, copy: bool, with_sums: bool) -> Coordinates:
        n, d = table.shape
        dtype = stored_dtype(table)
        is_ready = table.dtype == dtype and table.flags.c_contiguous and not copy
        stored = table if is_ready else np.empty((n, d), dtype)
        overview = np.ascontiguousarray(table[overview_rows(n, d)], np.float64)
        origin = Coordinates(overview).middle if with_sums and d < THREADED_AXES else None

        def survey_block(block: slice) -> tuple[Array, OffsetSums | None]:
            if not is_ready:
                stored[block] = table[block]
            rows = Coordinates(stored[block])
            return rows.extremes, None if origin is None else offset_sums(rows, origin)

        candidates = []
        sums = None
        for extremes, block_sums in self.map(survey_block, _blocks(n, d)):
            candidates.append(extremes)
            if block_sums is not None:
                sums = block_sums if sums is None else sums.plus(block_sums)
        extremes = Coordinates(np.concatenate(candidates)).extremes
        return Coordinates(stored, survey=Survey(extremes, overview, sums))

    def finish(self, sums: LogSum, logarithm: bool, out: Array, index: Array | None) -> None:
        def finish_block(block: slice) -> None:
            convert = sums[block].log if logarithm else sums[block].value
            if index is not None:
                out[index[block]] = convert()
            elif out.dtype == np.float64:
                convert(out=out[block])
            else:
                out[block] = convert()

        list(self.in_blocks(finish_block, len(sums.total), 1))


def _blocks(n: int, d: int) -> list[slice]:
    numbers = max(n * d / tuning.TASKS_PER_PASS, tuning.FEWEST_NUMBERS_PER_TASK)
    rows = max(min(numbers, tuning.MOST_NUMBERS_PER_TASK) / d, tuning.FEWEST_ROWS_PER_TASK)
    return list(slices(n, FOLDED_ROWS * math.ceil(rows / FOLDED_ROWS)))
