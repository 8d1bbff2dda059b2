"""Log-densities and their gradients, for small problems all at once or by the engine one by one.

`fastkde._statistics.vjp` has the formulas. Each function for small problems also says which of
them it has served. The engine takes the others, and it is there that bad input is refused.
"""

import numpy as np

from fastkde._engine.offset_sums import Sources, is_small, offset_sums
from fastkde._margins.autodiff import MOST_SMALL_MAGNIFICATION
from fastkde._model.coordinates import Coordinates
from fastkde._model.whitenings import symmetric_part
from fastkde._statistics import vjp
from fastkde._statistics.autodiff.passes import Arguments
from fastkde._statistics.autodiff.problems import Problems
from fastkde._statistics.distribution import distribution_of
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace, to_host


def engine_values(estimate: Estimate, points: Coordinates, with_slopes: bool) -> Array:
    """(m, 1) log-densities, beside their slopes if those are asked for."""
    distribution = distribution_of(estimate)
    if not with_slopes:
        return distribution.logpdf(points)[:, None]
    logs, slopes = distribution.logpdf_and_gradient(points, "a differentiable logpdf")
    return points.xp.concatenate([logs[:, None], slopes], axis=1)


def engine_gradients(problems: Problems, problem: int, values: Array, by_logs: Array) -> Arguments:
    """The bandwidth's is found only if there are slopes among the values."""
    has_slopes = values.shape[1] > 1
    loss = vjp.Loss(
        points=problems.points(problem),
        logs=values[:, 0],
        slopes=values[:, 1:] if has_slopes else None,
        by_logs=by_logs[:, 0],
        bandwidth_ndim=problems.bandwidth_ndim if has_slopes else None,
    )
    found = vjp.gradients(problems.estimate(problem), loss)
    return Arguments(
        data=found.by_samples, bandwidth=found.by_bandwidth, weights=found.by_weights[:, None]
    )


def small_values(problems: Problems, with_slopes: bool, out: Array) -> Array:
    """Writes what `engine_values` gives into `out`. Returns which problems are served."""
    points, data, *_ = problems.given
    if not _are_small(problems, points, data):
        return np.zeros(len(problems), bool)
    xp = problems.xp
    log_shares = problems.log_shares
    sources = Sources(positions=data, log_weights=log_shares, factors=xp.ones(log_shares.shape))
    whitenings = problems.whitenings
    sums = offset_sums(points, sources, whitenings, problems.settings, with_slopes)

    out[:, :, :1] = sums.scales + xp.log(sums.totals) + problems.log_peaks
    if with_slopes:
        xp.divide(whitenings.over_variance(sums.offsets), sums.totals, out=out[:, :, 1:])

    is_shallow = (sums.scales > -MOST_SMALL_MAGNIFICATION).all(axis=(1, 2))
    is_valid = (log_shares < np.inf).all(axis=(1, 2)) & _are_finite(data)
    return to_host(is_shallow & is_valid & _are_finite(out)) & problems.has_ordinary_bandwidth


def small_gradients(problems: Problems, values: Array, by_logs: Array, out: Arguments) -> Array:
    """Writes the parameters' gradients into those that `out` has. Returns which are served."""
    points, data, *_ = problems.given
    if not _are_small(problems, data, points):
        return np.zeros(len(problems), bool)
    xp = problems.xp
    whitenings = problems.whitenings
    depths = problems.log_peaks - values[:, :, :1]
    is_used = by_logs != 0
    sources = Sources(
        positions=points, log_weights=xp.where(is_used, depths, -np.inf), factors=by_logs
    )
    needs_pulls = out.data is not None or out.bandwidth is not None
    sums = offset_sums(data, sources, whitenings, problems.settings, needs_pulls)
    scales = xp.where(is_used.any(axis=1, keepdims=True), sums.scales, 0.0)

    total = by_logs.sum(axis=1, keepdims=True)
    is_served = (depths < MOST_SMALL_MAGNIFICATION).all(axis=(1, 2)) & _are_finite(sums.totals)
    if out.weights is not None:
        log_totals = problems.log_total_weights
        out.weights[...] = sums.totals * xp.exp(scales - log_totals) - total * xp.exp(-log_totals)
    if needs_pulls:
        pulls = sums.offsets
        pulls *= xp.exp(scales + problems.log_shares)
        by_data = whitenings.over_variance(pulls)
        is_served &= _are_finite(by_data)
    if out.data is not None:
        out.data[...] = by_data
    if out.bandwidth is not None:
        is_served &= _by_bandwidth(problems, by_logs * values[:, :, 1:], by_data, total, out)
    return to_host(is_served) & problems.has_ordinary_bandwidth


def _by_bandwidth(
    problems: Problems, by_points: Array, by_data: Array, total: Array, out: Arguments
) -> Array:
    """Stretching the kernels changes only their volume if every position is stretched with them.

    So with T = sum x by_x^T over the points and the data, and G = `total`, the gradient by H is
    -H^-1 (T + G I) / 2. Returns which problems are compact enough for the sum in T.
    """
    xp = problems.xp
    whitenings = problems.whitenings
    origin = problems.given.points[:, :1]
    points = problems.given.points - origin
    data = problems.given.data - origin
    if problems.bandwidth_ndim == 2:
        moments = by_points.swapaxes(1, 2) @ points + by_data.swapaxes(1, 2) @ data
        moments += total * xp.eye(data.shape[2])
        out.bandwidth[...] = -symmetric_part(whitenings.over_variance(moments)) / 2
    else:
        width_count = whitenings.matrices.shape[2]  # 1, or d
        axes_per_width = data.shape[2] // width_count
        moments = _products(by_points, points, width_count) + _products(by_data, data, width_count)
        moments += total * axes_per_width
        out.bandwidth[...] = -moments * whitenings.matrices
    spreads = abs(whitenings.whitened(points)).max(axis=(1, 2))
    return spreads < MOST_SMALL_MAGNIFICATION


def _products(left: Array, right: Array, columns: int) -> Array:
    """The diagonal of left^T right, or with one column its trace, as (problems, 1, columns)."""
    left = left.reshape(len(left), -1, columns)
    right = right.reshape(left.shape)
    if namespace(left) is np:  # CuPy's einsum would copy both, for a batch of thin products
        return np.einsum("pjk,pjk->pk", left, right)[:, None]
    return (left * right).sum(axis=1, keepdims=True)


def _are_small(problems: Problems, points: Array, sources: Array) -> bool:
    if not problems.residuals.is_empty:
        return False
    _, n, d = sources.shape
    return is_small(points.shape[1], n, d, full_matrix=problems.bandwidth_ndim == 2)


def _are_finite(stacked: Array) -> Array:
    return namespace(stacked).isfinite(stacked).all(axis=(1, 2))
