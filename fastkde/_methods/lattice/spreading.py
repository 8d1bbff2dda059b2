"""Puts the samples' weights on a patch's nodes, in an order that no thread count changes."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends.lattice_loops import Frame
from fastkde._backends.protocol import Speeds
from fastkde._methods.lattice.patches import Patch
from fastkde._methods.lattice.tiles import ColouredTiles
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, slices

_PROGRESS_LABEL = "lattice: samples"


class Masses(NamedTuple):
    """The weights on a patch's nodes."""

    lattice: Array
    weight_outside: Array  # one entry: a bound on the weight that is not on it
    additions: int  # the most that any one node has seen in a row


def in_frame(coordinates: Coordinates, frame: Frame) -> tuple[Array, Frame]:
    """Plain float64 rows and their frame. Residuals are folded into offsets from the origin."""
    if coordinates.residual is None:
        return coordinates.value, frame
    offsets = coordinates.columns_from(frame.origin).T.copy()
    return offsets, frame._replace(origin=np.zeros(coordinates.d), prepared=None)


def spread_sum(workspace: Workspace, patch: Patch, frame: Frame, near: Array | None) -> Masses:
    """The workspace's samples. If `near` lists some, the others must be off the patch."""
    kernel_sum = workspace.kernel_sum
    samples = kernel_sum.samples if near is None else kernel_sum.samples[near]
    weights = kernel_sum.weights
    spreader = Spreader.of(workspace, samples, patch, frame, is_weighted=weights is not None)
    for index in (near, spreader.order):
        if weights is not None and index is not None:
            weights = workspace.take(weights, index)
    masses = spreader.spread(weights)
    if near is None:
        return masses
    weight_not_tried = min(len(kernel_sum) - len(near), kernel_sum.total_weight)  # none is above 1
    return masses._replace(weight_outside=masses.weight_outside + weight_not_tried)


@dataclass(frozen=True, kw_only=True)
class Spreader:
    """Some samples, ready to be spread onto a patch with any weights.

    Each run of them goes onto a copy of the lattice, and the copies are added in order. But if the
    runs come in rounds, they all go onto one.
    """

    workspace: Workspace
    rows: Array
    frame: Frame
    shape: tuple[int, ...]
    additions: int
    order: Array | None  # the rows' indices among the samples, if they have weights and were sorted
    rounds: list[list[slice]]
    needs_copies: bool

    @classmethod
    def of(
        cls,
        workspace: Workspace,
        samples: Coordinates,
        patch: Patch,
        frame: Frame,
        is_weighted: bool,
    ) -> Self:
        speeds = workspace.backend.speeds
        rows, frame = in_frame(samples, frame)
        most_in_a_row = min(patch.batch, _interruptible(speeds, patch.d))
        on_cpu = workspace.xp is np
        copies = _affordable_copies(speeds, patch, len(rows)) if on_cpu else 1
        length = max(min(math.ceil(len(rows) / copies), most_in_a_row), 1)
        runs = list(slices(len(rows), length))
        on_copies = cls(
            workspace=workspace,
            rows=rows,
            frame=frame,
            shape=patch.shape,
            additions=length + len(runs),
            order=None,
            rounds=[runs],
            needs_copies=len(runs) > 1,
        )
        if not on_cpu or not _gains_from_tiles(speeds, patch, len(rows)):
            return on_copies

        tiles = ColouredTiles(workspace.backend, rows, frame, patch)
        is_crowded = copies > 1 and tiles.fullest > tuning.CROWDED_TILE_SHARE * len(rows)
        needs_copies = is_crowded or max(tiles.additions, tiles.fullest) > most_in_a_row
        if needs_copies and not patch.outgrows_cpu_cache:
            return on_copies
        rows, order = tiles.sorted(gives_order=is_weighted)
        in_order = replace(on_copies, rows=rows, order=order)
        if needs_copies:
            return in_order
        rounds = tiles.rounds()
        return replace(in_order, additions=tiles.additions, rounds=rounds, needs_copies=False)

    def spread(self, weights: Array | None) -> Masses:
        """The weights are in the rows' order. Several rows of them give a stack."""
        workspace = self.workspace
        backend = workspace.backend
        xp = workspace.xp
        shape = self.shape if weights is None else weights.shape[:-1] + self.shape
        size = math.prod(shape) + 1  # the weight outside comes last, and is added up with the nodes

        def onto(copy: Array, run: slice) -> Array:
            backend.spread(
                samples=self.rows[run],
                weights=None if weights is None else _columns(weights, run),
                frame=self.frame,
                lattice=copy[:-1].reshape(shape),
                outside=copy[-1:],
            )
            return copy

        def onto_a_copy(run: slice) -> Array:
            return onto(xp.zeros(size), run)

        if self.needs_copies:
            copies = workspace.run(onto_a_copy, self.rounds[0], _PROGRESS_LABEL)
            total = functools.reduce(operator.iadd, copies)
        else:
            total = xp.zeros(size)
            for runs in self.rounds:
                workspace.each(functools.partial(onto, total), runs, _PROGRESS_LABEL)
        return Masses(total[:-1].reshape(shape), total[-1:], self.additions)


def _columns(weights: Array, run: slice) -> Array:
    """Contiguous, as the loops need them."""
    part = weights[..., run]
    return part if part.flags.c_contiguous else part.copy()


def _interruptible(speeds: Speeds, d: int) -> int:
    """The most samples for one task."""
    return math.ceil(tuning.MOST_TASKS_PER_COPY * speeds.task / speeds.stencil[d - 1])


def _affordable_copies(speeds: Speeds, patch: Patch, count: int) -> int:
    """For `count` samples on the CPU. A GPU's threads share one."""
    per_copy = speeds.call + speeds.element * patch.nodes
    affordable = count * speeds.stencil[patch.d - 1] / (tuning.COPY_PAYBACK * per_copy)
    return int(2 ** math.ceil(math.log2(min(max(affordable, 1), tuning.MOST_COPIES))))


def _gains_from_tiles(speeds: Speeds, patch: Patch, count: int) -> bool:
    if patch.outgrows_cpu_cache:
        return count >= tuning.FEWEST_SORTED_ROWS
    if patch.d == 1 or count < tuning.FEWEST_TILED_SAMPLES:
        return False  # sorting would take as long as spreading
    return _affordable_copies(speeds, patch, count) <= tuning.ENOUGH_COPIES
