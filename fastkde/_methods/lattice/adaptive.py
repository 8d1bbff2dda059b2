"""The adaptive lattice: a patch for each group of similar widths, all under one certificate."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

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
    left_out_terms,
    read_field,
)
from fastkde._methods.lattice.separable import GAUSSIAN, plain_gaussian
from fastkde._methods.lattice.sharing import joined, one_by_one, side_by_side, suits_one_core
from fastkde._methods.lattice.spreading import Spreader, taken
from fastkde._methods.lattice.width_groups import GroupedLayout, lay_out_groups
from fastkde._methods.lattice.width_interpolation import Shares
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob, Routing
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, slices, to_device

_Part: TypeAlias = Callable[[Workspace], Array]  # of a field


def grouped_sum(layout: GroupedLayout, context: Context, job: PointsJob) -> Result:
    """Each point adds up every patch's value, and every patch's bound comes off its tolerance."""
    workspace = context.workspace
    ungrouped_sums = _ungrouped_sums(layout, context, job)
    values = workspace.xp.empty((1 + job.value_columns, len(job)))
    atol_left = workspace.xp.empty(len(job))

    def begin_block(block: slice) -> None:
        part = job[block]
        values[:, block] = 0.0 if ungrouped_sums is None else ungrouped_sums[block].value().T
        spent = values[0, block] * (UNGROUPED_SHARE * job.rtol) + UNDERFLOW
        atol_left[block] = certificate.tolerance_on_values(part).atol - spent
        if job.leave_out is not None:
            values[0, block] -= left_out_terms(workspace.kernel_sum, part)

    def read_block(field: Field, column: int, is_last: bool, block: slice) -> Array:
        reading = Reading(values=values[column, block], adds=True)
        if column == 0:  # the plain sum's certificate covers the values' sums
            reading = reading._replace(atol=atol_left[block])
            if is_last:
                reading = reading._replace(rtol=certificate.rtol_on_values(job), least=0.0)
        return in_whole_job(read_field(workspace, field, job.points[block], reading), block)

    in_blocks(workspace, len(job), begin_block)
    for patch in layout.patches:
        build = functools.partial(group_fields, workspace, patch, job.value_columns)
        for column, field in enumerate(fields_of(layout, patch, build)):
            read = functools.partial(read_block, field, column, patch is layout.patches[-1])
            failed = in_blocks(workspace, len(job), read)
            if column == 0:
                failures = failed
    return Result(LogSum.plain(values.T if job.value_columns else values[0]), joined(failures))


def group_fields(
    workspace: Workspace, patch: GroupPatch, value_columns: int = 0
) -> Iterator[Field]:
    """A group's field, and one for each column of values, all with the same bounds.

    Each is the sum of a lattice for each fixed width, with its share of the weights.
    """
    group = _Group(workspace, patch)
    # A GPU takes many widths in each launch, as layers of one stack.
    layer_bytes = np.dtype(np.float64).itemsize * max(patch.nodes, len(patch.members))
    layers = max(workspace.backend.block_bytes // layer_bytes, 1)
    runs = list(slices(len(patch.interpolation.taps), layers))
    share_out = side_by_side if suits_one_core(patch, len(patch.members)) else one_by_one

    def results_of(parts: list[_Part]) -> Iterator[Array]:
        return share_out(workspace, lambda own, part: part(own), parts)

    def by_widths(weights: Array | None) -> list[_Part]:
        return [functools.partial(group.values, weights, run) for run in runs]

    results = results_of([group.bounds, *by_widths(group.weights)])
    bounds = next(results)
    yield Field(group.frame, functools.reduce(operator.iadd, results), bounds)
    for column in range(value_columns):
        results = results_of(by_widths(group.weighted_values(workspace, column)))
        yield Field(group.frame, functools.reduce(operator.iadd, results), bounds)


class _Group:
    """A patch's samples and filters, in the workspace's memory."""

    def __init__(self, workspace: Workspace, patch: GroupPatch) -> None:
        kernel_sum = workspace.kernel_sum
        interpolation = patch.interpolation
        frame = patch.frame(kernel_sum)
        tables = [interpolation.basis, interpolation.tap_table, interpolation.error_envelope]
        frame_table, basis, self._tap_table, self._error_envelope = uploaded(
            workspace.xp, [frame.table(patch.shape), *tables]
        )
        self.frame = frame._replace(prepared=frame_table)
        self._patch = patch

        members = to_device(patch.members, workspace.xp)
        samples = taken(workspace, kernel_sum.samples, members)
        self._spreader = Spreader.of(workspace, samples, patch, self.frame, is_weighted=True)
        if self._spreader.order is not None:
            members = workspace.take(members, self._spreader.order)
        weights = kernel_sum.weights
        self._members = members
        self.weights = None if weights is None else workspace.take(weights, members)
        self._shares = _shares_of(workspace, patch, members, basis)

    def weighted_values(self, workspace: Workspace, column: int) -> Array:
        """In the order of `weights`."""
        assert workspace.kernel_sum.values is not None
        values = workspace.kernel_sum.values[self._members, column]
        return values if self.weights is None else values * self.weights

    def values(self, weights: Array | None, widths: slice, workspace: Workspace) -> Array:
        """What a run of the fixed widths adds to the field."""

        def weights_of(rows: slice) -> Array:
            shares = self._shares.of(widths, rows)
            if weights is not None:
                shares *= weights[rows]
            return shares

        taps = self._tap_table[widths]
        stack = self._spreader.spread(workspace, weights_of, layers=(len(taps),)).lattice
        for axis in range(1, stack.ndim):
            stack = workspace.backend.filter(stack, taps, axis, coarsen=False, overwrite=True)
        return stack[0] if len(stack) == 1 else stack.sum(axis=0)

    def bounds(self, workspace: Workspace) -> Array:
        weights = self.weights
        masses = self._spreader.spread_with(workspace, weights).lattice
        gaussian = plain_gaussian(self._patch.d)
        envelope = {GAUSSIAN: self._error_envelope}
        envelope_sums = filtered(workspace.backend, masses, gaussian, envelope, coarsen=True)
        total_weight = len(self._patch.members) if weights is None else weights.sum()
        return certificate.group_bounds(envelope_sums, self._patch, total_weight)


def _shares_of(workspace: Workspace, patch: GroupPatch, members: Array, basis: Array) -> Shares:
    scales = workspace.kernel_sum.local_scales
    assert scales is not None
    shares = Shares.empty(basis, len(members))

    def fill(block: slice) -> None:
        shares.place(block, scales.take(members[block]) / patch.least_scale)

    workspace.each(fill, workspace.blocks(len(members), basis.shape[1] // 2))
    return shares


def _ungrouped_sums(layout: GroupedLayout, context: Context, job: PointsJob) -> LogSum | None:
    """By another method, and with no sample left out."""
    if not len(layout.ungrouped):
        return None

    def prepare() -> Part[Context]:
        return Part.of(context.kernel_sum[layout.ungrouped], context.for_sum)

    part = context.cache.get("ungrouped", layout, prepare)
    share = PointsJob(
        points=job.points,
        rtol=UNGROUPED_SHARE * job.rtol,
        log_atol=-LARGEST_EXPONENT,  # far below `UNDERFLOW`
        value_columns=job.value_columns,
        routing=Routing(failed=(METHOD.name,)),
    )
    sums = part.solve(share)
    scales, shift = sums.split_scale()  # which applies any amendments before threads read them
    return LogSum(scales, sums.total, shift)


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
        | Feature.VALUES
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
)
