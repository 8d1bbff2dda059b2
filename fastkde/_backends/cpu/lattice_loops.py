"""Lattices on the CPU. Each loop is imported when first needed, as that loads Numba."""

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.lattice_loops import BoundTerms, Field, Frame, Reading
from fastkde._backends.splines import STENCIL, Outputs, filter_outputs
from fastkde._tuning import backends as tuning
from fastkde._tuning import lattice as lattice_tuning
from fastkde._util.arrays import Array, slices

if TYPE_CHECKING:
    from fastkde._backends.cpu.tiling import TileGrid


class Tiles(NamedTuple):
    """The tile of a lattice that each sample or point lies in: the first half of a counting sort.

    The tiles are numbered a colour at a time, with as many of each. A last one is for the outside.
    """

    keys: Array  # each row's tile
    runs: list[slice]  # of the rows
    counts: Array  # [r, t] is how many rows of tile t are in the runs before run r
    edges: Array  # of each tile's part of the sorted rows
    grid: "TileGrid"


class CpuLatticeLoops(Cpu):
    def spread(
        self,
        samples: Array,
        weights: Array | None,
        frame: Frame,
        lattice: Array,
        outside: Array | None = None,
        lost: Array | None = None,
    ) -> None:
        from fastkde._backends.cpu.stencils import spread

        missed = spread(samples, weights, frame, lattice, lost)
        if missed and outside is not None:
            outside += missed

    def filter(
        self,
        lattice: Array,
        taps: Array,
        axis: int,
        coarsen: bool,
        overwrite: bool,
        stencil: int = STENCIL,
    ) -> Array:
        outputs = filter_outputs(lattice.shape[axis], coarsen, stencil)
        shape = list(lattice.shape)
        shape[axis] = outputs.length
        has_lone_lines = lattice.ndim == taps.ndim  # whose tasks read each other's nodes
        result = lattice if overwrite and not (coarsen or has_lone_lines) else np.zeros(shape)
        if taps.ndim == 1:
            self._filter_into(result, lattice, taps, axis, outputs)
            return result
        for target, layer, row in zip(result, lattice, taps, strict=True):
            its_taps = row[1 : 2 + 2 * int(row[0])]
            self._filter_into(target, layer, its_taps, axis - 1, outputs)
        return result

    def _filter_into(
        self, result: Array, lattice: Array, taps: Array, axis: int, outputs: Outputs
    ) -> None:
        from fastkde._backends.cpu.filtering import PIECE, STRIP, filter_lines, filter_stretch

        copying = lattice.size * lattice_tuning.TAPS_PER_COPIED_NODE
        tasks = self._filter_tasks(result.size * len(taps) + copying)
        if lattice.ndim == 1:
            filter_part = functools.partial(filter_stretch, lattice, result, taps, outputs)
            parts = slices(outputs.length, PIECE * math.ceil(outputs.length / PIECE / tasks))
        else:
            filter_part = functools.partial(filter_lines, lattice, result, taps, axis, outputs)
            lines = lattice.size // lattice.shape[axis]
            parts = slices(lines, STRIP * math.ceil(lines / STRIP / tasks))
        list(self.map(filter_part, list(parts)))

    def _filter_tasks(self, taps_in_all: int) -> int:
        worthwhile = taps_in_all // tuning.FEWEST_TAPS_PER_TASK
        for_balance = min(worthwhile, tuning.FILTER_TASKS_PER_THREAD * self.workers)
        for_interrupts = taps_in_all // tuning.MOST_TAPS_PER_TASK
        return max(for_balance, for_interrupts, 1)

    def bounds(self, coarse: Array, terms: BoundTerms) -> Array:
        result = np.empty(1 + coarse.size)
        inside = result[1:].reshape(coarse.shape)
        added = terms.weight[0] * terms.per_weight
        along_first = terms.inside + added[1 : 1 + len(coarse)]
        along_others = np.zeros(())
        start = 1 + len(coarse)
        for length in coarse.shape[1:]:
            along_others = along_others[..., None] + added[start : start + length]
            start += length

        def fill(rows: slice) -> None:
            part = np.multiply(coarse[rows], terms.scale, out=inside[rows])
            part += along_first[rows].reshape(-1, *[1] * along_others.ndim)
            if terms.weight[0]:
                part += along_others

        rows_per_task = math.ceil(lattice_tuning.BOUNDS_PER_TASK / along_others.size)
        list(self.map(fill, list(slices(len(coarse), rows_per_task))))
        faces = [coarse.take([0, -1], axis=axis).max() for axis in range(coarse.ndim)]
        result[0] = max(faces) + terms.outside + added[0]
        return result

    def gather(self, points: Array, field: Field, reading: Reading) -> Array:
        from fastkde._backends.cpu.stencils import gather

        return gather(points, field, reading)

    def tiles(self, rows: Array, frame: Frame, shape: tuple[int, ...], coloured: bool) -> Tiles:
        """If they are coloured, the stencils from two tiles of one colour never share a node."""
        from fastkde._backends.cpu.tiling import TileGrid, find_tiles

        grid = TileGrid.of(shape, frame.stencil, coloured)
        for_balance = len(rows) / self.workers / lattice_tuning.SORTING_TASKS_PER_THREAD
        size = max(math.ceil(for_balance), lattice_tuning.FEWEST_SORTED_PER_TASK)
        runs = list(slices(len(rows), min(size, lattice_tuning.MOST_SORTED_PER_TASK)))
        keys = np.empty(len(rows), np.uint16)
        counts = np.zeros((len(runs) + 1, grid.tile_count + 1), np.int64)

        def count_run(number: int) -> None:
            run = runs[number]
            find_tiles(rows[run], frame, shape, grid, keys[run], counts[number + 1])

        list(self.map(count_run, range(len(runs))))
        for number in range(len(runs)):
            counts[number + 1] += counts[number]
        edges = np.append(0, counts[-1].cumsum())
        return Tiles(keys=keys, runs=runs, counts=counts, edges=edges, grid=grid)

    def sort_by_tile(
        self, rows: Array, tiles: Tiles, *, gives_rows: bool, gives_order: bool
    ) -> tuple[Array, Array]:
        """The sorted rows and their indices, each empty unless asked for. Ties keep their order."""
        from fastkde._backends.cpu.tiling import place_in_order

        sorted_rows = np.empty((len(rows) if gives_rows else 0, rows.shape[1]))
        order = np.empty(len(rows) if gives_order else 0, np.int64)

        def place_run(number: int) -> None:
            run = tiles.runs[number]
            starts = tiles.edges[:-1] + tiles.counts[number]
            place_in_order(rows[run], tiles.keys[run], run.start, starts, sorted_rows, order)

        list(self.map(place_run, range(len(tiles.runs))))
        return sorted_rows, order
