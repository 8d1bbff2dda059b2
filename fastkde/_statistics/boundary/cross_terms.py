"""Near a bound, a sample reaches a point through several images, whose terms add and are squared.

With t_ia for sample i's term at image a,

    sum_i (sum_a t_ia)^2 = sum_i sum_a t_ia^2 + 2 sum_i sum_(a < b) t_ia t_ib.

The first part is a folded kernel sum. This module finds the second.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._engine import Engine
from fastkde._inputs.parsing import TIGHTEST_RTOL
from fastkde._margins.statistics import (
    CROSS_TERM_GROWTH,
    FUNCTION_CROSS_TERM_CUTOFF,
    NEIGHBOURHOOD_ROUNDING,
    NEIGHBOURHOOD_WIDENING,
)
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part, sum_parts
from fastkde._model.reference import pair_terms, sum_in_blocks
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.images import Images, image_cutoffs
from fastkde._statistics.capabilities import factorises
from fastkde._tuning.statistics import (
    IMAGE_PAIRS_PER_CALL,
    POINTS_PER_NEIGHBOURHOOD,
    SAMPLES_PER_IMAGE,
)
from fastkde._util.arrays import Array, namespace, slices


def cross_terms(engine: Engine, domain: Domain, job: PointsJob, log_squares: Array) -> LogSum:
    """Within the job's `rtol` of the first part, whose logarithm is given."""
    parts = []
    for group in engine.width_groups:
        log_factor = 2 * group.log_factor
        parts.append(Part(_CrossTerms(group.solver, domain, log_squares - log_factor), log_factor))
    log_atol = log_squares + math.log(max(job.rtol, TIGHTEST_RTOL))
    return sum_parts(parts, len(parts), job.with_atol(log_atol))


@dataclass(frozen=True)
class _CrossTerms:
    """Those of one group of widths."""

    engine: Engine
    domain: Domain
    log_squares: Array  # over all the groups, in this one's units

    def solve(self, job: PointsJob) -> LogSum:
        kernel_sum = self.engine.kernel_sum
        cutoffs = self._cutoffs(job)
        images = Images.near(self.domain, kernel_sum, job, cutoffs)
        owners = job.xp.flatnonzero(images.counts > 1)
        sums = job.zero_sums()
        if not len(owners):
            return sums
        has_many_samples = len(kernel_sum) >= SAMPLES_PER_IMAGE * int(images.counts.max())
        if has_many_samples and factorises(kernel_sum.kernel, kernel_sum.samples.d):
            sums[owners] = _by_pairs_of_images(self.engine, images, owners, job)
        else:
            sums[owners] = _by_samples(self.engine, images, owners, cutoffs)
        return sums

    def _cutoffs(self, job: PointsJob) -> Array:
        kernel_sum = self.engine.kernel_sum
        if not isinstance(kernel_sum.kernel, KernelSpec):
            return job.xp.full(len(job), FUNCTION_CROSS_TERM_CUTOFF)
        log_negligible = job.log_atol - self.log_squares / 2 - math.log(CROSS_TERM_GROWTH)
        return image_cutoffs(kernel_sum, self.domain, job, log_negligible)


