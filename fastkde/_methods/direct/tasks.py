"""Runs one loop at every point, whatever its rounding, in tasks that the cores can share."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._backends.pair_loops import SPAN_MULTIPLE, PairLoopSpec, Pruning, Sources
from fastkde._backends.protocol import Backend
from fastkde._margins import direct as margins
from fastkde._methods.costs import PrunedEstimate, pair_seconds
from fastkde._methods.direct import operands, precision
from fastkde._methods.tree import Tree
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning import direct as tuning
from fastkde._util.arrays import Array, namespace, slices


class _Task(NamedTuple):
    chunk: slice  # of the points
    span: slice  # of the samples


class _Prepared(NamedTuple):
    sources: Sources
    nodes: Array | None = None  # of the tree, if there is one
    far_samples: Array | None = None


def run_loop(
    workspace: Workspace,
    job: PointsJob,
    whitened: Array | None,
    loop: PairLoopSpec,
    pruned: PrunedEstimate | None,
) -> LogSum:
    """`whitened` are the points, as `operands.targets` takes them."""
    backend = workspace.backend
    tree = None
    if pruned is not None:
        tree = workspace.cache.get("tree", pruned.leaf, lambda: Tree.build(workspace, pruned.leaf))
        if job.leave_out is not None:
            job = replace(job, leave_out=tree.rank(job.leave_out))
    sources, nodes, far_samples = workspace.cache.get(
        slot=("sources", loop.distance, loop.dtype),
        key=(loop, None if tree is None else tree.leaf),
        build=lambda: _prepared(workspace, loop, tree),
    )
    pruning = None
    if tree is not None and nodes is not None:
        rtol = precision.walking_rtol(loop, job.rtol)
        pruning = Pruning(nodes=nodes, leaf=tree.leaf, rtol=rtol, far_samples=far_samples)
    targets = operands.targets(job, whitened, loop, pruned=tree is not None)

    def summed(task: _Task) -> LogSum:
        return backend.sum_pairs(sources, targets.of(task.chunk), task.span, pruning)

    def finished(found: LogSum, chunk: slice) -> LogSum:
        return operands.finished(found, sources, targets.coordinates[chunk])

    tasks = _tasks(backend, loop, len(workspace.kernel_sum), len(job), pruned)
    label = "all pairs" if tree is None else "pruned tiles"
    if len(tasks) == 1:
        (found,) = workspace.run(summed, tasks, label)
        return finished(found, slice(None))

    sums = empty_sums(job)

    def fill(task: _Task) -> None:
        sums[task.chunk] = finished(summed(task), task.chunk)

    has_one_span = tasks[-1].span.start == 0
    if has_one_span:
        workspace.each(fill, tasks, label)
    else:
        for chunk, found in _merged_spans(tasks, workspace.run(summed, tasks, label)):
            sums[chunk] = finished(found, chunk)
    return sums


def empty_sums(job: PointsJob) -> LogSum:
    """Room for the answer, of which every row must be filled."""
    return LogSum(job.xp.empty(job.shape), job.xp.empty(job.shape))


def _merged_spans(tasks: list[_Task], results: Iterator[LogSum]) -> Iterator[tuple[slice, LogSum]]:
    """Each chunk's results come in a row, and are merged all at once."""
    last_span = tasks[-1].span
    parts = []
    for task, part in zip(tasks, results, strict=True):
        parts.append(part)
        if task.span == last_span:
            yield task.chunk, _merged_in_order(parts)
            parts = []


def _merged_in_order(parts: list[LogSum]) -> LogSum:
    """One after another, as `sum` would pair them up for a lone point, and change its bits."""
    xp = namespace(parts[0].total)
    scales = xp.stack([part.scale for part in parts])
    scale = scales.max(axis=0)
    shrinks = xp.exp(scales - scale)
    total = parts[0].total * shrinks[0]
    for part, shrink in zip(parts[1:], shrinks[1:], strict=True):
        total += part.total * shrink
    return LogSum(scale, total)


def _tasks(
    backend: Backend, loop: PairLoopSpec, n: int, m: int, pruned: PrunedEstimate | None
) -> list[_Task]:
    if pruned is None:
        span_size = _span_size(backend, loop, n, m)
        visits = min(span_size, n)
    else:
        span_size = n
        visits = math.ceil(n * max(pruned.worst_share, tuning.LEAST_VISITED_SHARE))
    spans = list(slices(n, span_size))
    chunks = slices(m, _chunk_size(backend, loop, m, visits, len(spans)))
    return [_Task(chunk, span) for chunk in chunks for span in spans]


def _span_size(backend: Backend, loop: PairLoopSpec, n: int, m: int) -> int:
    """Samples per task. It decides the sums' last bits, so the thread count has no say in it."""
    sample_bytes = (loop.d + loop.value_columns) * loop.dtype.itemsize
    spans = math.ceil(n * sample_bytes / (tuning.BLOCKS_PER_SPAN * backend.block_bytes))
    if loop.distance == "library":
        spans = max(spans, math.ceil(n / margins.MOST_LIBRARY_SAMPLES))
    if backend.xp is np:  # where the points are too few to share out, the samples are shared
        group = backend.group(loop)
        wanted = math.ceil(tuning.WANTED_TASKS / math.ceil(m / group))
        per_group = n * group * pair_seconds(loop, backend)
        worthwhile = math.floor(per_group / (tuning.FEWEST_SPAN_CALLS * backend.speeds.call))
        spans = max(spans, min(wanted, worthwhile))
    return SPAN_MULTIPLE * math.ceil(n / (spans * SPAN_MULTIPLE))


def _chunk_size(backend: Backend, loop: PairLoopSpec, m: int, visits: int, spans: int) -> int:
    """Points per task: whole groups, so that the thread count changes no result."""
    speeds = backend.speeds
    per_point = visits * pair_seconds(loop, backend)
    if backend.xp is np:  # where samples are few, the points' own cost must be shared out too
        per_point += tuning.POINT_PASSES * speeds.element
    # The last bits of a matrix product, such as ends a Hessian, may depend on its number of rows.
    is_fixed = loop.expansion is not None and loop.expansion.mixing.ndim > 1 and backend.xp is np
    workers = tuning.DERIVATIVE_WORKERS if is_fixed else backend.workers
    balanced = m * spans / (tuning.TASKS_PER_WORKER * workers) if workers > 1 else m
    fewest = tuning.FEWEST_TASK_CALLS * speeds.call / per_point
    most = speeds.task / per_point
    if loop.distance == "library":
        most = min(most, tuning.MOST_LIBRARY_POINTS)
    group = backend.group(loop)
    return group * math.ceil(min(most, max(balanced, fewest)) / group)


def _prepared(workspace: Workspace, loop: PairLoopSpec, tree: Tree | None) -> _Prepared:
    sources = _sources(workspace, loop, tree)
    if tree is None:
        return _Prepared(sources)
    nodes = tree.nodes(workspace.kernel_sum, loop)
    if not loop.far_tiles:
        return _Prepared(sources, nodes)
    return _Prepared(sources, nodes, workspace.backend.far_samples(sources, nodes, tree.leaf))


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
    if tree is not None and (loop.value_columns or not samples_are_alike):
        kernel_sum = kernel_sum[tree.order]
    return workspace.backend.arranged(operands.sources(kernel_sum, loop, coordinates))
