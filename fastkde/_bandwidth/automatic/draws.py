"""A bounded number of rows on the host, which stand for all of the observations."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._margins import automatic as margins
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.boundary.domain import copy_of_residuals
from fastkde._util.arrays import Array, namespace, to_host


@dataclass(frozen=True)
class Draws:
    """Every observation that has weight or, if they are too many, a draw in proportion to it."""

    rows: Coordinates
    weights: Array | None = None  # each row's, times its count
    counts: Array | None = None
    is_whole: bool = True

    def __add__(self, other: Self) -> Self:
        """For two parts of the same observations."""
        value = np.vstack([self.rows.value, other.rows.value])
        residual = None
        if self.rows.residual is not None or other.rows.residual is not None:
            residual = np.vstack([copy_of_residuals(self.rows), copy_of_residuals(other.rows)])
        return replace(
            self,
            rows=Coordinates(value, residual),
            weights=_joined(self.weights, other.weights),
            counts=_joined(self.counts, other.counts),
        )


def _joined(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else np.append(first, second)


def draw_count(d: int) -> int:
    count = max(margins.MOST_DRAWN_NUMBERS // d, margins.FEWEST_DRAWS)
    return min(count, margins.MOST_DRAWS)


@functools.lru_cache(maxsize=1)
def fractions(count: int) -> Array:
    """Ascending places in the total weight, the same in every call.

    They are independent, and not evenly spread, so that they meet repeated rows as often wherever
    those lie.
    """
    steps = np.random.default_rng(0).standard_exponential(count + 1).cumsum()
    return steps[:-1] / steps[-1]


def _observation_count(n: int, weights: Array | None, counts: Array | None) -> float:
    """Of those that have weight."""
    if weights is None:
        return n
    if counts is None:
        return int(namespace(weights).count_nonzero(weights))
    return float(namespace(weights).where(weights > 0, counts, 0).sum())


def drawn(samples: Coordinates, weights: Array | None, counts: Array | None) -> Draws:
    count = draw_count(samples.d)
    if _observation_count(len(samples), weights, counts) <= count:
        return every_row(samples, weights, counts)
    return rows_at(fractions(count), samples, weights)


def every_row(samples: Coordinates, weights: Array | None, counts: Array | None) -> Draws:
    if weights is None:
        return Draws(samples.to_device(np))
    kept = namespace(weights).flatnonzero(weights)
    kept_counts = None if counts is None else to_host(counts[kept])
    return Draws(samples[kept].to_device(np), to_host(weights[kept]), kept_counts)


def rows_at(places: Array, samples: Coordinates, weights: Array | None) -> Draws:
    """The rows at which the running share of the weight passes each place."""
    if weights is None:
        index = (places * len(samples)).astype(np.int64)
    else:
        xp = namespace(weights)
        running = xp.cumsum(weights / weights.max())
        index = xp.searchsorted(running, xp.asarray(places) * running[-1], side="right")
    return Draws(samples[index.clip(0, len(samples) - 1)].to_device(np), is_whole=False)
