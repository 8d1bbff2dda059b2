"""scikit-learn's estimator, with its sums done by the engine."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from fastkde._api.kde import KDE
from fastkde._bandwidth import RULES
from fastkde._inputs import labels
from fastkde._model.kernels import KernelLike
from fastkde._model.settings import BackendName
from fastkde._util.arrays import Array

# For scikit-learn's default of 0. Below this the lattice's rounding bound fails, and the time grows with n · m.
_NEARLY_EXACT = 1e-10
_TIGHTEST_RTOL = 1e-12  # what summing every pair achieves
_LOOSEST_RTOL = 0.5


class KernelDensity(BaseEstimator):  # type: ignore[misc]
    """`sklearn.neighbors.KernelDensity`, for the Euclidean metric.

    As there, "scott" and "silverman" give a bare factor that ignores the data's spread, and
    `score_samples` gives logarithms. `bandwidth` may also be per-axis lengths, a matrix H, or a selector's
    name such as "plugin"; `kernel` and `backend` may be any that `fastkde.KDE` takes. `algorithm`,
    `breadth_first` and `leaf_size` are accepted, and change nothing. The default `rtol` of 0 gives
    densities within 1e-10 of the exact sums; an `rtol` down to 1e-12 is honoured, at a higher cost.

    Attributes:
        bandwidth_: The number h where there is one, else the matrix H.
        kde_: The fitted `fastkde.KDE`.
    """

    def __init__(
        self,
        *,
        bandwidth: Any = 1.0,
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

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        if self.metric not in ("euclidean", "l2", "minkowski", "p") or self.metric_params not in (
            None,
            {},
            {"p": 2},
        ):
            raise ValueError(
                f"metric: only the Euclidean metric is supported; got {self.metric!r} with {self.metric_params}. "
                "For a Mahalanobis distance, pass its covariance matrix as the bandwidth."
            )
        frame = labels.as_frame(X, "X")
        names = None if frame is None else tuple(frame.labels)
        X = validate_data(self, X, dtype=np.float64)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        bandwidth = labels.matrix_or_per_axis(self.bandwidth, names, "bandwidth")
        if isinstance(bandwidth, str) and bandwidth in RULES:
            bandwidth = RULES[bandwidth](*X.shape)
        self.kde_ = KDE(
            X,
            bandwidth,
            kernel=self.kernel,
            weights=sample_weight,
            rtol=_engine_rtol(self.rtol),
            atol=self.atol,
            backend=self.backend,
            threads=self.threads,
        )
        self.bandwidth_ = bandwidth if isinstance(bandwidth, Real) else self.kde_.H
        return self

    def score_samples(self, X: Any) -> Array:
        """The log-density at each row."""
        check_is_fitted(self)
        return self.kde_.logpdf(validate_data(self, X, dtype=np.float64, reset=False))

    def score(self, X: Any, y: None = None) -> float:
        """The total log-likelihood."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        check_is_fitted(self)
        return self.kde_.sample(n_samples, check_random_state(random_state).randint(2**31, size=4))


def _engine_rtol(rtol: float) -> float:
    if rtol == 0:
        return _NEARLY_EXACT
    if 0 < rtol < _TIGHTEST_RTOL:
        return _TIGHTEST_RTOL
    return min(rtol, _LOOSEST_RTOL)
