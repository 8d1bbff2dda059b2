"""A Gaussian's sums over all pairs in any dimension, from blocks of CuPy's matrix product.

The product of some samples with the points fills a block, and one kernel sums its exponentials.
For a gradient that kernel leaves the terms in the block, and a second product with the samples
gives the moments. So does one with the samples' values, if they have any.

The user may have let CuPy round float32 to TF32 in a product, and CuPy has no public way to tell.
So every sample has the canary for one more coordinate, and one more point picks that out. Where a
product has rounded it, the sums become NaN, and fail their check as any inaccurate ones do.
"""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import pair_programs
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.pair_loops import FIRST_MOMENT_ROW, TOTAL_ROW, Sources, Targets
from fastkde._margins.backends import CANARY
from fastkde._margins.backends import SAMPLES_PER_LIBRARY_RUN as RUN
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array


def padded_samples(sources: Sources) -> Sources:
    """With the canary's axis, and with samples of no weight up to a whole number of runs."""
    coordinates = _with_canary(sources.coordinates)
    weights = cupy.full(len(coordinates), -np.inf, sources.loop.dtype)
    weights[: len(sources.coordinates)] = sources.weights
    values = None if sources.values is None else _with_canary(sources.values)
    return sources._replace(coordinates=coordinates, weights=weights, values=values)


def _with_canary(table: Array) -> Array:
    n, d = table.shape
    shape = (_rounded_up(n, RUN), _rounded_up(d + 1, tuning.LIBRARY_ALIGNMENT))
    padded: Array = cupy.zeros(shape, table.dtype)
    padded[:n, :d] = table
    padded[:, d] = CANARY
    return padded


def partial_sums(sources: Sources, targets: Targets, span: slice) -> Array:
    """(1, rows, points), over a span that starts on a run."""
    stop = _rounded_up(span.stop, RUN)
    blocks = _Blocks(sources, targets, most_runs=(stop - span.start) // RUN)
    sums = None
    for start in range(span.start, stop, blocks.runs * RUN):
        runs = min(blocks.runs, (stop - start) // RUN)
        blocks.sum_runs(start, runs)
        sums = blocks.merged(runs, sums)
    assert sums is not None
    return sums


class _Blocks:
    """The memory for one block of runs, and the steps that each block goes through in turn."""

    def __init__(self, sources: Sources, targets: Targets, most_runs: int) -> None:
        loop = sources.loop
        self._sources = sources
        self._leave_out = targets.leave_out
        self._m = len(targets.coordinates)
        self._program = pair_programs.library(loop, excluding=len(targets.leave_out) > 0)
        self._points = _padded_points(targets.coordinates, axes=sources.coordinates.shape[1])
        # What a second product multiplies the terms by
        self._multipliers = sources.coordinates if sources.values is None else sources.values
        axes = self._multipliers.shape[1] if pair_programs.keeps_terms(loop) else 0
        self.runs = min(_runs_per_block(self._points, axes), most_runs)

        columns = self._points.shape[1]
        self._block = cupy.empty((self.runs * RUN, columns), loop.dtype)
        self._run_sums = cupy.empty((self.runs, FIRST_MOMENT_ROW, self._m))
        self._products = None
        if axes:
            self._products = cupy.empty((self.runs, axes, columns), loop.dtype)

    def sum_runs(self, start: int, runs: int) -> None:
        """Each on its own, from sample `start` on."""
        columns = self._points.shape[1]
        rows = slice(start, start + runs * RUN)
        block = self._block[: runs * RUN]
        cupy.matmul(self._sources.coordinates[rows], self._points, out=block)
        launch(
            self._program,
            "sum_runs",
            (math.ceil(self._m / tuning.THREADS), runs),
            block=block,
            columns=columns,
            m=self._m,
            weights=self._sources.weights[start:],
            first_sample=start,
            leave_out=self._leave_out,
            run_sums=self._run_sums,
        )
        if self._products is not None:
            by_axis = self._multipliers[rows].reshape(runs, RUN, -1).transpose(0, 2, 1)
            cupy.matmul(by_axis, block.reshape(runs, RUN, columns), out=self._products[:runs])

    def merged(self, runs: int, before: Array | None) -> Array:
        """The sums of the earlier blocks, if any, with those of these runs added."""
        loop = self._sources.loop
        rows = FIRST_MOMENT_ROW + loop.moment_count
        after = cupy.empty((1, rows, self._m))
        launch(
            self._program,
            "merge_runs",
            (math.ceil((rows - TOTAL_ROW) * self._m / tuning.THREADS),),
            run_sums=self._run_sums,
            runs=runs,
            m=self._m,
            products=self._products,
            d=loop.value_columns or loop.d,
            padded_axes=self._multipliers.shape[1],
            columns=self._points.shape[1],
            rows=rows,
            before=before,
            after=after,
        )
        return after


def _padded_points(coordinates: Array, axes: int) -> Array:
    """A column for each point, and then the one that picks out the canary."""
    m, d = coordinates.shape
    points = cupy.zeros((axes, _rounded_up(m + 1, tuning.LIBRARY_ALIGNMENT)), coordinates.dtype)
    points[:d, :m] = coordinates.T
    points[d, m : m + 1] = 1
    return points


def _runs_per_block(points: Array, product_axes: int) -> int:
    """As many as fit a fixed size, with the second product's results too."""
    rows_per_run = max(RUN, product_axes)
    fitting: int = tuning.GPU_BLOCK_BYTES // (rows_per_run * points.shape[1] * points.itemsize)
    return max(min(fitting, tuning.MOST_LIBRARY_RUNS), 1)


def _rounded_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
