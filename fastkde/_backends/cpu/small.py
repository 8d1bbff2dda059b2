"""The whole of a small job in one call.

Here the samples are in the lanes, so that one point keeps them all busy. The kernel is symmetric,
so `block_terms` serves with the roles of samples and points swapped.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numba

from fastkde._backends.cpu.compiler import entry_point
from fastkde._backends.cpu.lanes import count, floor, full, load, max_lanes, sum_lanes
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.records import SMALL_GROUP
from fastkde._backends.cpu.terms import block_terms, exp2, term_constants
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._margins.backends import HEADROOM, LOWEST_USABLE_LOG
from fastkde._tuning.backends import MOST_COMPILED_AXES
from fastkde._util.arrays import Array

SmallSum = Callable[[Array, Array, float, Array, Array], bool]  # `log_sums`, without its `c`


class _Points(NamedTuple):
    """All that `block_terms` reads for a positive kernel with no local scales."""

    coordinates: Array
    matrix: Array


def log_sums(
    c: Value, groups: Array, matrix: Array, log_factor: float, points: Array, out: Array
) -> bool:
    """Writes each point's log sum, plus `log_factor`. Returns whether all of them are usable.

    Each group holds its samples' coordinates, axis by axis, then their log2 weights.
    """
    d = c.d or len(matrix)
    in_rows = _Points(points, matrix)
    usable = True
    for i in range(out.size):
        offset = c.no_offset
        total = full(c.row, 0.0)
        for index in range(len(groups)):
            group = groups[index]
            v, _ = block_terms(c, in_rows, group, slots=None, first=i)
            exponent = load(c.row, group, d * c.width, 0) - v
            if count(exponent - offset > HEADROOM):
                raised = max_lanes(floor(exponent))
                total *= exp2(c, full(c.row, offset - raised))
                offset = raised
            total += exp2(c, exponent - offset)
        out[i] = math.log(sum_lanes(total)) + offset * math.log(2) + log_factor
        usable &= out[i] > LOWEST_USABLE_LOG
    return usable


@functools.cache
def small_sum(loop: PairLoopSpec) -> SmallSum:
    """All arrays must be C-contiguous float64: checking that would take longer than the sum."""
    d = loop.d if loop.d <= MOST_COMPILED_AXES else 0
    constants = term_constants(loop, width=SMALL_GROUP, rows=1, d=d, pruned=False)
    flat = numba.float64[::1]
    table = numba.float64[:, ::1]
    return entry_point(log_sums, constants, (table, table, numba.float64, flat, flat))
