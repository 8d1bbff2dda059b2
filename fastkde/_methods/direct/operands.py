"""Turns samples and points into what an inner loop reads, and what it gives into sums."""

import math
from typing import Any

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec, Sources, Targets
from fastkde._backends.rounding import squared_norms
from fastkde._margins.direct import FARTHEST_FLOAT32, LOG_LIGHTEST, SKIPPING_SHARE
from fastkde._margins.model import FARTHEST
from fastkde._model.bandwidth_matrix import times
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import Profile
from fastkde._tuning.direct import MOST_AXES_COPIED_SINGLY
from fastkde._util.arrays import Array, Namespace, namespace, on_device

# |x - q|^2 = |x|^2 + x . (-2 q) + |q|^2, so a loop with dot products gets its points times this.
_CROSS_TERM = -2


def length_unit(profile: Profile) -> float:
    """What whitened coordinates are multiplied by, so that an envelope that decays becomes 2^-v."""
    if profile.compact:
        return 1.0
    binary_rate = profile.rate / math.log(2)
    return binary_rate**0.5 if profile.squared else binary_rate


def point_unit(loop: PairLoopSpec) -> float:
    """What a loop's whitened points are multiplied by."""
    unit = length_unit(loop.kernel.profile)
    return _CROSS_TERM * unit if loop.expanded else unit


def farthest(unit: float, dtype: np.dtype[Any]) -> float:
    """Where a loop's coordinates are cut off, so that their squares stay finite."""
    return FARTHEST_FLOAT32 if dtype == np.float32 else FARTHEST * abs(unit)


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
    """The user's own, for a loop that subtracts first: the values, then any residuals.

    They may be in float32, as they are stored.
    """
    if not loop.has_residual:
        return coordinates.table
    xp = coordinates.xp
    residual = coordinates.residual
    if residual is None:
        residual = xp.zeros_like(coordinates.value)
    return xp.hstack([coordinates.value, residual])


def sources(kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec, coordinates: Array) -> Sources:
    """`coordinates` are those of the sum's samples, as the loop reads them."""
    xp = namespace(coordinates)
    tables = _on_device_together(_small_tables(kernel_sum, loop), xp, loop.dtype)
    weights = tables["equal_weights"]
    if kernel_sum.log_weights is not None:
        weights = _loop_weights(kernel_sum, kernel_sum.log_weights)
    if loop.expanded:
        weights = weights - squared_norms(coordinates)
    inverse_scales = tables["equal_scales"]
    if kernel_sum.local_scales is not None:
        inverse_scales = 1 / kernel_sum.local_scales
    values = kernel_sum.values if loop.value_columns else None
    expansion = loop.expansion
    return Sources(
        loop=loop,
        coordinates=coordinates,
        weights=_in_dtype(weights, loop.dtype),
        inverse_scales=_in_dtype(inverse_scales, loop.dtype),
        matrix=tables["matrix"],
        polynomials=tables["polynomials"],
        moments=np.empty((0, 1), np.int32) if expansion is None else expansion.moments,
        mixing=tables.get("mixing"),
        values=None if values is None else xp.asarray(values, loop.dtype, order="C"),
    )


def _small_tables(kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec) -> dict[str, Array]:
    """Those of `Sources` that do not grow with the samples, on the host."""
    profile = loop.kernel.profile
    unit = length_unit(profile)
    unit_of_v = unit**2 if profile.squared else unit
    polynomials = loop.polynomials
    tables = {
        "equal_weights": np.array([1.0 if profile.compact else 0.0]),
        "equal_scales": np.array([1.0]),
        "polynomials": polynomials / unit_of_v ** np.arange(polynomials.shape[1]),
    }
    if loop.subtracts_first:
        tables["matrix"] = kernel_sum.bandwidth.compact_whitening.reshape(loop.d, -1) * unit
    else:
        tables["matrix"] = np.zeros((loop.d, 1))
    expansion = loop.expansion
    if expansion is not None:
        tables["mixing"] = (expansion.mixing.T / unit**expansion.degrees).T
    return tables


def _on_device_together(
    tables: dict[str, Array], xp: Namespace, dtype: np.dtype[Any]
) -> dict[str, Array]:
    """In one upload, if they need any."""
    if xp is np:
        return {name: np.asarray(table, dtype, order="C") for name, table in tables.items()}
    numbers = xp.asarray(np.concatenate([table.ravel() for table in tables.values()], dtype=dtype))
    views = {}
    start = 0
    for name, table in tables.items():
        views[name] = numbers[start : start + table.size].reshape(table.shape)
        start += table.size
    return views


def _in_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    return array if array.dtype == dtype else array.astype(dtype)


def _loop_weights(kernel_sum: KernelSum[KernelSpec], log_weights: Array) -> Array:
    """Plain for a compact kernel, without its light samples. Otherwise logarithms to base 2."""
    if kernel_sum.kernel.profile.compact:
        return namespace(log_weights).where(log_weights >= LOG_LIGHTEST, kernel_sum.weights, 0.0)
    return log_weights / math.log(2)


def targets(job: PointsJob, whitened: Array | None, loop: PairLoopSpec, pruned: bool) -> Targets:
    """`whitened` are the points, in `point_unit`. All pairs that subtract first do without."""
    xp = job.xp
    if whitened is None:
        coordinates = given_coordinates(job.points, loop)
    elif loop.subtracts_first:  # the tree's boxes are whitened all the same
        coordinates = xp.hstack([given_coordinates(job.points, loop), whitened])
    else:
        coordinates = whitened

    log2_atol = xp.empty(len(job) if pruned else 0, loop.dtype)
    if pruned:
        log2_atol[:] = (job.log_atol + math.log(SKIPPING_SHARE)) / math.log(2)
    return Targets(
        coordinates=coordinates,
        leave_out=xp.empty(0, np.int64) if job.leave_out is None else job.leave_out,
        log2_atol=log2_atol,
        # Exponents from dot products lack the points' own squared norms.
        log_per_norm=-math.log(2) / _CROSS_TERM**2 if loop.expanded else 0.0,
    )


def finished(sums: LogSum, sources: Sources, points: Array) -> LogSum:
    """The sums that were asked for. Each derivative is a fixed combination of a loop's moments.

    `points` are the `Targets`' coordinates.
    """
    if sources.loop.value_columns:
        return LogSum.of_rows(sums.scale[:, 0], sums.total)
    if sources.mixing is None:
        return sums
    moments = sums.total
    if sources.loop.second_product:  # from the sums of the samples to those of their offsets
        moments[:, 1:] -= points * (moments[:, :1] / _CROSS_TERM)
    totals = times(moments, sources.mixing)
    return LogSum(sums.scale.repeat(totals.shape[1], axis=1), totals)
