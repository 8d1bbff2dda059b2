"""scikit-learn's estimator, with its sums done by the engine."""

from __future__ import annotations  # so that help() shows the types by their names

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from fastkde._api.hints import ArrayLike
from fastkde._api.kde import KDE
from fastkde._bandwidth import RULES
from fastkde._margins.api import LOOSEST_DROP_IN_RTOL, NEARLY_EXACT_RTOL, TIGHTEST_DROP_IN_RTOL
from fastkde._model.kernels import KernelLike
from fastkde._model.settings import BackendName
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property
from fastkde.compat._shapes import in_column_order

_EUCLIDEAN_METRICS = ("euclidean", "l2", "minkowski", "p")
_EUCLIDEAN_PARAMS: tuple[dict[str, int] | None, ...] = (None, {}, {"p": 2})

# A `RandomState` seeds our generator with this many integers, each below this limit.
_SEED_WORDS = 4
_SEED_WORD_LIMIT = 2**31


class KernelDensity(BaseEstimator):  # type: ignore[misc]
    """`sklearn.neighbors.KernelDensity`, for the Euclidean metric.

    As there, the parameters are only stored, and `fit` checks them.

    Args:
        bandwidth: A length h; or "scott" or "silverman", which as in scikit-learn give a bare
            factor that ignores the data's spread. Also (d,) lengths, a matrix H, or a selector's
            name such as "plugin".
        algorithm: Accepted, and changes nothing.
        kernel: One of scikit-learn's names, or any kernel that `fastkde.KDE` takes.
        metric: "euclidean", or another name for it.
        atol: Lets tails below this density be skipped.
        rtol: The relative tolerance. The default of 0 gives densities within 1e-10 of the exact
            sums; one down to 1e-12 is honoured, at a higher cost.
        breadth_first: Accepted, and changes nothing.
        leaf_size: Accepted, and changes nothing.
        metric_params: None, or {"p": 2}.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each call.
        threads: How many CPU threads to use. By default, all that the process may run on.

    Attributes:
        bandwidth_: The number h where there is one, else the matrix H.
        kde_: The fitted `fastkde.KDE`.

    >>> KernelDensity(bandwidth=0.5).fit([[0.0], [1.0]]).score_samples([[0.5]]).round(3)
    array([-0.726])
    """

    def __init__(
        self,
        *,
        bandwidth: str | ArrayLike = 1.0,
        algorithm: str = "auto",
        kernel: KernelLike = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
        backend: BackendName = "auto",
        threads: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params
        self.backend = backend
        self.threads = threads

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the bandwidth, and keep a float64 copy of the samples.

        Args:
            X: (n, d) samples.
            y: Ignored.
            sample_weight: (n,) non-negative weights, paired with the samples by position.

        Returns:
            This estimator.

        Raises:
            TypeError: If `X` is sparse, or a parameter has the wrong type.
            ValueError: If the metric is not Euclidean; if `X` is not a finite (n, d) table; or
                for weights or a parameter that `fastkde.KDE` refuses.

        >>> KernelDensity(bandwidth="scott").fit([[float(x)] for x in range(32)]).bandwidth_
        0.5
        """
        if self.metric not in _EUCLIDEAN_METRICS or self.metric_params not in _EUCLIDEAN_PARAMS:
            raise ValueError(
                f"metric: only the Euclidean metric is supported; got {self.metric!r} with "
                f"{self.metric_params}. For a Mahalanobis distance, pass its covariance matrix as "
                "the bandwidth."
            )
        bandwidth = in_column_order(self.bandwidth, X)
        samples: Array = validate_data(self, X, dtype=np.float64)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, samples, dtype=np.float64, ensure_non_negative=True
            )
        if isinstance(bandwidth, str) and bandwidth in RULES:
            n, d = samples.shape
            bandwidth = RULES[bandwidth](n, d)
        self.kde_ = KDE(
            samples,
            bandwidth,
            kernel=self.kernel,
            weights=sample_weight,
            rtol=_engine_rtol(self.rtol),
            atol=self.atol,
            backend=self.backend,
            threads=self.threads,
        )
        self.__dict__.pop("bandwidth_", None)
        if isinstance(bandwidth, Real):
            self.bandwidth_ = bandwidth
        return self

    @cached_property
    def bandwidth_(self) -> Any:
        # H is built only when it is asked for, as it can be far larger than the data.
        return self.kde_.H

    def score_samples(self, X: ArrayLike) -> Array:
        """The logarithm of the density at each row.

        Args:
            X: (m, d) points.

        Returns:
            Shape (m,), in float64.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order;
                or for a kernel that `fastkde.KDE.logpdf` refuses.

        >>> KernelDensity().fit([[0.0]]).score_samples([[0.0], [1.0]]).round(3)
        array([-0.919, -1.419])
        """
        check_is_fitted(self)
        points: Array = validate_data(self, X, dtype=np.float64, reset=False)
        return self.kde_.logpdf(points)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The log-likelihood of the rows.

        Args:
            X: (m, d) points.
            y: Ignored.

        Returns:
            The sum of `score_samples`.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            ValueError: If `X` is not finite, or does not have the fitted columns in their order;
                or for a kernel that `fastkde.KDE.logpdf` refuses.

        >>> round(KernelDensity().fit([[0.0]]).score([[0.0], [1.0]]), 3)
        -2.338
        """
        return float(self.score_samples(X).sum())

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> Array:
        """Independent draws from the estimate. A seed does not give scikit-learn's draws.

        Args:
            n_samples: How many to draw.
            random_state: A seed or a `numpy.random.RandomState`. By default, NumPy's global one.

        Returns:
            Shape (n_samples, d).

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
            TypeError: If `n_samples` is not an integer.
            ValueError: If `n_samples` is negative; or for a higher-order kernel or a function.

        >>> KernelDensity().fit([[0.0, 1.0]]).sample(3, random_state=0).shape
        (3, 2)
        """
        check_is_fitted(self)
        seed = check_random_state(random_state).randint(_SEED_WORD_LIMIT, size=_SEED_WORDS)
        return self.kde_.sample(n_samples, seed)


def _engine_rtol(rtol: float) -> float:
    """A negative one is passed on, for the engine to refuse."""
    if rtol == 0:
        return NEARLY_EXACT_RTOL
    if 0 < rtol < TIGHTEST_DROP_IN_RTOL:
        return TIGHTEST_DROP_IN_RTOL
    return min(rtol, LOOSEST_DROP_IN_RTOL)
