"""How a Gaussian log-density and its gradients change along a tangent, in blocks of pairs.

Whiten the points to p and the samples to X, and let a prime be the rate of change. The bandwidth's
tangent moves the whitening, by W' = -D W, and so is part of p' and X'. With responsibilities r and
the loss's derivatives g, as in `fastkde._statistics.vjp`, the gradients come from

    the pulls on the points     g_j (p_j - sum_i r_ij X_i),
    the pulls on the samples    sum_j g_j r_ij (p_j - X_i),

and the product rule gives their rates. Positions are measured from a sample near the points, so
that every sum over pairs is a product of matrices in which nothing large cancels.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastkde._margins.autodiff import CURVATURE_ROUNDINGS, TIGHTEST_CURVATURE_RTOL
from fastkde._model.whitenings import symmetric_part, times_each
from fastkde._statistics.autodiff.passes import Arguments
from fastkde._statistics.autodiff.problems import Problems
from fastkde._tuning import autodiff as tuning
from fastkde._util.arrays import Array, slices
from fastkde._util.caching import cached_property

_EPS = float(np.finfo(np.float64).eps)


class _Moving(NamedTuple):
    value: Array
    rate: Array


def rates(problems: Problems, tangents: Arguments) -> Array:
    """Of the log-densities, as (problems, m, 1)."""
    found = problems.xp.empty((*problems.given.points.shape[:2], 1))
    for block in _blocks(_Motion(problems, tangents), problems.given.points):
        found[block.members, block.chunk] = _ungrouped(block.log_rates())
    return found


def curvature(problems: Problems, by_logs: Array, tangents: Arguments, out: Arguments) -> None:
    """Adds the gradients' rates to those that `out` has."""
    xp = problems.xp
    # A point that the loss ignores passes no NaN on.
    points = xp.where(by_logs == 0, problems.given.data[:, :1], problems.given.points)
    for block in _blocks(_Motion(problems, tangents), points):
        members = block.members
        g = block.grouped(by_logs)
        on_points = block.pulls_on_points(g)
        if out.points is not None:
            out.points[members, block.chunk] = -_ungrouped(block.gradient_rates(on_points))
        if out.weights is not None:
            out.weights[members] += block.by_weights_rates(g)
        if out.data is None and out.bandwidth is None:
            continue
        on_samples = block.pulls_on_samples(g)
        if out.data is not None:
            out.data[members] += block.gradient_rates(on_samples).sum(axis=1)
        if out.bandwidth is not None:
            out.bandwidth[members] += block.by_bandwidth_rates(g, on_points, on_samples)


@dataclass(frozen=True)
class _Motion:
    problems: Problems
    tangents: Arguments

    @cached_property
    def stretches(self) -> Array:
        """D, which is W H' W^T / 2, or the diagonal h' / h."""
        whitenings = self.problems.whitenings
        xp = self.problems.xp
        if self.tangents.bandwidth is None:
            return xp.zeros((len(self.problems), 1, 1))
        tangent = xp.asarray(self.tangents.bandwidth)
        if self.problems.bandwidth_ndim < 2:
            return tangent * whitenings.matrices
        return symmetric_part(whitenings.whitened(whitenings.whitened(tangent).swapaxes(1, 2))) / 2


