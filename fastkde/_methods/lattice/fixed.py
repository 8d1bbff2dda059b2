"""The lattice: Gaussians of one width, their higher-order kin, and their derivatives."""

import functools
import math
from collections.abc import Iterable, Iterator

from fastkde._backends.lattice_loops import Field, Reading
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import fields_of, filtered, uploaded
from fastkde._methods.lattice.filter_bank import Filter
from fastkde._methods.lattice.layouts import LayoutKey, plan_with_layout
from fastkde._methods.lattice.patch_search import FixedLayout, lay_out
from fastkde._methods.lattice.patches import FixedPatch
from fastkde._methods.lattice.reading import (
    in_blocks,
    in_whole_job,
    joined,
    left_out_terms,
    read_field,
    reading_order,
)
from fastkde._methods.lattice.separable import separable_outputs
from fastkde._methods.lattice.spreading import spread_sum
from fastkde._methods.lattice.sweep import Sweep
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace


def lattice_sum(layout: FixedLayout, context: Context, job: PointsJob) -> Result:
    """Each point takes its values from the first patch that certifies them."""
    workspace = context.workspace
    xp = workspace.xp
    has_several_patches = len(layout.patches) > 1

    @functools.cache
    def sorted_samples() -> Sweep | None:
        return Sweep.of(workspace.kernel_sum.samples, workspace) if has_several_patches else None

    def read(patch: FixedPatch, points: PointsJob) -> tuple[Array, Array]:
        fields = fields_of(
            layout, patch, lambda: fixed_fields(workspace, patch, sorted_samples(), job.rtol)
        )
        return _read(workspace, patch, fields, points)

    if has_several_patches:
        values = xp.zeros((len(layout.key.outputs), len(job)))
        is_left = xp.ones(len(job), bool)
        sorted_points = Sweep.of(job.points, workspace)
        for patch in layout.patches:
            index = sorted_points.near(patch)
            index = index[is_left.take(index)]
            if len(index):
                found, failed = read(patch, job[index])
                is_left[index] = False
                is_left[index.take(failed)] = True
                for output, row in enumerate(found):  # faster than indexing both axes at once
                    values[output][index] = row
        uncertified = xp.flatnonzero(is_left)
    else:
        values, uncertified = read(layout.patches[0], job)
    return Result(LogSum.plain(values.T if job.derivatives else values[0]), uncertified)


def fixed_fields(
    workspace: Workspace, patch: FixedPatch, sweep: Sweep | None, rtol: float
) -> Iterator[Field]:
    """One for each output, made when it is asked for, as each may be large."""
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

    masses = spread_sum(workspace, patch, frame, None if sweep is None else sweep.near(patch))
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
    workspace: Workspace, patch: FixedPatch, fields: Iterable[Field], job: PointsJob
) -> tuple[Array, Array]:
    """(outputs, m) values, and the indices of the points that have an uncertified one."""
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    values = xp.empty((len(patch.bank.outputs), len(job)))
    leaves_out = job.leave_out is not None
    is_positive = kernel_sum.kernel.positive_everywhere and not job.derivatives
    order = reading_order(workspace, patch, job.points)

    def subtract_own_terms(block: slice) -> None:
        values[:, block] = 0.0 - left_out_terms(kernel_sum, job[block])

    def read_into(found: Array, field: Field, part: PointsJob) -> Array:
        rtol, atol = certificate.tolerance_on_values(part)
        least = 0.0 if is_positive else -math.inf
        reading = Reading(values=found, adds=leaves_out, rtol=rtol, atol=atol, least=least)
        return read_field(workspace, field, part.points, reading)

    def read_block(row: Array, field: Field, block: slice) -> Array:
        if order is None:
            return in_whole_job(read_into(row[block], field, job[block]), block)
        index = order[block]
        found = row.take(index) if leaves_out else xp.empty(len(index))
        failed = read_into(found, field, job[index])
        row[index] = found
        return index.take(failed)

    if leaves_out:
        in_blocks(workspace, job, subtract_own_terms)
    most = math.inf if order is None else tuning.MOST_SORTED_POINTS_PER_BLOCK
    failures: list[Array] = []
    for field in fields:
        read = functools.partial(read_block, values[len(failures)], field)
        failures.append(joined(in_blocks(workspace, job, read, most)))
        del field, read  # before the next one is made
    return values, failures[0] if len(failures) == 1 else _union(failures, len(job))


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
    return max(spreading / context.settings.expected_calls, costs.looking_seconds(backend))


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
