"""Which arithmetic is good enough for which point. docs/accuracy.md derives these bounds.

`reach` is a point's distance from the centre in bandwidths, and `depth` is -log(f / one kernel's peak).
"""

import math
from typing import Any

import numpy as np

from fastkde._backends.protocol import SMALLEST_FACTOR, Backend, PairLoopSpec
from fastkde._margins.direct import TIGHTEST_EXP_ERROR
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, namespace

# How rtol is shared out in a direct sum.
SKIPPING, ROUNDING, EXPONENTIAL = 0.5, 0.3, 0.2
_EDGE_MARGIN = (
    1e4  # near an edge or a root, terms this many times smaller than the peak still meet rtol
)
LOG_LIGHTEST = -300 * math.log(2)  # a compact kernel's loop has no exponent for weights below this
_CLEAR_OF_THE_FLOOR = (
    2.0**120
)  # more than the number of samples, times a polynomial's size, over any rtol
_EPS = float(np.finfo(np.float64).eps)


def loops(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, backend: Backend, pruned: bool
) -> list[PairLoopSpec]:
    """The loops that the tolerance admits, fastest first. The last is raw, and is right for any point."""
    shape, d, adaptive = (
        kernel_sum.kernel,
        kernel_sum.samples.d,
        kernel_sum.local_scales is not None,
    )
    single: np.dtype[Any] = np.dtype(np.float32)
    double: np.dtype[Any] = np.dtype(np.float64)
    exp_error = (
        1e-8 if EXPONENTIAL * job.rtol >= 1e-8 or shape.profile.compact else TIGHTEST_EXP_ERROR
    )
    found, positive = [], shape.positive_everywhere and not job.derivatives
    for dtype in [single, double] if job.rtol >= 1e-4 and positive else [double]:
        dots = (
            backend.dot_products(d, dtype)
            if shape.in_gaussian_family and positive and not (pruned or adaptive)
            else ()
        )
        for distance in (*dots, "difference"):
            found.append(
                PairLoopSpec(
                    shape,
                    d,
                    distance,
                    dtype,
                    1e-5 if dtype == single else exp_error,
                    adaptive,
                    job.derivatives,
                )
            )
    split = kernel_sum.samples.residual is not None or job.points.residual is not None
    raw = PairLoopSpec(
        shape,
        d,
        "subtract_first",
        double,
        exp_error,
        adaptive,
        job.derivatives,
        not kernel_sum.bandwidth.diagonal,
        split,
    )
    # At a jump, as with the uniform kernel on whole numbers, the last bit decides a whole term.
    steep = (
        shape.profile.power is not None
        and shape.profile.power < max(job.derivatives, default=0) + 1
    )
    return [raw] if steep or (job.derivatives and not shape.profile.squared) else [*found, raw]


def coordinate_error(dtype: np.dtype[Any], bandwidth: BandwidthMatrix) -> float:
    """The error in the difference of two nearby whitened rows, per bandwidth of their reach."""
    return float(np.finfo(dtype).eps) + 3 * _EPS * bandwidth.conditioning


def accurate(
    loop: PairLoopSpec,
    kernel_sum: KernelSum[KernelSpec],
    rtol: float | Array,
    reach: Array,
    depth: Array,
) -> Array:
    """Whether a loop on whitened coordinates keeps rounding within its share, point by point."""
    xp, shape, eps = namespace(reach), loop.kernel, float(np.finfo(loop.dtype).eps)
    slip = coordinate_error(loop.dtype, kernel_sum.bandwidth) / kernel_sum.least_scale * reach
    allowed = ROUNDING * rtol
    if not loop.positive:
        return slip * _EDGE_MARGIN <= allowed
    error = slip * (xp.sqrt(2 * depth + 1) if shape.profile.squared else math.sqrt(loop.d))
    if loop.expanded:
        growth = 3 + (loop.d / 14 if loop.distance == "tensor" else math.sqrt(loop.d) / 16)
        error += growth * eps * reach * reach / 2
        allowed = allowed + SKIPPING * rtol  # such loops skip nothing
    # Coordinates are cut off far out, and float16 halves end sooner still.
    farthest = 1e4 if loop.distance == "tensor" else 1e12
    return (error <= allowed + 10 * eps * depth) & (reach < farthest) & (depth < farthest)


def likely_depth(loop: PairLoopSpec, n: int, reach: Array) -> Array:
    """A guess that decides only whether a loop is worth trying. In many dimensions, no sample is near."""
    return math.log(n) + reach * reach * (0.25 if loop.d >= 16 else 0.0)


def underflowed(sums: LogSum) -> Array:
    """Where a compact product kernel's sums are so small that terms raised to SMALLEST_FACTOR could matter."""
    sizes = _sizes(sums).max(axis=1)
    return (sizes > 0) & (sizes < SMALLEST_FACTOR * _CLEAR_OF_THE_FLOOR)


def needs_light_samples(sums: LogSum) -> Array:
    """Where one of a compact kernel's sums is so small that samples below LOG_LIGHTEST could add to it."""
    return _sizes(sums).min(axis=1) < math.exp(LOG_LIGHTEST) * _CLEAR_OF_THE_FLOOR


def _sizes(sums: LogSum) -> Array:
    """A row for each point. A compact kernel's loop leaves every scale at 0."""
    return namespace(sums.total).abs(sums.total).reshape(len(sums.total), -1)
