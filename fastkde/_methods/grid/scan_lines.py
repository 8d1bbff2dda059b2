"""Two-dimensional grids of a polynomial kernel, in time that grows with its radius, not its area.

Along a row of nodes, a kernel is one polynomial on one chord. So each sample only marks the two
ends of its chord in each row, and a running sum of the marks gives the polynomial at every node.
Polynomials are kept about the middle of a tile one radius wide, so that little cancels; a bound
says how much.

Lengths are in nodes. The first axis runs down the rows, and the second across the tiles.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import Polynomial

from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.cpu.records import SCAN_ROWS, Scan
from fastkde._margins import grids as margins
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import Feature
from fastkde._methods.grid.certificate import certify
from fastkde._methods.ordering import rough_argsort
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import GridJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import Profile
from fastkde._tuning import grids as tuning
from fastkde._util.arrays import Array, slices

_EPS = float(np.finfo(np.float64).eps)
_MOST_DEGREE = 3  # in r^2
_COEFFICIENTS = 2 * _MOST_DEGREE + 1  # the loop's vectors hold these, then a count of samples


@dataclass(frozen=True, kw_only=True)
class _Tiling:
    """How the kernel lies on the grid, and the tiles that hold every sample that can reach it."""

    shape: tuple[int, ...]
    corner: Array  # the first node
    steps: Array
    metric: Array  # the lower triangle that whitens an offset
    radii: Array  # of the kernel's support, along each axis

    @classmethod
    def of(cls, kernel_sum: KernelSum[KernelSpec], job: GridJob) -> Self:
        steps = np.array([(axis[-1] - axis[0]) / max(len(axis) - 1, 1) for axis in job.axes])
        return cls(
            shape=job.shape,
            corner=np.array([axis[0] for axis in job.axes]),
            steps=steps,
            metric=kernel_sum.bandwidth.whitening * steps,
            radii=kernel_sum.bandwidth.widths / steps,
        )

    @property
    def tile_width(self) -> float:
        """Half of the longest chord."""
        return 1 / self.metric[1, 1]

    @property
    def tile_count(self) -> int:
        return math.ceil((self.shape[1] + 2 * self.radii[1]) / self.tile_width)

    @property
    def half_span(self) -> float:
        """How far from a tile's centre its samples reach."""
        return self.tile_width / 2 + self.radii[1]


class _Sorted(NamedTuple):
    positions: Array  # (n, 2), by tile, and within a tile from top to bottom
    weights: Array  # (n,), or (1,) if all are equal
    ranges: Array  # (runs of SCAN_ROWS rows, tiles, 2): the samples that can reach each


def _is_polynomial(kernel: KernelSpec) -> bool:
    """Whether it is a radial polynomial in r^2, of low degree, that falls to 0 at its edge."""
    profile = kernel.profile
    if kernel.product or not profile.power or not profile.squared or profile.rooted:
        return False
    return profile.power + len(profile.polynomial) - 1 <= _MOST_DEGREE


def _is_evenly_spaced(tiling: _Tiling, job: GridJob) -> bool:
    """Whether the rounding of the nodes, which the bound does not see, is too small to show."""
    steps_from_zero = np.array([np.abs(axis).max() for axis in job.axes]) / tiling.steps
    if not (steps_from_zero < margins.MOST_STEPS_FROM_ZERO).all():
        return False
    slip = _EPS * np.linalg.norm(np.abs(tiling.metric) @ steps_from_zero)
    return bool(slip <= margins.NODE_SLIP_SHARE * job.rtol)


def _suits_the_kernel(tiling: _Tiling) -> bool:
    whitened_steps = tiling.metric.diagonal()
    is_narrow_enough = whitened_steps.min() > 1 / margins.MOST_SCAN_RADIUS
    is_wide_enough = whitened_steps.max() <= 1 / tuning.LEAST_SCAN_RADIUS
    is_upright = abs(tiling.metric[1, 0]) <= tuning.MOST_SHEAR * tiling.metric[0, 0]
    return bool(is_narrow_enough and is_wide_enough and is_upright)


def _coefficient_table(profile: Profile) -> Array:
    """Entry [k, i, j] multiplies e^k z^i t^j in the kernel, where 1 - r^2 = e - (t - z)^2.

    In bandwidths from the tile's middle, z is the sample's place along the row and t the node's.
    The row's distance from the sample leaves e for the square of half the chord.
    """
    assert profile.power is not None
    # The kernel as a polynomial in the gap g = 1 - r^2.
    envelope = Polynomial.basis(int(profile.power))
    in_gap = Polynomial(profile.polynomial)(Polynomial([1, -1])) * envelope
    table = np.zeros((len(in_gap), _COEFFICIENTS + 1, _COEFFICIENTS + 1))
    for degree, coefficient in enumerate(in_gap.coef):
        # The binomial theorem, for g^degree and then for (t - z)^(2 squares).
        for squares in range(degree + 1):
            for i in range(2 * squares + 1):
                ways = math.comb(degree, squares) * math.comb(2 * squares, i)
                sign = (-1) ** (squares + i)
                table[degree - squares, i, 2 * squares - i] += coefficient * sign * ways
    table[-1, -1, -1] = 1  # the row that counts a sample
    return table


