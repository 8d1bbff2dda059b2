"""Puts the samples' weights on a lattice, in an order that does not depend on the thread count."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastkde._backends.protocol import STENCIL, Frame
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.lattice.patches import CACHED_CELLS, Patch
from fastkde._methods.ordering import rough_argsort, sorting_slack
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace, slices

_MOST_COPIES = 16
Onto = Callable[
    [Array, slice], float
]  # spreads some samples onto a lattice, and gives the weight outside it


@dataclass(frozen=True)
class Sweep:
    """Rows sorted along the first whitened axis, so that a patch can find its own."""

    order: Array
    keys: Array
    slack: float  # how far the keys can be trusted, relative to their size

    @classmethod
    def along(cls, workspace: Workspace, rows: Coordinates) -> "Sweep":
        keys = workspace.whitened(rows, axes=1)[0]
        order = rough_argsort(keys.copy())
        rounding = coordinate_error(np.dtype(np.float64), workspace.kernel_sum.bandwidth)
        return cls(order, keys.take(order), sorting_slack(len(rows)) + 2 * rounding)

    def margin(self, patch: Patch) -> float:
        return self.slack * float(np.abs([patch.lower, patch.upper]).sum()) + 2 * patch.design.step

    def within(self, patch: Patch) -> slice:
        ends = [patch.lower[0] - self.margin(patch), patch.upper[0] + self.margin(patch)]
        return slice(*self.keys.searchsorted(namespace(self.keys).asarray(ends)).tolist())


def in_frame(rows: Coordinates, frame: Frame) -> tuple[Array, Frame]:
    if rows.residual is None:
        return rows.value, frame
    return rows.columns_from(frame.origin).T.copy(), frame._replace(origin=np.zeros(rows.d))


class Masses(NamedTuple):
    lattice: Array
    outside: float  # a bound on the weight that is not on it
    additions: int  # the most that any one node has seen in a row


def spread(
    workspace: Workspace, weights: Array | None, patch: Patch, batch: int, sweep: Sweep | None
) -> Masses:
    """`batch` is the most samples that may be added onto one lattice."""
    kernel_sum, xp, frame = workspace.kernel_sum, workspace.xp, patch.frame(workspace.kernel_sum)
    span = sweep.within(patch) if sweep else slice(0, len(kernel_sum))
    count = span.stop - span.start

    def onto(lattice: Array, piece: slice) -> float:
        index = sweep.order[piece] if sweep else piece
        rows, local = in_frame(kernel_sum.samples[index], frame)
        return workspace.backend.spread(
            rows, None if weights is None else weights[index], local, lattice
        )

    if sweep and xp is np and patch.cells > CACHED_CELLS and count <= batch:
        masses = _in_slabs(workspace, patch, sweep, span, onto)
    else:
        masses = _on_copies(workspace, patch, span, batch, onto)
    # No weight is above 1.
    return masses._replace(
        outside=masses.outside + min(len(kernel_sum) - count, kernel_sum.total_weight)
    )


def _in_slabs(workspace: Workspace, patch: Patch, sweep: Sweep, span: slice, onto: Onto) -> Masses:
    """Onto one lattice: first the even slabs, then the odd ones, which are too thick for two at work to touch."""
    thickness = STENCIL * patch.design.step + 2 * sweep.margin(patch)
    cuts = sweep.keys.searchsorted(np.arange(patch.lower[0], patch.upper[0], thickness)[1:])
    edges = np.maximum.accumulate(
        [span.start, *cuts.clip(span.start, span.stop), span.stop]
    ).tolist()
    slabs, lattice = (
        list(itertools.starmap(slice, itertools.pairwise(edges))),
        np.zeros(patch.shape),
    )
    outside = sum(
        sum(workspace.run(functools.partial(onto, lattice), slabs[parity::2], "lattice: samples"))
        for parity in (0, 1)
    )
    return Masses(lattice, outside, span.stop - span.start)


def _on_copies(workspace: Workspace, patch: Patch, span: slice, batch: int, onto: Onto) -> Masses:
    """Each piece of the samples onto a lattice of its own; these are added in order."""
    xp, speeds, count = workspace.xp, workspace.backend.speeds, span.stop - span.start
    per_row = speeds.stencil[len(patch.shape) - 1]
    affordable = (
        count * per_row / (8 * speeds.call + 8 * speeds.element * patch.cells) if xp is np else 1
    )
    copies = 2 ** math.ceil(math.log2(min(max(affordable, 1), _MOST_COPIES)))
    size = max(min(math.ceil(count / copies), batch, math.ceil(10 * speeds.task / per_row)), 1)

    def onto_a_copy(piece: slice) -> tuple[Array, float]:
        return (lattice := xp.zeros(patch.shape)), onto(lattice, piece)

    pieces = [
        slice(span.start + piece.start, span.start + piece.stop) for piece in slices(count, size)
    ]
    total, outside = None, 0.0
    for lattice, missed in workspace.run(onto_a_copy, pieces, "lattice: samples"):
        total, outside = (
            lattice if total is None else xp.add(total, lattice, out=total),
            outside + missed,
        )
    return Masses(xp.zeros(patch.shape) if total is None else total, outside, size + len(pieces))
