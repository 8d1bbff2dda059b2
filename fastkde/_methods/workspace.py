"""A mixture in one backend's memory, with the structures that were prepared for it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastkde._backends.protocol import Backend, Result, Task
from fastkde._methods.cache import Cache
from fastkde._methods.direct.operands import farthest, narrowed
from fastkde._model.coordinates import Coordinates, empty_columns
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning.model import LONG_ROW
from fastkde._util.arrays import Array, slices, to_device
from fastkde._util.progress import with_bar


class Workspace:
    """Threads may share it."""

    def __init__(
        self,
        kernel_sum: KernelSum[KernelSpec],
        backend: Backend,
        progress: bool,
        cache: Cache | None = None,
    ) -> None:
        self.kernel_sum = kernel_sum.to_device(backend.xp)
        self.backend = backend
        self.xp = backend.xp
        self.cache = cache or Cache(backend.xp)
        self._progress = progress

    def of_samples(self, index: Array) -> "Workspace":
        return Workspace(self.kernel_sum[to_device(index, self.xp)], self.backend, self._progress)

    def run(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str = ""
    ) -> Iterator[Result]:
        """Each task's result, in order. Work with a label shows progress."""
        results = self.backend.map(function, tasks)
        return with_bar(results, len(tasks), label) if self._progress and label else results

    def blocks(self, count: int, numbers_per_row: int) -> list[slice]:
        """Pieces of the size that array code runs fastest on."""
        return list(slices(count, max(self.backend.block_bytes // (8 * numbers_per_row), 256)))

    def each(
        self, function: Callable[[Task], object], tasks: Sequence[Task], label: str = ""
    ) -> None:
        for _ in self.run(function, tasks, label):
            pass

    def take(self, table: Array, order: Array) -> Array:
        """`table[order]`, on all cores."""
        result = self.xp.empty((len(order), *table.shape[1:]), table.dtype)

        def fill(block: slice) -> None:
            result[block] = table.take(order[block], axis=0)

        self.each(fill, self.blocks(len(order), math.prod(table.shape[1:])))
        return result

    def whitened(self, rows: Coordinates, axes: int | None = None) -> Array:
        """`KernelSum.whitened`, or its leading axes, on all cores."""
        if self._in_one_pass(rows):
            return self.coordinates(rows, 1.0, np.dtype(np.float64)).T[:axes]
        columns = empty_columns(self.xp, axes or rows.d, len(rows))

        def fill(block: slice) -> None:
            columns[:, block] = self.kernel_sum.whitened(rows[block])[:axes]

        self.each(fill, self._whitening_blocks(rows))
        return columns

    def coordinates(self, rows: Coordinates, unit: float, dtype: np.dtype[Any]) -> Array:
        """The same, `narrowed`."""
        kernel_sum, result = self.kernel_sum, self.xp.empty((len(rows), rows.d), dtype)
        if self._in_one_pass(rows):
            from fastkde._backends.cpu.whitening import whitener

            matrix = (
                1 / kernel_sum.bandwidth.scales
                if kernel_sum.bandwidth.diagonal
                else kernel_sum.bandwidth.whitening
            )
            whiten = whitener(kernel_sum.samples.middle, matrix * unit, farthest(unit, dtype))
            self.each(
                lambda block: whiten(rows.value[block], result[block]),
                self.blocks(len(rows), rows.d),
            )
            return result

        def fill(block: slice) -> None:
            result[block] = narrowed(kernel_sum.whitened(rows[block]), unit, dtype)

        self.each(fill, self._whitening_blocks(rows))
        return result

    def _whitening_blocks(self, rows: Coordinates) -> list[slice]:
        """With products too small to wake BLAS's threads, which would then spin on the cores."""
        return self.blocks(len(rows), rows.d * (math.ceil(rows.d / 4) if self.xp is np else 1))

    def _in_one_pass(self, rows: Coordinates) -> bool:
        return rows.d > LONG_ROW and rows.residual is None and self.xp is np
