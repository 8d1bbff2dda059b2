"""Reads sums from the lattice, and says which of them it cannot vouch for."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from fastkde._backends.protocol import Field
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice.fields import fields
from fastkde._methods.lattice.filters import separable
from fastkde._methods.lattice.patches import CACHED_CELLS, Layout, LayoutKey, Patch, lay_out
from fastkde._methods.lattice.spreading import Sweep, in_frame, spread
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._tuning import planning
from fastkde._util.arrays import Array, finish_work, namespace, slices

MOST_KEPT_CELLS = 2**26


def lattice_sum(
    workspace: Workspace, job: PointsJob, layout: Layout, slot: str
) -> tuple[LogSum, Array]:
    """The sums, and the indices of the points for which they are not to be trusted."""
    kernel_sum, xp, (first, *others) = workspace.kernel_sum, workspace.xp, layout.patches
    channels, cells = len(first.design.channels), sum(patch.cells for patch in layout.patches)
    sweeping = bool(others) or (cells > CACHED_CELLS and xp is np)
    kept: dict[Patch, list[Field]] = workspace.cache.get(slot, layout, dict)
    sorted_samples = functools.cache(
        lambda: Sweep.along(workspace, kernel_sum.samples) if sweeping else None
    )

    def read(patch: Patch, points: PointsJob) -> tuple[Array, Array]:
        found: Iterable[Field] | None = kept.get(patch)
        if found is None:
            masses = spread(workspace, kernel_sum.weights, patch, layout.batch, sorted_samples())
            found = fields(workspace, patch, masses, job.rtol)
            if cells * channels <= MOST_KEPT_CELLS:
                found = list(found)
                finish_work(xp)
                kept[patch] = found
        return _read(workspace, found, channels, points)

    if not others and not (sweeping and _scattered(kernel_sum, job)):
        values, done = read(first, job)
    else:
        values, done = xp.zeros((channels, len(job))), xp.zeros(len(job), bool)
        sweep = Sweep.along(workspace, job.points)
        for patch in layout.patches:
            index = sweep.order[sweep.within(patch)]
            if len(index := index[~done.take(index)] if others else index):
                part, done[index] = read(patch, job[index])
                for row, found in zip(values, part, strict=True):
                    row[index] = found
    return LogSum.plain(values.T if job.derivatives else values[0]), xp.flatnonzero(~done)


def _scattered(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> bool:
    """Whether the points need sorting. A grid's nodes do not."""
    return bool((np.diff(kernel_sum.whitened(job.points.subsample(64))[0]) < 0).any())


def _read(
    workspace: Workspace, fields: Iterable[Field], channels: int, job: PointsJob
) -> tuple[Array, Array]:
    """(channels, m) values, and whether all of a point's are certified."""
    kernel_sum, xp, (rtol, atol) = workspace.kernel_sum, workspace.xp, tolerances(job)
    values, certified = xp.empty((channels, len(job))), xp.empty((channels, len(job)), bool)
    may_dip = kernel_sum.kernel.positive_everywhere and not job.derivatives and atol.max() > 1e-200

    def read_block(channel: int, field: Field, block: slice) -> None:
        if channel == 0:
            values[:, block] = 0.0 - excluded_terms(kernel_sum, job[block])
        row, allowed = values[channel, block], (atol[block] if len(atol) > 1 else atol).copy()
        gather(workspace, job.points[block], field, rtol, allowed, row, certified[channel, block])
        if may_dip:
            xp.maximum(row, 0.0, out=row)

    for channel, field in enumerate(fields):
        workspace.each(
            functools.partial(read_block, channel, field),
            point_blocks(workspace, job),
            "lattice: points",
        )
        del field  # before the next one is made
    return values, certified.all(axis=0) if channels > 1 else certified[0]


def tolerances(job: PointsJob) -> tuple[float, Array]:
    """For `Backend.gather`. The query's own refer to the exact sum, which may be below the value by the bound."""
    xp, shrinking = namespace(job.points.value), 1 / (1 + job.rtol)
    return job.rtol * shrinking, xp.exp(xp.minimum(xp.asarray(job.log_atol), 700.0)).reshape(
        -1
    ) * shrinking


def point_blocks(workspace: Workspace, job: PointsJob) -> list[slice]:
    m, speeds = len(job), workspace.backend.speeds
    size = min(
        max(m / 2 / workspace.backend.workers, 2**15),
        speeds.task / 2 / speeds.stencil[job.points.d - 1],
    )
    return list(slices(m, math.ceil(size)))


def gather(
    workspace: Workspace,
    points: Coordinates,
    field: Field,
    rtol: float,
    atol: Array,
    values: Array,
    certified: Array,
) -> None:
    rows, frame = in_frame(points, field.frame)
    workspace.backend.gather(rows, field._replace(frame=frame), rtol, atol, values, certified)


def excluded_terms(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> Array | float:
    """Each point's term from the sample that it leaves out, with the points along the last axis."""
    if job.leave_out is None:
        return 0.0
    xp, indices = namespace(job.leave_out), job.leave_out.clip(0, len(kernel_sum) - 1)
    offsets = kernel_sum.samples[indices].paired_offsets_from(job.points)
    offsets = (
        offsets if kernel_sum.local_scales is None else offsets / kernel_sum.local_scales[indices]
    )
    terms = (
        kernel_sum.terms(offsets if offsets.any() else offsets[:, :1], job.derivatives).value().T
    )
    return terms * xp.where(
        indices == job.leave_out,
        1.0 if kernel_sum.weights is None else kernel_sum.weights[indices],
        0.0,
    )


def _least_seconds(job: PointsJob, context: Context) -> float:
    backend = context.backend
    spreading = len(context.kernel_sum) * backend.speeds.stencil[job.points.d - 1]
    return max(spreading / context.settings.expected_calls, costs.looking_seconds(backend))


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    outputs = separable(kernel_sum.kernel, job.points.d, job.derivatives)
    if outputs is None:
        return None
    attempt = job.routing.failed.count(METHOD.name)
    key = LayoutKey.of(job, outputs, attempt > 0, job.routing.pinned == METHOD.name)
    # The next call finds the same layout, and with it the filtered lattice.
    layout = context.cache.get(
        ("layout", attempt), key, lambda: lay_out(kernel_sum, key, context.backend)
    )
    if layout is None:
        return None

    def run(job: PointsJob) -> Result:
        return Result(*lattice_sum(context.workspace, job, layout, f"lattice {attempt}"))

    points = kernel_sum.whitened(job.points.subsample(planning.POINTS_TO_TEST_COVERAGE))
    seconds = layout.building / context.settings.expected_calls + len(job) * layout.per_point
    return Plan(
        run=run,
        # A second lattice may well fail the same points again, so it must promise more.
        seconds=seconds * (1 + attempt),
        uncertified_share=1 - layout.covered(points),
        family="lattice",
    )


METHOD: Method[PointsJob] = Method(
    name="lattice",
    supports=(
        Feature.POINTS
        | COMPILED
        | Feature.DERIVATIVES
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
    attempts=2,  # the second has finer cells
)
