"""Sums on the lattice, each with a certificate."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from fastkde.arrays import Array, namespace, slices
from fastkde.backends.protocol import STENCIL, Backend, Field, Frame
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.lattice.filters import Factor, Terms
from fastkde.summation.lattice.layout import Layout, Patch
from fastkde.summation.ordering import rough_argsort, sorting_slack
from fastkde.summation.rounding import coordinate_error
from fastkde.summation.workspace import Workspace

_CACHED_CELLS = 2**21  # a larger lattice is visited in sorted order, as it does not stay in the cache
_MOST_COPIES = 16
_MOST_KEPT_CELLS = 2**26


@dataclass(frozen=True)
class Sweep:
    """Rows sorted along the first whitened axis, so that a patch can find its own."""

    order: Array
    keys: Array
    slack: float  # how far the keys can be trusted, relative to their size

    @classmethod
    def along(cls, workspace: Workspace, rows: Rows) -> "Sweep":
        keys = workspace.whitened(rows, axes=1)[0]
        order = rough_argsort(keys.copy())
        rounding = coordinate_error(np.dtype(np.float64), workspace.mixture.bandwidth)
        return cls(order, keys.take(order), sorting_slack(len(rows)) + 2 * rounding)

    def margin(self, patch: Patch) -> float:
        return self.slack * float(np.abs([patch.low, patch.high]).sum()) + 2 * patch.design.step

    def within(self, patch: Patch) -> slice:
        ends = [patch.low[0] - self.margin(patch), patch.high[0] + self.margin(patch)]
        return slice(*self.keys.searchsorted(namespace(self.keys).asarray(ends)).tolist())


def lattice_sum(workspace: Workspace, query: Query, layout: Layout, slot: str) -> tuple[LogSum, Array]:
    """The sums, and the indices of the points for which they are not to be trusted."""
    xp, m, channels = workspace.xp, len(query), len(layout.patches[0].design.channels)
    cells = sum(patch.cells for patch in layout.patches)
    sweeping = len(layout.patches) > 1 or (cells > _CACHED_CELLS and xp is np)
    kept: dict[Patch, list[Field]] = workspace.kept(slot, layout, dict)
    in_order = (
        len(layout.patches) == 1
        and (np.diff(workspace.mixture.whitened(query.points.pilot(64))[0]) >= 0).all()
        if sweeping
        else True
    )
    sweep = None if in_order else Sweep.along(workspace, query.points)  # a grid's nodes come sorted
    values, done = xp.empty((channels, m)), xp.zeros(m, bool)
    samples: Sweep | None = None
    for patch in layout.patches:
        span = sweep.within(patch) if sweep else slice(0, m)
        if span.start == span.stop:
            continue
        if (fields := kept.get(patch)) is None:
            samples = samples or (Sweep.along(workspace, workspace.mixture.rows) if sweeping else None)
            fields = _fields(workspace, patch, query.rtol, layout.batch, samples)
            if cells * channels <= max(_MOST_KEPT_CELLS, patch.cells):
                kept[patch] = fields

        def read(block: slice, fields: list[Field] = fields) -> None:
            if sweep is None:
                done[block] = _read(workspace, fields, query[block], values[:, block])
                return
            index = sweep.order[block]
            if len(index := index[~done.take(index)]):
                found = xp.empty((channels, len(index)))
                done[index] = _read(workspace, fields, query[index], found)
                values[:, index] = found

        size = (
            math.ceil(min(max(m / 4, 2**15), workspace.backend.speeds.task / layout.per_point))
            if xp is np
            else 2**26
        )
        workspace.each(read, _pieces(span, size), "lattice: points" if len(layout.patches) == 1 else "")
    return LogSum.plain(values.T if query.orders else values[0]), xp.flatnonzero(~done)


def _pieces(span: slice, size: int) -> list[slice]:
    return [
        slice(span.start + piece.start, span.start + piece.stop)
        for piece in slices(span.stop - span.start, size)
    ]


def _in_frame(rows: Rows, frame: Frame) -> tuple[Array, Frame]:
    if rows.low is None:
        return rows.high, frame
    return rows.columns_from(frame.origin).T.copy(), frame._replace(origin=np.zeros(rows.d))


def _read(workspace: Workspace, fields: list[Field], query: Query, values: Array) -> Array:
    """Fills a row of `values` from each field, and returns which points are certified."""
    mixture, xp = workspace.mixture, workspace.xp
    rows, frame = _in_frame(query.points, fields[0].frame)
    # The tolerance refers to the exact sum, which may be below the value by the bound.
    rtol = query.rtol / (1 + query.rtol)
    atol = xp.exp(xp.minimum(xp.asarray(query.log_atol).reshape(-1), 700.0)) / (1 + query.rtol)
    values[...] = 0.0 if query.excluded is None else -_excluded_terms(mixture, query, query.excluded)
    certified = xp.empty(values.shape, bool)
    for field, row, verdicts in zip(fields, values, certified, strict=True):
        workspace.backend.gather(rows, field._replace(frame=frame), rtol, atol, row, verdicts)
    if mixture.shape.positive and not query.orders and atol.max() > 1e-200:
        xp.maximum(values, 0.0, out=values)
    return certified.all(axis=0) if len(fields) > 1 else certified[0]


def _excluded_terms(mixture: Mixture[Shape], query: Query, excluded: Array) -> Array:
    """Each point's term from the sample that it leaves out, with the points along the last axis."""
    xp, indices = namespace(excluded), excluded.clip(0, len(mixture) - 1)
    offsets = mixture.rows[indices].paired_offsets_from(query.points)
    terms = mixture.terms(offsets if offsets.any() else offsets[:, :1], query.orders).value().T
    return terms * xp.where(
        indices == excluded, 1.0 if mixture.weights is None else mixture.weights[indices], 0.0
    )


