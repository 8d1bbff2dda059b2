"""`TreeLoops.sort_segments` in array code, as it must also work where Numba does not."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.tree_loops import index_mask, sorting_keys, strided
from fastkde._model.coordinates import take_columns
from fastkde._tuning import tree as tuning
from fastkde._util.arrays import Array, slices

_PROBES = np.arange(tuning.AXIS_PROBES)


class _Cuts(NamedTuple):
    """How some segments are sorted. Both are (segments, 1)."""

    axes: Array
    centres: Array  # subtracting them keeps the bits that tell a far cluster's members apart


def sort_segments(cpu: Cpu, columns: Array, sizes: list[int]) -> Array:
    """The tasks do not depend on the thread count, so neither does the result."""
    n = columns.shape[1]
    order = _identity(cpu, n)
    task_rows = min(max(n // tuning.ORDERING_TASKS, tuning.FEWEST_TASK_ROWS), tuning.MOST_TASK_ROWS)

    def in_tasks(rounds: list[int]) -> None:
        rows = rounds[0] * max(task_rows // rounds[0], 1)
        blocks = [order[block] for block in slices(n, rows)]
        list(cpu.map(functools.partial(_sort_block, columns, rounds), blocks))

    for number, size in enumerate(sizes):
        if size > tuning.MOST_ROWS_FOR_ONE_CORE:
            _sort_long_segments(cpu, columns, order, size)
        elif size > task_rows:
            in_tasks([size])
        else:  # the rounds that remain stay within a task's rows
            in_tasks(sizes[number:])
            break
    return order


def _identity(cpu: Cpu, n: int) -> Array:
    order = np.empty(n, np.int64)

    def fill(rows: slice) -> None:
        order[rows] = np.arange(rows.start, rows.stop)

    list(cpu.map(fill, list(slices(n, tuning.MOST_ROWS_FOR_ONE_CORE))))
    return order


def _sort_block(columns: Array, sizes: list[int], members: Array) -> None:
    """Reorders `members`, which are whole segments of the first size, unless they end the order."""
    own_columns = take_columns(columns, members)  # these stay in the cache
    order = np.arange(len(members))
    for size in sizes:
        for segments in _segments(order, size):
            keys = _keys(own_columns, segments, _cuts(own_columns, segments))
            keys.sort(axis=1)
            np.bitwise_and(keys, index_mask(len(order)), out=segments)
    members[:] = members.take(order)


def _sort_long_segments(cpu: Cpu, columns: Array, order: Array, size: int) -> None:
    """One round, as a quicksort whose halves are tasks. Meanwhile `order` holds the keys."""
    segments = [order[segment] for segment in slices(len(order), size)]
    stretches = []
    for segment in segments:
        cuts = _cuts(columns, segment[None])
        stretches += [(segment[rows], cuts) for rows in slices(len(segment), tuning.MOST_TASK_ROWS)]

    def make_keys(stretch: tuple[Array, _Cuts]) -> None:
        members, cuts = stretch
        members[:] = _keys(columns, members[None], cuts)[0]

    def finish(keys: Array) -> None:
        keys.sort()
        keys &= index_mask(len(order))

    list(cpu.map(make_keys, stretches))
    pieces = segments
    for _ in range(math.ceil(math.log2(len(segments[0]) / tuning.MOST_TASK_ROWS))):
        pieces = list(itertools.chain.from_iterable(cpu.map(_halves, pieces)))
    list(cpu.map(finish, pieces))


def _halves(keys: Array) -> list[Array]:
    """The lesser and the greater keys, or all of them if they are few enough for one task."""
    if len(keys) <= tuning.MOST_TASK_ROWS:
        return [keys]
    middle = len(keys) // 2
    keys.partition(middle)
    return [keys[:middle], keys[middle:]]


def _segments(order: Array, size: int) -> list[Array]:
    """Views with a segment in each row: one of the whole segments, and one of any short one."""
    in_whole_segments = len(order) // size * size
    tables = [order[:in_whole_segments].reshape(-1, size), order[None, in_whole_segments:]]
    return [table for table in tables if table.size]


def _cuts(columns: Array, segments: Array) -> _Cuts:
    count, length = segments.shape
    probed = segments.take(length * _PROBES // tuning.AXIS_PROBES, axis=1)
    probes = take_columns(columns, probed.ravel()).reshape(-1, count, tuning.AXIS_PROBES)
    centres = probes[:, :, tuning.AXIS_PROBES // 2].copy()
    probes -= centres[:, :, None]
    totals = np.einsum("asp->sa", probes)
    spreads = np.einsum("asp,asp->sa", probes, probes) - totals * totals / tuning.AXIS_PROBES
    axes = spreads.argmax(axis=1)
    return _Cuts(axes[:, None], centres[axes, np.arange(count), None])


def _keys(columns: Array, segments: Array, cuts: _Cuts) -> Array:
    table = strided(columns)
    row_starts = segments if table.row_stride == 1 else segments * table.row_stride
    values = table.memory.take(row_starts + cuts.axes * table.axis_stride)
    values -= cuts.centres
    return sorting_keys(values, segments, index_mask(columns.shape[1]))
