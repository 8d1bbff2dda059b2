"""The passes on the host, as tasks of a few long calls.

Building an estimate never loads Numba, and H has the same bits whichever backend takes the sums.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.cpu.lane_survey import LaneSurvey, joined_rows
from fastkde._backends.protocol import Result
from fastkde._model.coordinates import Coordinates, OffsetSums, Survey, overview_rows, stored_dtype
from fastkde._model.logsum import LogSum
from fastkde._model.scatter import offset_sums
from fastkde._tuning import passes as tuning
from fastkde._tuning.model import MOST_QUIET_AXES
from fastkde._util.arrays import Array, slices

_Read: TypeAlias = Callable[[slice], Array]  # gives a block of rows, once they are stored


class _Findings(NamedTuple):
    """A survey's, for some of the rows."""

    extremes: Array
    sums: OffsetSums | None

    @classmethod
    def of(
        cls, table: Array, origin: Array | None, diagonal: bool, weights: Array | None = None
    ) -> "_Findings":
        rows = Coordinates(table)
        sums = None if origin is None else offset_sums(rows, origin, weights, diagonal=diagonal)
        return cls(rows.extremes, sums)

    def plus(self, other: "_Findings") -> "_Findings":
        extremes = np.minimum(self.extremes, other.extremes)
        extremes[1] = np.maximum(self.extremes[1], other.extremes[1])
        if self.sums is None or other.sums is None:
            return _Findings(extremes, None)
        return _Findings(extremes, self.sums.plus(other.sums))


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
        flags = table.flags
        is_ready = table.dtype == dtype and flags.c_contiguous and flags.aligned and not copy
        stored = table if is_ready else np.empty((n, d), dtype)
        overview = np.ascontiguousarray(_rows_at(table, overview_rows(n, d)), np.float64)
        has_sums = with_sums and (diagonal or d <= MOST_QUIET_AXES)
        origin = Coordinates(overview).middle if has_sums else None

        def read(block: slice) -> Array:
            if not is_ready:
                _copy(table[block], stored[block])
            return stored[block]

        if d <= tuning.MOST_AXES_IN_LANES:
            findings = self._in_lanes(read, n, d, origin)
        else:
            findings = self._in_rows(read, n, d, origin, diagonal)
        extremes, sums = functools.reduce(_Findings.plus, findings)
        if sums is not None and diagonal:
            sums = sums._replace(products=sums.squares)
        return Coordinates(stored, survey=Survey(extremes, overview, sums))

    def weighted_sums(self, table: Array, weights: Array, origin: Array) -> OffsetSums:
        """For a stored table of few axes."""
        n, d = table.shape
        findings = self._in_lanes(table.__getitem__, n, d, origin, weights)
        _, sums = functools.reduce(_Findings.plus, findings)
        assert sums is not None
        return sums

    def _in_lanes(
        self, read: _Read, n: int, d: int, origin: Array | None, weights: Array | None = None
    ) -> Iterator[_Findings]:
        multiple = joined_rows(d)
        end = n // multiple * multiple
        blocks = _blocks(end, d, multiple, multiple)
        lanes = LaneSurvey(d, origin, len(blocks))

        def weights_of(block: slice) -> Array | None:
            return None if weights is None else weights[block]

        def survey_block(number: int) -> _Findings | None:
            """The first task also takes the rows that fill no long one."""
            lanes.fill(number, read(blocks[number]), weights_of(blocks[number]))
            if number > 0 or end == n:
                return None
            rest = slice(end, n)
            return _Findings.of(read(rest), origin, diagonal=False, weights=weights_of(rest))

        of_the_rest, *_ = self.map(survey_block, range(len(blocks)))
        yield _Findings(lanes.extremes(), None if origin is None else lanes.sums())
        if of_the_rest is not None:
            yield of_the_rest

    def _in_rows(
        self, read: _Read, n: int, d: int, origin: Array | None, diagonal: bool
    ) -> Iterator[_Findings]:
        def survey_block(block: slice) -> _Findings:
            return _Findings.of(read(block), origin, diagonal)

        has_products = origin is not None and not diagonal
        fewest_rows = tuning.FEWEST_ROWS_FOR_PRODUCTS if has_products else tuning.FEWEST_ROWS
        return self.map(survey_block, _blocks(n, d, fewest_rows))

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


def _copy(rows: Array, target: Array) -> None:
    """NumPy copies along the target's rows, which is slow for short ones that it cannot join."""
    d = rows.shape[1]
    are_joined = rows.strides[0] == d * rows.strides[1]
    if are_joined or d > tuning.MOST_AXES_COPIED_BY_COLUMN:
        target[:] = rows
        return
    for axis in range(d):
        target[:, axis] = rows[:, axis]


def _rows_at(table: Array, index: Array) -> Array:
    # `take` is the quicker, but would first copy all of a table that lies in another order.
    return (
        table.take(index, axis=0)
        if table.flags.c_contiguous and table.flags.aligned
        else table[index]
    )


def _blocks(n: int, d: int, fewest_rows: int, multiple: int = tuning.ROWS_PER_RUN) -> list[slice]:
    """All but the last have a `multiple` of rows."""
    numbers = max(n * d / tuning.TASKS_PER_PASS, tuning.FEWEST_NUMBERS_PER_TASK)
    rows = max(min(numbers, tuning.MOST_NUMBERS_PER_TASK) / d, fewest_rows)
    return list(slices(n, multiple * math.ceil(rows / multiple)))
