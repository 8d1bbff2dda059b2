"""The samples and the points, whether Dask's or in memory, as delayed partitions."""

import copy
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from fastkde._inputs import frameworks, labels, parsing
from fastkde._model.coordinates import Coordinates
from fastkde.dask import _blocks, _pairing, _tasks

_FAN_IN = 4


class Samples(NamedTuple):
    template: parsing.ParsedArray  # one sample of zeros, with the data's columns and dtype
    partitions: list[Any]  # each a delayed `tasks.Partition`


class Points(NamedTuple):
    chunks: list[Any]  # each delayed `Coordinates`
    lengths: list[float]  # NaN where unknown
    shape: tuple[float, ...]  # of the result
    dtype: np.dtype[Any]


def as_samples(data: Any, weights: Any) -> Samples:
    """What is in memory is copied, as its owner may change it before the job runs."""
    weight_column = _weight_column(data, weights)
    if weight_column is not None and not dask.is_dask_collection(data):
        data, weights = _tasks.split(data, weight_column)
        weight_column = None
    template = _template(data, weight_column)

    # Split inside the task: two selections from one frame need not have their rows in the same order.
    if weights is None or weight_column is not None:
        data_blocks = (
            _blocks.row_blocks(data)
            if dask.is_dask_collection(data)
            else [_held(_copied(data, "data"))]
        )
        pairs = _pairing.Pairs(data_blocks, [None] * len(data_blocks))
    else:
        pairs = _pairing.paired(_copied(data, "data"), _copied(weights, "weights"))
    reader = _held(_tasks.Reader(template.names, weight_column, pairs.by_label))
    partitions = [
        dask.delayed(_tasks.checked)(reader, block, block_weights, number)
        for number, (block, block_weights) in enumerate(zip(pairs.data, pairs.weights, strict=True))
    ]
    return Samples(template, partitions)


def _held(value: Any) -> Any:
    return dask.delayed(value, traverse=False)


def _copied(value: Any, argument: str) -> Any:
    return (
        value
        if dask.is_dask_collection(value)
        else copy.deepcopy(frameworks.imported(value, argument))
    )


def _weight_column(data: Any, weights: Any) -> Hashable | None:
    """The column that `weights` names, if it is a name."""
    if weights is None:
        return None
    is_scalar = np.isscalar(weights) or not hasattr(weights, "__len__")
    if not (is_scalar or isinstance(weights, tuple)):
        return None
    frame = labels.as_frame(data._meta if _blocks.is_frame(data) else data, "data")
    if frame is not None and weights in list(frame.labels):
        column: Hashable = weights
        return column
    if is_scalar:
        raise ValueError(f"weights: the data have no column {weights!r}.")
    return None


def _template(data: Any, weight_column: Hashable | None) -> parsing.ParsedArray:
    if _blocks.is_frame(data):
        empty = data._meta if weight_column is None else _tasks.split(data._meta, weight_column)[0]
        data = empty.reset_index(drop=True).reindex([0], fill_value=0)
    elif isinstance(data, da.Array):
        data = np.zeros((1, *data.shape[1:]) if data.ndim else (), data.dtype)
    table = parsing.as_samples(data)
    return replace(
        table, coordinates=Coordinates(np.zeros((1, table.coordinates.d))), shape=(1,), index=None
    )


def as_points(points: Any, samples: parsing.ParsedArray) -> Points:
    """A frame keeps its partitions, so that the results can be assigned to it."""
    d = samples.coordinates.d
    if not dask.is_dask_collection(points):
        table = parsing.as_points(points, samples)
        return Points(
            [_held(copy.deepcopy(table.coordinates))],
            [len(table.coordinates)],
            table.shape,
            table.dtype,
        )

    shape: tuple[float, ...] | None
    if _blocks.is_frame(points):
        if points.ndim == 1 and d > 1:
            raise ValueError(
                f"points: a series is one column, and the data have {d}. Pass a data frame."
            )
        shape = (math.nan,)
        example = points._meta
        lengths = [math.nan] * points.npartitions
    else:
        shape = parsing.shape_of_values(points.shape, d)
        if shape is None:
            raise parsing.shape_mismatch("points", points.shape, d)
        points = points if len(shape) == 1 else points.reshape(-1, d)
        example = np.empty((0, d), points.dtype)
        lengths = list(points.chunks[0])
    dtype = parsing.as_points(example, samples).dtype
    chunks = [
        dask.delayed(_tasks.point_rows)(block, samples) for block in _blocks.own_partitions(points)
    ]
    return Points(chunks, lengths, shape, dtype)


def tree_sum(parts: list[Any]) -> Any:
    while len(parts) > 1:
        parts = [
            dask.delayed(_tasks.total)(*parts[start : start + _FAN_IN])
            for start in range(0, len(parts), _FAN_IN)
        ]
    return parts[0]
