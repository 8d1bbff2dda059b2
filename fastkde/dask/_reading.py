"""Parses and checks one block of samples or of points, on a worker."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._inputs import frames, labels, options, parsing
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, Computing, is_instance

USE_A_COLUMN = "Make the weights a column of the data frame and pass its name."


@dataclass(frozen=True)
class Partition:
    """One or more of the samples. An empty partition is None instead."""

    samples: Coordinates
    weights: Array | None  # each row's, times its count
    counts: Array | None

    @property
    def has_weight(self) -> bool:
        return self.weights is None or bool(self.weights.any())


@dataclass(frozen=True, kw_only=True)
class Reader:
    """How to take a block of the data and a block of the weights."""

    names: labels.Names
    weight_column: Hashable | None
    count_column: Hashable | None
    by_label: bool  # whether the index alone ties a weight to its row

    def read(self, block: Any, weights: Any) -> Partition | None:
        counts = None
        if self.count_column is not None:
            block, counts = split_off(block, self.count_column, "counts")
        if self.weight_column is not None:
            block, weights = split_off(block, self.weight_column, "weights")
        if weights is not None:
            _require_one_each(weights, len(block))
        if not len(block):
            return None
        if self.by_label and not block.index.is_unique:
            raise ValueError(
                "weights: cannot be aligned with the data, whose index has repeated labels. "
                f"{USE_A_COLUMN}"
            )
        parsed = parsing.as_samples(block)
        samples = self._in_declared_order(block, parsed)
        if weights is not None:
            weights = parsing.as_per_sample(weights, parsed, "weights")
        if counts is not None:
            counts = _as_counts(counts, parsed)
            weights = counts if weights is None else _times_counts(weights, counts)
        return Partition(samples, weights, counts)

    def _in_declared_order(self, block: Any, parsed: parsing.ParsedArray) -> Coordinates:
        """Dask does not check that a block has its columns in the order that the frame declares."""
        if self.names is None or parsed.names == self.names:
            return parsed.coordinates
        declared = replace(parsed, names=self.names)
        return parsing.as_points(block, declared, "data").coordinates


def read_partition(reader: Reader, block: Any, weights: Any, number: int) -> Partition | None:
    """Errors give the partition's number, as they count rows from its start."""
    try:
        with Computing(block):
            return reader.read(block, weights)
    except ValueError as error:
        raise ValueError(f"partition {number}: {error}") from None


def read_points(block: Any, template: parsing.ParsedArray) -> Coordinates:
    return parsing.as_points(block, template).coordinates


def _as_counts(given: Any, parsed: parsing.ParsedArray) -> Array:
    """One partition's may all be zero."""
    counts = parsing.as_per_sample(given, parsed, "counts")
    if counts.any():
        options.as_counts(counts, parsed)
    return counts


def _times_counts(weights: Array, counts: Array) -> Array:
    """A partition cannot rescale its weights, as the others would not know."""
    products = weights * counts
    if math.isinf(products.max()):
        raise ValueError("weights, counts: their product overflows. Scale the weights down.")
    return products


def split_off(frame: Any, column: Hashable, argument: str) -> tuple[Any, Any]:
    """The other columns of a frame in memory, and that one."""
    columns = frames.as_frame(frame, "data")
    assert columns is not None
    (values,) = columns.select([column], argument)
    others = [name for name in columns.labels if name != column]
    if is_instance(frame, "pyarrow", "Table") or is_instance(frame, "pyarrow", "RecordBatch"):
        return frame.select(others), values
    return frame[others], values


def _require_one_each(weights: Any, n: int) -> None:
    if np.ndim(weights) != 1 or len(weights) != n:
        raise ValueError(
            f"weights: expected shape ({n},), one for each sample; got {np.shape(weights)}. "
            f"{USE_A_COLUMN}"
        )
