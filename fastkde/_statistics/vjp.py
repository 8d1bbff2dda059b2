"""How a loss on a Gaussian estimate's log-densities moves with its samples, weights and bandwidth.

Below, u = W (point - sample) is a pair's whitened offset, and a sample's responsibility for a point is its
share of the density there.
"""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._engine import Engine
from fastkde._inputs.parsing import TIGHTEST_RTOL
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._statistics.derivatives import log_slope
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace, slices

_ORDINARY_REACH = 100.0  # bandwidths; beyond it, the bandwidth's gradient needs tighter sums
_MOST_MAGNIFICATION = 1e9  # of float64's rounding; a point beyond it is summed pair by pair
_BLOCK_ENTRIES = 2**18


@dataclass(frozen=True)
class Loss:
    """What is known at each point."""

    points: Coordinates
    logs: Array
    slopes: Array | None  # of the log-density; given only if the bandwidth's gradient is wanted
    by_logs: Array  # the loss's derivative by each log-density

    def __getitem__(self, index: Array) -> Self:
        slopes = None if self.slopes is None else self.slopes.take(index, axis=0)
        return type(self)(self.points[index], self.logs[index], slopes, self.by_logs[index])

    def where(self, chosen: Array) -> Self:
        return self if chosen.all() else self[namespace(chosen).flatnonzero(chosen)]


@dataclass(frozen=True)
class Gradients:
    """The loss's derivatives."""

    by_samples: Array
    by_weights: Array
    by_bandwidth: Array | None  # by h, each axis's h, or H, whichever was asked for


@dataclass(frozen=True)
class _Sums:
    """Sums over some of the points, each counted by the loss's derivative there."""

    ratios: Array  # (n,), of each sample's kernel over the density
    pulls: Array  # (n, d), of responsibility times u
    scatter: Array  # (d, d), of responsibility times u u^T, over the samples too

    @classmethod
    def filled(cls, estimate: Estimate, value: float) -> Self:
        n, d = estimate.samples.value.shape
        xp = estimate.xp
        return cls(xp.full(n, value), xp.full((n, d), value), xp.full((d, d), value))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.ratios + other.ratios, self.pulls + other.pulls, self.scatter + other.scatter
        )


def gradients(estimate: Estimate, loss: Loss, bandwidth_ndim: int | None) -> Gradients:
    """In O(n + m) memory. All are NaN if the loss depends on a log-density that is not finite.

    `bandwidth_ndim` is that of h, per-axis h or H, or None if no gradient is wanted for the bandwidth.
    """
    xp = estimate.xp
    loss = loss.where(loss.by_logs != 0)
    if not len(loss.points):
        sums = _Sums.filled(estimate, 0.0)
    elif xp.isfinite(loss.logs).all() and xp.isfinite(loss.by_logs).all():
        sums = _sums(estimate, loss)
    else:
        sums = _Sums.filled(estimate, np.nan)

    total = loss.by_logs.sum()
    excess = sums.scatter - total * xp.eye(estimate.samples.d)
    heaviest = 1.0 if estimate.weights is None else estimate.weights.max()
    return Gradients(
        by_samples=sums.pulls @ xp.asarray(estimate.bandwidth.whitening),
        by_weights=(sums.ratios - total) / estimate.total_weight / heaviest,
        by_bandwidth=None
        if bandwidth_ndim is None
        else _by_bandwidth(estimate, excess, bandwidth_ndim),
    )


def _by_bandwidth(estimate: Estimate, excess: Array, ndim: int) -> Array:
    """From the scatter less the kernel's own."""
    xp = estimate.xp
    if ndim == 2:
        whitening = xp.asarray(estimate.bandwidth.whitening)
        return whitening.T @ (excess + excess.T) @ whitening / 4
    by_axis = excess.diagonal() / xp.asarray(estimate.bandwidth.scales)
    return by_axis if ndim == 1 else xp.asarray(by_axis.sum())


def _sums(estimate: Estimate, loss: Loss) -> _Sums:
    """Kernel sums serve each point at which they would not magnify rounding errors too far."""
    xp = estimate.xp
    squared_distance = xp.maximum(
        2 * (_log_peak(estimate) - loss.logs), 1.0
    )  # in bandwidths, from the samples
    magnification = squared_distance
    if loss.slopes is not None:
        reaches = _reaches(_whitened(estimate, loss.points, loss.points))
        magnification = squared_distance + xp.sqrt(squared_distance) * reaches
    near = magnification <= _MOST_MAGNIFICATION
    remote = xp.flatnonzero(~near)

    sums = (
        _by_kernel_sums(estimate, loss.where(near)) if near.any() else _Sums.filled(estimate, 0.0)
    )
    for block in slices(len(remote), math.ceil(_BLOCK_ENTRIES / estimate.samples.value.size)):
        sums += _pair_by_pair(estimate, loss[remote[block]])
    return sums


