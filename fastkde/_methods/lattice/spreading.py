"""Puts the samples' weights on a patch's nodes, in an order that no thread count changes."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fastkde._backends.lattice_loops import Frame
from fastkde._backends.splines import STENCIL
from fastkde._methods.lattice.patches import Patch, whitening_error
from fastkde._methods.ordering import rough_argsort, sorting_slack
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace, slices

# Spreads a run of the samples onto a lattice, and gives the weight of those that miss it.
_Spreader: TypeAlias = Callable[[Array, slice], float]
_PROGRESS_LABEL = "lattice: samples"


class Masses(NamedTuple):
    """The weights on a patch's nodes."""

    lattice: Array
    weight_outside: float  # a bound on the weight that is not on it
    additions: int  # the most that any one node has seen in a row


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Samples or points sorted along the first whitened axis, so that a patch can find its own."""

    order: Array
    keys: Array  # their places along that axis, in that order
    slack: float  # how far a key may be off, relative to its size

    @classmethod
    def of(cls, coordinates: Coordinates, workspace: Workspace) -> Self:
        keys = workspace.whitened(coordinates, axes=1)[0]
        order = rough_argsort(keys.copy())
        slack = sorting_slack(len(coordinates)) + 2 * whitening_error(workspace.kernel_sum)
        return cls(order=order, keys=keys.take(order), slack=slack)

    def margin(self, patch: Patch) -> float:
        """How far from a patch a key may be, and still belong to something in it."""
        size_of_keys = float(np.abs([patch.lower, patch.upper]).sum())
        return self.slack * size_of_keys + 2 * patch.cell_size

    def within(self, patch: Patch) -> slice:
        """The run of `order` that may lie in the patch."""
        margin = self.margin(patch)
        ends = namespace(self.keys).asarray([patch.lower[0] - margin, patch.upper[0] + margin])
        start, stop = self.keys.searchsorted(ends).tolist()
        return slice(start, stop)


def gains_from_sorting(patch: Patch, workspace: Workspace) -> bool:
    return workspace.xp is np and patch.outgrows_cpu_cache


def in_frame(coordinates: Coordinates, frame: Frame) -> tuple[Array, Frame]:
    """Plain float64 rows and their frame. Residuals are folded into offsets from the origin."""
    if coordinates.residual is None:
        return coordinates.value, frame
    offsets = coordinates.columns_from(frame.origin).T.copy()
    return offsets, frame._replace(origin=np.zeros(coordinates.d))


def spread(
    workspace: Workspace, weights: Array | None, patch: Patch, sweep: Sweep | None
) -> Masses:
    """The workspace's samples, with these weights. A sweep spares it those far from the patch."""
    kernel_sum = workspace.kernel_sum
    frame = patch.frame(kernel_sum)
    span = slice(0, len(kernel_sum)) if sweep is None else sweep.within(patch)
    count = span.stop - span.start

    def spreader(lattice: Array, run: slice) -> float:
        index = run if sweep is None else sweep.order[run]
        samples, their_frame = in_frame(kernel_sum.samples[index], frame)
        their_weights = None if weights is None else weights[index]
        return workspace.backend.spread(samples, their_weights, their_frame, lattice)

    if sweep is not None and gains_from_sorting(patch, workspace) and count <= patch.batch:
        masses = _in_slabs(workspace, patch, sweep, span, spreader)
    else:
        masses = _on_copies(workspace, patch, span, spreader)
    weight_not_tried = min(len(kernel_sum) - count, kernel_sum.total_weight)  # none is above 1
    return masses._replace(weight_outside=masses.weight_outside + weight_not_tried)


def _in_slabs(
    workspace: Workspace, patch: Patch, sweep: Sweep, span: slice, spreader: _Spreader
) -> Masses:
    """Onto one lattice: first the even slabs, then the odd ones.

    Slabs are so thick that two at work never touch the same node.
    """
    thickness = STENCIL * patch.cell_size + 2 * sweep.margin(patch)
    faces = np.arange(patch.lower[0], patch.upper[0], thickness)[1:]
    cuts = sweep.keys.searchsorted(faces).clip(span.start, span.stop)
    # The keys are only roughly in order, so the cuts may not be.
    edges = np.maximum.accumulate([span.start, *cuts, span.stop]).tolist()
    slabs = [slice(start, stop) for start, stop in itertools.pairwise(edges)]

    lattice = np.zeros(patch.shape)
    onto_lattice = functools.partial(spreader, lattice)
    weight_outside = 0.0
    for apart in (slabs[::2], slabs[1::2]):
        weight_outside += sum(workspace.run(onto_lattice, apart, _PROGRESS_LABEL))
    return Masses(lattice, weight_outside, additions=span.stop - span.start)


def _on_copies(workspace: Workspace, patch: Patch, span: slice, spreader: _Spreader) -> Masses:
    """Each run of the samples onto a lattice of its own. These are added in order."""
    xp = workspace.xp
    count = span.stop - span.start
    length = _run_length(workspace, patch, count)
    runs = [slice(span.start + run.start, span.start + run.stop) for run in slices(count, length)]

    def onto_a_copy(run: slice) -> tuple[Array, float]:
        lattice = xp.zeros(patch.shape)
        return lattice, spreader(lattice, run)

    total = None
    weight_outside = 0.0
    for lattice, missed in workspace.run(onto_a_copy, runs, _PROGRESS_LABEL):
        total = lattice if total is None else xp.add(total, lattice, out=total)
        weight_outside += missed
    if total is None:
        total = xp.zeros(patch.shape)
    return Masses(total, weight_outside, additions=length + len(runs))


def _run_length(workspace: Workspace, patch: Patch, count: int) -> int:
    """How many of `count` samples go onto one copy."""
    speeds = workspace.backend.speeds
    per_sample = speeds.stencil[patch.d - 1]
    copies = 1  # a GPU's threads share one
    if workspace.xp is np:
        per_copy = speeds.call + speeds.element * patch.nodes
        affordable = count * per_sample / (tuning.COPY_PAYBACK * per_copy)
        copies = 2 ** math.ceil(math.log2(min(max(affordable, 1), tuning.MOST_COPIES)))
    interruptible = math.ceil(tuning.MOST_TASKS_PER_COPY * speeds.task / per_sample)
    return max(min(math.ceil(count / copies), patch.batch, interruptible), 1)
