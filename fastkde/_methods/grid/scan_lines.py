"""Two-dimensional grids of a polynomial kernel, in time that grows with the kernel's radius and not its area.

Along a row of nodes, a kernel is one polynomial on one chord. So each sample only marks the two ends of
its chord in each row, and a running sum of the marks gives the polynomial at every node. Polynomials
are kept about the middle of a tile one radius wide, so that little cancels; a bound says how much.
"""

import math

import numpy as np
from numpy.polynomial import Polynomial

from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.protocol import SCAN_ROWS, Scan
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import Feature
from fastkde._methods.ordering import rough_argsort
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import GridJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import Profile
from fastkde._tuning import grids as tuning
from fastkde._util.arrays import Array, slices

_MOST_DEGREE = 3  # in r^2
_LEAST_RADIUS = 2.0  # in nodes
_MOST_SHEAR = 4.0


def _metric(kernel_sum: KernelSum[KernelSpec], axes: list[Array]) -> tuple[Array, Array]:
    """The grid's steps, and the lower triangle that whitens offsets counted in them."""
    steps = np.array([(axis[-1] - axis[0]) / max(len(axis) - 1, 1) for axis in axes])
    return steps, kernel_sum.bandwidth.whitening * steps


def suits(kernel_sum: KernelSum[KernelSpec], axes: list[Array]) -> bool:
    shape, profile = kernel_sum.kernel, kernel_sum.kernel.profile
    if len(axes) != 2 or shape.product or not (profile.power and profile.squared):
        return False
    steps, metric = _metric(kernel_sum, axes)
    evenly_spaced = all(
        np.abs(axis).max() < 1e6 * step for axis, step in zip(axes, steps, strict=True)
    )
    wide = 1e-6 < metric.diagonal().min() <= metric.diagonal().max() <= 1 / _LEAST_RADIUS
    low_degree = not profile.rooted and profile.power + len(profile.polynomial) - 1 <= _MOST_DEGREE
    return bool(
        evenly_spaced and wide and low_degree and abs(metric[1, 0]) <= _MOST_SHEAR * metric[0, 0]
    )


def _table(profile: Profile) -> Array:
    """Entry [k, i, j] multiplies e^k z^i t^j in the kernel, where 1 - r^2 = e - (t - z)^2."""
    in_gap = Polynomial(profile.polynomial)(Polynomial([1, -1])) * Polynomial.basis(
        int(profile.power or 0)
    )
    table = np.zeros((len(in_gap), 8, 8))
    for degree, coefficient in enumerate(in_gap.coef):
        for squares in range(degree + 1):
            for i in range(2 * squares + 1):
                ways = (
                    math.comb(degree, squares) * math.comb(2 * squares, i) * (-1) ** (squares + i)
                )
                table[degree - squares, i, 2 * squares - i] += coefficient * ways
    table[-1, -1, -1] = 1  # the row that counts a sample
    return table


def scan_grid(
    workspace: Workspace, backend: NumbaBackend, axes: list[Array], rtol: float, atol: float
) -> tuple[Array, Array]:
    """The mixture's sums at the nodes, and the flat indices of those that rounding may have spoilt."""
    kernel_sum, (steps, metric) = workspace.kernel_sum, _metric(workspace.kernel_sum, axes)
    shape, radii = np.array([len(axis) for axis in axes]), kernel_sum.bandwidth.widths / steps
    tile_width, height = 1 / metric[1, 1], math.ceil(shape[0] + 2 * radii[0]) + 3 * SCAN_ROWS
    tiles = math.ceil((shape[1] + 2 * radii[1]) / tile_width)
    positions, keys = np.empty((len(kernel_sum), 2)), np.empty(len(kernel_sum))

    def place(block: slice) -> None:
        """Keys order the samples by tile, and within a tile from top to bottom."""
        columns = (
            kernel_sum.samples[block].columns_from(np.array([axis[0] for axis in axes]))
            / steps[:, None]
        )
        positions[block, 0], positions[block, 1] = columns
        columns += radii[:, None]
        columns[1] /= tile_width
        down, across = np.floor(columns, out=columns)
        keys[block] = across.clip(-1, tiles) * height + down.clip(-1, height - 2)

    workspace.each(place, workspace.blocks(len(kernel_sum), 2))
    order = rough_argsort(keys.copy())
    tops = np.arange(0, shape[0], SCAN_ROWS)[:, None, None] + np.array(
        [-0.5, 2 * radii[0] + SCAN_ROWS - 1]
    )
    ranges = keys.searchsorted(tops + height * np.arange(tiles)[:, None], sorter=order)

    table, half_span = _table(kernel_sum.kernel.profile), tile_width / 2 + radii[1]
    sheared = abs(metric[1, 0]) * SCAN_ROWS / 2
    farthest_z = 0.5 + sheared + abs(metric[1, 0]) * (radii[0] + 1)
    farthest_t = sheared + metric[1, 1] * (half_span + 1)
    largest = (
        np.abs(table[:, :7, :7]).sum(axis=0)
        @ farthest_t ** np.arange(7)
        @ farthest_z ** np.arange(7)
    )
    weights = np.ones(1) if kernel_sum.weights is None else kernel_sum.weights.take(order)
    scan = Scan(
        workspace.take(positions, order),
        weights,
        metric,
        table,
        tile_width / 2 - radii[1],
        tile_width,
        half_span,
        2.0**-52 * largest,
    )
    sums = np.empty(shape)

    def band(rows: slice) -> Array:
        values, bounds = sums[rows], np.zeros(sums[rows].shape)
        values[:] = 0
        backend.scan(scan, rows.start, ranges[rows.start // SCAN_ROWS :], values, bounds)
        if kernel_sum.kernel.order == 1:
            np.maximum(values, 0.0, out=values)
        return np.flatnonzero(2 * bounds > rtol * np.abs(values) + atol) + rows.start * shape[1]

    per_run = max(np.diff(ranges).sum(axis=(1, 2)).max(), shape[1]) * 1e-8
    bands = list(slices(shape[0], SCAN_ROWS * math.ceil(backend.speeds.task / 8 / per_run)))
    return sums, np.concatenate(list(workspace.run(band, bands, "scan lines")))


def _least_seconds(job: GridJob, context: Context) -> float:
    placing = len(context.kernel_sum) * tuning.SCANNED_SAMPLE_SECONDS
    return tuning.SCAN_SECONDS + placing + len(job) * tuning.SCANNED_NODE_SECONDS


def _plan(job: GridJob, context: Context) -> Plan[GridJob] | None:
    kernel_sum = context.kernel_sum
    if not suits(kernel_sum, job.axes):
        return None
    backend = context.backend
    assert isinstance(backend, NumbaBackend)

    def run(job: GridJob) -> Result:
        sums, uncertified = scan_grid(context.workspace, backend, job.axes, job.rtol, job.atol)
        return Result(LogSum.plain(sums.ravel()), uncertified)

    steps, _ = _metric(kernel_sum, job.axes)
    rows_reached = min(2 * kernel_sum.bandwidth.widths[0] / steps[0], job.shape[0])
    chords = len(kernel_sum) * rows_reached
    seconds = _least_seconds(job, context) + chords * tuning.CHORD_SECONDS
    return Plan(run=run, seconds=seconds, family="lattice")


METHOD: Method[GridJob] = Method(
    name="scan lines",
    supports=Feature.GRID | Feature.CPU_LOOPS | Feature.WEIGHTS | Feature.RESIDUALS,
    least_seconds=_least_seconds,
    plan=_plan,
)
