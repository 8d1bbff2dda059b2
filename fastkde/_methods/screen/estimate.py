"""How many pairs would survive the screen, as far as a subsample tells, and what that costs."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.protocol import Backend
from fastkde._backends.screen_loops import ScreenShape
from fastkde._margins.screen import FARTHEST_COORDINATE
from fastkde._methods import costs
from fastkde._methods.screen import bounds, certificate, operands
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import screen as tuning
from fastkde._util.arrays import Array, spread_indices, to_device, to_host

_FLOAT32_BYTES = np.dtype(np.float32).itemsize


class Forecast(NamedTuple):
    ceiling: bounds.Ceiling
    surviving_share: float  # of the pairs
    uncertified_share: float  # of the points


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
    exact_cost = axes * shape.exact_axis_cost + shape.exact_term_cost
    operations = shape.product_cost + surviving_share * exact_cost
    pairs = n * max(len(job), shape.fewest_points)
    return pairs * operations * backend.speeds.operation[_FLOAT32_BYTES]


def forecast(kernel_sum: KernelSum[KernelSpec], job: PointsJob, shape: ScreenShape) -> Forecast:
    n = len(kernel_sum)
    job = job[job.xp.asarray(spread_indices(len(job), tuning.SUBSAMPLE_POINTS))]
    pairs = _Pairs(kernel_sum, job, shape)
    ceiling = bounds.Ceiling.of(kernel_sum.kernel, job.derivatives, pairs.typical_v)
    heights = bounds.heights(ceiling.envelope, pairs.log_weights)

    thresholds = np.empty(len(job))
    thresholds[:] = ceiling.first_thresholds(job.to_device(np), n)
    if not ceiling.envelope.compact:
        best = _best_of_all(heights - ceiling.rate * pairs.v, n)
        thresholds = np.fmax(thresholds, best - ceiling.window(job.rtol, n, job.points.d))
    scores = heights - ceiling.rate * pairs.least_v
    shares = (scores > thresholds[:, None]).mean(axis=1)

    fails = n * shares > certificate.most_exact_pairs(job.rtol)
    if operands.needs_whitening(kernel_sum, job):
        bound = certificate.whitening_bound(kernel_sum, job)
        fails |= ~bound.holds(pairs.point_squares, None, -math.inf)
    return Forecast(ceiling, float(shares.mean()), float(fails.mean()))


def _best_of_all(scores: Array, n: int) -> Array:
    """Each point's best score among n samples. The best few of a subsample show the tail's rate."""
    count = scores.shape[1]
    leading = np.sort(scores, axis=1)[:, -tuning.TAIL_SAMPLES :]
    spacings = (leading - leading[:, :1]).mean(axis=1)
    growth = tuning.TAIL_GROWTH * math.log(n / count) * np.nan_to_num(spacings, posinf=0.0)
    return np.minimum(leading[:, -1] + growth, 0.0)


class _Pairs:
    """A few points, each with a row for a subsample of the samples. On the host."""

    def __init__(
        self, kernel_sum: KernelSum[KernelSpec], job: PointsJob, shape: ScreenShape
    ) -> None:
        xp = kernel_sum.xp
        subsample = kernel_sum[
            xp.asarray(spread_indices(len(kernel_sum), tuning.SUBSAMPLE_SAMPLES))
        ]
        both = [kernel_sum.whitened(rows) for rows in (job.points.to_device(xp), subsample.samples)]
        points, samples = (
            columns.T.clip(-FARTHEST_COORDINATE, FARTHEST_COORDINATE) for columns in both
        )
        # On the host, `@` would wake BLAS's threads, which then spin on the cores.
        products = to_host(xp.einsum("ik,jk->ij", points, samples))
        self.point_squares = to_host(xp.einsum("ik,ik->i", points, points))
        sample_squares = to_host(xp.einsum("ik,ik->i", samples, samples))

        both_squares = self.point_squares[:, None] + sample_squares
        squares = both_squares - 2 * products
        if job.leave_out is not None or job.derivatives:
            squares[squares <= tuning.SAME_SAMPLE * both_squares] = np.inf  # it sets no threshold
        lengths = np.sqrt(np.outer(self.point_squares, sample_squares))
        doubt = 2 * bounds.cosine_error(shape.dtype, job.points.d) * lengths
        doubt += (1 - bounds.kept_share(kernel_sum.bandwidth)) * both_squares

        log_weights = to_device(subsample.log_weights, np)
        self.log_weights = np.zeros(len(subsample)) if log_weights is None else log_weights
        self._scales = to_device(subsample.local_scales, np)
        self._squared = kernel_sum.kernel.profile.squared
        self.v = self._variable(squares)
        self.least_v = self._variable(squares - doubt)

    def _variable(self, squares: Array) -> Array:
        squares = np.maximum(squares, 0.0)
        if self._scales is not None:
            squares /= self._scales**2
        return squares if self._squared else np.sqrt(squares)

    @property
    def typical_v(self) -> float:
        """That of a point's nearest sample."""
        return float(np.nan_to_num(np.median(self.v.min(axis=1)), posinf=0.0))
