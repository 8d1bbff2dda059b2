"""Points that may be modes, and which of them are near each other."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from fastkde._margins import modes as margins
from fastkde._margins.model import FARTHEST
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_EPS = float(np.finfo(np.float64).eps)


def rounding_error(heights: Array) -> Array:
    """How far heights, and their slopes, can be off when they are summed at `TIGHT_RTOL`."""
    return margins.TIGHT_RTOL + margins.ROUNDING_PER_DEPTH * np.abs(heights)


def least_difference(heights: Array) -> Array:
    """Heights that differ by less than this count as level."""
    return margins.LEVEL_ERRORS * rounding_error(heights)


@dataclass(frozen=True, kw_only=True)
class Sites:
    points: Coordinates  # on the host, with residuals
    heights: Array
    scales: Array  # the unit of length at each: the typical local scale of the kernels there

    @classmethod
    def at(cls, terrain: Terrain, anchors: Coordinates, offsets: Array, heights: Array) -> Self:
        points = terrain.located(anchors, offsets)
        return cls(points=points, heights=heights, scales=terrain.typical_scales(points))

    def __len__(self) -> int:
        return len(self.heights)

    def __getitem__(self, index: Array) -> Self:
        return type(self)(
            points=self.points[index], heights=self.heights[index], scales=self.scales[index]
        )

    def where(self, chosen: Array) -> Self:
        return self[np.flatnonzero(chosen)]

    def followed_by(self, others: Self) -> Self:
        assert self.points.residual is not None
        assert others.points.residual is not None
        value = np.vstack([self.points.value, others.points.value])
        residual = np.vstack([self.points.residual, others.points.residual])
        return type(self)(
            points=Coordinates(value, residual),
            heights=np.append(self.heights, others.heights),
            scales=np.append(self.scales, others.scales),
        )

    def highest_first(self) -> Array:
        """Their indices."""
        return np.argsort(-self.heights, kind="stable")


def first_of_each(labels: Array) -> Array:
    """The index at which each label first occurs, from the least label to the greatest."""
    _, firsts = np.unique(labels, return_index=True)
    return firsts


def distinct(terrain: Terrain, sites: Sites) -> Array:
    """The index of the highest site in each cluster, highest first."""
    tree = _search_tree(terrain, sites.points)
    # The tree's distances are rough, so it only proposes.
    roundings = _EPS * np.abs(tree.data).max(axis=1)
    radii = 2 * math.sqrt(terrain.d) * (margins.SAME_MODE * sites.scales + roundings)
    order = sites.highest_first()
    is_top = _alone(tree, radii)
    absorbed = np.zeros(len(sites), bool)
    for top in order[~is_top[order]].tolist():
        if absorbed[top]:
            continue
        is_top[top] = True
        near = np.array(tree.query_ball_point(tree.data[top], radii[top]))
        gaps = terrain.offsets_between(sites.points[top : top + 1], sites.points[near])
        scales = np.minimum(sites.scales[near], sites.scales[top])
        absorbed[near] |= np.linalg.norm(gaps, axis=1) <= margins.SAME_MODE * scales
    return order[is_top[order]]


def _alone(tree: "KDTree", radii: Array) -> Array:
    """Marks points with no other within their radius, in one search for each octave of radii."""
    is_alone = np.empty(len(radii), bool)
    bounds = np.exp2(np.floor(np.log2(radii)) + 1)
    for bound in np.unique(bounds):
        members = bounds == bound
        distances, _ = tree.query(tree.data[members], [2], distance_upper_bound=bound)
        is_alone[members] = distances[:, 0] > radii[members]
    return is_alone


def nearest_pairs(terrain: Terrain, sites: Sites, chosen: Array, count: int) -> tuple[Array, Array]:
    """Each chosen index up to `count` times, and beside it the indices of the nearest others."""
    tree = _search_tree(terrain, sites.points)
    ranks = np.arange(min(count + 1, len(sites))) + 1
    _, neighbours = tree.query(tree.data[chosen], ranks)
    owners = np.broadcast_to(chosen[:, None], neighbours.shape)
    is_other = (neighbours != owners) & (neighbours < len(sites))
    return owners[is_other], neighbours[is_other]


def _search_tree(terrain: Terrain, points: Coordinates) -> "KDTree":
    """Over whitened coordinates, with each periodic axis bent into a circle."""
    from scipy.spatial import KDTree

    domain = terrain.estimate.domain
    bandwidth = terrain.estimate.summed_bandwidth
    periodic = np.zeros(points.d, bool) if domain is None else domain.periodic
    straight = np.flatnonzero(~periodic).tolist()
    columns: list[Array] = []
    if straight:
        columns.extend(bandwidth.block(straight).whitened(points.value[:, straight].T))
    if domain is not None:
        for axis in np.flatnonzero(periodic):
            radius = domain.length[axis] / math.tau
            angles = points.value[:, axis] / radius
            columns.append(np.cos(angles) * radius / bandwidth.widths[axis])
            columns.append(np.sin(angles) * radius / bandwidth.widths[axis])
    coordinates = np.column_stack(columns) / terrain.deviation
    return KDTree(np.nan_to_num(coordinates).clip(-FARTHEST, FARTHEST))
