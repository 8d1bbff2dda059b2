"""Sums of offsets and of their products over one block of samples, in array code."""

import itertools
import math

import numpy as np

from fastkde._model.coordinates import Coordinates, OffsetSums
from fastkde._tuning import passes as tuning
from fastkde._tuning.model import THREADED_AXES
from fastkde._util.arrays import Array, slices, to_host


def offset_sums(
    samples: Coordinates, origin: Array, weights: Array | None = None, units: Array | None = None
) -> OffsetSums:
    """With `units`, each axis's offsets are divided by its unit."""
    xp = samples.xp
    columns = samples.columns_from(origin)
    if units is not None:
        columns /= xp.asarray(units)[:, None]
    root_weights = None if weights is None else xp.sqrt(weights)
    if root_weights is not None:
        columns *= root_weights

    if xp is np:
        weighted = columns if root_weights is None else columns * root_weights
        return OffsetSums(origin, weighted.sum(axis=1), _gram(columns))
    # CuPy's own reductions to so few numbers would leave most of the device idle.
    if root_weights is None:
        root_weights = xp.ones(len(samples))
    return OffsetSums(origin, to_host(columns @ root_weights), to_host(columns @ columns.T))


def _gram(columns: Array) -> Array:
    """`columns @ columns.T`, in pieces too small to wake BLAS's threads.

    Once woken, those would spin on the cores that the kernel sums need next.
    """
    d, n = columns.shape
    if n * d < tuning.SMALL_GRAM_NUMBERS or d >= THREADED_AXES:
        return columns @ columns.T
    if d <= tuning.MOST_DOT_PRODUCT_AXES and n <= tuning.LONGEST_DOT_PRODUCT:
        return np.vecdot(columns[:, None], columns)
    whole_runs = n // tuning.ROWS_PER_RUN
    end = whole_runs * tuning.ROWS_PER_RUN
    gram = _gram_of_runs(columns[:, :end].reshape(d, whole_runs, tuning.ROWS_PER_RUN))
    if end < n:
        gram += _gram_of_runs(columns[:, None, end:])
    return gram


def _gram_of_runs(runs: Array) -> Array:
    """For columns that are cut into (d, count, length) runs."""
    d = len(runs)
    if d <= tuning.MOST_DOT_PRODUCT_AXES:
        return np.vecdot(runs[:, None], runs).sum(axis=2)

    gram = np.empty((d, d))
    stack = runs.swapaxes(0, 1)
    tiles_per_side = math.ceil(d / tuning.MOST_TILE_AXES)
    side = math.ceil(d / tiles_per_side)
    for first, second in itertools.combinations_with_replacement(slices(d, side), 2):
        tile = (stack[:, first] @ stack[:, second].swapaxes(1, 2)).sum(axis=0)
        gram[first, second] = tile
        gram[second, first] = tile.T
    return gram
