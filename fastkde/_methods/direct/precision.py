"""Which arithmetic is good enough for which point. docs/accuracy.md derives these bounds.

Distances are in bandwidths, and a point's depth is -log(f / one kernel's peak).
"""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastkde._backends.pair_loops import VALUE_AND_GRADIENT, Distance, PairLoopSpec
from fastkde._backends.protocol import Backend
from fastkde._backends.rounding import RoundingBound
from fastkde._margins import direct as margins
from fastkde._margins.backends import SAMPLES_PER_LIBRARY_RUN, SMALLEST_FACTOR
from fastkde._margins.jobs import EXACT_RTOL
from fastkde._margins.regression import WIDEST_DEVIATION
from fastkde._methods.direct.operands import point_unit
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import Profile
from fastkde._tuning import direct as tuning
from fastkde._util.arrays import Array, namespace

_FLOAT32: np.dtype[Any] = np.dtype(np.float32)
_FLOAT64: np.dtype[Any] = np.dtype(np.float64)
_EPS = float(np.finfo(np.float64).eps)


def loops(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, backend: Backend, pruned: bool
) -> list[PairLoopSpec]:
    """The loops that the tolerance admits, fastest first.

    The last subtracts the user's own coordinates before it whitens, and is right for any point.
    Where a gradient is to be checked, they all sum the value too, whether or not it was asked for.
    """
    kernel = kernel_sum.kernel
    adaptive = kernel_sum.local_scales is not None
    rtol = rtol_of_terms(job.rtol, job.value_columns)
    exp_error = _float64_exp_error(kernel.profile, rtol)
    for_job = functools.partial(
        PairLoopSpec,
        kernel=kernel,
        d=kernel_sum.samples.d,
        adaptive=adaptive,
        derivatives=job.derivatives,
        value_columns=job.value_columns,
    )
    last = for_job(
        distance="subtract_first",
        dtype=_FLOAT64,
        exp_error=exp_error,
        full_matrix=not kernel_sum.bandwidth.diagonal,
        has_residual=kernel_sum.samples.residual is not None or job.points.residual is not None,
    )
    if is_steep(kernel.profile, job.derivatives):
        return [last]

    is_gradient = kernel.is_gaussian and max(job.derivatives, default=0) == 1
    is_smooth = last.positive or is_gradient
    allows_float32 = is_smooth and rtol >= margins.LEAST_FLOAT32_RTOL
    allows_dot_products = is_smooth and kernel.in_gaussian_family and not (pruned or adaptive)

    def on_whitened(distance: Distance, dtype: np.dtype[Any]) -> PairLoopSpec:
        return for_job(
            distance=distance,
            dtype=dtype,
            exp_error=margins.FLOAT32_EXP_ERROR if dtype == _FLOAT32 else exp_error,
            far_tiles=pruned and not allows_float32 and _has_far_tiles(last, rtol, backend),
        )

    found = []
    for dtype in [_FLOAT32, _FLOAT64] if allows_float32 else [_FLOAT64]:
        if allows_dot_products:
            distances = backend.dot_products(last.d, dtype, is_gradient, job.value_columns > 0)
            found += [on_whitened(distance, dtype) for distance in distances]
        found.append(on_whitened("difference", dtype))
    found.append(last)
    if found[0].checks_gradient:
        return [replace(loop, derivatives=VALUE_AND_GRADIENT) for loop in found]
    return found


def rtol_of_terms(rtol: float, value_columns: int) -> float:
    """The job's, for errors that are a share of each term, as those of rounding are.

    They move a mean of values by that share of their standard deviation, which is at most 1.
    The job's `rtol` allows for errors that may all fall on the values farthest from the mean.
    """
    return WIDEST_DEVIATION * rtol if value_columns else rtol


def _has_far_tiles(loop: PairLoopSpec, rtol: float, backend: Backend) -> bool:
    if loop.value_columns and backend.xp is not np:
        return False  # a thread has no registers for a second set of sums
    is_plain = loop.kernel.is_gaussian and not (loop.adaptive or loop.derivatives)
    gains = tuning.FEWEST_FAR_TILE_AXES <= loop.d <= tuning.MOST_FAR_TILE_AXES
    return is_plain and gains and rtol >= margins.LEAST_FAR_TILES_RTOL


def _float64_exp_error(profile: Profile, rtol: float) -> float:
    # A compact kernel has no exponential, so one compiled loop serves every rtol.
    if profile.compact or margins.EXPONENTIAL_SHARE * rtol >= margins.LOOSE_EXP_ERROR:
        return margins.LOOSE_EXP_ERROR
    return margins.TIGHTEST_EXP_ERROR


