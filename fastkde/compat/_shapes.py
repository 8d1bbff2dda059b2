"""Kernel shapes for tables whose columns may be constant, rare, or in different units."""

from typing import Any

import numpy as np

from fastkde._api.selection import select_bandwidth
from fastkde._inputs import frames, labels
from fastkde._margins import learners
from fastkde._model.kernels import KernelLike
from fastkde._util.arrays import Array, spread_indices
from fastkde.compat._training import Training


def in_column_order(bandwidth: Any, X: Any) -> Any:
    """A labelled bandwidth, matched to the columns before scikit-learn takes their names away."""
    frame = frames.as_frame(X, "X")
    names = None if frame is None else tuple(frame.labels)
    return labels.matrix_or_per_axis(bandwidth, names, "bandwidth")


def spans(training: Training) -> Array:
    """For each column, a length in its own units.

    The range, unlike the standard deviation, does not inflate a column that is seldom other than
    0, such as a picture's corner. A constant column takes the others' median.
    """
    ranges = np.ptp(training.samples, axis=0)
    some = training[spread_indices(len(training.samples), learners.ROWS_FOR_QUANTILES)]
    low, high = np.quantile(
        some.samples, learners.SPAN_QUANTILES, axis=0, weights=some.weights, method="inverted_cdf"
    )
    longest = np.where(high > low, learners.MOST_RANGE_OVER_BULK * (high - low), np.inf)
    lengths = np.minimum(ranges, longest)
    varies = lengths > 0
    return np.where(varies, lengths, np.median(lengths[varies]) if varies.any() else 1.0)


def pooled_covariance(training: Training, classes: Array) -> Array:
    """About each class's own mean, and made safe to invert. `classes` are numbered from 0."""
    offsets, weights = _offsets_in_classes(training, classes)
    covariance = (offsets.T * weights) @ offsets / weights.sum()
    variances = covariance.diagonal() + (learners.LEAST_POOLED_WIDTH * spans(training)) ** 2
    covariance *= 1 - learners.POOLED_SHRINKAGE
    np.fill_diagonal(covariance, variances)
    return covariance


def class_covariances(training: Training, classes: Array) -> Array:
    """(classes, d, d): each one's own, drawn towards a round one. For columns in one unit."""
    offsets, weights = _offsets_in_classes(training, classes)
    variance = np.average(offsets**2, axis=0, weights=weights).mean()
    round_shape = variance * np.eye(offsets.shape[1])
    covariances = []
    for own in (classes == k for k in range(classes.max() + 1)):
        covariance = (offsets[own].T * weights[own]) @ offsets[own] / weights[own].sum()
        covariances.append(covariance + learners.CLASS_SHRINKAGE * (round_shape - covariance))
    return np.array(covariances)


def _offsets_in_classes(training: Training, classes: Array) -> tuple[Array, Array]:
    """Each row less its class's mean, and its weight."""
    weights = np.ones(len(classes)) if training.weights is None else training.weights
    totals = np.bincount(classes, weights)
    sums = np.column_stack([np.bincount(classes, weights * each) for each in training.samples.T])
    return training.samples - (sums / totals[:, None])[classes], weights


def fitted_to(shape: Array, training: Training, kernel: KernelLike) -> Array:
    """The multiple of a shape that "auto" finds for the density.

    The shape is (d,) widths, a (d, d) matrix, or a stack of matrices, whose mean stands for them.
    """
    offsets = training.samples - training.samples[0]
    if not offsets.any():
        return shape  # the data show no scale
    if shape.ndim == 1:
        standardised = offsets / shape
    else:
        matrix = shape.reshape(-1, *shape.shape[-2:]).mean(axis=0)
        standardised = offsets @ np.linalg.inv(np.linalg.cholesky(matrix)).T
    H = select_bandwidth(standardised, form="scalar", kernel=kernel, **training.weighting)
    variance = H[0, 0]
    return shape * (np.sqrt(variance) if shape.ndim == 1 else variance)
