"""Which samples or points lie in each of several patches, and which patches share none."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fastkde._methods.lattice.patches import Patch, whitening_error
from fastkde._methods.lattice.sharing import joined, long_blocks, mapped
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace, slices


def boxes_around(patches: Sequence[Patch], kernel_sum: KernelSum[KernelSpec]) -> Array:
    """(patches, 2, d) whitened corners. A row outside its box is off a patch, however it rounds."""
    lower = np.array([patch.lower for patch in patches])
    cell_sizes = np.array([[patch.cell_size] for patch in patches])
    # The cells may go well beyond `patch.upper`, as a lattice's rows are padded.
    cells = np.array([patch.cells for patch in patches])
    upper = lower + cells * cell_sizes
    distances = (abs(lower) + abs(upper)).sum(axis=1, keepdims=True)
    margins = 2 * whitening_error(kernel_sum) * distances + cell_sizes
    return np.stack([lower - margins, upper + margins], axis=1)


def rows_in_boxes(boxes: Array, coordinates: Coordinates, workspace: Workspace) -> list[Array]:
    """For each box, the indices of the rows in it, in ascending order."""

    def in_block(block: slice) -> list[Array]:
        found = _columns_in_boxes(boxes, workspace.whitened(coordinates[block]))
        return [index + block.start for index in found] if block.start else found

    backend = workspace.backend
    blocks = long_blocks(backend, len(coordinates), coordinates.d)
    by_block = mapped(backend, in_block, blocks)
    return mapped(backend, joined, list(zip(*by_block, strict=True)))


def in_turns(boxes: Array, preferred: Sequence[int]) -> list[list[int]]:
    """The boxes' numbers, each in the first turn whose boxes it does not meet."""
    turns: list[list[int]] = []
    for number in preferred:
        lower, upper = boxes[number]
        meets = ((boxes[:, 0] <= upper) & (boxes[:, 1] >= lower)).all(axis=1)
        free_turns = [turn for turn in turns if not meets[turn].any()]
        if free_turns:
            free_turns[0].append(number)
        else:
            turns.append([number])
    return turns


def _columns_in_boxes(boxes: Array, columns: Array) -> list[Array]:
    """Many boxes are taken in runs. A search lists neighbours together, so the hulls are small."""
    if len(boxes) <= tuning.BOXES_AT_ONCE:
        return _tested_against_each(boxes, columns)
    runs = [boxes[run] for run in slices(len(boxes), math.ceil(len(boxes) / tuning.BOXES_AT_ONCE))]
    hulls = np.array([[run[:, 0].min(axis=0), run[:, 1].max(axis=0)] for run in runs])
    found: list[Array] = []
    for run, in_hull in zip(runs, _tested_against_each(hulls, columns), strict=True):
        found += map(in_hull.take, _columns_in_boxes(run, columns.take(in_hull, axis=1)))
    return found


def _tested_against_each(boxes: Array, columns: Array) -> list[Array]:
    xp = namespace(columns)
    d, count = columns.shape
    corners = xp.asarray(boxes)[..., None]
    is_inside = xp.ones((len(boxes), count), bool)
    for axis in range(d):
        is_inside &= columns[axis] >= corners[:, 0, axis]
        is_inside &= columns[axis] <= corners[:, 1, axis]
    flat = xp.flatnonzero(is_inside)
    edges = flat.searchsorted(xp.arange(len(boxes) + 1) * count).tolist()
    return [
        flat[start:stop] - number * count
        for number, (start, stop) in enumerate(itertools.pairwise(edges))
    ]
