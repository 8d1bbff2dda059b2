"""The loop behind `fastkde._methods.grid.bins`: adds the powers of each place in its bin."""

import functools

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import column, floor, fma, full, load, scatter_add, store, where
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.records import POWERS, Bins
from fastkde._tuning.backends import BINNING_BATCH as _BATCH
from fastkde._util.arrays import Array

# t^p is the product of those among t, t^2 and t^4 whose bits are set in p.
_BITS = (POWERS - 1).bit_length()
_IS_SET = np.array([[(power >> bit) % 2 for power in range(POWERS)] for bit in range(_BITS)], float)

# The rows of `places`, after one for each bit. It has a column for each sample of a batch.
_BIN = _BITS  # where its moments start
_LAST_SAMPLES = _BITS + 1  # a ragged batch, padded
_LAST_WEIGHTS = _BITS + 2
_PLACE_ROWS = _BITS + 3


def bin_moments(samples: Array, weights: Array | None, bins: Bins) -> Array:
    """(bins, POWERS) weighted sums of the places' powers."""
    bins_per_cell = len(bins.starts)
    moments = aligned((bins.cells * bins_per_cell + 1) * POWERS)  # the last bin takes the rest
    places = aligned(_PLACE_ROWS * _BATCH).reshape(_PLACE_ROWS, _BATCH)
    run = compiled(add_powers, _constants(bins_per_cell, weights is not None))
    run(samples, weights, bins, places, moments)
    return moments.reshape(-1, POWERS)[:-1]


@functools.cache
def _constants(bins_per_cell: int, weighted: bool) -> Constants:
    row = Lanes(numba.float64, POWERS)
    block = row.like(rows=POWERS)
    return Constants(bins_per_cell=bins_per_cell, weighted=weighted, row=row, block=block)


def add_powers(
    c: Value, samples: Array, weights: Value, bins: Bins, places: Array, moments: Array
) -> None:
    """`weights` is None unless `c.weighted`. A block has a row for a sample, a lane for a power."""
    for first in range(0, len(samples), _BATCH):
        batch = samples[first:]
        if c.weighted:
            batch_weights = weights[first:]
        if len(batch) < _BATCH:
            places[_LAST_SAMPLES:] = np.nan  # which falls in no cell
            for i in range(len(batch)):
                places[_LAST_SAMPLES, i] = batch[i]
                if c.weighted:
                    places[_LAST_WEIGHTS, i] = batch_weights[i]
            batch = places[_LAST_SAMPLES]
            batch_weights = places[_LAST_WEIGHTS]

        for i in range(0, _BATCH, POWERS):
            _place(c, bins, load(c.row, batch, i, 0), places, i)
        for i in range(0, _BATCH, POWERS):
            powers = column(c.block, batch_weights, i, 1) if c.weighted else full(c.block, 1.0)
            for bit in range(_BITS):
                is_set = load(c.row, _IS_SET, bit * POWERS, 0)
                squared = column(c.block, places, bit * _BATCH + i, 1)
                powers *= fma(squared, is_set, 1.0 - is_set)
            scatter_add(moments, places, _BIN * _BATCH + i, powers)


@inline
def _place(c: Value, bins: Bins, samples: Value, places: Array, at: int) -> None:
    """Fills `places` from column `at` on, with the repeated squares of t and with the bin."""
    position = (samples - bins.origin) * bins.scale
    cell = floor(position)
    fraction = position - cell
    index = cell * c.bins_per_cell
    start = full(c.row, 0.0)
    stretch = full(c.row, bins.stretches[0])
    for k in range(1, c.bins_per_cell):
        is_beyond = fraction >= bins.starts[k]
        index += where(is_beyond, 1.0, full(c.row, 0.0))
        start = where(is_beyond, bins.starts[k], start)
        stretch = where(is_beyond, bins.stretches[k], stretch)

    t = fma(fraction - start, stretch, -1.0)
    for bit in range(_BITS):
        store(places, bit * _BATCH + at, 0, t)
        t *= t
    inside = (position >= 0.0) & (position < bins.cells)
    index = where(inside, index, bins.cells * c.bins_per_cell)
    store(places, _BIN * _BATCH + at, 0, index * POWERS)
