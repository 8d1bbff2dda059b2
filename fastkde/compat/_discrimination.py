"""Bayes' rule, and the bandwidth with which it best tells the classes apart.

The H that suits each class's density is often poor for this. In many dimensions, a small
difference in the kernels' volumes outweighs the distances, so one H for all classes is tried too.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from fastkde._api.batch import KDEBatch
from fastkde._margins import learners
from fastkde._model.kernels import KernelLike
from fastkde._util.arrays import Array
from fastkde.compat import _copies, _shapes
from fastkde.compat._training import Training

Rule = Callable[[Training, Array], Any]  # a bandwidth, from some rows and their classes
Fit = Callable[[Training, Array, Any, float], KDEBatch]  # from the classes, a bandwidth and adjust


class _Candidate(NamedTuple):
    bandwidth: Rule
    factors: tuple[float, ...]
    folds: int = 1  # more, for a rule with so many numbers that it would flatter its own rows


class Choice(NamedTuple):
    bandwidth: Rule
    adjust: float


def log_posteriors(log_densities: Array, priors: Array) -> Array:
    """From (classes, m) to (m, classes). Where every density is 0, they are the priors."""
    with np.errstate(divide="ignore"):
        log_priors = np.log(priors)
    joint = log_densities.T + log_priors
    joint[np.isneginf(joint).all(axis=1)] = log_priors
    return log_softmax(joint, axis=1)


def best_choice(
    training: Training, classes: Array, priors: Array, kernel: KernelLike, fit: Fit
) -> Choice:
    """That with the least leave-one-out Brier score, on some of the rows."""
    if merged := _copies.merged(training, classes):
        is_ordinary = ~merged.is_atom  # an atom's own copies decide its class, at any width
        training = merged.distinct[is_ordinary]
        classes = classes[merged.originals[is_ordinary]]
    rows = _trial_rows(training, classes)
    trial = training[rows]
    present, trial_classes = np.unique(classes[rows], return_inverse=True)
    best = Choice(_scaled(_of_spans, kernel), learners.SHARED_FACTORS[0])
    if np.count_nonzero(priors[present]) < 2:
        return best

    least_score = math.inf
    for candidate in _candidates(trial, len(present), len(priors), kernel):
        # A class may be too small or too flat for its own H, or an H beyond float64.
        with contextlib.suppress(ValueError), np.errstate(over="ignore", invalid="ignore"):
            scores = _scores(candidate, trial, trial_classes, priors[present], fit)
            for factor, score in zip(candidate.factors, scores, strict=True):
                if score < least_score - learners.LEAST_GAIN:
                    least_score = score
                    best = Choice(candidate.bandwidth, factor)
    return best


def _candidates(
    trial: Training, trial_classes: int, all_classes: int, kernel: KernelLike
) -> Iterator[_Candidate]:
    n, d = trial.samples.shape
    yield _Candidate(_scaled(_of_spans, kernel), learners.SHARED_FACTORS)
    if d > 1:
        yield _Candidate(_scaled(_of_one_unit, kernel), learners.SHARED_FACTORS)
    if 1 < d <= learners.MOST_AXES_FOR_POOLED_SHAPE:
        yield _Candidate(_scaled(_shapes.pooled_covariance, kernel), learners.SHARED_FACTORS)
    if d <= learners.MOST_AXES_FOR_OWN_SHAPE and trial_classes == all_classes:
        yield _Candidate(_each_its_own, learners.OWN_FACTORS)
    has_rows = n >= learners.FEWEST_MEAN_ROWS_FOR_CLASS_SHAPES * all_classes
    if learners.MOST_AXES_FOR_OWN_SHAPE < d <= learners.MOST_AXES_FOR_POOLED_SHAPE and has_rows:
        rule = _scaled(_shapes.class_covariances, kernel)
        yield _Candidate(rule, learners.CLASS_FACTORS, learners.CLASS_FOLDS)


def _scaled(shape_of: Rule, kernel: KernelLike) -> Rule:
    def rule(training: Training, classes: Array) -> Array:
        return _shapes.fitted_to(shape_of(training, classes), training, kernel)

    return rule


def _of_spans(training: Training, classes: Array) -> Array:
    return _shapes.spans(training)


def _of_one_unit(training: Training, classes: Array) -> Array:
    return np.ones(training.samples.shape[1])


def _each_its_own(training: Training, classes: Array) -> str:
    return "auto"


def _trial_rows(training: Training, classes: Array) -> Array:
    """A repeatable share of each class, but for any with no second observation to be scored by."""
    n = len(classes)
    shuffled = np.random.default_rng(0).permutation(n)
    sizes = np.bincount(classes)
    quotas = np.maximum(sizes * learners.ROWS_FOR_TRIALS / n, learners.FEWEST_TRIAL_ROWS_OF_A_CLASS)
    observations = np.bincount(classes, training.weights) if training.has_counts else sizes
    quotas[observations < 2] = 0
    return np.sort(shuffled[_ranks(classes[shuffled]) < quotas[classes[shuffled]]])


def _ranks(classes: Array) -> Array:
    """Each row's place within its class."""
    sizes = np.bincount(classes)
    ranks = np.empty_like(classes)
    starts = sizes.cumsum() - sizes
    ranks[classes.argsort(kind="stable")] = np.arange(len(classes)) - starts.repeat(sizes)
    return ranks


def _scores(
    candidate: _Candidate, trial: Training, classes: Array, priors: Array, fit: Fit
) -> Array:
    """For each factor, the Brier score, with the classes weighed by their priors.

    With several folds, each one's rows are scored with the bandwidth that the others give.
    """
    errors = np.empty((len(candidate.factors), len(classes)))
    folds = _ranks(classes) % candidate.folds
    for fold in range(candidate.folds):
        rows = np.flatnonzero(folds == fold)
        others = rows if candidate.folds == 1 else np.flatnonzero(folds != fold)
        bandwidth = candidate.bandwidth(trial[others], classes[others])
        for place, factor in enumerate(candidate.factors):
            batch = fit(trial, classes, bandwidth, factor)
            errors[place, rows] = _squared_errors(batch, trial, classes, rows, priors)
    weights = np.ones(len(classes)) if trial.weights is None else trial.weights
    shares = weights * (priors / np.bincount(classes, weights))[classes]
    return np.average(errors, axis=1, weights=shares)


def _squared_errors(
    batch: KDEBatch, trial: Training, classes: Array, rows: Array, priors: Array
) -> Array:
    """Of the leave-one-out probabilities at these rows."""
    places = np.arange(len(rows))
    log_densities = batch.logpdf(trial.samples[rows])
    log_densities[classes[rows], places] = batch.logpdf_loo()[rows]
    errors = np.exp(log_posteriors(log_densities, priors))
    errors[places, classes[rows]] -= 1
    return (errors**2).sum(axis=1)
