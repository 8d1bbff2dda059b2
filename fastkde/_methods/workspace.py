"""A sum in one backend's memory, and the means to work on it with all the cores."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastkde._backends.protocol import Backend, Result, Task
from fastkde._methods.cache import Cache
from fastkde._methods.direct.operands import farthest, store_in_loop_units
from fastkde._model.coordinates import Coordinates, empty_columns
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import direct as tuning
from fastkde._tuning.model import LONG_ROW
from fastkde._util.arrays import Array, slices, to_device
from fastkde._util.progress import with_bar

_FLOAT64_BYTES = np.dtype(np.float64).itemsize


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

    def blocks(self, count: int, numbers_per_row: int) -> list[slice]:
        """Pieces of `count` rows, of the size that array code runs fastest on."""
        size = self.backend.block_bytes // (_FLOAT64_BYTES * numbers_per_row)
        return list(slices(count, max(size, tuning.FEWEST_BLOCK_ROWS)))

    def take(self, table: Array, order: Array) -> Array:
        """`table[order]`."""
        result = self.xp.empty((len(order), *table.shape[1:]), table.dtype)

        def fill(block: slice) -> None:
            result[block] = table.take(order[block], axis=0)

        self.each(fill, self.blocks(len(order), math.prod(table.shape[1:])))
        return result

    def whitened(self, coordinates: Coordinates, axes: int | None = None) -> Array:
        """`KernelSum.whitened`: (d, n), or only so many leading axes."""
        columns = empty_columns(self.xp, axes or coordinates.d, len(coordinates))
        self._whiten(coordinates, 1.0, out=columns)
        return columns

    def in_loop_units(self, coordinates: Coordinates, unit: float, dtype: np.dtype[Any]) -> Array:
        """(n, d) whitened coordinates times `unit`, as a loop reads them."""
        result = self.xp.empty((len(coordinates), coordinates.d), dtype)
        self._whiten(coordinates, unit, out=result.T)
        return result

    def _whiten(self, coordinates: Coordinates, unit: float, out: Array) -> None:
        """Fills (axes, n) `out` with the whitened coordinates times `unit`, a block at a time."""
        d = coordinates.d
        on_host = self.xp is np
        if on_host and d > LONG_ROW and len(out) == d and coordinates.residual is None:
            whiten = _compiled_whitener(self.kernel_sum, unit, out.dtype)
            numbers_per_row = d

            def fill(block: slice) -> None:
                whiten(coordinates.value[block], out.T[block])
        else:
            # Larger products would wake BLAS's threads, which then spin on the cores.
            numbers_per_row = d * math.ceil(d / tuning.AXES_PER_WHITENING_CUT) if on_host else d

            def fill(block: slice) -> None:
                columns = self.kernel_sum.whitened(coordinates[block])
                store_in_loop_units(columns[: len(out)], unit, out[:, block])

        self.each(fill, self.blocks(len(coordinates), numbers_per_row))


def _compiled_whitener(
    kernel_sum: KernelSum[KernelSpec], unit: float, dtype: np.dtype[Any]
) -> Callable[[Array, Array], None]:
    """`KernelSum.whitened` for long rows on the host, in one pass and with no BLAS."""
    from fastkde._backends.cpu.whitening import whitener  # this loads Numba

    bandwidth = kernel_sum.bandwidth
    matrix = 1 / bandwidth.scales if bandwidth.diagonal else bandwidth.whitening
    return whitener(kernel_sum.samples.middle, matrix * unit, farthest(unit, dtype))
