"""Cuts arrays and data frames, whether Dask's or in memory, into delayed blocks of whole rows."""

import copy
import math
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastkde import inputs
from fastkde.dask import tasks
from fastkde.rows import Rows

_FAN_IN = 4


def is_frame(collection: Any) -> bool:
    return dask.is_dask_collection(collection) and not isinstance(collection, da.Array)


def template(data: Any) -> inputs.Table:
    """One sample of zeros with the data's columns and dtype."""
    if is_frame(data):
        return inputs.as_samples(data._meta.reindex([0], fill_value=0))
    if isinstance(data, da.Array):
        return inputs.as_samples(np.zeros((1, *data.shape[1:]) if data.ndim else (), data.dtype))
    table = inputs.as_samples(data)
    return replace(table, rows=Rows(np.zeros((1, table.rows.d))))


def row_blocks(collection: Any) -> list[Any]:
    """Delayed pieces of whole rows. What is in memory is copied, as its owner may change it before the job runs."""
    if isinstance(collection, da.Array):
        split = max(collection.numblocks[1:], default=1) > 1
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1)) if split else collection
        return list(whole_rows.to_delayed().ravel())
    if is_frame(collection):
        return list(collection.to_delayed())
    return [dask.delayed(copy.deepcopy(collection), traverse=False)]


def sample_partitions(data: Any, weights: Any) -> list[Any]:
    blocks = row_blocks(data)
    if weights is not None and len(blocks) == 1 and dask.is_dask_collection(weights):
        weights = weights.rechunk(-1) if isinstance(weights, da.Array) else weights.repartition(npartitions=1)
    elif weights is not None and not is_frame(weights) and len(blocks) > 1:
        known = isinstance(data, da.Array) and not math.isnan(len_of := data.shape[0])
        if known and np.shape(weights) != (len_of,):
            raise ValueError(f"weights: expected shape ({len_of},), one for each sample; got {np.shape(weights)}.")
        if known:
            weights = da.asarray(weights if dask.is_dask_collection(weights) else np.array(weights)).rechunk(
                data.chunks[:1]
            )
    weight_blocks = [None] * len(blocks) if weights is None else row_blocks(weights)
    if len(weight_blocks) != len(blocks):
        raise ValueError(
            f"weights: has {len(weight_blocks)} partitions and the data have {len(blocks)}. Partition them alike, "
            "or make the weights a column of the data frame and pass its name."
        )
    return [
        dask.delayed(tasks.checked)(*pair, number)
        for number, pair in enumerate(zip(blocks, weight_blocks, strict=True))
    ]


def point_partitions(
    points: Any, samples: inputs.Table
) -> tuple[list[tuple[Any, float]], tuple[Any, ...], inputs.Table]:
    """Each chunk with its length, the result's shape, and an example that has passed the checks."""
    if is_frame(points):
        return (
            [(block, math.nan) for block in row_blocks(points)],
            (math.nan,),
            inputs.as_points(points._meta, samples),
        )
    if not isinstance(points, da.Array):
        table = inputs.as_points(points, samples)
        return [(row_blocks(points)[0], len(table.rows))], table.shape, table
    if (shape := inputs.shape_of_values(points.shape, samples.rows.d)) is None:
        raise inputs.shape_mismatch("points", points.shape, samples.rows.d)
    flat = points if len(shape) == 1 else points.reshape(-1, samples.rows.d)
    example = inputs.as_points(np.empty((0, samples.rows.d), points.dtype), samples)
    return list(zip(row_blocks(flat), flat.chunks[0], strict=True)), shape, example


def tree_sum(parts: list[Any]) -> Any:
    while len(parts) > 1:
        parts = [dask.delayed(tasks.total)(*parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    return parts[0]
