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
from fastkde._methods.lattice.tiles import tile_rounds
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
    if near is None:
        return Spreader.of(workspace, kernel_sum.samples, patch, frame).spread(kernel_sum.weights)
    weights = None if kernel_sum.weights is None else kernel_sum.weights.take(near)
    masses = Spreader.of(workspace, kernel_sum.samples[near], patch, frame).spread(weights)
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
    order: Array | None  # in which the rows are taken, if not their own
    rounds: list[list[slice]]
    needs_copies: bool

    @classmethod
    def of(cls, workspace: Workspace, samples: Coordinates, patch: Patch, frame: Frame) -> Self:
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

        tiled = tile_rounds(workspace.backend, rows, frame, patch)
        is_crowded = copies > 1 and tiled.fullest_tile > tuning.CROWDED_TILE_SHARE * len(rows)
        if is_crowded or max(tiled.additions, tiled.fullest_tile) > most_in_a_row:
            return replace(on_copies, order=tiled.order if patch.outgrows_cpu_cache else None)
        return replace(
            on_copies,
            additions=tiled.additions,
            order=tiled.order,
            rounds=tiled.runs,
            needs_copies=False,
        )

    def presorted(self) -> Self:
        """For weights that are already in `order`. This pays if there are several sets of them."""
        assert self.order is not None
        return replace(self, rows=self.workspace.take(self.rows, self.order), order=None)

    def spread(self, weights: Array | None) -> Masses:
        """Onto a stack, if there are rows of weights."""
        workspace = self.workspace
        shape = self.shape if weights is None else weights.shape[:-1] + self.shape
        size = math.prod(shape) + 1  # the weight outside comes last, and is added up with the nodes

        def onto(copy: Array, run: slice) -> Array:
            rows, their_weights = self._taken(weights, run)
            lattice = copy[:-1].reshape(shape)
            workspace.backend.spread(rows, their_weights, self.frame, lattice, outside=copy[-1:])
            return copy

        def onto_a_copy(run: slice) -> Array:
            return onto(workspace.xp.zeros(size), run)

        if self.needs_copies:
            copies = workspace.run(onto_a_copy, self.rounds[0], _PROGRESS_LABEL)
            total = functools.reduce(operator.iadd, copies)
        else:
            total = workspace.xp.zeros(size)
            for runs in self.rounds:
                workspace.each(functools.partial(onto, total), runs, _PROGRESS_LABEL)
        return Masses(total[:-1].reshape(shape), total[-1:], self.additions)

    def _taken(self, weights: Array | None, run: slice) -> tuple[Array, Array | None]:
        """A run's rows and weights."""
        if self.order is not None:
            index = self.order[run]
            their_weights = None if weights is None else weights.take(index, axis=-1)
            return self.rows.take(index, axis=0), their_weights
        if weights is None:
            return self.rows[run], None
        their_weights = weights[..., run]
        is_contiguous = their_weights.flags.c_contiguous
        return self.rows[run], their_weights if is_contiguous else their_weights.copy()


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
