"""Screens every pair with a rounded product, and sums only those that could count."""

import functools
import math
from typing import NamedTuple

from fastkde._backends.protocol import Backend
from fastkde._backends.screen_loops import ORDERS, ROW_MULTIPLE, Rows
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.screen import certificate, estimate, operands
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning import screen as tuning
from fastkde._util.arrays import slices


class _Task(NamedTuple):
    chunk: slice  # of the points
    span: slice  # of the samples


def _can_serve(job: PointsJob, context: Context) -> bool:
    kernel = context.kernel_sum.kernel
    is_radial = kernel.is_gaussian or not kernel.product
    highest_order = max(job.derivatives, default=0)
    return is_radial and highest_order < ORDERS and job.points.d >= tuning.FEWEST_AXES


def _least_seconds(job: PointsJob, context: Context) -> float:
    if not _can_serve(job, context):
        return math.inf
    backend = context.backend
    estimating = tuning.ESTIMATES_TO_SCREEN * estimate.estimating_seconds(backend, job.points.d)
    products = estimate.summing_seconds(len(context.kernel_sum), job, backend, surviving_share=0)
    return max(estimating, products)


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    if not _can_serve(job, context):
        return None
    kernel_sum = context.kernel_sum
    backend = context.backend
    is_first_turn = METHOD.name not in job.routing.failed
    allows_float32 = certificate.allows_float32(kernel_sum, job)
    if not is_first_turn and not (allows_float32 and operands.needs_whitening(kernel_sum, job)):
        return None  # it would only repeat itself

    # A point on a sample has too little depth for float32, which a subsample would not show.
    is_on_samples = job.points is kernel_sum.samples and job.leave_out is None
    may_use_float32 = allows_float32 and is_first_turn and not is_on_samples
    shape = backend.screen_shape(job.points.d)
    forecast = estimate.forecast(kernel_sum, job, shape, may_use_float32)
    preparing = estimate.preparing_seconds(kernel_sum, job, backend)
    summing = estimate.summing_seconds(len(kernel_sum), job, backend, forecast.surviving_share)
    return Plan(
        run=functools.partial(_run, context, forecast),
        seconds=preparing + summing,
        preparing_seconds=preparing,
        uncertified_share=forecast.uncertified_share,
    )


def _run(context: Context, forecast: estimate.Forecast, job: PointsJob) -> Result:
    workspace = context.workspace
    backend = workspace.backend
    ceiling = forecast.ceiling
    whitened = forecast.whitened
    samples = operands.samples(workspace, job, ceiling, whitened)
    points = operands.points(workspace, job, whitened)
    rule = operands.rule(workspace, ceiling, job.rtol, whitened)
    sums = operands.empty_sums(job, ceiling, len(workspace.kernel_sum))

    def add(task: _Task) -> None:
        some_points = Rows._make(array[task.chunk] for array in points)
        backend.screen(rule, samples, task.span, some_points, sums.of(task.chunk))

    workspace.each_in_rounds(add, _rounds(backend, samples.rows, points), "screen")
    uncertified = certificate.uncertified(workspace, job, rule, points, sums, whitened)
    if len(job.shape) == 1:
        return Result(LogSum(sums.offsets, sums.totals.ravel()), uncertified)
    return Result(LogSum.of_rows(sums.offsets, sums.totals), uncertified)


def _rounds(backend: Backend, samples: Rows, points: Rows) -> list[list[_Task]]:
    """Each point meets the spans in order, however the points are shared out among the threads."""
    m, d = points.table.shape
    shape = backend.screen_shape(d)
    tasks = tuning.TASKS_PER_WORKER * backend.workers if backend.workers > 1 else 1
    free_bytes = tuning.PRODUCTS_SHARE_OF_MEMORY * backend.free_bytes()
    affordable = max(free_bytes / (shape.span * shape.dtype.itemsize), 1)
    wanted = min(m / tasks, shape.most_points, affordable)
    chunk_size = operands.padded(math.ceil(wanted), shape.group)
    chunks = list(slices(operands.padded(m, shape.group), chunk_size))
    spans = slices(len(samples.lengths), operands.padded(shape.span, ROW_MULTIPLE))
    return [[_Task(chunk, span) for chunk in chunks] for span in spans]


METHOD: Method[PointsJob] = Method(
    name="screen",
    supports=(
        Feature.POINTS
        | COMPILED
        | Feature.DERIVATIVES
        | Feature.VALUES
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.ADAPTIVE
        | Feature.RESIDUALS
        | Feature.HIGH_DIMENSIONS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
    attempts=2,  # the second has whitened rows in float64
)
