"""Near a bound, one sample reaches a point through several images, and their terms add before they are squared."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastkde._engine import Engine
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.reference import pair_terms, sum_in_blocks
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.images import Images, radii
from fastkde._util.arrays import Array, namespace, slices

_SAMPLES_PER_IMAGE = (
    8  # with fewer, a term for each sample and image is cheaper than a sum for each pair of images
)
_NEIGHBOURS = 64  # points that share a list of the samples near them


def cross_terms(engine: Engine, domain: Domain, job: PointsJob, log_squares: Array) -> LogSum:
    """What sum_i (sum of term i over the images)^2 has beyond the sum of the terms' squares, whose log is given."""
    xp, rtol = namespace(log_squares), max(job.rtol, 1e-13) / len(engine.width_groups)
    sums = job.zero_sums()
    for group in engine.width_groups:
        part = group.solver
        log_weight = group.log_factor
        kernel_sum, least = part.kernel_sum, log_squares - 2 * log_weight
        shape, reach = kernel_sum.kernel, xp.full(len(job), 40.0)
        if isinstance(shape, KernelSpec):
            reach = radii(kernel_sum, domain, job, least / 2 + math.log(rtol / 4))
        images = Images.near(domain, kernel_sum, job, reach)
        if not len(owners := xp.flatnonzero(images.counts > 1)):
            continue
        separable = isinstance(shape, KernelSpec) and (
            shape.is_gaussian or shape.product or kernel_sum.samples.d == 1
        )
        if separable and len(kernel_sum) >= _SAMPLES_PER_IMAGE * int(images.counts.max()):
            found = _by_pairs_of_images(part, images, owners, job.rtol, least + math.log(rtol))
        else:
            found = _by_samples(part, images, owners, reach)
        sums[owners] += found.times_exp(2 * log_weight)
    return sums


def _by_pairs_of_images(
    engine: Engine, images: Images, owners: Array, rtol: float, log_atols: Array
) -> LogSum:
    """A sample's terms at two points multiply to one term of a kernel with twice the axes.

    For a fixed Gaussian that is its square midway, times a factor for the points' distance.
    """
    kernel_sum, xp, parts = engine.kernel_sum, namespace(owners), []
    midway = kernel_sum.kernel.is_gaussian and kernel_sum.local_scales is None
    paired = Engine(kernel_sum.squared() if midway else _doubled(kernel_sum), engine.settings)
    first, second = (
        xp.asarray(ordinals) for ordinals in np.triu_indices(int(images.counts.max()), 1)
    )
    for chunk in slices(len(owners), max(2**22 // len(first), 1)):
        which, pair = xp.nonzero(second < images.counts[owners[chunk]][:, None])
        which = owners[chunk][which]
        a, b = (
            images.at(which, images.cells(which, ordinals[pair])) for ordinals in (first, second)
        )
        log_factors = xp.full(len(which), math.log(2))
        if midway:
            steps = b.paired_offsets_from(a)
            log_factors -= sum(xp.square(xp.asarray(kernel_sum.bandwidth.whitening) @ steps)) / 4
            points = (
                a.shifted(steps.T / 2) if images.delicate else Coordinates((a.value + b.value) / 2)
            )
        else:
            points = Coordinates(
                xp.hstack([a.value, b.value]),
                xp.hstack([a.residual, b.residual]) if images.delicate else None,
            )
        sums = paired.solve(
            PointsJob(points, rtol, log_atols[which] - math.log(len(first)) - log_factors)
        )
        parts.append(sums.times_exp(log_factors).grouped(which)[1])
    return LogSum(
        xp.concatenate([part.scale for part in parts]),
        xp.concatenate([part.total for part in parts]),
    )


def _doubled(kernel_sum: KernelSum[KernelSpec]) -> KernelSum[KernelSpec]:
    shape, scales, core = kernel_sum.kernel, kernel_sum.bandwidth.scales, kernel_sum.bandwidth.core
    bandwidth = BandwidthMatrix(
        np.tile(scales, 2), None if core is None else np.kron(np.eye(2), core), shape.product
    )
    rows = kernel_sum.samples.of_columns([*range(kernel_sum.samples.d)] * 2)
    return replace(
        kernel_sum.squared(),
        samples=rows,
        bandwidth=bandwidth,
        kernel=replace(shape, product=not shape.is_gaussian),
    )


def _by_samples(engine: Engine, images: Images, owners: Array, reach: Array) -> LogSum:
    """In array code. Only samples near an image other than the point itself have cross terms."""
    xp = namespace(owners)
    kernel_sum = engine.kernel_sum.to_device(xp)
    columns = kernel_sum.samples.rounded.T.copy()
    sums = LogSum.zeros(len(owners), xp)
    order = xp.asarray(engine.spatial_order(images.points[owners], _NEIGHBOURS))
    for group in (order[chunk] for chunk in slices(len(owners), _NEIGHBOURS)):
        counts = images.counts[owners[group]]
        most = int(counts.max())
        which, ordinals = owners[group].repeat(most), xp.tile(xp.arange(most), len(group))
        cells, present = images.cells(which, ordinals), ordinals < counts.repeat(most)
        points = images.at(which, cells)
        others = points.rounded[present & cells.any(axis=0)]
        margins = 1.001 * reach[which].max() * xp.asarray(kernel_sum.spans) + 1e-15 * xp.abs(
            others
        ).max(axis=0)
        low, high = (others.min(axis=0) - margins)[:, None], (others.max(axis=0) + margins)[:, None]
        if len(near := xp.flatnonzero(((columns >= low) & (columns <= high)).all(axis=0))):
            sums[group] = _products(kernel_sum[near], points, xp.where(present, 0.0, -np.inf), most)
    return sums


def _products(
    kernel_sum: KernelSum[Any], points: Coordinates, log_factors: Array, each: int
) -> LogSum:
    """For every run of `each` points, the sum over the samples and over ordered pairs of points of their two terms."""
    xp = namespace(log_factors)

    def block(chunk: slice, span: slice) -> LogSum:
        rows = slice(chunk.start * each, chunk.stop * each)
        terms = pair_terms(kernel_sum, PointsJob(points[rows], 0.0), span).times_exp(
            log_factors[rows]
        )
        terms = terms.reshape(-1, each, span.stop - span.start).on_row_scales()
        products = xp.square(terms.total.sum(axis=1)) - xp.square(terms.total).sum(axis=1)
        return LogSum(2 * terms.scale[:, 0], products).merged(axis=1)

    return sum_in_blocks(
        block,
        LogSum.zeros(len(points) // each, xp),
        len(kernel_sum),
        each * points.d,
        progress=False,
    )
