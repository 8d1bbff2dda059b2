"""Cuts Dask's arrays and data frames into blocks: delayed runs of whole rows, not yet parsed."""

from typing import Any

import dask
import dask.array as da
from dask.delayed import Delayed

from fastkde.dask._internals import optimised


def is_frame(collection: Any) -> bool:
    """Whether it is a Dask data frame or series."""
    return dask.is_dask_collection(collection) and not isinstance(collection, da.Array)


def held(value: Any) -> Delayed:
    """A value in memory, which the graph holds once however many tasks use it."""
    return dask.delayed(value, traverse=False)


def with_whole_rows(array: da.Array) -> da.Array:
    """The array, chunked along its first axis alone."""
    if all(count == 1 for count in array.numblocks[1:]):
        return array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def count_partitions(collection: Any) -> int:
    """Into how many runs of rows the caller has cut it."""
    if is_frame(collection):
        return collection.npartitions
    return collection.numblocks[0]


def fused_blocks(value: Any) -> list[Delayed]:
    """As few blocks as Dask sees fit: it may read several files as one."""
    if not dask.is_dask_collection(value):
        return [held(value)]
    if is_frame(value):
        return list(value.to_delayed())
    return list(with_whole_rows(value).to_delayed().ravel())


def partition_blocks(value: Any) -> list[Delayed]:
    """One block for each partition that the caller sees."""
    if is_frame(value):
        return list(optimised(value).to_delayed(optimize_graph=False))
    return fused_blocks(value)
