"""Finds rows of numbers in a table, by their exact values."""

import numpy as np

from fastkde._util.arrays import Array

NOT_FOUND = -1
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_HALF_OF_THE_BITS = np.uint64(32)


class RowLookup:
    """Sorting the rows' hashes is many times quicker than sorting the rows."""

    def __init__(self, table: Array) -> None:
        self._table = table
        hashes = _hashes(table)
        self._order = hashes.argsort()
        self._hashes = hashes[self._order]

    def find(self, rows: Array) -> Array:
        """For each, the place of an equal row in the table, or `NOT_FOUND`."""
        hashes = _hashes(rows)
        in_order = hashes.argsort()  # a search for sorted keys stays in the cache
        places = np.empty(len(rows), np.intp)
        places[in_order] = self._hashes.searchsorted(hashes[in_order])
        candidates = self._order[places.clip(0, len(self._order) - 1)]
        are_equal = (self._table[candidates] == rows).all(axis=1)
        return np.where(are_equal, candidates, NOT_FOUND)


def _hashes(table: Array) -> Array:
    hashes = np.zeros(len(table), np.uint64)
    for column in table.T:
        hashes ^= (column + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
        hashes ^= hashes >> _HALF_OF_THE_BITS
        hashes *= _ODD_MULTIPLIER
    return hashes