def _blocks(motion: _Motion, points: Array) -> Iterator["_Block"]:
    """Points share an origin if they are near enough to it, and otherwise each has its own."""
    problems = motion.problems
    count, m, d = points.shape
    n = problems.given.data.shape[1]
    numbers = tuning.BLOCK_NUMBERS if problems.xp is np else tuning.GPU_BLOCK_NUMBERS
    rows = max(numbers // n, tuning.FEWEST_BLOCK_POINTS)
    farthest = max(problems.rtol, TIGHTEST_CURVATURE_RTOL) / (CURVATURE_ROUNDINGS * _EPS)
    for members in slices(count, math.ceil(numbers / n / max(m, d))):
        for chunk in slices(m, rows):
            block = _Block(motion, members, chunk, points[members, None, chunk])
            if (block.points.value**2).sum(axis=3).max() <= farthest:
                yield block
                continue
            per_point = (members.stop - members.start) * n * d
            for part in slices(chunk.stop - chunk.start, math.ceil(numbers / per_point)):
                own = slice(chunk.start + part.start, chunk.start + part.stop)
                yield _Block(motion, members, own, points[members, own, None])


class _Block:
    """Some points of some problems, in arrays of shape (problems, origins, rows, columns)."""

    def __init__(self, motion: _Motion, members: slice, chunk: slice, points: Array) -> None:
        problems = motion.problems
        self.members = members
        self.chunk = chunk
        self._problems = problems
        self._tangents = motion.tangents
        self._xp = problems.xp
        self._grouping = points.shape[:3]
        self._whitenings = problems.whitenings[members]
        self._stretches = motion.stretches[members]
        self._log_shares = self._of_samples(problems.log_shares)

        data = self._of_samples(problems.given.data)
        origins = self._nearest(data, points.mean(axis=2, keepdims=True))
        residuals = problems.residuals
        points = points - origins
        data = data - origins
        if residuals.points is not None:
            points += self.grouped(residuals.points)
        if residuals.data is not None:
            data += self._of_samples(residuals.data)
        steps = motion.tangents
        self.points = self._moving(
            points, None if steps.points is None else self.grouped(steps.points)
        )
        self.samples = self._moving(
            data, None if steps.data is None else self._of_samples(steps.data)
        )

    def grouped(self, at_points: Array) -> Array:
        return at_points[self.members, self.chunk].reshape(*self._grouping, -1)

    def _of_samples(self, at_samples: Array) -> Array:
        return at_samples[self.members, None]

    def _nearest(self, data: Array, centres: Array) -> Array:
        """The sample with the largest term at each centre."""
        offsets = self._whitenings.whitened(data - centres)
        rows = (self._log_shares - _dots(offsets, offsets) / 2).argmax(axis=2)
        return data[self._xp.arange(len(data))[:, None, None], 0, rows]

    def _moving(self, offsets: Array, tangents: Array | None) -> _Moving:
        value = self._whitenings.whitened(offsets)
        rate = -times_each(value, self._stretches)
        if tangents is not None:
            rate += self._whitenings.whitened(tangents)
        return _Moving(value, rate)

    # Over the pairs

    @cached_property
    def _log_ratios(self) -> Array:
        """log (K_ij / f_j)."""
        samples = self.samples.value
        log_kernels = self.points.value @ _flipped(samples)
        log_kernels -= _flipped(_dots(samples, samples)) / 2
        log_kernels -= (log_kernels + _flipped(self._log_shares)).max(axis=3, keepdims=True)
        terms = self._xp.exp(log_kernels + _flipped(self._log_shares))
        log_kernels -= self._xp.log(terms.sum(axis=3, keepdims=True))
        return log_kernels

    @cached_property
    def _responsibilities(self) -> Array:
        return self._xp.exp(self._log_ratios + _flipped(self._log_shares))

    @cached_property
    def _per_total_weight(self) -> Array:
        return self._xp.exp(-self._of_samples(self._problems.log_total_weights))

    @cached_property
    def _share_rates(self) -> Array:
        """The weights' tangents over the total weight, as a row."""
        return _flipped(self._of_samples(self._tangents.weights)) * self._per_total_weight

    @cached_property
    def _reweighting(self) -> Array:
        """The rates of the terms over f_j, from the weights alone."""
        ratios = self._xp.exp(self._log_ratios)
        return self._xp.where(self._share_rates == 0, 0.0, ratios * self._share_rates)

    @cached_property
    def _log_kernel_rates(self) -> Array:
        """Less the part that all of a point's samples share."""
        found = self.points.rate @ _flipped(self.samples.value)
        if self._tangents.data is not None or self._tangents.bandwidth is not None:
            found += self.points.value @ _flipped(self.samples.rate)
            found -= _flipped(_dots(*self.samples))
        return found

    @cached_property
    def _log_sum_rates(self) -> Array:
        """Less that same part."""
        found = _dots(self._responsibilities, self._log_kernel_rates)
        if self._tangents.weights is not None:
            found += self._reweighting.sum(axis=3, keepdims=True)
        return found

    @cached_property
    def _responsibility_rates(self) -> Array:
        found = self._log_kernel_rates - self._log_sum_rates
        found *= self._responsibilities
        if self._tangents.weights is not None:
            found += self._reweighting
        return found

    # The results

    def log_rates(self) -> Array:
        d = self.points.value.shape[3]
        stretches = self._stretches[:, None]
        if stretches.shape[2] > 1:
            stretches = stretches * self._xp.eye(d)
        volume_rates = stretches.sum(axis=(2, 3), keepdims=True) * (d // stretches.shape[3])
        found = self._log_sum_rates - _dots(*self.points) - volume_rates
        if self._tangents.weights is not None:
            found -= self._share_rates.sum(axis=3, keepdims=True)
        return found

    def pulls_on_points(self, g: Array) -> _Moving:
        r = self._responsibilities
        mean_rates = self._responsibility_rates @ self.samples.value + r @ self.samples.rate
        return _Moving(
            value=g * (self.points.value - r @ self.samples.value),
            rate=g * (self.points.rate - mean_rates),
        )

    def pulls_on_samples(self, g: Array) -> _Moving:
        r = _flipped(self._responsibilities)
        r_rate = _flipped(self._responsibility_rates)

        def pulls(by_pair: Array, points: Array, samples: Array) -> Array:
            return by_pair @ (g * points) - (by_pair @ g) * samples

        return _Moving(
            value=pulls(r, self.points.value, self.samples.value),
            rate=pulls(r_rate, self.points.value, self.samples.value)
            + pulls(r, self.points.rate, self.samples.rate),
        )

    def gradient_rates(self, pulls: _Moving) -> Array:
        """Of W^T times the pulls."""
        return self._whitenings.pulled_back(pulls.rate - times_each(pulls.value, self._stretches))

    def by_weights_rates(self, g: Array) -> Array:
        """Of sum_j g_j (K_ij / f_j - 1) / sum w."""
        ratio_rates = self._log_kernel_rates - self._log_sum_rates
        ratio_rates *= self._xp.exp(self._log_ratios)
        found = _flipped(ratio_rates) @ g
        if self._tangents.weights is not None:
            found += g.sum(axis=2, keepdims=True) * self._share_rates.sum(axis=3, keepdims=True)
        return (found * self._per_total_weight).sum(axis=1)

    def by_bandwidth_rates(self, g: Array, on_points: _Moving, on_samples: _Moving) -> Array:
        """Of W^T A W / 2, or of A's diagonal over h, where A = sum_j g_j (sum_i r u u^T - I)."""
        is_matrix = self._problems.bandwidth_ndim == 2

        def products(positions: Array, pulls: Array) -> Array:
            if is_matrix:
                return (_flipped(positions) @ pulls).sum(axis=1)
            return (positions * pulls).sum(axis=(1, 2))[:, None]

        excess = products(self.points.value, on_points.value)
        excess -= products(self.samples.value, on_samples.value)
        identity = self._xp.eye(excess.shape[2]) if is_matrix else 1.0
        excess -= g.sum(axis=(1, 2))[:, None] * identity
        rate = products(self.points.rate, on_points.value)
        rate += products(self.points.value, on_points.rate)
        rate -= products(self.samples.rate, on_samples.value)
        rate -= products(self.samples.value, on_samples.rate)

        whitenings = self._whitenings
        stretched = times_each(excess, self._stretches)
        if is_matrix:
            half_done = whitenings.pulled_back(rate / 2 - stretched)
            return symmetric_part(whitenings.pulled_back(_flipped(half_done)))
        by_axis = (rate - stretched) * whitenings.matrices
        return by_axis if self._problems.bandwidth_ndim else by_axis.sum(axis=2, keepdims=True)


def _flipped(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def _dots(left: Array, right: Array) -> Array:
    """Of each pair of rows, as a column."""
    return (left * right).sum(axis=-1, keepdims=True)


def _ungrouped(grouped: Array) -> Array:
    return grouped.reshape(len(grouped), -1, grouped.shape[3])
