"""Direct sums, over all pairs or pruned. Each point takes the fastest loop that is right for it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._backends.pair_loops import SPAN_MULTIPLE, PairLoopSpec, Pruning, Sources
from fastkde._backends.protocol import Backend
from fastkde._margins import direct as margins
from fastkde._margins.jobs import EXACT_RTOL
from fastkde._methods.costs import PrunedEstimate, all_pairs_seconds, pair_seconds
from fastkde._methods.direct import operands, precision
from fastkde._methods.ordering import spatial_order
from fastkde._methods.tree import Tree
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import take_columns
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.reference import reference_sum
from fastkde._tuning import direct as tuning
from fastkde._util.arrays import Array, namespace, slices


class _Task(NamedTuple):
    chunk: slice  # of the points
    span: slice  # of the samples


def worthwhile(
    kernel_sum: KernelSum[KernelSpec], loops: list[PairLoopSpec], backend: Backend, m: int
) -> list[PairLoopSpec]:
    """Drops the leading loops that a later, more accurate one beats, as for few points it can."""
    seconds = [all_pairs_seconds(kernel_sum, loop, backend, m) for loop in loops]
    fastest = seconds.index(min(seconds))
    return loops[fastest:]


def direct_sum(
    workspace: Workspace, job: PointsJob, loops: list[PairLoopSpec], pruned: PrunedEstimate | None
) -> LogSum:
    """The sums, all within tolerance, but without a compact kernel's light samples.

    Each point tries `loops` in turn until one's rounding is small enough for it; the last must be
    right for any. With an estimate for pruning they walk a tree, and otherwise visit all pairs.
    """
    first = loops[0]
    if pruned is not None:
        # A group of points walks the tree together, so it should lie close together.
        columns = workspace.whitened(job.points)
        order = spatial_order(workspace, columns, workspace.backend.group(first))
        sums = job.zero_sums()
        sums[order] = _escalate(workspace, job[order], take_columns(columns, order), loops, pruned)
    elif first.subtracts_first:
        sums = _run(workspace, job, None, first, pruned)
    else:
        sums = _escalate(workspace, job, workspace.whitened(job.points), loops, pruned)

    kernel = workspace.kernel_sum.kernel
    if kernel.profile.compact and kernel.product:
        tiny = workspace.xp.flatnonzero(precision.underflowed(sums))
        if len(tiny):
            sums[tiny] = reference_sum(_without_light_samples(workspace.kernel_sum), job[tiny])
    return sums


def _without_light_samples(kernel_sum: KernelSum[KernelSpec]) -> KernelSum[KernelSpec]:
    """What a compact kernel's loop sums."""
    if kernel_sum.log_weights is None:
        return kernel_sum
    is_light = kernel_sum.log_weights < margins.LOG_LIGHTEST
    log_weights = namespace(is_light).where(is_light, -np.inf, kernel_sum.log_weights)
    return replace(kernel_sum, log_weights=log_weights)


def _escalate(
    workspace: Workspace,
    job: PointsJob,
    columns: Array,
    loops: list[PairLoopSpec],
    pruned: PrunedEstimate | None,
) -> LogSum:
    """Tries the first loop where it has a chance, and passes the rest of the points on.

    `columns` are the points, whitened.
    """
    loop, *later = loops
    if loop.subtracts_first:
        return _run(workspace, job, columns, loop, pruned)
    kernel_sum = workspace.kernel_sum
    xp = workspace.xp
    rtol = job.rtol or EXACT_RTOL
    distance_from_centre = xp.sqrt(operands.squared_norms(columns.T))

    likely_depth = precision.likely_depth(loop, len(kernel_sum), distance_from_centre)
    is_done = precision.accurate(loop, kernel_sum, rtol, distance_from_centre, likely_depth)
    if is_done.all():
        sums = _run(workspace, job, columns, loop, pruned)
    else:
        sums = job.zero_sums()
        tried = xp.flatnonzero(is_done)
        if len(tried):
            sums[tried] = _run(workspace, job[tried], take_columns(columns, tried), loop, pruned)

    if loop.positive:  # its bound depends on the depth, which is known only now
        logs = sums.log()
        depth = xp.abs(math.log(kernel_sum.total_weight) - xp.maximum(logs, job.log_atol))
        is_negligible = logs < job.log_atol - margins.NEGLIGIBLE_BELOW_ATOL
        rtols = xp.where(is_negligible, 1.0, rtol)
        is_done &= precision.accurate(loop, kernel_sum, rtols, distance_from_centre, depth)

    rest = xp.flatnonzero(~is_done)
    if len(rest):
        if pruned is None:
            later = worthwhile(kernel_sum, later, workspace.backend, len(rest))
        sums[rest] = _escalate(workspace, job[rest], take_columns(columns, rest), later, pruned)
    return sums


