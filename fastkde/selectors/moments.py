"""The samples' weighted mean and covariance, which every rule starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkde.arrays import Array, namespace, on_device, slices, to_host
from fastkde.bandwidth import Bandwidth
from fastkde.inputs import Names, column_label
from fastkde.rows import Rows

_EPS = float(np.finfo(np.float64).eps)
_WAY_OUT = "or pass a numeric bandwidth, which needs no covariance."


def effective_size(weights: Array | None, n: int) -> float:
    """(sum w)^2 / sum w^2."""
    if weights is None:
        return float(n)
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / (weights * weights).sum())


@dataclass(frozen=True)
class Moments:
    """Weighted sums over the samples, taken about `origin` and in `units`, so that none can overflow."""

    origin: Array
    units: Array
    count: int
    weight: float
    pair_weight: float  # the sum of w_i w_j over i != j, which `weight^2 - sum w^2` would lose to cancellation
    mean: Array
    scatter: Array  # about the mean

    @property
    def n_eff(self) -> float:
        return self.weight**2 / (self.weight**2 - self.pair_weight)

    @property
    def covariance(self) -> Array:
        """Unbiased, in `units`."""
        return self.scatter * (self.weight / self.pair_weight)


def sample_moments(rows: Rows, weights: Array | None) -> Moments:
    """The moments of the rows that have weight."""
    xp, n = namespace(rows.high), len(rows)
    if weights is None:
        weight, pair_weight = float(n), n * (n - 1.0)
    else:
        weights = weights / weights.max()
        if not weights.all():
            kept = xp.flatnonzero(weights)
            rows, weights, n = rows[kept], weights[kept], len(kept)
        weight, pair_weight = float(weights.sum()), 2 * float((weights[1:] * xp.cumsum(weights)[:-1]).sum())
    low, high = rows.extremes
    exponents = np.frexp(high / 2 - low / 2)[1].clip(-1000, 1000)
    units = np.ldexp(1.0, exponents * (np.abs(exponents) > 100))
    # Little cancels about either: a median is within one standard deviation of the mean, the heaviest within sqrt(n).
    origin = rows.middle if weights is None else to_host(rows.high[int(weights.argmax())])
    first, second = _sums(rows, weights, origin, units)
    mean = first / weight
    return Moments(origin, units, n, weight, pair_weight, mean, second - weight * np.outer(mean, mean))


def _sums(rows: Rows, weights: Array | None, origin: Array, units: Array) -> tuple[Array, Array]:
    xp, d = namespace(rows.high), rows.d
    first, second = xp.zeros(d), xp.zeros((d, d))
    for block in slices(len(rows), 2**22 if on_device(rows.high) else 2**15):
        columns = rows[block].columns_from(origin)
        if (units != 1).any():
            columns /= xp.asarray(units)[:, None]
        roots = None if weights is None else xp.sqrt(weights[block])
        if roots is not None:
            columns *= roots
        if on_device(columns):  # CuPy's own reductions to so few numbers leave most of the device idle
            first += columns @ (xp.ones(columns.shape[1]) if roots is None else roots)
        else:
            first += (columns if roots is None else columns * roots).sum(axis=1)
        second += _gram(columns)
    return to_host(first), to_host(second)


def _gram(columns: Array) -> Array:
    if len(columns) > 4 or on_device(columns):
        return columns @ columns.T
    # Dot products beat so thin a matrix product. Short ones leave BLAS's threads asleep, which would
    # otherwise spin on the cores that the sums are about to need.
    return sum(np.vecdot(columns[:, None, run], columns[:, run]) for run in slices(columns.shape[1], 8192))


def checked_covariance(moments: Moments, dtype: np.dtype[Any], names: Names, diagonal: bool) -> Bandwidth:
    """The covariance or its diagonal, or else an error that says why a rule cannot use it. `dtype` is the data's own."""
    n, d = moments.count, len(moments.units)
    if n <= (1 if diagonal else d) or moments.pair_weight == 0:
        raise ValueError(
            f"bandwidth: a rule needs more samples than dimensions, but the data have {n} with non-zero weight "
            f"in {d}, so their covariance is singular. Rows are samples: transpose the data, {_WAY_OUT}"
        )
    covariance = moments.covariance
    spread = np.sqrt(covariance.diagonal())
    # Variation no larger than the data's own rounding is not variation.
    resolution = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    noise = resolution / 2 * np.hypot(moments.origin / moments.units + moments.mean, spread)
    if (constant := spread <= noise).any():
        raise ValueError(f"data: {_columns(constant, names)} constant, with no variance. Drop it, {_WAY_OUT}")
    if diagonal:
        return Bandwidth(spread * moments.units)
    if d > 1:
        variances, directions = np.linalg.eigh(covariance / spread / spread[:, None])
        flat = variances <= 16 * d * _EPS + np.square(noise / spread) @ np.square(directions)
        if flat.any():
            involved = np.abs(directions[:, flat]).max(axis=1) > 1e-4
            raise ValueError(
                f"data: {_columns(involved, names)} collinear, so the covariance is singular. Drop one, {_WAY_OUT}"
            )
    return Bandwidth.of_matrix(covariance, moments.units)


def _columns(chosen: Array, names: Names) -> str:
    labels = ", ".join(column_label(column, names) for column in np.flatnonzero(chosen))
    return f"column {labels} is" if chosen.sum() == 1 else f"columns {labels} are"
