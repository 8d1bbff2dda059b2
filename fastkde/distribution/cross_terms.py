"""Near a bound, one sample reaches a point through several images, and their terms add before they are squared."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastkde.arrays import Array, namespace, slices
from fastkde.backends.cpu import NumbaBackend
from fastkde.backends.reference import pair_terms
from fastkde.bandwidth import Bandwidth
from fastkde.distribution.domain import Domain
from fastkde.distribution.images import Images, radii
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.blocks import sum_in_blocks
from fastkde.summation.engine import Engine
from fastkde.summation.ordering import spatial_order
from fastkde.summation.workspace import Workspace

_SAMPLES_PER_IMAGE = 8  # with fewer, a term for each sample and image is cheaper than a sum for each pair of images
_NEIGHBOURS = 64  # points that share a list of the samples near them


def cross_terms(engine: Engine, domain: Domain, query: Query, log_squares: Array) -> LogSum:
    """What sum_i (sum of term i over the images)^2 has beyond the sum of the terms' squares, whose log is given."""
    xp, rtol = namespace(log_squares), max(query.rtol, 1e-13) / len(engine.strata)
    sums = query.no_sums()
    for part, log_weight, _ in engine.strata:
        mixture, least = part.mixture, log_squares - 2 * log_weight
        shape, reach = mixture.shape, xp.full(len(query), 40.0)
        if isinstance(shape, Shape):
            reach = radii(mixture, domain, query, least / 2 + math.log(rtol / 4))
        images = Images.near(domain, mixture, query, reach)
        if not len(owners := xp.flatnonzero(images.counts > 1)):
            continue
        separable = isinstance(shape, Shape) and (shape.normal or shape.product or mixture.rows.d == 1)
        if separable and len(mixture) >= _SAMPLES_PER_IMAGE * int(images.counts.max()):
            found = _by_pairs_of_images(part, images, owners, query.rtol, least + math.log(rtol))
        else:
            found = _by_samples(mixture.moved(xp), images, owners, reach)
        sums[owners] += found.times_exp(2 * log_weight)
    return sums


def _by_pairs_of_images(engine: Engine, images: Images, owners: Array, rtol: float, log_atols: Array) -> LogSum:
    """A sample's terms at two points multiply to one term of a kernel with twice the axes.

    For a fixed Gaussian that is its square midway, times a factor for the points' distance.
    """
    mixture, xp, parts = engine.mixture, namespace(owners), []
    midway = mixture.shape.normal and mixture.factors is None
    paired = Engine(mixture.squared() if midway else _doubled(mixture), engine.settings)
    first, second = (xp.asarray(ordinals) for ordinals in np.triu_indices(int(images.counts.max()), 1))
    for chunk in slices(len(owners), max(2**22 // len(first), 1)):
        which, pair = xp.nonzero(second < images.counts[owners[chunk]][:, None])
        which = owners[chunk][which]
        a, b = (images.at(which, images.cells(which, ordinals[pair])) for ordinals in (first, second))
        log_factors = xp.full(len(which), math.log(2))
        if midway:
            steps = b.paired_offsets_from(a)
            log_factors -= sum(xp.square(xp.asarray(mixture.bandwidth.whitening) @ steps)) / 4
            points = a.shifted(steps.T / 2) if images.delicate else Rows((a.high + b.high) / 2)
        else:
            points = Rows(xp.hstack([a.high, b.high]), xp.hstack([a.low, b.low]) if images.delicate else None)
        sums = paired.run(Query(points, rtol, log_atols[which] - math.log(len(first)) - log_factors))
        parts.append(sums.times_exp(log_factors).grouped(which)[1])
    return LogSum(xp.concatenate([part.scale for part in parts]), xp.concatenate([part.total for part in parts]))


def _doubled(mixture: Mixture[Shape]) -> Mixture[Shape]:
    shape, scales, core = mixture.shape, mixture.bandwidth.scales, mixture.bandwidth.core
    bandwidth = Bandwidth(np.tile(scales, 2), None if core is None else np.kron(np.eye(2), core), shape.product)
    rows = mixture.rows.of_columns([*range(mixture.rows.d)] * 2)
    return replace(mixture.squared(), rows=rows, bandwidth=bandwidth, shape=replace(shape, product=not shape.normal))


def _by_samples(mixture: Mixture[Any], images: Images, owners: Array, reach: Array) -> LogSum:
    """In array code. Only samples near an image other than the point itself have cross terms."""
    xp, columns = namespace(owners), mixture.rows.rounded.T.copy()
    sums, host = LogSum.zeros(len(owners), xp), Workspace(mixture, NumbaBackend(1), progress=False)
    order = xp.asarray(spatial_order(host, host.mixture.whitened(images.points[owners].moved(np)), _NEIGHBOURS))
    for group in (order[chunk] for chunk in slices(len(owners), _NEIGHBOURS)):
        counts = images.counts[owners[group]]
        most = int(counts.max())
        which, ordinals = owners[group].repeat(most), xp.tile(xp.arange(most), len(group))
        cells, present = images.cells(which, ordinals), ordinals < counts.repeat(most)
        points = images.at(which, cells)
        others = points.rounded[present & cells.any(axis=0)]
        margins = 1.001 * reach[which].max() * xp.asarray(mixture.spans) + 1e-15 * xp.abs(others).max(axis=0)
        low, high = (others.min(axis=0) - margins)[:, None], (others.max(axis=0) + margins)[:, None]
        if len(near := xp.flatnonzero(((columns >= low) & (columns <= high)).all(axis=0))):
            sums[group] = _products(mixture[near], points, xp.where(present, 0.0, -np.inf), most)
    return sums


def _products(mixture: Mixture[Any], points: Rows, log_factors: Array, each: int) -> LogSum:
    """For every run of `each` points, the sum over the samples and over ordered pairs of points of their two terms."""
    xp = namespace(log_factors)

    def block(chunk: slice, span: slice) -> LogSum:
        rows = slice(chunk.start * each, chunk.stop * each)
        terms = pair_terms(mixture, Query(points[rows], 0.0), span).times_exp(log_factors[rows])
        terms = terms.reshape(-1, each, span.stop - span.start).on_row_scales()
        products = xp.square(terms.total.sum(axis=1)) - xp.square(terms.total).sum(axis=1)
        return LogSum(2 * terms.scale[:, 0], products).merged(axis=1)

    return sum_in_blocks(block, LogSum.zeros(len(points) // each, xp), len(mixture), each * points.d, progress=False)
