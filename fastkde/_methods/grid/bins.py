"""One-dimensional grids, from the moments of the samples in small bins.

Each step of the grid is cut into equal cells, and each cell into bins wherever a kernel on a node
has a kink. Across a bin the kernel is then one polynomial in the place t, or nearly so:

    sum_i w_i K(x_i - node) = sum over bins and k of c[bin, k] * (sum over the bin of w_i t_i^k).

The nodes are evenly spaced, so the same coefficients c serve them all.
"""

import functools
import math
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev

from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.cpu.records import POWERS, Bins
from fastkde._margins import grids as margins
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import Feature
from fastkde._methods.grid.certificate import certify
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import GridJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._tuning import grids as tuning
from fastkde._util.arrays import Array, slices

_EPS = float(np.finfo(np.float64).eps)
_FITTED_PLACES = chebyshev.chebpts1(POWERS)
_CHECKED_PLACES = chebyshev.chebpts2(POWERS + 1)  # the fit's error peaks near these
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_FITTED_PLACES, increasing=True))
_CHECKED_POWERS = np.vander(_CHECKED_PLACES, POWERS, increasing=True)
_FRACTIONS = (np.append(_FITTED_PLACES, _CHECKED_PLACES)[:, None] + 1) / 2  # of a bin


class _Cells(NamedTuple):
    per_step: int
    width: float  # in bandwidths
    cutoff: float  # of the kernel, in cells

    @classmethod
    def of(cls, kernel_sum: KernelSum[KernelSpec], axis: Array, atol: float) -> Self:
        step = (axis[-1] - axis[0]) / (len(axis) - 1) / kernel_sum.bandwidth.scales[0]
        wanted = step * kernel_sum.kernel.order / tuning.WIDEST_CELL
        per_step = max(math.ceil(min(wanted, tuning.MOST_CELLS)), 1)
        cutoff = _cutoff(kernel_sum, atol) * per_step / step
        return cls(per_step=per_step, width=step / per_step, cutoff=cutoff)

    @property
    def on_each_side(self) -> int:
        """How many of them add to a node."""
        return math.ceil(self.cutoff)

    def bin_edges(self, kernel: KernelSpec) -> Array:
        """As fractions of a cell. A node is on a cell's edge, and so is the kink at its tip."""
        if kernel.in_gaussian_family:
            return np.array([0.0, 1.0])
        return np.sort([0.0, self.cutoff % 1, -self.cutoff % 1, 1.0])


class _Fit(NamedTuple):
    """The kernel as a polynomial across each of the bins that add to a node."""

    coefficients: Array  # (powers, bins), lowest first; NumPy is slow along short rows
    errors: Array  # bounds, for each bin

    @classmethod
    def of(cls, kernel: KernelSpec, cells: _Cells, edges: Array) -> Self:
        cell_starts = np.arange(-cells.on_each_side, cells.on_each_side)[:, None]
        starts = (cell_starts + edges[:-1]).ravel()
        lengths = np.tile(edges[1:] - edges[:-1], len(cell_starts))
        offsets = (starts + lengths * _FRACTIONS) * cells.width
        values = kernel.terms(offsets.reshape(-1, 1)).value().reshape(offsets.shape)

        coefficients = _TO_COEFFICIENTS @ values[:POWERS]
        is_needed = np.abs(coefficients).max(axis=1) > tuning.NEGLIGIBLE_COEFFICIENT
        powers = 1 + np.flatnonzero(is_needed).max(initial=0)
        coefficients = coefficients[:powers]
        misfits = _CHECKED_POWERS[:, :powers] @ coefficients - values[POWERS:]
        return cls(coefficients, margins.FIT_MARGIN * np.abs(misfits).max(axis=0))


def _cutoff(kernel_sum: KernelSum[KernelSpec], atol: float) -> float:
    """In bandwidths. Beyond it, all the samples together add at most a share of atol."""
    profile = kernel_sum.kernel.profile
    if profile.compact:
        return 1.0
    height, rate = profile.ceiling
    depth = height + math.log(kernel_sum.total_weight / margins.TAIL_SHARE / atol)
    v = max(depth, 1.0) / rate
    return math.sqrt(v) if profile.squared else v


def _farthest_node(axis: Array) -> float:
    return max(abs(axis[0]), abs(axis[-1]))


