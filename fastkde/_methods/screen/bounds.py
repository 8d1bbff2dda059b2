"""What keeps a score above its term, and a threshold below the tolerance.

"The screen" in docs/accuracy.md derives these bounds.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.polynomial.polynomial import polyval

from fastkde._backends.screen_loops import ORDERS
from fastkde._margins import screen as margins
from fastkde._margins.direct import SKIPPING_SHARE
from fastkde._methods.direct.precision import coordinate_error
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import expansion
from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import Profile
from fastkde._util.arrays import Array, namespace

_FLOAT32_EPS = float(np.finfo(np.float32).eps)
_SCORE_ERROR = margins.SCORE_ROUNDINGS * _FLOAT32_EPS
_EDGE_SCORE = -1.0  # a compact kernel's score is -v


def row_length(dtype: np.dtype[Any]) -> float:
    """That of a direction, before it is rounded to this dtype."""
    return margins.INT16_LENGTH if dtype == np.int16 else margins.FLOAT16_LENGTH


def cosine_error(dtype: np.dtype[Any], d: int) -> float:
    """The most by which the product of two rounded directions can miss their cosine."""
    if dtype == np.int16:
        relative = 0.0
        step = 0.5
    else:
        limits = np.finfo(np.float16)
        relative = margins.FLOAT16_ROUNDINGS * float(limits.eps) / 2
        relative += margins.ACCUMULATOR_ROUNDINGS * d * _FLOAT32_EPS
        step = float(limits.smallest_normal)  # a device may flush smaller entries
    moved = step * math.sqrt(d) / row_length(dtype)
    return (1 + moved) ** 2 * math.exp(relative) - 1


def kept_share(bandwidth: BandwidthMatrix) -> float:
    """Of the squared lengths. The rest pays for whitening, and for a score's own rounding."""
    slip = coordinate_error(np.dtype(np.float32), bandwidth)  # the coarser of the two
    return 1 - 2 * _SCORE_ERROR - margins.SLIP_GROWTH * slip


def heights(profile: Profile, log_weights: Array) -> Array:
    """Each sample's score at no distance, rounded up. Samples with no weight never survive."""
    xp = namespace(log_weights)
    raised = xp.maximum(log_weights + _SCORE_ERROR * abs(log_weights), margins.LOWEST_HEIGHT)
    return xp.where(log_weights > -np.inf, 0.0 if profile.compact else raised, -np.inf)


def slopes(profile: Profile, rate: float, inverse_scales: Array) -> Array:
    """How fast each sample's score falls with v, rounded down."""
    exact = rate * (inverse_scales**2 if profile.squared else inverse_scales)
    return namespace(exact).minimum(exact * (1 - _SCORE_ERROR), margins.STEEPEST_SLOPE)


@dataclass(frozen=True, kw_only=True)
class Ceiling:
    """The profile's derivatives by v are `envelope` times the rows of `polynomials`.

    If it is not compact, the derivative of order k by u has a norm of at most
    `peaks[k] * exp(-rate v)`.
    """

    orders: tuple[int, ...]
    envelope: Profile
    polynomials: Array
    peaks: Array
    rate: float

    @classmethod
    def of(cls, kernel: KernelSpec, derivatives: tuple[int, ...], typical_v: float) -> Self:
        """One that is tight where the terms that count lie, about `typical_v`.

        A norm is at most the envelope times N(v), a sum of powers of v up to the p-th with positive
        coefficients. For any t, N(v) <= N(t) max(1, v / t)^p <= N(t) exp(p v / (e t)).
        """
        orders = derivatives or (0,)
        envelope, polynomials = _derivatives_by_v(kernel, orders)
        if envelope.compact:
            peaks = np.full(ORDERS, np.inf)
            return cls(
                orders=orders, envelope=envelope, polynomials=polynomials, peaks=peaks, rate=1
            )

        degree = polynomials.shape[1] - 1 + (max(orders) / 2 if envelope.squared else 0)
        least = degree / (math.e * margins.MOST_DECAY_SPARED * envelope.rate)
        t = max(typical_v, least, 1.0)
        value, slope, curvature = polyval(t, abs(polynomials).T)
        stretch = 2 * math.sqrt(t) if envelope.squared else 1.0
        peaks = np.array([value, slope * stretch, 2 * slope + curvature * stretch**2])
        rate = envelope.rate - degree / (math.e * t)
        return cls(
            orders=orders, envelope=envelope, polynomials=polynomials, peaks=peaks, rate=rate
        )

    def shares(self, rtol: float, n: int, d: int) -> Array:
        """For each order, what turns an exact pair's norm into a threshold.

        Each of n skipped pairs may take an equal part of the budget. The largest entry of a
        derivative of order k is at least its norm over d^(k / 2).
        """
        shares = np.zeros(ORDERS)
        for order in self.orders:
            shares[order] = SKIPPING_SHARE * rtol / (n * d ** (order / 2) * self.peaks[order])
        return shares

    def window(self, rtol: float, n: int, d: int) -> float:
        """About how far below a point's best score its threshold lies."""
        if self.envelope.compact:
            return math.inf
        return math.log(n * d ** (max(self.orders) / 2) / (SKIPPING_SHARE * rtol))

    def first_thresholds(self, job: PointsJob, n: int) -> float | Array:
        """Those that need no exact pair: from `atol`, or from a compact kernel's edge."""
        if self.envelope.compact:
            return _EDGE_SCORE
        peak = max(self.peaks[order] for order in self.orders)
        return job.log_atol + math.log(SKIPPING_SHARE / (n * peak))


def _derivatives_by_v(kernel: KernelSpec, orders: tuple[int, ...]) -> tuple[Profile, Array]:
    """An envelope, and (ORDERS, coefficients) polynomials, which are 0 beyond the highest order."""
    along_ray = expansion(kernel, 1, orders)
    envelope = along_ray.envelope.profile
    rows = along_ray.polynomials
    if along_ray.constant:
        powers = np.arange(max(orders) + 1)[:, None]
        rows = kernel.profile.polynomial[0] * (-envelope.rate) ** powers
    return envelope, np.pad(rows, [(0, ORDERS - len(rows)), (0, 0)])
