"""A mesh that covers only the region above a level, for detail that an even grid cannot resolve.

Of the nodes where its lines cross, only those that a flood reaches from the samples are evaluated.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastkde._margins.plot import MESH_ATOL_SHARE, MESH_NODES_PER_NODE_ASKED, MOST_MESH_NODES
from fastkde._statistics.estimate import Estimate
from fastkde._tuning.plot import MOST_MESH_FINENESS
from fastkde._util.arrays import Array
from fastkde.plot._components import Components
from fastkde.plot._levels import density_at
from fastkde.plot._mesh_lines import MeshLines, lines_resolving
from fastkde.plot._views import View

# A cell's corners, numbered anticlockwise, on each side of its diagonal.
_LOWER_TRIANGLE = [0, 1, 2]
_UPPER_TRIANGLE = [0, 2, 3]


class Triangulation(NamedTuple):
    indices: Array  # (k, 2), of nodes
    density: Array  # (k,)
    triangles: Array  # (t, 3), which number those nodes


@dataclass(frozen=True)
class Mesh:
    """The density at some of the nodes where the lines cross. At all others it counts as 0."""

    lines: MeshLines
    keys: Array  # sorted
    density: Array

    def interpolate(self, points: Array) -> Array:
        """The density as it is shown: linear within each triangle, and 0 beyond the lines."""
        i, j = self.lines.fractional_indices(points)
        across, first_i = np.modf(i)
        up, first_j = np.modf(j)
        cells = np.ravel_multi_index([first_i.astype(int), first_j.astype(int)], self.lines.shape)
        corners = np.add.outer(self.lines.to_corners, cells)
        first, right, opposite, above = self._density_at(corners)
        off_diagonal = np.where(across > up, right, above)
        return (
            first * (1 - np.maximum(across, up))
            + off_diagonal * np.abs(across - up)
            + opposite * np.minimum(across, up)
        )

    def triangulation_above(self, level: float) -> Triangulation:
        """Of the cells that have a corner above the level."""
        to_corners = self.lines.to_corners
        cells = _distinct(np.subtract.outer(self.keys[self.density > level], to_corners))
        corners = np.add.outer(cells, to_corners)
        keys = _distinct(corners)
        numbered = keys.searchsorted(corners)
        return Triangulation(
            indices=self.lines.indices(keys),
            density=self._density_at(keys),
            triangles=np.concatenate([numbered[:, _LOWER_TRIANGLE], numbered[:, _UPPER_TRIANGLE]]),
        )

    def _density_at(self, keys: Array) -> Array:
        places, known = _look_up(self.keys, keys)
        return np.where(known, self.density[places], 0.0)


def mesh_above(
    estimate: Estimate, level: float, view: View, sizes: list[int], draws: Array
) -> Mesh | None:
    """None if it would take too many nodes. The `draws` find regions that hold no sample."""
    components = Components.touching(estimate, view.outer_box, view.tail)
    seeds = np.concatenate([components.centres, draws])
    estimate = replace(estimate, atol=MESH_ATOL_SHARE * level)
    asked = math.prod(sizes)
    most = max(MOST_MESH_NODES, MESH_NODES_PER_NODE_ASKED * asked)

    def mesh_with(fineness: int) -> Mesh | None:
        lines = lines_resolving(estimate, components, view, sizes, fineness)
        if lines is None:
            return None
        return _flooded(estimate, lines, seeds, level, view, most)

    coarse = mesh_with(fineness=1)
    if coarse is None:
        return None
    # Spend what is left of the nodes that were asked for on smoother outlines.
    fineness = min(math.isqrt(asked // len(coarse.keys)), MOST_MESH_FINENESS)
    if fineness <= 1:
        return coarse
    fine = mesh_with(fineness)
    return coarse if fine is None else fine


def _flooded(
    estimate: Estimate, lines: MeshLines, seeds: Array, level: float, view: View, most: int
) -> Mesh | None:
    """Evaluate the nodes at the seeds, then the neighbours of each that proves to be above."""
    keys = np.empty(0, np.int64)
    density = np.empty(0)
    frontier = _distinct(np.concatenate([lines.nearest_keys(seeds), lines.scattered_keys()]))
    while len(frontier):
        if len(keys) + len(frontier) > most:
            return None
        indices = lines.indices(frontier)
        points = lines.points(indices)
        found = np.where(lines.on_rim(indices), 0.0, density_at(estimate, points))
        places = keys.searchsorted(frontier)
        keys = np.insert(keys, places, frontier)
        density = np.insert(density, places, found)

        flooded = frontier[view.holds(points) & (found > level)]
        neighbours = _distinct(np.add.outer(flooded, lines.to_neighbours))
        _, known = _look_up(keys, neighbours)
        frontier = neighbours[~known]
    return Mesh(lines, keys, density)


def _distinct(keys: Array) -> Array:
    """As `np.unique`, whose hash table is many times slower on these."""
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=-1) > 0]


def _look_up(sorted_keys: Array, keys: Array) -> tuple[Array, Array]:
    """Each key's place among the sorted ones, and whether it is there."""
    places = sorted_keys.searchsorted(keys).clip(max=len(sorted_keys) - 1)
    return places, sorted_keys[places] == keys
