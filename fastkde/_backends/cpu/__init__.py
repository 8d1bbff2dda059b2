"""The Numba backend. Numba itself is slow to load, so that waits until a job needs it."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastkde._backends.cpu.records import Bins, BoxTree, Scan
from fastkde._backends.cpu.threads import map_in_order, usable_cores
from fastkde._backends.protocol import (
    Distance,
    Field,
    Frame,
    PairLoopSpec,
    Pruning,
    Result,
    Sources,
    Speeds,
    Targets,
    Task,
)
from fastkde._backends.splines import filter_outputs
from fastkde._model.logsum import LogSum
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array, Namespace, slices

_MOST_BLOCK_ROWS = max(
    tuning.WIDE_DIFFERENCE_ROWS,
    tuning.NARROW_DIFFERENCE_ROWS,
    tuning.WIDE_DOT_PRODUCT_ROWS,
    tuning.NARROW_DOT_PRODUCT_ROWS,
)


@functools.cache
def fault() -> str | None:
    """Why Numba cannot run the loops, or None if it can. This loads Numba."""
    try:
        with warnings.catch_warnings():
            # Numba prints a traceback for a thread count that is no number.
            # The loops never use its threads.
            warnings.filterwarnings("ignore", message=".*NUMBA_NUM_THREADS")
            import numba
    except Exception as error:  # a broken install or setting can raise anything
        one_line = " ".join(str(error).split())
        return f"Numba cannot be imported ({type(error).__name__}: {one_line})."
    if numba.config.DISABLE_JIT:
        return "NUMBA_DISABLE_JIT has switched Numba's compiler off."
    return None


class NumbaBackend:
    """A `Backend`, with three further loops that only the CPU has."""

    name = "numba"
    xp: Namespace = np
    block_bytes = tuning.CPU_BLOCK_BYTES
    speeds = Speeds(
        call=tuning.CPU_CALL_SECONDS,
        operation={
            4: tuning.CPU_FLOAT32_OPERATION_SECONDS,
            8: tuning.CPU_FLOAT64_OPERATION_SECONDS,
        },
        element=tuning.CPU_ELEMENT_SECONDS,
        sort=tuning.CPU_SORT_SECONDS,
        node=tuning.CPU_NODE_SECONDS,
        stencil=(
            tuning.CPU_STENCIL_1D_SECONDS,
            tuning.CPU_STENCIL_2D_SECONDS,
            tuning.CPU_STENCIL_3D_SECONDS,
        ),
        tap=tuning.CPU_TAP_SECONDS,
        task=tuning.CPU_TASK_SECONDS,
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
        return ("expanded",) if d > tuning.CPU_MOST_AXES_FOR_DIFFERENCES else ()

    def group(self, loop: PairLoopSpec) -> int:
        group_bytes = tuning.DOT_PRODUCT_GROUP_BYTES if loop.expanded else tuning.GROUP_BYTES
        return group_bytes // loop.dtype.itemsize

    def arranged(self, sources: Sources) -> Sources:
        """Loops read whole blocks, so a handful of samples is repeated to fill one, and masked."""
        if len(sources.coordinates) >= _MOST_BLOCK_ROWS:
            return sources

        def repeated(array: Array) -> Array:
            return np.resize(array, (_MOST_BLOCK_ROWS, *array.shape[1:]))

        return sources._replace(
            coordinates=repeated(sources.coordinates),
            weights=repeated(sources.weights),
            inverse_scales=repeated(sources.inverse_scales),
        )

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        from fastkde._backends.cpu.pairs import sum_pairs

        return sum_pairs(sources, targets, span, pruning)

    def spread(self, rows: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        from fastkde._backends.cpu.stencils import spread

        return spread(rows, weights, frame, lattice)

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
        self, rows: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        from fastkde._backends.cpu.stencils import gather

        gather(rows, field, rtol, atol, values, certified)

    def scan(self, scan: Scan, top: int, ranges: Array, values: Array, bounds: Array) -> None:
        """Adds to a grid's rows from `top` on. A GPU sums pruned tiles fast enough without it."""
        from fastkde._backends.cpu.scan_lines import scan_grid_rows

        scan_grid_rows(scan, top, ranges, values, bounds)

    def bin_moments(self, values: Array, weights: Array | None, bins: Bins) -> Array:
        """(bins, POWERS) weighted sums of the places' powers."""
        from fastkde._backends.cpu.binning import bin_moments

        return bin_moments(values, weights, bins)

    def sum_boxes(self, tree: BoxTree, boxes: Array) -> Array:
        """The weighted mass in each of (m, d, 2) boxes. Probabilities are found on the host."""
        from fastkde._backends.cpu.boxes import sum_boxes

        return sum_boxes(tree, boxes)
