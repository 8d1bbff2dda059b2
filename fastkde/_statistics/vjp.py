"""The backward pass of a Gaussian estimate's log-density, on NumPy or CuPy arrays.

`gradients` is the one way in. A framework's wrapper only converts its tensors to a `Loss`, and the
`Gradients` back.

For point j and sample i, let u = W (x_j - X_i) be the whitened offset, and r = s_i K_ij / f_j the
sample's responsibility, its share of the density there. With g_j for the loss's derivative by
log f_j, the derivatives

    by X_i    are  W^T sum_j g_j r u,
    by w_i    are  sum_j g_j (K_ij / f_j - 1) / sum w,
    by H      are  W^T sum_j g_j (sum_i r u u^T - I) W / 2.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._engine import Engine
from fastkde._inputs.parsing import TIGHTEST_RTOL
from fastkde._margins.statistics import MOST_MAGNIFICATION, ORDINARY_DISTANCE
from fastkde._model.bandwidth_matrix import times
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._statistics.derivatives import logpdf_and_gradient
from fastkde._statistics.estimate import Estimate
from fastkde._tuning.statistics import PAIRWISE_ENTRIES
from fastkde._util.arrays import Array, namespace, slices


@dataclass(frozen=True, kw_only=True)
class Loss:
    """What is known at each point, in the samples' memory."""

    points: Coordinates
    logs: Array  # the log-densities, from the forward pass
    slopes: Array | None  # their gradients; given only if the bandwidth's gradient is wanted
    by_logs: Array  # the loss's derivative by each log-density
    bandwidth_ndim: int | None  # 0 for the gradient by h, 1 by each axis's h, 2 by H; None for none

    def __getitem__(self, index: Array) -> Self:
        return replace(
            self,
            points=self.points[index],
            logs=self.logs[index],
            slopes=None if self.slopes is None else self.slopes.take(index, axis=0),
            by_logs=self.by_logs[index],
        )

    def where(self, is_chosen: Array) -> Self:
        return self if is_chosen.all() else self[namespace(is_chosen).flatnonzero(is_chosen)]


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """The loss's derivatives. Those by the points need no sum: they are `by_logs * slopes`."""

    by_samples: Array
    by_weights: Array
    by_bandwidth: Array | None  # by h, each axis's h, or H, whichever was asked for


@dataclass(frozen=True, kw_only=True)
class _Sums:
    """Over some of the points, each counted g_j times."""

    ratios: Array  # (n,), of K_ij / f_j
    pulls: Array  # (n, d), of r u
    scatter: Array  # of r u u^T, over the samples too: (d, d), or its diagonal if that will do

    @classmethod
    def filled(cls, estimate: Estimate, loss: Loss, value: float) -> Self:
        n, d = estimate.samples.table.shape
        xp = estimate.xp
        return cls(
            ratios=xp.full(n, value),
            pulls=xp.full((n, d), value),
            scatter=xp.full(_scatter_shape(loss), value),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            ratios=self.ratios + other.ratios,
            pulls=self.pulls + other.pulls,
            scatter=self.scatter + other.scatter,
        )


def _scatter_shape(loss: Loss) -> tuple[int, ...]:
    d = loss.points.d
    return (d, d) if loss.bandwidth_ndim == 2 else (d,)


def _products(left: Array, right: Array, loss: Loss) -> Array:
    """`left @ right.T` for two (d, count) arrays, in the shape of the scatter."""
    if loss.bandwidth_ndim == 2:
        return left @ right.T
    if namespace(left) is np:  # CuPy's einsum would copy both, for a batch of thin products
        return np.einsum("kj,kj->k", left, right)
    return (left * right).sum(axis=1)


