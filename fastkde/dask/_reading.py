"""Parses and checks one block of samples or of points, on a worker."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._inputs import labels, parsing
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, Computing, is_instance

USE_A_COLUMN = "Make the weights a column of the data frame and pass its name."


@dataclass(frozen=True)
class Partition:
    """One or more of the samples. An empty partition is None instead."""

    samples: Coordinates
    weights: Array | None

    @property
    def has_weight(self) -> bool:
        return self.weights is None or bool(self.weights.any())


@dataclass(frozen=True, kw_only=True)
class Reader:
    """How to take a block of the data and a block of the weights."""

    names: labels.Names
    weight_column: Hashable | None
    by_label: bool  # whether the index alone ties a weight to its row

    def read(self, block: Any, weights: Any) -> Partition | None:
        if self.weight_column is not None:
            block, weights = split_off_weights(block, self.weight_column)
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
        return Partition(samples, weights)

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


def split_off_weights(frame: Any, weight_column: Hashable) -> tuple[Any, Any]:
    """The other columns of a frame in memory, and that one."""
    columns = labels.as_frame(frame, "data")
    assert columns is not None
    (weights,) = columns.select([weight_column], "weights")
    others = [name for name in columns.labels if name != weight_column]
    if is_instance(frame, "pyarrow", "Table") or is_instance(frame, "pyarrow", "RecordBatch"):
        return frame.select(others), weights
    return frame[others], weights


def _require_one_each(weights: Any, n: int) -> None:
    if np.ndim(weights) != 1 or len(weights) != n:
        raise ValueError(
            f"weights: expected shape ({n},), one for each sample; got {np.shape(weights)}. "
            f"{USE_A_COLUMN}"
        )