def _suitable_cells(kernel_sum: KernelSum[KernelSpec], job: GridJob) -> _Cells | None:
    profile = kernel_sum.kernel.profile
    if len(job.axes) > 1 or profile.power == 0 or profile.rooted:
        return None  # no polynomial follows a jump or a square root
    axis = job.axes[0]
    cells = _Cells.of(kernel_sum, axis, job.atol)
    cell_length = cells.width * kernel_sum.bandwidth.scales[0]
    if profile.compact and _farthest_node(axis) > margins.MOST_STEPS_FROM_ZERO * cell_length:
        return None
    count = len(axis) * cells.per_step + 2 * cells.cutoff
    products = len(axis) * cells.cutoff * POWERS
    most_products = tuning.MOST_PRODUCTS + tuning.MOST_PRODUCTS_PER_SAMPLE * len(kernel_sum)
    is_worthwhile = products < most_products or job.routing.pinned == METHOD.name
    return cells if count < tuning.MOST_CELLS and is_worthwhile else None


def _pieces(n: int, cell_count: int) -> list[slice]:
    """Of the samples. They do not depend on the thread count, and so neither do the moments."""
    worthwhile = 1 + n / (tuning.SAMPLES_PER_PIECE + tuning.SAMPLES_PER_CELL * cell_count)
    count = 2 ** math.floor(math.log2(worthwhile))
    return list(slices(n, math.ceil(n / count)))


def _moments(workspace: Workspace, bins: Bins, pieces: list[slice]) -> Array:
    """(bins, POWERS) sums of w t^k."""
    kernel_sum = workspace.kernel_sum
    backend = workspace.backend
    assert isinstance(backend, NumbaBackend)

    def of_piece(piece: slice) -> Array:
        weights = None if kernel_sum.weights is None else kernel_sum.weights[piece]
        return backend.bin_moments(kernel_sum.samples.value[piece, 0], weights, bins)

    return functools.reduce(np.add, workspace.run(of_piece, pieces, "bins"))


def _run(job: GridJob, workspace: Workspace, cells: _Cells) -> Result:
    kernel_sum = workspace.kernel_sum
    axis = job.axes[0]
    edges = cells.bin_edges(kernel_sum.kernel)
    cell_length = cells.width * kernel_sum.bandwidth.scales[0]
    cell_count = (len(axis) - 1) * cells.per_step + 2 * cells.on_each_side
    bins = Bins(
        origin=axis[0] - cells.on_each_side * cell_length,
        scale=1 / cell_length,
        cells=cell_count,
        starts=edges[:-1],
        stretches=2 / np.maximum(np.diff(edges), _EPS),  # a kink on a cell's edge empties a bin
    )
    pieces = _pieces(len(kernel_sum), cell_count)
    moments = _moments(workspace, bins, pieces)

    def at_nodes(per_bin: Array, taps: Array) -> Array:
        numbers_per_step = cells.per_step * per_bin.size // cell_count
        windows = sliding_window_view(per_bin.ravel(), taps.size)
        return np.vecdot(windows[::numbers_per_step], taps.ravel())

    coefficients, fit_errors = _Fit.of(kernel_sum.kernel, cells, edges)
    sums = at_nodes(moments[:, : len(coefficients)], coefficients.T)

    additions = pieces[0].stop + len(pieces) + coefficients.size
    slip = margins.POSITION_ROUNDINGS * (_farthest_node(axis) / cell_length + cell_count)
    rounding = _EPS * (additions + margins.SLOPE_PER_CELL * slip)
    per_weight = fit_errors + rounding * np.abs(coefficients).sum(axis=0)
    bounds = np.full(len(axis), per_weight.max() * kernel_sum.total_weight)
    if not bounds[0] < tuning.ANYWHERE_SHARE * job.atol:
        bounds = at_nodes(moments[:, 0], per_weight)
    uncertified = certify(sums, bounds, kernel_sum.kernel, job)
    return Result(LogSum.plain(sums), uncertified)


def _least_seconds(job: GridJob, context: Context) -> float:
    return tuning.BINS_SECONDS + len(context.kernel_sum) * tuning.BINNED_SAMPLE_SECONDS


def _plan(job: GridJob, context: Context) -> Plan[GridJob] | None:
    cells = _suitable_cells(context.kernel_sum, job)
    if cells is None:
        return None
    products = len(job) * 2 * cells.cutoff * POWERS
    return Plan(
        run=lambda job: _run(job, context.workspace, cells),
        seconds=_least_seconds(job, context) + products * tuning.BIN_PRODUCT_SECONDS,
        family="lattice",
    )


METHOD: Method[GridJob] = Method(
    name="bins",
    supports=Feature.GRID | Feature.CPU_LOOPS | Feature.WEIGHTS,
    least_seconds=_least_seconds,
    plan=_plan,
)
