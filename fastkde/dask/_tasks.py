"""What the workers compute from each partition, and how their results add up.

A partition with no weight gives None, which adds as zero.
"""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any, Self

import dask
import numpy as np
from dask.delayed import Delayed

from fastkde._model.coordinates import Coordinates
from fastkde._model.logsum import LogSum
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.grids import grid_density
from fastkde._tuning.dask import FAN_IN
from fastkde._util.arrays import Array, Computing, slices, to_host
from fastkde.dask._reading import Partition

NO_SAMPLES = "data: is empty, or all its weights are zero. At least one sample must have weight."


@dataclass(frozen=True)
class WeightedDensity:
    """The density f_k of some samples times their total weight W_k, and that weight.

    Both add across partitions, and the whole density is f = sum_k W_k f_k / sum_k W_k.

    `sum_parts` does not serve here. A `Part` needs its factor W_k / sum_k W_k before it runs, which
    would cost a lazy job an extra pass over the weights. Nor is there a tolerance to share out:
    f is a weighted mean, so it is within `rtol * f + atol` if each f_k is.
    """

    sums: LogSum
    weight: LogSum  # one number

    @classmethod
    def of(cls, density: LogSum, estimate: Estimate) -> Self:
        heaviest = 1.0 if estimate.weights is None else float(estimate.weights.max())
        weight = LogSum.plain(np.array([estimate.total_weight]), math.log(heaviest))
        sums = density.to_device(np).times_exp(weight.log().item())
        return cls(sums, weight)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums, self.weight + other.weight)

    def normalised(self) -> LogSum:
        return self.sums.times_exp(-self.weight.log().item())


def add_up(*results: Any) -> Any:
    present = [result for result in results if result is not None]
    if not present:
        return None
    with Computing():
        return functools.reduce(operator.add, present)


def added_in_a_tree(results: list[Delayed]) -> Delayed:
    """Their sum, in their order."""
    while len(results) > 1:
        results = [dask.delayed(add_up)(*results[group]) for group in slices(len(results), FAN_IN)]
    return results[0]


def density_at_points(
    partition: Partition | None,
    recipe: Estimate,
    points: Coordinates,
    dtype: np.dtype[Any] | None,
) -> WeightedDensity | None:
    """Terms too small to show in `dtype` may be skipped. With None, as for logarithms, none is."""
    estimate = _estimate_from(partition, recipe)
    if estimate is None:
        return None
    with Computing(estimate.samples.table):
        density = estimate.evaluate(estimate.density_job(points, dtype))
        return WeightedDensity.of(density, estimate)


def density_on_grid(
    partition: Partition | None,
    recipe: Estimate,
    axes: list[Array],
    n: int | None,
    partition_count: int,
) -> WeightedDensity | None:
    """A grid may be off by rtol times 1/n of a kernel's peak, where n counts all the samples.

    With equal weights n need not be known. Each of P partitions then takes P times its own count
    n_k, and the mean of the 1 / (P n_k), weighted by the n_k, is at most 1/n.
    """
    estimate = _estimate_from(partition, recipe)
    if estimate is None:
        return None
    if n is None:
        n = partition_count * len(estimate.samples)
    with Computing(estimate.samples.table):
        density = to_host(grid_density(estimate, axes, n=n))
        return WeightedDensity.of(LogSum.plain(density), estimate)


def finish(
    whole: WeightedDensity | None, recipe: Estimate, dtype: np.dtype[Any], logarithm: bool
) -> Array:
    """The density or its logarithm, from the sum over all the partitions."""
    if whole is None:
        raise ValueError(NO_SAMPLES)
    with Computing():
        density = whole.normalised()
        values = recipe.logarithm(density) if logarithm else density.value()
        return values.astype(dtype, copy=False)


def _estimate_from(partition: Partition | None, recipe: Estimate) -> Estimate | None:
    if partition is None or not partition.has_weight:
        return None
    return replace(recipe, samples=partition.samples, weights=partition.weights)
