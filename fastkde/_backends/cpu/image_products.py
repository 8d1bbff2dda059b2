"""The loop behind `fastkde._methods.image_products`: a pair at a time, samples in the lanes."""

import functools

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, compiled, inline
from fastkde._backends.cpu.lanes import dot_rows, fma, full, load, minimum, sqrt, sum_lanes, where
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.wall_loops import ProductLoop, SampleTiles
from fastkde._tuning import walls as tuning
from fastkde._util.arrays import Array

_ROWS = tuning.WIDE_ROWS if WIDE else tuning.NARROW_ROWS


def image_products(loop: ProductLoop, tiles: SampleTiles, pairs: Array) -> Array:
    sums = np.empty(len(pairs))
    compiled(sum_products, _constants(loop))(tiles, pairs, sums)
    return sums


@functools.cache
def _constants(loop: ProductLoop) -> Constants:
    row = Lanes(numba.float64, tuning.LANES)
    profile = loop.profile
    assert profile.power is not None
    return Constants(
        row=row,
        block=row.like(rows=_ROWS),
        width=tuning.LANES,
        rows=_ROWS,
        tile=tuning.TILE,
        tiles_per_group=tuning.TILES_PER_GROUP,
        d=loop.d,
        diagonal=loop.diagonal,
        squared=profile.squared,
        power=int(profile.power),
        rooted=profile.rooted,
        polynomial=profile.polynomial,
    )


def sum_products(c: Value, tiles: SampleTiles, pairs: Array, sums: Array) -> None:
    for i in range(len(pairs)):
        pair = pairs[i]
        total = full(c.row, 0.0)
        for group in range(len(tiles.group_boxes)):
            if not _holds_both(c, tiles.group_boxes, group, pair):
                continue
            start = group * c.tiles_per_group
            for tile in range(start, min(start + c.tiles_per_group, len(tiles.samples))):
                if not _holds_both(c, tiles.tile_boxes, tile, pair):
                    continue
                samples = tiles.samples[tile]
                for first in range(0, c.tile, c.rows * c.width):
                    products = load(c.block, samples, (c.d + 1) * c.tile + first, c.width)
                    products *= _terms(c, tiles.whitening, samples, first, pair[0])
                    total += dot_rows(products, _terms(c, tiles.whitening, samples, first, pair[1]))
        sums[i] = sum_lanes(total)


@inline
def _holds_both(c: Value, boxes: Array, box: int, pair: Array) -> bool:
    holds = True
    for axis in range(c.d):
        for point in range(2):
            place = pair[point, 0, axis] + pair[point, 1, axis]
            holds &= (boxes[box, 0, axis] <= place) & (place <= boxes[box, 1, axis])
    return holds


@inline
def _terms(c: Value, whitening: Array, samples: Array, first: int, point: Array) -> Value:
    v = full(c.block, 0.0)
    for axis in range(c.d):
        u = full(c.block, 0.0)
        for other in range(axis if c.diagonal else 0, axis + 1):
            coordinates = load(c.block, samples, other * c.tile + first, c.width)
            u = fma(coordinates - point[0, other] - point[1, other], whitening[axis, other], u)
        v = fma(u, u, v)
    v = minimum(v * load(c.block, samples, c.d * c.tile + first, c.width), 1.0)
    if not c.squared:
        v = sqrt(v)

    terms = full(c.block, c.polynomial[-1])
    for degree in range(len(c.polynomial) - 2, -1, -1):
        terms = fma(terms, v, c.polynomial[degree])
    for _ in range(c.power):
        terms *= 1.0 - v
    if c.rooted:
        terms *= sqrt(1.0 - v)
    return where(v < 1.0, terms, 0.0)
