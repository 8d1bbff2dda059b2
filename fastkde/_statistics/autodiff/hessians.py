"""The Hessian of any estimate's log-density, from the engine's sums."""

from dataclasses import replace

from fastkde._margins.autodiff import MOST_SQUARED_DISTANCE, SHALLOW_SQUARED_DISTANCE
from fastkde._model.bandwidth_matrix import times
from fastkde._model.coordinates import Coordinates
from fastkde._statistics import capabilities, derivatives
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace


def log_hessians(estimate: Estimate, points: Coordinates) -> tuple[Array, Array]:
    """(m, d, d) in the data's units, and which points are too far out for theirs to be trusted."""
    capabilities.require(estimate, "hessian", "a second derivative of logpdf")
    xp = points.xp
    log_axes = estimate.log_axes
    smoothed = points if log_axes is None else log_axes.smoothed(points)
    slopes, hessians = _smoothed(estimate, smoothed)

    squared_distances = xp.square(times(slopes, estimate.bandwidth.compact_root)).sum(axis=1)
    if estimate.local_scales is not None:
        squared_distances *= float(estimate.local_scales.max()) ** 2
    deep = xp.flatnonzero(squared_distances > SHALLOW_SQUARED_DISTANCE)
    if len(deep) and estimate.rtol > 0:
        slopes[deep], hessians[deep] = _smoothed(replace(estimate, rtol=0.0), smoothed[deep])

    for axis in [] if log_axes is None else log_axes.axes:
        # log f(x) = log g(y) - y, where y = log x.
        x = points.offsets_along(axis, 0.0)[:, None]
        hessians[:, axis, axis] -= slopes[:, axis] - 1
        hessians[:, axis] /= x
        hessians[:, :, axis] /= x
    is_compact = estimate.built_in_spec("logpdf").profile.compact  # its terms have no exponents
    return hessians, (squared_distances > MOST_SQUARED_DISTANCE) & (not is_compact)


def _smoothed(estimate: Estimate, points: Coordinates) -> tuple[Array, Array]:
    """The slopes and the Hessians, in the coordinates in which the samples are smoothed."""
    logs, slopes = derivatives.logpdf_and_gradient(estimate, points)
    relative = derivatives.derivative(estimate, points, 2, log_factors=-logs)
    return slopes, relative - slopes[:, :, None] * slopes[:, None, :]


def hessian_products(hessians: Array, by_logs: Array, tangents: Array) -> Array:
    """g H t at each point. One that is given no weight passes no NaN on."""
    products = by_logs * (hessians * tangents[..., None, :]).sum(axis=-1)
    is_ignored = (by_logs == 0) | (tangents == 0).all(axis=-1, keepdims=True)
    return namespace(products).where(is_ignored, 0.0, products)
