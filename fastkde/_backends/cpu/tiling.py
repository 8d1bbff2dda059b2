"""The two passes of a counting sort, which orders samples or points by the tiles of a lattice."""

import math
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends.cpu.compiler import compiled
from fastkde._backends.cpu.lanes import floor, fma, full, minimum, store, where
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.stencils import (
    MEMBERS,
    constants_for,
    copy_coordinates,
    empty_places,
    position_along,
    table_of,
)
from fastkde._backends.lattice_loops import Frame
from fastkde._tuning import lattice as tuning
from fastkde._tuning.backends import LATTICE_BATCH as _BATCH
from fastkde._util.arrays import Array

# The columns of `TileGrid.axes`
_CELLS = 0  # how many lie inside the lattice
_INVERSE_SIDE = 1
_PAIR_STRIDE = 2  # what a tile's number gains from each pair of tiles before it
_ODD_STRIDE = 3  # and from being the second of its pair


class TileGrid(NamedTuple):
    """How the tiles are numbered. A tile's colour says along which axes it is an odd one."""

    axes: Array
    tile_count: int
    colours: int
    sides: Array  # of a tile, in cells
    tiles_along: list[int]  # each axis

    @classmethod
    def of(cls, shape: tuple[int, ...], stencil: int, coloured: bool) -> Self:
        # No side is under a stencil's length, so a stencil reaches no further than the next tile.
        sides = np.maximum(tuning.TILE_SIDES[len(shape) - 1], stencil)
        while math.prod(_tiles_along(shape, sides)) > tuning.MOST_TILES:
            sides = 2 * sides
        tiles = _tiles_along(shape, sides)
        count = math.prod(tiles)
        if coloured:
            pairs = [math.ceil(along / 2) for along in tiles]
            parities = [min(along, 2) for along in tiles]
            colours = math.prod(parities)
            pair_strides = _strides(pairs)
            odd_strides = _strides(parities) * math.prod(pairs)
        else:
            colours = 1
            odd_strides = _strides(tiles)
            pair_strides = 2 * odd_strides
        cells = np.array(shape) - (stencil - 1)
        axes = np.column_stack([cells, 1 / sides, pair_strides, odd_strides])
        return cls(axes=axes, tile_count=count, colours=colours, sides=sides, tiles_along=tiles)

    def first_cells(self, numbers: Array) -> Array:
        """A row for each of some tiles: its lower corner."""
        places = np.indices(self.tiles_along).reshape(len(self.tiles_along), -1).T
        pairs, is_odd = np.divmod(places, 2)
        all_numbers = pairs * self.axes[:, _PAIR_STRIDE] + is_odd * self.axes[:, _ODD_STRIDE]
        by_number = np.empty_like(places)
        by_number[all_numbers.sum(axis=1).astype(np.int64)] = places
        return by_number[numbers] * self.sides


def _tiles_along(shape: tuple[int, ...], sides: Array) -> list[int]:
    """For each axis: one, or whole pairs."""
    return [
        1 if length <= side else 2 * math.ceil(length / side / 2)
        for length, side in zip(shape, sides.tolist(), strict=True)
    ]


def _strides(lengths: list[int]) -> Array:
    return np.array([math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))])


def find_tiles(
    rows: Array, frame: Frame, shape: tuple[int, ...], grid: TileGrid, keys: Array, counts: Array
) -> None:
    """Sets each row's key to its tile's number, or to one past the last, and counts the keys."""
    run = compiled(key_rows, constants_for(len(shape)))
    run(rows, table_of(frame, shape), grid.axes, empty_places(), np.empty(_BATCH), keys, counts)


def place_in_order(
    rows: Array, keys: Array, first: int, starts: Array, sorted_rows: Array, order: Array
) -> None:
    """Writes the rows, and their indices from `first` on, each key's from its start.

    It uses up `starts`. Either target may be empty, and is then left out.
    """
    run = compiled(place_rows, constants_for(rows.shape[1]))
    run(rows, keys, first, starts, sorted_rows, order)


def key_rows(
    c: Value,
    rows: Array,
    frame: Array,
    axes: Array,
    places: Array,
    numbers: Array,
    keys: Array,
    counts: Array,
) -> None:
    outside = len(counts) - 1.0
    for start in range(0, len(rows), _BATCH):
        size = min(_BATCH, len(rows) - start)
        copy_coordinates(c, rows[start : start + size], places)
        for i in range(0, size, MEMBERS):
            number = full(c.members, 0.0)
            for axis in range(c.d):
                position = position_along(c, frame, places, axis, i)
                tile = floor(position * axes[axis, _INVERSE_SIDE])
                pair = floor(tile * 0.5)
                number = fma(pair, axes[axis, _PAIR_STRIDE], number)
                number = fma(tile - pair * 2.0, axes[axis, _ODD_STRIDE], number)
                inside = (position >= 0.0) & (position < axes[axis, _CELLS])
                number = where(inside, number, np.inf)
            store(numbers, i, 0, minimum(number, outside))
        for i in range(size):
            key = np.uint64(int(numbers[i]))
            keys[np.uint64(start + i)] = key
            counts[key] += 1


def place_rows(
    c: Value, rows: Array, keys: Array, first: int, starts: Array, sorted_rows: Array, order: Array
) -> None:
    for i in range(len(keys)):
        key = keys[i]
        place = np.uint64(starts[key])
        starts[key] += 1
        if len(order):
            order[place] = first + i
        if len(sorted_rows):
            for axis in range(c.d):
                sorted_rows[place, axis] = rows[i, axis]
