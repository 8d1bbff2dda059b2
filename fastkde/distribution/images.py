"""Folds a sum into a domain: the value at a point is the sum over all its images that can matter."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastkde.arrays import Array, namespace, slices
from fastkde.caching import cached_property
from fastkde.derivatives import ceiling
from fastkde.distribution.domain import Domain
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.engine import Engine
from fastkde.summation.rounding import EXACT_RTOL, harmless_slip

MOST_IMAGES = 10**7  # of one point
_IMAGES_PER_CALL = 2**21
_IMAGE_ROUNDING = 2 * float(np.finfo(np.float64).eps)  # of `Domain.rounded_image`, relative to the bounds
_SHARE = 0.05  # of the tolerance for the images left out, and as much again for error in the others

# Sums at some points. Its last argument is -1 along each axis on which a point is a mirror image, else 1.
Evaluate = Callable[[Engine, Query, Array | None], LogSum]


@dataclass(frozen=True)
class Images:
    """For each point, a box of cells: `first` and `sizes` are (d, m)."""

    domain: Domain
    points: Rows
    first: Array
    sizes: Array
    delicate: bool  # whether rounding an image's coordinates would show

    @classmethod
    def near(cls, domain: Domain, mixture: Mixture[Any], query: Query, radii: Array) -> Self:
        """The images within `radii` bandwidths, one for each point, of the box around the samples."""
        xp = namespace(radii)
        points = query.points
        first = xp.zeros((points.d, len(points)), np.int64)
        sizes = xp.ones((points.d, len(points)), np.int64)
        counts = 1.0
        for axis in domain.bounded:
            above_low, below_high = domain.clearances(mixture.rows.exact_extremes, axis)
            margins = radii * float(mixture.spans[axis])
            below = _count_beyond(domain, points, axis, -1, margins - float(above_low[0]))
            above = _count_beyond(domain, points, axis, 1, margins - float(below_high[1]))
            first[axis] = -below
            sizes[axis] = below + above + 1
            counts = counts * (below + above + 1.0)
        check_count(float(xp.max(counts)))
        return cls(domain, points, first, sizes, _is_delicate(domain, mixture, query))

    @cached_property
    def counts(self) -> Array:
        return self.sizes.prod(axis=0)

    def cells(self, owners: Array, ordinals: Array) -> Array:
        """(d, len(owners)): the cell of each owner's image with that ordinal."""
        cells = self.first.take(owners, axis=1)
        for axis in self.domain.bounded:
            ordinals, steps = namespace(cells).divmod(ordinals, self.sizes[axis].take(owners))
            cells[axis] += steps
        return cells

    def at(self, owners: Array, cells: Array) -> Rows:
        points = self.points[owners]
        if self.delicate:
            return self.domain.image(points, cells)
        for axis in self.domain.bounded:
            points.high[:, axis] = self.domain.rounded_image(axis, points.high[:, axis], cells[axis])
        return points

    def others(self) -> Iterator[tuple[Array, Array]]:
        """Batches of (owners, cells) for every image but the points themselves."""
        xp, own = namespace(self.first), 0
        for axis in reversed(self.domain.bounded):
            own = own * self.sizes[axis] - self.first[axis]
        counts = self.counts - 1
        ends = xp.cumsum(counts)
        for batch in slices(int(ends[-1]), _IMAGES_PER_CALL):
            numbers = xp.arange(batch.start, batch.stop)
            owners = ends.searchsorted(numbers, side="right")
            ordinals = numbers - (ends - counts).take(owners)
            yield owners, self.cells(owners, ordinals + (ordinals >= xp.take(own, owners)))


def _count_beyond(domain: Domain, points: Rows, axis: int, side: int, reach: Array) -> Array:
    """How many of each point's images lie within `reach` beyond the lower (side -1) or the upper (side 1) bound."""
    counts = domain.cells_within(axis, reach)
    check_count(float(counts.max()))
    counts = counts.astype(np.int64)
    if not counts.any():
        return counts
    last_is_too_far = (counts > 0) & (domain.overshoots(points, axis, side * counts) > reach)
    return namespace(counts).where(last_is_too_far, counts - 1, counts)


def _is_delicate(domain: Domain, mixture: Mixture[Any], query: Query) -> bool:
    if query.points.low is not None:
        return True
    bandwidth = mixture.bandwidth
    slip = _IMAGE_ROUNDING * float((domain.magnitudes / bandwidth.widths).max())
    return slip * bandwidth.conditioning / mixture.least_factor > harmless_slip(query.rtol)


def cells_between(first: Array, last: Array) -> Array:
    """(d, count): every cell from `first` to `last`, on the host."""
    return np.indices((last - first + 1).astype(int)).reshape(len(first), -1) + first.astype(int)[:, None]