def gradients(estimate: Estimate, loss: Loss) -> Gradients:
    """The product of the loss's derivatives with the Jacobian of `logpdf`, in O(n + m) memory.

    Args:
        estimate: Gaussian, with no bounds and no local scales.
        loss: What the forward pass found, and how the loss depends on it.

    Returns:
        The gradients, which are all NaN if the loss depends on a log-density that is not finite.
    """
    xp = estimate.xp
    loss = loss.where(loss.by_logs != 0)
    if not len(loss.points):
        sums = _Sums.filled(estimate, loss, 0.0)
    elif xp.isfinite(loss.logs).all() and xp.isfinite(loss.by_logs).all():
        sums = _sums(estimate, loss)
    else:
        sums = _Sums.filled(estimate, loss, np.nan)

    total = loss.by_logs.sum()
    heaviest = 1.0 if estimate.weights is None else estimate.weights.max()
    by_bandwidth = None
    if loss.bandwidth_ndim is not None:
        by_bandwidth = _by_bandwidth(estimate, sums.scatter, total, loss.bandwidth_ndim)
    return Gradients(
        by_samples=times(sums.pulls, estimate.bandwidth.compact_whitening),
        by_weights=(sums.ratios - total) / estimate.total_weight / heaviest,
        by_bandwidth=by_bandwidth,
    )


def _by_bandwidth(estimate: Estimate, scatter: Array, total: Array, ndim: int) -> Array:
    """From the scatter less the kernel's own, which counts `total` times."""
    xp = estimate.xp
    if ndim == 2:
        whitening = xp.asarray(estimate.bandwidth.whitening)
        excess = (scatter + scatter.T) / 2 - total * xp.eye(len(scatter))
        return whitening.T @ excess @ whitening / 2
    by_axis = (scatter - total) / xp.asarray(estimate.bandwidth.scales)
    return by_axis if ndim == 1 else xp.asarray(by_axis.sum())


def _sums(estimate: Estimate, loss: Loss) -> _Sums:
    """Kernel sums serve each point at which they would not magnify rounding errors too far."""
    positions = None if loss.slopes is None else _positions(estimate, loss.points, loss)
    is_near = _magnifications(estimate, loss, positions) <= MOST_MAGNIFICATION
    if is_near.all():
        return _by_kernel_sums(estimate, loss, positions)
    sums = _Sums.filled(estimate, loss, 0.0)
    if is_near.any():
        near = loss.where(is_near)
        if positions is not None:
            positions = _positions(estimate, near.points, near)  # from their own centre
        sums = _by_kernel_sums(estimate, near, positions)
    remote = estimate.xp.flatnonzero(~is_near)
    for chunk in slices(len(remote), math.ceil(PAIRWISE_ENTRIES / estimate.samples.table.size)):
        sums += _pair_by_pair(estimate, loss[remote[chunk]])
    return sums


def _magnifications(estimate: Estimate, loss: Loss, positions: Array | None) -> Array:
    """K_ij / f_j takes one large exponent from another, and the scatter one large position."""
    xp = estimate.xp
    squared_distances = xp.maximum(2 * (_log_peak(estimate) - loss.logs), 1.0)  # from the samples
    if positions is None:
        return squared_distances
    return squared_distances + xp.sqrt(squared_distances) * _distances_from_centre(positions)


def _log_peak(estimate: Estimate) -> float:
    return estimate.spec.log_normaliser - estimate.bandwidth.log_volume


def _log_shares(estimate: Estimate) -> float | Array:
    log_weights = 0.0 if estimate.log_weights is None else estimate.log_weights
    return log_weights - math.log(estimate.total_weight)


def _positions(estimate: Estimate, coordinates: Coordinates, loss: Loss) -> Array:
    """(d, len(coordinates)), whitened, and measured from the centre of the loss's points."""
    return KernelSum(loss.points, estimate.bandwidth, estimate.spec).whitened(coordinates)


def _distances_from_centre(positions: Array) -> Array:
    return namespace(positions).maximum(positions.max(axis=0), -positions.min(axis=0))


def _by_kernel_sums(estimate: Estimate, loss: Loss, positions: Array | None) -> _Sums:
    """As u is a point's position less a sample's, the scatter comes from the pulls on each."""
    if loss.slopes is None or positions is None:
        return _at_samples(estimate, loss)
    slopes = loss.slopes

    # That difference magnifies the pulls' errors by the size of the positions.
    importance = abs(loss.by_logs)
    distance = float(importance @ _distances_from_centre(positions) / importance.sum())
    if distance > ORDINARY_DISTANCE and estimate.rtol > 0:
        estimate = replace(estimate, rtol=max(estimate.rtol / distance, TIGHTEST_RTOL))
        logs, slopes = logpdf_and_gradient(estimate, loss.points)
        loss = replace(loss, logs=logs, slopes=slopes)

    sums = _at_samples(estimate, loss)
    point_pulls = times(slopes, estimate.bandwidth.compact_root)
    point_pulls *= -loss.by_logs[:, None]
    of_points = _products(positions, point_pulls.T, loss)
    of_samples = _products(_positions(estimate, estimate.samples, loss), sums.pulls.T, loss)
    return replace(sums, scatter=of_points - of_samples)


