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
from fastkde.compat import _shapes
from fastkde.compat._shapes import Training

Rule = Callable[[Training, Array], Any]  # a bandwidth, from some rows and their classes
Fit = Callable[[Training, Array, Any, float], KDEBatch]  # from the classes, a bandwidth and adjust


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
    rows = _trial_rows(training, classes)
    trial = training[rows]
    present, trial_classes = np.unique(classes[rows], return_inverse=True)
    best = Choice(_shared(_of_spans, kernel), learners.SHARED_FACTORS[0])
    if np.count_nonzero(priors[present]) < 2:
        return best

    least_score = math.inf
    has_every_class = len(present) == len(priors)
    for rule, factors in _candidates(training.samples.shape[1], kernel, has_every_class):
        with contextlib.suppress(ValueError):  # a class may be too small or too flat for its own H
            bandwidth = rule(trial, trial_classes)
            for factor in factors:
                batch = fit(trial, trial_classes, bandwidth, factor)
                score = _brier_score(batch, trial, trial_classes, priors[present])
                if score < least_score - learners.LEAST_GAIN:
                    least_score = score
                    best = Choice(rule, factor)
    return best


def _candidates(
    d: int, kernel: KernelLike, has_every_class: bool
) -> Iterator[tuple[Rule, tuple[float, ...]]]:
    yield _shared(_of_spans, kernel), learners.SHARED_FACTORS
    if d > 1:
        yield _shared(_of_one_unit, kernel), learners.SHARED_FACTORS
    if 1 < d <= learners.MOST_AXES_FOR_POOLED_SHAPE:
        yield _shared(_shapes.pooled_covariance, kernel), learners.SHARED_FACTORS
    if d <= learners.MOST_AXES_FOR_OWN_SHAPE and has_every_class:
        yield _each_its_own, learners.OWN_FACTORS


def _shared(shape_of: Rule, kernel: KernelLike) -> Rule:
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
    by_class = shuffled[classes[shuffled].argsort(kind="stable")]
    sizes = np.bincount(classes)
    ranks = np.arange(n) - (sizes.cumsum() - sizes).repeat(sizes)
    quotas = np.maximum(sizes * learners.ROWS_FOR_TRIALS / n, learners.FEWEST_TRIAL_ROWS_OF_A_CLASS)
    observations = np.bincount(classes, training.weights) if training.has_counts else sizes
    quotas[observations < 2] = 0
    return np.sort(by_class[ranks < quotas.repeat(sizes)])


def _brier_score(batch: KDEBatch, trial: Training, classes: Array, priors: Array) -> float:
    """The mean squared error of the probabilities, with the classes weighed by their priors."""
    rows = np.arange(len(classes))
    log_densities = batch.logpdf(trial.samples)
    log_densities[classes, rows] = batch.logpdf_loo()
    errors = np.exp(log_posteriors(log_densities, priors))
    errors[rows, classes] -= 1
    weights = np.ones(len(rows)) if trial.weights is None else trial.weights
    shares = weights * (priors / np.bincount(classes, weights))[classes]
    return float(np.average((errors**2).sum(axis=1), weights=shares))
