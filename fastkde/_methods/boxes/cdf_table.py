"""The distribution function in linear time: integrate a grid, then read it by splines.

A Gaussian's grid is its density. For another kernel it holds the samples, spread, and a filter
supplies the kernel.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._backends.lattice_loops import Field, Frame
from fastkde._backends.protocol import Backend
from fastkde._backends.splines import STENCIL, coarse_length
from fastkde._margins import boxes as margins
from fastkde._methods.base import Context
from fastkde._methods.boxes.filters import cdf_filter, cells_needed
from fastkde._methods.boxes.terms import corners, tail_radius
from fastkde._model.jobs import GridJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, to_device, to_host

_SPARE_NODES = STENCIL + 2  # beyond the last kernel: half a stencil each to spread and to read


@dataclass(frozen=True, kw_only=True)
class TableNodes:
    first: Array
    steps: Array
    counts: list[int]
    filters: list[Array] | None = None  # each axis's increments, unless the grid is of the density

    @classmethod
    def covering(cls, extent: Array, steps: Array, slip: float, most_nodes: float) -> Self | None:
        """For a (d, 2) extent.

        None if that takes too many nodes, or if rounding could move one by over `slip` steps.
        """
        from scipy.fft import next_fast_len

        counts = np.ceil(np.ptp(extent, axis=1) / steps) + 2 * _SPARE_NODES
        roundings = np.abs(extent).max(axis=1) * margins.POSITION_ROUNDING
        if counts.prod() > most_nodes or (roundings > slip * steps).any():
            return None
        return cls(
            first=extent[:, 0] - _SPARE_NODES * steps,
            steps=steps,
            counts=[next_fast_len(int(count), real=True) for count in counts],
        )

    @property
    def axes(self) -> list[Array]:
        each_axis = zip(self.first, self.steps, self.counts, strict=True)
        return [first + step * np.arange(count) for first, step, count in each_axis]

    @property
    def frame(self) -> Frame:
        shift = np.full(len(self.steps), 0.5 - STENCIL / 2)
        return Frame(origin=self.first, matrix=np.diag(1 / self.steps), shift=shift)

    @property
    def last_readable(self) -> Array:
        """A corner beyond every kernel, whose stencil is still on the table."""
        return self.first + (np.array(self.counts) - 1 - STENCIL // 2) * self.steps


def gaussian_nodes(
    kernel_sum: KernelSum[KernelSpec], tolerance: float, most_nodes: float
) -> TableNodes | None:
    """Nodes that resolve every kernel and pass beyond them all."""
    order = kernel_sum.kernel.order
    corner_count = 2**kernel_sum.samples.d
    error = tolerance * margins.GAUSSIAN_SPLINE_SHARE
    shrinkage = (error / margins.GAUSSIAN_STEP_ERROR / corner_count) ** (1 / STENCIL)
    step = min(margins.GAUSSIAN_STEP * shrinkage, margins.LONGEST_GAUSSIAN_STEP)
    # A higher order has finer lobes, and a longer tail.
    steps = step / math.sqrt(order) * kernel_sum.bandwidth.finest_widths(kernel_sum.least_scale)
    radius = math.sqrt(-2 * math.log(error)) + order / 2
    return TableNodes.covering(kernel_sum.extent(radius), steps, error, most_nodes)


def separable_nodes(
    kernel_sum: KernelSum[KernelSpec], face_error: float, most_nodes: float
) -> TableNodes | None:
    """Nodes and filters for a product kernel with a fixed, diagonal bandwidth."""
    profile = kernel_sum.kernel.profile
    widths = kernel_sum.bandwidth.widths
    radius = tail_radius(kernel_sum.kernel, face_error * margins.TABLE_TAIL_SHARE)
    extent = kernel_sum.extent(radius)
    host = kernel_sum.to_device(np)
    shares = host.masses / host.total_mass
    filter_error = margins.TABLE_FILTER_SHARE * face_error
    most_cells = most_nodes / (2 * _SPARE_NODES) ** (len(widths) - 1)

    cells = []  # in one bandwidth, for each axis
    for (lower, upper), width, values in zip(extent, widths, host.samples.value.T, strict=True):
        # The extent leaves out samples of negligible weight.
        places = (values.clip(lower, upper) - lower) / width
        count = cells_needed(profile, radius, places, shares, filter_error, most_cells)
        if count is None:
            return None
        cells.append(count)

    nodes = TableNodes.covering(extent, widths / cells, face_error * min(cells), most_nodes)
    if nodes is None:
        return None
    filters = [cdf_filter(profile, radius, count).increments for count in cells]
    return replace(nodes, filters=filters)


@dataclass(frozen=True)
class CdfTable:
    field: Field  # the spline's coefficients
    upper: Array  # beyond this corner the function no longer changes
    backend: Backend

    @classmethod
    def build(cls, context: Context, nodes: TableNodes, tolerance: float) -> Self:
        """Of the context's sum, in units of its `masses`."""
        xp = context.xp
        if nodes.filters is None:
            values = _node_masses(context, nodes, tolerance * margins.GAUSSIAN_DENSITY_SHARE)
            spectra = [_sharpening_spectrum(count) for count in nodes.counts]
        else:
            values = _spread_masses(context, nodes)
            spectra = list(map(_filter_spectrum, nodes.filters, nodes.counts))

        for axis, (spectrum, count) in enumerate(zip(spectra, nodes.counts, strict=True)):
            later_axes = (1,) * (values.ndim - 1 - axis)
            values = xp.fft.rfft(values, axis=axis) * xp.asarray(spectrum).reshape(-1, *later_axes)
            values = xp.fft.irfft(values, count, axis=axis)
            values = values.cumsum(axis=axis)

        no_bounds = xp.zeros(1 + math.prod(map(coarse_length, nodes.counts)))
        field = Field(frame=nodes.frame, values=xp.ascontiguousarray(values), bounds=no_bounds)
        return cls(field, nodes.last_readable, context.backend)

    def mass(self, lower: Array, upper: Array) -> Array:
        """In boxes with (d, m) corners, on the host."""
        total = np.zeros(lower.shape[1])
        for sign, corner in corners(lower, upper):
            total += sign * self._mass_below(corner)
        return total

    def _mass_below(self, corner: Array) -> Array:
        """A corner that is below the table on any axis reads as 0."""
        xp = self.backend.xp
        points = np.stack(list(np.minimum(corner, self.upper[:, None])), axis=1)
        values = xp.zeros(len(points))
        # The nodes were chosen to meet the tolerance, so nothing is certified point by point.
        no_rtol = 0.0
        no_atol = xp.zeros(1)
        certified = xp.empty(len(points), bool)
        self.backend.gather(xp.asarray(points), self.field, no_rtol, no_atol, values, certified)
        return to_host(values)


