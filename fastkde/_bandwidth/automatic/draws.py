"""A bounded number of rows on the host, which stand for all of the observations."""

from dataclasses import dataclass

import numpy as np

from fastkde._margins import automatic as margins
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace, to_host


@dataclass(frozen=True)
class Draws:
    """Every observation that has weight or, if they are too many, a draw in proportion to it."""

    rows: Coordinates
    weights: Array | None = None  # each row's, times its count
    counts: Array | None = None
    is_whole: bool = True


def draw_count(d: int) -> int:
    count = max(margins.MOST_DRAWN_NUMBERS // d, margins.FEWEST_DRAWS)
    return min(count, margins.MOST_DRAWS)


def fractions(count: int) -> Array:
    """Ascending places in the total weight, the same in every call.

    They are independent, and not evenly spread, so that they meet repeated rows as often wherever
    those lie.
    """
    steps = np.random.default_rng(0).standard_exponential(count + 1).cumsum()
    return steps[:-1] / steps[-1]


def observation_count(n: int, weights: Array | None, counts: Array | None) -> float:
    """Of those that have weight."""
    if weights is None:
        return n
    if counts is None:
        return int(namespace(weights).count_nonzero(weights))
    return float((counts * (weights > 0)).sum())


def drawn(samples: Coordinates, weights: Array | None, counts: Array | None) -> Draws:
    count = draw_count(samples.d)
    if observation_count(len(samples), weights, counts) <= count:
        return every_row(samples, weights, counts)
    return Draws(rows_at(fractions(count), samples, weights), is_whole=False)


def every_row(samples: Coordinates, weights: Array | None, counts: Array | None) -> Draws:
    if weights is None:
        return Draws(samples.to_device(np))
    kept = namespace(weights).flatnonzero(weights)
    kept_counts = None if counts is None else to_host(counts[kept])
    return Draws(samples[kept].to_device(np), to_host(weights[kept]), kept_counts)


def rows_at(places: Array, samples: Coordinates, weights: Array | None) -> Coordinates:
    """The rows, on the host, at which the running share of the weight passes each place."""
    if weights is None:
        index = (places * len(samples)).astype(np.int64)
    else:
        xp = namespace(weights)
        running = xp.cumsum(weights / weights.max())
        index = xp.searchsorted(running, xp.asarray(places) * running[-1], side="right")
    return samples[index.clip(0, len(samples) - 1)].to_device(np)