def _addition_error(table: Array, tiling: _Tiling) -> float:
    """For a weight of 1: eps times the most that a polynomial's terms can add up to in size."""
    shear = abs(tiling.metric[1, 0])
    within_run = shear * SCAN_ROWS / 2
    farthest_z = 0.5 + within_run + shear * (tiling.radii[0] + 1)
    farthest_t = within_run + tiling.metric[1, 1] * (tiling.half_span + 1)
    sizes = np.abs(table[:, :_COEFFICIENTS, :_COEFFICIENTS]).sum(axis=0)  # e is at most 1
    powers = np.arange(_COEFFICIENTS)
    return _EPS * (sizes @ farthest_t**powers @ farthest_z**powers)


def _sorted_samples(workspace: Workspace, tiling: _Tiling) -> _Sorted:
    kernel_sum = workspace.kernel_sum
    n = len(kernel_sum)
    # A sample's key is its tile times this, plus its row. The spare rows keep the last run of one
    # tile from taking in the next tile's samples, or those that are off the grid.
    keys_per_tile = math.ceil(tiling.shape[0] + 2 * tiling.radii[0]) + 3 * SCAN_ROWS
    positions = np.empty((n, 2))
    keys = np.empty(n)

    def place(block: slice) -> None:
        columns = kernel_sum.samples[block].columns_from(tiling.corner) / tiling.steps[:, None]
        positions[block, 0] = columns[0]
        positions[block, 1] = columns[1]
        columns += tiling.radii[:, None]
        columns[1] /= tiling.tile_width
        rows, tiles = np.floor(columns, out=columns)
        first_keys = tiles.clip(-1, tiling.tile_count) * keys_per_tile
        keys[block] = first_keys + rows.clip(-1, keys_per_tile - 2)

    workspace.each(place, workspace.blocks(n, 2))
    order = rough_argsort(keys.copy())

    tops = np.arange(0, tiling.shape[0], SCAN_ROWS)[:, None, None]
    rows_in_reach = tops + np.array([-0.5, 2 * tiling.radii[0] + SCAN_ROWS - 1])
    key_ranges = rows_in_reach + keys_per_tile * np.arange(tiling.tile_count)[:, None]
    return _Sorted(
        positions=workspace.take(positions, order),
        weights=np.ones(1) if kernel_sum.weights is None else kernel_sum.weights.take(order),
        ranges=keys.searchsorted(key_ranges, sorter=order),
    )


def _run(job: GridJob, workspace: Workspace, tiling: _Tiling) -> Result:
    backend = workspace.backend
    assert isinstance(backend, NumbaBackend)
    kernel = workspace.kernel_sum.kernel
    row_count, row_length = job.shape
    samples = _sorted_samples(workspace, tiling)
    table = _coefficient_table(kernel.profile)
    scan = Scan(
        positions=samples.positions,
        weights=samples.weights,
        metric=tiling.metric,
        table=table,
        first_centre=tiling.tile_width / 2 - tiling.radii[1],
        tile_width=tiling.tile_width,
        half_span=tiling.half_span,
        error=_addition_error(table, tiling),
    )
    sums = np.empty(job.shape)

    def scan_rows(rows: slice) -> Array:
        """Fills in their sums, and gives the flat indices of those that are uncertified."""
        values = sums[rows]
        values[:] = 0
        bounds = np.zeros(values.shape)
        backend.scan(scan, rows.start, samples.ranges[rows.start // SCAN_ROWS :], values, bounds)
        return certify(values, bounds, kernel, job) + rows.start * row_length

    most_samples_in_a_run = np.diff(samples.ranges).sum(axis=(1, 2)).max()
    run_seconds = max(most_samples_in_a_run, row_length) * tuning.SCAN_STEP_SECONDS
    runs_per_task = math.ceil(backend.speeds.task * tuning.SCAN_TASK_SHARE / run_seconds)
    tasks = list(slices(row_count, SCAN_ROWS * runs_per_task))
    uncertified = np.concatenate(list(workspace.run(scan_rows, tasks, "scan lines")))
    return Result(LogSum.plain(sums.ravel()), uncertified)


def _least_seconds(job: GridJob, context: Context) -> float:
    placing = len(context.kernel_sum) * tuning.SCANNED_SAMPLE_SECONDS
    return tuning.SCAN_SECONDS + placing + len(job) * tuning.SCANNED_NODE_SECONDS


def _plan(job: GridJob, context: Context) -> Plan[GridJob] | None:
    kernel_sum = context.kernel_sum
    if len(job.axes) != 2 or not _is_polynomial(kernel_sum.kernel):
        return None
    tiling = _Tiling.of(kernel_sum, job)
    if not (_suits_the_kernel(tiling) and _is_evenly_spaced(tiling, job)):
        return None
    chords = len(kernel_sum) * min(2 * tiling.radii[0], job.shape[0])
    return Plan(
        run=lambda job: _run(job, context.workspace, tiling),
        seconds=_least_seconds(job, context) + chords * tuning.CHORD_SECONDS,
        family="lattice",
    )


METHOD: Method[GridJob] = Method(
    name="scan lines",
    supports=Feature.GRID | Feature.CPU_LOOPS | Feature.WEIGHTS | Feature.RESIDUALS,
    least_seconds=_least_seconds,
    plan=_plan,
)