def is_steep(profile: Profile, derivatives: tuple[int, ...]) -> bool:
    """Whether the terms have a jump or an infinite slope.

    There the last bit can decide a whole term, as with the uniform kernel on whole numbers.
    """
    order = max(derivatives, default=0)
    at_the_edge = profile.power is not None and profile.power < order + 1
    at_the_tip = bool(derivatives) and not profile.squared
    return at_the_edge or at_the_tip


def coordinate_error(dtype: np.dtype[Any], bandwidth: BandwidthMatrix) -> float:
    """The error in a whitened offset between neighbours, over their distance from the centre."""
    return float(np.finfo(dtype).eps) + margins.WHITENING_ROUNDINGS * _EPS * bandwidth.conditioning


def rounding_bound(
    loop: PairLoopSpec, kernel_sum: KernelSum[KernelSpec], rtol: float
) -> RoundingBound:
    """What tells whether a loop on whitened coordinates keeps rounding within its share.

    Offsets slip by delta, which grows with the distance rho from the centre. That changes a
    Gaussian's sum by at most delta sqrt(2 depth + 1) of itself, and an exponential's by
    delta sqrt(d). Dot products add gamma eps rho^2 / 2. With an edge or a root, delta itself must
    be far below rtol, whatever the depth. For a gradient that is checked, this covers the terms,
    and `checked_sizes` the offsets that they multiply.
    """
    eps = float(np.finfo(loop.dtype).eps)
    rtol = rtol_of_terms(rtol, loop.value_columns) or EXACT_RTOL
    share = _rounding_share(loop)
    squared_slope_per_depth = 0.0
    if loop.checks_gradient:
        squared_slope = margins.GRADIENT_SQUARED_SLOPE
        squared_slope_per_depth = margins.GRADIENT_SQUARED_SLOPE_PER_DEPTH
        share *= 1 - margins.OFFSETS_SHARE
    elif not loop.positive:
        squared_slope = margins.EDGE_MARGIN**2
    elif loop.kernel.profile.squared:
        squared_slope = 1.0
        squared_slope_per_depth = 2.0
    else:
        squared_slope = float(loop.d)

    has_depth = depends_on_depth(loop)
    is_sparse = loop.d >= tuning.SPARSE_DIMENSIONS
    return RoundingBound(
        unit=abs(point_unit(loop)),
        slip=coordinate_error(loop.dtype, kernel_sum.bandwidth) / kernel_sum.least_scale,
        squared_slope=squared_slope,
        squared_slope_per_depth=squared_slope_per_depth,
        dot_error=_dot_roundings(loop) * eps / 2 if loop.expanded else 0.0,
        share=share,
        rtol=rtol,
        allowed_per_depth=_roundings_per_depth(loop) * eps if has_depth else 0.0,
        farthest_trusted=_farthest_trusted(loop, rtol),
        least_likely_depth=math.log(len(kernel_sum)),
        likely_depth_rate=tuning.SPARSE_DEPTH_RATE if is_sparse else 0.0,
        log_total_weight=math.log(kernel_sum.total_weight) if has_depth else 0.0,
        negligible_below_atol=float(margins.NEGLIGIBLE_BELOW_ATOL),
    )


def _roundings_per_depth(loop: PairLoopSpec) -> float:
    """A mean is as large at any depth. It has no allowance, and pays for the exponent's own."""
    return -margins.EXPONENT_ROUNDINGS if loop.value_columns else margins.ROUNDINGS_PER_DEPTH


def plain_sums(sums: LogSum) -> LogSum:
    """Those of the terms alone, in memory of their own if they come with those of values."""
    return sums if sums.total.ndim == 1 else sums[:, 0].copy()


def depends_on_depth(loop: PairLoopSpec) -> bool:
    """Whether its rounding can be checked only once its sums are known."""
    return loop.positive or loop.checks_gradient


def _rounding_share(loop: PairLoopSpec) -> float:
    if loop.expanded:
        return margins.ROUNDING_SHARE + margins.SKIPPING_SHARE  # such loops skip nothing
    if loop.far_tiles:
        return margins.ROUNDING_SHARE - margins.FAR_TILES_SHARE
    return margins.ROUNDING_SHARE


def walking_rtol(loop: PairLoopSpec, rtol: float) -> float:
    """The relative error that a walk may spend on skipped nodes and far tiles."""
    if loop.derivatives:
        return margins.SKIPPING_SHARE * margins.DERIVATIVE_SKIPPING_SHARE * rtol
    if loop.far_tiles:
        return (margins.SKIPPING_SHARE + margins.FAR_TILES_SHARE) * rtol
    return margins.SKIPPING_SHARE * rtol


