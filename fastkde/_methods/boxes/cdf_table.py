"""The distribution function in linear time: integrate a grid, then read it by splines.

A Gaussian's grid is its density. For another kernel it holds the samples, spread, and a filter supplies the kernel.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends.protocol import STENCIL, Backend, Field, Frame, coarse_length
from fastkde._methods.base import Context
from fastkde._methods.boxes.filters import cdf_filter, cells_needed
from fastkde._methods.boxes.terms import corners, kernel_tail
from fastkde._model.jobs import GridJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, to_device, to_host

MOST_NODES = 2**25
_MARGIN = STENCIL + 2  # nodes beyond the last kernel


class TablePlan(NamedTuple):
    first: Array  # the first node
    steps: Array
    counts: list[int]
    filters: list[Array] | None = None  # for each axis, unless the grid is of the density

    @classmethod
    def covering(cls, extent: Array, steps: Array, error: float, most: float) -> Self | None:
        """None if that takes over `most` nodes, or if rounding would space them unevenly."""
        from scipy.fft import next_fast_len

        counts = np.ceil(np.ptp(extent, axis=1) / steps) + 2 * _MARGIN
        if (
            counts.prod() > min(most, MOST_NODES)
            or (np.abs(extent).max(axis=1) * 1e-15 > error * steps).any()
        ):
            return None
        return cls(
            extent[:, 0] - _MARGIN * steps,
            steps,
            [next_fast_len(int(count), real=True) for count in counts],
        )

    @property
    def frame(self) -> Frame:
        return Frame(
            self.first, np.diag(1 / self.steps), np.full(len(self.steps), 0.5 - STENCIL / 2)
        )


def gaussian_plan(
    kernel_sum: KernelSum[KernelSpec], tolerance: float, most: float
) -> TablePlan | None:
    """Nodes that resolve every kernel and pass beyond them all."""
    order, d = kernel_sum.kernel.order, kernel_sum.samples.d
    steps = (
        min(0.5 * (tolerance / 1e-6 / 2**d) ** (1 / STENCIL), 0.6)
        / math.sqrt(order)
        * kernel_sum.bandwidth.finest_widths(kernel_sum.least_scale)
    )
    return TablePlan.covering(
        kernel_sum.extent(math.sqrt(-2 * math.log(tolerance)) + order / 2), steps, tolerance, most
    )


def separable_plan(
    kernel_sum: KernelSum[KernelSpec], face_error: float, most: float
) -> TablePlan | None:
    """For a fixed, diagonal bandwidth."""
    shape, host, widths = kernel_sum.kernel, kernel_sum.to_device(np), kernel_sum.bandwidth.widths
    radius, most = kernel_tail(shape, face_error / 16), min(most, MOST_NODES)
    extent, cells = kernel_sum.extent(radius), []
    longest = most / (2 * _MARGIN) ** (len(widths) - 1)
    for (low, high), width, values in zip(extent, widths, host.samples.value.T, strict=True):
        places = (
            values.clip(low, high) - low
        ) / width  # the extent leaves out samples of negligible weight
        count = cells_needed(
            shape.profile, radius, places, host.masses / host.total_mass, 0.8 * face_error, longest
        )
        if count is None:
            return None
        cells.append(count)
    plan = TablePlan.covering(extent, widths / cells, face_error * min(cells), most)
    return plan and plan._replace(
        filters=[cdf_filter(shape.profile, radius, count)[0] for count in cells]
    )


@dataclass(frozen=True)
class CdfTable:
    field: Field
    high: Array  # beyond this corner the function no longer changes
    backend: Backend

    @classmethod
    def build(cls, context: Context, plan: TablePlan, tolerance: float) -> Self:
        """Of the context's sum, in units of its `masses`."""
        kernel_sum = context.kernel_sum
        backend = context.backend
        xp, (first, steps, counts, filters) = backend.xp, plan
        if filters is None:
            axes = [
                start + step * np.arange(count)
                for start, step, count in zip(first, steps, counts, strict=True)
            ]
            values = _node_masses(context, axes, steps, tolerance / 4)
            # A running sum integrates up to half a step on, short of one factor sinc; the spline takes the rest.
            spectra = [np.sinc(np.fft.rfftfreq(count)) ** (1 - STENCIL) for count in counts]
        else:
            values = xp.zeros(counts)
            backend.spread(
                to_device(kernel_sum.samples.value, xp),
                to_device(kernel_sum.masses, xp),
                plan.frame,
                values,
            )
            spectra = [_spectrum(taps, count) for taps, count in zip(filters, counts, strict=True)]
        for k, (spectrum, count) in enumerate(zip(spectra, counts, strict=True)):
            spectrum = xp.asarray(spectrum).reshape(-1, *[1] * (len(counts) - 1 - k))
            values = xp.fft.irfft(xp.fft.rfft(values, axis=k) * spectrum, count, axis=k).cumsum(
                axis=k
            )
        unused = xp.zeros(1 + math.prod(map(coarse_length, counts)))
        high = first + (np.array(counts) - 1 - STENCIL // 2) * steps
        return cls(Field(plan.frame, xp.ascontiguousarray(values), unused), high, backend)

    def mass(self, low: Array, high: Array) -> Array:
        """In boxes with (d, m) corners, on the host."""
        xp, total = self.backend.xp, np.zeros(low.shape[1])
        for sign, corner in corners(low, high):
            rows, values = (
                np.stack(list(np.minimum(corner, self.high[:, None])), axis=1),
                xp.zeros(len(total)),
            )
            self.backend.gather(
                xp.asarray(rows), self.field, 0.0, xp.zeros(1), values, xp.empty(len(total), bool)
            )
            total += sign * to_host(values)  # a corner below the table reads as 0
        return total


def _spectrum(taps: Array, count: int) -> Array:
    """Of correlating with centred taps."""
    return np.fft.rfft(np.roll(np.pad(taps[::-1], (0, count - len(taps))), -(len(taps) // 2)))


def _node_masses(context: Context, axes: list[Array], steps: Array, rtol: float) -> Array:
    """The density at each node, times the volume of a cell."""
    kernel_sum = context.kernel_sum
    log_cell = float(np.log(steps).sum()) - kernel_sum.bandwidth.log_volume
    log_factor = kernel_sum.kernel.log_normaliser + log_cell - kernel_sum.log_mass_unit
    log_atol = math.log(rtol) + kernel_sum.log_average_peak()
    job = GridJob(axes, rtol, log_atol, context.xp, log_unit=-log_factor)
    return context.solve(job).value(log_factor, overwrite=True).reshape(job.shape)