def _log_peak(estimate: Estimate) -> float:
    return estimate.spec.log_normaliser - estimate.bandwidth.log_volume


def _log_shares(estimate: Estimate) -> Array:
    log_weights = 0.0 if estimate.log_weights is None else estimate.log_weights
    return log_weights - math.log(estimate.total_weight)


def _whitened(estimate: Estimate, rows: Coordinates, points: Coordinates) -> Array:
    """(d, len(rows)) coordinates in bandwidths from the middle of the points."""
    return KernelSum(points, estimate.bandwidth, estimate.spec).whitened(rows)


def _reaches(positions: Array) -> Array:
    """How many bandwidths each point lies from their middle."""
    return abs(positions).max(axis=0)


def _by_kernel_sums(estimate: Estimate, loss: Loss) -> _Sums:
    xp = estimate.xp
    if loss.slopes is None:
        return _swapped(estimate, loss)

    # The scatter is a difference of two sums over positions, which magnifies their errors by the reach.
    positions = _whitened(estimate, loss.points, loss.points)
    importance = abs(loss.by_logs)
    reach = float(importance @ _reaches(positions) / importance.sum())
    if reach > _ORDINARY_REACH and estimate.rtol > 0:
        estimate = replace(estimate, rtol=max(estimate.rtol / reach, TIGHTEST_RTOL))
        logs, slopes = log_slope(estimate, loss.points)
        loss = replace(loss, logs=logs, slopes=slopes)

    sums = _swapped(estimate, loss)
    point_pulls = -loss.by_logs[:, None] * (loss.slopes @ xp.asarray(estimate.bandwidth.root))
    of_points = positions @ point_pulls
    of_samples = _whitened(estimate, estimate.samples, loss.points) @ sums.pulls
    return replace(sums, scatter=of_points - of_samples)


def _swapped(estimate: Estimate, loss: Loss) -> _Sums:
    """The ratios and pulls, as a kernel sum over the points at the samples, for one sign of loss at a time."""
    xp = estimate.xp
    parts = []
    for sign in (1, -1):
        chosen = loss.where(sign * loss.by_logs > 0)
        if not len(chosen.points):
            continue
        log_weights = xp.log(sign * chosen.by_logs) - chosen.logs
        kernel_sum = KernelSum(chosen.points, estimate.bandwidth, estimate.spec, log_weights)
        scaled = Engine.scaled(kernel_sum, _log_peak(estimate), estimate.settings)
        engine = scaled.solver
        log_factor = scaled.log_factor
        found = engine.solve(PointsJob(estimate.samples, estimate.rtol, derivatives=(0, 1)))
        ratios = found[:, 0].value(log_factor)
        ratios *= sign
        pulls = found[:, 1:].times_exp(_log_shares(estimate)).value(log_factor)
        pulls *= -sign  # the kernel's slope is -u K
        parts.append(
            _Sums(ratios, pulls, scatter=xp.zeros((estimate.samples.d, estimate.samples.d)))
        )
    return functools.reduce(operator.add, parts)


def _pair_by_pair(estimate: Estimate, loss: Loss) -> _Sums:
    """For a few points. Kernels are taken relative to that of the nearest sample, so that no large terms cancel."""
    xp = estimate.xp
    whitening = xp.asarray(estimate.bandwidth.whitening)
    log_shares = _log_shares(estimate)
    weightless = xp.isneginf(xp.asarray(log_shares))

    u = -xp.tensordot(
        whitening, estimate.samples.offsets_from(loss.points), axes=1
    )  # (d, points, samples)
    nearest = xp.where(weightless, np.inf, xp.square(u).sum(axis=0)).argmin(axis=1)
    to_nearest = u[:, xp.arange(len(nearest)), nearest]
    steps = xp.tensordot(
        whitening, estimate.samples.offsets_from(estimate.samples[nearest]), axes=1
    )
    log_kernels = (steps * (to_nearest[:, :, None] - steps / 2)).sum(axis=0)
    log_kernels -= xp.where(weightless, -np.inf, log_kernels).max(axis=1, keepdims=True)

    log_terms = log_kernels + log_shares
    largest = log_terms.max(axis=1, keepdims=True)
    log_density = largest + xp.log(xp.exp(log_terms - largest).sum(axis=1, keepdims=True))
    pulls = loss.by_logs[:, None] * xp.exp(log_terms - log_density) * u
    return _Sums(
        ratios=loss.by_logs @ xp.exp(log_kernels - log_density),
        pulls=pulls.sum(axis=1).T,
        scatter=xp.tensordot(pulls, u, axes=([1, 2], [1, 2])),
    )