def check_count(images: float) -> None:
    if images > MOST_IMAGES:
        raise ValueError(
            f"bandwidth: the kernel is so much wider than the bounds that a point has {images:.1g} images, and "
            f"the limit is {MOST_IMAGES:.0g}. Use a narrower bandwidth."
        )


def radii(mixture: Mixture[Shape], domain: Domain, query: Query, log_negligible: Array) -> Array:
    """How far from the samples, in bandwidths, images can together still add more than `exp(log_negligible)`."""
    xp, profile = namespace(log_negligible), mixture.shape.profile
    if profile.compact:
        return xp.ones(len(query))
    height, rate = ceiling(mixture.shape, query.points.d, query.orders)
    crowding = np.log(3 + 100 * mixture.spans / np.where(domain.closed, domain.length, np.inf))[domain.bounded].sum()
    v = xp.maximum(math.log(mixture.total_weight) + height + crowding - log_negligible, 0) / rate
    squares = v if profile.squared else v * v
    # A point that is far along an open axis has all its images as far.
    for axis in sorted({*range(query.points.d)} - {*domain.bounded}) if mixture.bandwidth.diagonal else ():
        gaps = _gaps(query.points, mixture.rows.exact_extremes, axis) / float(mixture.spans[axis])
        squares = xp.fmax(squares - gaps * gaps, 0)
    return xp.sqrt(squares)


def _gaps(points: Rows, box: Rows, axis: int) -> Array:
    """How far along one axis each point is from the box with these two corners."""
    least, greatest = box.high[:, axis].tolist()
    least_residual, greatest_residual = (0.0, 0.0) if box.low is None else box.low[:, axis].tolist()
    below = -points.offsets_along(axis, least, least_residual)
    above = points.offsets_along(axis, greatest, greatest_residual)
    return namespace(below).maximum(below, above).clip(0, None)


def own_query(query: Query) -> Query:
    """With what is left of the tolerance for the points themselves."""
    return replace(query, rtol=query.rtol * (1 - 2 * _SHARE), log_atol=query.log_atol + math.log(1 - 2 * _SHARE))


def folded_sum(evaluate: Evaluate, engine: Engine, domain: Domain, query: Query) -> LogSum:
    """The points must be inside the domain. Wide kernels have many images, so they are summed on their own."""
    xp, query = namespace(query.points.high), own_query(query)
    sums = evaluate(engine, query, None)
    sizes = sums.log().reshape(len(query), -1)
    size = sizes.max(axis=1) if len(query.orders) < 2 else xp.minimum(sizes[:, 0], sizes[:, 1:].max(axis=1))
    # An exact zero says nothing of the scale, so the range of float64 stands in.
    size = xp.where(size > -np.inf, size, -750.0) + math.log(query.rtol or EXACT_RTOL)
    query = query.with_atol(xp.maximum(size, query.log_atol) + math.log(_SHARE / len(engine.strata)))
    for stratum in engine.strata:
        so_far = sums.times_exp(-stratum.log_weight)
        sums = _with_images(evaluate, stratum.engine, domain, stratum.narrowed(query), so_far)
        sums = sums.times_exp(stratum.log_weight)
    return sums


def _with_images(evaluate: Evaluate, engine: Engine, domain: Domain, query: Query, own: LogSum) -> LogSum:
    """`own` plus the sums at the other images. What is left out, and the error in the rest, are each within atol."""
    xp, mixture = namespace(query.points.high), engine.mixture

    def within(radius: Array) -> LogSum:
        images, sums = Images.near(domain, mixture, query, radius), own.copy()
        log_atols = query.log_atol - xp.log(images.counts.astype(np.float64))
        for owners, cells in images.others():
            excluded = None if query.excluded is None else query.excluded[owners]
            part = replace(query, points=images.at(owners, cells), log_atol=log_atols[owners], excluded=excluded)
            which, added = evaluate(engine, part, domain.signs(cells).T if query.orders else None).grouped(owners)
            sums[which] += added
        return sums

    if isinstance(mixture.shape, Shape):
        return within(radii(mixture, domain, query, query.log_atol))
    # Of a function's tails nothing is known, so the radius doubles until that changes nothing.
    radius, sums = xp.full(len(query), 8.0), own
    while True:
        previous, sums = sums, within(radius)
        change = (sums - previous).log()
        allowed = xp.maximum(sums.log() + math.log(_SHARE * (query.rtol or EXACT_RTOL)), query.log_atol)
        if radius[0] > 8 and (change <= allowed).all():
            return sums
        radius *= 2
