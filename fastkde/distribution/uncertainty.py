"""The standard error of the density, and a check of its numerical error."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastkde.arrays import Array, namespace, slices, spread_indices
from fastkde.backends.cpu import NumbaBackend
from fastkde.backends.reference import pair_terms
from fastkde.distribution.estimate import Estimate, Summation
from fastkde.distribution.images import Images, radii
from fastkde.kernels import CustomShape, Kernel, Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.blocks import sum_in_blocks
from fastkde.summation.engine import Engine, Settings
from fastkde.summation.ordering import spatial_order
from fastkde.summation.workspace import Workspace

_MOST_PAIRED_IMAGES = 64
_NEIGHBOURS = 64  # points that share a list of the samples near them
_VERIFIED_PAIRS = 2 * 10**7


def standard_error(estimate: Estimate, points: Rows) -> Array:
    """sqrt(sum s_i^2 (K_i - f)^2 / (1 - sum s_i^2)), for shares s_i and each sample's folded kernel K_i."""
    xp, concentration = namespace(points.high), float((estimate.shares**2).sum())
    if concentration >= 1:
        raise ValueError("data: stderr needs at least two samples with non-zero weight.")
    query = Query(points, estimate.rtol / 4)  # the three sums partly cancel
    density = estimate.evaluate(query)
    cross = density if estimate.weights is None else replace(estimate, weights=estimate.shares**2).evaluate(query)
    squares = _sum_of_squares(estimate, query)
    # All three are taken relative to the sum of squares, which is the largest.
    half = xp.where(squares.total > 0, squares.log(), 0.0) / 2 - math.log(concentration) / 2
    f, g = density.times_exp(-half).value(), cross.times_exp(-half).value()
    spread = xp.maximum((squares.total > 0) - 2 * f * g + f * f, 0.0) * concentration / (1 - concentration)
    return LogSum(half, xp.sqrt(spread)).value()


def _sum_of_squares(estimate: Estimate, query: Query) -> LogSum:
    """sum s_i^2 K_i^2."""
    engine, log_factor = estimate.summation()
    mixture, xp = engine.mixture, namespace(query.points.high)
    shape, narrowing = mixture.shape.squared()
    log_weights = None if mixture.log_weights is None else 2 * mixture.log_weights
    squared = replace(mixture, shape=shape, bandwidth=mixture.bandwidth.scaled(narrowing), log_weights=log_weights)
    summation = Summation.of(squared, 2 * log_factor, estimate.settings)
    sums = estimate.evaluate(query, summation).copy()
    if estimate.domain is None:
        return sums
    # Near a bound, one sample reaches a point through several images, and their terms add before squaring.
    index = xp.flatnonzero(sums.total > 0)
    near = replace(query, points=estimate.domain.wrapped(query.points[index]))
    if len(index):
        log_negligible = sums[index].log() / 2 - log_factor + math.log(max(query.rtol, 1e-13) / 4)
        known = isinstance(mixture.shape, Shape)
        reach = radii(mixture, estimate.domain, near, log_negligible) if known else xp.full(len(index), 40.0)
        images = Images.near(estimate.domain, mixture, near, reach)
        several = xp.flatnonzero(images.counts > 1)
        plain = mixture.shape.normal and mixture.factors is None
        if plain and len(several) and images.counts.max() <= _MOST_PAIRED_IMAGES and not images.delicate:
            added = _gaussian_squares(
                summation.engine, images, several, query.rtol, sums[index].log() - summation.log_factor
            )
            sums[index[several]] = added.times_exp(summation.log_factor)
        elif len(several):
            sums[index[several]] += _cross_terms(mixture.moved(xp), images, several, reach).times_exp(2 * log_factor)
    return sums


def _gaussian_squares(engine: Engine, images: Images, owners: Array, rtol: float, log_least: Array) -> LogSum:
    """The product of a Gaussian's terms at two points is its square midway, times a factor for their distance."""
    xp, most, parts = namespace(owners), int(images.counts.max()), []
    first, second = (xp.asarray(ordinals) for ordinals in np.triu_indices(most))
    whitening = xp.asarray(engine.mixture.bandwidth.whitening)
    for chunk in slices(len(owners), 2**22 // len(first)):
        which, pair = xp.nonzero(second < images.counts[owners[chunk]][:, None])
        which = owners[chunk][which]
        a, b = (images.at(which, images.cells(which, ordinals[pair])).high for ordinals in (first, second))
        log_factors = math.log(2) * (first[pair] < second[pair]) - sum(xp.square(whitening @ (a - b).T)) / 8
        log_atol = log_least[which] + math.log((rtol or 1e-13) / len(first)) - log_factors
        parts.append(engine.run(Query(Rows((a + b) / 2), rtol, log_atol)).times_exp(log_factors).grouped(which)[1])
    return LogSum(xp.concatenate([part.scale for part in parts]), xp.concatenate([part.total for part in parts]))


def _cross_terms(mixture: Mixture[Any], images: Images, owners: Array, reach: Array) -> LogSum:
    """What (sum K)^2 over a point's images has beyond sum K^2. Only samples near another image have any."""
    xp, sums, columns = namespace(owners), LogSum.zeros(len(owners), namespace(owners)), mixture.rows.rounded.T.copy()
    workspace = Workspace(mixture.moved(np), NumbaBackend(1), progress=False)
    order = xp.asarray(
        spatial_order(workspace, workspace.mixture.whitened(images.points[owners].moved(np)), _NEIGHBOURS)
    )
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


def largest_error(estimate: Estimate, points: Rows) -> float:
    """See `KDE.verify`."""
    xp, values = namespace(points.high), estimate.pdf(points)
    usable = xp.flatnonzero(~xp.isnan(values))
    count = min(max(_VERIFIED_PAIRS // len(estimate.rows), 8), 256)
    lowest = usable[xp.where(values[usable] == 0, np.inf, xp.abs(values[usable])).argsort()[: count // 4]]
    chosen = xp.concatenate([usable[xp.asarray(spread_indices(len(usable), count - len(lowest)))], lowest])
    reference = replace(estimate, settings=Settings("numpy"), rtol=0.0, atol=0.0)
    exact = sizes = reference.pdf(points[chosen])
    if isinstance(estimate.shape, CustomShape) or estimate.shape.order > 1:
        sizes = replace(reference, kernel=Kernel(lambda u: abs(estimate.kernel(u)))).pdf(points[chosen])
    errors = xp.where(values[chosen] == exact, 0.0, xp.abs(values[chosen] - exact) - estimate.atol)
    return float(max((errors / xp.maximum(sizes, np.finfo(np.float64).tiny)).max(), 0)) if len(chosen) else 0.0
