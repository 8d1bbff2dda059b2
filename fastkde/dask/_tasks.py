"""What runs on the workers. A partition with no weight gives None, which adds as zero."""

import functools
import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeGuard

import numpy as np

from fastkde._bandwidth.moments import Moments, sample_moments
from fastkde._inputs import labels, parsing
from fastkde._model.coordinates import Coordinates
from fastkde._model.logsum import LogSum
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.grids import grid_density
from fastkde._util.arrays import Array, Computing, is_instance, namespace, to_host

NO_SAMPLES = "data: is empty, or all its weights are zero. At least one sample must have weight."
WAY_OUT = "Make the weights a column of the data frame and pass its name."
Partition = tuple[Coordinates, Array | None] | None


def split(frame: Any, weight_column: Hashable) -> tuple[Any, Any]:
    """The other columns of a frame in memory, and that one."""
    columns = labels.as_frame(frame, "data")
    assert columns is not None
    kept = [name for name in columns.labels if name != weight_column]
    (weights,) = columns.select([weight_column], "weights")
    return frame.select(kept) if is_instance(frame, "pyarrow", "ParsedArray") else frame[
        kept
    ], weights


@dataclass(frozen=True)
class Reader:
    """How to take a block of the data and of the weights."""

    names: labels.Names
    weight_column: Hashable | None
    by_label: bool  # whether the index alone ties a weight to its row

    def read(self, block: Any, weights: Any) -> Partition:
        if self.weight_column is not None:
            block, weights = split(block, self.weight_column)
        if weights is not None and (np.ndim(weights) != 1 or len(weights) != len(block)):
            raise ValueError(
                f"weights: expected shape ({len(block)},), one for each sample; got {np.shape(weights)}. {WAY_OUT}"
            )
        if not len(block):
            return None
        if self.by_label and not block.index.is_unique:
            raise ValueError(
                f"weights: cannot be aligned with the data, whose index has repeated labels. {WAY_OUT}"
            )
        samples = parsing.as_samples(block)
        rows = samples.coordinates
        if (
            self.names is not None and samples.names != self.names
        ):  # as Dask does not check its frames' columns
            rows = parsing.as_points(block, replace(samples, names=self.names), "data").coordinates
        return rows, None if weights is None else parsing.as_per_sample(weights, samples, "weights")


def checked(reader: Reader, block: Any, weights: Any, number: int) -> Partition:
    try:
        with Computing(block):
            return reader.read(block, weights)
    except ValueError as error:
        raise ValueError(f"partition {number}: {error}") from None


def count(partition: Partition) -> int:
    return 0 if partition is None else len(partition[0])


def _weighty(partition: Partition) -> TypeGuard[tuple[Coordinates, Array | None]]:
    return partition is not None and (partition[1] is None or bool(partition[1].any()))


def point_rows(block: Any, samples: parsing.ParsedArray) -> Coordinates:
    return parsing.as_points(block, samples).coordinates


def total(*parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    with Computing():
        return functools.reduce(operator.add, present) if present else None


@dataclass(frozen=True)
class Summary:
    moments: Moments
    extremes: Array  # of the samples that have weight

    @classmethod
    def of(cls, partition: Partition) -> Self | None:
        if not _weighty(partition):
            return None
        rows, weights = partition
        with Computing(rows.value):
            weighty = rows if weights is None else rows[namespace(weights).flatnonzero(weights)]
            return cls(sample_moments(rows, weights), weighty.extremes)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.moments + other.moments,
            Coordinates(np.vstack([self.extremes, other.extremes])).extremes,
        )


@dataclass(frozen=True)
class WeightedDensity:
    """A density times the weight of its samples, and that weight. Both add across partitions."""

    sums: LogSum
    log_weight: float

    @classmethod
    def of(cls, density: LogSum, estimate: Estimate) -> Self:
        log_weight = math.log(estimate.total_weight) + (
            0 if estimate.weights is None else math.log(estimate.weights.max())
        )
        return cls(density.to_device(np).times_exp(log_weight), log_weight)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums, float(np.logaddexp(self.log_weight, other.log_weight))
        )


def at_points(
    recipe: Estimate, partition: Partition, points: Coordinates, dtype: np.dtype[Any] | None
) -> WeightedDensity | None:
    if not _weighty(partition):
        return None
    estimate = replace(recipe, samples=partition[0], weights=partition[1])
    with Computing(estimate.samples.value):
        return WeightedDensity.of(estimate.evaluate(estimate.density_job(points, dtype)), estimate)


def on_grid(
    recipe: Estimate, partition: Partition, axes: list[Array], n: int | None, partitions: int
) -> WeightedDensity | None:
    """`n` counts the samples of all partitions. With equal weights, an even split stands in for it."""
    if not _weighty(partition):
        return None
    estimate = replace(recipe, samples=partition[0], weights=partition[1])
    with Computing(estimate.samples.value):
        density = grid_density(estimate, axes, n=n or partitions * len(estimate.samples))
        return WeightedDensity.of(LogSum.plain(to_host(density)), estimate)


def finish(
    whole: WeightedDensity | None, recipe: Estimate, logarithm: bool, dtype: np.dtype[Any]
) -> Array:
    if whole is None:
        raise ValueError(NO_SAMPLES)
    with Computing():
        density = whole.sums.times_exp(-whole.log_weight)
        return (recipe.logarithm(density) if logarithm else density.value()).astype(
            dtype, copy=False
        )