def _by_pairs_of_images(engine: Engine, images: Images, owners: Array, job: PointsJob) -> LogSum:
    """One kernel sum for each pair of images.

    A sample's terms at two points multiply to one term of a kernel with twice the axes. For a
    fixed Gaussian that is its square midway between them, times a factor for their distance.
    """
    xp = job.xp
    kernel_sum = engine.kernel_sum
    is_midway = kernel_sum.kernel.is_gaussian and kernel_sum.local_scales is None
    paired = engine.of_squares if is_midway else Engine(_doubled(kernel_sum), engine.settings)
    earlier, later = map(xp.asarray, np.triu_indices(int(images.counts.max()), 1))
    log_atols = xp.asarray(job.log_atol) - math.log(len(earlier))

    sums = LogSum.zeros(len(owners), xp)
    for chunk in slices(len(owners), max(IMAGE_PAIRS_PER_CALL // len(earlier), 1)):
        ranks, pairs = xp.nonzero(later < images.counts[owners[chunk]][:, None])
        pair_owners = owners[chunk][ranks]
        first = images.at(pair_owners, images.cells(pair_owners, earlier[pairs]))
        second = images.at(pair_owners, images.cells(pair_owners, later[pairs]))
        log_factors = xp.full(len(pair_owners), math.log(2))  # a pair counts in both orders
        if is_midway:
            points, log_overlaps = _midpoints(first, second, kernel_sum.bandwidth)
            log_factors += log_overlaps
        else:
            points = _side_by_side(first, second)
        products = paired.solve(PointsJob(points, job.rtol, log_atols[pair_owners] - log_factors))
        _, sums[chunk] = products.times_exp(log_factors).grouped(pair_owners)
    return sums


def _midpoints(
    first: Coordinates, second: Coordinates, bandwidth: BandwidthMatrix
) -> tuple[Coordinates, Array]:
    """With -r^2 / 4, for each pair that is r bandwidths apart."""
    xp = namespace(first.value)
    steps = second.paired_offsets_from(first)
    half_steps = (xp.asarray(bandwidth.whitening) @ steps) / 2
    log_overlaps = -xp.square(half_steps).sum(axis=0)
    if first.residual is None:
        return Coordinates((first.value + second.value) / 2), log_overlaps
    return first.shifted(steps.T / 2), log_overlaps


def _side_by_side(first: Coordinates, second: Coordinates) -> Coordinates:
    """Both have residuals, or neither."""
    xp = namespace(first.value)
    values = xp.hstack([first.value, second.value])
    if first.residual is None:
        return Coordinates(values)
    return Coordinates(values, xp.hstack([first.residual, second.residual]))


def _doubled(kernel_sum: KernelSum[KernelSpec]) -> KernelSum[KernelSpec]:
    """The sum over 2d axes whose term at (x, y) is the product of these terms at x and at y."""
    kernel = kernel_sum.kernel
    core = kernel_sum.bandwidth.core
    bandwidth = BandwidthMatrix(
        scales=np.tile(kernel_sum.bandwidth.scales, 2),
        core=None if core is None else np.kron(np.eye(2), core),
        symmetric=kernel.product,
    )
    axes = list(range(kernel_sum.samples.d))
    return replace(
        kernel_sum.squared(),
        samples=kernel_sum.samples.of_columns(axes + axes),
        bandwidth=bandwidth,
        kernel=replace(kernel, product=not kernel.is_gaussian),
    )


def _by_samples(engine: Engine, images: Images, owners: Array, cutoffs: Array) -> LogSum:
    """In array code. Only samples near an image other than the point itself have cross terms."""
    xp = namespace(owners)
    kernel_sum = engine.kernel_sum.to_device(xp)
    columns = kernel_sum.samples.rounded.T.copy()
    spans = xp.asarray(kernel_sum.spans)
    order = xp.asarray(engine.spatial_order(images.points[owners], POINTS_PER_NEIGHBOURHOOD))

    sums = LogSum.zeros(len(owners), xp)
    for chunk in slices(len(owners), POINTS_PER_NEIGHBOURHOOD):
        ranks = order[chunk]
        neighbours = owners[ranks]
        counts = images.counts[neighbours]

        # Each point is padded to the same number of images.
        run_length = int(counts.max())
        image_owners = neighbours.repeat(run_length)
        ordinals = xp.tile(xp.arange(run_length), len(neighbours))
        is_real = ordinals < counts.repeat(run_length)
        cells = images.cells(image_owners, ordinals)
        points = images.at(image_owners, cells)

        others = points.rounded[is_real & cells.any(axis=0)]
        near = _samples_near(columns, others, cutoffs[neighbours].max() * spans)
        if len(near):
            sums[ranks] = _products(kernel_sum[near], points, is_real, run_length)
    return sums


def _samples_near(columns: Array, points: Array, distances: Array) -> Array:
    """The indices of the (d, n) samples within (d,) distances of the box around (m, d) points."""
    xp = namespace(columns)
    rounding = NEIGHBOURHOOD_ROUNDING * xp.abs(points).max(axis=0)
    margins = NEIGHBOURHOOD_WIDENING * distances + rounding
    lower = points.min(axis=0) - margins
    upper = points.max(axis=0) + margins
    is_within = (columns >= lower[:, None]) & (columns <= upper[:, None])
    return xp.flatnonzero(is_within.all(axis=0))


def _products(
    kernel_sum: KernelSum[Any], images: Coordinates, is_real: Array, run_length: int
) -> LogSum:
    """The cross terms, for each run of one point's images, as (sum_a t_a)^2 - sum_a t_a^2."""
    xp = namespace(is_real)
    log_factors = xp.where(is_real, 0.0, -np.inf)

    def block(runs: slice, span: slice) -> LogSum:
        chunk = slice(runs.start * run_length, runs.stop * run_length)
        terms = pair_terms(kernel_sum, PointsJob(images[chunk], rtol=0.0), span)
        terms = terms.times_exp(log_factors[chunk])
        terms = terms.reshape(-1, run_length, span.stop - span.start).on_row_scales()
        products = xp.square(terms.total.sum(axis=1)) - xp.square(terms.total).sum(axis=1)
        return LogSum(2 * terms.scale[:, 0], products).merged(axis=1)

    sums = LogSum.zeros(len(images) // run_length, xp)
    return sum_in_blocks(block, sums, len(kernel_sum), run_length * images.d, progress=False)
