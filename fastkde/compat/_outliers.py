"""A scikit-learn outlier detector: the rows at which the others' density is lowest."""

from __future__ import annotations  # so that help() shows the types by their names

import contextlib
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from fastkde._api.hints import ArrayLike
from fastkde._api.kde import KDE
from fastkde._inputs import options
from fastkde._margins.learners import MOST_AXES_FOR_OWN_SHAPE
from fastkde._model.forms import Form
from fastkde._model.kernels import KernelLike
from fastkde._model.settings import BackendName
from fastkde._util.arrays import Array
from fastkde.compat import _copies, _shapes
from fastkde.compat._row_lookup import NOT_FOUND, RowLookup
from fastkde.compat._training import Training
from fastkde.compat._validation import validated

_MOST_CONTAMINATION = 0.5


class KDEOutlierDetector(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Calls a point an outlier if its log-density is below that of nearly all the training rows.

    A training row is scored by the others, as its own kernel would hide how alone it is. That holds
    wherever it is passed, so the training data and new data may be scored alike, or mixed. Its
    copies are left out with it, unless new rows are likely to equal it too.

    Args:
        bandwidth: None is "auto" for up to 8 columns. With more, or with columns that "auto"
            refuses, such as constant ones, each column's width is one multiple of its range.
            Otherwise as for `KDE`.
        contamination: The share of the training rows that are outliers: above 0, and up to 0.5.
        form: For a named rule: "full", "diagonal" or "scalar".
        adjust: Multiplies the kernel's width.
        kernel: As for `KDE`.
        rtol: The relative error allowed in each density. By default, 1e-6.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each call.
        threads: How many CPU threads to use. By default, all that the process may run on.

    Attributes:
        training_scores_: Each training row's leave-one-out log-density.
        offset_: The score below which a point is an outlier.
        kde_: The fitted `KDE`.

    >>> KDEOutlierDetector(contamination=0.2).fit_predict([[0.0], [0.4], [0.5], [1.0], [9.0]])
    array([ 1,  1,  1,  1, -1])
    """

    def __init__(
        self,
        bandwidth: str | ArrayLike | None = None,
        *,
        contamination: float = 0.1,
        form: Form | None = None,
        adjust: float = 1.0,
        kernel: KernelLike = "gaussian",
        rtol: float | None = None,
        backend: BackendName = "auto",
        threads: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.contamination = contamination
        self.form = form
        self.adjust = adjust
        self.kernel = kernel
        self.rtol = rtol
        self.backend = backend
        self.threads = threads

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the estimate, score each row by the others, and set the threshold.

        Args:
            X: (n, d) samples, two or more.
            y: Ignored.
            sample_weight: (n,) non-negative weights, by position. Whole numbers count as so many
                copies of the rows.

        Returns:
            This estimator.

        Raises:
            TypeError: If `X` is sparse or holds times, or a parameter has the wrong type.
            ValueError: If `X` is not a finite (n, d) table; if `contamination` is out of range; or
                for a parameter that `KDE` refuses.

        >>> KDEOutlierDetector(1.0).fit([[0.0], [1.0]]).training_scores_.round(3)
        array([-1.419, -1.419])
        """
        contamination = options.as_number(self.contamination, "contamination")
        if not 0 < contamination <= _MOST_CONTAMINATION:
            raise ValueError(
                f"contamination: expected a share above 0 and up to {_MOST_CONTAMINATION}; "
                f"got {contamination}."
            )
        bandwidth = _shapes.in_column_order(self.bandwidth, X)
        samples: Array = validated(self, X, ensure_min_samples=2)
        training = Training.of(samples, sample_weight)
        self.kde_ = self._fitted(training, bandwidth)
        self._scores_of_known = self._scores_by_the_others(training)
        self._known = RowLookup(self.kde_.data)
        # Through the lookup, so that rounding cannot part a row's copies at the threshold.
        self.training_scores_ = self._scores(samples)
        weighted_scores = self.training_scores_[training.rows]
        self.offset_ = _threshold(weighted_scores, training.weights, contamination)
        return self

    def _fitted(self, training: Training, bandwidth: Any) -> KDE:
        if bandwidth is not None or self.form is not None:
            return self._estimate(training, "auto" if bandwidth is None else bandwidth)
        if training.samples.shape[1] <= MOST_AXES_FOR_OWN_SHAPE:
            with contextlib.suppress(ValueError):  # any fault but the data's shape recurs below
                return self._estimate(training, "auto")
        widths = _shapes.fitted_to(_shapes.spans(training), training, self.kernel)
        return self._estimate(training, widths)

    def _estimate(self, training: Training, bandwidth: Any) -> KDE:
        return KDE(
            training.samples,
            bandwidth,
            form=self.form,
            adjust=self.adjust,
            kernel=self.kernel,
            rtol=self.rtol,
            backend=self.backend,
            threads=self.threads,
            **training.weighting,
        )

    def _scores_by_the_others(self, training: Training) -> Array:
        merged = _copies.merged(training)
        if merged is None:
            return self.kde_.logpdf_loo()
        of_distinct = KDE(
            merged.distinct.samples,
            self.kde_.H,
            weights=merged.distinct.weights,
            kernel=self.kernel,
            rtol=self.rtol,
            backend=self.backend,
            threads=self.threads,
        )
        scores = of_distinct.logpdf_loo()
        scores[merged.is_atom] = of_distinct.logpdf(merged.distinct.samples[merged.is_atom])
        return scores[merged.places]

    def _scores(self, points: Array) -> Array:
        rows = self._known.find(points)
        is_new = rows == NOT_FOUND
        scores = self._scores_of_known[rows]
        scores[is_new] = self.kde_.logpdf(points[is_new])
        return scores

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-density at each row, with that row left out if it is one of the training data.

        Args:
            X: (m, d) points.

        Returns:
            Shape (m,). The lower, the more abnormal.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order.

        >>> KDEOutlierDetector(1.0).fit([[0.0], [1.0]]).score_samples([[0.5], [1.0]]).round(3)
        array([-1.044, -1.419])
        """
        check_is_fitted(self)
        return self._scores(validated(self, X, reset=False))

    def decision_function(self, X: ArrayLike) -> Array:
        """`score_samples` less `offset_`.

        Args:
            X: (m, d) points.

        Returns:
            Shape (m,), negative for an outlier.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order.

        >>> KDEOutlierDetector(1.0).fit([[0.0], [1.0]]).decision_function([[0.5]]).round(3)
        array([0.375])
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """Whether each row is an outlier.

        Args:
            X: (m, d) points.

        Returns:
            Shape (m,): -1 for an outlier, else 1.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order.

        >>> KDEOutlierDetector(1.0).fit([[0.0], [1.0]]).predict([[0.5], [9.0]])
        array([ 1, -1])
        """
        return np.where(self.decision_function(X) < 0, -1, 1)


def _threshold(scores: Array, weights: Array | None, contamination: float) -> float:
    """The greatest score that has at most this share of the weight below it.

    It is finite, so that a point beyond the reach of a compact kernel is always an outlier.
    """
    mirrored = np.quantile(-scores, 1 - contamination, weights=weights, method="inverted_cdf")
    finite = scores[np.isfinite(scores)]
    return float(max(-mirrored, finite.min() if len(finite) else np.finfo(np.float64).min))
