"""A mesh that covers only the region above a height, with nodes as close as the kernels there need.

Its lines are sheared to run along the bandwidth's ridge, and there are none across empty stretches. Of the nodes
where they cross, only those that a flood reaches from the samples are ever evaluated.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._model.coordinates import Coordinates
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing, spread_indices
from fastkde.plot._kernels import Kernels, radius, resolving_step
from fastkde.plot._nodes import merged, nodes_near
from fastkde.plot._views import View

_MOST_NODES = 2**20
_MOST_PER_SIZE = 4  # times the nodes that were asked for, if that is more
_MOST_FINENESS = 4  # times the nodes along each axis that resolve a kernel
_RIDGE_CORRELATION = 0.9
_SEED_LINES = 64
_UNSEEN_DENSITY = 1e-6  # of the lowest height


@dataclass(frozen=True)
class Shear:
    """Coordinates (x, y - slope * (x - pivot)), in which a thin kernel lies along the first axis."""

    slope: float
    pivot: float

    @classmethod
    def of(cls, estimate: Estimate, view: View) -> Self:
        bandwidth = estimate.bandwidth
        correlation = bandwidth.correlation[0, 1]
        # A wall mirrors kernels to another angle, which the shear would only make harder to resolve.
        if _near_a_wall(estimate, view) or abs(correlation) < _RIDGE_CORRELATION:
            return cls(slope=0.0, pivot=0.0)
        return cls(
            slope=correlation * bandwidth.widths[1] / bandwidth.widths[0], pivot=view.box[0].mean()
        )

    @property
    def matrix(self) -> Array:
        return np.array([[1.0, 0.0], [-self.slope, 1.0]])

    def applied(self, points: Array) -> Array:
        x, y = points.T
        return np.column_stack([x, y - self.slope * (x - self.pivot)])

    def undone(self, points: Array) -> Array:
        return replace(self, slope=-self.slope).applied(points)


def _near_a_wall(estimate: Estimate, view: View) -> bool:
    domain = estimate.domain
    if domain is None:
        return False
    least, greatest = domain.inner_ends
    touching = (view.outer_box[:, 0] <= least) | (view.outer_box[:, 1] >= greatest)
    return bool((domain.hard & touching).any())


@dataclass(frozen=True)
class Lattice:
    """The crossings of two sets of lines. Each node has a key, which counts along the columns.

    The first and the last line of each set are doubled. The density counts as 0 on the outer copy, the rim,
    so that outlines close there.
    """

    columns: Array
    rows: Array
    shear: Shear

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), len(self.rows)

    def indices(self, keys: Array) -> Array:
        return np.column_stack(np.unravel_index(keys, self.shape))

    def points(self, indices: Array) -> Array:
        """In the data's coordinates. A fractional index lies between two lines."""
        x = np.interp(indices[:, 0], np.arange(len(self.columns)), self.columns)
        y = np.interp(indices[:, 1], np.arange(len(self.rows)), self.rows)
        return self.shear.undone(np.column_stack([x, y]))

    def on_rim(self, indices: Array) -> Array:
        return ((indices == 0) | (indices == np.subtract(self.shape, 1))).any(axis=1)

    def keys_near(self, points: Array) -> Array:
        """The nearest nodes within the rim."""
        indices = []
        for lines, values in zip(
            (self.columns, self.rows), self.shear.applied(points).T, strict=True
        ):
            halfway = (lines[1:-2] + lines[2:-1]) / 2
            indices.append(1 + halfway.searchsorted(values))
        return np.ravel_multi_index(indices, self.shape)

    def spread_keys(self) -> Array:
        columns, rows = (spread_indices(count, _SEED_LINES) for count in self.shape)
        return np.add.outer(columns * len(self.rows), rows).ravel()

    @property
    def to_corners(self) -> Array:
        """What to add to the key of a cell's first corner for those of all four, anticlockwise."""
        return np.array([0, len(self.rows), len(self.rows) + 1, 1])

    @property
    def to_neighbours(self) -> Array:
        return np.unique(np.subtract.outer(self.to_corners, self.to_corners))


