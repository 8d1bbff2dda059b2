"""Sums on the lattice, each with a certificate."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastkde.arrays import Array, namespace, on_device, slices, to_host
from fastkde.backends.protocol import STENCIL, Backend, Field, Frame, coarse_length
from fastkde.logsum import LogSum
from fastkde.mixture import Query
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
        columns = workspace.whitened(rows)
        order = rough_argsort(columns[0].copy())
        rounding = coordinate_error(np.dtype(np.float64), workspace.mixture.bandwidth)
        return cls(order, columns[0].take(order), sorting_slack(len(rows)) + 2 * rounding)

    def margin(self, patch: Patch) -> float:
        return self.slack * float(np.abs([patch.low, patch.high]).sum()) + 2 * patch.design.step

    def within(self, patch: Patch) -> slice:
        ends = [patch.low[0] - self.margin(patch), patch.high[0] + self.margin(patch)]
        return slice(*self.keys.searchsorted(namespace(self.keys).asarray(ends)).tolist())


def lattice_sum(workspace: Workspace, query: Query, layout: Layout, slot: str) -> tuple[LogSum, Array]:
    """The sums, and the indices of the points for which they are not to be trusted."""
    xp, m = workspace.xp, len(query)
    cells = sum(patch.cells for patch in layout.patches)
    sweeping = len(layout.patches) > 1 or (cells > _CACHED_CELLS and xp is np)
    fields: dict[Patch, Field] = workspace.kept(slot, layout, dict)
    sweep = Sweep.along(workspace, query.points) if sweeping else None
    values, done = xp.full(m, 0.0), xp.zeros(m, bool)
    samples: Sweep | None = None
    for patch in layout.patches:
        span = sweep.within(patch) if sweep else slice(0, m)
        if span.start == span.stop:
            continue
        if (field := fields.get(patch)) is None:
            samples = samples or (Sweep.along(workspace, workspace.mixture.rows) if sweeping else None)
            field = _field(workspace, patch, layout.batch, samples)
            if cells <= max(_MOST_KEPT_CELLS, patch.cells):
                fields[patch] = field

        def read(block: slice, field: Field = field) -> None:
            if sweep is None:
                return _read(workspace, field, query[block], values[block], done[block])
            index = sweep.order[block]
            index = index[~done.take(index)]
            found, certified = xp.zeros(len(index)), xp.empty(len(index), bool)
            _read(workspace, field, query[index], found, certified)
            values[index], done[index] = found, certified

        size = math.ceil(min(max(m / 8, 2**15), workspace.backend.speeds.task / layout.per_point))
        workspace.each(read, _pieces(span, size), "lattice: points" if len(layout.patches) == 1 else "")
    return LogSum.plain(values), xp.flatnonzero(~done)


def _pieces(span: slice, size: int) -> list[slice]:
    return [slice(span.start + piece.start, span.start + piece.stop) for piece in slices(span.stop - span.start, size)]


def _in_frame(rows: Rows, frame: Frame) -> tuple[Array, Frame]:
    if rows.low is None:
        return rows.high, frame
    return rows.columns_from(frame.origin).T.copy(), frame._replace(origin=np.zeros(rows.d))


def _read(workspace: Workspace, field: Field, query: Query, values: Array, certified: Array) -> None:
    """Fills the last two arguments. `values` starts at zero."""
    mixture, xp = workspace.mixture, workspace.xp
    if not len(query):
        return
    rows, frame = _in_frame(query.points, field.frame)
    # The tolerance refers to the exact sum, which may be below the value by the bound.
    rtol, atol = (tolerance / (1 + query.rtol) for tolerance in (query.rtol, math.exp(min(query.log_atol, 700))))
    if query.excluded is not None:
        present = (query.excluded >= 0) & (query.excluded < len(mixture))
        values -= xp.where(present, mixture.paired_terms(query.excluded.clip(0, len(mixture) - 1), query.points), 0.0)
    workspace.backend.gather(rows, field._replace(frame=frame), rtol, atol, values, certified)
    if mixture.shape.positive and atol > 1e-200:
        xp.maximum(values, 0.0, out=values)


def _field(workspace: Workspace, patch: Patch, batch: int, sweep: Sweep | None) -> Field:
    mixture, backend, xp, design = workspace.mixture, workspace.backend, workspace.xp, patch.design
    frame = patch.frame(mixture)
    masses, outside, additions = _spread(workspace, patch, frame, batch, sweep)
    covers = _filtered(backend, masses, design.terms, lambda factor: design.filters[factor].cover, coarsen=True)
    values = _filtered(backend, masses, design.terms, lambda factor: design.filters[factor].taps, coarsen=False)
    unreached = design.absolute * mixture.total_weight
    # No sample in the patch adds more to a point outside it than to the nearest point on its faces.
    faces = xp.stack([covers[(slice(None),) * axis + (end,)].max() for axis in range(covers.ndim) for end in (0, -1)])
    beyond = faces.max() + outside * design.falloff[0] + unreached / design.relative
    covers *= design.relative + patch.rounding(mixture, additions)
    covers += unreached
    for axis, length in enumerate(covers.shape if outside else ()):
        to_face = np.minimum(np.arange(length), np.arange(length)[::-1] - 1) * 2
        intrusion = outside * design.falloff[to_face.clip(0, len(design.falloff) - 1)]
        covers += xp.asarray(intrusion).reshape(-1, *[1] * (covers.ndim - 1 - axis))
    return Field(frame, values, xp.concatenate([beyond.reshape(1), covers.ravel()]))


def _spread(workspace: Workspace, patch: Patch, frame: Frame, batch: int, sweep: Sweep | None) -> tuple[Array, float, int]:
    """The masses at the nodes, a bound on the weight left outside, and the most additions to one node.

    Each piece of the samples goes onto a lattice of its own, and these are added in order. The pieces do
    not depend on the thread count, so neither does the result.
    """
    mixture, xp, speeds, shape = workspace.mixture, workspace.xp, workspace.backend.speeds, patch.shape
    span = sweep.within(patch) if sweep else slice(0, len(mixture))
    count, step = span.stop - span.start, patch.design.step
    copy_seconds = 8 * speeds.call + 8 * speeds.element * patch.cells * (3 * STENCIL / shape[0] if sweep else 1)
    copies = count * speeds.stencil[len(shape) - 1] / copy_seconds if xp is np else 1
    copies = 2 ** math.ceil(math.log2(min(max(copies, 1), _MOST_COPIES)))
    size = max(min(math.ceil(count / copies), batch, math.ceil(10 * speeds.task / speeds.stencil[len(shape) - 1])), 1)

    def spread_piece(piece: slice) -> tuple[slice, Array, float]:
        index, first, last = piece, 0, shape[0]
        if sweep:
            index, keys, margin = sweep.order[piece], sweep.keys[piece], sweep.margin(patch)
            low, high = ((float(key) - patch.low[0]) / step for key in (keys.min() - margin, keys.max() + margin))
            first, last = min(max(math.floor(low), 0), last - STENCIL), min(max(math.ceil(high), 0) + STENCIL, last)
        lattice = xp.zeros((last - first, *shape[1:]))
        rows, local = _in_frame(mixture.rows[index], frame._replace(shift=frame.shift - first * np.eye(len(shape))[0]))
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
        outside += len(unvisited) if len(unvisited) > count or mixture.weights is None else float(mixture.weights[unvisited].sum())
    return xp.zeros(shape) if masses is None else masses, outside, size + len(pieces)


def _filtered(
    backend: Backend, lattice: Array, terms: Terms, taps: Callable[[Factor], Array], coarsen: bool, axis: int = 0
) -> Array:
    """The sum over the terms, which share passes where they share factors. Consumes `lattice` unless coarsening."""
    if axis == lattice.ndim:
        return lattice
    groups = [(factor, tuple(group)) for factor, group in itertools.groupby(terms, lambda term: term[axis])]
    total = None
    for factor, group in groups:
        passed = backend.filter(lattice, taps(factor), axis, coarsen, overwrite=group is groups[-1][1])
        part = _filtered(backend, passed, group, taps, coarsen, axis + 1)
        total = part if total is None else backend.xp.add(total, part, out=total)
    return total
