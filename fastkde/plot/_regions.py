"""Draws the densest regions of a two-dimensional estimate that hold given shares of its mass."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.grids import grid_axes, grid_density
from fastkde._util.arrays import Array, Computing
from fastkde.plot._heights import Draws, corrected, density_at, heights_of, heights_on_grid
from fastkde.plot._kernels import resolving_counts
from fastkde.plot._mesh import Shear, mesh_above
from fastkde.plot._outlines import outlines
from fastkde.plot._views import View

_MOST_GRID_NODES = 2**19
_HEADROOM = 1.001  # the top of the last filled band, over the highest density
_MESH_DEPTH = 0.8  # of the lowest height, which leaves room to correct it
_HAIRLINE = {
    "edgecolor": "face",
    "linewidth": 0.8,
    "capstyle": "round",
    "joinstyle": "round",
    "antialiased": True,
}


@dataclass(frozen=True)
class Regions:
    """What to draw."""

    estimate: Estimate
    probabilities: Array
    view: View
    filled: bool
    heights: Array | None = None  # without them, they are found in the quickest way that serves

    def draw(self, ax: Any, size: Any, style: dict[str, Any]) -> Any:
        """Returns the contour set."""
        contour = partial(ax.contourf if self.filled else ax.contour, **style)
        sizes = [len(nodes) for nodes in grid_axes(self.estimate, size, self.view.box)]
        counts = np.maximum(sizes, resolving_counts(self.estimate, self.view.box))
        linear = all(scale.linear for scale in self.view.scales)
        if linear and counts.prod() <= max(_MOST_GRID_NODES, math.prod(sizes)):
            return self._on_grid(contour, counts.astype(int).tolist())
        drawn = self._on_mesh(contour, sizes)
        if self.filled and not {"edgecolor", "edgecolors", "hatches"} & style.keys():
            drawn.set(**_HAIRLINE)  # or a region thinner than a pixel would vanish
        return drawn

    def _on_grid(self, contour: Callable[..., Any], counts: list[int]) -> Any:
        x, y = grid_axes(self.estimate, counts, self.view.box)
        with Computing():
            density = grid_density(self.estimate, [x, y])
        draws = Draws.of(self.estimate)
        heights = self.heights
        if heights is None:
            heights = heights_on_grid(self.estimate, self.probabilities, draws, self.view, density)
        surface = RegularGridInterpolator((x, y), density, bounds_error=False, fill_value=0.0)
        heights = corrected(heights, self.probabilities, surface, self.estimate, draws, self.view)
        # A rim of zeros closes the outlines along walls.
        x, y = (np.pad(nodes, 1, mode="edge") for nodes in (x, y))
        return contour(x, y, np.pad(density, 1).T, self._levels(heights, density))

    def _on_mesh(self, contour: Callable[..., Any], sizes: list[int]) -> Any:
        estimate = self.estimate
        draws = Draws.of(estimate)
        heights = (
            heights_of(estimate, self.probabilities, draws)
            if self.heights is None
            else self.heights
        )
        while True:
            mesh = mesh_above(estimate, _MESH_DEPTH * heights.min(), self.view, sizes, draws.points)
            if mesh is not None:
                break
            # The detail is far finer than a pixel. Regions of a smoother surface can hold the same shares.
            estimate = _smoothed(estimate, self.view)
            heights = draws.heights_holding(density_at(estimate, draws.points), self.probabilities)
        heights = corrected(heights, self.probabilities, mesh.at, estimate, draws, self.view)

        # Matplotlib makes a contour set only from a full grid, so one cell's paths are replaced.
        x, y = self.view.box
        peak = mesh.density.max()
        drawn = contour(x, y, [[0, 0], [peak, peak]], self._levels(heights, mesh.density))
        drawn.set_paths(outlines(mesh, drawn.levels, self.filled, drawn.extend, self.view))
        return drawn

    def _levels(self, heights: Array, density: Array) -> Array:
        heights = np.unique(heights)
        if not self.filled:
            return heights
        return np.append(heights, _HEADROOM * max(density.max(), heights[-1]))


def _smoothed(estimate: Estimate, view: View) -> Estimate:
    """With its finest detail about twice as wide."""
    factors = estimate.local_scales
    if factors is not None and factors.max() > 2 * factors.min():
        return replace(estimate, local_scales=np.maximum(factors, 2 * factors.min()))
    bandwidth = estimate.bandwidth
    if bandwidth.diagonal or Shear.of(estimate, view).slope != 0:
        return replace(estimate, bandwidth=bandwidth.scaled(2))
    # A thin kernel that lies across the mesh's lines must grow thicker, and no longer.
    correlation = bandwidth.correlation
    thickened = correlation + np.eye(2) * 3 * (1 - abs(correlation[0, 1]))
    return replace(
        estimate,
        bandwidth=BandwidthMatrix.of_matrix(thickened, bandwidth.widths).for_kernel(estimate.spec),
    )
