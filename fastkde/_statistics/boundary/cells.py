"""The copies of a domain that tile space, and a point's image in each.

Along a bounded axis, cell 0 is the domain, and the others count outwards from it. A period shifts
them, and walls mirror the odd ones. An axis with one wall has one other cell.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fastkde._model.coordinates import Coordinates
from fastkde._statistics.boundary.domain import Domain, copy_of_residuals
from fastkde._util.arrays import Array, namespace

MOST_IMAGES = 10**7  # of one point


def check_count(images: float) -> None:
    if images > MOST_IMAGES:
        raise ValueError(
            f"bandwidth: the kernel is so much wider than the bounds that a point has {images:.1g} "
            f"images, and the limit is {MOST_IMAGES:.0g}. Use a narrower bandwidth. If a "
            "point is very far from the samples, leave it out or use the Gaussian kernel."
        )


class CellRange(NamedTuple):
    """A box of cells, on the host. Its ends are floats, as they may be too large for integers."""

    first: Array
    last: Array

    @classmethod
    def around(cls, domain: Domain, corners: Coordinates, margins: Array) -> Self:
        """The cells within (d,) margins of the box with these two corners."""
        first = np.zeros(corners.d)
        last = np.zeros(corners.d)
        for axis in domain.bounded:
            above_lower, below_upper = domain.clearances(corners, axis)
            first[axis] = -cells_within(domain, axis, margins[axis] - above_lower[0])
            last[axis] = cells_within(domain, axis, margins[axis] - below_upper[1])
        return cls(first, last)

    @property
    def sizes(self) -> Array:
        return self.last - self.first + 1

    @property
    def total(self) -> float:
        return float(self.sizes.prod())

    def cells(self) -> Array:
        """(d, total): all of them."""
        steps = np.indices(self.sizes.astype(int).tolist()).reshape(len(self.first), -1)
        return steps + self.first.astype(int)[:, None]


def cells_within(domain: Domain, axis: int, distances: Array) -> Array:
    """How many cells, as floats, begin less than each distance beyond a bound."""
    xp = namespace(distances)
    if not domain.closed[axis]:
        return xp.where(distances > 0, 1.0, 0.0)
    return xp.fmax(xp.ceil(distances / float(domain.length[axis])), 0)


def _is_odd(cells: Array) -> Array:
    return (cells & 1) == 1  # several times faster than a remainder


def mirror_signs(domain: Domain, cells: Array) -> Array:
    """For (d, m) cells: -1 along each axis on which they are mirrored, else 1."""
    xp = namespace(cells)
    return xp.where(_is_odd(cells) & xp.asarray(domain.hard)[:, None], -1, 1)


def overshoots(domain: Domain, points: Coordinates, axis: int, cells: Array) -> Array:
    """How far beyond the nearer bound each point's image lies, in its cell other than 0."""
    xp = namespace(cells)
    above_lower, below_upper = domain.clearances(points, axis)
    upper_side_first = cells < 0
    if domain.hard[axis]:
        upper_side_first ^= _is_odd(cells)
    whole_cells = (xp.abs(cells) - 1) * float(domain.length[axis])
    return whole_cells + xp.where(upper_side_first, below_upper, above_lower)


def exact_image(domain: Domain, points: Coordinates, cells: Array) -> Coordinates:
    """Each point's image in its one of the (d, m) cells, as an offset from the nearer bound.

    No sample is closer than that bound, so rounding the offset costs no digit of a distance.
    """
    xp = namespace(cells)
    anchors = points.value.copy()
    offsets = copy_of_residuals(points)
    for axis in domain.bounded:
        is_above = cells[axis] > 0
        is_own = cells[axis] == 0
        lower_residual, upper_residual = domain.residuals[:, axis].tolist()
        distances = overshoots(domain, points, axis, cells[axis])
        bounds = xp.where(is_above, float(domain.upper[axis]), float(domain.lower[axis]))
        beyond = xp.where(is_above, upper_residual + distances, lower_residual - distances)
        anchors[:, axis] = xp.where(is_own, anchors[:, axis], bounds)
        offsets[:, axis] = xp.where(is_own, offsets[:, axis], beyond)
    return Coordinates(anchors, offsets)


def rounded_image(domain: Domain, axis: int, values: Array, cells: Array) -> Array:
    """Images along one axis, rounded to the bounds' last place. Many times faster than exact."""
    shifts = cells * float(domain.length[axis])
    if not domain.hard[axis]:
        return values + shifts
    walls = [end for end in (domain.lower[axis], domain.upper[axis]) if math.isfinite(end)]
    # The mirror is midway between two walls, or at the only one.
    twice_mirror = float(walls[0] + walls[-1])
    shifts += (twice_mirror - 2 * values) * (cells & 1)  # an odd cell is mirrored once
    return values + shifts
