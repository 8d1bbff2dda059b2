"""A term for every sample at every point, of a Gaussian with `Folds`, in compiled loops.

Between two walls L apart, with clearances a and a' for the point and b and b' for the sample, the
four nearest images multiply the pair's own term by

    1 + exp(-2 L (a + b')) + exp(-2 L (a' + b)) + exp(-2 a b) (1 + exp(L (a - a' + b - b'))).

All but exp(-2 a b) are a number of the point's times one of the sample's. Where those five terms
are enough, the axis is *tabled*, and costs one exponential in place of three.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastkde._backends import wall_loops as layout
from fastkde._backends.wall_loops import AXIS_FIELDS, UNIT, FoldedLoop, FoldedTables
from fastkde._margins import walls as margins
from fastkde._margins.jobs import EXACT_RTOL, harmless_slip
from fastkde._margins.model import FARTHEST
from fastkde._methods import reference
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, PAIR_BY_PAIR, Feature
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.folds import Folds, family_size
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import partials
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._tuning import walls as tuning
from fastkde._util.arrays import Array, slices


@dataclass(frozen=True, kw_only=True)
class _Axes:
    """How a job's loop treats each axis. Its arrays are on the host."""

    folds: Folds
    kinds: Array
    reaches: Array
    is_whitened: bool  # otherwise the loop subtracts the user's own coordinates

    @classmethod
    def of(cls, kernel_sum: KernelSum[Any], job: PointsJob) -> Self:
        folds = kernel_sum.folds
        assert folds is not None
        box = folds.box
        widths = kernel_sum.bandwidth.widths
        reaches = folds.reaches(widths, job.rtol, job.derivatives)
        kinds = np.full(len(widths), layout.OPEN)
        kinds[box.bounded] = np.where(box.periodic[box.bounded], layout.PERIODIC, layout.WALLED)
        if kernel_sum.local_scales is None and not job.derivatives:
            rounding = margins.ROUNDING_SHARE * (job.rtol or EXACT_RTOL) / len(box.bounded)
            longest = min((rounding / margins.TABLED_ROUNDING) ** 0.5, margins.LONGEST_TABLED_AXIS)
            has_few_images = (kinds == layout.WALLED) & (reaches > 0) & (reaches <= 1)
            kinds[has_few_images & (box.repeats / 2 <= longest * widths)] = layout.TABLED
        has_residuals = kernel_sum.samples.residual is not None or job.points.residual is not None
        is_whitened = has_residuals or not kernel_sum.bandwidth.diagonal
        return cls(folds=folds, kinds=kinds, reaches=reaches, is_whitened=is_whitened)

    def table(self, widths: Array) -> Array:
        units = widths * UNIT
        table = np.empty((len(widths), layout.AXIS_COLUMNS))
        table[:, layout.KIND] = self.kinds
        table[:, layout.PER_UNIT] = 1 / UNIT if self.is_whitened else 1 / units
        table[:, layout.REPEAT] = np.minimum(self.folds.box.repeats / units, FARTHEST)
        table[:, layout.REACH] = self.reaches
        return table

    def images(self, job: PointsJob, scale: float) -> Array:
        """How many each axis has, under a kernel with this local scale."""
        sizes = [family_size(reach * scale, job.derivatives) for reach in self.reaches.tolist()]
        has_mirrors = np.isin(self.kinds, [layout.WALLED, layout.TABLED])
        return np.where(has_mirrors, 2.0, 1.0) * np.array(sizes, float)

    def records(self, kernel_sum: KernelSum[Any], rows: Coordinates, tail: list[Array]) -> Array:
        """`tail` has arrays with a number, or a row of them, for each record."""
        xp = rows.xp
        widths = kernel_sum.bandwidth.widths
        fields = xp.zeros((rows.d, AXIS_FIELDS, len(rows)))
        coordinates = kernel_sum.whitened(rows) if self.is_whitened else rows.value.T
        fields[:, layout.COORDINATE] = coordinates

        for axis in self.folds.box.bounded:
            width = float(widths[axis])
            above, below = (each / width for each in self.folds.box.clearances(rows, axis))
            if self.kinds[axis] == layout.TABLED:
                length = float(self.folds.box.repeats[axis]) / 2 / width
                fields[axis, layout.COORDINATE] = above / UNIT
                fields[axis, layout.ABOVE_LOWER] = xp.exp(-2 * length * above)
                fields[axis, layout.BELOW_UPPER] = xp.exp(-2 * length * below)
                fields[axis, layout.BALANCE] = xp.exp(length * (above - below))
            else:
                fields[axis, layout.ABOVE_LOWER] = xp.minimum(above / UNIT, FARTHEST)
                fields[axis, layout.BELOW_UPPER] = xp.minimum(below / UNIT, FARTHEST)
        return xp.ascontiguousarray(xp.column_stack([fields.reshape(-1, len(rows)).T, *tail]))


