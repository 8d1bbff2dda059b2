"""Sorts samples or points by the tiles of a patch, on the CPU.

That keeps the nodes in the cache, and lets the cores spread onto a single lattice. The tiles of one
colour share no node, so a node's additions come in one order however the tiles are shared out.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.lattice_loops import CpuLatticeLoops, Tiles
from fastkde._backends.lattice_loops import Frame
from fastkde._backends.protocol import Backend
from fastkde._methods.lattice.patches import Patch
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


class Rounds(NamedTuple):
    """Samples in sorted order, cut into runs. Those of one round may be spread at the same time."""

    order: Array
    runs: list[list[slice]]
    fullest_tile: int  # its samples; all those outside the patch count as one tile
    additions: int  # the most that any one node can see


def tile_order(backend: Backend, rows: Array, frame: Frame, patch: Patch) -> Array:
    return _tiles(backend, rows, frame, patch, coloured=False).order


def tile_rounds(backend: Backend, rows: Array, frame: Frame, patch: Patch) -> Rounds:
    """A round for each colour, and one for the samples outside the patch."""
    tiles = _tiles(backend, rows, frame, patch, coloured=True)
    counts = np.diff(tiles.edges)
    by_colour = counts[:-1].reshape(tiles.colours, -1)
    each = by_colour.shape[1]
    runs = [
        _even_runs(backend, tiles.edges[colour * each : (colour + 1) * each + 1], patch.d)
        for colour in range(tiles.colours)
    ]
    runs.append(_even_runs(backend, tiles.edges[-2:], patch.d))
    return Rounds(
        order=tiles.order,
        runs=runs,
        fullest_tile=int(counts.max()),
        additions=int(by_colour.max(axis=1).sum()),  # a node sees one tile of each colour
    )


def _tiles(backend: Backend, rows: Array, frame: Frame, patch: Patch, coloured: bool) -> Tiles:
    assert isinstance(backend, CpuLatticeLoops)
    return backend.tiles(rows, frame, patch.shape, coloured)


def _even_runs(backend: Backend, edges: Array, d: int) -> list[slice]:
    """Of whole tiles, with about as many samples in each run."""
    speeds = backend.speeds
    count = int(edges[-1] - edges[0])
    worthwhile = count * speeds.stencil[d - 1] / (tuning.LEAST_TILE_TASK_CALLS * speeds.call)
    for_balance = min(worthwhile, tuning.TILE_TASKS_PER_THREAD * backend.workers)
    tasks = math.ceil(max(for_balance, count / tuning.MOST_TILED_PER_TASK, 1))
    even_cuts = edges[0] + np.arange(tasks + 1) * count // tasks
    cuts = edges[edges.searchsorted(even_cuts)].tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts) if start < stop]
