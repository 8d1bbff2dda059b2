"""The samples' weighted mean and covariance, which every rule starts from."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._inputs.labels import Names
from fastkde._inputs.parsing import ParsedArray, column_label
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._tuning.model import THREADED_AXES
from fastkde._util.arrays import Array, namespace, slices, to_host

_EPS = float(np.finfo(np.float64).eps)
_RESOLUTIONS = {code: float(np.finfo(code).eps) for code in "efdg"}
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
    heaviest: float  # the unit of the weights below
    weight: float
    square_weight: float
    pair_weight: float  # the sum of w_i w_j over i != j, which weight^2 - square_weight would lose to cancellation
    mean: Array
    scatter: Array  # about the mean

    @property
    def n_eff(self) -> float:
        return self.weight**2 / self.square_weight

    @property
    def covariance(self) -> Array:
        """Unbiased, in `units`."""
        return self.scatter * (self.weight / self.pair_weight)

    def __add__(self, other: Self) -> Self:
        """The moments of both sets of samples."""
        big, small = sorted(
            [self, other], key=lambda part: -math.log(part.weight) - math.log(part.heaviest)
        )
        gap = small.origin - big.origin
        # A part with no spread along an axis has no say in its unit.
        spreads = [
            part.units * np.sqrt(part.scatter.diagonal().clip(0) / part.weight)
            for part in (big, small)
        ]
        units = _units_for(np.max([*spreads, np.abs(gap)], axis=0))
        ratio = small.heaviest / big.heaviest
        added, mean = ratio * small.weight, big.mean * big.units / units
        weight, step = big.weight + added, (gap + small.mean * small.units) / units - mean
        scatter = np.outer(step, step) * (added * big.weight / weight)
        for part, factor in ((big, 1.0), (small, ratio)):
            scatter += factor * part.scatter * (part.units / units) * (part.units / units)[:, None]
        pair_weight = big.pair_weight + ratio**2 * small.pair_weight + 2 * big.weight * added
        count = big.count + small.count
        return type(self)(
            big.origin,
            units,
            count,
            big.heaviest,
            weight,
            big.square_weight + ratio**2 * small.square_weight,
            pair_weight,
            mean + step * added / weight,
            scatter,
        )


def _units_for(sizes: Array) -> Array:
    """Powers of two, by which scaling is exact."""
    return np.ldexp(1.0, np.frexp(sizes)[1].clip(-1000, 1000))


def sample_moments(rows: Coordinates, weights: Array | None) -> Moments:
    """The moments of the rows that have weight."""
    xp, n = namespace(rows.value), len(rows)
    if weights is None:
        top, weight, squares, pair_weight = 1.0, float(n), float(n), n * (n - 1.0)
    else:
        weights = weights / (top := float(weights.max()))
        if not weights.all():
            kept = xp.flatnonzero(weights)
            rows, weights, n = rows[kept], weights[kept], len(kept)
        weight, squares = float(weights.sum()), float((weights * weights).sum())
        pair_weight = (
            weight**2 - squares
            if weight > 2
            else 2 * float((weights[1:] * xp.cumsum(weights)[:-1]).sum())
        )
    # Little cancels about these: a median is within one standard deviation of the mean, the heaviest within sqrt(n).
    heaviest = 0 if weights is None else int(weights.argmax())
    origin, units = (
        rows.middle if weights is None and n > 1000 else to_host(rows.value[heaviest]),
        None,
    )
    first, second = _sums(rows, weights, origin, units)
    if not all(1e-200 < square < 1e200 for square in second.diagonal().tolist()):
        low, high = rows.extremes
        units = _units_for(high / 2 - low / 2)
        first, second = _sums(rows, weights, origin, units)
    mean = first / weight
    second -= first * mean[:, None]
    return Moments(
        origin,
        np.ones(rows.d) if units is None else units,
        n,
        top,
        weight,
        squares,
        pair_weight,
        mean,
        second,
    )


def _sums(
    rows: Coordinates, weights: Array | None, origin: Array, units: Array | None
) -> tuple[Array, Array]:
    """Of the offsets and of their products."""
    xp, n = namespace(rows.value), len(rows)
    if n > (size := max(2**15 // max(rows.d // 4, 1), 2048) if xp is np else 2**22):
        parts = [
            _sums(rows[block], None if weights is None else weights[block], origin, units)
            for block in slices(n, size)
        ]
        return sum(first for first, _ in parts), sum(second for _, second in parts)
    columns = rows.columns_from(origin)
    if units is not None:
        columns /= xp.asarray(units)[:, None]
    roots = None if weights is None else xp.sqrt(weights)
    if roots is not None:
        columns *= roots
    if xp is np:
        return (columns if roots is None else columns * roots).sum(axis=1), _gram(columns)
    # CuPy's own reductions to so few numbers would leave most of the device idle.
    return to_host(columns @ (xp.ones(n) if roots is None else roots)), to_host(columns @ columns.T)


def _gram(columns: Array) -> Array:
    """In pieces too small to wake BLAS's threads, which would then spin on the cores that the sums need."""
    d, n = columns.shape
    if n * d < 2000 or d >= THREADED_AXES:
        return columns @ columns.T
    if d <= 4:  # dot products beat so thin a matrix product
        return sum(np.vecdot(columns[:, None, run], columns[:, run]) for run in slices(n, 8192))
    gram, side = np.empty((d, d)), math.ceil(d / math.ceil(d / 32))
    for i, j in itertools.combinations_with_replacement(slices(d, side), 2):
        gram[i, j] = sum(columns[i, run] @ columns[j, run].T for run in slices(n, 2**18 // side**2))
        gram[j, i] = gram[i, j].T
    return gram


def checked_covariance(moments: Moments, samples: ParsedArray, diagonal: bool) -> BandwidthMatrix:
    """The covariance or its diagonal, or else an error that says why a rule cannot use it."""
    n, d, names = moments.count, len(moments.units), samples.names
    if n <= (1 if diagonal else d) or moments.pair_weight == 0:
        raise ValueError(
            f"bandwidth: a rule needs more samples than dimensions, but the data have {n} with non-zero weight "
            f"in {d}, so their covariance is singular. Rows are samples: transpose the data, {_WAY_OUT}"
        )
    covariance = moments.covariance
    # Variation no larger than the data's own rounding is not variation.
    resolution = (
        _RESOLUTIONS.get(samples.dtype.char, 0.0) / 2
        if samples.coordinates.residual is None
        else 0.0
    )
    centres, variances = (
        (moments.origin / moments.units + moments.mean).tolist(),
        covariance.diagonal().tolist(),
    )
    noise = [
        resolution * math.hypot(c / math.sqrt(v), 1) if v > 0 else 1.0
        for c, v in zip(centres, variances, strict=True)
    ]
    if max(noise) >= 1:
        raise ValueError(
            f"data: {_columns(np.array(noise) >= 1, names)} constant, with no variance. Drop it, {_WAY_OUT}"
        )
    if diagonal:
        return BandwidthMatrix(np.sqrt(variances) * moments.units)
    found = BandwidthMatrix.of_matrix(covariance, moments.units)
    if not found.least_variance > 16 * d * _EPS + max(noise) ** 2:
        spreads, directions = np.linalg.eigh(found.correlation)
        if (flat := spreads <= 16 * d * _EPS + np.square(noise) @ np.square(directions)).any():
            involved = np.abs(directions[:, flat]).max(axis=1) > 1e-4
            raise ValueError(
                f"data: {_columns(involved, names)} collinear, so the covariance is singular. Drop one, {_WAY_OUT}"
            )
    return found


def _columns(chosen: Array, names: Names) -> str:
    labels = ", ".join(column_label(column, names) for column in np.flatnonzero(chosen).tolist())
    return f"column {labels} is" if chosen.sum() == 1 else f"columns {labels} are"