def _node_masses(context: Context, nodes: TableNodes, rtol: float) -> Array:
    """The density at each node, times the volume of a cell."""
    kernel_sum = context.kernel_sum
    log_cell = float(np.log(nodes.steps).sum()) - kernel_sum.bandwidth.log_volume
    log_factor = kernel_sum.kernel.log_normaliser + log_cell - kernel_sum.log_mass_unit
    job = GridJob(
        axes=nodes.axes,
        rtol=rtol,
        log_atol=math.log(rtol) + kernel_sum.log_average_peak(),
        xp=context.xp,
        log_unit=-log_factor,
    )
    return context.solve(job).value(log_factor, overwrite=True).reshape(job.shape)


def _spread_masses(context: Context, nodes: TableNodes) -> Array:
    xp = context.xp
    samples = to_device(context.kernel_sum.samples.value, xp)
    masses = to_device(context.kernel_sum.masses, xp)
    lattice = xp.zeros(nodes.counts)
    context.backend.spread(samples, masses, nodes.frame, lattice)
    return lattice


def _sharpening_spectrum(count: int) -> Array:
    """Undoes the spline that reads the table, and makes a running sum an integral.

    The spline multiplies the spectrum by sinc^STENCIL. A running sum integrates up to half a step
    on, but divides the spectrum by sinc.
    """
    return np.sinc(np.fft.rfftfreq(count)) ** (1 - STENCIL)


def _filter_spectrum(taps: Array, count: int) -> Array:
    """Of correlating an axis of `count` nodes with centred taps."""
    padded = np.pad(taps[::-1], (0, count - len(taps)))
    return np.fft.rfft(np.roll(padded, -(len(taps) // 2)))
