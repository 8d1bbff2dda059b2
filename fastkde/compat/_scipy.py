"""SciPy's estimator, with its sums done by the engine."""

import functools
from typing import Any

import numpy as np
import scipy.stats

from fastkde._inputs import parsing
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing

_GAUSSIAN, _SETTINGS = Kernel("gaussian"), Settings()


class gaussian_kde(scipy.stats.gaussian_kde):  # type: ignore[misc]
    """`scipy.stats.gaussian_kde`, with `evaluate`, `pdf` and `logpdf` within `rtol` of the exact sums.

    All else is inherited, so attributes, errors and random streams are SciPy's own. The engine reads
    `dataset`, `weights` and `cho_cov` on first use, and again whenever one of them is assigned.

    >>> kde = gaussian_kde([[0.0, 1.0, 3.0]])
    >>> kde([0.0, 2.0]).round(4)
    array([0.1917, 0.1842])
    """

    rtol = 1e-10
    _prepared: tuple[Array, Array, Array, Estimate] | None = None

    def __init__(
        self, dataset: Any, bw_method: Any = None, weights: Any = None, *, rtol: float = 1e-10
    ) -> None:
        self.rtol = (
            rtol if rtol == self.rtol else parsing.as_tolerances(rtol, 0.0, np.dtype(np.float64))[0]
        )
        super().__init__(dataset, bw_method, weights)

    def evaluate(self, points: Any) -> Array:
        return self._sum(_as_columns(points), Estimate.pdf)

    __call__ = evaluate

    def logpdf(self, x: Any) -> Array:
        return self._sum(_as_columns(x), Estimate.logpdf)

    def marginal(self, dimensions: Any) -> "gaussian_kde":
        theirs = super().marginal(dimensions)
        return gaussian_kde(theirs.dataset, theirs.factor, theirs.weights, rtol=self.rtol)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_prepared"}
        # SciPy keeps a given factor in a lambda, and users assign their own. Those do not pickle, but their value does.
        if "<" in getattr(state.get("covariance_factor"), "__qualname__", ""):
            state.update(
                covariance_factor=functools.partial(_constant, self.factor),
                _bw_method="use constant",
            )
        return state

    def _sum(self, points: Array, method: Any) -> Array:
        well_shaped = points.ndim == 2 and (len(points) == self.d or points.shape == (1, self.d))
        dtype = np.common_type(self.covariance, points)
        if not well_shaped or issubclass(dtype, np.complexfloating):
            super().evaluate(points)  # raises SciPy's own error
        estimate = self._estimate()
        with Computing():
            values = method(estimate, parsing.exact_rows(points.T.reshape(-1, self.d), copy=False))
        return values.astype(dtype, copy=False)

    def _estimate(self) -> Estimate:
        dataset, weights, root, prepared = self.dataset, self.weights, self.cho_cov, self._prepared
        if (
            prepared
            and prepared[0] is dataset
            and prepared[1] is weights
            and prepared[2] is root
            and prepared[3].rtol == self.rtol
        ):
            return prepared[3]
        rows = parsing.exact_rows(_as_columns(dataset).T, copy=True)
        samples = parsing.ParsedArray(rows, rows.value.dtype, None, (len(rows),))
        shares = np.asarray(weights)
        unequal = None if (shares == shares[0]).all() else parsing.as_weights(shares, samples)
        estimate = Estimate(
            rows, unequal, BandwidthMatrix.of_root(root), _GAUSSIAN, self.rtol, 0.0, _SETTINGS
        )
        self._prepared = dataset, weights, root, estimate
        return estimate


def _as_columns(points: Any) -> Array:
    """As SciPy reads them: a plain array, without any mask or labels."""
    return np.atleast_2d(np.asarray(points))


def _constant(value: float) -> float:
    return value
