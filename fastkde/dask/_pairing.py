"""Keeps weights with their rows when they come as a collection of their own.

Dask optimises each collection apart, so `frame[["x"]]` and `frame.w` each get their own run of
whatever made the frame. Two runs of a shuffle, a merge or a sort put the rows in different orders.
"""

import math
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastkde._inputs import frames, parsing
from fastkde._util.arrays import is_instance
from fastkde.dask._blocks import (
    count_partitions,
    fused_blocks,
    is_frame,
    partition_blocks,
    with_whole_rows,
)
from fastkde.dask._internals import on_one_run, pending_shuffles, without_rows
from fastkde.dask._reading import USE_A_COLUMN


class PairedBlocks(NamedTuple):
    """Blocks of the data, and of the weights of the same rows."""

    data: list[Delayed]
    weights: list[Delayed | None]
    by_label: bool = False  # whether the index alone ties a weight to its row


def paired(data: Any, weights: Any) -> PairedBlocks:
    """Either may be a Dask collection or in memory.

    Raises:
        ValueError: If the two can be matched neither by position nor by index.
    """
    if is_frame(weights) and weights.ndim != 1:
        raise ValueError(
            "weights: expected one for each sample, got a data frame. Pass one of its columns."
        )
    if is_frame(data) and is_instance(weights, "pandas", "Series"):
        return _frame_and_series(data, _as_dask_series(weights))
    if is_frame(data) and is_frame(weights):
        return _frame_and_series(data, weights)
    if is_frame(weights) and frames.row_index(data) is not None:
        return _pandas_and_series(data, weights)
    return _by_position(data, weights)


def _as_dask_series(series: Any) -> Any:
    import dask.dataframe as dd  # it needs pandas, which those who pass arrays may lack

    return dd.from_pandas(series, npartitions=1, sort=False)


def _frame_and_series(data: Any, weights: Any) -> PairedBlocks:
    """Partition by partition if they are cut and ordered alike; else by their index."""
    data, weights = on_one_run(data, weights)
    same_order = pending_shuffles(data) == pending_shuffles(weights)
    if same_order and _are_cut_alike(data, weights):
        return PairedBlocks(partition_blocks(data), partition_blocks(weights))

    if not same_order:
        _require_lasting_index(data)
        _require_lasting_index(weights)
    count = data.npartitions
    return PairedBlocks(
        _dealt_by_index(data, count), _dealt_by_index(weights, count), by_label=True
    )


def _pandas_and_series(data: Any, weights: Any) -> PairedBlocks:
    """Data in memory are one block, so the weights are gathered into one too."""
    _require_lasting_index(weights)
    return PairedBlocks(
        partition_blocks(data),
        partition_blocks(_in_one_partition(weights)),
        by_label=bool(pending_shuffles(weights)),
    )


def _are_cut_alike(first: Any, second: Any) -> bool:
    if first.known_divisions and second.known_divisions:
        return first.divisions == second.divisions
    return first.npartitions == second.npartitions


def _dealt_by_index(frame: Any, count: int) -> list[Delayed]:
    """In `count` blocks, with each row in the one that its label's hash picks."""
    if frame.ndim == 2:
        return partition_blocks(frame.shuffle(on_index=True, npartitions=count))
    # Workers cannot shuffle a series.
    blocks = _dealt_by_index(frame.to_frame("values"), count)
    return [block["values"] for block in blocks]


def _require_lasting_index(frame: Any) -> None:
    """Refuse an index that a merge or `reset_index` may have made by numbering the rows anew.

    With several partitions that shows as repeated labels, which are refused as they are read.
    """
    is_unnamed = without_rows(frame).index.name is None
    if frame.npartitions == 1 and is_unnamed and pending_shuffles(frame):
        raise ValueError(
            "weights: cannot be aligned with the data, as an unnamed index after a shuffle, merge "
            f"or sort may number the rows differently on each run. {USE_A_COLUMN}"
        )


def _by_position(data: Any, weights: Any) -> PairedBlocks:
    if pending_shuffles(data) != pending_shuffles(weights):
        raise ValueError(
            "weights: cannot be paired with the data by position, as a shuffle, merge or sort "
            f"gives its rows a new order on each run. {USE_A_COLUMN} "
            "Or persist the frame before taking arrays from it."
        )
    if not dask.is_dask_collection(data) or count_partitions(data) == 1:
        weights = _in_one_partition(weights)
    elif isinstance(data, da.Array) and not is_frame(weights):
        weights = _chunked_like(weights, data)

    pairs = _blocks_side_by_side(data, weights)
    if len(pairs.weights) != len(pairs.data):
        raise ValueError(
            f"weights: has {len(pairs.weights)} partitions and the data have {len(pairs.data)}. "
            f"{USE_A_COLUMN} Or partition them alike."
        )
    return pairs


def _blocks_side_by_side(data: Any, weights: Any) -> PairedBlocks:
    if isinstance(data, da.Array) and isinstance(weights, da.Array):
        # Together, so that a task which both need runs once.
        data, weights = dask.optimize(with_whole_rows(data), weights)
        return PairedBlocks(
            list(data.to_delayed(optimize_graph=False).ravel()),
            list(weights.to_delayed(optimize_graph=False).ravel()),
        )
    pairs = PairedBlocks(partition_blocks(data), partition_blocks(weights))
    both_are_lazy = dask.is_dask_collection(data) and dask.is_dask_collection(weights)
    if both_are_lazy and len(pairs.weights) != len(pairs.data):
        # An array taken from a frame has the partitions of its fused reads.
        return PairedBlocks(fused_blocks(data), fused_blocks(weights))
    return pairs


def _in_one_partition(weights: Any) -> Any:
    if is_frame(weights):
        return weights.repartition(npartitions=1)
    if isinstance(weights, da.Array) and weights.npartitions > 1:
        return weights.rechunk(-1)
    return weights


def _chunked_like(weights: Any, data: da.Array) -> da.Array:
    """The weights in the chunks of the data's rows; as they are, if either length is unknown."""
    if not isinstance(weights, da.Array):
        weights = da.from_array(parsing.numeric(weights, "weights"), chunks=-1)
    n = data.shape[0]
    if math.isnan(n) or np.isnan(weights.shape).any():
        return weights
    if weights.shape != (n,):
        raise ValueError(
            f"weights: expected shape ({n},), one for each sample; got {weights.shape}."
        )
    return weights.rechunk(data.chunks[:1])