def _at_samples(estimate: Estimate, loss: Loss) -> _Sums:
    """The ratios and pulls. A kernel sum's weights have no sign, so each sign has its own."""
    rising = loss.where(loss.by_logs > 0)
    falling = loss.where(loss.by_logs < 0)
    if not len(falling.points):
        return _swapped(estimate, rising, sign=1)
    if not len(rising.points):
        return _swapped(estimate, falling, sign=-1)
    return _swapped(estimate, rising, sign=1) + _swapped(estimate, falling, sign=-1)


def _swapped(estimate: Estimate, loss: Loss, sign: int) -> _Sums:
    """One kernel sum with the roles swapped: over the points, with weights |g_j| / f_j."""
    xp = estimate.xp
    log_weights = xp.log(sign * loss.by_logs) - loss.logs
    kernel_sum = KernelSum(loss.points, estimate.bandwidth, estimate.spec, log_weights=log_weights)
    scaled_sum = Engine.scaled(kernel_sum, _log_peak(estimate), estimate.settings)
    job = PointsJob(estimate.samples, estimate.rtol, derivatives=(0, 1))
    found = scaled_sum.solver.solve(job)

    ratios = found[:, 0].value(scaled_sum.log_factor)
    ratios *= sign
    pulls = found[:, 1:].times_exp(_log_shares(estimate)).value(scaled_sum.log_factor)
    pulls *= -sign  # the kernel's slope is -u K
    return _Sums(ratios=ratios, pulls=pulls, scatter=xp.zeros(_scatter_shape(loss)))


def _pair_by_pair(estimate: Estimate, loss: Loss) -> _Sums:
    """For a few points, in arrays of shape (d, points, samples)."""
    xp = estimate.xp
    log_shares = _log_shares(estimate)
    u = -_whitened_offsets(estimate, loss.points)
    log_kernels = _relative_log_kernels(estimate, u)

    log_terms = log_kernels + log_shares
    largest = log_terms.max(axis=1, keepdims=True)
    log_density = largest + xp.log(xp.exp(log_terms - largest).sum(axis=1, keepdims=True))
    responsibilities = xp.exp(log_terms - log_density)
    pulls = loss.by_logs[:, None] * responsibilities * u
    return _Sums(
        ratios=loss.by_logs @ xp.exp(log_kernels - log_density),
        pulls=pulls.sum(axis=1).T,
        scatter=_products(pulls.reshape(len(u), -1), u.reshape(len(u), -1), loss),
    )


def _whitened_offsets(estimate: Estimate, points: Coordinates) -> Array:
    """(d, points, samples)."""
    offsets = estimate.samples.offsets_from(points)
    return estimate.bandwidth.whitened(offsets.reshape(len(offsets), -1)).reshape(offsets.shape)


def _relative_log_kernels(estimate: Estimate, u: Array) -> Array:
    """Each kernel over the largest that has weight at that point, with no large terms to cancel.

    For a sample one step beyond the nearest, whose offset is v, (|v|^2 - |v - step|^2) / 2 is
    step . (v - step / 2).
    """
    xp = estimate.xp
    is_weightless = xp.isneginf(xp.asarray(_log_shares(estimate)))
    nearest = xp.where(is_weightless, np.inf, xp.square(u).sum(axis=0)).argmin(axis=1)
    to_nearest = u[:, xp.arange(len(nearest)), nearest]
    steps = _whitened_offsets(estimate, estimate.samples[nearest])
    log_kernels = (steps * (to_nearest[:, :, None] - steps / 2)).sum(axis=0)
    return log_kernels - xp.where(is_weightless, -np.inf, log_kernels).max(axis=1, keepdims=True)
