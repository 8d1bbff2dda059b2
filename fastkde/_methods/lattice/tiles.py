"""Sorts samples or points by the tiles of a patch, on the CPU.

That keeps the nodes in the cache, and lets the cores spread onto a single lattice. The tiles of one
colour share no node, so a node's additions come in one order however the tiles are shared out.
A crowded tile would keep the other cores waiting. Its samples go onto copies of its own few nodes.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.lattice_loops import CpuLatticeLoops
from fastkde._backends.lattice_loops import Frame
from fastkde._backends.protocol import Backend
from fastkde._methods.lattice.patches import Patch, stencil_seconds
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


def tile_order(backend: Backend, rows: Array, frame: Frame, patch: Patch) -> Array:
    assert isinstance(backend, CpuLatticeLoops)
    tiles = backend.tiles(rows, frame, patch.shape, coloured=False)
    _, order = backend.sort_by_tile(rows, tiles, gives_rows=False, gives_order=True)
    return order


class Window(NamedTuple):
    """A run of the sorted rows, and a box of nodes that holds all their stencils."""

    rows: slice
    nodes: tuple[slice, ...]


class ColouredTiles:
    """Samples that are counted by tile. No node gets over `most_in_a_row` of them directly."""

    def __init__(
        self, backend: Backend, rows: Array, frame: Frame, patch: Patch, most_in_a_row: int
    ) -> None:
        assert isinstance(backend, CpuLatticeLoops)
        self._backend = backend
        self._rows = rows
        self._patch = patch
        self._per_sample = stencil_seconds(backend.speeds, patch.d, patch.stencil)
        self._tiles = backend.tiles(rows, frame, patch.shape, coloured=True)
        grid = self._tiles.grid

        window_nodes = math.prod(np.minimum(grid.sides + patch.stencil, patch.shape).tolist())
        per_window = backend.speeds.call + backend.speeds.element * window_nodes
        worth_a_window = tuning.WINDOW_PAYBACK * per_window / self._per_sample
        for_balance = math.ceil(max(len(rows) * tuning.CROWDED_TILE_SHARE, worth_a_window))
        self._run_length = min(for_balance, most_in_a_row)
        counts = np.diff(self._tiles.edges[:-1])
        is_crowded = counts > min(for_balance, most_in_a_row // grid.colours)
        self._crowded = np.flatnonzero(is_crowded)

        def at_one_node(per_tile: Array) -> int:
            """At most, as it is within reach of one tile of each colour."""
            return int(per_tile.reshape(grid.colours, -1).max(axis=1).sum())

        self._direct_counts = np.where(is_crowded, 0, counts)
        self.additions = patch.roundings_in_a_row(at_one_node(self._direct_counts))
        if len(self._crowded):
            windows = at_one_node(np.where(is_crowded, np.ceil(counts / self._run_length), 0))
            in_a_window = patch.roundings_in_a_row(self._run_length)
            self.additions = max(self.additions, in_a_window) + windows

    def sorted(self, gives_order: bool) -> tuple[Array, Array | None]:
        """The rows, and their indices if those are wanted."""
        rows, order = self._backend.sort_by_tile(
            self._rows, self._tiles, gives_rows=True, gives_order=gives_order
        )
        return rows, order if gives_order else None

    def rounds(self) -> list[list[slice]]:
        """Runs of the rows in no window: a round for each colour, and one off the patch."""
        edges = self._tiles.edges
        grid = self._tiles.grid
        colour_size = grid.tile_count // grid.colours
        # A run ends with its colour, around a crowded tile, and at each multiple of its length.
        is_cut = np.zeros(len(edges), bool)
        is_cut[::colour_size] = True
        is_cut[-1] = True
        is_cut[self._crowded] = True
        is_cut[self._crowded + 1] = True
        runs_so_far = self._direct_counts.cumsum() // self._direct_run_length()
        is_cut[1:-2] |= runs_so_far[1:] > runs_so_far[:-1]

        crowded = set(self._crowded.tolist())
        tiles = np.flatnonzero(is_cut).tolist()
        rows = itertools.starmap(slice, itertools.pairwise(edges[is_cut].tolist()))
        rounds: list[list[slice]] = [[] for _ in range(grid.colours + 1)]
        for tile, run in zip(tiles[:-1], rows, strict=True):
            if run.start < run.stop and tile not in crowded:
                rounds[tile // colour_size].append(run)
        return rounds

    def _direct_run_length(self) -> int:
        speeds = self._backend.speeds
        tasks = tuning.TILE_TASKS_PER_THREAD * self._backend.workers * self._tiles.grid.colours
        worthwhile = tuning.LEAST_TILE_TASK_CALLS * speeds.call / self._per_sample
        for_balance = max(self._direct_counts.sum() / tasks, worthwhile)
        return math.ceil(min(for_balance, speeds.task / self._per_sample))

    def windows(self) -> list[Window]:
        """For the crowded tiles. Each has a cell to spare, as positions round otherwise in it."""
        if not len(self._crowded):
            return []
        corners = self._tiles.grid.first_cells(self._crowded)
        starts = np.maximum(corners - 1, 0).tolist()
        reach = self._tiles.grid.sides + self._patch.stencil
        stops = np.minimum(corners + reach, self._patch.shape).tolist()
        windows = []
        for tile, lower, upper in zip(self._crowded, starts, stops, strict=True):
            first, last = self._tiles.edges[tile : tile + 2].tolist()
            runs = math.ceil((last - first) / self._run_length)
            cuts = [first + (last - first) * number // runs for number in range(runs + 1)]
            nodes = tuple(map(slice, lower, upper))
            windows += [Window(slice(*ends), nodes) for ends in itertools.pairwise(cuts)]
        return windows
