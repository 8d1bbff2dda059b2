"""A sum in one backend's memory, and the means to work on it with all the cores."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastkde._backends.protocol import Backend, Result, Task
from fastkde._backends.tree_loops import Whitener, row_blocks
from fastkde._methods.cache import Cache
from fastkde._methods.direct.operands import farthest, store_in_loop_units
from fastkde._model.coordinates import Coordinates, empty_columns, take_columns
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import tree as tuning
from fastkde._util.arrays import Array, to_device
from fastkde._util.caching import cached_property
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
        """For some of the samples, with a cache of its own."""
        return Workspace(self.kernel_sum[to_device(index, self.xp)], self.backend, self._progress)

    def run(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str = ""
    ) -> Iterator[Result]:
        """Each task's result, in order. Work with a label shows progress."""
        results = self.backend.map(function, tasks)
        return with_bar(results, len(tasks), label) if self._progress and label else results

    def each(
        self, function: Callable[[Task], object], tasks: Sequence[Task], label: str = ""
    ) -> None:
        """Runs tasks for their effects."""
        for _ in self.run(function, tasks, label):
            pass

    def each_in_rounds(
        self, function: Callable[[Task], object], rounds: Sequence[Sequence[Task]], label: str
    ) -> None:
        """As `each`, but a round begins only when the one before it is done."""
        results = (result for tasks in rounds for result in self.backend.map(function, tasks))
        count = sum(map(len, rounds))
        for _ in with_bar(results, count, label) if self._progress else results:
            pass

    def blocks(self, count: int, numbers_per_row: int) -> list[slice]:
        """Pieces of `count` rows, of the size that array code runs fastest on."""
        return row_blocks(count, numbers_per_row, self.backend.block_bytes)

    def take(self, table: Array, order: Array) -> Array:
        """`table[order]`."""
        if self.backend.workers == 1:
            return table.take(order, axis=0)
        result = self.xp.empty((len(order), *table.shape[1:]), table.dtype)

        def fill(block: slice) -> None:
            result[block] = table.take(order[block], axis=0)

        self.each(fill, self.blocks(len(order), math.prod(table.shape[1:])))
        return result

    def take_columns(self, columns: Array, order: Array) -> Array:
        """`columns[:, order]`, in the same layout."""
        if not columns.flags.c_contiguous:
            return self.take(columns.T, order).T
        blocks = self.blocks(len(order), len(columns))
        if self.backend.workers == 1 or len(blocks) == 1:
            return take_columns(columns, order)
        result = self.xp.empty((len(columns), len(order)), columns.dtype)

        def fill(block: slice) -> None:
            result[:, block] = take_columns(columns, order[block])

        self.each(fill, blocks)
        return result

    def whitened(self, coordinates: Coordinates) -> Array:
        """`KernelSum.whitened`: (d, n)."""
        columns = empty_columns(self.xp, coordinates.d, len(coordinates))
        self._whiten(coordinates, 1.0, out=columns)
        return columns

    def in_loop_units(self, coordinates: Coordinates, unit: float, dtype: np.dtype[Any]) -> Array:
        """(n, d) whitened coordinates times `unit`, as a loop reads them."""
        result = self.xp.empty((len(coordinates), coordinates.d), dtype)
        self._whiten(coordinates, unit, out=result.T)
        return result

    def _whiten(self, coordinates: Coordinates, unit: float, out: Array) -> None:
        """Fills (d, n) `out` with the whitened coordinates times `unit`."""
        if self._whitener is not None:
            self._whitener(coordinates, unit, farthest(unit, out.dtype), out)
            return

        def fill(block: slice) -> None:
            columns = self.kernel_sum.whitened(coordinates[block])
            store_in_loop_units(columns, unit, out[:, block])

        # On the host, larger products would wake BLAS's threads, which then spin on the cores.
        d = coordinates.d
        cuts = math.ceil(d / tuning.AXES_PER_WHITENING_CUT) if self.xp is np else 1
        self.each(fill, self.blocks(len(coordinates), d * cuts))

    @cached_property
    def _whitener(self) -> Whitener | None:
        bandwidth = self.kernel_sum.bandwidth
        matrix = 1 / bandwidth.scales if bandwidth.diagonal else bandwidth.whitening
        return self.backend.whitener(self.kernel_sum.samples.middle, matrix)
