"""The distribution function in linear time: integrate a grid, then read it by splines.

The grid holds the samples, spread, and its spectrum is multiplied by the kernel's. A Gaussian of a
higher order, or with local scales, has its density on the grid instead.
"""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._backends.lattice_loops import Field, Frame, Reading
from fastkde._backends.protocol import Backend
from fastkde._backends.splines import STENCIL, coarse_length
from fastkde._margins import boxes as margins
from fastkde._margins.lattice import UNIT_ROUNDOFF
from fastkde._methods.base import Context
from fastkde._methods.boxes.filters import cdf_filter, cells_needed
from fastkde._methods.boxes.terms import tail_radius
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.jobs import GridJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import boxes as tuning
from fastkde._util.arrays import Array, Namespace, slices

_SPARE_NODES = STENCIL + 2  # beyond the last kernel: half a stencil each to spread and to read
_READING_SHIFT = -0.5  # in steps, as a running sum integrates up to half a step on


@dataclass(frozen=True, kw_only=True)
class TableNodes:
    first: Array
    steps: Array
    counts: list[int]
    filters: list[Array] | None = None  # each axis's increments, unless the kernel is a Gaussian

    @classmethod
    def covering(cls, extent: Array, steps: Array, slip: float, most_nodes: float) -> Self | None:
        """For a (d, 2) extent.

        None if that takes too many nodes, or if rounding could move a place on them by over `slip`
        steps. Places are measured from the first node, so an offset costs them nothing.
        """
        from scipy.fft import next_fast_len

        counts = np.ceil(np.ptp(extent, axis=1) / steps) + 2 * _SPARE_NODES
        if counts.prod() > most_nodes or counts.max() * margins.POSITION_ROUNDING > slip:
            return None
        if _slip_of_coordinates(extent, steps) > margins.MOST_SLIP_OF_AN_END:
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
    def frequencies(self) -> list[Array]:
        """In cycles per step: along each axis of the spectrum, and shaped to broadcast over it."""
        *others, last = self.counts
        return list(np.ix_(*map(np.fft.fftfreq, others), np.fft.rfftfreq(last)))

    def frame(self, shift: float) -> Frame:
        """One in which each stencil is centred `shift` steps from its sample or point."""
        shifts = np.full(len(self.steps), shift + 1 - STENCIL / 2)
        return Frame(origin=self.first, matrix=np.diag(1 / self.steps), shift=shifts)

    @property
    def last_readable(self) -> Array:
        """A corner beyond every kernel, whose stencil is still on the table."""
        return self.first + (np.array(self.counts) - 1 - STENCIL // 2) * self.steps


def _slip_of_coordinates(extent: Array, steps: Array) -> float:
    """How far, in steps, rounding could move a node's own coordinates."""
    return float((np.abs(extent).max(axis=1) / steps).max()) * margins.POSITION_ROUNDING


def gaussian_nodes(
    kernel_sum: KernelSum[KernelSpec], tolerance: float, most_nodes: float
) -> TableNodes | None:
    """Nodes that resolve every kernel and pass beyond them all."""
    order = kernel_sum.kernel.order
    corner_count = 2**kernel_sum.samples.d
    error = tolerance * margins.GAUSSIAN_SPLINE_SHARE
    if _has_gaussian_spectrum(kernel_sum):
        error = tolerance * margins.GAUSSIAN_SHARE_OF_EACH_SPLINE
    shrinkage = (error / margins.GAUSSIAN_STEP_ERROR / corner_count) ** (1 / STENCIL)
    step = min(margins.GAUSSIAN_STEP * shrinkage, margins.LONGEST_GAUSSIAN_STEP)
    # A higher order has finer lobes, and a longer tail.
    steps = step / math.sqrt(order) * kernel_sum.bandwidth.finest_widths(kernel_sum.least_scale)
    radius = math.sqrt(-2 * math.log(error)) + order / 2
    extent = kernel_sum.extent(radius)
    if not _has_gaussian_spectrum(kernel_sum) and _slip_of_coordinates(extent, steps) > error:
        return None  # the density is found at those coordinates
    return TableNodes.covering(extent, steps, error, most_nodes)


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
        values, factors = _values_and_factors(context, nodes, tolerance)
        axes = tuple(range(values.ndim))
        values = xp.fft.rfftn(values, axes=axes)
        for factor in factors:
            values *= xp.asarray(factor)
        values = xp.fft.irfftn(values, tuple(nodes.counts), axes=axes)
        for axis in axes:
            values = values.cumsum(axis=axis)

        field = Field(
            frame=nodes.frame(_READING_SHIFT),
            values=xp.ascontiguousarray(values),
            bounds=xp.zeros(1 + math.prod(map(coarse_length, nodes.counts))),
        )
        return cls(field, nodes.last_readable, context.backend)

    def mass(self, lower: Array | None, upper: Array) -> Array:
        """In boxes with (d, m) corners, in the backend's memory. No `lower` is an open end."""
        d, count = upper.shape
        masses = self.backend.xp.zeros(count)

        def fill(block: slice) -> None:
            starts = None if lower is None else lower[:, block]
            self._fill(masses[block], starts, upper[:, block])

        block_size = self.backend.block_bytes // (d * upper.itemsize)
        list(self.backend.map(fill, list(slices(count, block_size))))
        return masses

    def _fill(self, masses: Array, lower: Array | None, upper: Array) -> None:
        """From zeros to the distribution function's difference along each axis in turn."""
        d, count = upper.shape
        starts = [
            None if lower is None or bool(lower[axis].max() == -np.inf) else lower[axis]
            for axis in range(d)
        ]
        corner = self.backend.xp.empty((count, d))
        self._differenced(masses, starts, upper, corner, axis=0)

    def _differenced(
        self, values: Array, starts: list[Array | None], ends: Array, corner: Array, axis: int
    ) -> Array:
        """Along this axis and the later ones, at the corner's places on the earlier ones."""
        xp = self.backend.xp
        if axis == len(ends):
            # A corner that is below the table on any axis reads as 0.
            self.backend.gather(corner, self.field, Reading(values, adds=True))
            return values
        last = float(self.upper[axis])
        xp.minimum(ends[axis], last, out=corner[:, axis])
        self._differenced(values, starts, ends, corner, axis + 1)
        if starts[axis] is not None:
            xp.minimum(starts[axis], last, out=corner[:, axis])
            values -= self._differenced(xp.zeros(len(values)), starts, ends, corner, axis + 1)
        return values


def _has_gaussian_spectrum(kernel_sum: KernelSum[KernelSpec]) -> bool:
    return kernel_sum.kernel.is_gaussian and kernel_sum.local_scales is None


def _values_and_factors(
    context: Context, nodes: TableNodes, tolerance: float
) -> tuple[Array, list[Array]]:
    """A grid, and the factors on its spectrum that make it the increments of the table."""
    kernel_sum = context.kernel_sum
    if nodes.filters is not None:
        # The taps are for a sample and a point in the same frame.
        values = _spread_masses(context, nodes, _READING_SHIFT, tolerance)
        return values, _filter_factors(nodes, nodes.filters)
    if _has_gaussian_spectrum(kernel_sum):
        values = _spread_masses(context, nodes, 0.0, tolerance)
        gaussian = _gaussian_factors(kernel_sum.bandwidth, nodes, context.xp)
        return values, gaussian + _sharpening_factors(nodes, splines=2)
    values = _node_masses(context, nodes, tolerance * margins.GAUSSIAN_DENSITY_SHARE)
    return values, _sharpening_factors(nodes, splines=1)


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


def _spread_masses(context: Context, nodes: TableNodes, shift: float, tolerance: float) -> Array:
    """Each run of the samples goes onto a copy of the grid. These are added in order."""
    workspace = context.workspace
    kernel_sum = workspace.kernel_sum
    weights = kernel_sum.weights
    frame = nodes.frame(shift)

    def onto_a_copy(run: slice) -> Array:
        grid = context.xp.zeros(nodes.counts)
        their_weights = None if weights is None else weights[run]
        context.backend.spread(kernel_sum.samples.value[run], their_weights, frame, grid)
        return grid

    n = len(kernel_sum)
    speeds = context.backend.speeds
    per_sample = speeds.stencil[len(nodes.counts) - 1]
    per_copy = speeds.call + speeds.element * math.prod(nodes.counts)
    worth_a_copy = tuning.COPY_PAYBACK * per_copy / per_sample
    most_copies = tuning.MOST_COPIES if context.xp is np else 1  # a GPU's threads share one
    interruptible = tuning.MOST_TASKS_PER_COPY * speeds.task / per_sample
    most_additions = tolerance * margins.ADDITIONS_SHARE / UNIT_ROUNDOFF
    length = math.ceil(min(max(n / most_copies, worth_a_copy), interruptible, most_additions))

    runs = list(slices(n, length))
    # Copies that outweigh their samples are made one at a time, to keep the memory linear.
    copies = map(onto_a_copy, runs) if length < worth_a_copy else workspace.run(onto_a_copy, runs)
    return functools.reduce(operator.iadd, copies)


def _gaussian_factors(bandwidth: BandwidthMatrix, nodes: TableNodes, xp: Namespace) -> list[Array]:
    """Of exp(-|R^T w|^2 / 2), for a root R of H: one for each entry of R^T w."""
    frequencies = [xp.asarray(along_axis) for along_axis in nodes.frequencies]
    root = math.tau / math.sqrt(2) * bandwidth.root / nodes.steps[:, None]
    factors = []
    for column in root.T.tolist():
        # Without its zeros, a factor spans fewer axes.
        terms = [entry * along for entry, along in zip(column, frequencies, strict=True) if entry]
        exponents = functools.reduce(operator.add, terms)
        exponents *= -exponents
        factors.append(xp.exp(exponents, out=exponents))
    return factors


def _sharpening_factors(nodes: TableNodes, splines: int) -> list[Array]:
    """They undo so many splines, and make a running sum an integral.

    A spline multiplies the spectrum by sinc^STENCIL. A running sum integrates up to half a step
    on, but divides the spectrum by sinc.
    """
    return [np.sinc(along_axis) ** (1 - splines * STENCIL) for along_axis in nodes.frequencies]


def _filter_factors(nodes: TableNodes, filters: list[Array]) -> list[Array]:
    """The spectrum of correlating each axis with its centred taps."""
    factors = []
    for axis, (taps, frequencies) in enumerate(zip(filters, nodes.frequencies, strict=True)):
        padded = np.pad(taps[::-1], (0, nodes.counts[axis] - len(taps)))
        centred = np.roll(padded, -(len(taps) // 2))
        is_last = axis == len(filters) - 1
        spectrum = np.fft.rfft(centred) if is_last else np.fft.fft(centred)
        factors.append(spectrum.reshape(frequencies.shape))
    return factors
