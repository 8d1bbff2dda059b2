"""The Numba backend. Numba itself is slow to load, so that waits until a job needs it."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastkde._backends.cpu.threads import map_in_order, usable_cores
from fastkde._backends.protocol import (
    Bins,
    BoxTree,
    Distance,
    Field,
    Frame,
    PairLoopSpec,
    Pruning,
    Result,
    Scan,
    Sources,
    Speeds,
    Targets,
    Task,
    coarse_length,
)
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, Namespace, slices


@functools.cache
def fault() -> str | None:
    """Why Numba cannot run the loops, or None if it can. This loads Numba."""
    try:
        with warnings.catch_warnings():
            # Numba prints a traceback for a thread count that is no number, but the loops never use its threads.
            warnings.filterwarnings("ignore", message=".*NUMBA_NUM_THREADS")
            import numba
    except (
        Exception
    ) as error:  # a broken install or setting raises anything from ImportError to ValueError
        return f"Numba cannot be imported ({type(error).__name__}: {' '.join(str(error).split())})."
    if numba.config.DISABLE_JIT:
        return "NUMBA_DISABLE_JIT has switched Numba's compiler off."
    return None


class NumbaBackend:
    name = "numba"
    xp: Namespace = np
    block_bytes = 2**19
    # Measured on two cores with AVX-512. Only their ratios matter.
    speeds = Speeds(
        call=4e-5,
        operation={4: 2.8e-12, 8: 5.6e-12},
        element=5e-10,
        sort=1.2e-8,
        node=5e-10,
        stencil=(2e-9, 6e-9, 2.5e-8),
        tap=1.6e-11,
        task=0.02,
    )

    def __init__(self, threads: int | None) -> None:
        self._threads = threads

    @property
    def workers(self) -> int:
        return self._threads or usable_cores()

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        return map_in_order(function, tasks, self.workers)

    def free_bytes(self) -> float:
        return math.inf

    def dot_products(self, d: int, dtype: np.dtype[np.floating]) -> tuple[Distance, ...]:
        return ("expanded",) if d > 8 else ()

    def group(self, loop: PairLoopSpec) -> int:
        return (256 if loop.expanded else 64) // loop.dtype.itemsize

    def arranged(self, sources: Sources) -> Sources:
        """Loops read whole blocks, so a handful of samples is repeated to fill one. The extra rows are masked."""
        if len(sources.coordinates) >= 8:
            return sources
        per_sample = sources.coordinates, sources.weights, sources.narrowing
        coordinates, weights, narrowing = (np.resize(a, (8, *a.shape[1:])) for a in per_sample)
        return sources._replace(coordinates=coordinates, weights=weights, narrowing=narrowing)

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        from fastkde._backends.cpu import pairs

        return pairs.sum_pairs(sources, targets, span, pruning)

    def spread(self, rows: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        from fastkde._backends.cpu.lattice import spread

        return spread(rows, weights, frame, lattice)

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        from fastkde._backends.cpu.lattice import STRIP, filter_lines

        shape = list(lattice.shape)
        shape[axis] = coarse_length(shape[axis]) if coarsen else shape[axis]
        result = lattice if overwrite and not coarsen else np.zeros(shape)
        lines = lattice.size // lattice.shape[axis]
        tasks = max(
            min(result.size * len(taps) // 2**23, 4 * self.workers),
            result.size * len(taps) // 2**30,
            1,
        )
        parts = list(slices(lines, STRIP * math.ceil(lines / STRIP / tasks)))
        list(self.map(lambda part: filter_lines(lattice, result, taps, axis, coarsen, part), parts))
        return result

    def gather(
        self, rows: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        from fastkde._backends.cpu.lattice import gather

        gather(rows, field, rtol, atol, values, certified)

    def scan(self, scan: Scan, top: int, ranges: Array, values: Array, bounds: Array) -> None:
        """Only the CPU needs scan lines: a GPU sums pruned tiles fast enough."""
        from fastkde._backends.cpu.scanlines import scan_band

        scan_band(scan, top, ranges, values, bounds)

    def bin_moments(self, values: Array, weights: Array | None, bins: Bins) -> Array:
        """(bins, POWERS) weighted sums of the places' powers."""
        from fastkde._backends.cpu.binning import bin_moments

        return bin_moments(values, weights, bins)

    def sum_boxes(self, tree: BoxTree, boxes: Array) -> Array:
        """The weighted mass in each of (m, d, 2) boxes. Probabilities are found on the host."""
        from fastkde._backends.cpu.boxes import sum_boxes

        return sum_boxes(tree, boxes)
