"""How many pairs would survive the screen, as far as a subsample tells, and what that costs."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastkde._backends.protocol import Backend
from fastkde._backends.rounding import squared_norms
from fastkde._backends.screen_loops import ScreenShape
from fastkde._margins.screen import FARTHEST_COORDINATE
from fastkde._methods import costs
from fastkde._methods.screen import bounds, certificate, operands
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import screen as tuning
from fastkde._util.arrays import Array, spread_indices, to_host

_FLOAT32: np.dtype[Any] = np.dtype(np.float32)
_FLOAT64: np.dtype[Any] = np.dtype(np.float64)


class Forecast(NamedTuple):
    ceiling: bounds.Ceiling
    whitened: operands.Whitened
    surviving_share: float  # of the pairs
    uncertified_share: float  # of the points


class _Pairs(NamedTuple):
    """A few points, each with a row for a subsample of the samples. On the host."""

    v: Array
    least_v: Array  # as the screen would bound it
    log_weights: Array
    point_squares: Array  # their squared lengths

    @property
    def typical_v(self) -> float:
        """That of a point's nearest sample."""
        return float(np.nan_to_num(np.median(self.v.min(axis=1)), posinf=0.0))


def estimating_seconds(backend: Backend, d: int) -> float:
    """What `forecast` itself takes."""
    pairs = tuning.SUBSAMPLE_POINTS * tuning.SUBSAMPLE_SAMPLES
    on_host = tuning.ESTIMATING_AXIS_SECONDS * d * pairs if backend.xp is np else 0.0
    return tuning.ESTIMATING_CALLS * backend.speeds.call + on_host


def preparing_seconds(kernel_sum: KernelSum[KernelSpec], job: PointsJob, backend: Backend) -> float:
    speeds = backend.speeds
    numbers = (len(kernel_sum) + len(job)) * job.points.d
    seconds = tuning.CALLS * speeds.call + tuning.ROUNDING_PASSES * numbers * speeds.element
    if operands.needs_whitening(kernel_sum, job):
        seconds += costs.whitening_seconds(kernel_sum, backend, len(job))
    return seconds


def summing_seconds(n: int, job: PointsJob, backend: Backend, surviving_share: float) -> float:
    d = job.points.d
    shape = backend.screen_shape(d)
    axes = d + tuning.DERIVATIVE_COST * operands.column_count(d, job.derivatives)
    axes += tuning.DERIVATIVE_COST * job.value_columns
    exact_cost = axes * shape.exact_axis_cost + shape.exact_term_cost
    operations = shape.product_cost + surviving_share * exact_cost
    pairs = n * max(len(job), shape.fewest_points)
    return pairs * operations * backend.speeds.operation[_FLOAT32.itemsize]


def forecast(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, shape: ScreenShape, may_use_float32: bool
) -> Forecast:
    n = len(kernel_sum)
    job = job[job.xp.asarray(spread_indices(len(job), tuning.SUBSAMPLE_POINTS))].to_device(np)
    pairs = _pairs(kernel_sum, job, shape)
    ceiling = bounds.Ceiling.of(kernel_sum.kernel, job.derivatives, pairs.typical_v)
    heights = bounds.heights(ceiling.envelope, pairs.log_weights)

    best = _best_of_all(heights - ceiling.rate * pairs.v, n)
    window = ceiling.window(job.rtol, n, job.points.d)
    thresholds = np.fmax(ceiling.first_thresholds(job, n), best - window)
    scores = heights - ceiling.rate * pairs.least_v
    shares = (scores > thresholds[:, None]).mean(axis=1)
    fails = n * shares > certificate.most_exact_pairs(job.rtol)

    def holds_in(dtype: np.dtype[Any]) -> Array:
        bound = certificate.whitening_bound(kernel_sum, job, dtype)
        return bound.holds(pairs.point_squares, best, job.log_atol)

    if not operands.needs_whitening(kernel_sum, job):
        whitened = None
    elif may_use_float32 and holds_in(_FLOAT32).mean() >= tuning.LEAST_SHARE_FOR_FLOAT32:
        whitened = _FLOAT32
    else:
        whitened = _FLOAT64
        fails |= ~holds_in(_FLOAT64)
    return Forecast(ceiling, whitened, float(shares.mean()), float(fails.mean()))


def _best_of_all(scores: Array, n: int) -> Array:
    """Each point's best score among n samples. The best few of a subsample show the tail's rate."""
    count = scores.shape[1]
    leading = np.sort(scores, axis=1)[:, -tuning.TAIL_SAMPLES :]
    spacings = (leading - leading[:, :1]).mean(axis=1)
    growth = tuning.TAIL_GROWTH * math.log(n / count) * np.nan_to_num(spacings, posinf=0.0)
    return np.minimum(leading[:, -1] + growth, 0.0)


def _pairs(kernel_sum: KernelSum[KernelSpec], job: PointsJob, shape: ScreenShape) -> _Pairs:
    xp = kernel_sum.xp
    subsample = kernel_sum[xp.asarray(spread_indices(len(kernel_sum), tuning.SUBSAMPLE_SAMPLES))]
    points = _whitened_rows(kernel_sum, job.points.to_device(xp))
    samples = _whitened_rows(kernel_sum, subsample.samples)
    # On the host, `@` would wake BLAS's threads, which then spin on the cores.
    products = to_host(xp.einsum("ik,jk->ij", points, samples))
    point_squares = to_host(squared_norms(points))
    sample_squares = to_host(squared_norms(samples))

    both_squares = point_squares[:, None] + sample_squares
    squares = both_squares - 2 * products
    if job.leave_out is not None or job.derivatives:
        squares[squares <= tuning.SAME_SAMPLE * both_squares] = np.inf  # it sets no threshold
    lengths = np.sqrt(np.outer(point_squares, sample_squares))
    doubt = 2 * bounds.cosine_error(shape.dtype, job.points.d) * lengths
    doubt += (1 - bounds.kept_share(kernel_sum.bandwidth)) * both_squares

    scales = _on_host_or(subsample.local_scales, np.ones(len(subsample)))
    power = 1.0 if kernel_sum.kernel.profile.squared else 0.5
    return _Pairs(
        v=(np.maximum(squares, 0.0) / scales**2) ** power,
        least_v=(np.maximum(squares - doubt, 0.0) / scales**2) ** power,
        log_weights=_on_host_or(subsample.log_weights, np.zeros(len(subsample))),
        point_squares=point_squares,
    )


def _whitened_rows(kernel_sum: KernelSum[KernelSpec], coordinates: Coordinates) -> Array:
    return kernel_sum.whitened(coordinates).T.clip(-FARTHEST_COORDINATE, FARTHEST_COORDINATE)


def _on_host_or(array: Array | None, default: Array) -> Array:
    return default if array is None else to_host(array)
