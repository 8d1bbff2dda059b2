"""The heights at which contours are drawn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.levels import heights_holding, levels
from fastkde._statistics.sampling import draw
from fastkde._util.arrays import Array, Computing
from fastkde.plot._views import View

_DRAWS = 2**15
_SHARE_TOLERANCE = 0.015  # over five standard errors of a share of that many draws
_MOST_MISSED = (
    0.1  # the mass that a grid may miss, as a share of that outside the outermost contour
)
_NEGLIGIBLY_MISSED = 0.01
_BELOW_PLATEAU = 1e-9


@dataclass(frozen=True)
class Draws:
    """Repeatable points and their weights, which together follow an estimate."""

    points: Array
    weights: Array

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        rng = np.random.default_rng(0)
        with Computing():
            if isinstance(estimate.spec, KernelSpec):
                return cls(draw(estimate, _DRAWS, rng), np.ones(_DRAWS))
            # A kernel function cannot be drawn from, so Gaussians stand in for it.
            proposal = replace(estimate, kernel=Kernel("gaussian"))
            points = draw(proposal, _DRAWS, rng)
        return cls(points, density_at(estimate, points).clip(min=0) / density_at(proposal, points))

    def heights_holding(self, density: Array, probabilities: Array) -> Array:
        """Given a surface's value at each draw, the height above which each share of them lies."""
        return np.quantile(density, 1 - probabilities, weights=self.weights, method="inverted_cdf")


def density_at(estimate: Estimate, points: Array) -> Array:
    with Computing():
        return estimate.pdf(Coordinates(points))


def heights_of(estimate: Estimate, probabilities: Array, draws: Draws) -> Array:
    if not isinstance(estimate.spec, KernelSpec):
        return draws.heights_holding(density_at(estimate, draws.points), probabilities)
    with Computing():
        return levels(estimate, probabilities)


def heights_on_grid(
    estimate: Estimate, probabilities: Array, draws: Draws, view: View, density: Array
) -> Array:
    """The same, but quicker, from the density on an even grid across the view."""
    # The trapezoidal rule gives each corner of a cell a quarter of its area.
    corners = np.stack([density[:-1, :-1], density[:-1, 1:], density[1:, :-1], density[1:, 1:]])
    area = np.ptp(view.box, axis=1).prod() / corners.size
    missed = abs(1 - corners.sum() * area)
    rest = 1 - probabilities.max()
    if missed > _MOST_MISSED * rest:
        return heights_of(estimate, probabilities, draws)
    heights = heights_holding(corners, area, probabilities)
    if missed < _NEGLIGIBLY_MISSED * rest:
        return heights
    # Islands beyond the view hold a part of each share.
    beyond = ~view.holds(draws.points)
    above = density_at(estimate, draws.points[beyond]) > heights[:, np.newaxis]
    in_islands = above @ draws.weights[beyond] / draws.weights.sum()
    return heights_holding(corners, area, np.maximum(probabilities - in_islands, 0))


def corrected(
    heights: Array,
    probabilities: Array,
    surface: Callable[[Array], Array],
    estimate: Estimate,
    draws: Draws,
    view: View,
) -> Array:
    """The heights, each replaced if the drawn surface's region above it does not hold its share of the draws.

    Where the density is nearly flat, as along a ridge, a small error between nodes moves an outline far.
    """
    density = surface(draws.points)
    # A logarithmic axis hides the part of a region that lies below 0, which still counts towards its share.
    shown = np.all(
        [scale.shows(values) for scale, values in zip(view.scales, draws.points.T, strict=True)],
        axis=0,
    )
    if not shown.all():
        density[~shown] = density_at(estimate, draws.points[~shown])
    held = np.array([np.average(density > height, weights=draws.weights) for height in heights])
    wrong = np.abs(held - probabilities) > _SHARE_TOLERANCE
    if not wrong.any():
        return heights
    # A plateau cannot be cut, so it is taken in whole.
    found = draws.heights_holding(density, probabilities) * (
        1 - max(2 * estimate.rtol, _BELOW_PLATEAU)
    )
    return np.where(wrong, found, heights)
