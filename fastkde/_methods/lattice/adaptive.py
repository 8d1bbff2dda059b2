"""The adaptive lattice: a patch for each group of similar widths, all under one certificate."""

import functools
import math
from collections.abc import Iterator

from fastkde._backends.lattice_loops import Field, Reading
from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._margins.lattice import UNDERFLOW, UNGROUPED_SHARE
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import fields_of, filtered, uploaded
from fastkde._methods.lattice.layouts import LayoutKey, plan_with_layout
from fastkde._methods.lattice.patches import GroupPatch
from fastkde._methods.lattice.reading import (
    in_blocks,
    in_whole_job,
    joined,
    left_out_terms,
    read_field,
)
from fastkde._methods.lattice.separable import GAUSSIAN, plain_gaussian
from fastkde._methods.lattice.spreading import Spreader
from fastkde._methods.lattice.width_groups import GroupedLayout, lay_out_groups
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob, Routing
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, slices, to_device


def grouped_sum(layout: GroupedLayout, context: Context, job: PointsJob) -> Result:
    """Each point adds up every patch's value, and every patch's bound comes off its tolerance."""
    workspace = context.workspace
    ungrouped = _ungrouped_sums(layout, context, job)
    values = ungrouped - left_out_terms(workspace.kernel_sum, job)
    tolerance = certificate.tolerance_on_values(job)
    atol_left = tolerance.atol - (ungrouped * (UNGROUPED_SHARE * job.rtol) + UNDERFLOW)

    def read_block(field: Field, is_last: bool, block: slice) -> Array:
        reading = Reading(values=values[block], adds=True, atol=atol_left[block])
        if is_last:
            reading = reading._replace(rtol=tolerance.rtol, least=0.0)
        return in_whole_job(read_field(workspace, field, job.points[block], reading), block)

    for patch in layout.patches:
        (field,) = fields_of(layout, patch, functools.partial(group_fields, workspace, patch))
        read = functools.partial(read_block, field, patch is layout.patches[-1])
        failures = in_blocks(workspace, job, read)
    return Result(LogSum.plain(values), joined(failures))


def group_fields(workspace: Workspace, patch: GroupPatch) -> Iterator[Field]:
    """A group's one field: the sum of a lattice for each fixed width, with its share of weight."""
    backend = workspace.backend
    kernel_sum = workspace.kernel_sum
    interpolation = patch.interpolation
    frame = patch.frame(kernel_sum)
    frame_table, basis, tap_table, error_envelope = uploaded(
        workspace.xp,
        [
            frame.table(patch.shape),
            interpolation.basis,
            interpolation.tap_table,
            interpolation.error_envelope,
        ],
    )
    frame = frame._replace(prepared=frame_table)

    members = to_device(patch.members, workspace.xp)
    spreader = Spreader.of(workspace, kernel_sum.samples[members], patch, frame, is_weighted=True)
    if spreader.order is not None:
        members = members.take(spreader.order)
    assert kernel_sum.local_scales is not None
    widths = kernel_sum.local_scales.take(members) / patch.least_scale
    weights = None if kernel_sum.weights is None else kernel_sum.weights.take(members)

    # A GPU takes many widths in each launch, as layers of one stack.
    layer_bytes = widths.itemsize * max(patch.nodes, len(members))
    runs = list(slices(len(tap_table), max(backend.block_bytes // layer_bytes, 1)))
    values = None
    for run, shares in zip(runs, interpolation.shares(widths, weights, basis, runs), strict=True):
        stack = spreader.spread(shares).lattice
        for axis in range(1, stack.ndim):
            stack = backend.filter(stack, tap_table[run], axis, coarsen=False, overwrite=True)
        part = stack[0] if len(stack) == 1 else stack.sum(axis=0)
        values = part if values is None else workspace.xp.add(values, part, out=values)
        del stack, part  # before the next ones are made
    assert values is not None

    masses = spreader.spread(weights).lattice
    gaussian = plain_gaussian(patch.d)
    envelope_sums = filtered(backend, masses, gaussian, {GAUSSIAN: error_envelope}, coarsen=True)
    total_weight = len(members) if weights is None else weights.sum()
    yield Field(frame, values, certificate.group_bounds(envelope_sums, patch, total_weight))


def _ungrouped_sums(layout: GroupedLayout, context: Context, job: PointsJob) -> Array:
    """By another method, and with no sample left out."""
    if not len(layout.ungrouped):
        return context.xp.zeros(len(job))

    def prepare() -> Part[Context]:
        return Part.of(context.kernel_sum[layout.ungrouped], context.for_sum)

    part = context.cache.get("ungrouped", layout, prepare)
    share = PointsJob(
        points=job.points,
        rtol=UNGROUPED_SHARE * job.rtol,
        log_atol=-LARGEST_EXPONENT,  # far below `UNDERFLOW`
        routing=Routing(failed=(METHOD.name,)),
    )
    return part.solve(share).value()


def _least_seconds(job: PointsJob, context: Context) -> float:
    if context.kernel_sum.local_scales is None:
        return math.inf
    speeds = context.backend.speeds
    spreading = len(context.kernel_sum) * speeds.stencil[job.points.d - 1]
    spreading *= tuning.ADAPTIVE_SPREADINGS / context.settings.expected_calls
    return spreading + tuning.ADAPTIVE_CALLS * speeds.call


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    if kernel_sum.local_scales is None or not kernel_sum.kernel.is_gaussian:
        return None
    key = LayoutKey.of(job, context, (plain_gaussian(job.points.d),), METHOD.name)
    return plan_with_layout(job, context, key, lay_out_groups, grouped_sum)


METHOD: Method[PointsJob] = Method(
    name="adaptive lattice",
    supports=(
        Feature.POINTS
        | COMPILED
        | Feature.ADAPTIVE
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
)
