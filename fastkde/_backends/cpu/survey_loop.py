"""`lane_survey.fill_by_arrays` in one pass. Nothing here may be reordered or fused."""

import numpy as np

from fastkde._backends.cpu.compiler import Constants, compiled
from fastkde._backends.cpu.lane_survey import GREATEST, LEAST, OFFSETS, PRODUCTS
from fastkde._backends.cpu.lowering import Value
from fastkde._util.arrays import Array


def fill_record(c: Value, rows: Array, origins: Array, offsets: Array, record: Array) -> None:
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
            record[OFFSETS, lane] += offsets[lane]
        for shift in range(len(record) - PRODUCTS):
            partners = offsets[shift:]
            products = record[PRODUCTS + shift]
            for lane in range(len(partners)):
                products[lane] += offsets[lane] * partners[lane]


_loop = compiled(fill_record, Constants())


def fill_by_loop(rows: Array, origins: Array, record: Array) -> None:
    _loop(rows, origins, np.empty(len(origins)), record)