def checked_sizes(
    loop: PairLoopSpec, kernel_sum: KernelSum[KernelSpec], rtol: float, points: Array, sums: LogSum
) -> LogSum:
    """What gives each gradient's depth, or NaN, which fails any bound, if its offsets are rough.

    Offsets are rounded as the point's coordinates q are, and a second product subtracts q S from a
    sum of that size. So each entry of the gradient G is off by up to c eps (|q| S + |G|), with |.|
    for the largest entry. The terms' magnitudes add up to at least |G|, so it is enough if that
    error is small beside |G|. It is not at a mode, nor on a sample that stands alone.
    """
    xp = namespace(points)
    eps = float(np.finfo(loop.dtype).eps)
    error = (margins.SUMMING_ROUNDINGS[loop.distance] - 1) * eps
    error += coordinate_error(loop.dtype, kernel_sum.bandwidth) / kernel_sum.least_scale
    if loop.distance == "library":  # whose runs are merged plainly, in float64
        runs = min(len(kernel_sum), margins.MOST_LIBRARY_SAMPLES) / SAMPLES_PER_LIBRARY_RUN
        error += 2 * margins.DRIFT_PER_ADDITION * runs * _EPS
    allowed = margins.OFFSETS_SHARE * _rounding_share(loop) * (rtol or EXACT_RTOL)

    values = sums.total[:, 0]
    slopes = abs(sums.total[:, 1:]).max(axis=1)
    errors = abs(points).max(axis=1) * values * (error / abs(point_unit(loop)))
    sizes = xp.where(errors <= (allowed - error) * slopes, xp.minimum(values, slopes), np.nan)
    return LogSum(sums.scale[:, 0].copy(), sizes)


def _farthest_trusted(loop: PairLoopSpec, rtol: float) -> float:
    if not depends_on_depth(loop):
        return math.inf  # it is in float64, and its slip fails long before anything is cut off
    farthest = margins.FARTHEST_TRUSTED
    if loop.distance == "tensor":
        farthest = margins.FARTHEST_TRUSTED_ON_TENSOR_CORES
    if loop.checks_gradient:
        return min(farthest, margins.DEEPEST_GRADIENT * rtol / float(np.finfo(loop.dtype).eps))
    return farthest


def _dot_roundings(loop: PairLoopSpec) -> float:
    """Gamma."""
    if loop.distance == "tensor":
        return margins.DOT_ROUNDINGS + loop.d / margins.TENSOR_GROWTH_DIVISOR
    if loop.distance == "library":
        return margins.DOT_ROUNDINGS + loop.d * margins.LIBRARY_GROWTH
    return margins.DOT_ROUNDINGS + math.sqrt(loop.d) / margins.DOT_GROWTH_DIVISOR


def underflowed(sums: LogSum) -> Array:
    """Where a compact product's terms that were raised to `SMALLEST_FACTOR` could matter."""
    sizes = _sizes(sums).max(axis=1)
    return (sizes > 0) & (sizes < SMALLEST_FACTOR * margins.CLEAR_OF_A_FLOOR)


def may_lose_gradients(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> bool:
    """Whether it would show if terms underflowed beside a sample at the point, which has no slope.

    It does only in a gradient on its own, and only if normalising brings that back into range.
    """
    if job.derivatives != (1,) or job.leave_out is not None or kernel_sum.kernel.profile.compact:
        return False
    bandwidth = kernel_sum.bandwidth
    log_peak = kernel_sum.kernel.log_normaliser - bandwidth.log_volume
    log_peak -= bandwidth.d * math.log(kernel_sum.least_scale) + math.log(kernel_sum.total_weight)
    return log_peak > math.log(bandwidth.scales.min()) + math.log(kernel_sum.least_scale)


def is_faint(gradients: LogSum) -> Array:
    """Where terms that underflowed could matter."""
    return _sizes(gradients).max(axis=1) < margins.FAINTEST_GRADIENT


def needs_light_samples(sums: LogSum) -> Array:
    """Where samples below `LOG_LIGHTEST` could add to one of a compact kernel's sums."""
    return _sizes(sums).min(axis=1) < math.exp(margins.LOG_LIGHTEST) * margins.CLEAR_OF_A_FLOOR


def _sizes(sums: LogSum) -> Array:
    """A row for each point. A compact kernel's loop leaves every scale at 0."""
    return namespace(sums.total).abs(sums.total).reshape(len(sums.total), -1)
