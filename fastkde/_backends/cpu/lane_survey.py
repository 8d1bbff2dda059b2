"""The survey of a table of few axes, whose rows are joined into long ones.

Each place in a long row is a lane, which keeps its own extremes and sums. Array code and a compiled
loop add the same numbers in the same order, so no bit depends on which of them runs.
"""

import sys
from collections.abc import Callable

import numpy as np

from fastkde._backends import cpu
from fastkde._model.coordinates import OffsetSums
from fastkde._tuning.passes import SURVEY_LANES
from fastkde._util.arrays import Array

# The rows of a record. Each has a number for each lane.
LEAST = 0
GREATEST = 1
OFFSETS = 2
PRODUCTS = 3  # and on: with the offset in the same lane, with that in the next, and so on


class LaneSurvey:
    """Threads may fill its records at once. Without an origin, it finds only the extremes."""

    def __init__(self, d: int, origin: Array | None, count: int) -> None:
        fields = OFFSETS if origin is None else PRODUCTS + d
        self._d = d
        self._origin = np.zeros(d) if origin is None else origin
        self._lane_origins = np.tile(self._origin, joined_rows(d))
        self._records = np.empty((count, fields, len(self._lane_origins)))
        self._fill = _filler()

    def fill(self, number: int, rows: Array, weights: Array | None) -> None:
        """One of the `count` records, from float64 rows that make whole long ones."""
        long_rows = rows.reshape(-1, len(self._lane_origins))
        by_long_row = None if weights is None else weights.reshape(len(long_rows), -1)
        self._fill(long_rows, self._lane_origins, self._records[number], by_long_row)

    def extremes(self) -> Array:
        least = self._by_axis(self._records[:, LEAST].min(axis=0))
        greatest = self._by_axis(self._records[:, GREATEST].max(axis=0))
        return np.array([least.min(axis=-1), greatest.max(axis=-1)])

    def sums(self) -> OffsetSums:
        offsets, *bands = self._by_axis(self._records[:, OFFSETS:].sum(axis=0)).sum(axis=-1)
        d = self._d
        products = [[bands[abs(j - k)][min(j, k)] for k in range(d)] for j in range(d)]
        return OffsetSums(self._origin, offsets, np.array(products))

    def _by_axis(self, lanes: Array) -> Array:
        """(..., lanes) as (..., d, each axis's lanes)."""
        return lanes.reshape(*lanes.shape[:-1], -1, self._d).mT.copy()


def joined_rows(d: int) -> int:
    return SURVEY_LANES // d


def _filler() -> Callable[[Array, Array, Array, Array | None], None]:
    """The compiled loop needs one pass and no GIL, but is not worth loading Numba for."""
    if "fastkde._backends.cpu.compiler" not in sys.modules or cpu.fault():
        return fill_by_arrays
    from fastkde._backends.cpu.survey_loop import fill_by_loop

    return fill_by_loop


def fill_by_arrays(
    rows: Array, origins: Array, record: Array, weights: Array | None = None
) -> None:
    """`weights` has a row for each long one, with an entry for each row that it joins."""
    rows.min(axis=0, out=record[LEAST])
    rows.max(axis=0, out=record[GREATEST])
    if len(record) == OFFSETS:
        return
    record[OFFSETS:] = 0
    offsets = rows - origins
    weighted = offsets
    if weights is not None:
        weighted = offsets * weights.repeat(len(origins) // weights.shape[1], axis=1)
    weighted.sum(axis=0, out=record[OFFSETS])
    for shift, products in enumerate(record[PRODUCTS:]):
        paired = len(origins) - shift
        (weighted[:, :paired] * offsets[:, shift:]).sum(axis=0, out=products[:paired])
