"""The lattice: Gaussians of one width, their higher-order kin, and their derivatives."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from fastkde._backends.lattice_loops import Field
from fastkde._margins.lattice import NEGLIGIBLE_ATOL
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import FieldCache, field_of, filtered
from fastkde._methods.lattice.layouts import LayoutKey, plan_with_layout
from fastkde._methods.lattice.patch_search import FixedLayout, lay_out
from fastkde._methods.lattice.patches import FixedPatch
from fastkde._methods.lattice.reading import add_field, in_blocks, left_out_terms
from fastkde._methods.lattice.separable import separable_outputs
from fastkde._methods.lattice.spreading import Sweep, gains_from_sorting, spread
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


def lattice_sum(layout: FixedLayout, context: Context, job: PointsJob) -> Result:
    """Each point takes its values from the first patch that certifies them."""
    workspace = context.workspace
    xp = workspace.xp
    outputs = len(layout.key.outputs)
    has_several_patches = len(layout.patches) > 1
    sorts = has_several_patches or gains_from_sorting(layout.patches[0], workspace)
    cache = FieldCache(layout, workspace)

    @functools.cache
    def sorted_samples() -> Sweep | None:
        return Sweep.of(workspace.kernel_sum.samples, workspace) if sorts else None

    def read(patch: FixedPatch, points: PointsJob) -> tuple[Array, Array]:
        fields = cache.get(
            patch, lambda: fixed_fields(workspace, patch, sorted_samples(), job.rtol)
        )
        return _read(workspace, fields, outputs, points)

    if has_several_patches or (sorts and _is_scattered(job, workspace)):
        values = xp.zeros((outputs, len(job)))
        certified = xp.zeros(len(job), bool)
        sorted_points = Sweep.of(job.points, workspace)
        for patch in layout.patches:
            index = sorted_points.order[sorted_points.within(patch)]
            if has_several_patches:
                index = index[~certified.take(index)]
            if len(index):
                found, certified[index] = read(patch, job[index])
                for output in range(outputs):  # faster than indexing both axes at once
                    values[output][index] = found[output]
    else:
        values, certified = read(layout.patches[0], job)
    sums = LogSum.plain(values.T if job.derivatives else values[0])
    return Result(sums, xp.flatnonzero(~certified))


def fixed_fields(
    workspace: Workspace, patch: FixedPatch, sweep: Sweep | None, rtol: float
) -> Iterator[Field]:
    """One for each output, made when it is asked for, as each may be large."""
    bank = patch.bank
    masses = spread(workspace, workspace.kernel_sum.weights, patch, sweep)
    masses_through = functools.partial(filtered, workspace.backend, masses.lattice)
    taps = {function: each.taps for function, each in bank.filters.items()}
    upper = {function: each.upper_envelope for function, each in bank.filters.items()}
    lower = {function: each.lower_envelope for function, each in bank.filters.items()}

    # Derivatives cancel, so their error need only be small beside the sizes of their terms.
    allowed = {
        representative: rtol * masses_through(representative, lower, coarsen=True)
        for representative in set(bank.representatives)
        if representative is not None
    }
    for output, representative in zip(bank.outputs, bank.representatives, strict=True):
        envelope_sums = masses_through(output, upper, coarsen=True)
        bounds = certificate.fixed_bounds(envelope_sums, patch, masses, workspace.kernel_sum)
        if representative is not None:
            bounds = certificate.waived_below(allowed[representative], bounds)
        is_last = output is bank.outputs[-1]
        yield field_of(patch, masses_through(output, taps, overwrite=is_last), bounds, workspace)


def _read(
    workspace: Workspace, fields: Iterable[Field], outputs: int, job: PointsJob
) -> tuple[Array, Array]:
    """(outputs, m) values, and whether all of each point's are certified."""
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    tolerance = certificate.tolerance_on_values(job)
    values = xp.empty((outputs, len(job)))
    certified = xp.empty((outputs, len(job)), bool)
    is_positive = kernel_sum.kernel.positive_everywhere and not job.derivatives
    may_dip_below_zero = is_positive and tolerance.atol.max() > NEGLIGIBLE_ATOL

    def read_block(output: int, field: Field, block: slice) -> None:
        if output == 0:
            values[:, block] = 0.0 - left_out_terms(kernel_sum, job[block])
        atol = tolerance.atol[block] if len(tolerance.atol) > 1 else tolerance.atol
        its_own = tolerance._replace(atol=atol.copy())  # as reading uses it up
        found = values[output, block]
        points = job.points[block]
        add_field(
            workspace, field, points, its_own, values=found, certified=certified[output, block]
        )
        if may_dip_below_zero:
            xp.maximum(found, 0.0, out=found)

    for output, field in enumerate(fields):
        in_blocks(workspace, job, functools.partial(read_block, output, field))
        del field  # before the next one is made
    return values, certified.all(axis=0) if outputs > 1 else certified[0]


def _is_scattered(job: PointsJob, workspace: Workspace) -> bool:
    """Whether the points need sorting. A grid's nodes do not."""
    tested = workspace.kernel_sum.whitened(job.points.subsample(tuning.POINTS_TO_TEST_ORDER))
    return bool((np.diff(tested[0]) < 0).any())


def _least_seconds(job: PointsJob, context: Context) -> float:
    backend = context.backend
    spreading = len(context.kernel_sum) * backend.speeds.stencil[job.points.d - 1]
    return max(spreading / context.settings.expected_calls, costs.looking_seconds(backend))


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    outputs = separable_outputs(context.kernel_sum.kernel, job.points.d, job.derivatives)
    if outputs is None:
        return None
    key = LayoutKey.of(job, outputs, METHOD.name)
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
