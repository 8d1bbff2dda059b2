"""Walls that reflect and periods that wrap: a point's value is the sum over its images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkde._engine import Engine
from fastkde._margins.statistics import FLAT_WIDTH, LOG_MOST_CROSS_TERMS
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._statistics.boundary.base import SumAt, plain_sums
from fastkde._statistics.boundary.cells import MOST_IMAGES, CellRange, check_count, exact_image
from fastkde._statistics.boundary.cross_terms import cross_terms
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.folding import first_route, folded_sum, own_job
from fastkde._statistics.boundary.masses import BoxMass, FoldedMass, SumMass
from fastkde._statistics.boundary.routes import Router
from fastkde._util.arrays import Array

_MOST_SLICED_KERNELS = 10**8  # samples times images


@dataclass(frozen=True)
class Reflection:
    """The `Boundary` that folds the kernels' mass back into the domain."""

    domain: Domain
    leaves_sum_alone = False

    def summed_bandwidth(
        self, bandwidth: BandwidthMatrix, spec: KernelSpec | FunctionKernel
    ) -> BandwidthMatrix:
        """A wide Gaussian folds to a constant. So does a narrower one, with far fewer images."""
        if not (spec.is_gaussian and bandwidth.diagonal):
            return bandwidth
        flat_widths = np.where(self.domain.closed, FLAT_WIDTH * self.domain.length, np.inf)
        return BandwidthMatrix(np.minimum(bandwidth.scales, flat_widths))

    def density(self, scaled_sum: Part[Engine], job: PointsJob, sum_at: SumAt) -> LogSum:
        job = job.for_part(scaled_sum.log_factor)
        sums = folded_sum(scaled_sum.solver, self.domain, job, sum_at)
        return sums.times_exp(scaled_sum.log_factor)

    def first_job(self, engine: Engine, job: PointsJob) -> tuple[Engine, PointsJob]:
        if not len(job):
            return engine, job
        engine, domain = first_route(engine, self.domain, job, plain_sums)
        return engine, job if domain is None else own_job(job)

    def sum_of_squares(self, scaled_sum: Part[Engine], job: PointsJob) -> LogSum:
        """A sample's terms at a point's images add before they are squared."""
        if not len(job):
            return job.zero_sums()
        log_factor = 2 * scaled_sum.log_factor
        job = job.for_part(log_factor)
        engine, domain = Router(job, in_pairs=True).quickest(scaled_sum.solver, self.domain)
        sums = folded_sum(engine.of_squares, domain, job, plain_sums)
        log_squares = sums.log()
        reached = job.xp.flatnonzero(log_squares > job.log_atol - LOG_MOST_CROSS_TERMS)
        if domain is not None and len(reached):
            sums = sums.copy()
            sums[reached] += cross_terms(engine, domain, job[reached], log_squares[reached])
        return sums.times_exp(log_factor)

    def box_mass(self, sum_mass: SumMass) -> BoxMass:
        return FoldedMass.of(sum_mass, self.domain)

    def into_support(self, draws: Array) -> Array:
        return self.domain.folded(draws)

    def extent(self, box: Array) -> Array:
        domain = self.domain
        # A conditional's kernels can lie beyond a wall, and then show only as mirror images.
        lower = np.fmin(box[:, 0], 2 * domain.upper - box[:, 1])
        upper = np.fmax(box[:, 1], 2 * domain.lower - box[:, 0])
        least, greatest = domain.inner_ends
        lower = np.where(domain.closed, least, np.maximum(lower, least))
        upper = np.where(domain.closed, greatest, np.minimum(upper, greatest))
        return np.column_stack([lower, upper])

    def slice_positions(
        self, kernel_sum: KernelSum[Any], axes: list[int], point: Coordinates
    ) -> Coordinates:
        """Every image of the point at which a kernel's slice could matter."""
        domain = self.domain.of_axes(axes)
        if domain is None:
            return point
        margins = domain.length + kernel_sum.kernel.negligible_radius * kernel_sum.spans[axes]
        corners = Coordinates(np.array([domain.lower, domain.upper]), domain.residuals)
        cell_range = CellRange.around(domain, corners, margins)
        # Each image becomes a copy of every sample, so with many samples it counts for more.
        weight = max(len(kernel_sum) * MOST_IMAGES / _MOST_SLICED_KERNELS, 1)
        check_count(cell_range.total * weight)
        cells = cell_range.cells()
        wrapped = domain.wrapped(point, negligible=np.zeros(len(axes)))
        copies = wrapped[np.zeros(cells.shape[1], int)]
        images = exact_image(domain, copies, cells)
        return images[np.flatnonzero(_can_matter(kernel_sum, axes, wrapped, images))]


def _can_matter(
    kernel_sum: KernelSum[Any], axes: list[int], point: Coordinates, images: Coordinates
) -> Array:
    """Marks all but the images that every kernel finds negligible beside the point itself.

    A correlated kernel's slice at a far wall's image would lie as far away on the other axes.
    """
    corners = kernel_sum.samples.exact_extremes.of_columns(axes)
    farthest = np.abs(corners.offsets_from(point)).max(axis=(1, 2))
    whitening = kernel_sum.bandwidth.block(axes).whitening
    own_distance = (np.abs(whitening) @ farthest).sum()  # at most, in bandwidths, in any norm
    radius = own_distance / kernel_sum.greatest_scale + kernel_sum.kernel.negligible_radius
    to_least, to_greatest = np.moveaxis(corners.offsets_from(images), -1, 0)
    gaps = np.maximum(to_least, -to_greatest)
    return (gaps <= radius * kernel_sum.spans[axes, None]).all(axis=0)
