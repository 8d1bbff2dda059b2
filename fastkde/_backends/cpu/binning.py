"""The loop behind `fastkde._methods.grid.bins`: adds the powers of each sample's place in its bin."""

import functools

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import (
    Lanes,
    Value,
    column,
    floor,
    fma,
    full,
    load,
    scatter_add,
    store,
    where,
)
from fastkde._backends.protocol import POWERS, Bins
from fastkde._util.arrays import Array

_BATCH = 64
_BITS = np.array([[(power >> bit) % 2 for power in range(POWERS)] for bit in range(3)], float)


@functools.cache
def _constants(parts: int, weighted: bool) -> Constants:
    row = Lanes(numba.float64, POWERS)
    return Constants(parts=parts, weighted=weighted, row=row, block=row.like(rows=POWERS))


@inline
def _place(c: Value, bins: Value, x: Value, places: Value, at: int) -> None:
    """Fills rows 0 to 2 with t, t^2 and t^4, and row 3 with the bin's flat index. The last bin takes the rest."""
    origin, scale, cells, starts, stretches = bins
    position = (x - origin) * scale
    cell = floor(position)
    fraction, index, start, stretch = (
        position - cell,
        cell * c.parts,
        full(c.row, 0.0),
        full(c.row, stretches[0]),
    )
    for part in range(1, c.parts):
        later = fraction >= starts[part]
        index += where(later, 1.0, full(c.row, 0.0))
        start, stretch = where(later, starts[part], start), where(later, stretches[part], stretch)
    t = fma(fraction - start, stretch, -1.0)
    for row in range(3):
        store(places, row * _BATCH + at, 0, t)
        t *= t
    inside = (position >= 0.0) & (position < cells)
    store(places, 3 * _BATCH + at, 0, where(inside, index, cells * c.parts) * POWERS)


def add_powers(
    c: Value, values: Array, weights: Array, bins: Value, places: Array, moments: Array
) -> None:
    for first in range(0, len(values), _BATCH):
        batch, shares = values[first:], weights[first:]
        if len(batch) < _BATCH:
            places[4:] = np.nan  # which falls in no cell
            for i in range(len(batch)):
                places[4, i], places[5, i] = batch[i], shares[i]
            batch, shares = places[4], places[5]
        for i in range(0, _BATCH, POWERS):
            _place(c, bins, load(c.row, batch, i, 0), places, i)
        for i in range(0, _BATCH, POWERS):
            powers = column(c.block, shares, i, 1) if c.weighted else full(c.block, 1.0)
            for bit in range(3):
                wanted = load(c.row, _BITS, bit * POWERS, 0)
                powers *= fma(column(c.block, places, bit * _BATCH + i, 1), wanted, 1.0 - wanted)
            scatter_add(moments, places, 3 * _BATCH + i, powers)


def bin_moments(values: Array, weights: Array | None, bins: Bins) -> Array:
    moments = aligned((bins.cells * len(bins.starts) + 1) * POWERS, np.float64)
    loop, places = (
        compiled(add_powers, _constants(len(bins.starts), weights is not None)),
        aligned(6 * _BATCH, float),
    )
    loop(
        values,
        values if weights is None else weights,
        tuple(bins),
        places.reshape(6, _BATCH),
        moments,
    )
    return moments.reshape(-1, POWERS)[:-1]
