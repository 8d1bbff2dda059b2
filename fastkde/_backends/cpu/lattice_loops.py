"""Lattices on the CPU. Each loop is imported when first needed, as that loads Numba."""

import functools
import math

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.lattice_loops import Field, Frame
from fastkde._backends.splines import filter_outputs
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array, slices


class CpuLatticeLoops(Cpu):
    def spread(self, samples: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        from fastkde._backends.cpu.stencils import spread

        return spread(samples, weights, frame, lattice)

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        from fastkde._backends.cpu.filtering import STRIP, filter_lines

        outputs = filter_outputs(lattice.shape[axis], coarsen)
        shape = list(lattice.shape)
        shape[axis] = outputs.length
        result = lattice if overwrite and not coarsen else np.zeros(shape)

        lines = lattice.size // lattice.shape[axis]
        tasks = self._filter_tasks(result.size * len(taps))
        lines_per_task = STRIP * math.ceil(lines / STRIP / tasks)
        filter_part = functools.partial(filter_lines, lattice, result, taps, axis, outputs)
        list(self.map(filter_part, list(slices(lines, lines_per_task))))
        return result

    def _filter_tasks(self, taps_in_all: int) -> int:
        worthwhile = taps_in_all // tuning.FEWEST_TAPS_PER_TASK
        for_balance = min(worthwhile, tuning.FILTER_TASKS_PER_THREAD * self.workers)
        for_interrupts = taps_in_all // tuning.MOST_TAPS_PER_TASK
        return max(for_balance, for_interrupts, 1)

    def gather(
        self, points: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        from fastkde._backends.cpu.stencils import gather

        gather(points, field, rtol, atol, values, certified)
