"""How walls and periods enter a sum over pairs.

An estimate is the plain sum g, folded into the domain: f(x) is the sum of g over the images of x.
Each image is shifted, and mirrored along some axes by a diagonal matrix R of signs. So for Gaussian
kernels A and B, the integral of f_A f_B over the domain is the sum, over the images, of

    sum_ij s_i s_j phi_(A + R B R)(X_i - the image of X_j).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastkde._statistics.boundary.cells import check_count, rounded_image
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array, namespace


class KernelPair(NamedTuple):
    """The covariances A and B. B may be 0, which stands for the samples themselves."""

    first: Array
    second: Array

    @property
    def widths(self) -> Array:
        """Of their convolution, in any mirror."""
        return np.sqrt(self.first.diagonal() + self.second.diagonal())

    def convolved(self, signs: Array) -> Array:
        """A + R B R."""
        return self.first + self.second * signs * signs[:, None]

    def finest_widths(self, mirrors: list[Array]) -> Array:
        """The least in these mirrors, along each axis with the other coordinates held fixed."""
        precisions = np.linalg.inv([self.convolved(signs) for signs in mirrors])
        return precisions.diagonal(axis1=1, axis2=2).max(axis=0) ** -0.5

    def along(self, axes: Array) -> Self:
        """In the coordinates `axes @ x`."""
        return type(self)(axes @ self.first @ axes.T, axes @ self.second @ axes.T)


class MirroredSums(NamedTuple):
    """Over all the images that one mirror makes."""

    signs: Array  # (d,): R's diagonal
    tensors: list[Array]  # of the derivatives of each order that was asked for


class Images(NamedTuple):
    """Of some points, in their memory."""

    positions: Array  # (k, d)
    owners: Array  # the index of each one's point
    signs: Array  # (k, d): -1 along the axes on which it is mirrored, else 1
    squared_overshoots: Array  # its distance from a box, in reaches; 0 for the point itself

    @classmethod
    def near(cls, points: Array, domain: Domain, box: Array, reach: Array) -> Self:
        """Those from which the ellipsoid of matrix `reach` may meet a (2, d) box, in any mirror.

        The points themselves come first.
        """
        xp = namespace(points)
        count = len(points)
        images = cls(points, xp.arange(count), xp.ones(points.shape, np.int8), xp.zeros(count))
        reaches = np.sqrt(reach.diagonal())
        # A mirror leaves the correlations' eigenvalues as they are.
        squared_radius = float(np.linalg.eigvalsh(reach / reaches / reaches[:, None]).max())
        for axis in domain.bounded:
            parts = [images]
            for cell in other_cells(domain, axis, float(reaches[axis])):
                moved = images._in_cell(domain, axis, cell, box[:, axis], float(reaches[axis]))
                parts.append(moved._taken(moved.squared_overshoots < squared_radius))
            images = cls(*(xp.concatenate(field) for field in zip(*parts, strict=True)))
        return images

    def by_mirror(self) -> Iterator[tuple[Array, Self]]:
        """Each mirror's signs, on the host, and its images."""
        left = self
        while len(left.owners):
            signs = left.signs[0]
            is_alike = (left.signs == signs).all(axis=1)
            yield np.array(signs.tolist()), left._taken(is_alike)
            left = left._taken(~is_alike)

    def _in_cell(self, domain: Domain, axis: int, cell: int, ends: Array, reach: float) -> Self:
        """Those that are within reach along this axis, once they are moved to the cell."""
        xp = namespace(self.positions)
        least, greatest = ends.tolist()
        cells = xp.full(len(self.owners), cell)
        values = rounded_image(domain, axis, self.positions[:, axis], cells)
        overshoots = xp.maximum(least - values, values - greatest) / reach
        is_near = overshoots < 1
        near = self._taken(is_near)
        near.positions[:, axis] = values[is_near]
        near.squared_overshoots[:] += xp.square(overshoots[is_near])
        if domain.hard[axis] and cell % 2:
            near.signs[:, axis] = -1
        return near

    def _taken(self, is_kept: Array) -> Self:
        index = namespace(is_kept).flatnonzero(is_kept)
        return type(self)(*(field.take(index, axis=0) for field in self))


def other_cells(domain: Domain, axis: int, reach: float) -> list[int]:
    """The copies of the domain along one axis that begin within reach of it."""
    if not domain.closed[axis]:
        return [-1 if math.isfinite(domain.lower[axis]) else 1]
    count = math.ceil(reach / domain.length[axis])
    check_count(2 * count)
    return [cell for cell in range(-count, count + 1) if cell]
