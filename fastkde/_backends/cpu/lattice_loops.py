"""Lattices on the CPU. Each loop is imported when first needed, as that loads Numba."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.lattice_loops import BoundTerms, Field, Frame, Reading
from fastkde._backends.splines import Outputs, filter_outputs
from fastkde._tuning import backends as tuning
from fastkde._tuning import lattice as lattice_tuning
from fastkde._util.arrays import Array, slices


class Tiles(NamedTuple):
    """Samples or points, sorted by the tile of a lattice that they lie in. Ties keep their order.

    The tiles come in equal runs, one of each colour. Those outside the lattice come last.
    """

    order: Array
    edges: Array  # of each tile's part of `order`, and of the part outside
    colours: int


class CpuLatticeLoops(Cpu):
    def spread(
        self,
        samples: Array,
        weights: Array | None,
        frame: Frame,
        lattice: Array,
        outside: Array | None = None,
    ) -> None:
        from fastkde._backends.cpu.stencils import spread

        if weights is not None and weights.ndim > 1:
            for its_weights, layer in zip(weights, lattice, strict=True):
                self.spread(samples, its_weights, frame, layer, outside)
            return
        missed = spread(samples, weights, frame, lattice)
        if missed and outside is not None:
            outside += missed

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        outputs = filter_outputs(lattice.shape[axis], coarsen)
        shape = list(lattice.shape)
        shape[axis] = outputs.length
        result = lattice if overwrite and not coarsen else np.zeros(shape)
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
        from fastkde._backends.cpu.filtering import STRIP, filter_lines

        lines = lattice.size // lattice.shape[axis]
        copying = lattice.size * lattice_tuning.TAPS_PER_COPIED_NODE
        tasks = self._filter_tasks(result.size * len(taps) + copying)
        lines_per_task = STRIP * math.ceil(lines / STRIP / tasks)
        filter_part = functools.partial(filter_lines, lattice, result, taps, axis, outputs)
        list(self.map(filter_part, list(slices(lines, lines_per_task))))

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
        """A counting sort on all the cores. A GPU has no need of it.

        If the tiles are coloured, the stencils from two of one colour never share a node.
        """
        from fastkde._backends.cpu.tiling import TileGrid, find_tiles, place_in_order

        grid = TileGrid.of(shape, coloured)
        for_balance = len(rows) / self.workers / lattice_tuning.SORTING_TASKS_PER_THREAD
        size = max(math.ceil(for_balance), lattice_tuning.FEWEST_SORTED_PER_TASK)
        runs = list(slices(len(rows), min(size, lattice_tuning.MOST_SORTED_PER_TASK)))
        keys = np.empty(len(rows), np.uint16)
        counts = np.zeros((len(runs), grid.count + 1), np.int64)

        def count_run(number: int) -> None:
            run = runs[number]
            find_tiles(rows[run], frame, shape, grid, keys[run], counts[number])

        list(self.map(count_run, range(len(runs))))
        for number in range(1, len(runs)):
            counts[number] += counts[number - 1]
        edges = np.append(0, counts[-1].cumsum())
        order = np.empty(len(rows), np.int64)

        def place_run(number: int) -> None:
            run = runs[number]
            starts = edges[:-1] + (counts[number - 1] if number else 0)
            place_in_order(keys[run], run.start, starts, order)

        list(self.map(place_run, range(len(runs))))
        return Tiles(order=order, edges=edges, colours=grid.colours)
