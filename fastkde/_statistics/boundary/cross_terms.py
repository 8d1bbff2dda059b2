"""Near a bound, a sample reaches a point through several images, whose terms add and are squared.

With t_ia for sample i's term at image a,

    sum_i (sum_a t_ia)^2 = sum_i sum_a t_ia^2 + 2 sum_i sum_(a < b) t_ia t_ib.

The first part is a folded kernel sum. This module finds the second.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastkde._engine import Engine, has_image_products, image_products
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
from fastkde._statistics.boundary.folding import by_owner
from fastkde._statistics.boundary.images import enumerated, image_cutoffs, log_greatest_sum
from fastkde._statistics.boundary.search import Found, ImageSearch
from fastkde._statistics.capabilities import factorises
from fastkde._tuning.statistics import (
    FEW_IMAGES,
    IMAGE_NUMBERS_PER_CALL,
    IMAGES_PER_CALL,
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
        xp = job.xp
        search = ImageSearch.of(self.engine, self.domain, job, self._cutoffs(job))
        search.check_count()
        count = search.most_images if search.most_images <= FEW_IMAGES else search.expected_count()
        sums = job.zero_sums()
        for chunk in slices(len(job), math.ceil(IMAGES_PER_CALL / count)):
            others = search.others(xp.arange(chunk.start, chunk.stop))
            if count > FEW_IMAGES:
                others = (self._worth_pairing(each, job, search) for each in others)
            images = _ImageLists.of(search.own, [each for each in others if each.size])
            if images is not None:
                sums[images.owners] = self._summed(images, job[images.owners])
        return sums

    def _summed(self, images: "_ImageLists", job: PointsJob) -> LogSum:
        kernel_sum = self.engine.kernel_sum
        if len(kernel_sum) >= SAMPLES_PER_IMAGE * int(images.counts.max()):
            products = _products_by_engine(self.engine, job)
            if products is not None:
                return _by_pairs_of_images(products, images, job)
        return _by_samples(self.engine, images)

    def _cutoffs(self, job: PointsJob) -> Array:
        kernel_sum = self.engine.kernel_sum
        if not isinstance(kernel_sum.kernel, KernelSpec):
            return job.xp.full(len(job), FUNCTION_CROSS_TERM_CUTOFF)
        return image_cutoffs(kernel_sum, self.domain, job, self._log_negligible(job))

    def _log_negligible(self, job: PointsJob) -> Array:
        """The size of the images beyond the cutoff, and as much again for those within it."""
        log_sizes: Array = job.log_atol - self.log_squares / 2 - math.log(2 * CROSS_TERM_GROWTH)
        return log_sizes

    def _worth_pairing(self, images: Found, job: PointsJob, search: ImageSearch) -> Found:
        """An image's size is the root of its terms' squares. Few in reach are large enough."""
        log_floors = 2 * (self._log_negligible(job) - search.log_counts(images))[images.owners]
        log_floors -= math.log(3)  # the floor itself, and the two errors in a sum beside it
        squares = self.engine.of_squares.solve(PointsJob(images.points, job.rtol, log_floors))
        return images.taken(job.xp.flatnonzero(squares.log() > log_floors))


class _ImageLists(NamedTuple):
    """A run of images for each point that has any. The point itself comes first."""

    points: Coordinates
    owners: Array
    starts: Array
    counts: Array
    cutoffs: Array

    @classmethod
    def of(cls, own: Found, others: list[Found]) -> "_ImageLists | None":
        xp = own.points.xp
        if not others:
            return None
        other_counts = xp.bincount(xp.concatenate([each.owners for each in others]))
        owners = xp.flatnonzero(other_counts)
        found = Found.joined([own.taken(owners), *others])
        # The place breaks ties, so that any sort will do.
        order = xp.argsort(found.owners * found.size + xp.arange(found.size))
        counts = other_counts[owners] + 1
        starts = xp.cumsum(counts) - counts
        return cls(found.points[order], owners, starts, counts, own.cutoffs[owners])

    def pairs(self) -> Iterator[tuple[Array, Coordinates, Coordinates]]:
        """Batches of pairs of one point's images, with that point's rank."""
        xp = namespace(self.owners)
        places = xp.arange(len(self.points))
        ranks = self.starts.searchsorted(places, side="right") - 1
        starts = self.starts[ranks]
        for later, ordinals in enumerated(places - starts, IMAGE_NUMBERS_PER_CALL // self.points.d):
            yield ranks[later], self.points[starts[later] + ordinals], self.points[later]


# For each pair of points, the sum over the samples of the product of their terms at the two. The
# last arguments are `rtol` and each pair's `log_atol`.
_Products = Callable[[Coordinates, Coordinates, float, Array], LogSum]


def _by_pairs_of_images(products: _Products, images: _ImageLists, job: PointsJob) -> LogSum:
    xp = job.xp
    # A pair counts in both orders.
    log_atols = job.log_atol - xp.log((images.counts * (images.counts - 1)).astype(np.float64))
    sums = None
    for ranks, first, second in images.pairs():
        part = by_owner(products(first, second, job.rtol, log_atols[ranks]), ranks, len(job))
        sums = part if sums is None else sums + part
    assert sums is not None
    return sums.times_exp(math.log(2))


def _products_by_engine(engine: Engine, job: PointsJob) -> _Products | None:
    kernel_sum = engine.kernel_sum
    if kernel_sum.kernel.is_gaussian and kernel_sum.local_scales is None:
        return functools.partial(_midway, engine.of_squares, kernel_sum.bandwidth)
    if factorises(kernel_sum.kernel, kernel_sum.samples.d) and kernel_sum.folds is None:
        doubled = engine.cached("doubled", lambda: Engine(_doubled(kernel_sum), engine.settings))
        products = functools.partial(_on_twice_the_axes, doubled)
        if kernel_sum.kernel.is_gaussian:
            return functools.partial(_where_overlapping, products, engine)
        return products
    workspace = engine.workspace_for(job) if has_image_products(kernel_sum) else None
    if workspace is None:
        return None
    return lambda first, second, _rtol, _log_atols: image_products(workspace, first, second)


def _midway(
    of_squares: Engine,
    bandwidth: BandwidthMatrix,
    first: Coordinates,
    second: Coordinates,
    rtol: float,
    log_atols: Array,
) -> LogSum:
    """A fixed Gaussian's product is its square midway, times a factor for the points' distance."""
    xp = first.xp
    points, log_overlaps = _midpoints(first, second, bandwidth)
    log_atols = log_atols - log_overlaps
    near = xp.flatnonzero(log_atols < log_greatest_sum(of_squares.kernel_sum))
    sums = LogSum.zeros(len(first), xp)
    sums[near] = of_squares.solve(PointsJob(points[near], rtol, log_atols[near]))
    return sums.times_exp(log_overlaps)


def _on_twice_the_axes(
    doubled: Engine, first: Coordinates, second: Coordinates, rtol: float, log_atols: Array
) -> LogSum:
    """Where the kernel is a product over the axes, so are two of its terms."""
    return doubled.solve(PointsJob(_side_by_side(first, second), rtol, log_atols))


def _where_overlapping(
    products: _Products,
    engine: Engine,
    first: Coordinates,
    second: Coordinates,
    rtol: float,
    log_atols: Array,
) -> LogSum:
    """At points r widths apart, two terms of a Gaussian multiply to at most exp(-r^2 / 4)."""
    xp = first.xp
    widest = engine.kernel_sum.bandwidth.scaled(engine.kernel_sum.greatest_scale)
    _, log_overlaps = _midpoints(first, second, widest)
    near = xp.flatnonzero(log_atols - log_overlaps < log_greatest_sum(engine.of_squares.kernel_sum))
    sums = LogSum.zeros(len(first), xp)
    sums[near] = products(first[near], second[near], rtol, log_atols[near])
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


def _by_samples(engine: Engine, images: _ImageLists) -> LogSum:
    """In array code. Only samples near an image other than the point itself have cross terms."""
    xp = namespace(images.owners)
    kernel_sum = engine.kernel_sum.to_device(xp)
    columns = kernel_sum.samples.rounded.T.copy()
    spans = xp.array(kernel_sum.spans)
    own = images.points[images.starts]
    order = xp.asarray(engine.spatial_order(own, POINTS_PER_NEIGHBOURHOOD))

    sums = LogSum.zeros(len(own), xp)
    for chunk in slices(len(own), POINTS_PER_NEIGHBOURHOOD):
        ranks = order[chunk]
        counts = images.counts[ranks][:, None]

        # Each point is padded to the same number of images.
        ordinals = xp.arange(int(counts.max()))
        is_real = ordinals < counts
        places = images.starts[ranks][:, None] + xp.where(is_real, ordinals, 0)

        distances = images.cutoffs[ranks].max() * spans
        for axis in kernel_sum.folded_axes:
            distances[axis] = np.inf
        others = images.points[places[is_real & (ordinals > 0)]]
        near = _samples_near(columns, others.rounded, distances)
        if len(near):
            points = images.points[places.ravel()]
            sums[ranks] = _products(kernel_sum[near], points, is_real.ravel(), len(ordinals))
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
