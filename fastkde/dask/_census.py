"""The passes over the samples that a rule needs before any density can be summed.

The first weighs each partition and finds the moments. The second fetches the very rows that an
estimate in memory would draw, which it can do only once the partitions' weights are known.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import dask
import numpy as np
from dask.delayed import Delayed

from fastkde._bandwidth import Moments, automatic, sample_moments
from fastkde._bandwidth.automatic import Draws
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, Computing, namespace
from fastkde._util.caching import cached_property
from fastkde.dask._reading import Partition
from fastkde.dask._tasks import NO_SAMPLES, added_in_a_tree


@dataclass(frozen=True)
class Summary:
    """Of the samples that have weight."""

    moments: Moments
    extremes: Array

    def __add__(self, other: Self) -> Self:
        both = Coordinates(np.vstack([self.extremes, other.extremes]))
        return type(self)(self.moments + other.moments, both.extremes)


class Size(NamedTuple):
    rows: int
    log_weight: float


class _FirstPass(NamedTuple):
    sizes: list[Size]  # of each partition
    summary: Summary


class Census:
    """Each pass runs when it is first needed, and only once."""

    def __init__(self, partitions: list[Delayed], diagonal: bool) -> None:
        """With `diagonal`, the moments have no correlations."""
        self._partitions = partitions
        self._diagonal = diagonal

    @property
    def n(self) -> int:
        return sum(size.rows for size in self._first_pass.sizes)

    @property
    def summary(self) -> Summary:
        return self._first_pass.summary

    @cached_property
    def draws(self) -> Draws:
        moments = self.summary.moments
        count = automatic.draw_count(len(moments.units))
        if moments.count <= count:
            parts = [dask.delayed(every_row)(partition) for partition in self._partitions]
        else:
            places = _places_within(self._first_pass.sizes, automatic.fractions(count))
            parts = [
                dask.delayed(rows_at)(partition, own_places)
                for partition, own_places in zip(self._partitions, places, strict=True)
                if len(own_places)
            ]
        draws: Draws = added_in_a_tree(parts).compute()
        return draws

    @cached_property
    def _first_pass(self) -> _FirstPass:
        sizes = [dask.delayed(size_of)(partition) for partition in self._partitions]
        summaries = [dask.delayed(summarise)(each, self._diagonal) for each in self._partitions]
        found_sizes, summary = dask.compute(sizes, added_in_a_tree(summaries))
        if summary is None:
            raise ValueError(NO_SAMPLES)
        return _FirstPass(found_sizes, summary)


def _places_within(sizes: list[Size], places: Array) -> list[Array]:
    """Shares out ascending places in the whole weight, as places in each partition's own."""
    log_weights = np.array([size.log_weight for size in sizes])
    edges = np.append(0, np.exp(log_weights - log_weights.max()).cumsum())
    edges /= edges[-1]
    parts = np.split(places, places.searchsorted(edges[1:-1]))
    return [
        (part - start) / (stop - start)
        for part, (start, stop) in zip(parts, itertools.pairwise(edges), strict=True)
    ]


def size_of(partition: Partition | None) -> Size:
    if partition is None:
        return Size(0, -math.inf)
    rows = len(partition.samples)
    if partition.weights is None:
        return Size(rows, math.log(rows))
    if not partition.has_weight:
        return Size(rows, -math.inf)
    with Computing(partition.weights):
        heaviest = float(partition.weights.max())
        return Size(rows, math.log(heaviest) + math.log((partition.weights / heaviest).sum()))


def summarise(partition: Partition | None, diagonal: bool) -> Summary | None:
    if partition is None or not partition.has_weight:
        return None
    samples = partition.samples
    weights = partition.weights
    with Computing(samples.table):
        moments = sample_moments(samples, weights, counts=partition.counts, diagonal=diagonal)
        if weights is not None:
            samples = samples[namespace(weights).flatnonzero(weights)]
        return Summary(moments, samples.extremes)


def every_row(partition: Partition | None) -> Draws | None:
    if partition is None or not partition.has_weight:
        return None
    with Computing(partition.samples.table):
        return automatic.every_row(partition.samples, partition.weights, partition.counts)


def rows_at(partition: Partition | None, places: Array) -> Draws | None:
    if partition is None or not partition.has_weight:
        return None
    with Computing(partition.samples.table):
        return automatic.rows_at(places, partition.samples, partition.weights)
