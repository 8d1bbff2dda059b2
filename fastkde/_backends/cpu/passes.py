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
from fastkde._tuning.model import MOST_QUIET_AXES
from fastkde._util.arrays import Array, slices


class CpuPassLoops(Cpu):
    def in_blocks(self, function: Callable[[slice], Result], n: int, d: int) -> Iterator[Result]:
        """The result for each block of an (n, d) table's rows, in order."""
        blocks = _blocks(n, d, tuning.FEWEST_ROWS_FOR_PRODUCTS)
        if d > MOST_QUIET_AXES:  # a product of such rows starts BLAS's own threads
            return map(function, blocks)
        return self.map(function, blocks)

    def survey(self, table: Array, copy: bool, with_sums: bool, diagonal: bool) -> Coordinates:
        n, d = table.shape
        dtype = stored_dtype(table)
        is_ready = table.dtype == dtype and table.flags.c_contiguous and not copy
        stored = table if is_ready else np.empty((n, d), dtype)
        overview = np.ascontiguousarray(table[overview_rows(n, d)], np.float64)
        with_products = with_sums and not diagonal and d <= MOST_QUIET_AXES
        with_squares = with_sums and diagonal
        origin = Coordinates(overview).middle if with_products or with_squares else None
        fewest_rows = tuning.FEWEST_ROWS_FOR_PRODUCTS if with_products else tuning.FEWEST_ROWS

        def survey_block(block: slice) -> tuple[Array, OffsetSums | None]:
            if not is_ready:
                stored[block] = table[block]
            rows = Coordinates(stored[block])
            if origin is None:
                return rows.extremes, None
            return rows.extremes, offset_sums(rows, origin, diagonal=diagonal)

        candidates = []
        sums = None
        for extremes, block_sums in self.map(survey_block, _blocks(n, d, fewest_rows)):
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


def _blocks(n: int, d: int, fewest_rows: int) -> list[slice]:
    numbers = max(n * d / tuning.TASKS_PER_PASS, tuning.FEWEST_NUMBERS_PER_TASK)
    rows = max(min(numbers, tuning.MOST_NUMBERS_PER_TASK) / d, fewest_rows)
    return list(slices(n, tuning.ROWS_PER_RUN * math.ceil(rows / tuning.ROWS_PER_RUN)))
