"""The lattice: Gaussians of one width, their higher-order kin, and their derivatives."""

import functools
import itertools
import math
from collections.abc import Iterable

import numpy as np

from fastkde._backends.lattice_loops import Field, Reading
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import fields_of
from fastkde._methods.lattice.fixed_fields import column_runs, fixed_fields, stacked_fields
from fastkde._methods.lattice.layouts import LayoutKey, plan_with_layout
from fastkde._methods.lattice.membership import boxes_around, in_turns, rows_in_boxes
from fastkde._methods.lattice.patch_search import FixedLayout, lay_out
from fastkde._methods.lattice.patches import FixedPatch
from fastkde._methods.lattice.reading import (
    in_blocks,
    in_whole_job,
    left_out_terms,
    read_field,
    reading_order,
)
from fastkde._methods.lattice.separable import separable_outputs
from fastkde._methods.lattice.sharing import joined, one_by_one, side_by_side, suits_one_core
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace


def lattice_sum(layout: FixedLayout, context: Context, job: PointsJob) -> Result:
    """Each point takes its values from the first patch that certifies them."""
    workspace = context.workspace
    allocate = workspace.xp.zeros if len(layout.patches) > 1 else workspace.xp.empty
    # What one field fills lies together: a derivative's column, or a point's row of a stack.
    values = allocate(job.shape[::-1]).T if job.derivatives else allocate(job.shape)
    if len(layout.patches) > 1:
        uncertified = _read_several(layout, workspace, job, values)
    else:
        (patch,) = layout.patches
        fields = _fields(layout, workspace, patch, None)
        uncertified = _read(workspace, patch, fields, job, None, values)
    return Result(LogSum.plain(values), uncertified)


def _read_several(
    layout: FixedLayout, workspace: Workspace, job: PointsJob, values: Array
) -> Array:
    """Returns the uncertified points' indices. The patches of a turn share no point."""
    patches = layout.patches
    boxes = boxes_around(patches, workspace.kernel_sum)
    find_samples = functools.partial(rows_in_boxes, boxes, workspace.kernel_sum.samples, workspace)
    samples_in = layout.fields.get("samples in patches", None, find_samples)
    points_in = rows_in_boxes(boxes, job.points, workspace)
    is_left = workspace.xp.ones(len(job), bool)

    def serve(own: Workspace, number: int) -> None:
        patch = patches[number]
        index = _claimed(own, points_in[number], is_left)
        if len(index):
            fields = _fields(layout, own, patch, samples_in[number])
            failed = _read(own, patch, fields, job, index, values)
            is_left[failed] = True

    def is_small(number: int) -> bool:
        return suits_one_core(patches[number], len(samples_in[number]) + len(points_in[number]))

    fullest_first = sorted(range(len(patches)), key=lambda number: -len(samples_in[number]))
    for turn in in_turns(boxes, fullest_first):
        wanted = [number for number in turn if len(points_in[number])]
        list(one_by_one(workspace, serve, list(itertools.filterfalse(is_small, wanted))))
        list(side_by_side(workspace, serve, list(filter(is_small, wanted))))
    return workspace.xp.flatnonzero(is_left)


def _claimed(workspace: Workspace, index: Array, is_left: Array) -> Array:
    """Those of some points that were left. They are marked as no longer so."""

    def claim(block: slice) -> Array:
        were_left = is_left.take(index[block])
        is_left[index[block]] = False
        return were_left

    were_left = joined(list(workspace.run(claim, workspace.blocks(len(index), 1))))
    is_all_on_host = workspace.xp is np and were_left.all()
    return index if is_all_on_host else index[were_left]


def _fields(
    layout: FixedLayout, workspace: Workspace, patch: FixedPatch, near: Array | None
) -> Iterable[Field]:
    key = layout.key
    if key.value_columns:
        build = functools.partial(stacked_fields, workspace, patch, near, key.columns)
    else:
        build = functools.partial(fixed_fields, workspace, patch, near, key.rtol)
    return fields_of(layout, patch, build)


