"""The samples' weighted mean and covariance, which every rule starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkde.arrays import Array, namespace, on_device, slices, to_host
from fastkde.bandwidth.matrix import Bandwidth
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
    xp, n, d = namespace(rows.high), len(rows), rows.d
    if weights is None:
        weight, pair_weight, heaviest = float(n), n * (n - 1.0), n // 2
    else:
        weights = weights / weights.max()
        if not weights.all():
            kept = xp.flatnonzero(weights)
            rows, weights, n = rows[kept], weights[kept], len(kept)
        heaviest, before = int(weights.argmax()), xp.cumsum(weights)
        weight, pair_weight = float(weights.sum()), 2 * float((weights[1:] * before[:-1]).sum())
    low, high = rows.extremes
    origin, units = to_host(rows.high[heaviest]), np.ldexp(1.0, np.frexp(high / 2 - low / 2)[1].clip(-1000, 1000))
    mean, scatter, seen = xp.zeros(d), xp.zeros((d, d)), 0.0
    for block in slices(n, 2**22 if on_device(rows.high) else max(2**16 // d, 4096)):
        columns = rows[block].columns_from(origin)
        columns *= xp.asarray(1 / units)[:, None]
        if weights is None:
            share, centre = float(columns.shape[1]), columns.sum(axis=1) / columns.shape[1]
            columns -= centre[:, None]
        else:
            share = weights[block].sum()
            centre = (columns * weights[block]).sum(axis=1) / share
            columns -= centre[:, None]
            columns *= xp.sqrt(weights[block])
        seen, step = seen + share, centre - mean
        scatter += _gram(columns) + step[:, None] * step * (share * (1 - share / seen))
        mean += step * (share / seen)
    return Moments(origin, units, n, weight, pair_weight, to_host(mean), to_host(scatter))


def _gram(columns: Array) -> Array:
    # For so thin a product BLAS is slower, and its threads would then spin on the cores that we need.
    thin = len(columns) <= 4 and not on_device(columns)
    return np.einsum("ik,jk->ij", columns, columns) if thin else columns @ columns.T


def checked_covariance(moments: Moments, dtype: np.dtype[Any], names: Names) -> Bandwidth:
    """The covariance, or an error that says why a rule cannot use it. `dtype` is the data's own."""
    n, d = moments.count, len(moments.units)
    if n <= d or moments.pair_weight == 0:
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
