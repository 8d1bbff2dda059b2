"""Sums of offsets and of their products over one block of samples, in array code.

On the host, products come in pieces too small to wake BLAS's threads, as in products.py.
"""

import math

import numpy as np

from fastkde._model.coordinates import Coordinates, OffsetSums, empty_columns
from fastkde._tuning import passes as tuning
from fastkde._tuning.model import MOST_QUIET_AXES, TILE_AXES
from fastkde._util.arrays import Array, namespace, slices, to_host


def offset_sums(
    samples: Coordinates,
    origin: Array,
    weights: Array | None = None,
    units: Array | None = None,
    diagonal: bool = False,
) -> OffsetSums:
    """With `units`, each axis's offsets are divided by its unit.

    With `diagonal`, the products are only the (d,) squares.
    """
    n, d = samples.table.shape
    on_host = samples.xp is np
    is_one_product = not on_host or n * d < tuning.SMALL_GRAM_NUMBERS or d > MOST_QUIET_AXES
    is_short = d <= tuning.MOST_DOT_PRODUCT_AXES and n <= tuning.LONGEST_DOT_PRODUCT
    if not diagonal and (is_one_product or is_short):
        columns, offsets = _weighted_offsets(samples, origin, weights, units)
        gram = columns @ columns.T if is_one_product else np.vecdot(columns[:, None], columns)
        return OffsetSums(origin, offsets, to_host(gram))

    offsets = np.zeros(d)
    products = _Squares(d) if diagonal else _Gram(d)
    for chunk in slices(n, products.chunk_rows if on_host else n):
        their_weights = None if weights is None else weights[chunk]
        columns, their_offsets = _weighted_offsets(samples[chunk], origin, their_weights, units)
        offsets += their_offsets
        products.add(columns)
    return OffsetSums(origin, offsets, products.total())


def _weighted_offsets(
    samples: Coordinates, origin: Array, weights: Array | None, units: Array | None
) -> tuple[Array, Array]:
    """The (d, n) offsets times the roots of their weights, and their weighted sum on the host."""
    xp = samples.xp
    columns = samples.columns_from(origin)
    if units is not None:
        columns /= xp.asarray(units)[:, None]
    root_weights = None if weights is None else xp.sqrt(weights)
    if root_weights is not None:
        columns *= root_weights
    return columns, _along_samples(columns, root_weights)


def _along_samples(columns: Array, factors: Array | None) -> Array:
    """`columns @ factors`, on the host. None stands for ones."""
    xp = namespace(columns)
    if xp is np:
        return (columns if factors is None else columns * factors).sum(axis=1)
    # CuPy's own reductions to so few numbers would leave most of the device idle.
    return to_host(columns @ (xp.ones(columns.shape[1]) if factors is None else factors))


class _Squares:
    """Adds up the diagonal of `columns @ columns.T`. It overwrites the columns."""

    def __init__(self, d: int) -> None:
        self.chunk_rows = math.ceil(tuning.MOST_NUMBERS_PER_TASK / d)
        self._squares = np.zeros(d)

    def add(self, columns: Array) -> None:
        columns *= columns
        self._squares += _along_samples(columns, None)

    def total(self) -> Array:
        return self._squares


class _Gram:
    """Adds up `columns @ columns.T` on the host, in square tiles on and below the diagonal."""

    def __init__(self, d: int) -> None:
        self._d = d
        self._count = math.ceil(d / TILE_AXES)
        self._side = math.ceil(d / self._count)
        self._tiles = np.zeros((self._count, self._count, self._side, self._side))
        runs = max(tuning.MOST_NUMBERS_PER_TASK / d / tuning.ROWS_PER_RUN, tuning.FEWEST_RUNS)
        self.chunk_rows = math.ceil(runs) * tuning.ROWS_PER_RUN

    def add(self, columns: Array) -> None:
        runs = self._runs(columns)
        if self._d <= tuning.MOST_DOT_PRODUCT_AXES:
            self._tiles += np.vecdot(runs[:, :, None], runs[:, None]).sum(axis=3)
            return
        stack = runs.transpose(2, 0, 1, 3)
        for row in range(self._count):
            so_far = slice(row + 1)
            self._tiles[row, so_far] += (stack[:, row, None] @ stack[:, so_far].mT).sum(axis=0)

    def _runs(self, columns: Array) -> Array:
        """(tiles, axes in each, runs, samples in each), filled out with zeros."""
        d, n = columns.shape
        shape = (self._count * self._side, math.ceil(n / tuning.ROWS_PER_RUN) * tuning.ROWS_PER_RUN)
        padded = columns
        if shape != (d, n):
            padded = empty_columns(np, *shape)
            padded[:d, :n] = columns
            padded[d:] = 0
            padded[:, n:] = 0
        return padded.reshape(self._count, self._side, -1, tuning.ROWS_PER_RUN)

    def total(self) -> Array:
        tiles = self._tiles
        for row in range(1, self._count):
            tiles[:row, row] = tiles[row, :row].mT
        size = self._count * self._side
        return tiles.swapaxes(1, 2).reshape(size, size)[: self._d, : self._d]
