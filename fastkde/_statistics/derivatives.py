"""Gradients and Hessians in the data's coordinates."""

import math

import numpy as np

from fastkde._engine import Engine
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import differentiable, symmetric_tensor
from fastkde._model.logsum import LogSum
from fastkde._model.reference import pair_terms, sum_in_blocks
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace

MOST_HESSIAN_AXES = 64
_WIDEST_AS_A_MATRIX = 64  # with up to this many partial derivatives, one product converts them all
_LOOPS_DEPTH = 1e14  # compiled loops drop the slope of a pair that is 1e15 bandwidths apart
_ROUNDING_PER_DEPTH = 32 * float(np.finfo(np.float64).eps)  # rule 1, for each of two sums
_SHALLOW = 1e4  # above this depth, rule 1's rounding is as good as any tolerance


def require_differentiable(estimate: Estimate, order: int, action: str) -> None:
    if not differentiable(estimate.built_in_spec(action).profile, order):
        raise ValueError(
            f"kernel: {action} is not defined for the {estimate.kernel.name_or_function} kernel, whose "
            f"{'slope' if order > 1 else 'value'} jumps. Use a smoother one, such as gaussian or biweight."
        )


def _log_unit(estimate: Estimate) -> float:
    """Derivatives are carried per this length, which keeps them in range whatever the data's units."""
    return float(np.log(estimate.summed_bandwidth.scales).mean())


def _sums(estimate: Estimate, points: Coordinates, orders: tuple[int, ...]) -> LogSum:
    """The density if `orders` has 0, then the flattened derivative tensor per `_log_unit`."""

    def sum_at(engine: Engine, job: PointsJob, signs: Array | None) -> LogSum:
        return _along_data_axes(estimate, engine.solve(job), orders, signs)

    return estimate.evaluate(PointsJob(points, estimate.rtol, derivatives=orders), sum_at=sum_at)


def _along_data_axes(
    estimate: Estimate, sums: LogSum, orders: tuple[int, ...], signs: Array | None
) -> LogSum:
    """From partial derivatives in whitened coordinates, at images with these mirror signs."""
    xp = namespace(sums.total)
    d = estimate.samples.d
    order = orders[-1]
    skipped = len(orders) - 1
    whitening = xp.asarray(-estimate.summed_bandwidth.whitening * math.exp(_log_unit(estimate)))

    def unwhitened(partials: Array) -> Array:
        tensor = symmetric_tensor(partials[:, skipped:], d, order)
        for _ in range(order):  # each turn converts the last axis and moves it to the front
            tensor = (tensor.reshape(-1, d) @ whitening).reshape(tensor.shape).swapaxes(1, -1)
        return xp.hstack([partials[:, :skipped], tensor.reshape(len(tensor), d**order)])

    sums = sums.on_row_scales()
    width = sums.total.shape[1]
    total = (
        sums.total @ unwhitened(xp.eye(width))
        if width <= _WIDEST_AS_A_MATRIX
        else unwhitened(sums.total)
    )
    if signs is not None:
        total[:, skipped:] *= (
            signs if order == 1 else (signs[:, None] * signs[:, :, None]).reshape(-1, d * d)
        )
    scale = xp.broadcast_to(sums.scale[:, :1], total.shape)
    return LogSum(scale.copy() if any(scale.strides) else scale, total)


def derivative(estimate: Estimate, points: Coordinates, order: int) -> Array:
    """The gradient for order 1, the Hessian for order 2."""
    require_differentiable(estimate, order, ("gradient", "hessian")[order - 1])
    if order == 2 and points.d > MOST_HESSIAN_AXES:
        raise ValueError(
            f"data: hessian serves at most {MOST_HESSIAN_AXES} dimensions, not {points.d}."
        )
    values = _sums(estimate, points, (order,)).value(-order * _log_unit(estimate), overwrite=True)
    return values.reshape(len(points), *[points.d] * order)


def log_slope(
    estimate: Estimate, points: Coordinates, action: str = "log_gradient"
) -> tuple[Array, Array]:
    """The log-density and its gradient. The ratio is taken before either part can underflow."""
    estimate.require_non_negative(action)
    require_differentiable(estimate, 1, action)
    if estimate.local_scales is None:
        both = _sums(estimate, points, (0, 1))
        density, slopes = both[:, 0], both[:, 1:]
    else:
        density, slopes = (
            estimate.evaluate(PointsJob(points, estimate.rtol)),
            _sums(estimate, points, (1,)),
        )
    logs = density.log()
    ratios = _ratios(estimate, slopes, density)
    log_peak = estimate.scaled_sum().log_factor
    deep = namespace(logs).flatnonzero(
        (logs < log_peak - _greatest_depth(estimate)) & (logs > -np.inf)
    )
    if len(deep):
        both = _deep_sums(estimate, points[deep])
        ratios[deep] = _ratios(estimate, both[:, 1:], both[:, 0])
    return logs, ratios


def _ratios(estimate: Estimate, slopes: LogSum, density: LogSum) -> Array:
    xp = namespace(density.total)
    ratios = xp.empty(slopes.total.shape)
    for axis in range(estimate.samples.d):  # short rows would not vectorise
        xp.divide(slopes.total[:, axis], density.total, out=ratios[:, axis])
    ratios /= math.exp(_log_unit(estimate))
    if any(slopes.scale.strides) or estimate.local_scales is not None:
        ratios *= xp.exp(slopes.scale - density.scale[:, None])
    return ratios


def _greatest_depth(estimate: Estimate) -> float:
    """How far below a kernel's peak the log-density may be, for the engine's sums to give its gradient."""
    if estimate.local_scales is None:
        return _LOOPS_DEPTH
    # With factors the density is a sum of its own, whose exponent rounds differently from the gradient's.
    return max(estimate.rtol / _ROUNDING_PER_DEPTH, _SHALLOW)


def _deep_sums(estimate: Estimate, points: Coordinates) -> LogSum:
    """The density and its gradient in array code, with one exponent for both of a pair's terms."""

    def sum_at(engine: Engine, job: PointsJob, signs: Array | None) -> LogSum:
        kernel_sum = engine.kernel_sum.to_device(namespace(job.points.value))

        def block(chunk: slice, span: slice) -> LogSum:
            terms = pair_terms(kernel_sum, job[chunk], span)
            if kernel_sum.local_scales is not None:
                terms.total[:, :, 1:] /= kernel_sum.local_scales[span, None]
            return terms.merged(axis=1)

        sums = sum_in_blocks(block, job.zero_sums(), len(kernel_sum), points.d + 1, progress=False)
        return _along_data_axes(estimate, sums, job.derivatives, signs)

    return estimate.evaluate(
        PointsJob(points, estimate.rtol, derivatives=(0, 1)), estimate.scaled_sum(), sum_at
    )
