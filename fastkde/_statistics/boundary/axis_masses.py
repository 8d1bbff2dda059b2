"""The folded mass in boxes, for a kernel that is a product over the data's axes.

One sample's mass in all of a box's images is then a product too: on each axis, of its mass in the
images of the box's side. That takes a term for each of those, and not for each way to combine them.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkde._engine import kernel_cdf
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning.statistics import PAIRWISE_ENTRIES
from fastkde._util.arrays import Array, slices, to_host


class Intervals(NamedTuple):
    """The images along one axis that can have mass. Those of one box follow each other."""

    lower: Coordinates
    upper: Coordinates
    counts: Array  # for each box
    firsts: Array  # the index of each box's first

    def on_host(self) -> "Intervals":
        ends = (self.lower.to_device(np), self.upper.to_device(np))
        return Intervals(*ends, to_host(self.counts), to_host(self.firsts))


def mass_by_axes(kernel_sum: KernelSum[KernelSpec], sides: list[Intervals]) -> Array:
    """Each box's share of the whole, on the host, from its intervals on every axis."""
    kernel_sum = kernel_sum.to_device(np)
    sides = [each.on_host() for each in sides]
    cdf = kernel_cdf(kernel_sum.kernel.profile)
    scales = 1.0 if kernel_sum.local_scales is None else kernel_sum.local_scales
    columns = [kernel_sum.samples.of_columns([axis]) for axis in range(len(sides))]

    def along(axis: int, boxes: slice) -> Array:
        lower, upper, counts, firsts = sides[axis]
        widths = kernel_sum.bandwidth.widths[axis] * scales
        shares = np.zeros((boxes.stop - boxes.start, len(kernel_sum)))
        for rank in range(counts[boxes].max()):
            rows = np.flatnonzero(counts[boxes] > rank)
            picks = firsts[boxes][rows] + rank
            (above_lower,) = columns[axis].offsets_from(lower[picks]) / widths
            (above_upper,) = columns[axis].offsets_from(upper[picks]) / widths
            shares[rows] += cdf(above_lower) - cdf(above_upper)  # the kernel is even
        return shares

    masses = np.empty(len(sides[0].counts))
    for boxes in slices(len(masses), math.ceil(PAIRWISE_ENTRIES / len(kernel_sum))):
        products = along(0, boxes)
        for axis in range(1, len(sides)):
            products *= along(axis, boxes)
        masses[boxes] = (products * kernel_sum.masses).sum(axis=1)
    return masses / kernel_sum.total_mass
