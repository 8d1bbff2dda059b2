"""`lane_survey.fill_by_arrays` in one pass. Nothing here may be reordered or fused."""

import functools
from collections.abc import Callable

import numpy as np

from fastkde._backends.cpu.compiler import Constants, compiled
from fastkde._backends.cpu.lane_survey import GREATEST, LEAST, OFFSETS, PRODUCTS
from fastkde._backends.cpu.lowering import Value
from fastkde._util.arrays import Array


def fill_record(
    c: Value,
    rows: Array,
    origins: Array,
    weights: Array,
    offsets: Array,
    scratch: Array,
    record: Array,
) -> None:
    """`weights` is None unless `c.weighted_axes` gives the table's number of axes."""
    weighted = scratch if c.weighted_axes else offsets
    lanes = len(origins)
    least = record[LEAST]
    greatest = record[GREATEST]
    for lane in range(lanes):
        least[lane] = np.inf
        greatest[lane] = -np.inf
    for field in range(OFFSETS, len(record)):
        for lane in range(lanes):
            record[field, lane] = 0.0

    for row in range(len(rows)):
        for lane in range(lanes):
            x = rows[row, lane]
            is_missing = x != x
            least[lane] = x if (x < least[lane]) | is_missing else least[lane]
            greatest[lane] = x if (x > greatest[lane]) | is_missing else greatest[lane]
        if len(record) == OFFSETS:
            continue
        for lane in range(lanes):
            offsets[lane] = rows[row, lane] - origins[lane]
        if c.weighted_axes:
            for member in range(weights.shape[1]):
                for axis in range(c.weighted_axes):
                    lane = member * c.weighted_axes + axis
                    weighted[lane] = offsets[lane] * weights[row, member]
        for lane in range(lanes):
            record[OFFSETS, lane] += weighted[lane]
        for shift in range(len(record) - PRODUCTS):
            partners = offsets[shift:]
            products = record[PRODUCTS + shift]
            for lane in range(len(partners)):
                products[lane] += weighted[lane] * partners[lane]


@functools.cache
def _loop(weighted_axes: int) -> Callable[..., None]:
    return compiled(fill_record, Constants(weighted_axes=weighted_axes))


def fill_by_loop(rows: Array, origins: Array, record: Array, weights: Array | None = None) -> None:
    lanes = len(origins)
    run = _loop(0 if weights is None else lanes // weights.shape[1])
    run(rows, origins, weights, np.empty(lanes), np.empty(lanes), record)
