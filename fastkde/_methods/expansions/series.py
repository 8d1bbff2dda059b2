"""Local series, for the Gaussian at many points that lie where the lattice certifies nothing.

Beyond a hard edge of the data, thousands of samples matter to each point, and much the same ones to
its neighbours. So the points in a cell share one Taylor series, and only the cell visits samples.
"""

import math
from dataclasses import replace

import numpy as np

from fastkde._backends.cpu.tree_loops import Cells
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.tree_loops import index_mask
from fastkde._margins import expansions as margins
from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.direct import precision
from fastkde._methods.expansions.leaves import building_seconds, cpu_of, leaf_tree
from fastkde._methods.features import Feature
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._tuning import expansions as tuning
from fastkde._tuning.tree import CELL_SIDE, SERIES_LEAF
from fastkde._util.arrays import Array, slices

_KEY_BITS = 63
_MOST_AXES = 2  # with more, a cell has too few points to repay a series


def _in_cells(workspace: Workspace, columns: Array) -> tuple[Array, Array]:
    """An order of (d, m) whitened points that goes cell by cell, and where in it each cell starts.

    The outermost cells also take all the points beyond them.
    """
    d, m = columns.shape
    index_bits = m.bit_length()
    axis_bits = min((_KEY_BITS - index_bits) // d, np.finfo(np.float64).nmant)
    half = 2 ** (axis_bits - 1)
    keys = np.empty(m, np.int64)

    def make_keys(block: slice) -> None:
        places = (columns[:, block] / CELL_SIDE + half).clip(0, 2 * half - 1).astype(np.int64)
        keys[block] = np.arange(block.start, block.stop)
        for axis in range(d):
            keys[block] |= places[axis] << (index_bits + axis * axis_bits)

    workspace.each(make_keys, workspace.blocks(m, d))
    keys.sort()
    cells = keys >> index_bits
    keys &= index_mask(m)
    return keys, np.concatenate([[0], np.flatnonzero(cells[1:] != cells[:-1]) + 1, [m]])


def _sum(workspace: Workspace, loop: PairLoopSpec, job: PointsJob, seconds: float) -> Result:
    """`seconds` are those expected, from which the tasks are sized."""
    cpu = cpu_of(workspace)
    log_weights = workspace.kernel_sum.log_weights
    tree = workspace.cache.get(
        "series", None, lambda: leaf_tree(workspace, SERIES_LEAF, log_weights)
    )
    columns = workspace.whitened(job.points)
    order, starts = _in_cells(workspace, columns)
    sums = LogSum(np.empty(len(job)), np.empty(len(job)))
    rtol = margins.SERIES_SHARE * job.rtol / (1 + job.rtol)

    def fill(block: slice) -> Array:
        cells = Cells(columns, order, starts[block.start : block.stop + 1])
        return cpu.sum_series(loop, tree, cells, rtol, sums)

    count = len(starts) - 1
    tasks = max(seconds / (tuning.TASK_SHARE * cpu.speeds.task), tuning.FEWEST_SERIES_TASKS)
    blocks = list(slices(count, math.ceil(count / tasks)))
    return Result(sums, np.concatenate(list(workspace.run(fill, blocks, METHOD.name))))


def _summing_seconds(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, loop: PairLoopSpec
) -> float:
    """From how many neighbours a few points share their cells with, and the samples near them."""
    d = job.points.d
    of_points = replace(kernel_sum, samples=job.points, log_weights=None)
    company = costs.Neighbourhoods(of_points, job)
    cell_radii = np.full_like(company.ball_radii, tuning.CELL_RADII[d - 1] * CELL_SIDE)
    shares_of_a_cell = 1 / np.maximum(company.samples_within(cell_radii), 1)

    around = costs.Neighbourhoods(kernel_sum, job)
    overhangs = around.ball_radii * around.relative_radius(SERIES_LEAF)
    visited = around.samples_within(around.cutoffs(loop, job.rtol) + overhangs)
    # Among the samples, a series needs many terms along both axes, and beyond them along one.
    coupling = np.where(around.nearest < CELL_SIDE, (d - 1) * tuning.SERIES_PRODUCT_SECONDS, 0.0)
    per_cell = tuning.CELL_SECONDS + visited * (d * tuning.SERIES_SAMPLE_SECONDS + coupling)
    return len(job) * (float(np.mean(shares_of_a_cell * per_cell)) + tuning.SERIES_POINT_SECONDS)


def _suits(kernel_sum: KernelSum[KernelSpec]) -> bool:
    return kernel_sum.kernel.is_gaussian and kernel_sum.samples.d <= _MOST_AXES


def _least_seconds(job: PointsJob, context: Context) -> float:
    if not _suits(context.kernel_sum):
        return math.inf
    least = building_seconds(context, SERIES_LEAF) + len(job) * tuning.SERIES_POINT_SECONDS
    return max(least, 2 * costs.worth_estimating_seconds(job.points.d))


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    if not _suits(kernel_sum) or job.rtol < margins.LEAST_RTOL:
        return None
    # The last loop on whitened coordinates is in float64. Its exponential is the one to use.
    loop = precision.loops(kernel_sum, job, context.backend, pruned=True)[-2]
    summing = _summing_seconds(kernel_sum, job, loop)
    building = building_seconds(context, SERIES_LEAF)
    building += tuning.FIXED_CALLS * context.backend.speeds.call
    return Plan(
        run=lambda job: _sum(context.workspace, loop, job, summing),
        seconds=building + summing,
        preparing_seconds=building,
        family="pruned tiles",
    )


METHOD: Method[PointsJob] = Method(
    name="local series",
    supports=Feature.POINTS | Feature.CPU_LOOPS | Feature.WEIGHTS | Feature.RESIDUALS,
    least_seconds=_least_seconds,
    plan=_plan,
)
