"""The densest regions of a two-dimensional estimate that hold given shares of its mass."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.path import Path
from scipy.ndimage import map_coordinates

from fastkde._margins.plot import MESH_DEPTH
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.grids import grid_axes, grid_density
from fastkde._tuning.plot import MOST_GRID_NODES
from fastkde._util.arrays import Array, Computing
from fastkde.plot._colours import Style
from fastkde.plot._components import resolving_counts
from fastkde.plot._levels import (
    WeightedDraws,
    corrected_levels,
    density_at,
    estimate_levels,
    grid_levels,
)
from fastkde.plot._mesh import mesh_above
from fastkde.plot._mesh_lines import Shear
from fastkde.plot._outlines import outlines
from fastkde.plot._units import Units, density_factor, placed
from fastkde.plot._views import View

Contour: TypeAlias = Callable[..., ContourSet]  # `Axes.contour` or `Axes.contourf`, with its style

_HEADROOM = 1.001  # the top of the innermost fill, over the highest density
_HAIRLINE = {
    "edgecolor": "face",
    "linewidth": 0.8,
    "capstyle": "round",
    "joinstyle": "round",
    "antialiased": True,
}
_EDGE_KEYWORDS = frozenset({"edgecolor", "edgecolors", "hatches"})


@dataclass(frozen=True, kw_only=True)
class Regions:
    """Those that hold each of `probs`, within a view."""

    estimate: Estimate
    probs: Array
    view: View
    units: list[Units]
    filled: bool
    levels: Array | None = None  # without them, they are found in the quickest way that serves

    def add_to(self, ax: Axes, size: Any, style: Style) -> ContourSet:
        """From an even grid if one can resolve the estimate, else from a mesh."""
        contour = partial(ax.contourf if self.filled else ax.contour, **style)
        sizes = [len(nodes) for nodes in grid_axes(self.estimate, size, self.view.box)]
        box = self.view.outer_box
        views_across = np.ptp(box, axis=1) / np.ptp(self.view.box, axis=1)
        counts = np.maximum(views_across * sizes, resolving_counts(self.estimate, box))
        if self.view.is_linear and counts.prod() <= max(MOST_GRID_NODES, math.prod(sizes)):
            return self._from_grid(contour, counts.astype(int).tolist())

        contour_set = self._from_mesh(contour, sizes)
        if self.filled and _EDGE_KEYWORDS.isdisjoint(style):
            contour_set.set(**_HAIRLINE)  # or a region thinner than a pixel would vanish
        return contour_set

    def _from_grid(self, contour: Contour, counts: list[int]) -> ContourSet:
        x, y = grid_axes(self.estimate, counts, self.view.outer_box)
        with Computing():
            density = grid_density(self.estimate, [x, y])

        draws = WeightedDraws.of(self.estimate)
        levels = self.levels
        if levels is None:
            levels = grid_levels(self.estimate, self.probs, draws, self.view, density)
        interpolate = partial(_interpolated, density, self.view.outer_box)
        levels = corrected_levels(levels, self.probs, interpolate, self.estimate, draws, self.view)

        # A rim of zeros closes the outlines along walls.
        x_units, y_units = self.units
        return contour(
            np.pad(x_units.placed(x), 1, mode="edge"),
            np.pad(y_units.placed(y), 1, mode="edge"),
            self._density_factor * np.pad(density, 1).T,
            self._for_matplotlib(levels, density.max()),
        )

    def _from_mesh(self, contour: Contour, sizes: list[int]) -> ContourSet:
        estimate = self.estimate
        draws = WeightedDraws.of(estimate)
        levels = self.levels
        if levels is None:
            levels = estimate_levels(estimate, self.probs, draws)
        while True:
            mesh = mesh_above(estimate, MESH_DEPTH * levels.min(), self.view, sizes, draws.points)
            if mesh is not None:
                break
            # The detail is far finer than a pixel. A smoother surface's regions can hold the same
            # shares of the true estimate, which the draws still follow.
            estimate = _smoothed(estimate, self.view)
            levels = draws.levels_of(density_at(estimate, draws.points), self.probs)
        levels = corrected_levels(levels, self.probs, mesh.interpolate, estimate, draws, self.view)

        # Matplotlib makes a contour set only from a full grid, so one cell's paths are replaced.
        x, y = placed(self.view.box.T, self.units).T
        peak = mesh.density.max()
        cell = self._density_factor * np.array([[0, 0], [peak, peak]])
        contour_set = contour(x, y, cell, self._for_matplotlib(levels, peak))
        levels = np.asarray(contour_set.levels) / self._density_factor
        paths = outlines(mesh, levels, self.view, filled=self.filled, extend=contour_set.extend)
        contour_set.set_paths([self._placed(path) for path in paths])
        return contour_set

    @property
    def _density_factor(self) -> float:
        return density_factor(self.units)

    def _placed(self, path: Path) -> Path:
        return Path(placed(np.asarray(path.vertices), self.units), path.codes)

    def _for_matplotlib(self, levels: Array, peak: float) -> Array:
        """Strictly ascending and, as fills lie between two levels, with one more above the peak."""
        if self.filled:
            levels = np.append(levels, _HEADROOM * max(peak, levels.max()))
        return np.unique(self._density_factor * levels)


def _interpolated(density: Array, box: Array, points: Array) -> Array:
    """Linearly, from an even grid across the box, and 0 beyond it."""
    cells = np.array(density.shape) - 1
    indices = (points - box[:, 0]) / np.ptp(box, axis=1) * cells
    return np.asarray(map_coordinates(density, indices.T, order=1))


def _smoothed(estimate: Estimate, view: View) -> Estimate:
    """With its finest detail about twice as wide."""
    local_scales = estimate.local_scales
    if local_scales is not None and local_scales.max() > 2 * local_scales.min():
        return replace(estimate, local_scales=np.maximum(local_scales, 2 * local_scales.min()))

    bandwidth = estimate.bandwidth
    if bandwidth.diagonal or Shear.of(estimate, view).is_slanted:
        return replace(estimate, bandwidth=bandwidth.scaled(2))

    # A thin kernel that lies across the mesh's lines must grow thicker, and no longer. This takes
    # its least variance to four times itself.
    least_variance = 1 - abs(bandwidth.correlation[0, 1])
    thickened = bandwidth.correlation + 3 * least_variance * np.eye(2)
    matrix = BandwidthMatrix.of_matrix(thickened, bandwidth.widths)
    return replace(estimate, bandwidth=matrix.for_kernel(estimate.spec))
