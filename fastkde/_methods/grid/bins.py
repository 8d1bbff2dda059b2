"""One-dimensional grids, from the moments of the samples in small bins.

Bins end wherever a kernel on a node has a kink. Across a bin each kernel is then one polynomial, or nearly so, and
the bin's moments give its sum. The nodes are evenly spaced, so the same polynomials serve them all.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.protocol import POWERS, Bins
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import Feature
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import GridJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._tuning import grids as tuning
from fastkde._util.arrays import Array, slices

_EPS = float(np.finfo(np.float64).eps)
_WIDEST_CELL = 0.3  # in bandwidths
_MOST_CELLS = 2**16
_FITTED, _CHECKED = (
    chebyshev.chebpts1(POWERS),
    chebyshev.chebpts2(POWERS + 1),
)  # the error peaks near the latter
_TO_POWERS = np.linalg.inv(np.vander(_FITTED, increasing=True)).T
_CHECKED_POWERS = np.vander(_CHECKED, POWERS, increasing=True).T


class _Cells(NamedTuple):
    per_step: int
    width: float  # in bandwidths
    reach: float  # of the kernel, in cells

    @classmethod
    def of(cls, kernel_sum: KernelSum[KernelSpec], axis: Array, atol: float) -> "_Cells":
        shape, step = (
            kernel_sum.kernel,
            (axis[-1] - axis[0]) / (len(axis) - 1) / kernel_sum.bandwidth.scales[0],
        )
        per_step = math.ceil(min(step * shape.order / _WIDEST_CELL, _MOST_CELLS)) or 1
        radius = 1.0
        if not shape.profile.compact:  # beyond it, all the samples together add a quarter of atol
            height, rate = shape.profile.ceiling
            v = max(height + math.log(4 * kernel_sum.total_weight / atol), 1.0) / rate
            radius = math.sqrt(v) if shape.profile.squared else v
        return cls(per_step, step / per_step, radius * per_step / step)


def suits(kernel_sum: KernelSum[KernelSpec], axes: list[Array], atol: float) -> bool:
    (axis, *others), profile = axes, kernel_sum.kernel.profile
    if others or profile.power == 0 or profile.rooted:
        return False
    cells = _Cells.of(kernel_sum, axis, atol)
    if (
        profile.compact
        and max(abs(axis[0]), abs(axis[-1])) > 1e6 * cells.width * kernel_sum.bandwidth.scales[0]
    ):
        return False  # rounding would move samples across the kernel's edge, where the bound does not see them
    products = len(axis) * cells.reach * POWERS
    return bool(
        len(axis) * cells.per_step + 2 * cells.reach < _MOST_CELLS
        and products < 1e6 + 10 * len(kernel_sum)
    )


def _polynomials(shape: KernelSpec, cells: _Cells, edges: Array) -> tuple[Array, Array, Array]:
    """For each bin within reach of a node: the kernel's coefficients there, their error, and the kernel's size."""
    half, t = math.ceil(cells.reach), (np.append(_FITTED, _CHECKED) + 1) / 2
    u = (
        np.arange(-half, half)[:, None, None] + edges[:-1, None] + np.diff(edges)[:, None] * t
    ) * cells.width
    values = shape.terms(u.reshape(-1, 1)).value().reshape(-1, len(t))
    coefficients = values[:, :POWERS] @ _TO_POWERS
    powers = 1 + np.flatnonzero(np.abs(coefficients).max(axis=0) > 1e-13).max(
        initial=0
    )  # the rest are rounding
    coefficients = coefficients[:, :powers]
    errors = np.abs(coefficients @ _CHECKED_POWERS[:powers] - values[:, POWERS:]).max(axis=1)
    return coefficients, 2 * errors, np.abs(coefficients).sum(axis=1)


def binned_grid(
    workspace: Workspace, backend: NumbaBackend, axes: list[Array], rtol: float, atol: float
) -> tuple[Array, Array]:
    """The mixture's sums at the nodes, and the indices of those that may be out of tolerance."""
    kernel_sum, (axis,), n = workspace.kernel_sum, axes, len(workspace.kernel_sum)
    cells = _Cells.of(kernel_sum, axis, atol)
    kinks = [] if kernel_sum.kernel.in_gaussian_family else [cells.reach % 1, -cells.reach % 1]
    edges, half = np.sort([0.0, *kinks, 1.0]), math.ceil(cells.reach)
    length, count = (
        cells.width * kernel_sum.bandwidth.scales[0],
        (len(axis) - 1) * cells.per_step + 2 * half,
    )
    bins = Bins(
        axis[0] - half * length, 1 / length, count, edges[:-1], 2 / np.maximum(np.diff(edges), _EPS)
    )

    def moments_of(piece: slice) -> Array:
        weights = None if kernel_sum.weights is None else kernel_sum.weights[piece]
        return backend.bin_moments(kernel_sum.samples.value[piece, 0], weights, bins)

    pieces = list(
        slices(n, math.ceil(n / 2 ** math.floor(math.log2(1 + n / (2**18 + 100 * count)))))
    )
    moments = functools.reduce(np.add, workspace.run(moments_of, pieces, "bins"))

    def at_nodes(table: Array, taps: Array) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(table.ravel(), taps.size)
        return np.vecdot(windows[:: cells.per_step * table.size // count], taps.ravel())

    coefficients, errors, sizes = _polynomials(kernel_sum.kernel, cells, edges)
    slip = 4 * (
        max(abs(axis[0]), abs(axis[-1])) / length + count
    )  # of a position, in eps of a cell
    rounding = _EPS * (pieces[0].stop + len(pieces) + coefficients.size + 4 * slip)
    sums = at_nodes(moments[:, : coefficients.shape[1]], coefficients)
    bounds = at_nodes(moments[:, 0], errors + rounding * sizes)
    if kernel_sum.kernel.order == 1:
        np.maximum(sums, 0.0, out=sums)
    return sums, np.flatnonzero(~(2 * bounds <= rtol * np.abs(sums) + atol))


def _least_seconds(job: GridJob, context: Context) -> float:
    return tuning.BINS_SECONDS + len(context.kernel_sum) * tuning.BINNED_SAMPLE_SECONDS


def _plan(job: GridJob, context: Context) -> Plan[GridJob] | None:
    if not suits(context.kernel_sum, job.axes, job.atol):
        return None
    backend = context.backend
    assert isinstance(backend, NumbaBackend)

    def run(job: GridJob) -> Result:
        sums, uncertified = binned_grid(context.workspace, backend, job.axes, job.rtol, job.atol)
        return Result(LogSum.plain(sums), uncertified)

    cells = _Cells.of(context.kernel_sum, job.axes[0], job.atol)
    products = len(job) * 2 * cells.reach * POWERS
    seconds = _least_seconds(job, context) + products * tuning.BIN_PRODUCT_SECONDS
    return Plan(run=run, seconds=seconds, family="lattice")


METHOD: Method[GridJob] = Method(
    name="bins",
    supports=Feature.GRID | Feature.CPU_LOOPS | Feature.WEIGHTS,
    least_seconds=_least_seconds,
    plan=_plan,
)