@dataclass(frozen=True)
class Mesh:
    """The density at some nodes of a lattice. At all others it counts as 0."""

    lattice: Lattice
    keys: Array  # sorted
    density: Array

    def at(self, points: Array) -> Array:
        """The density as it is drawn: linear within each triangle, and 0 beyond the lattice."""
        lattice = self.lattice
        x, y = lattice.shear.applied(points).T
        across = np.interp(
            x, lattice.columns[1:-1], np.arange(1, len(lattice.columns) - 1), left=0, right=0
        )
        up = np.interp(y, lattice.rows[1:-1], np.arange(1, len(lattice.rows) - 1), left=0, right=0)
        across, column = np.modf(across)
        up, row = np.modf(up)
        cells = np.ravel_multi_index([column.astype(int), row.astype(int)], lattice.shape)
        first, right, opposite, above = self._density_at(np.add.outer(lattice.to_corners, cells))
        between = np.where(across > up, right, above)
        return (
            first * (1 - np.maximum(across, up))
            + between * np.abs(across - up)
            + opposite * np.minimum(across, up)
        )

    def triangles_above(self, height: float) -> tuple[Array, Array, Array]:
        """The (k, 2) indices of nodes, the density at each, and (t, 3) triangles of them that cover the region."""
        to_corners = self.lattice.to_corners
        cells = _distinct(np.subtract.outer(self.keys[self.density > height], to_corners))
        corners = np.add.outer(cells, to_corners)
        keys = _distinct(corners)
        quadrilaterals = keys.searchsorted(corners)
        triangles = np.concatenate([quadrilaterals[:, [0, 1, 2]], quadrilaterals[:, [0, 2, 3]]])
        return self.lattice.indices(keys), self._density_at(keys), triangles

    def _density_at(self, keys: Array) -> Array:
        places, known = _look_up(self.keys, keys)
        return np.where(known, self.density[places], 0.0)


def mesh_above(
    estimate: Estimate, height: float, view: View, sizes: list[int], draws: Array
) -> Mesh | None:
    """None if it would take too many nodes. `draws` from the estimate find regions that hold no sample."""
    kernels = Kernels.reaching(estimate, view.outer_box, view.tail)
    seeds = np.concatenate([kernels.centres, draws])
    estimate = replace(estimate, atol=_UNSEEN_DENSITY * height)
    most = max(_MOST_NODES, _MOST_PER_SIZE * math.prod(sizes))

    def mesh_of(fineness: int) -> Mesh | None:
        lattice = _lattice(estimate, kernels, view, sizes, fineness)
        return None if lattice is None else _flooded(estimate, lattice, seeds, height, view, most)

    mesh = mesh_of(fineness=1)
    if mesh is None:
        return None
    # Spend what is left of the nodes that were asked for on smoother outlines.
    fineness = min(math.isqrt(math.prod(sizes) // len(mesh.keys)), _MOST_FINENESS)
    return (mesh_of(fineness) or mesh) if fineness > 1 else mesh


def _lattice(
    estimate: Estimate, kernels: Kernels, view: View, sizes: list[int], fineness: int
) -> Lattice | None:
    shear = Shear.of(estimate, view)
    centres = shear.applied(kernels.centres)
    root = shear.matrix @ estimate.bandwidth.root
    whitening = estimate.bandwidth.whitening @ np.linalg.inv(shear.matrix)
    steps = resolving_step(estimate) / fineness / np.hypot(*whitening)
    spans = np.abs(root).sum(axis=1) if estimate.spec.product else np.hypot(*root.T)
    reaches = radius(estimate, view.tail) * spans

    lines = []
    for axis, scale in enumerate(view.scales):
        nodes = nodes_near(
            centres[:, axis], kernels.factors, steps[axis], reaches[axis], _MOST_NODES
        )
        if nodes is None:
            return None
        slanted = axis == 1 and shear.slope != 0
        if not slanted:
            in_view = scale.spaced(view.box[axis], sizes[axis])
            nodes = merged(view.outer_box[axis], np.concatenate([in_view, nodes]))
        lines.append(np.pad(nodes, 1, mode="edge"))
    columns, rows = lines
    return Lattice(columns, rows, shear)


def _flooded(
    estimate: Estimate, lattice: Lattice, seeds: Array, height: float, view: View, most: int
) -> Mesh | None:
    """Evaluate the nodes at the seeds, then the neighbours of each that proves to be above the height."""
    keys = np.empty(0, np.int64)
    density = np.empty(0)
    frontier = _distinct(np.concatenate([lattice.keys_near(seeds), lattice.spread_keys()]))
    while len(frontier):
        if len(keys) + len(frontier) > most:
            return None
        indices = lattice.indices(frontier)
        points = lattice.points(indices)
        with Computing():
            found = np.where(lattice.on_rim(indices), 0.0, estimate.pdf(Coordinates(points)))
        places = keys.searchsorted(frontier)
        keys = np.insert(keys, places, frontier)
        density = np.insert(density, places, found)

        spreading = frontier[view.holds(points) & (found > height)]
        neighbours = _distinct(np.add.outer(spreading, lattice.to_neighbours))
        _, known = _look_up(keys, neighbours)
        frontier = neighbours[~known]
    return Mesh(lattice, keys, density)


def _distinct(keys: Array) -> Array:
    """As `np.unique`, whose hash table is many times slower on these."""
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=-1) > 0]


def _look_up(sorted_keys: Array, keys: Array) -> tuple[Array, Array]:
    """Each key's place among the sorted ones, and whether it is there."""
    places = sorted_keys.searchsorted(keys).clip(max=len(sorted_keys) - 1)
    return places, sorted_keys[places] == keys