def _run(
    workspace: Workspace,
    job: PointsJob,
    columns: Array | None,
    loop: PairLoopSpec,
    pruned: PrunedEstimate | None,
) -> LogSum:
    """One loop at every point, whatever its rounding."""
    backend = workspace.backend
    tree = None
    pruning = None
    if pruned is not None:
        tree = workspace.cache.get("tree", pruned.leaf, lambda: Tree.build(workspace, pruned.leaf))
        pruning = _pruning(workspace, tree, loop, job.rtol)
        if job.leave_out is not None:
            job = replace(job, leave_out=tree.rank(job.leave_out))
    sources = workspace.cache.get(
        slot=("sources", loop.distance, loop.dtype),
        key=(loop, None if tree is None else tree.leaf),
        build=lambda: _sources(workspace, loop, tree),
    )

    def sum_task(task: _Task) -> LogSum:
        whitened = None if columns is None else columns[:, task.chunk]
        targets = operands.targets(job[task.chunk], whitened, loop, pruned=tree is not None)
        found = backend.sum_pairs(sources, targets, task.span, pruning)
        return operands.finished(found, loop, targets)

    tasks = _tasks(backend, loop, len(workspace.kernel_sum), len(job), pruned)
    results = workspace.run(sum_task, tasks, "all pairs" if tree is None else "pruned tiles")
    sums = job.zero_sums()
    for task, part in zip(tasks, results, strict=True):
        is_first_span = task.span.start == 0
        sums[task.chunk] = part if is_first_span else sums[task.chunk] + part
    return sums


def _pruning(workspace: Workspace, tree: Tree, loop: PairLoopSpec, rtol: float) -> Pruning:
    nodes = workspace.cache.get(
        slot=("nodes", loop.dtype, loop.subtracts_first),
        key=(loop, tree.leaf),
        build=lambda: tree.nodes(workspace.kernel_sum, loop),
    )
    skipping_rtol = margins.SKIPPING_SHARE * rtol
    if loop.derivatives:
        skipping_rtol *= margins.DERIVATIVE_SKIPPING_SHARE
    return Pruning(nodes=nodes, leaf=tree.leaf, rtol=skipping_rtol)


def _tasks(
    backend: Backend, loop: PairLoopSpec, n: int, m: int, pruned: PrunedEstimate | None
) -> list[_Task]:
    if pruned is None:
        span_bytes = tuning.BLOCKS_PER_SPAN * backend.block_bytes
        sample_bytes = loop.d * loop.dtype.itemsize
        span_size = SPAN_MULTIPLE * math.ceil(span_bytes / (sample_bytes * SPAN_MULTIPLE))
        visits = min(span_size, n)
    else:
        span_size = n
        visits = math.ceil(n * max(pruned.worst_share, tuning.LEAST_VISITED_SHARE))
    spans = list(slices(n, span_size))
    chunks = slices(m, _chunk_size(backend, loop, m, visits, len(spans)))
    return [_Task(chunk, span) for chunk in chunks for span in spans]


def _chunk_size(backend: Backend, loop: PairLoopSpec, m: int, visits: int, spans: int) -> int:
    """Points per task: whole groups, so that the thread count changes no result."""
    speeds = backend.speeds
    per_point = visits * pair_seconds(loop, backend)
    # Derivatives end in a matrix product, whose last bits may depend on the number of its rows.
    is_fixed = bool(loop.derivatives) and backend.xp is np
    workers = tuning.DERIVATIVE_WORKERS if is_fixed else backend.workers
    balanced = m * spans / (tuning.TASKS_PER_WORKER * workers) if workers > 1 else m
    fewest = tuning.FEWEST_TASK_CALLS * speeds.call / per_point
    most = speeds.task / per_point
    group = backend.group(loop)
    return group * math.ceil(min(most, max(balanced, fewest)) / group)


def _sources(workspace: Workspace, loop: PairLoopSpec, tree: Tree | None) -> Sources:
    """The samples as the loop reads them, in the tree's order if there is one."""
    kernel_sum = workspace.kernel_sum
    unit = operands.length_unit(loop.kernel.profile)
    if loop.subtracts_first:
        samples = kernel_sum.samples if tree is None else kernel_sum.samples[tree.order]
        coordinates = operands.given_coordinates(samples, loop)
    elif tree is None:
        coordinates = workspace.in_loop_units(kernel_sum.samples, unit, loop.dtype)
    else:
        coordinates = workspace.xp.empty((len(kernel_sum), loop.d), loop.dtype)

        def fill(block: slice) -> None:
            operands.store_in_loop_units(tree.columns[:, block], unit, coordinates[block].T)

        workspace.each(fill, workspace.blocks(len(kernel_sum), loop.d))

    samples_are_alike = kernel_sum.log_weights is None and kernel_sum.local_scales is None
    if tree is not None and not samples_are_alike:
        kernel_sum = kernel_sum[tree.order]
    return workspace.backend.arranged(operands.sources(kernel_sum, loop, coordinates))
