"""The lines of a mesh: as close as the components near them need, and none across empty stretches.

They are sheared to run along the bandwidth's ridge. The mesh's nodes are where they cross.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._margins.plot import MOST_MESH_NODES, SEED_LINES
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.nodes import nodes_near
from fastkde._tuning.plot import RIDGE_CORRELATION
from fastkde._util.arrays import Array, spread_indices
from fastkde.plot._components import Components, kernel_cutoff, resolving_step
from fastkde.plot._nodes import refined
from fastkde.plot._views import View


@dataclass(frozen=True, kw_only=True)
class Shear:
    """Coordinates (x, y - slope * (x - pivot)), in which a thin kernel lies along the x axis."""

    slope: float = 0.0
    pivot: float = 0.0

    @classmethod
    def of(cls, estimate: Estimate, view: View) -> Self:
        correlation = estimate.bandwidth.correlation[0, 1]
        # A wall mirrors a kernel to another angle, which a shear would make harder to resolve.
        if _touches_a_wall(view, estimate) or abs(correlation) < RIDGE_CORRELATION:
            return cls()
        x_width, y_width = estimate.bandwidth.widths
        return cls(slope=correlation * y_width / x_width, pivot=view.box[0].mean())

    @property
    def is_slanted(self) -> bool:
        return self.slope != 0

    @property
    def matrix(self) -> Array:
        return np.array([[1.0, 0.0], [-self.slope, 1.0]])

    def applied(self, points: Array) -> Array:
        x, y = points.T
        return np.column_stack([x, y - self.slope * (x - self.pivot)])

    def undone(self, points: Array) -> Array:
        return replace(self, slope=-self.slope).applied(points)


def _touches_a_wall(view: View, estimate: Estimate) -> bool:
    domain = estimate.domain
    if domain is None:
        return False
    least, greatest = domain.inner_ends
    lower, upper = view.outer_box.T
    touching = (lower <= least) | (upper >= greatest)
    return bool((domain.hard & touching).any())


@dataclass(frozen=True)
class MeshLines:
    """Two sets of lines, at these sheared coordinates.

    The node where `x[i]` crosses `y[j]` has the indices (i, j) and the key `i * len(y) + j`.

    The first and the last line of each set are doubled. The density counts as 0 on the outer copy,
    the rim, so that outlines close there.
    """

    x: Array
    y: Array
    shear: Shear

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.y)

    @property
    def to_corners(self) -> Array:
        """What to add to the key of a cell's first corner for those of all four, anticlockwise."""
        next_x = len(self.y)
        return np.array([0, next_x, next_x + 1, 1])

    @property
    def to_neighbours(self) -> Array:
        """What to add to a node's key for those of all the nodes with which it shares a cell."""
        return np.unique(np.subtract.outer(self.to_corners, self.to_corners))

    def indices(self, keys: Array) -> Array:
        return np.column_stack(np.unravel_index(keys, self.shape))

    def points(self, indices: Array) -> Array:
        """In the data's coordinates. A fractional index lies between two lines."""
        i, j = indices.T
        x = np.interp(i, np.arange(len(self.x)), self.x)
        y = np.interp(j, np.arange(len(self.y)), self.y)
        return self.shear.undone(np.column_stack([x, y]))

    def fractional_indices(self, points: Array) -> tuple[Array, Array]:
        """The inverse of `points`, by axis. A point beyond the lines is put on the rim."""
        x, y = self.shear.applied(points).T
        return _fractional_index(self.x, x), _fractional_index(self.y, y)

    def on_rim(self, indices: Array) -> Array:
        last = np.subtract(self.shape, 1)
        return ((indices == 0) | (indices == last)).any(axis=1)

    def nearest_keys(self, points: Array) -> Array:
        """Of the nodes within the rim."""
        x, y = self.shear.applied(points).T
        indices = (_nearest_index(self.x, x), _nearest_index(self.y, y))
        return np.ravel_multi_index(indices, self.shape)

    def scattered_keys(self) -> Array:
        """Of some nodes all over the mesh."""
        i = spread_indices(len(self.x), SEED_LINES)
        j = spread_indices(len(self.y), SEED_LINES)
        return np.add.outer(i * len(self.y), j).ravel()


def _fractional_index(lines: Array, values: Array) -> Array:
    within_rim = np.arange(1, len(lines) - 1)
    return np.interp(values, lines[within_rim], within_rim, left=0, right=0)


def _nearest_index(lines: Array, values: Array) -> Array:
    within_rim = lines[1:-1]
    halfway = (within_rim[:-1] + within_rim[1:]) / 2
    return 1 + halfway.searchsorted(values)


def lines_resolving(
    estimate: Estimate, components: Components, view: View, sizes: list[int], fineness: int
) -> MeshLines | None:
    """`sizes` lines across the view and, near the components, `fineness` times what they need.

    Returns:
        None if there would be too many.
    """
    shear = Shear.of(estimate, view)
    centres = shear.applied(components.centres)

    # The bandwidth in the sheared coordinates gives a step and a cutoff along each axis.
    root = shear.matrix @ estimate.bandwidth.root
    whitening = estimate.bandwidth.whitening @ np.linalg.inv(shear.matrix)
    steps = resolving_step(estimate) / fineness / np.hypot.reduce(whitening, axis=0)
    spans = np.abs(root).sum(axis=1) if estimate.spec.product else np.hypot.reduce(root, axis=1)
    cutoffs = kernel_cutoff(estimate, view.tail) * spans

    lines = []
    for axis, axis_scale in enumerate(view.axis_scales):
        near = nodes_near(
            centres[:, axis], components.local_scales, steps[axis], cutoffs[axis], MOST_MESH_NODES
        )
        if near is None:
            return None
        # Slanted lines cannot be spaced across the view, nor end at its sides.
        if axis == 0 or not shear.is_slanted:
            across_view = axis_scale.spaced(view.box[axis], sizes[axis])
            near = refined(view.outer_box[axis], np.concatenate([across_view, near]))
        lines.append(np.pad(near, 1, mode="edge"))
    x, y = lines
    return MeshLines(x, y, shear)
