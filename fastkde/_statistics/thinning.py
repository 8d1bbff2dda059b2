"""A few rows that stand for many weighted ones."""

from fastkde._util.arrays import Array, namespace, spread_indices

_PLACES = 2**40  # at which a stratum's draw may fall


def thinned(weights: Array, count: int) -> tuple[Array, Array]:
    """The ascending indices of at most `count` rows that have weight, and their shares.

    If there are more, one is drawn, repeatably, from each of `count` equal stretches of the running
    total of the weights. So a heavy row is kept with about its own share.
    """
    xp = namespace(weights)
    with_weight = xp.flatnonzero(weights)
    if len(with_weight) <= count:
        return with_weight, weights[with_weight] / weights.sum()
    totals = weights.cumsum()
    quantiles = xp.asarray(spread_indices(_PLACES, count) / _PLACES)
    drawn = (totals / totals[-1]).searchsorted(quantiles, side="right")
    chosen, repeats = xp.unique(drawn, return_counts=True)
    return chosen, repeats / count
