"""Which points the exact pairs' own rounding may have spoilt. Skipping never spoils one."""

from typing import Any

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.rounding import RoundingBound
from fastkde._backends.screen_loops import Rows, Sums
from fastkde._margins import direct as margins
from fastkde._margins.screen import SQUARES_ROUNDINGS
from fastkde._methods.direct import precision
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array

_FLOAT64: np.dtype[Any] = np.dtype(np.float64)
_EPS = float(np.finfo(np.float64).eps)


def most_exact_pairs(rtol: float) -> float:
    """Adding up more could round by over the share that a direct sum's exponential takes."""
    return margins.EXPONENTIAL_SHARE * rtol / _EPS


def whitening_bound(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> RoundingBound:
    """Exact pairs of whitened rows round as a direct sum of their differences does."""
    loop = PairLoopSpec(
        kernel=kernel_sum.kernel,
        d=job.points.d,
        distance="difference",
        dtype=_FLOAT64,
        exp_error=0.0,
        derivatives=job.derivatives,
    )
    return precision.rounding_bound(loop, kernel_sum, job.rtol)._replace(unit=1.0)


def uncertified(
    workspace: Workspace, job: PointsJob, points: Rows, sums: Sums, whitened: bool
) -> Array:
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    kernel = kernel_sum.kernel
    fails = sums.counts > most_exact_pairs(job.rtol)
    fails |= ~xp.isfinite(sums.totals.sum(axis=1))
    if not kernel.profile.compact:
        fails |= xp.maximum(sums.offsets, sums.thresholds) < -margins.FARTHEST_TRUSTED
    if precision.is_steep(kernel.profile, job.derivatives):
        slips = _slips(kernel_sum, points, whitened)
        fails |= slips > margins.ROUNDING_SHARE * job.rtol * sums.clearances
    if whitened:
        has_depth = kernel.positive_everywhere and not job.derivatives
        values = LogSum(sums.offsets, sums.totals.ravel()) if has_depth else None
        bound = whitening_bound(kernel_sum, job)
        fails[workspace.backend.inaccurate(bound, points.table, values, job.log_atol)] = True
    return xp.flatnonzero(fails)


def _slips(kernel_sum: KernelSum[KernelSpec], points: Rows, whitened: bool) -> float | Array:
    """How far each point's v may be from the reference's, at an edge or a tip."""
    of_squares = SQUARES_ROUNDINGS * _EPS
    if not whitened:
        return of_squares
    distances = points.lengths[: len(points.table)].astype(np.float64) / kernel_sum.least_scale
    slip = precision.coordinate_error(_FLOAT64, kernel_sum.bandwidth)
    return of_squares + 2 * slip * (distances + 1)