def _suits_loops(kernel_sum: KernelSum[Any], job: PointsJob, axes: _Axes) -> bool:
    """Whether the factors and the distances stay in range, and whitening keeps enough digits."""
    if np.log2(axes.images(job, kernel_sum.greatest_scale)).sum() > margins.MOST_FACTOR_BITS:
        return False
    bandwidth = kernel_sum.bandwidth
    spread = np.ptp([*job.points.extremes, *kernel_sum.samples.extremes], axis=0)
    if (spread > margins.WIDEST_IN_LOOPS * bandwidth.finest_widths(kernel_sum.least_scale)).any():
        return False
    if not axes.is_whitened:
        return True
    corners = kernel_sum.samples.exact_extremes.columns_from(kernel_sum.samples.middle)
    farthest = float((np.abs(corners).max(axis=1) / bandwidth.widths).max())
    slip = margins.WHITENING_ROUNDING * bandwidth.conditioning * farthest / kernel_sum.least_scale
    return slip <= harmless_slip(job.rtol)


def _sample_records(workspace: Workspace, axes: _Axes, with_values: bool) -> Array:
    """Padded with samples of no weight."""
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    n = len(kernel_sum)
    padded = tuning.SAMPLE_MULTIPLE * math.ceil(n / tuning.SAMPLE_MULTIPLE)

    def of_block(block: slice) -> Array:
        part = kernel_sum[block]
        ones = xp.ones(len(part))
        log2_weights = 0 * ones if part.log_weights is None else part.log_weights / math.log(2)
        tail = [log2_weights, ones if part.local_scales is None else 1 / part.local_scales]
        if with_values:
            tail.append(part.values)
        return axes.records(kernel_sum, part.samples, tail)

    blocks = list(workspace.run(of_block, workspace.blocks(n, kernel_sum.samples.d)))
    padding = blocks[-1][-1:].repeat(padded - n, axis=0)
    padding[:, kernel_sum.samples.d * AXIS_FIELDS + layout.LOG2_WEIGHT] = -np.inf
    return xp.concatenate([*blocks, padding])


def _slot_pairs(d: int, derivatives: tuple[int, ...]) -> Array:
    pairs = []
    for axes in partials(d, derivatives):
        is_curvature = len(axes) == 2 and axes[0] == axes[1]
        slots = [1 + d + axes[0]] if is_curvature else [1 + axis for axis in axes]
        pairs.append([*slots, 0, 0][:2])
    return np.array(pairs, np.int64).reshape(-1, 2)


