"""Turns samples and points into what an inner loop reads, and what it gives into sums."""

import functools
import math
from typing import Any

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec, Sources, Targets
from fastkde._margins.direct import FARTHEST_FLOAT32, LOG_LIGHTEST, SKIPPING_SHARE
from fastkde._margins.model import FARTHEST
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import Profile
from fastkde._tuning.direct import MOST_AXES_COPIED_SINGLY
from fastkde._util.arrays import Array, namespace, on_device

# |x - q|^2 = |x|^2 + x . (-2 q) + |q|^2, so a loop with dot products gets its points times this.
_CROSS_TERM = -2


def length_unit(profile: Profile) -> float:
    """What whitened coordinates are multiplied by, so that an envelope that decays becomes 2^-v."""
    if profile.compact:
        return 1.0
    binary_rate = profile.rate / math.log(2)
    return binary_rate**0.5 if profile.squared else binary_rate


def farthest(unit: float, dtype: np.dtype[Any]) -> float:
    """Where a loop's coordinates are cut off, so that their squares stay finite."""
    return FARTHEST_FLOAT32 if dtype == np.float32 else FARTHEST * abs(unit)


def to_loop_units(columns: Array, unit: float, dtype: np.dtype[Any]) -> Array:
    """(d, n) whitened coordinates as (n, d), in a loop's units and dtype."""
    coordinates = namespace(columns).empty(columns.shape[::-1], dtype)
    store_in_loop_units(columns, unit, coordinates.T)
    return coordinates


def store_in_loop_units(columns: Array, unit: float, out: Array) -> None:
    """Writes (d, n) whitened coordinates times `unit` to `out`, of any layout and float dtype."""
    if unit != 1:
        columns = columns * unit
    if out.dtype == np.float32:
        columns = columns.clip(-FARTHEST_FLOAT32, FARTHEST_FLOAT32)
    if out.flags.c_contiguous or len(out) > MOST_AXES_COPIED_SINGLY or on_device(out):
        out[...] = columns
    else:
        for axis in range(len(out)):
            out[axis] = columns[axis]


def given_coordinates(coordinates: Coordinates, loop: PairLoopSpec) -> Array:
    """The user's own, for a loop that subtracts first: the values, then any residuals."""
    if not loop.has_residual:
        return coordinates.value
    xp = namespace(coordinates.value)
    residual = coordinates.residual
    if residual is None:
        residual = xp.zeros_like(coordinates.value)
    return xp.hstack([coordinates.value, residual])


def squared_norms(coordinates: Array) -> Array:
    """Of (n, d) coordinates as they were rounded, in float64."""
    return namespace(coordinates).einsum("ij,ij->i", coordinates, coordinates, dtype=np.float64)


def sources(kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec, coordinates: Array) -> Sources:
    """`coordinates` are those of the sum's samples, as the loop reads them."""
    xp = namespace(coordinates)
    profile = loop.kernel.profile
    unit = length_unit(profile)

    weights = _loop_weights(kernel_sum)
    if loop.expanded:
        weights = weights - squared_norms(coordinates)
    inverse_scales = xp.ones(1) if kernel_sum.local_scales is None else 1 / kernel_sum.local_scales
    if loop.subtracts_first:
        matrix = kernel_sum.bandwidth.whitening * unit
    else:
        matrix = np.zeros((loop.d, 1))
    polynomials = loop.polynomials
    unit_of_v = unit**2 if profile.squared else unit
    expansion = loop.expansion
    moments = np.empty((0, 1), np.int32) if expansion is None else expansion.moments

    as_loop_array = functools.partial(xp.asarray, dtype=loop.dtype, order="C")
    return Sources(
        loop=loop,
        coordinates=coordinates,
        weights=as_loop_array(weights),
        inverse_scales=as_loop_array(inverse_scales),
        matrix=as_loop_array(matrix),
        polynomials=as_loop_array(polynomials / unit_of_v ** np.arange(polynomials.shape[1])),
        moments=xp.asarray(moments),
    )


def _loop_weights(kernel_sum: KernelSum[KernelSpec]) -> Array:
    """Plain for a compact kernel, without its light samples. Otherwise logarithms to base 2."""
    xp = namespace(kernel_sum.samples.value)
    is_compact = kernel_sum.kernel.profile.compact
    if kernel_sum.log_weights is None:
        return xp.ones(1) if is_compact else xp.zeros(1)
    if is_compact:
        return xp.where(kernel_sum.log_weights >= LOG_LIGHTEST, kernel_sum.weights, 0.0)
    return kernel_sum.log_weights / math.log(2)


def targets(job: PointsJob, columns: Array | None, loop: PairLoopSpec, pruned: bool) -> Targets:
    """`columns` are the points, whitened. Only all pairs that subtract first can do without."""
    xp = job.xp
    unit = length_unit(loop.kernel.profile)
    if loop.subtracts_first and not pruned:
        coordinates = given_coordinates(job.points, loop)
    else:
        assert columns is not None
        multiplier = _CROSS_TERM * unit if loop.expanded else unit
        coordinates = to_loop_units(columns, multiplier, loop.dtype)
        if loop.subtracts_first:  # the tree's boxes are whitened all the same
            coordinates = xp.hstack([given_coordinates(job.points, loop), coordinates])

    log2_atol = xp.empty(len(job) if pruned else 0, loop.dtype)
    if pruned:
        log2_atol[:] = (job.log_atol + math.log(SKIPPING_SHARE)) / math.log(2)
    leave_out = xp.empty(0, np.int64) if job.leave_out is None else job.leave_out
    return Targets(coordinates=coordinates, leave_out=leave_out, log2_atol=log2_atol)


def finished(sums: LogSum, loop: PairLoopSpec, points: Targets) -> LogSum:
    """The sums that were asked for, from those that a loop gives."""
    if loop.expanded:  # its exponents lack the points' own squared norms
        return sums.times_exp(-math.log(2) / _CROSS_TERM**2 * squared_norms(points.coordinates))
    expansion = loop.expansion
    if expansion is None:
        return sums

    # The loop gave moments, in its own units. Each derivative is a fixed combination of them.
    xp = namespace(sums.total)
    moments = sums if sums.scale.shape[1] == 1 else sums.on_row_scales()
    mixing = expansion.mixing / length_unit(loop.kernel.profile) ** expansion.degrees[:, None]
    totals = moments.total @ xp.asarray(mixing)
    return LogSum(xp.repeat(moments.scale[:, :1], totals.shape[1], axis=1), totals)
