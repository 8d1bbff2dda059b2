"""Gradients and Hessians in the data's coordinates."""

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


def _sums(estimate: Estimate, points: Rows, orders: tuple[int, ...]) -> LogSum:
    """The density if `orders` has 0, then the flattened derivative tensor, with each axis in its own scale."""
    xp, d, order, bandwidth = namespace(points.high), points.d, orders[-1], estimate.summed_bandwidth
    skipped, whitening = len(orders) - 1, xp.asarray(-bandwidth.whitening * bandwidth.scales)

    def convert(sums: LogSum, signs: Array | None) -> LogSum:
        sums = sums.on_row_scales()
        tensor = symmetric_tensor(sums.total[:, skipped:], d, order)
        for _ in range(order):  # each turn converts the last axis and moves it to the front
            tensor = (tensor.reshape(-1, d) @ whitening).reshape(tensor.shape).swapaxes(1, -1)
            if signs is not None:
                tensor = tensor * signs.reshape(*signs.shape, *[1] * (order - 1))
        total = tensor.reshape(len(tensor), d**order)
        total = xp.hstack([sums.total[:, :1], total]) if skipped else total
        scale = xp.broadcast_to(sums.scale[:, :1], total.shape)
        return LogSum(scale.copy() if any(scale.strides) else scale, total)

    return estimate.evaluate(Query(points, estimate.rtol, orders=orders), convert=convert)


def derivative(estimate: Estimate, points: Rows, order: int) -> Array:
    """The gradient for order 1, the Hessian for order 2."""
    require_differentiable(estimate, order, ("gradient", "hessian")[order - 1])
    if order == 2 and points.d > MOST_HESSIAN_AXES:
        raise ValueError(f"data: hessian serves at most {MOST_HESSIAN_AXES} dimensions, not {points.d}.")
    log_scales = np.log(estimate.summed_bandwidth.scales)
    log_units = log_scales if order == 1 else np.add.outer(log_scales, log_scales)
    sums = _sums(estimate, points, (order,))
    return sums.value(-log_units.ravel()).reshape(len(points), *log_units.shape)


def log_slope(estimate: Estimate, points: Rows, action: str = "log_gradient") -> tuple[Array, Array]:
    """The log-density and its gradient. The ratio is taken before either part can underflow."""
    estimate.require_non_negative(action)
    require_differentiable(estimate, 1, action)
    xp = namespace(points.high)
    if estimate.factors is None:
        both = _sums(estimate, points, (0, 1))
        density, slopes = both[:, 0], both[:, 1:]
    else:
        density, slopes = estimate.evaluate(Query(points, estimate.rtol)), _sums(estimate, points, (1,))
    ratio = slopes.total / density.total[:, None] * xp.exp(slopes.scale - density.scale[:, None])
    return density.log(), ratio / xp.asarray(estimate.summed_bandwidth.scales)
