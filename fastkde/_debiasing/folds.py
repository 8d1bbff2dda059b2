"""Deals the observations into folds, so that each is independent of the others."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth import Observations
from fastkde._bandwidth.chains import chain_size
from fastkde._bandwidth.ties import untied
from fastkde._debiasing.partition import hashed
from fastkde._inputs.parsing import ParsedArray
from fastkde._margins import debiasing as margins
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.weights import effective_size
from fastkde._util.arrays import Array


class Folds(NamedTuple):
    estimate: Estimate  # with its equal rows merged
    shares: Array  # (folds, rows): how much of the whole weight each row has in each fold
    size: float  # of an independent sample that is worth as much


def dealt(estimate: Estimate) -> Folds:
    """For an estimate on the host, all of whose rows have weight.

    A chain's neighbours stay together, and so do copies of a row. All else goes at random.
    """
    rng = np.random.default_rng(margins.FOLD_SEED)
    time = _autocorrelation_time(estimate)
    size = 1 / (estimate.concentration * time)
    is_chain = time >= margins.LEAST_CHAIN_TIME
    run_length = math.ceil(margins.TIMES_PER_RUN * time) if is_chain else 1
    labels = _labels_of_equal_rows(estimate)
    if labels is None:
        runs = np.arange(len(estimate.samples)) // run_length
        return Folds(estimate, _dealt_in_runs(runs, rng) * estimate.shares, size)

    merged = _merged(estimate, labels)
    counts = _independent_counts(merged)
    size = min(size, effective_size(merged.weights, len(counts), counts))
    if is_chain:
        runs = _steps(estimate, labels, is_single=counts == 1) // run_length
        shares = _dealt_in_runs(runs, rng) * estimate.shares
        return Folds(merged, np.array([np.bincount(labels, fold) for fold in shares]), size)
    dealt_counts = rng.multinomial(counts, np.full(margins.FOLDS, 1 / margins.FOLDS)).T
    return Folds(merged, dealt_counts * (merged.shares / counts), size)


def without_fold(shares: Array, fold: int) -> Array:
    """Each row's share of the other folds."""
    others = np.delete(shares, fold, axis=0).sum(axis=0)
    return others / others.sum()


def _dealt_in_runs(runs: Array, rng: np.random.Generator) -> Array:
    """(folds, rows): whether each row is in each fold. The folds get equally many runs."""
    folds = np.arange(margins.FOLDS)
    count = runs.max() + 1
    turns = np.tile(folds, count // margins.FOLDS + 1)[:count]
    return np.equal(rng.permutation(turns)[runs], folds[:, None])


def _labels_of_equal_rows(estimate: Estimate) -> Array | None:
    """None if each row is one observation, and no two are equal."""
    samples = estimate.samples
    parts = (
        samples.value if samples.residual is None else np.hstack([samples.value, samples.residual])
    )
    keys = hashed(parts.T)
    if estimate.observation_count == len(keys) and np.diff(np.sort(keys)).all():
        return None
    _, labels = np.unique(keys, return_inverse=True)
    return labels


def _merged(estimate: Estimate, labels: Array) -> Estimate:
    """The same, whether the rows were repeated or counted."""
    rows = np.empty(labels.max() + 1, np.intp)
    rows[labels] = np.arange(len(labels))
    return replace(
        estimate.of_samples(rows),
        weights=np.bincount(labels, estimate.shares),
        counts=np.bincount(labels, estimate.counts).astype(np.float64),
        wide_log_weights=None,
    )


def _independent_counts(merged: Estimate) -> Array:
    """Rounding makes separate observations equal, but the copies of one count only once.

    A point mass, which no copying explains, counts once for each root of n in it.
    """
    assert merged.counts is not None
    most_copies = math.sqrt(merged.observation_count)
    ties = float((merged.counts.clip(1, most_copies) - 1).sum())
    separate_counts = untied(_observations(merged)).observations.counts
    separate_ties = 0.0 if separate_counts is None else float((separate_counts - 1).sum())
    counts = merged.counts if separate_ties > ties / 2 else np.ceil(merged.counts / most_copies)
    return counts.astype(np.int64)


def _steps(estimate: Estimate, labels: Array, is_single: Array) -> Array:
    """When the chain came to each row or, if all its copies are one observation, first came."""
    counts = estimate.counts
    steps = np.arange(len(labels)) if counts is None else (counts.cumsum() - counts).astype(np.intp)
    has_moved = np.append(True, labels[1:] != labels[:-1])
    arrivals = np.maximum.accumulate(np.where(has_moved, steps, 0))
    _, first_rows = np.unique(labels, return_index=True)
    return np.where(is_single[labels], arrivals[first_rows][labels], arrivals)


def _autocorrelation_time(estimate: Estimate) -> float:
    """What the user's `n_eff` implies, or else what the first rows show."""
    if estimate.given_n_eff is not None:
        return estimate.variance_inflation
    head = estimate.of_samples(np.arange(min(len(estimate.samples), margins.CHAIN_ROWS)))
    observations = _observations(head)
    stretches = chain_size(observations)
    time = observations.effective_size / stretches
    is_chain = time >= margins.LEAST_CHAIN_TIME and stretches >= margins.FEWEST_CHAIN_STRETCHES
    return time if is_chain else 1.0


def _observations(estimate: Estimate) -> Observations:
    """Without any given `n_eff`, as the rows themselves are to tell how they depend."""
    shape = (len(estimate.samples),)
    samples = ParsedArray(estimate.samples, dtype=np.dtype(np.float64), names=None, shape=shape)
    return replace(Observations.of(estimate, samples), n_eff=None)