def _in_loops(context: Context, axes: _Axes, pair_seconds: float, job: PointsJob) -> Result:
    workspace = context.workspace
    kernel_sum = workspace.kernel_sum
    xp = workspace.xp
    d = job.points.d
    with_values = job.value_columns > 0
    key = (axes.kinds.tolist(), axes.is_whitened, with_values)
    build = functools.partial(_sample_records, workspace, axes, with_values)
    samples = context.cache.get("folded records", key, build)
    exp_error = margins.EXPONENTIAL_SHARE * (job.rtol or EXACT_RTOL) / (d + 1)
    loop = FoldedLoop(
        adaptive=kernel_sum.local_scales is not None,
        squared=axes.folds.squared,
        derivatives=bool(job.derivatives),
        exp_error=max(exp_error, margins.LEAST_EXP_ERROR),
    )
    tables = FoldedTables(
        axes=xp.asarray(axes.table(kernel_sum.bandwidth.widths)),
        slot_pairs=xp.asarray(_slot_pairs(d, job.derivatives)),
    )
    left_out = xp.full(len(job), -1) if job.leave_out is None else job.leave_out
    points = axes.records(kernel_sum, job.points, [left_out.astype(np.float64)])

    def sum_task(task: tuple[slice, slice]) -> LogSum:
        chunk, span = task
        records = points[chunk].copy()
        records[:, d * AXIS_FIELDS + layout.LEFT_OUT] -= span.start
        return workspace.backend.folded_sums(loop, tables, samples[span], records)

    tasks = _tasks(workspace, samples, job, pair_seconds)
    columns = 1 + job.value_columns + len(tables.slot_pairs)
    sums = LogSum.zeros((len(job), columns), xp)
    results = workspace.run(sum_task, tasks, "folded pairs")
    for (chunk, span), part in zip(tasks, results, strict=True):
        sums[chunk] = part if span.start == 0 else sums[chunk] + part
    if job.derivatives:
        return Result(sums[:, 1:])
    return Result(sums if with_values else sums[:, 0])


def _tasks(
    workspace: Workspace, samples: Array, job: PointsJob, pair_seconds: float
) -> list[tuple[slice, slice]]:
    """Chunks of the points, each with every span of the samples.

    A span stays in the cache, and is short enough for its terms to be added up plainly.
    """
    backend = workspace.backend
    speeds = backend.speeds
    n = len(samples)
    m = len(job)
    seconds = speeds.task
    if workspace.xp is np:
        for_balance = n * m * pair_seconds / tuning.TASKS_PER_JOB
        seconds = min(max(for_balance, tuning.FEWEST_TASK_CALLS * speeds.call), seconds)
    most_in_a_row = margins.ADDITIONS_SHARE * (job.rtol or EXACT_RTOL) / margins.DRIFT_PER_TERM
    span = min(backend.block_bytes / samples[0].nbytes, most_in_a_row, n)
    span = tuning.SAMPLE_MULTIPLE * math.ceil(span / tuning.SAMPLE_MULTIPLE)
    chunk = tuning.LANES * math.ceil(seconds / pair_seconds / span / tuning.LANES)
    return [(points, some) for points in slices(m, chunk) for some in slices(n, span)]


def _pair_seconds(job: PointsJob, context: Context, axes: _Axes) -> float:
    scales = context.kernel_sum.local_scales
    others = axes.images(job, 1.0 if scales is None else float(scales.mean())) - 1
    per_axis = tuning.OPEN_AXIS_OPERATIONS + tuning.IMAGE_OPERATIONS * others
    per_axis[axes.kinds == layout.TABLED] = tuning.TABLED_AXIS_OPERATIONS
    columns = math.prod(job.shape[1:])
    operations = tuning.PAIR_OPERATIONS + per_axis.sum() + tuning.COLUMN_OPERATIONS * columns
    return float(operations) * context.backend.speeds.operation[np.dtype(np.float64).itemsize]


def _least_seconds(job: PointsJob, context: Context) -> float:
    return math.inf if context.kernel_sum.folds is None else context.backend.speeds.call


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    if kernel_sum.folds is None:
        return None
    axes = _Axes.of(kernel_sum, job)
    if not _suits_loops(kernel_sum, job, axes):
        return reference.METHOD.plan(job, context)
    pair_seconds = _pair_seconds(job, context, axes)
    return Plan(
        run=functools.partial(_in_loops, context, axes, pair_seconds),
        seconds=context.backend.speeds.call + len(kernel_sum) * len(job) * pair_seconds,
    )


METHOD: Method[PointsJob] = Method(
    name="folded pairs",
    supports=Feature.POINTS | COMPILED | PAIR_BY_PAIR | Feature.FOLDED,
    least_seconds=_least_seconds,
    plan=_plan,
)
