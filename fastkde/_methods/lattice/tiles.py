"""Sorts samples or points by the tiles of a patch, on the CPU.

That keeps the nodes in the cache, and lets the cores spread onto a single lattice. The tiles of one
colour share no node, so a node's additions come in one order however the tiles are shared out.
"""

import itertools
import math

import numpy as np

from fastkde._backends.cpu.lattice_loops import CpuLatticeLoops
from fastkde._backends.lattice_loops import Frame
from fastkde._backends.protocol import Backend
from fastkde._methods.lattice.patches import Patch
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


def tile_order(backend: Backend, rows: Array, frame: Frame, patch: Patch) -> Array:
    assert isinstance(backend, CpuLatticeLoops)
    tiles = backend.tiles(rows, frame, patch.shape, coloured=False)
    _, order = backend.sort_by_tile(rows, tiles, gives_rows=False, gives_order=True)
    return order


class ColouredTiles:
    """Samples that are counted by tile, but not yet sorted."""

    def __init__(self, backend: Backend, rows: Array, frame: Frame, patch: Patch) -> None:
        assert isinstance(backend, CpuLatticeLoops)
        self._backend = backend
        self._rows = rows
        self._tiles = backend.tiles(rows, frame, patch.shape, coloured=True)
        counts = np.diff(self._tiles.edges)
        self.fullest = int(counts.max())  # all the samples outside the patch count as one tile
        # The most that any one node can see, as it is within reach of one tile of each colour.
        self.additions = int(counts[:-1].reshape(self._tiles.colours, -1).max(axis=1).sum())

    def sorted(self, gives_order: bool) -> tuple[Array, Array | None]:
        """The rows, and their indices if those are wanted."""
        rows, order = self._backend.sort_by_tile(
            self._rows, self._tiles, gives_rows=True, gives_order=gives_order
        )
        return rows, order if gives_order else None

    def rounds(self) -> list[list[slice]]:
        """Runs of the sorted rows: a round for each colour, and one for those outside the patch."""
        edges = self._tiles.edges
        count = len(edges) - 2
        each = count // self._tiles.colours
        by_round = [edges[first : first + each + 1] for first in range(0, count, each)]
        by_round.append(edges[-2:])
        return [_even_runs(self._backend, its, self._rows.shape[1]) for its in by_round]


def _even_runs(backend: Backend, edges: Array, d: int) -> list[slice]:
    """Of whole tiles, with about as many samples in each run."""
    speeds = backend.speeds
    count = int(edges[-1] - edges[0])
    seconds = count * speeds.stencil[d - 1]
    worthwhile = seconds / (tuning.LEAST_TILE_TASK_CALLS * speeds.call)
    for_balance = min(worthwhile, tuning.TILE_TASKS_PER_THREAD * backend.workers)
    tasks = math.ceil(max(for_balance, seconds / speeds.task, 1))
    even_cuts = edges[0] + np.arange(tasks + 1) * count // tasks
    cuts = edges[edges.searchsorted(even_cuts)].tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts) if start < stop]
