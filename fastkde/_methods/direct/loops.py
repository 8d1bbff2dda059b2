"""Direct sums, over all pairs or pruned. Each point takes the fastest loop that is accurate for it."""

import math
from dataclasses import replace

import numpy as np

from fastkde._backends.protocol import SPAN_MULTIPLE, Backend, PairLoopSpec, Pruning, Sources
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
from fastkde._util.arrays import Array, namespace, slices

_BLOCKS_PER_SPAN = 8  # all pairs go a span of samples at a time, which stays in the cache


def worthwhile(
    kernel_sum: KernelSum[KernelSpec], loops: list[PairLoopSpec], backend: Backend, m: int
) -> list[PairLoopSpec]:
    """Drops the leading loops that a later, more accurate one beats, as for few points it can."""
    seconds = [all_pairs_seconds(kernel_sum, loop, backend, m) for loop in loops]
    return loops[seconds.index(min(seconds)) :]


def direct_sum(
    workspace: Workspace, job: PointsJob, loops: list[PairLoopSpec], pruned: PrunedEstimate | None
) -> LogSum:
    kernel_sum, backend = workspace.kernel_sum, workspace.backend
    if pruned is None:
        columns = None if loops[0].subtracts_first else workspace.whitened(job.points)
        sums = _escalate(workspace, job, columns, loops, None)
    else:
        columns = workspace.whitened(job.points)
        order = spatial_order(workspace, columns, backend.group(loops[0]))
        sums = job.zero_sums()
        sums[order] = _escalate(workspace, job[order], take_columns(columns, order), loops, pruned)
    if kernel_sum.kernel.profile.compact and kernel_sum.kernel.product:
        tiny = workspace.xp.flatnonzero(precision.underflowed(sums))
        if len(tiny):
            sums[tiny] = reference_sum(_without_light_samples(kernel_sum), job[tiny])
    return sums


def _without_light_samples(kernel_sum: KernelSum[KernelSpec]) -> KernelSum[KernelSpec]:
    """What a compact kernel's loop sums."""
    if kernel_sum.log_weights is None:
        return kernel_sum
    is_light = kernel_sum.log_weights < precision.LOG_LIGHTEST
    return replace(
        kernel_sum, log_weights=namespace(is_light).where(is_light, -np.inf, kernel_sum.log_weights)
    )


def _escalate(
    workspace: Workspace,
    job: PointsJob,
    columns: Array,
    loops: list[PairLoopSpec],
    pruned: PrunedEstimate | None,
) -> LogSum:
    """Tries the first loop where it has a chance, and passes the rest of the points on."""
    kernel_sum, xp, (loop, *later) = workspace.kernel_sum, workspace.xp, loops
    if loop.subtracts_first:
        return _run(workspace, job, columns, loop, pruned)
    reach = xp.sqrt(operands.squared_norms(columns.T))
    rtol = job.rtol or EXACT_RTOL
    done = precision.accurate(
        loop, kernel_sum, rtol, reach, precision.likely_depth(loop, len(kernel_sum), reach)
    )
    if done.all():
        sums = _run(workspace, job, columns, loop, pruned)
    else:
        sums, tried = job.zero_sums(), xp.flatnonzero(done)
        if len(tried):
            sums[tried] = _run(workspace, job[tried], take_columns(columns, tried), loop, pruned)
    if loop.positive:
        logs = sums.log()
        depth = xp.abs(math.log(kernel_sum.total_weight) - xp.maximum(logs, job.log_atol))
        negligible = logs < job.log_atol - 2  # far below atol, any digit will do
        done &= precision.accurate(loop, kernel_sum, xp.where(negligible, 1.0, rtol), reach, depth)
    if len(rest := xp.flatnonzero(~done)):
        if pruned is None:
            later = worthwhile(kernel_sum, later, workspace.backend, len(rest))
        sums[rest] = _escalate(workspace, job[rest], take_columns(columns, rest), later, pruned)
    return sums


