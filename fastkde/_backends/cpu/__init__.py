"""The Numba backend. Numba itself is slow to load, so that waits until a job needs it."""

import functools
import warnings

from fastkde._backends.cpu.lattice_loops import CpuLatticeLoops
from fastkde._backends.cpu.pair_loops import CpuPairLoops
from fastkde._backends.cpu.records import Bins, Scan
from fastkde._backends.cpu.screen_loops import CpuScreenLoops
from fastkde._backends.cpu.tree_loops import CpuTreeLoops
from fastkde._backends.cpu.wall_loops import CpuWallLoops
from fastkde._util.arrays import Array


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


class NumbaBackend(CpuPairLoops, CpuLatticeLoops, CpuScreenLoops, CpuTreeLoops, CpuWallLoops):
    """A `Backend`, with two further loops that only the CPU has."""

    def scan(self, scan: Scan, top: int, ranges: Array, values: Array, bounds: Array) -> None:
        """Adds to a grid's rows from `top` on. A GPU sums pruned tiles fast enough without it."""
        from fastkde._backends.cpu.scan_lines import scan_grid_rows

        scan_grid_rows(scan, top, ranges, values, bounds)

    def bin_moments(self, values: Array, weights: Array | None, bins: Bins) -> Array:
        """(bins, POWERS) weighted sums of the places' powers."""
        from fastkde._backends.cpu.binning import bin_moments

        return bin_moments(values, weights, bins)
