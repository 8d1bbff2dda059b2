"""Which points the exact pairs' own rounding may have spoilt. Skipping never spoils one."""

from typing import Any

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.rounding import RoundingBound
from fastkde._backends.screen_loops import Rows, Rule, Sums
from fastkde._margins import direct as margins
from fastkde._margins.screen import SQUARES_ROUNDINGS
from fastkde._methods.direct import precision
from fastkde._methods.screen.operands import Whitened
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array

_EPS = float(np.finfo(np.float64).eps)


def most_exact_pairs(rtol: float) -> float:
    """Adding up more could round by over the share that a direct sum's exponential takes."""
    return margins.EXPONENTIAL_SHARE * rtol / _EPS


def _has_depth(kernel: KernelSpec, job: PointsJob) -> bool:
    """Whether the terms are positive, so that their sum tells how far away they lie."""
    return kernel.positive_everywhere and not job.derivatives


def allows_float32(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> bool:
    """Whether whitened rows may be kept in float32, as the samples themselves are."""
    rtol = precision.rtol_of_terms(job.rtol, job.value_columns)
    is_loose = rtol >= margins.LEAST_FLOAT32_RTOL and _has_depth(kernel_sum.kernel, job)
    return is_loose and kernel_sum.samples.table.dtype == np.float32


def whitening_bound(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, dtype: np.dtype[Any]
) -> RoundingBound:
    """Exact pairs of whitened rows round as a direct sum of their differences does."""
    loop = PairLoopSpec(
        kernel=kernel_sum.kernel,
        d=job.points.d,
        distance="difference",
        dtype=dtype,
        exp_error=0.0,
        derivatives=job.derivatives,
        value_columns=job.value_columns,
    )
    return precision.rounding_bound(loop, kernel_sum, job.rtol)._replace(unit=1.0)


def uncertified(
    workspace: Workspace, job: PointsJob, rule: Rule, points: Rows, sums: Sums, whitened: Whitened
) -> Array:
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    kernel = kernel_sum.kernel
    fails = sums.counts > most_exact_pairs(job.rtol)
    fails |= ~xp.isfinite(sums.totals.sum(axis=1))
    if not kernel.profile.compact:
        fails |= xp.maximum(sums.offsets, sums.thresholds) < -margins.FARTHEST_TRUSTED
    if rule.watches_tip or precision.is_steep(kernel.profile, job.derivatives):
        slips = _slips(kernel_sum, points, whitened)
        fails |= slips > margins.ROUNDING_SHARE * job.rtol * sums.clearances
    if whitened is not None:
        plain = LogSum(sums.offsets, sums.totals[:, 0].ravel()) if _has_depth(kernel, job) else None
        bound = whitening_bound(kernel_sum, job, whitened)
        fails[workspace.backend.inaccurate(bound, points.table, plain, job.log_atol)] = True
    return xp.flatnonzero(fails)


def _slips(kernel_sum: KernelSum[KernelSpec], points: Rows, whitened: Whitened) -> float | Array:
    """How far each point's v may be from the reference's at an edge, or its r at a tip."""
    of_squares = SQUARES_ROUNDINGS * _EPS
    if whitened is None:
        return of_squares
    distances = points.lengths[: len(points.table)].astype(np.float64) / kernel_sum.least_scale
    slip = precision.coordinate_error(whitened, kernel_sum.bandwidth)
    return of_squares + 2 * slip * (distances + 1)
