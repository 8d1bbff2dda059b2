"""Deals the observations into folds, so that each is independent of the others."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth import Observations
from fastkde._bandwidth.chains import chain_size
from fastkde._inputs.parsing import ParsedArray
from fastkde._margins import debiasing as margins
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array


class Folds(NamedTuple):
    shares: Array  # (folds, n): how much of the whole weight each row has in each fold
    size: float  # of an independent sample that is worth as much


def dealt(estimate: Estimate) -> Folds:
    """For an estimate on the host. A chain's neighbours stay together; other rows go at random."""
    rng = np.random.default_rng(margins.FOLD_SEED)
    counts = estimate.counts
    independent_size = 1 / estimate.concentration
    time = _autocorrelation_time(estimate)
    size = independent_size / time
    is_chain = time >= margins.LEAST_CHAIN_TIME
    if counts is not None and not is_chain:
        chances = np.full(margins.FOLDS, 1 / margins.FOLDS)
        dealt_counts = rng.multinomial(counts.astype(np.int64), chances).T
        return Folds(dealt_counts * estimate.observation_shares, size)

    n = len(estimate.samples)
    if is_chain:
        steps = np.arange(n) if counts is None else counts.cumsum() - counts
        stretches = steps // math.ceil(margins.TIMES_PER_RUN * time)
        runs = np.append(0, np.diff(stretches) > 0).cumsum()
        fold_of_row = _evenly_dealt(runs[-1] + 1, rng)[runs]
    else:
        fold_of_row = _evenly_dealt(n, rng)
    is_in_fold = fold_of_row == np.arange(margins.FOLDS)[:, None]
    return Folds(is_in_fold * estimate.shares, size)


def without_fold(shares: Array, fold: int) -> Array:
    """Each row's share of the other folds."""
    others = np.delete(shares, fold, axis=0).sum(axis=0)
    return others / others.sum()


def _evenly_dealt(count: int, rng: np.random.Generator) -> Array:
    turns = np.tile(np.arange(margins.FOLDS), count // margins.FOLDS + 1)
    return rng.permutation(turns[:count])


def _autocorrelation_time(estimate: Estimate) -> float:
    """What the user's `n_eff` implies, or else what the first rows show."""
    if estimate.given_n_eff is not None:
        return estimate.variance_inflation
    head = estimate.of_samples(np.arange(min(len(estimate.samples), margins.CHAIN_ROWS)))
    samples = ParsedArray(
        head.samples, dtype=np.dtype(np.float64), names=None, shape=(len(head.samples),)
    )
    observations = Observations(
        samples=samples,
        weights=head.weights,
        kernel=head.kernel,
        settings=head.settings,
        domain=head.domain,
        counts=head.counts,
    )
    stretches = chain_size(observations)
    time = observations.effective_size / stretches
    is_chain = time >= margins.LEAST_CHAIN_TIME and stretches >= margins.FEWEST_CHAIN_STRETCHES
    return time if is_chain else 1.0
