"""Cuts Dask's arrays and data frames into delayed blocks of whole rows."""

from typing import Any

import dask
import dask.array as da


def is_frame(collection: Any) -> bool:
    """Whether it is a Dask data frame or series."""
    return dask.is_dask_collection(collection) and not isinstance(collection, da.Array)


def with_whole_rows(array: Any) -> Any:
    if max(array.numblocks[1:], default=1) == 1:
        return array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def row_blocks(collection: Any) -> list[Any]:
    """In as few blocks as Dask sees fit: it may read several files as one."""
    if is_frame(collection):
        return list(collection.to_delayed())
    return list(with_whole_rows(collection).to_delayed().ravel())


def optimised(frame: Any) -> Any:
    """With its partitions as they are. Dask would fuse small reads, by a rule that depends on the columns read."""
    with dask.config.set({"optimization.tune.active": False}):
        faster = frame.optimize()
    return faster if faster.npartitions == frame.npartitions else frame


def own_partitions(collection: Any) -> list[Any]:
    """One block for each partition that the caller sees."""
    if is_frame(collection):
        return list(optimised(collection).to_delayed(optimize_graph=False))
    return row_blocks(collection)
