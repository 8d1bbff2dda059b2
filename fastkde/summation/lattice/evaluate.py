"""Reads sums from the lattice, and says which of them it cannot vouch for."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from fastkde.arrays import Array, finish_work, namespace, slices
from fastkde.backends.protocol import Field
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.lattice.fields import fields
from fastkde.summation.lattice.layout import CACHED_CELLS, Layout, Patch
from fastkde.summation.lattice.spreading import Sweep, in_frame, spread
from fastkde.summation.workspace import Workspace

MOST_KEPT_CELLS = 2**26


def lattice_sum(workspace: Workspace, query: Query, layout: Layout, slot: str) -> tuple[LogSum, Array]:
    """The sums, and the indices of the points for which they are not to be trusted."""
    mixture, xp, (first, *others) = workspace.mixture, workspace.xp, layout.patches
    channels, cells = len(first.design.channels), sum(patch.cells for patch in layout.patches)
    sweeping = bool(others) or (cells > CACHED_CELLS and xp is np)
    kept: dict[Patch, list[Field]] = workspace.kept(slot, layout, dict)
    sorted_samples = functools.cache(lambda: Sweep.along(workspace, mixture.rows) if sweeping else None)

    def read(patch: Patch, points: Query) -> tuple[Array, Array]:
        found: Iterable[Field] | None = kept.get(patch)
        if found is None:
            masses = spread(workspace, mixture.weights, patch, layout.batch, sorted_samples())
            found = fields(workspace, patch, masses, query.rtol)
            if cells * channels <= MOST_KEPT_CELLS:
                found = list(found)
                finish_work(xp)
                kept[patch] = found
        return _read(workspace, found, channels, points)

    if not others and not (sweeping and _scattered(mixture, query)):
        values, done = read(first, query)
    else:
        values, done = xp.zeros((channels, len(query))), xp.zeros(len(query), bool)
        sweep = Sweep.along(workspace, query.points)
        for patch in layout.patches:
            index = sweep.order[sweep.within(patch)]
            if len(index := index[~done.take(index)] if others else index):
                part, done[index] = read(patch, query[index])
                for row, found in zip(values, part, strict=True):
                    row[index] = found
    return LogSum.plain(values.T if query.orders else values[0]), xp.flatnonzero(~done)


def _scattered(mixture: Mixture[Shape], query: Query) -> bool:
    """Whether the points need sorting. A grid's nodes do not."""
    return bool((np.diff(mixture.whitened(query.points.pilot(64))[0]) < 0).any())


def _read(workspace: Workspace, fields: Iterable[Field], channels: int, query: Query) -> tuple[Array, Array]:
    """(channels, m) values, and whether all of a point's are certified."""
    mixture, xp, (rtol, atol) = workspace.mixture, workspace.xp, tolerances(query)
    values, certified = xp.empty((channels, len(query))), xp.empty((channels, len(query)), bool)
    may_dip = mixture.shape.positive and not query.orders and atol.max() > 1e-200

    def read_block(channel: int, field: Field, block: slice) -> None:
        if channel == 0:
            values[:, block] = 0.0 - excluded_terms(mixture, query[block])
        row, allowed = values[channel, block], (atol[block] if len(atol) > 1 else atol).copy()
        gather(workspace, query.points[block], field, rtol, allowed, row, certified[channel, block])
        if may_dip:
            xp.maximum(row, 0.0, out=row)

    for channel, field in enumerate(fields):
        workspace.each(functools.partial(read_block, channel, field), point_blocks(workspace, query), "lattice: points")
        del field  # before the next one is made
    return values, certified.all(axis=0) if channels > 1 else certified[0]


def tolerances(query: Query) -> tuple[float, Array]:
    """For `Backend.gather`. The query's own refer to the exact sum, which may be below the value by the bound."""
    xp, shrinking = namespace(query.points.high), 1 / (1 + query.rtol)
    return query.rtol * shrinking, xp.exp(xp.minimum(xp.asarray(query.log_atol), 700.0)).reshape(-1) * shrinking


def point_blocks(workspace: Workspace, query: Query) -> list[slice]:
    m, speeds = len(query), workspace.backend.speeds
    size = min(max(m / 2 / workspace.backend.workers, 2**15), speeds.task / 2 / speeds.stencil[query.points.d - 1])
    return list(slices(m, math.ceil(size)))


def gather(
    workspace: Workspace, points: Rows, field: Field, rtol: float, atol: Array, values: Array, certified: Array
) -> None:
    rows, frame = in_frame(points, field.frame)
    workspace.backend.gather(rows, field._replace(frame=frame), rtol, atol, values, certified)


def excluded_terms(mixture: Mixture[Shape], query: Query) -> Array | float:
    """Each point's term from the sample that it leaves out, with the points along the last axis."""
    if query.excluded is None:
        return 0.0
    xp, indices = namespace(query.excluded), query.excluded.clip(0, len(mixture) - 1)
    offsets = mixture.rows[indices].paired_offsets_from(query.points)
    offsets = offsets if mixture.factors is None else offsets / mixture.factors[indices]
    terms = mixture.terms(offsets if offsets.any() else offsets[:, :1], query.orders).value().T
    return terms * xp.where(
        indices == query.excluded, 1.0 if mixture.weights is None else mixture.weights[indices], 0.0
    )