def _run(
    workspace: Workspace,
    job: PointsJob,
    columns: Array,
    loop: PairLoopSpec,
    pruned: PrunedEstimate | None,
) -> LogSum:
    backend, n, m = workspace.backend, len(workspace.kernel_sum), len(job)
    if pruned is None:
        tree = pruning = None
        span_size = SPAN_MULTIPLE * math.ceil(
            _BLOCKS_PER_SPAN * backend.block_bytes / (loop.d * loop.dtype.itemsize * SPAN_MULTIPLE)
        )
        visits = min(span_size, n)
    else:
        tree = workspace.cache.get("tree", pruned.leaf, lambda: Tree.build(workspace, pruned.leaf))
        nodes = workspace.cache.get(
            ("nodes", loop.dtype, loop.subtracts_first),
            (loop, tree.leaf),
            lambda: tree.nodes(workspace.kernel_sum, loop),
        )
        pruning = Pruning(
            nodes, tree.leaf, precision.SKIPPING * job.rtol / (4 if loop.derivatives else 1)
        )
        if job.leave_out is not None:
            job = replace(job, leave_out=tree.rank(job.leave_out))
        span_size, visits = (
            n,
            math.ceil(n * max(pruned.worst_share, 1 / 32)),
        )  # the estimate may be far too low
    sources = workspace.cache.get(
        ("sources", loop.distance, loop.dtype),
        (loop, tree and tree.leaf),
        lambda: _sources(workspace, loop, tree),
    )

    def sum_task(task: tuple[slice, slice]) -> LogSum:
        chunk, span = task
        targets = operands.targets(
            job[chunk], None if columns is None else columns[:, chunk], loop, tree is not None
        )
        return operands.finished(backend.sum_pairs(sources, targets, span, pruning), loop, targets)

    spans = list(slices(n, span_size))
    chunks = slices(m, _chunk_size(backend, loop, m, visits, len(spans)))
    tasks = [(chunk, span) for chunk in chunks for span in spans]
    sums = job.zero_sums()
    results = workspace.run(sum_task, tasks, "pruned tiles" if tree else "all pairs")
    for (chunk, span), part in zip(tasks, results, strict=True):
        sums[chunk] = sums[chunk] + part if span.start else part
    return sums


def _chunk_size(backend: Backend, loop: PairLoopSpec, m: int, visits: int, spans: int) -> int:
    """Points per task: whole groups, so that the thread count changes no result."""
    group, speeds, per_point = (
        backend.group(loop),
        backend.speeds,
        visits * pair_seconds(loop, backend),
    )
    # Derivatives end in a matrix product, whose last bits may depend on the number of its rows.
    workers = 4 if loop.derivatives and backend.xp is np else backend.workers
    balanced = m * spans / (8 * workers) if workers > 1 else m
    points = min(speeds.task / per_point, max(balanced, 5 * speeds.call / per_point))
    return group * math.ceil(points / group)


def _sources(workspace: Workspace, loop: PairLoopSpec, tree: Tree | None) -> Sources:
    kernel_sum, unit = workspace.kernel_sum, operands.length_unit(loop.kernel.profile)
    if loop.subtracts_first:
        coordinates = operands.raw_coordinates(
            kernel_sum.samples[tree.order] if tree else kernel_sum.samples, loop
        )
    elif tree:
        coordinates = workspace.xp.empty((len(kernel_sum), loop.d), loop.dtype)

        def fill(block: slice) -> None:
            coordinates[block] = operands.narrowed(tree.columns[:, block], unit, loop.dtype)

        workspace.each(fill, workspace.blocks(len(kernel_sum), loop.d))
    else:
        coordinates = workspace.coordinates(kernel_sum.samples, unit, loop.dtype)
    if tree and not (kernel_sum.log_weights is None and kernel_sum.local_scales is None):
        kernel_sum = kernel_sum[tree.order]
    return workspace.backend.arranged(operands.sources(kernel_sum, loop, coordinates))
