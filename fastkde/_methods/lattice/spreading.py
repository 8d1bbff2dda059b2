"""Puts the samples' weights on a patch's nodes, in an order that no thread count changes."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends.lattice_loops import Frame
from fastkde._backends.protocol import Speeds
from fastkde._backends.splines import WIDE_STENCIL
from fastkde._methods.lattice.patches import Patch, stencil_seconds
from fastkde._methods.lattice.tiles import ColouredTiles, Window
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates, exact_sum
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, Namespace, slices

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
    if frame.stencil == WIDE_STENCIL:
        xp = coordinates.xp
        parts = exact_sum(coordinates.value, xp.asarray(-frame.origin), coordinates.residual)
        offsets = xp.hstack(parts)
    else:
        offsets = coordinates.columns_from(frame.origin).T.copy()
    return offsets, frame._replace(origin=np.zeros(coordinates.d), prepared=None)


def taken(workspace: Workspace, coordinates: Coordinates, index: Array | None) -> Coordinates:
    """`coordinates[index]`, on all cores. None takes every row."""
    if index is None:
        return coordinates
    residual = coordinates.residual
    return Coordinates(
        workspace.take(coordinates.value, index),
        None if residual is None else workspace.take(residual, index),
    )


def spread_sum(workspace: Workspace, patch: Patch, frame: Frame, near: Array | None) -> Masses:
    """The workspace's samples. If `near` lists some, the others must be off the patch."""
    kernel_sum = workspace.kernel_sum
    samples = taken(workspace, kernel_sum.samples, near)
    is_weighted = kernel_sum.weights is not None
    spreader = Spreader.of(workspace, samples, patch, frame, is_weighted)
    weights = kernel_sum.weights
    for index in (near, spreader.order):
        if weights is not None and index is not None:
            weights = workspace.take(weights, index)
    return _with_the_untried(spreader.spread_with(workspace, weights), workspace, near)


def spread_columns(
    workspace: Workspace, patch: Patch, frame: Frame, near: Array | None, runs: Sequence[slice]
) -> Iterator[Masses]:
    """As `spread_sum`, with a stack for each run of the answer's columns.

    The first column has the weights, and the others have them times the samples' values.
    """
    kernel_sum = workspace.kernel_sum
    samples = taken(workspace, kernel_sum.samples, near)
    spreader = Spreader.of(workspace, samples, patch, frame, is_weighted=True)
    index = spreader.order
    if near is not None:
        index = near if index is None else workspace.take(near, index)

    def part_of(table: Array, rows: slice) -> Array:
        """Each task takes its own, as a sorted copy of the whole would be fresh memory."""
        return table[rows] if index is None else table.take(index[rows], axis=0)

    def weights_of(values: Array, count: int, rows: slice) -> Array:
        chosen = part_of(values, rows).T
        layers = workspace.xp.empty((count, chosen.shape[1]))
        plain_layers = count - len(chosen)
        layers[:plain_layers] = 1
        layers[plain_layers:] = chosen
        if kernel_sum.weights is not None:
            layers *= part_of(kernel_sum.weights, rows)
        return layers

    def stack_of(columns: slice) -> Masses:
        assert kernel_sum.values is not None
        values = kernel_sum.values[:, max(columns.start - 1, 0) : columns.stop - 1]
        count = columns.stop - columns.start
        its_weights = functools.partial(weights_of, workspace.xp.ascontiguousarray(values), count)
        return _with_the_untried(spreader.spread(workspace, its_weights, (count,)), workspace, near)

    return map(stack_of, runs)


def _with_the_untried(masses: Masses, workspace: Workspace, near: Array | None) -> Masses:
    """The samples that are not near count as outside. None weighs more than 1."""
    if near is None:
        return masses
    kernel_sum = workspace.kernel_sum
    weight_not_tried = min(len(kernel_sum) - len(near), kernel_sum.total_weight)
    return masses._replace(weight_outside=masses.weight_outside + weight_not_tried)


