"""Turns a sum and a job into what the screen's loops read."""

import math
from typing import Any

import numpy as np

from fastkde._backends.screen_loops import (
    AXIS_MULTIPLE,
    ORDERS,
    ROW_MULTIPLE,
    UNWANTED,
    Rounding,
    Rows,
    Rule,
    Samples,
    Sums,
)
from fastkde._margins import screen as margins
from fastkde._methods.screen import bounds
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import NO_SCALE
from fastkde._util.arrays import Array, slices

# The dtype of the whitened rows that exact pairs subtract. None if they subtract the user's own
# coordinates, which are then not even copied.
Whitened = np.dtype[Any] | None


def needs_whitening(kernel_sum: KernelSum[Any], job: PointsJob) -> bool:
    has_residual = kernel_sum.samples.residual is not None or job.points.residual is not None
    return has_residual or not kernel_sum.bandwidth.diagonal


def column_count(d: int, orders: tuple[int, ...]) -> int:
    return sum(math.comb(d + order - 1, order) for order in orders)


def samples(
    workspace: Workspace, job: PointsJob, ceiling: bounds.Ceiling, whitened: Whitened
) -> Samples:
    kernel_sum = workspace.kernel_sum
    xp = workspace.xp
    n = len(kernel_sum)
    rows = sample_rows(workspace, whitened)
    log_weights = xp.zeros(n) if kernel_sum.log_weights is None else kernel_sum.log_weights
    inverse_scales = xp.ones(n) if kernel_sum.local_scales is None else 1 / kernel_sum.local_scales
    heights = xp.full(len(rows.lengths), -np.inf, np.float32)
    heights[:n] = bounds.heights(ceiling.envelope, log_weights)
    slopes = xp.ones(len(rows.lengths), np.float32)
    slopes[:n] = bounds.slopes(ceiling.envelope, ceiling.rate, inverse_scales)
    return Samples(
        rows=rows,
        log_weights=xp.array(log_weights, np.float64),
        inverse_scales=inverse_scales,
        heights=heights,
        slopes=slopes,
        values=xp.asarray(kernel_sum.values, order="C") if job.value_columns else xp.empty((n, 0)),
        alike=kernel_sum.log_weights is None and kernel_sum.local_scales is None,
    )


def sample_rows(workspace: Workspace, whitened: Whitened) -> Rows:
    coordinates = workspace.kernel_sum.samples
    return workspace.cache.get(
        ("screen", str(whitened)), None, lambda: _rows(workspace, coordinates, whitened)
    )


def points(workspace: Workspace, job: PointsJob, whitened: Whitened) -> Rows:
    if job.points is workspace.kernel_sum.samples:
        rows = sample_rows(workspace, whitened)
    else:
        rows = _rows(workspace, job.points, whitened)
    return rows._replace(directions=workspace.backend.arranged_points(rows.directions))


def _rows(workspace: Workspace, coordinates: Coordinates, whitened: Whitened) -> Rows:
    xp = workspace.xp
    backend = workspace.backend
    d = coordinates.d
    shape = backend.screen_shape(d)
    if whitened is None:
        table = coordinates.table
        origin = workspace.kernel_sum.samples.middle
    else:
        table = workspace.in_loop_units(coordinates, 1.0, whitened)
        origin = np.zeros(d)
    rounding = Rounding(
        origin=xp.array(origin, np.float64),
        factors=_factors(workspace, whitened),
        farthest=margins.FARTHEST_COORDINATE,
        length=bounds.row_length(shape.dtype),
        shortest=margins.SHORTEST_LENGTH,
    )
    count = padded(len(table), ROW_MULTIPLE)
    directions = xp.zeros((count, padded(d, AXIS_MULTIPLE)), shape.dtype)
    lengths = xp.full(count, margins.PADDING_LENGTH, np.float32)

    def fill(block: slice) -> None:
        backend.round_rows(table[block], rounding, directions[block], lengths[block])

    workspace.each(fill, list(slices(len(table), shape.rounded_rows)))
    return Rows(table, directions, lengths)


def padded(count: int, multiple: int) -> int:
    return multiple * math.ceil(count / multiple)


def _factors(workspace: Workspace, whitened: Whitened) -> Array:
    """What turns a difference of two rows into bandwidths."""
    bandwidth = workspace.kernel_sum.bandwidth
    return workspace.xp.asarray(1 / bandwidth.scales if whitened is None else np.ones(bandwidth.d))


def rule(workspace: Workspace, ceiling: bounds.Ceiling, rtol: float, whitened: Whitened) -> Rule:
    kernel_sum = workspace.kernel_sum
    n = len(kernel_sum)
    d = kernel_sum.samples.d
    dtype = workspace.backend.screen_shape(d).dtype
    envelope = ceiling.envelope
    columns = [UNWANTED] * ORDERS
    for place, order in enumerate(ceiling.orders):
        columns[order] = column_count(d, ceiling.orders[:place])
    value_column, gradient_column, hessian_column = columns
    return Rule(
        gain=2 / bounds.row_length(dtype) ** 2,
        bias=2 * bounds.cosine_error(dtype, d),
        kept=bounds.kept_share(kernel_sum.bandwidth),
        factors=_factors(workspace, whitened),
        squared=envelope.squared,
        compact=envelope.compact,
        power=float(envelope.power or 0),
        rate=envelope.rate,
        polynomials=workspace.xp.asarray(ceiling.polynomials),
        value_column=value_column,
        gradient_column=gradient_column,
        hessian_column=hessian_column,
        shares=workspace.xp.asarray(ceiling.shares(rtol, n, d)),
        window=ceiling.window(rtol, n, d),
        watches_tip=whitened is not None and 1 in ceiling.orders,
    )


def empty_sums(job: PointsJob, ceiling: bounds.Ceiling, n: int) -> Sums:
    xp = job.xp
    m = len(job)
    thresholds = xp.empty(m)
    thresholds[:] = ceiling.first_thresholds(job, n)
    leave_out = xp.full(m, -1, np.int64)
    if job.leave_out is not None:
        leave_out[:] = job.leave_out
    return Sums(
        offsets=xp.full(m, NO_SCALE),
        totals=xp.zeros((m, column_count(job.points.d, ceiling.orders) + job.value_columns)),
        thresholds=thresholds,
        counts=xp.zeros(m, np.int64),
        clearances=xp.full(m, np.inf),
        leave_out=leave_out,
    )
