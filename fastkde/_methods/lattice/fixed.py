"""The lattice: Gaussians of one width, their higher-order kin, and their derivatives."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from fastkde._backends.lattice_loops import Field, Reading
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import fields_of, filtered, uploaded
from fastkde._methods.lattice.filter_bank import Filter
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
from fastkde._methods.lattice.spreading import spread_sum
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace


def lattice_sum(layout: FixedLayout, context: Context, job: PointsJob) -> Result:
    """Each point takes its values from the first patch that certifies them."""
    workspace = context.workspace
    shape = (len(layout.key.outputs), len(job))
    if len(layout.patches) > 1:
        values = workspace.xp.zeros(shape)
        uncertified = _read_several(layout, workspace, job, values)
    else:
        (patch,) = layout.patches
        values = workspace.xp.empty(shape)
        build = functools.partial(fixed_fields, workspace, patch, None, job.rtol)
        uncertified = _read(workspace, patch, fields_of(layout, patch, build), job, None, values)
    return Result(LogSum.plain(values.T if job.derivatives else values[0]), uncertified)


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
            build = functools.partial(fixed_fields, own, patch, samples_in[number], job.rtol)
            failed = _read(own, patch, fields_of(layout, patch, build), job, index, values)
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


def fixed_fields(
    workspace: Workspace, patch: FixedPatch, near: Array | None, rtol: float
) -> Iterator[Field]:
    """One for each output, made when it is asked for, as each may be large.

    If `near` lists some samples, the others must be off the patch.
    """
    bank = patch.bank
    frame = patch.frame(workspace.kernel_sum)
    all_taps = [taps for each in bank.filters.values() for taps in each]
    tables = [frame.table(patch.shape), certificate.added_from_outside(patch), *all_taps]
    frame_table, from_outside, *all_taps = uploaded(workspace.xp, tables)
    frame = frame._replace(prepared=frame_table)
    kinds = len(Filter._fields)
    taps, upper, lower = (
        dict(zip(bank.filters, all_taps[kind::kinds], strict=True)) for kind in range(kinds)
    )

    masses = spread_sum(workspace, patch, frame, near)
    masses_through = functools.partial(filtered, workspace.backend, masses.lattice)
    terms = certificate.fixed_terms(patch, masses, workspace.kernel_sum, from_outside)
    # Derivatives cancel, so their error need only be small beside the sizes of their terms.
    allowed = {
        representative: rtol * masses_through(representative, lower, coarsen=True)
        for representative in set(bank.representatives)
        if representative is not None
    }
    for output, representative in zip(bank.outputs, bank.representatives, strict=True):
        bounds = workspace.backend.bounds(masses_through(output, upper, coarsen=True), terms)
        if representative is not None:
            certificate.waive_below(allowed[representative], bounds)
        is_last = output is bank.outputs[-1]
        yield Field(frame, masses_through(output, taps, overwrite=is_last), bounds)


def _read(
    workspace: Workspace,
    patch: FixedPatch,
    fields: Iterable[Field],
    job: PointsJob,
    index: Array | None,
    values: Array,
) -> Array:
    """Fills (outputs, m) `values` at some of the points, or at all. Lists those uncertified."""
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    leaves_out = job.leave_out is not None
    is_positive = kernel_sum.kernel.positive_everywhere and not job.derivatives
    order = reading_order(workspace, patch, job.points, index)

    def subtract_own_terms(block: slice) -> None:
        chosen = block if index is None else index[block]
        values[:, chosen] = 0.0 - left_out_terms(kernel_sum, job[chosen])

    def read_into(found: Array, field: Field, part: PointsJob) -> Array:
        rtol, atol = certificate.tolerance_on_values(part)
        least = 0.0 if is_positive else -math.inf
        reading = Reading(values=found, adds=leaves_out, rtol=rtol, atol=atol, least=least)
        return read_field(workspace, field, part.points, reading)

    def read_block(row: Array, field: Field, block: slice) -> Array:
        if order is None:
            return in_whole_job(read_into(row[block], field, job[block]), block)
        chosen = order[block]
        found = row.take(chosen) if leaves_out else xp.empty(len(chosen))
        failed = read_into(found, field, job[chosen])
        row[chosen] = found
        return chosen.take(failed)

    count = len(job) if index is None else len(index)
    if leaves_out:
        in_blocks(workspace, count, subtract_own_terms)
    most = math.inf if order is index else tuning.MOST_SORTED_POINTS_PER_BLOCK
    failures: list[Array] = []
    for field in fields:
        read = functools.partial(read_block, values[len(failures)], field)
        failures.append(joined(in_blocks(workspace, count, read, most)))
        del field, read  # before the next one is made
    return failures[0] if len(failures) == 1 else _union(failures, len(job))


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
    return max(
        attempts * spreading / context.settings.expected_calls, costs.looking_seconds(backend)
    )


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
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
    attempts=2,  # the second has finer cells
)
