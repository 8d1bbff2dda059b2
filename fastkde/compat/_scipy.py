"""SciPy's estimator, with its sums done by the engine."""

from __future__ import annotations  # so that help() shows the types by their names

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

from fastkde._api.hints import ArrayLike
from fastkde._inputs import parsing, reals
from fastkde._margins.api import NEARLY_EXACT_RTOL
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.probabilities import Probabilities
from fastkde._tuning import compat as tuning
from fastkde._util.arrays import Array, Computing

_GAUSSIAN = Kernel("gaussian")
_SETTINGS = Settings()


class gaussian_kde(scipy.stats.gaussian_kde):  # type: ignore[misc]
    """`scipy.stats.gaussian_kde`, with its densities and its slow integrals done by fastkde.

    All else is inherited, so attributes, errors and random streams are SciPy's own. The engine
    reads `dataset`, `weights` and `cho_cov` on first use, and again when one of them is assigned.

    Args:
        dataset: Shape (d, n), or (n,) in one dimension. As in SciPy, the columns are the samples.
        bw_method: "scott" (the default), "silverman", a factor on the data's spread, or a
            function of this object that gives one.
        weights: (n,) weights, paired with the samples by position.
        rtol: Every density is within this share of the exact sum. 0 sums every pair.

    Raises:
        TypeError: If `rtol` is not a number.
        ValueError: If `rtol` is neither 0 nor from 1e-13 to below 1; or as SciPy does, for too
            few samples, weights of the wrong shape or an unknown `bw_method`.
        numpy.linalg.LinAlgError: If the data's covariance is singular.

    >>> kde = gaussian_kde([0.0, 1.0, 3.0])
    >>> kde([0.0, 2.0]).round(4)
    array([0.1917, 0.1842])
    """

    # Subclasses often skip `__init__`, so both have values here.
    rtol = NEARLY_EXACT_RTOL
    _prepared: _Prepared | None = None

    def __init__(
        self,
        dataset: ArrayLike,
        bw_method: str | float | Callable[[Any], float] | None = None,
        weights: ArrayLike | None = None,
        *,
        rtol: float = NEARLY_EXACT_RTOL,
    ) -> None:
        if rtol != self.rtol:  # the default needs no check, which would slow the smallest jobs
            rtol, _ = parsing.as_tolerances(rtol, 0.0, np.dtype(np.float64))
        self.rtol = rtol
        super().__init__(dataset, bw_method, weights)

    def evaluate(self, points: ArrayLike) -> Array:
        """The density. `pdf`, and calling the object, give the same.

        Args:
            points: Shape (d, m), or (d,) for one point, or (m,) in one dimension.

        Returns:
            Shape (m,), within `rtol` of the exact sums.

        Raises:
            ValueError: If the points are complex, or do not have the data's dimension.

        >>> gaussian_kde([0.0, 1.0, 3.0]).evaluate([2.0]).round(4)
        array([0.1842])
        """
        return self._at(points, Estimate.pdf)

    __call__ = evaluate

    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density, finite even where the density underflows.

        Args:
            x: Shape (d, m), or (d,) for one point, or (m,) in one dimension.

        Returns:
            Shape (m,).

        Raises:
            ValueError: If the points are complex, or do not have the data's dimension.

        >>> gaussian_kde([0.0, 1.0, 3.0]).logpdf([2.0]).round(3)
        array([-1.692])
        """
        return self._at(x, Estimate.logpdf)

    def integrate_box(
        self,
        low_bounds: ArrayLike,
        high_bounds: ArrayLike,
        maxpts: int | None = None,
        *,
        rng: Any = None,
    ) -> Any:
        """The mass in a box.

        Args:
            low_bounds: Its (d,) lower corner, which may be infinite.
            high_bounds: Its upper one.
            maxpts: For SciPy's own integration, which runs if this is given, if d > 3, or if
                the samples are few.
            rng: Likewise, in the versions of SciPy that take one.

        Returns:
            A number. Unless SciPy found it, its absolute error is at most `max(rtol, 1e-10)`.

        Raises:
            ValueError: As SciPy does, if the corners do not have the data's dimension.

        >>> kde = gaussian_kde([[0.0, 1.0, 3.0], [2.0, 0.0, 1.0]])
        >>> print(kde.integrate_box([0, 0], [2, np.inf]).round(4))
        0.3063
        """
        if rng is not None:
            return super().integrate_box(low_bounds, high_bounds, maxpts, rng=rng)
        gains = self.n >= tuning.FEWEST_SAMPLES_FOR_A_BOX.get(self.d, math.inf)
        if maxpts is not None or not gains or not _is_plain_box(low_bounds, high_bounds, self.d):
            return super().integrate_box(low_bounds, high_bounds, maxpts)
        estimate = _with_covariance(self, self.covariance, self.rtol)
        with Computing():
            lower, upper = (
                reals.exact_coordinates(np.asarray(corner)[None], copy=False)
                for corner in (low_bounds, high_bounds)
            )
            law = Probabilities(estimate, "mass", self.rtol)
            return law.mass(law.local(lower), law.local(upper))[0]

    def integrate_kde(self, other: scipy.stats.gaussian_kde) -> Any:
        """The integral of the product of this estimate and another.

        Args:
            other: One of this class, or of SciPy's.

        Returns:
            A number, within `rtol` of the exact sum.

        Raises:
            ValueError: If the two differ in dimension.

        >>> print(gaussian_kde([0.0, 1.0, 3.0]).integrate_kde(gaussian_kde([0.0, 2.0])).round(4))
        0.1639
        """
        if other.d != self.d or max(self.n, other.n) < tuning.FEWEST_SAMPLES_FOR_A_PRODUCT:
            return super().integrate_kde(other)
        # Two Gaussians' product integrates to one whose covariance is the sum of theirs.
        convolved = _with_covariance(self, self.covariance + other.covariance, self.rtol)
        with Computing():
            centres = reals.exact_coordinates(_as_columns(other.dataset).T, copy=False)
            return (convolved.pdf(centres) * np.asarray(other.weights)).sum()

    def marginal(self, dimensions: ArrayLike) -> gaussian_kde:
        """The marginal over some of the dimensions.

        Args:
            dimensions: The position of each one to keep.

        Returns:
            A `gaussian_kde` with the same factor, weights and `rtol`.

        Raises:
            ValueError: If a position is not an integer, is out of range or is repeated.

        >>> gaussian_kde([[0.0, 1.0, 3.0], [2.0, 0.0, 1.0]]).marginal([0]).d
        1
        """
        theirs = super().marginal(dimensions)
        return gaussian_kde(theirs.dataset, theirs.factor, theirs.weights, rtol=self.rtol)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        state.pop("_prepared", None)
        # SciPy keeps a given factor in a lambda, and users assign their own. Lambdas and local
        # functions, whose names have angle brackets, do not pickle. Their value does.
        function_name = getattr(state.get("covariance_factor"), "__qualname__", "")
        if "<" in function_name:
            state["covariance_factor"] = functools.partial(_constant, self.factor)
            state["_bw_method"] = "use constant"
        return state

    def _at(self, points: ArrayLike, compute: Callable[[Estimate, Coordinates], Array]) -> Array:
        columns = _as_columns(points)
        is_one_point = columns.shape == (1, self.d)
        is_well_shaped = columns.ndim == 2 and (len(columns) == self.d or is_one_point)
        dtype = np.common_type(self.covariance, columns)
        if not is_well_shaped or issubclass(dtype, np.complexfloating):
            super().evaluate(columns)  # raises SciPy's own error
        estimate = self._estimate()
        with Computing():
            coordinates = reals.exact_coordinates(columns.T.reshape(-1, self.d), copy=False)
            values = compute(estimate, coordinates)
        return values.astype(dtype, copy=False)

    def _estimate(self) -> Estimate:
        prepared = self._prepared
        if prepared is None or not prepared.is_current_for(self):
            prepared = _prepare(self.dataset, self.weights, self.cho_cov, self.rtol)
            self._prepared = prepared
        return prepared.estimate


@dataclass(kw_only=True, slots=True)
class _Prepared:
    """An estimate, and the very arrays that it was read from."""

    estimate: Estimate
    dataset: Array
    weights: Array
    root: Array

    def is_current_for(self, kde: gaussian_kde) -> bool:
        return (
            self.dataset is kde.dataset
            and self.weights is kde.weights
            and self.root is kde.cho_cov
            and self.estimate.rtol == kde.rtol
        )


def _prepare(dataset: Array, weights: Array, root: Array, rtol: float) -> _Prepared:
    coordinates = reals.exact_coordinates(_as_columns(dataset).T, copy=True)
    samples = parsing.ParsedArray(
        coordinates, dtype=coordinates.value.dtype, names=None, shape=(len(coordinates),)
    )
    shares = np.asarray(weights)
    are_equal = (shares == shares[0]).all()
    estimate = Estimate(
        samples=coordinates,
        weights=None if are_equal else parsing.as_weights(shares, samples),
        bandwidth=BandwidthMatrix.of_root(root),
        kernel=_GAUSSIAN,
        rtol=rtol,
        atol=0.0,
        settings=_SETTINGS,
    )
    return _Prepared(estimate=estimate, dataset=dataset, weights=weights, root=root)


def _with_covariance(kde: gaussian_kde, covariance: Array, rtol: float) -> Estimate:
    """SciPy's integrals read `covariance`, where its densities read `cho_cov`."""
    root = np.linalg.cholesky(np.asarray(covariance, np.float64))
    return _prepare(kde.dataset, kde.weights, root, rtol).estimate


def _is_plain_box(low: ArrayLike, high: ArrayLike, d: int) -> bool:
    """SciPy has its own answers for corners that broadcast, are out of order or have a NaN."""
    lower = np.asarray(low)
    upper = np.asarray(high)
    are_real = all(corner.dtype.kind in "iuf" for corner in (lower, upper))
    return are_real and lower.shape == upper.shape == (d,) and bool((lower < upper).all())


def _as_columns(points: ArrayLike) -> Array:
    """As SciPy reads them: a plain array, without any mask or labels."""
    return np.atleast_2d(np.asarray(points))


def _constant(value: float) -> float:
    return value
