"""The moment tree, for the kernels (1 - r^2)^p and their products over the axes.

Inside its support such a kernel is a polynomial. So a node that lies wholly within reach of a group
of points is summed from its moments, and only the leaves that the support's edge cuts pair by pair.
"""

import math

import numpy as np

from fastkde._backends.cpu.tree_loops import CompactPolynomial, LeafTree, Moments
from fastkde._margins import expansions as margins
from fastkde._margins.direct import LOG_LIGHTEST
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.expansions.leaves import building_seconds, cpu_of, leaf_tree
from fastkde._methods.features import Feature
from fastkde._methods.lattice.certificate import tolerance_on_values
from fastkde._methods.lattice.reading import left_out_terms
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._tuning import expansions as tuning
from fastkde._tuning.tree import MOMENT_GROUP, MOMENT_LEAF
from fastkde._util.arrays import Array, slices


def _as_polynomial(kernel: KernelSpec, d: int) -> CompactPolynomial | None:
    profile = kernel.profile
    if profile.power is None or profile.rooted or not profile.squared:
        return None
    if profile.polynomial != (1.0,) or profile.power > margins.HIGHEST_POWER:
        return None
    polynomial = CompactPolynomial(d, int(profile.power), factors=d if kernel.product else 1)
    return polynomial if polynomial.moments <= tuning.MOST_MOMENTS else None


def _prepared(workspace: Workspace, polynomial: CompactPolynomial) -> tuple[LeafTree, Moments]:
    """The tree, with plain weights, and its nodes' moments."""
    log_weights = workspace.kernel_sum.log_weights
    if log_weights is not None:
        # No term may underflow, so that a sum of 0 is exact. The bound allows for the change.
        raised = np.maximum(log_weights, LOG_LIGHTEST)
        log_weights = np.where(log_weights > -np.inf, raised, log_weights)
    tree = leaf_tree(workspace, MOMENT_LEAF, log_weights)
    for weights in (tree.weights, tree.nodes[:, -1]):
        np.exp2(weights, out=weights)
    return tree, cpu_of(workspace).node_moments(polynomial, tree)


def _sum(
    workspace: Workspace, polynomial: CompactPolynomial, job: PointsJob, per_point: float
) -> Result:
    kernel_sum = workspace.kernel_sum
    cpu = cpu_of(workspace)
    tree, moments = workspace.cache.get("moments", None, lambda: _prepared(workspace, polynomial))
    columns = workspace.whitened(job.points)
    order = spatial_order(workspace, columns, MOMENT_GROUP)
    rtol, atol = tolerance_on_values(job)
    from_raised_weights = len(kernel_sum) * math.exp(LOG_LIGHTEST)
    sums = np.empty(len(job))

    def fill(block: slice) -> Array:
        chosen = order[block]
        found, bounds = cpu.sum_moments(polynomial, tree, moments, columns, chosen)
        is_empty = bounds == 0
        if job.leave_out is not None:
            left_out = left_out_terms(kernel_sum, job[chosen])
            found -= left_out
            bounds += margins.WEIGHT_ROUNDING * left_out
        sums[chosen] = found
        allowed = rtol * found + (atol if isinstance(atol, float) else atol[chosen])
        is_within = (bounds + from_raised_weights <= allowed) & (found > 0)
        return chosen[~(is_within | is_empty)]

    groups = math.ceil(tuning.TASK_SHARE * cpu.speeds.task / (MOMENT_GROUP * per_point))
    blocks = list(slices(len(job), MOMENT_GROUP * groups))
    uncertified = np.concatenate(list(workspace.run(fill, blocks, METHOD.name)))
    return Result(LogSum.plain(sums), uncertified)


def _seconds_per_point(
    kernel_sum: KernelSum[KernelSpec],
    polynomial: CompactPolynomial,
    m: int,
    around: costs.Neighbourhoods,
) -> float:
    """From the samples in the shell around the support's edge, which a group sums pair by pair."""
    n = len(kernel_sum)
    radius = costs.support_radius(kernel_sum.kernel, polynomial.d)
    group_radius = around.relative_radius(min(MOMENT_GROUP, m) * n / m)
    tile_radius = around.relative_radius(MOMENT_LEAF) + group_radius
    overhangs = tuning.SHELL_OVERHANG * around.ball_radii * tile_radius
    reached = around.samples_within(radius + overhangs)
    inside = around.samples_within(np.maximum(radius - overhangs, 0.0))
    pairs = float(np.mean(reached - inside)) + MOMENT_LEAF

    operations = polynomial.d + polynomial.factors * max(polynomial.power, 1)
    per_leaf = tuning.MOMENT_NODE_SECONDS * polynomial.d
    per_leaf += tuning.MOMENT_READING_SECONDS * polynomial.moments
    leaves = pairs / MOMENT_LEAF + math.log2(n)
    walking = pairs * operations * tuning.SHELL_OPERATION_SECONDS + leaves * per_leaf
    return walking * max(MOMENT_GROUP / m, 1) + tuning.MOMENT_POINT_SECONDS


def _least_seconds(job: PointsJob, context: Context) -> float:
    if _as_polynomial(context.kernel_sum.kernel, job.points.d) is None:
        return math.inf
    ordering = costs.ordering_seconds(context.backend, len(job), job.points.d, MOMENT_GROUP)
    preparing = building_seconds(context, MOMENT_LEAF) + ordering
    return max(preparing, costs.worth_estimating_seconds(job.points.d))


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    polynomial = _as_polynomial(kernel_sum.kernel, job.points.d)
    if polynomial is None or job.rtol < margins.LEAST_RTOL:
        return None
    around = costs.Neighbourhoods(kernel_sum, job)
    walking = _seconds_per_point(kernel_sum, polynomial, len(job), around)
    # As with whole numbers, where the last bit decides a uniform kernel's terms.
    has_samples_on_jumps = not polynomial.power and around.has_distance(1.0, tuning.ON_THE_EDGE)
    ordering = costs.ordering_seconds(context.backend, len(job), job.points.d, MOMENT_GROUP)
    moments = len(kernel_sum) * polynomial.moments * tuning.MOMENT_BUILDING_SECONDS
    building = building_seconds(context, MOMENT_LEAF) + moments / context.settings.expected_calls
    building += tuning.FIXED_CALLS * context.backend.speeds.call
    return Plan(
        run=lambda job: _sum(context.workspace, polynomial, job, walking),
        seconds=building + ordering + len(job) * walking,
        preparing_seconds=building,
        uncertified_share=1.0 if has_samples_on_jumps else 0.0,
        family="pruned tiles",
    )


METHOD: Method[PointsJob] = Method(
    name="moment tree",
    supports=(
        Feature.POINTS | Feature.CPU_LOOPS | Feature.LEAVE_OUT | Feature.WEIGHTS | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
)
