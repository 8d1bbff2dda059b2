"""Points that may be modes, and which of them are near each other."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastkde._margins.model import FARTHEST
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array

TIGHT_RTOL = 1e-12
_SAME = 0.02  # sites closer than this are one
_EPS = float(np.finfo(np.float64).eps)


def rounding_error(heights: Array) -> Array:
    """How far log-densities, and their slopes, can be off when they are summed at `TIGHT_RTOL`."""
    return TIGHT_RTOL + 16 * _EPS * np.abs(heights)


def least_difference(heights: Array) -> Array:
    """Log-densities that differ by less than this count as level."""
    return 3 * rounding_error(heights)


@dataclass(frozen=True)
class Sites:
    points: Coordinates  # on the host, with low digits
    heights: Array  # the log-density
    widths: Array  # the unit of length at each: the typical factor of the kernels there

    def __len__(self) -> int:
        return len(self.heights)

    def __getitem__(self, index: Array) -> Self:
        return type(self)(self.points[index], self.heights[index], self.widths[index])

    def where(self, chosen: Array) -> Self:
        return self[np.flatnonzero(chosen)]

    def followed_by(self, others: Self) -> Self:
        assert self.points.residual is not None
        assert others.points.residual is not None
        high = np.vstack([self.points.value, others.points.value])
        low = np.vstack([self.points.residual, others.points.residual])
        heights = np.append(self.heights, others.heights)
        return type(self)(Coordinates(high, low), heights, np.append(self.widths, others.widths))

    @classmethod
    def at(cls, terrain: Terrain, anchors: Coordinates, offsets: Array, heights: Array) -> Self:
        points = terrain.located(anchors, offsets)
        return cls(points, heights, terrain.widths(points))


def distinct(terrain: Terrain, sites: Sites) -> Array:
    """The index of the highest site in each cluster, highest first."""
    tree = _search_tree(terrain, sites.points)
    # The tree's distances are rough, so it only proposes.
    radii = (
        2
        * math.sqrt(sites.points.d)
        * (_SAME * sites.widths + _EPS * np.abs(tree.data).max(axis=1))
    )
    covered = np.zeros(len(sites), bool)
    tops = []
    for top in np.argsort(-sites.heights, kind="stable"):
        if covered[top]:
            continue
        tops.append(top)
        near = np.array(tree.query_ball_point(tree.data[top], radii[top]))
        if len(near) > 1:
            gaps = terrain.offsets_between(sites.points[top : top + 1], sites.points[near])
            covered[near] |= np.linalg.norm(gaps, axis=1) <= _SAME * np.minimum(
                sites.widths[near], sites.widths[top]
            )
    return np.array(tops, np.int64)


def nearest_pairs(terrain: Terrain, sites: Sites, chosen: Array, count: int) -> tuple[Array, Array]:
    """Each chosen index up to `count` times, and beside it the indices of the nearest other sites."""
    tree = _search_tree(terrain, sites.points)
    ranks = np.arange(min(count + 1, len(sites))) + 1
    _, neighbours = tree.query(tree.data[chosen], ranks)
    owners = np.broadcast_to(chosen[:, None], neighbours.shape)
    others = (neighbours != owners) & (neighbours < len(sites))
    return owners[others], neighbours[others]


def _search_tree(terrain: Terrain, points: Coordinates) -> Any:
    """Over whitened coordinates, with each periodic axis bent into a circle."""
    from scipy.spatial import KDTree

    domain = terrain.estimate.domain
    bandwidth = terrain.estimate.summed_bandwidth
    periodic = np.zeros(points.d, bool) if domain is None else domain.periodic
    straight = np.flatnonzero(~periodic).tolist()
    columns = []
    if straight:
        columns.extend(bandwidth.block(straight).whitening @ points.value[:, straight].T)
    if domain is not None:
        for axis in np.flatnonzero(periodic):
            radius = domain.length[axis] / math.tau
            angles = points.value[:, axis] / radius
            columns.append(np.cos(angles) * radius / bandwidth.widths[axis])
            columns.append(np.sin(angles) * radius / bandwidth.widths[axis])
    coordinates = np.column_stack(columns) / math.sqrt(terrain.shape.variance)
    return KDTree(np.nan_to_num(coordinates).clip(-FARTHEST, FARTHEST))