def _fields(workspace: Workspace, patch: Patch, rtol: float, batch: int, sweep: Sweep | None) -> list[Field]:
    mixture, backend, xp, design = workspace.mixture, workspace.backend, workspace.xp, patch.design
    frame = patch.frame(mixture)
    masses, outside, additions = _spread(workspace, patch, frame, batch, sweep)

    def filtered(terms: Terms, kind: str, consume: bool = False) -> Array:
        taps = {factor: getattr(filter_, kind) for factor, filter_ in design.filters.items()}
        return _filtered(backend, masses, terms, taps, kind != "taps", consume)

    floors = {gauge: filtered(gauge, "floor") for gauge in design.gauges if gauge}
    fields = []
    for terms, gauge in zip(design.channels, design.gauges, strict=True):
        beyond, bounds = error_bounds(filtered(terms, "cover"), patch, mixture, outside, additions)
        if gauge:
            # Derivatives cancel, so their error need only be small beside the sizes of their terms.
            bounds *= bounds > rtol * floors[gauge]
        values = filtered(terms, "taps", consume=terms is design.channels[-1])
        fields.append(Field(frame, values, xp.concatenate([beyond.reshape(1), bounds.ravel()])))
    return fields


def error_bounds(
    covers: Array, patch: Patch, mixture: Mixture[Shape], outside: float, additions: int
) -> tuple[Array, Array]:
    """For points outside the patch, and for each coarse cell. `outside` is the weight that was not spread."""
    xp, design = namespace(covers), patch.design
    unreached = design.absolute * mixture.total_weight
    # No sample in the patch adds more to a point outside it than to the nearest point on its faces.
    faces = xp.stack(
        [covers[(slice(None),) * axis + (end,)].max() for axis in range(covers.ndim) for end in (0, -1)]
    )
    beyond = (
        faces.max()
        + outside * design.falloff[0]
        + mixture.total_weight
        * design.falloff[round(design.reach / design.step) - STENCIL // 2]
        * covers.ndim
    )
    covers *= design.relative + patch.rounding(mixture, additions)
    covers += unreached
    for axis, length in enumerate(covers.shape if outside else ()):
        to_face = np.minimum(np.arange(length), np.arange(length)[::-1] - 1) * 2
        intrusion = outside * design.falloff[to_face.clip(0, len(design.falloff) - 1)]
        covers += xp.asarray(intrusion).reshape(-1, *[1] * (covers.ndim - 1 - axis))
    return beyond, covers


def _spread(
    workspace: Workspace, patch: Patch, frame: Frame, batch: int, sweep: Sweep | None
) -> tuple[Array, float, int]:
    """The masses at the nodes, a bound on the weight left outside, and the most additions to one node.

    Each piece of the samples goes onto a lattice of its own, and these are added in order. The pieces do
    not depend on the thread count, so neither does the result.
    """
    mixture, xp, speeds, shape = workspace.mixture, workspace.xp, workspace.backend.speeds, patch.shape
    span = sweep.within(patch) if sweep else slice(0, len(mixture))
    count, step = span.stop - span.start, patch.design.step
    copy_seconds = 8 * speeds.call + 8 * speeds.element * patch.cells * (
        3 * STENCIL / shape[0] if sweep else 1
    )
    copies = count * speeds.stencil[len(shape) - 1] / copy_seconds if xp is np else 1
    copies = 2 ** math.ceil(math.log2(min(max(copies, 1), _MOST_COPIES)))
    size = max(
        min(math.ceil(count / copies), batch, math.ceil(10 * speeds.task / speeds.stencil[len(shape) - 1])), 1
    )

    def spread_piece(piece: slice) -> tuple[slice, Array, float]:
        index, first, last = piece, 0, shape[0]
        if sweep:
            index, keys, margin = sweep.order[piece], sweep.keys[piece], sweep.margin(patch)
            low, high = (
                (float(key) - patch.low[0]) / step for key in (keys.min() - margin, keys.max() + margin)
            )
            first, last = (
                min(max(math.floor(low), 0), last - STENCIL),
                min(max(math.ceil(high), 0) + STENCIL, last),
            )
        lattice = xp.zeros((last - first, *shape[1:]))
        rows, local = _in_frame(
            mixture.rows[index], frame._replace(shift=frame.shift - first * np.eye(len(shape))[0])
        )
        weights = None if mixture.weights is None else mixture.weights[index]
        return slice(first, last), lattice, workspace.backend.spread(rows, weights, local, lattice)

    pieces = _pieces(span, size)
    masses, outside = None, 0.0
    for planes, lattice, missed in workspace.run(spread_piece, pieces, "" if sweep else "lattice: samples"):
        outside += missed
        if masses is None and lattice.shape == shape:
            masses = lattice
        else:
            masses = xp.zeros(shape) if masses is None else masses
            masses[planes] += lattice
    if sweep and count < len(mixture):
        unvisited = xp.concatenate([sweep.order[: span.start], sweep.order[span.stop :]])
        outside += (
            len(unvisited)
            if len(unvisited) > count or mixture.weights is None
            else float(mixture.weights[unvisited].sum())
        )
    return xp.zeros(shape) if masses is None else masses, outside, size + len(pieces)


def _filtered(
    backend: Backend,
    lattice: Array,
    terms: Terms,
    taps: dict[Factor, Array],
    coarsen: bool,
    consume: bool,
    axis: int = 0,
) -> Array:
    """The sum over the terms, which share passes where they share factors. May overwrite `lattice` if `consume`."""
    if axis == lattice.ndim:
        return lattice
    groups = [(factor, tuple(group)) for factor, group in itertools.groupby(terms, lambda term: term[axis])]
    total = None
    for factor, group in groups:
        passed = backend.filter(
            lattice, taps[factor], axis, coarsen, overwrite=consume and group is groups[-1][1]
        )
        part = _filtered(backend, passed, group, taps, coarsen, True, axis + 1)
        total = part if total is None else backend.xp.add(total, part, out=total)
    return total
