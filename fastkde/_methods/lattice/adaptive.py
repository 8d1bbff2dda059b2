"""The adaptive lattice: a patch for each group of similar widths, all under one certificate."""

import functools
import math
from collections.abc import Iterator

from fastkde._backends.lattice_loops import Field
from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._margins.lattice import UNDERFLOW, UNGROUPED_SHARE
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import FieldCache, field_of, filtered
from fastkde._methods.lattice.layouts import LayoutKey, plan_with_layout
from fastkde._methods.lattice.patches import GroupPatch
from fastkde._methods.lattice.reading import add_field, in_blocks, left_out_terms
from fastkde._methods.lattice.separable import GAUSSIAN, plain_gaussian
from fastkde._methods.lattice.spreading import Sweep, gains_from_sorting, spread
from fastkde._methods.lattice.width_groups import GroupedLayout, lay_out_groups
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob, Routing
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


def grouped_sum(layout: GroupedLayout, context: Context, job: PointsJob) -> Result:
    """Each point adds up every patch's value, and every patch's bound comes off its tolerance."""
    workspace = context.workspace
    xp = workspace.xp
    ungrouped = _ungrouped_sums(layout, context, job)
    values = ungrouped - left_out_terms(workspace.kernel_sum, job)
    certified = xp.empty(len(job), bool)  # the last patch has the last word
    tolerance = certificate.tolerance_on_values(job)
    atol_left = tolerance.atol - (ungrouped * (UNGROUPED_SHARE * job.rtol) + UNDERFLOW)

    def read_block(field: Field, block: slice) -> None:
        points = job.points[block]
        left = tolerance._replace(atol=atol_left[block])
        add_field(workspace, field, points, left, values=values[block], certified=certified[block])

    cache = FieldCache(layout, workspace)
    for patch in layout.patches:
        (field,) = cache.get(patch, functools.partial(group_fields, workspace, patch))
        in_blocks(workspace, job, functools.partial(read_block, field))
    xp.maximum(values, 0.0, out=values)
    return Result(LogSum.plain(values), xp.flatnonzero(~certified))


def group_fields(whole: Workspace, patch: GroupPatch) -> Iterator[Field]:
    """A group's one field: the sum of a lattice for each fixed width, with its share of weight."""
    workspace = whole.of_samples(patch.members)
    group = workspace.kernel_sum
    interpolation = patch.interpolation
    gaussian = plain_gaussian(patch.d)
    sweep = Sweep.of(group.samples, workspace) if gains_from_sorting(patch, workspace) else None

    def sums(weights: Array | None, taps: Array, coarsen: bool = False) -> Array:
        lattice = spread(workspace, weights, patch, sweep).lattice
        return filtered(
            workspace.backend, lattice, gaussian, {GAUSSIAN: taps}, coarsen=coarsen, overwrite=True
        )

    assert group.local_scales is not None
    shares = interpolation.shares(group.local_scales / patch.least_scale)
    values = workspace.xp.zeros(patch.shape)
    for share, taps in zip(shares, interpolation.taps, strict=True):
        values += sums(share if group.weights is None else share * group.weights, taps)
    envelope_sums = sums(group.weights, interpolation.error_envelope, coarsen=True)
    bounds = certificate.group_bounds(envelope_sums, patch, group.total_weight)
    yield field_of(patch, values, bounds, workspace)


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
    key = LayoutKey.of(job, (plain_gaussian(job.points.d),), METHOD.name)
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