@dataclass(frozen=True, kw_only=True)
class Spreader:
    """Some samples, ready to be spread onto a patch with any weights.

    The runs of a round go onto the lattice itself, as they share no node. Each window's run goes
    onto a copy of its nodes, and the copies are added in order.
    """

    rows: Array
    frame: Frame
    shape: tuple[int, ...]
    additions: int
    order: Array | None  # the rows' indices among the samples, if they have weights and were sorted
    rounds: list[list[slice]]  # if there are none, every window is the whole lattice
    windows: list[Window]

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
        most_in_a_row = min(patch.batch, _interruptible(speeds, patch))
        on_cpu = workspace.xp is np
        order = None
        if on_cpu and _gains_from_tiles(speeds, patch, len(rows)):
            tiles = ColouredTiles(workspace.backend, rows, frame, patch, most_in_a_row)
            rows, order = tiles.sorted(gives_order=is_weighted)
            additions = tiles.additions
            rounds = tiles.rounds()
            windows = tiles.windows()
        else:
            copies = _affordable_copies(speeds, patch, len(rows)) if on_cpu else 1
            length = max(min(math.ceil(len(rows) / copies), most_in_a_row), 1)
            every_node = tuple(slice(0, count) for count in patch.shape)
            windows = [Window(run, every_node) for run in slices(len(rows), length)]
            additions = patch.roundings_in_a_row(length) + len(windows)
            rounds = []
        return cls(
            rows=rows,
            frame=frame,
            shape=patch.shape,
            additions=additions,
            order=order,
            rounds=rounds,
            windows=windows,
        )

    def spread_with(self, workspace: Workspace, weights: Array | None) -> Masses:
        """Onto one lattice. The weights are in the rows' order."""
        return self.spread(workspace, lambda run: None if weights is None else weights[run])

    def spread(
        self,
        workspace: Workspace,
        weights_of: Callable[[slice], Array | None],
        layers: tuple[int, ...] = (),
    ) -> Masses:
        """`weights_of` gives those of a run of the rows: for a stack, a row for each layer."""

        def onto(copy: _Copy, frame: Frame, run: slice) -> _Copy:
            weights = weights_of(run)
            rows = self.rows[run]
            workspace.backend.spread(rows, weights, frame, copy.lattice, copy.outside, copy.lost)
            return copy

        def onto_a_copy(window: Window) -> _Copy:
            shape = tuple(nodes.stop - nodes.start for nodes in window.nodes)
            frame = self.frame
            if shape != self.shape:
                corner = [nodes.start for nodes in window.nodes]
                frame = frame._replace(shift=frame.shift - corner, prepared=None)
            copy = onto(_Copy.zeros(workspace.xp, layers + shape, frame), frame, window.rows)
            return copy.made_good()

        if self.rounds:
            total = _Copy.zeros(workspace.xp, layers + self.shape, self.frame)
            directly = functools.partial(onto, total, self.frame)
            workspace.each_in_rounds(directly, self.rounds, _PROGRESS_LABEL)
            total = total.made_good()
            copies = workspace.run(onto_a_copy, self.windows)
            for window, copy in zip(self.windows, copies, strict=True):
                total.add_at(window.nodes, copy)
        else:
            copies = workspace.run(onto_a_copy, self.windows, _PROGRESS_LABEL)
            total = functools.reduce(_Copy.add, copies)
        return Masses(total.lattice, total.outside, self.additions)


@dataclass
class _Copy:
    """Nodes and the weight that is off them, in one array so that one operation serves both."""

    numbers: Array
    lattice: Array
    outside: Array
    lost: Array | None  # what rounding has taken from the nodes, if the stencil is wide

    @classmethod
    def zeros(cls, xp: Namespace, shape: tuple[int, ...], frame: Frame) -> Self:
        numbers = xp.zeros(math.prod(shape) + 1)
        lost = xp.zeros(shape) if frame.stencil == WIDE_STENCIL else None
        return cls(numbers, lattice=numbers[:-1].reshape(shape), outside=numbers[-1:], lost=lost)

    def made_good(self) -> Self:
        """Once the last sample is on it."""
        if self.lost is not None:
            self.lattice += self.lost
            self.lost = None
        return self

    def add(self, other: "_Copy") -> "_Copy":
        self.numbers += other.numbers
        return self

    def add_at(self, nodes: tuple[slice, ...], other: "_Copy") -> None:
        all_layers = (slice(None),) * (self.lattice.ndim - len(nodes))
        self.lattice[all_layers + nodes] += other.lattice
        self.outside += other.outside


def _interruptible(speeds: Speeds, patch: Patch) -> int:
    """The most samples for one task."""
    per_sample = stencil_seconds(speeds, patch.d, patch.stencil)
    return math.ceil(tuning.MOST_TASKS_PER_COPY * speeds.task / per_sample)


def _affordable_copies(speeds: Speeds, patch: Patch, count: int) -> int:
    """For `count` samples on the CPU. A GPU's threads share one."""
    per_copy = speeds.call + speeds.element * patch.nodes
    per_sample = stencil_seconds(speeds, patch.d, patch.stencil)
    affordable = count * per_sample / (tuning.COPY_PAYBACK * per_copy)
    return int(2 ** math.ceil(math.log2(min(max(affordable, 1), tuning.MOST_COPIES))))


def _gains_from_tiles(speeds: Speeds, patch: Patch, count: int) -> bool:
    if patch.outgrows_cpu_cache:
        return count >= tuning.FEWEST_SORTED_ROWS
    if patch.d == 1 or count < tuning.FEWEST_TILED_SAMPLES:
        return False  # sorting would take as long as spreading
    return _affordable_copies(speeds, patch, count) <= tuning.ENOUGH_COPIES
