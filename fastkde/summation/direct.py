"""Direct sums, over all pairs or pruned. Each point takes the fastest loop that is accurate for it."""

import math
from dataclasses import replace

import numpy as np

from fastkde.arrays import Array, namespace, slices
from fastkde.backends.protocol import SPAN_MULTIPLE, Backend, Loop, Pruning, Sources
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import take_columns
from fastkde.summation import operands, rounding
from fastkde.summation.blocks import reference_sum
from fastkde.summation.costs import PrunedEstimate, all_pairs_seconds, pair_seconds
from fastkde.summation.ordering import spatial_order
from fastkde.summation.tree import Tree
from fastkde.summation.workspace import Workspace

_BLOCKS_PER_SPAN = 8  # all pairs go a span of samples at a time, which stays in the cache


def worthwhile(mixture: Mixture[Shape], loops: list[Loop], backend: Backend, m: int) -> list[Loop]:
    """Drops the leading loops that a later, more accurate one beats, as for few points it can."""
    seconds = [all_pairs_seconds(mixture, loop, backend, m) for loop in loops]
    return loops[seconds.index(min(seconds)) :]


def direct_sum(workspace: Workspace, query: Query, loops: list[Loop], pruned: PrunedEstimate | None) -> LogSum:
    mixture, backend = workspace.mixture, workspace.backend
    if pruned is None:
        columns = None if loops[0].raw else workspace.whitened(query.points)
        sums = _escalate(workspace, query, columns, loops, None)
    else:
        columns = workspace.whitened(query.points)
        order = spatial_order(workspace, columns, backend.group(loops[0]))
        sums = query.no_sums()
        sums[order] = _escalate(workspace, query[order], take_columns(columns, order), loops, pruned)
    if mixture.shape.profile.compact and mixture.shape.product:
        tiny = workspace.xp.flatnonzero(rounding.underflowed(sums))
        if len(tiny):
            sums[tiny] = reference_sum(_without_light_samples(mixture), query[tiny])
    return sums


def _without_light_samples(mixture: Mixture[Shape]) -> Mixture[Shape]:
    """What a compact kernel's loop sums."""
    if mixture.log_weights is None:
        return mixture
    is_light = mixture.log_weights < rounding.LOG_LIGHTEST
    return replace(mixture, log_weights=namespace(is_light).where(is_light, -np.inf, mixture.log_weights))


def _escalate(
    workspace: Workspace, query: Query, columns: Array, loops: list[Loop], pruned: PrunedEstimate | None
) -> LogSum:
    """Tries the first loop where it has a chance, and passes the rest of the points on."""
    mixture, xp, (loop, *later) = workspace.mixture, workspace.xp, loops
    if loop.raw:
        return _run(workspace, query, columns, loop, pruned)
    reach = xp.sqrt(operands.squared_norms(columns.T))
    rtol = query.rtol or rounding.EXACT_RTOL
    done = rounding.accurate(loop, mixture, rtol, reach, rounding.likely_depth(loop, len(mixture), reach))
    if done.all():
        sums = _run(workspace, query, columns, loop, pruned)
    else:
        sums, tried = query.no_sums(), xp.flatnonzero(done)
        if len(tried):
            sums[tried] = _run(workspace, query[tried], take_columns(columns, tried), loop, pruned)
    if loop.positive:
        logs = sums.log()
        depth = xp.abs(math.log(mixture.total_weight) - xp.maximum(logs, query.log_atol))
        negligible = logs < query.log_atol - 2  # far below atol, any digit will do
        done &= rounding.accurate(loop, mixture, xp.where(negligible, 1.0, rtol), reach, depth)
    if len(rest := xp.flatnonzero(~done)):
        if pruned is None:
            later = worthwhile(mixture, later, workspace.backend, len(rest))
        sums[rest] = _escalate(workspace, query[rest], take_columns(columns, rest), later, pruned)
    return sums


def _run(workspace: Workspace, query: Query, columns: Array, loop: Loop, pruned: PrunedEstimate | None) -> LogSum:
    backend, n, m = workspace.backend, len(workspace.mixture), len(query)
    if pruned is None:
        tree = pruning = None
        span_size = SPAN_MULTIPLE * math.ceil(
            _BLOCKS_PER_SPAN * backend.block_bytes / (loop.d * loop.dtype.itemsize * SPAN_MULTIPLE)
        )
        visits = min(span_size, n)
    else:
        tree = workspace.kept("tree", pruned.leaf, lambda: Tree.build(workspace, pruned.leaf))
        nodes = workspace.kept(
            ("nodes", loop.dtype, loop.raw), (loop, tree.leaf), lambda: tree.nodes(workspace.mixture, loop)
        )
        pruning = Pruning(nodes, tree.leaf, rounding.SKIPPING * query.rtol / (4 if loop.orders else 1))
        if query.excluded is not None:
            query = replace(query, excluded=tree.rank(query.excluded))
        span_size, visits = n, math.ceil(n * max(pruned.worst_share, 1 / 32))  # the estimate may be far too low
    sources = workspace.kept(
        ("sources", loop.distance, loop.dtype), (loop, tree and tree.leaf), lambda: _sources(workspace, loop, tree)
    )

    def sum_task(task: tuple[slice, slice]) -> LogSum:
        chunk, span = task
        targets = operands.targets(query[chunk], None if columns is None else columns[:, chunk], loop, tree is not None)
        return operands.finished(backend.sum_pairs(sources, targets, span, pruning), loop, targets)

    spans = list(slices(n, span_size))
    chunks = slices(m, _chunk_size(backend, loop, m, visits, len(spans)))
    tasks = [(chunk, span) for chunk in chunks for span in spans]
    sums = query.no_sums()
    results = workspace.run(sum_task, tasks, "pruned tiles" if tree else "all pairs")
    for (chunk, span), part in zip(tasks, results, strict=True):
        sums[chunk] = sums[chunk] + part if span.start else part
    return sums


def _chunk_size(backend: Backend, loop: Loop, m: int, visits: int, spans: int) -> int:
    """Points per task: whole groups, so that the thread count changes no result."""
    group, speeds, per_point = backend.group(loop), backend.speeds, visits * pair_seconds(loop, backend)
    # Derivatives end in a matrix product, whose last bits may depend on the number of its rows.
    workers = 4 if loop.orders and backend.xp is np else backend.workers
    balanced = m * spans / (8 * workers) if workers > 1 else m
    points = min(speeds.task / per_point, max(balanced, 5 * speeds.call / per_point))
    return group * math.ceil(points / group)


def _sources(workspace: Workspace, loop: Loop, tree: Tree | None) -> Sources:
    mixture, unit = workspace.mixture, operands.length_unit(loop.shape.profile)
    if loop.raw:
        coordinates = operands.raw_coordinates(mixture.rows[tree.order] if tree else mixture.rows, loop)
    elif tree:
        coordinates = workspace.xp.empty((len(mixture), loop.d), loop.dtype)

        def fill(block: slice) -> None:
            coordinates[block] = operands.narrowed(tree.columns[:, block], unit, loop.dtype)

        workspace.each(fill, workspace.blocks(len(mixture), loop.d))
    else:
        coordinates = workspace.coordinates(mixture.rows, unit, loop.dtype)
    if tree and not (mixture.log_weights is None and mixture.factors is None):
        mixture = mixture[tree.order]
    return workspace.backend.arranged(operands.sources(mixture, loop, coordinates))
