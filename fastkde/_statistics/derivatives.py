"""Gradients and Hessians in the data's coordinates."""

import math

import numpy as np

from fastkde._engine import Engine
from fastkde._margins.statistics import DEEPEST_IN_LOOPS, RATIO_ROUNDING_PER_DEPTH, SHALLOW_DEPTH
from fastkde._model.bandwidth_matrix import times
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._model.reference import pair_terms, sum_in_blocks
from fastkde._model.tensors import unwhitened_tensor
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._tuning.model import LONG_ROW
from fastkde._tuning.statistics import MOST_PARTIALS_AS_A_MATRIX
from fastkde._util.arrays import Array, namespace

_VALUE_AND_GRADIENT = (0, 1)


def derivative(
    estimate: Estimate, points: Coordinates, order: int, log_factors: float | Array = 0.0
) -> Array:
    """The (m, d) gradient for order 1, or the (m, d, d) Hessian for 2, times `exp(log_factors)`."""
    capabilities.require(estimate, "gradient" if order == 1 else "hessian")
    sums = _sums(estimate, points, (order,)).times_exp(log_factors)
    values = sums.value(-order * _log_unit(estimate), overwrite=True)
    return values.reshape((len(points),) + (points.d,) * order)


def logpdf_and_gradient(
    estimate: Estimate, points: Coordinates, action: str = "log_gradient"
) -> tuple[Array, Array]:
    """The log-density and its gradient. The ratio is taken before either part can underflow."""
    capabilities.require(estimate, "log_gradient", action)
    if estimate.local_scales is None:
        both = _sums(estimate, points, _VALUE_AND_GRADIENT)
        density = both[:, 0]
        gradient = both[:, 1:]
    else:
        # Local scales give the two sums different weights.
        density = estimate.evaluate(PointsJob(points, estimate.rtol))
        gradient = _sums(estimate, points, (1,))
    logs = density.log()
    ratios = _ratios(estimate, gradient, density)

    least_log = estimate.scaled_sum().log_factor - _greatest_depth(estimate)
    deep = namespace(logs).flatnonzero((logs < least_log) & (logs > -np.inf))
    if len(deep):
        both = _deep_sums(estimate, points[deep])
        ratios[deep] = _ratios(estimate, gradient=both[:, 1:], density=both[:, 0])
    return logs, ratios


def _log_unit(estimate: Estimate) -> float:
    """Derivatives are carried per this length, which keeps them in range in any units."""
    return float(np.log(estimate.summed_bandwidth.scales).mean())


def _sums(estimate: Estimate, points: Coordinates, derivatives: tuple[int, ...]) -> LogSum:
    """The density, if order 0 is asked for, then the flat tensor of derivatives per `_log_unit`."""

    def sum_at(engine: Engine, job: PointsJob, signs: Array | None) -> LogSum:
        return _along_data_axes(estimate, engine.solve(job), derivatives, signs)

    job = PointsJob(points, estimate.rtol, derivatives=derivatives)
    return estimate.evaluate(job, sum_at=sum_at)


def _deep_sums(estimate: Estimate, points: Coordinates) -> LogSum:
    """The density and its gradient in array code, with one exponent for both of a pair's terms."""

    def sum_at(engine: Engine, job: PointsJob, signs: Array | None) -> LogSum:
        kernel_sum = engine.kernel_sum.to_device(job.xp)

        def block(chunk: slice, span: slice) -> LogSum:
            terms = pair_terms(kernel_sum, job[chunk], span)
            if kernel_sum.local_scales is not None:
                terms.total[:, :, 1:] /= kernel_sum.local_scales[span, None]
            return terms.merged(axis=1)

        sums = sum_in_blocks(block, job.zero_sums(), len(kernel_sum), points.d + 1, progress=False)
        return _along_data_axes(estimate, sums, job.derivatives, signs)

    job = PointsJob(points, estimate.rtol, derivatives=_VALUE_AND_GRADIENT)
    return estimate.evaluate(job, estimate.scaled_sum(), sum_at)


def _along_data_axes(
    estimate: Estimate, sums: LogSum, derivatives: tuple[int, ...], signs: Array | None
) -> LogSum:
    """From partial derivatives in whitened coordinates, at images with these mirror signs.

    As u = W (X - x), each index of the tensor is multiplied by -W. A leading value is left alone.
    """
    xp = namespace(sums.total)
    d = estimate.samples.d
    order = derivatives[-1]
    leading = len(derivatives) - 1
    bandwidth = estimate.summed_bandwidth
    whitening = bandwidth.compact_whitening if order == 1 else bandwidth.whitening
    jacobian = xp.asarray(-whitening * math.exp(_log_unit(estimate)))

    def converted(partials: Array) -> Array:
        if order == 1:
            tensor = times(partials[:, leading:], jacobian)
        else:
            tensor = unwhitened_tensor(partials[:, leading:], jacobian, order)
        return xp.hstack([partials[:, :leading], tensor.reshape(len(tensor), d**order)])

    sums = sums.on_row_scales()
    columns = sums.total.shape[1]
    if columns <= MOST_PARTIALS_AS_A_MATRIX:
        total = sums.total @ converted(xp.eye(columns))
    else:
        total = converted(sums.total)
    if signs is not None:
        if order == 2:
            signs = (signs[:, None] * signs[:, :, None]).reshape(-1, d * d)
        total[:, leading:] *= signs
    return LogSum(xp.broadcast_to(sums.scale[:, :1], total.shape), total)


def _is_shared(scale: Array) -> bool:
    """Whether it is one number, broadcast."""
    return not any(scale.strides)


def _ratios(estimate: Estimate, gradient: LogSum, density: LogSum) -> Array:
    xp = namespace(density.total)
    gradient = gradient.on_row_scales()
    ratios = xp.empty(gradient.total.shape)
    if xp is np and estimate.samples.d <= LONG_ROW:  # short rows would not vectorise
        for axis in range(estimate.samples.d):
            xp.divide(gradient.total[:, axis], density.total, out=ratios[:, axis])
    else:
        xp.divide(gradient.total, density.total[:, None], out=ratios)
    ratios /= math.exp(_log_unit(estimate))
    scales_cancel = estimate.local_scales is None and _is_shared(gradient.scale)
    if not scales_cancel:
        ratios *= xp.exp(gradient.scale - density.scale[:, None])
    return ratios


def _greatest_depth(estimate: Estimate) -> float:
    """How far below a kernel's peak the engine's sums still give the log-density's gradient."""
    if estimate.local_scales is None:
        return DEEPEST_IN_LOOPS
    # The density is then a sum of its own, whose exponent rounds differently from the gradient's.
    return max(estimate.rtol / RATIO_ROUNDING_PER_DEPTH, SHALLOW_DEPTH)
