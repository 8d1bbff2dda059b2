"""Turns samples and points into what an inner loop reads."""

import functools
import math
from typing import Any

import numpy as np

from fastkde._backends.protocol import PairLoopSpec, Sources, Targets
from fastkde._margins.model import FARTHEST
from fastkde._methods.direct.precision import LOG_LIGHTEST, SKIPPING
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import Profile
from fastkde._util.arrays import Array, namespace, on_device


def length_unit(profile: Profile) -> float:
    """What whitened coordinates are multiplied by, so that an envelope that decays becomes 2^-v."""
    return (
        1.0
        if profile.compact
        else (profile.rate / math.log(2)) ** (0.5 if profile.squared else 1.0)
    )


def farthest(unit: float, dtype: np.dtype[Any]) -> float:
    """Where a loop's coordinates are cut off, so that their squares stay finite."""
    return 1e15 if dtype == np.float32 else FARTHEST * abs(unit)


def narrowed(columns: Array, unit: float, dtype: np.dtype[Any]) -> Array:
    """(d, n) whitened columns as (n, d) rows of a loop's units and dtype."""
    xp = namespace(columns)
    columns = columns * unit
    if dtype == np.float32:
        columns = columns.clip(-farthest(unit, dtype), farthest(unit, dtype)).astype(dtype)
    # NumPy's transposing copy is slow where rows are short.
    short = 1 < len(columns) <= 4 and not on_device(columns)
    return xp.stack(list(columns), axis=1) if short else xp.ascontiguousarray(columns.T)


def raw_coordinates(rows: Coordinates, loop: PairLoopSpec) -> Array:
    if not loop.has_residual:
        return rows.value
    xp = namespace(rows.value)
    return xp.hstack(
        [rows.value, xp.zeros_like(rows.value) if rows.residual is None else rows.residual]
    )


def squared_norms(coordinates: Array) -> Array:
    """What a dot product lacks of the exponent, from the coordinates as they were rounded."""
    return namespace(coordinates).einsum("ij,ij->i", coordinates, coordinates, dtype=np.float64)


def sources(kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec, coordinates: Array) -> Sources:
    """`coordinates` are the mixture's, raw or narrowed."""
    xp, profile, unit = (
        namespace(coordinates),
        loop.kernel.profile,
        length_unit(loop.kernel.profile),
    )
    if kernel_sum.log_weights is None:
        weights = xp.full(1, float(profile.compact))
    elif profile.compact:
        weights = xp.where(
            kernel_sum.log_weights >= LOG_LIGHTEST, kernel_sum.weights, 0.0
        )  # the runner adds the others
    else:
        weights = kernel_sum.log_weights / math.log(2)
    if loop.expanded:
        weights = weights - squared_norms(coordinates)
    narrowing = xp.ones(1) if kernel_sum.local_scales is None else 1 / kernel_sum.local_scales
    matrix = (
        kernel_sum.bandwidth.whitening * unit if loop.subtracts_first else np.zeros((loop.d, 1))
    )
    polynomials = loop.polynomials / (unit ** (2 if profile.squared else 1)) ** np.arange(
        loop.polynomials.shape[1]
    )
    moments = loop.expansion.moments if loop.expansion else np.empty((0, 1), np.int32)
    real = functools.partial(xp.asarray, dtype=loop.dtype, order="C")
    return Sources(
        loop,
        coordinates,
        real(weights),
        real(narrowing),
        real(matrix),
        real(polynomials),
        xp.asarray(moments),
    )


def targets(job: PointsJob, columns: Array, loop: PairLoopSpec, pruned: bool) -> Targets:
    """`columns` are the points, whitened."""
    xp, unit = namespace(job.points.value), length_unit(loop.kernel.profile)
    if not loop.subtracts_first:
        points = narrowed(columns, -2 * unit if loop.expanded else unit, loop.dtype)
    elif pruned:
        points = xp.hstack([raw_coordinates(job.points, loop), narrowed(columns, unit, loop.dtype)])
    else:
        points = raw_coordinates(job.points, loop)
    log2_atol = xp.empty(len(job) if pruned else 0, loop.dtype)
    if pruned:
        log2_atol[:] = (job.log_atol + math.log(SKIPPING)) / math.log(2)
    return Targets(
        points, xp.empty(0, np.int64) if job.leave_out is None else job.leave_out, log2_atol
    )


def finished(sums: LogSum, loop: PairLoopSpec, points: Targets) -> LogSum:
    """The sums that were asked for, from those that a loop gives."""
    if loop.expanded:
        return sums.times_exp(-math.log(2) / 4 * squared_norms(points.coordinates))
    if loop.expansion is None:
        return sums
    xp, unit = namespace(sums.total), length_unit(loop.kernel.profile)
    sums = sums if sums.scale.shape[1] == 1 else sums.on_row_scales()
    totals = sums.total @ xp.asarray(
        loop.expansion.mixing / unit ** loop.expansion.degrees[:, None]
    )
    return LogSum(xp.repeat(sums.scale[:, :1], totals.shape[1], axis=1), totals)
