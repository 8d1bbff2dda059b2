"""A scikit-learn classifier: Bayes' rule over an estimate for each class."""

from __future__ import annotations  # so that help() shows the types by their names

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fastkde._api.batch import KDEBatch
from fastkde._api.hints import ArrayLike
from fastkde._inputs import options, parsing
from fastkde._model.forms import Form
from fastkde._model.kernels import KernelLike
from fastkde._model.settings import BackendName
from fastkde._util.arrays import Array, is_instance
from fastkde.compat._discrimination import best_choice, log_posteriors
from fastkde.compat._shapes import in_column_order
from fastkde.compat._training import Training
from fastkde.compat._validation import validated


class KDEClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gives each class a probability in proportion to its prior times its density.

    As in all of scikit-learn, the parameters are only stored, and `fit` checks them.

    Args:
        bandwidth: None tries several shapes and widths, shared by the classes or their own, and
            keeps the one whose leave-one-out probabilities are best. Otherwise as for `KDEBatch`:
            a rule's name, which chooses each class's own H, or numbers.
        priors: A probability for each class: in the order of `classes_`, or by label in a mapping
            or a series. They are scaled to add up to 1. By default, the classes' shares of the
            data.
        form: For a named rule: "full", "diagonal" or "scalar".
        adjust: Multiplies the kernels' width.
        kernel: As for `KDE`.
        rtol: The relative error allowed in each density. By default, 1e-6.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each call.
        threads: How many CPU threads to use. By default, all that the process may run on.

    Attributes:
        classes_: The labels that have weight, sorted.
        class_prior_: Their priors.
        batch_: The fitted `KDEBatch`, with a group for each of `classes_`.

    >>> model = KDEClassifier().fit([[0.0], [1.0], [5.0], [6.0]], ["low", "low", "high", "high"])
    >>> model.predict([[0.5], [9.0]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        bandwidth: str | ArrayLike | None = None,
        *,
        priors: ArrayLike | Mapping[Any, float] | None = None,
        form: Form | None = None,
        adjust: float = 1.0,
        kernel: KernelLike = "gaussian",
        rtol: float | None = None,
        backend: BackendName = "auto",
        threads: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.priors = priors
        self.form = form
        self.adjust = adjust
        self.kernel = kernel
        self.rtol = rtol
        self.backend = backend
        self.threads = threads

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit an estimate to each class.

        Args:
            X: (n, d) samples.
            y: (n,) labels.
            sample_weight: (n,) non-negative weights, by position. Whole numbers count as so many
                copies of the rows.

        Returns:
            This estimator.

        Raises:
            TypeError: If `X` is sparse or holds times, or a parameter has the wrong type.
            ValueError: If `X` is not a finite (n, d) table; if `y` is not a class for each row; if
                `priors` has not one for each class; or for a parameter that `KDEBatch` refuses.

        >>> KDEClassifier(1.0).fit([[0.0], [1.0], [5.0], [6.0]], [7, 7, 7, 2]).class_prior_
        array([0.25, 0.75])
        """
        bandwidth = in_column_order(self.bandwidth, X)
        samples, labels = validated(self, X, y=y)
        check_classification_targets(labels)
        training = Training.of(samples, sample_weight)
        self.classes_, classes = np.unique(labels[training.rows], return_inverse=True)
        self.class_prior_ = self._priors(np.bincount(classes, training.weights))
        if bandwidth is None and self.form is None:
            self.batch_ = self._best_batch(training, classes)
        else:
            bandwidth = "auto" if bandwidth is None else bandwidth
            self.batch_ = self._batch(training, self.classes_[classes], bandwidth, self.adjust)
        return self

    def _priors(self, totals: Array) -> Array:
        priors = totals
        if self.priors is not None:
            priors = parsing.as_positive(_in_order(self.priors, self.classes_), "priors", zero=True)
        if np.shape(priors) != totals.shape or not priors.any():
            raise ValueError(
                f"priors: expected a probability for each of the {len(totals)} classes; "
                f"got {self.priors}."
            )
        return priors / priors.sum()

    def _best_batch(self, training: Training, classes: Array) -> KDEBatch:
        adjust = options.as_adjust(self.adjust)
        choice = best_choice(training, classes, self.class_prior_, self.kernel, self._batch)
        bandwidth = choice.bandwidth(training, classes)
        return self._batch(training, self.classes_[classes], bandwidth, choice.adjust * adjust)

    def _batch(self, training: Training, labels: Array, bandwidth: Any, adjust: float) -> KDEBatch:
        return KDEBatch(
            training.samples,
            bandwidth,
            by=labels,
            form=self.form,
            adjust=adjust,
            kernel=self.kernel,
            rtol=self.rtol,
            backend=self.backend,
            threads=self.threads,
            **training.weighting,
        )

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of each class's probability, accurate however far the point is.

        Args:
            X: (m, d) points.

        Returns:
            Shape (m, classes). Beyond the reach of a compact kernel, they are the priors'.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order.

        >>> KDEClassifier(1.0).fit([[0.0], [1.0]], [0, 1]).predict_log_proba([[1000.5]]).round()
        array([[-1000.,     0.]])
        """
        check_is_fitted(self)
        points: Array = validated(self, X, reset=False)
        return log_posteriors(self.batch_.logpdf(points), self.class_prior_)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability.

        Args:
            X: (m, d) points.

        Returns:
            Shape (m, classes), in the order of `classes_`.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order.

        >>> KDEClassifier(1.0).fit([[0.0], [1.0]], [0, 1]).predict_proba([[0.5]])
        array([[0.5, 0.5]])
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class.

        Args:
            X: (m, d) points.

        Returns:
            Shape (m,).

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order.

        >>> KDEClassifier(1.0).fit([[0.0], [1.0]], [3, 8]).predict([[0.9]])
        array([8])
        """
        most_probable = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[most_probable]


def _in_order(priors: Any, classes: Array) -> Any:
    """A series with pandas' default index goes by position, as it has no labels of its own."""
    if is_instance(priors, "pandas", "Series"):
        is_unlabelled = priors.index.tolist() == list(range(len(classes)))
        priors = priors.to_numpy() if is_unlabelled else priors.to_dict()
    if not isinstance(priors, Mapping):
        return priors
    absent = [label for label in classes.tolist() if label not in priors]
    if absent:
        raise ValueError(f"priors: has nothing for the classes {absent}.")
    return [priors[label] for label in classes.tolist()]
