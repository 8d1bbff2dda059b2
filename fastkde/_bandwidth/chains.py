"""The effective size of a Markov chain, from the autocorrelation of its rows."""

import numpy as np

from fastkde._bandwidth.observations import Observations
from fastkde._margins.options import MOST_CHAIN_BLOCKS, RANKING_ROWS
from fastkde._util.arrays import Array, namespace, to_host

# Where in its stretch of the chain each ranking row lies. No fraction comes near it, so rounding
# cannot move it from one row to the next.
_PHASE = 0.6180339887498949


def chain_size(observations: Observations) -> float:
    """The size if the rows were independent, over the longest autocorrelation time of any axis.

    The rows are the chain's states in order, and a count is how long it stayed in one. The
    observations must have no `n_eff` yet.
    """
    samples = observations.samples.coordinates
    if observations.domain is not None:
        samples = observations.domain.unrolled(samples, observations.weights)
    chain = _Chain(observations)
    times = [
        chain.autocorrelation_time(samples.offsets_along(axis, origin))
        for axis, origin in enumerate(samples.middle.tolist())
    ]
    return max(observations.effective_size / max(1.0, *times), 1.0)


class _Chain:
    """When each row was visited, and what it weighs. No row is ever repeated in memory."""

    def __init__(self, observations: Observations) -> None:
        samples = observations.samples.coordinates
        xp = samples.xp
        weights = xp.ones(len(samples)) if observations.weights is None else observations.weights
        counts = xp.ones(len(samples)) if observations.counts is None else observations.counts
        weights = weights / weights.max()
        self._shares = weights / weights.sum()
        self._square_shares = self._shares**2 / xp.maximum(counts, 1)

        quantiles = (xp.arange(RANKING_ROWS) + _PHASE) / RANKING_ROWS
        self._ranking_rows = self._shares.cumsum().searchsorted(quantiles)

        self._row_edges = _running_totals(counts)
        steps = int(self._row_edges[-1])
        self._block_edges = xp.linspace(0.0, steps, min(steps, MOST_CHAIN_BLOCKS) + 1)

    def autocorrelation_time(self, values: Array) -> float:
        """The variance of the mean of their ranks, over what it would be for independent rows."""
        xp = namespace(values)
        ranks = xp.sort(values[self._ranking_rows]).searchsorted(values).astype(np.float64)
        ranks -= ranks[self._ranking_rows[0]]  # so that a constant column is exactly 0
        deviations = ranks - (self._shares * ranks).sum()
        independent_variance = float((self._square_shares * deviations**2).sum())
        if not independent_variance:
            return 1.0
        totals = _running_totals(self._shares * deviations)
        blocks = xp.diff(xp.interp(self._block_edges, self._row_edges, totals))
        return _variance_of_sum(to_host(blocks)) / independent_variance


def _running_totals(values: Array) -> Array:
    """Before the first, and after each."""
    xp = namespace(values)
    totals: Array = xp.concatenate([xp.zeros(1), values.cumsum()])
    return totals


def _variance_of_sum(terms: Array) -> float:
    """For a stationary series of mean 0, by Geyer's initial monotone sequence.

    It is the sum over all lags k of c_k = sum_t z_t z_(t+k). For a reversible chain the pairs
    c_2j + c_(2j+1) are positive and fall, so where they do not they are noise, and are cut off.
    """
    padded = 2 * len(terms)
    power = np.abs(np.fft.rfft(terms, padded)) ** 2
    products = np.fft.irfft(power, padded)[: len(terms)]
    pairs = np.add.reduceat(products, np.arange(0, len(terms), 2))
    falling_pairs = np.minimum.accumulate(pairs).clip(min=0)
    return float(2 * falling_pairs.sum() - products[0])