def _read(
    workspace: Workspace,
    patch: FixedPatch,
    fields: Iterable[Field],
    job: PointsJob,
    index: Array | None,
    values: Array,
) -> Array:
    """Fills the answer's rows at some of the points, or at all. Lists those uncertified."""
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    leaves_out = job.leave_out is not None
    is_positive = kernel_sum.kernel.positive_everywhere and not job.derivatives
    least = 0.0 if is_positive else -math.inf
    order = reading_order(workspace, patch, job.points, index)
    targets = _filled_by_each_field(values, patch, job)

    def subtract_own_terms(block: slice) -> None:
        chosen = block if index is None else index[block]
        values.T[..., chosen] = 0.0 - left_out_terms(kernel_sum, job[chosen])

    def read_into(found: Array, number: int, field: Field, part: PointsJob) -> Array:
        reading = Reading(values=found, adds=leaves_out)
        if number == 0 or job.derivatives:  # the plain sum's certificate covers the values' sums
            rtol, atol = certificate.tolerance_on_values(part)
            reading = reading._replace(rtol=rtol, atol=atol, least=least)
        return read_field(workspace, field, part.points, reading)

    def read_block(number: int, field: Field, block: slice) -> Array:
        target = targets[number]
        if order is None and target.flags.c_contiguous:
            return in_whole_job(read_into(target[block], number, field, job[block]), block)
        chosen = block if order is None else order[block]
        part = job[chosen]
        found = target[chosen] if leaves_out else xp.empty((len(part), *target.shape[1:]))
        failed = read_into(found, number, field, part)
        target[chosen] = found
        return in_whole_job(failed, block) if order is None else order[block].take(failed)

    count = len(job) if index is None else len(index)
    if leaves_out:
        in_blocks(workspace, count, subtract_own_terms)
    is_in_place = order is index and targets[0].flags.c_contiguous
    most = math.inf if is_in_place or xp is not np else tuning.MOST_SORTED_POINTS_PER_BLOCK
    failures: list[Array] = []
    for field in fields:
        read = functools.partial(read_block, len(failures), field)
        failures.append(joined(in_blocks(workspace, count, read, most)))
        del field, read  # before the next one is made
    return _union(failures, len(job)) if job.derivatives and len(failures) > 1 else failures[0]


def _filled_by_each_field(values: Array, patch: FixedPatch, job: PointsJob) -> list[Array]:
    if job.value_columns:
        return [values[:, run] for run in column_runs(patch, values.shape[1])]
    return list(values.T) if job.derivatives else [values]


def _union(indices: list[Array], length: int) -> Array:
    listed = joined(indices)
    if not len(listed):
        return listed
    xp = namespace(listed)
    is_listed = xp.zeros(length, bool)
    is_listed[listed] = True
    return xp.flatnonzero(is_listed)


def _least_seconds(job: PointsJob, context: Context) -> float:
    backend = context.backend
    spreading = len(context.kernel_sum) * backend.speeds.stencil[job.points.d - 1]
    attempts = 1 + job.routing.failed.count(METHOD.name)  # by which a plan's time is multiplied
    looking = costs.least_lattice_seconds(context.kernel_sum, backend)
    return max(attempts * spreading / context.settings.expected_calls, looking)


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    outputs = separable_outputs(context.kernel_sum.kernel, job.points.d, job.derivatives)
    if outputs is None:
        return None
    key = LayoutKey.of(job, context, outputs, METHOD.name)
    return plan_with_layout(job, context, key, lay_out, lattice_sum)


METHOD: Method[PointsJob] = Method(
    name="lattice",
    supports=(
        Feature.POINTS
        | COMPILED
        | Feature.DERIVATIVES
        | Feature.VALUES
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
    attempts=2,  # the second has finer cells
)
