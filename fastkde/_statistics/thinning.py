"""A few rows that stand for many weighted ones."""

from fastkde._util.arrays import Array, namespace, spread_indices

_PLACES = 2**40  # at which a stratum's draw may fall


def drawn_by_weight(weights: Array, count: int) -> Array:
    """Ascending indices, with repeats: one from each of `count` equal stretches of the weight."""
    totals = weights.cumsum()
    quantiles = namespace(weights).asarray(spread_indices(_PLACES, count) / _PLACES)
    return (totals / totals[-1]).searchsorted(quantiles, side="right")


def thinned(weights: Array, count: int) -> tuple[Array, Array]:
    """The ascending indices of at most `count` rows that have weight, and their shares.

    If there are more they are drawn, repeatably, so a heavy row is kept with about its own share.
    """
    xp = namespace(weights)
    with_weight = xp.flatnonzero(weights)
    if len(with_weight) <= count:
        return with_weight, weights[with_weight] / weights.sum()
    chosen, repeats = xp.unique(drawn_by_weight(weights, count), return_counts=True)
    return chosen, repeats / count
