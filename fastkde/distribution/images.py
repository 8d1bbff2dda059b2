"""Folds a sum into a domain: the value at a point is the sum over all its images that can matter."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastkde.arrays import Array, namespace, slices
from fastkde.derivatives import ceiling
from fastkde.distribution.domain import Domain
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.rounding import EXACT_RTOL

MOST_IMAGES = 10**7  # of one point
_IMAGES_PER_CALL = 2**21
_SHARE = 0.05  # of the tolerance for the images left out, and as much again for error in the others

# Sums at some points. Its second argument is -1 along each axis on which a point is a mirror image, else 1.
Evaluate = Callable[[Query, Array | None], LogSum]


@dataclass(frozen=True)
class Images:
    """For each point, a box of cells: `first` and `sizes` are (m, d)."""

    domain: Domain
    points: Rows
    first: Array
    sizes: Array
    delicate: bool  # whether rounding an image's coordinates would show

    @classmethod
    def near(cls, domain: Domain, mixture: Mixture[Any], query: Query, radii: Array) -> Self:
        """The images within `radii` bandwidths, one for each point, of the box around the samples."""
        xp, points = namespace(radii), query.points
        margins = radii[:, None] * xp.asarray(mixture.spans)
        lowest, highest = (
            xp.asarray(mixture.rows.extremes[0]) - margins,
            xp.asarray(mixture.rows.extremes[1]) + margins,
        )
        first, last = domain.cells_reaching(lowest, highest)
        check_count(float((last - first + 1).prod(axis=1).max()))
        first, last = first.astype(np.int64), last.astype(np.int64)
        first += (first < 0) & (domain.image(points, first)[0].rounded < lowest)
        last -= (last > 0) & (domain.image(points, last)[0].rounded > highest)
        size = np.abs(np.nan_to_num([domain.low, domain.high], posinf=0, neginf=0)) / mixture.bandwidth.widths
        delicate = size.max() * mixture.bandwidth.conditioning / mixture.least_factor * 1e-13 > (
            query.rtol or EXACT_RTOL
        )
        return cls(domain, points, first, last - first + 1, bool(delicate) or points.low is not None)

    @property
    def counts(self) -> Array:
        return self.sizes.prod(axis=1)

    def cells(self, owners: Array, ordinals: Array) -> Array:
        """The cell of each owner's image with that ordinal."""
        cells, sizes = self.first[owners], self.sizes[owners]
        for axis in range(self.points.d):
            cells[:, axis] += ordinals % sizes[:, axis]
            ordinals = ordinals // sizes[:, axis]
        return cells

    def at(self, owners: Array, cells: Array) -> tuple[Rows, Array]:
        rows, signs = self.domain.image(self.points[owners], cells)
        return rows if self.delicate else Rows(rows.rounded), signs

    def others(self) -> Iterator[tuple[Array, Array]]:
        """Batches of (owners, cells) for every image but the points themselves."""
        xp = namespace(self.first)
        having = xp.flatnonzero(self.counts > 1)
        counts = self.counts[having]
        ends = xp.cumsum(counts)
        for batch in slices(int(counts.sum()), _IMAGES_PER_CALL):
            numbers = xp.arange(batch.start, batch.stop)
            which = ends.searchsorted(numbers, side="right")
            cells = self.cells(having[which], numbers - (ends - counts)[which])
            if len(kept := xp.flatnonzero(cells.any(axis=1))):
                yield having[which[kept]], cells[kept]


def cells_between(first: Array, last: Array) -> Array:
    """(count, d): every cell from `first` to `last`, on the host."""
    return np.indices((last - first + 1).astype(int)).reshape(len(first), -1).T + first.astype(int)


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
    crowding = np.log(3 + 100 * mixture.spans / np.where(domain.closed, domain.length, np.inf))[
        domain.hard | domain.periodic
    ]
    v = xp.maximum(math.log(mixture.total_weight) + height + crowding.sum() - log_negligible, 0) / rate
    squares = v if profile.squared else v * v
    if mixture.bandwidth.diagonal:  # a point that is far along an open axis has all its images as far
        low, high = (xp.asarray(end) for end in mixture.rows.extremes)
        gaps = xp.maximum(xp.maximum(low - query.points.high, query.points.high - high), 0) / xp.asarray(mixture.spans)
        squares = xp.fmax(squares - (xp.square(gaps) * xp.asarray(~(domain.hard | domain.periodic))).sum(axis=1), 0)
    return xp.sqrt(squares)


def own_query(query: Query) -> Query:
    """With what is left of the tolerance for the points themselves."""
    return replace(query, rtol=query.rtol * (1 - 2 * _SHARE), log_atol=query.log_atol + math.log(1 - 2 * _SHARE))


def folded_sum(evaluate: Evaluate, mixture: Mixture[Any], domain: Domain, query: Query) -> LogSum:
    """The points must be inside the domain."""
    xp, share = namespace(query.points.high), math.log(_SHARE)
    query = own_query(query)
    own = evaluate(query, None)
    sizes = own.log().reshape(len(query), -1)
    size = sizes.max(axis=1) if len(query.orders) < 2 else xp.minimum(sizes[:, 0], sizes[:, 1:].max(axis=1))
    # An exact zero says nothing of the scale, so the range of float64 stands in.
    size = xp.where(size > -np.inf, size, -750.0) + math.log(query.rtol or EXACT_RTOL)
    log_negligible = xp.maximum(size, query.log_atol) + share

    def with_images(radius: Array) -> LogSum:
        images, sums = Images.near(domain, mixture, query, radius), own.copy()
        log_atols = log_negligible - xp.log(images.counts.astype(np.float64))
        for owners, cells in images.others():
            points, signs = images.at(owners, cells)
            part = evaluate(replace(query[owners], points=points, log_atol=log_atols[owners]), signs)
            which, added = part.grouped(owners)
            sums[which] += added
        return sums

    if isinstance(mixture.shape, Shape):
        return with_images(radii(mixture, domain, query, log_negligible))
    # Of a function's tails nothing is known, so the radius doubles until that changes nothing.
    radius, sums = xp.full(len(query), 8.0), own
    while True:
        previous, sums = sums, with_images(radius)
        change = (sums + LogSum(previous.scale, -previous.total)).log()
        if (
            radius[0] > 8
            and (change <= xp.maximum(sums.log() + math.log(query.rtol or EXACT_RTOL) + share, log_negligible)).all()
        ):
            return sums
        radius *= 2
