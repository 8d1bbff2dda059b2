"""The samples and the points, whether Dask's or in memory, as delayed partitions.

What is in memory is copied, as its owner may change it before the job runs.
"""

import copy
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastkde._inputs import frames, frameworks, parsing
from fastkde._model.coordinates import Coordinates
from fastkde.dask._blocks import fused_blocks, held, is_frame, partition_blocks
from fastkde.dask._internals import without_rows
from fastkde.dask._pairing import PairedBlocks, paired
from fastkde.dask._reading import Reader, read_partition, read_points, split_off


@dataclass(frozen=True, kw_only=True)
class LazySamples:
    partitions: list[Delayed]  # each gives a `Partition`, or None
    template: parsing.ParsedArray  # one sample of zeros, with the data's columns and dtype


@dataclass(frozen=True, kw_only=True)
class LazyPoints:
    chunks: list[Delayed]  # each gives `Coordinates`
    lengths: list[float]  # of the chunks; NaN where unknown
    shape: tuple[float, ...]  # of the result
    dtype: np.dtype[Any]


def as_lazy_samples(data: Any, weights: Any, counts: Any) -> LazySamples:
    weight_column = _named_column(data, weights, "weights")
    count_column = _named_column(data, counts, "counts")
    if counts is not None and count_column is None:
        raise ValueError(
            "counts: over Dask they must be a column of the data frame. Pass its name."
        )
    if count_column is not None and count_column == weight_column:
        raise ValueError(f"weights, counts: both name the column {counts!r}. Leave out one.")
    template = _template(data, {"weights": weight_column, "counts": count_column})

    data = _private(data, "data")
    if weights is None or weight_column is not None:
        # A column is split off in the task: two selections need not have their rows in one order.
        blocks = fused_blocks(data)
        pairs = PairedBlocks(blocks, [None] * len(blocks))
    else:
        pairs = paired(data, _private(weights, "weights"))

    reader = held(
        Reader(
            names=template.names,
            weight_column=weight_column,
            count_column=count_column,
            by_label=pairs.by_label,
        )
    )
    partitions = [
        dask.delayed(read_partition)(reader, block, block_weights, number)
        for number, (block, block_weights) in enumerate(zip(pairs.data, pairs.weights, strict=True))
    ]
    return LazySamples(partitions=partitions, template=template)


def as_lazy_points(points: Any, template: parsing.ParsedArray) -> LazyPoints:
    if is_frame(points):
        return _points_of_frame(points, template)
    if dask.is_dask_collection(points):
        return _points_of_array(points, template)
    parsed = parsing.as_points(points, template)
    return LazyPoints(
        chunks=[held(copy.deepcopy(parsed.coordinates))],
        lengths=[len(parsed.coordinates)],
        shape=parsed.shape,
        dtype=parsed.dtype,
    )


def _private(value: Any, argument: str) -> Any:
    if dask.is_dask_collection(value):
        return value
    return copy.deepcopy(frameworks.imported(value, argument))


def _named_column(data: Any, given: Any, argument: str) -> Hashable | None:
    """The column that is named, if a name is given. A tuple may be a name or the numbers."""
    if given is None:
        return None
    is_scalar = np.isscalar(given) or not hasattr(given, "__len__")
    if not (is_scalar or isinstance(given, tuple)):
        return None
    frame = frames.as_frame(without_rows(data) if is_frame(data) else data, "data")
    if frame is not None and given in list(frame.labels):
        return given
    if is_scalar:
        raise ValueError(f"{argument}: the data have no column {given!r}.")
    return None


def _template(data: Any, named_columns: dict[str, Hashable | None]) -> parsing.ParsedArray:
    stand_in = _stand_in(data)
    for argument, column in named_columns.items():
        if column is not None:
            stand_in, _ = split_off(stand_in, column, argument)
    parsed = parsing.as_table(stand_in) if is_frame(data) else parsing.as_samples(stand_in)
    origin = Coordinates(np.zeros((1, parsed.coordinates.d)))
    return replace(parsed, coordinates=origin, shape=(1,), index=None)


def _stand_in(data: Any) -> Any:
    """Data in memory that have the same columns and dtype, and take no computing."""
    if is_frame(data):
        return without_rows(data)
    if isinstance(data, da.Array):
        shape = (1, *data.shape[1:]) if data.ndim > 0 else ()
        return np.zeros(shape, data.dtype)
    return data


def _points_of_frame(frame: Any, template: parsing.ParsedArray) -> LazyPoints:
    """It keeps its partitions, so that the results can be assigned to it."""
    d = template.coordinates.d
    if frame.ndim == 1 and d > 1:
        raise ValueError(
            f"points: a series is one column, and the data have {d}. Pass a data frame."
        )
    dtype = parsing.as_points(without_rows(frame), template).dtype
    return LazyPoints(
        chunks=_chunks(frame, template),
        lengths=[math.nan] * frame.npartitions,
        shape=(math.nan,),
        dtype=dtype,
    )


def _points_of_array(array: da.Array, template: parsing.ParsedArray) -> LazyPoints:
    d = template.coordinates.d
    shape = parsing.shape_of_values(array.shape, d)
    if shape is None:
        raise parsing.shape_mismatch("points", array.shape, d)
    if len(shape) != 1:
        array = array.reshape(-1, d)
    dtype = parsing.as_points(np.empty((0, d), array.dtype), template).dtype
    return LazyPoints(
        chunks=_chunks(array, template),
        lengths=list(array.chunks[0]),
        shape=shape,
        dtype=dtype,
    )


def _chunks(points: Any, template: parsing.ParsedArray) -> list[Delayed]:
    return [dask.delayed(read_points)(block, template) for block in partition_blocks(points)]
