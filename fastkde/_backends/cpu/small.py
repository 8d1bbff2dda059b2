"""The whole of a small job in one call. Here the samples are in the lanes, so one point keeps them all busy."""

import functools
import math
from collections.abc import Callable

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, entry_point
from fastkde._backends.cpu.lanes import Value, count, floor, full, load, max_lanes, sum_lanes
from fastkde._backends.cpu.pairs import constants
from fastkde._backends.cpu.terms import HEADROOM, block_terms, exp2
from fastkde._backends.protocol import SMALL_GROUP, PairLoopSpec
from fastkde._util.arrays import Array

# (groups, matrix, log_factor, points, out) -> whether all is well
SmallSum = Callable[[Array, Array, float, Array, Array], bool]


def log_sums(
    c: Value, groups: Array, matrix: Array, log_factor: float, points: Array, out: Array
) -> bool:
    """Each group holds its samples' coordinates, axis by axis, then their log2 weights."""
    d, usable = c.d or len(matrix), True
    sources = (
        points,
        out,
        out,
        matrix,
        matrix,
        matrix,
    )  # the kernel is symmetric, so the roles may be swapped
    for i in range(out.size):
        offset, total = c.no_offset, full(c.row, 0.0)
        for g in range(len(groups)):
            v, _ = block_terms(c, sources, groups[g], out, i)
            exponent = load(c.row, groups[g], d * c.width, 0) - v
            if count(exponent - offset > HEADROOM):
                raised = max_lanes(floor(exponent))
                total, offset = total * exp2(c, full(c.row, offset - raised)), raised
            total += exp2(c, exponent - offset)
        out[i] = math.log(sum_lanes(total)) + offset * math.log(2) + log_factor
        usable &= out[i] > -1e300
    return usable


@functools.cache
def small_sum(loop: PairLoopSpec) -> SmallSum:
    """Checks no types, which would take longer than the sum: all arrays must be C-contiguous float64."""
    row = constants(loop, pruned=False).values["row"]
    assert row.width == SMALL_GROUP
    c = Constants(
        **constants(loop, pruned=False).values
        | {"block": row, "rows": 1, "d": loop.d if loop.d <= 4 else 0}
    )
    flat, table = (numba.typeof(np.empty((1,) * ndim)) for ndim in (1, 2))
    return entry_point(log_sums, c, (table, table, numba.float64, flat, flat))
