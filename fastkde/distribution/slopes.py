"""Gradients and Hessians in the data's coordinates."""

import math

import numpy as np

from fastkde.arrays import Array, namespace
from fastkde.derivatives import differentiable, symmetric_tensor
from fastkde.distribution.estimate import Estimate
from fastkde.logsum import LogSum
from fastkde.mixture import Query
from fastkde.rows import Rows

MOST_HESSIAN_AXES = 64


def require_differentiable(estimate: Estimate, order: int, action: str) -> None:
    if not differentiable(estimate.built_in_shape(action).profile, order):
        raise ValueError(
            f"kernel: {action} is not defined for the {estimate.kernel.name_or_function} kernel, whose "
            f"{'slope' if order > 1 else 'value'} jumps. Use a smoother one, such as gaussian or biweight."
        )


def _log_unit(estimate: Estimate) -> float:
    """Derivatives are carried per this length, which keeps them in range whatever the data's units."""
    return float(np.log(estimate.summed_bandwidth.scales).mean())


def _sums(estimate: Estimate, points: Rows, orders: tuple[int, ...]) -> LogSum:
    """The density if `orders` has 0, then the flattened derivative tensor per `_log_unit`."""
    xp, d, order, skipped = namespace(points.high), points.d, orders[-1], len(orders) - 1
    whitening = xp.asarray(-estimate.summed_bandwidth.whitening * math.exp(_log_unit(estimate)))

    def unwhitened(partials: Array) -> Array:
        tensor = symmetric_tensor(partials[:, skipped:], d, order)
        for _ in range(order):  # each turn converts the last axis and moves it to the front
            tensor = (tensor.reshape(-1, d) @ whitening).reshape(tensor.shape).swapaxes(1, -1)
        return xp.hstack([partials[:, :skipped], tensor.reshape(len(tensor), d**order)])

    def convert(sums: LogSum, signs: Array | None) -> LogSum:
        sums, width = sums.on_row_scales(), sums.total.shape[1]
        total = sums.total @ unwhitened(xp.eye(width)) if width <= 64 else unwhitened(sums.total)
        if signs is not None:
            total[:, skipped:] *= signs if order == 1 else (signs[:, None] * signs[:, :, None]).reshape(-1, d * d)
        scale = xp.broadcast_to(sums.scale[:, :1], total.shape)
        return LogSum(scale.copy() if any(scale.strides) else scale, total)

    return estimate.evaluate(Query(points, estimate.rtol, orders=orders), convert=convert)


def derivative(estimate: Estimate, points: Rows, order: int) -> Array:
    """The gradient for order 1, the Hessian for order 2."""
    require_differentiable(estimate, order, ("gradient", "hessian")[order - 1])
    if order == 2 and points.d > MOST_HESSIAN_AXES:
        raise ValueError(f"data: hessian serves at most {MOST_HESSIAN_AXES} dimensions, not {points.d}.")
    values = _sums(estimate, points, (order,)).value(-order * _log_unit(estimate), overwrite=True)
    return values.reshape(len(points), *[points.d] * order)


def log_slope(estimate: Estimate, points: Rows, action: str = "log_gradient") -> tuple[Array, Array]:
    """The log-density and its gradient. The ratio is taken before either part can underflow."""
    estimate.require_non_negative(action)
    require_differentiable(estimate, 1, action)
    if estimate.factors is None:
        both = _sums(estimate, points, (0, 1))
        density, slopes = both[:, 0], both[:, 1:]
    else:
        density, slopes = estimate.evaluate(Query(points, estimate.rtol)), _sums(estimate, points, (1,))
    xp, unit = namespace(points.high), math.exp(_log_unit(estimate))
    ratios = xp.empty((len(points), points.d))
    for axis in range(points.d):
        xp.divide(slopes.total[:, axis], density.total, out=ratios[:, axis])
    ratios /= unit
    if any(slopes.scale.strides) or estimate.factors is not None:
        ratios *= xp.exp(slopes.scale - density.scale[:, None])
    return density.log(), ratios
