"""The levels of a picture's contours: densities above which given shares of the mass lie.

`_statistics.levels` finds an estimate's levels. This module has what a picture needs besides:
levels for a kernel function, quicker ones from a grid that it has anyway, and those of the
interpolated surface that it really shows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._margins.plot import (
    BELOW_PLATEAU,
    CHECKING_DRAWS,
    CORRECTABLE_MISS,
    NEGLIGIBLE_MISS,
    SHARE_TOLERANCE,
)
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.levels import levels
from fastkde._statistics.sampling import draw
from fastkde._util.arrays import Array, Computing
from fastkde.plot._views import View


def density_at(estimate: Estimate, points: Array) -> Array:
    with Computing():
        return estimate.pdf(Coordinates(points))


@dataclass(frozen=True)
class WeightedDraws:
    """Repeatable random points and their weights, which together follow an estimate."""

    points: Array
    weights: Array

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        if isinstance(estimate.spec, KernelSpec):
            return cls(_draws_from(estimate), np.ones(CHECKING_DRAWS))
        # A kernel function cannot be drawn from, so this is importance sampling from Gaussians.
        proposal = replace(estimate, kernel=Kernel("gaussian"))
        points = _draws_from(proposal)
        density = density_at(estimate, points).clip(min=0)
        return cls(points, density / density_at(proposal, points))

    def levels_of(self, surface: Array, probs: Array) -> Array:
        """Given a surface's value at each draw, the value above which each share of them lies."""
        return np.quantile(surface, 1 - probs, weights=self.weights, method="inverted_cdf")

    def shares_above(self, surface: Array, levels: Array) -> Array:
        """The inverse of `levels_of`."""
        return np.array([np.average(surface > level, weights=self.weights) for level in levels])


def _draws_from(estimate: Estimate) -> Array:
    with Computing():
        return draw(estimate, CHECKING_DRAWS, np.random.default_rng(0))


def estimate_levels(estimate: Estimate, probs: Array, draws: WeightedDraws) -> Array:
    """As `KDE.levels`, but also for a kernel function."""
    if not isinstance(estimate.spec, KernelSpec):
        return draws.levels_of(density_at(estimate, draws.points), probs)
    with Computing():
        return levels(estimate, probs)


def grid_levels(
    estimate: Estimate, probs: Array, draws: WeightedDraws, view: View, density: Array
) -> Array:
    """As `estimate_levels`, but quicker, from the density on an even grid across the outer box."""
    # The trapezoidal rule gives each corner of a cell a quarter of its area.
    x_lengths, y_lengths = map(_trapezoidal_lengths, view.outer_box, density.shape)
    masses = density * np.outer(x_lengths, y_lengths)
    outside = 1 - probs.max()
    beyond = ~view.holds(draws.points)
    shares_beyond = draws.weights[beyond] / draws.weights.sum()
    missed = abs(1 - masses.sum())
    unexplained = min(missed, abs(missed - shares_beyond.sum()))
    if unexplained > CORRECTABLE_MISS * outside:
        return estimate_levels(estimate, probs, draws)

    # Nodes below this are too light, all together, to be in any region.
    matters = density > NEGLIGIBLE_MISS * outside / np.ptp(view.outer_box, axis=1).prod()
    levels_for = _levels_of_nodes(density[matters], masses[matters])
    found = levels_for(probs)
    if missed < NEGLIGIBLE_MISS * outside:
        return found

    # Islands beyond the view hold a part of each share.
    above = density_at(estimate, draws.points[beyond]) > found[:, np.newaxis]
    in_islands = above @ shares_beyond
    if in_islands.max() > CORRECTABLE_MISS * outside:
        return estimate_levels(estimate, probs, draws)
    return levels_for(np.maximum(probs - in_islands, 0))


def corrected_levels(
    proposed: Array,
    probs: Array,
    interpolate: Callable[[Array], Array],
    estimate: Estimate,
    draws: WeightedDraws,
    view: View,
) -> Array:
    """The levels, each replaced if the interpolated density's region above it has the wrong share.

    Where the density is nearly flat, as along a ridge, a small error between nodes moves an outline
    far.
    """
    surface = interpolate(draws.points)
    # A logarithmic axis hides the part of a region below 0, which still counts towards its share.
    hidden = ~view.could_show(draws.points)
    if hidden.any():
        surface[hidden] = density_at(estimate, draws.points[hidden])

    wrong = np.abs(draws.shares_above(surface, proposed) - probs) > SHARE_TOLERANCE
    if not wrong.any():
        return proposed
    # A plateau cannot be cut, so it is taken in whole. Two values on it may differ by twice rtol.
    lowering = max(2 * estimate.rtol, BELOW_PLATEAU)
    replacements = draws.levels_of(surface, probs) * (1 - lowering)
    return np.where(wrong, replacements, proposed)


def _trapezoidal_lengths(ends: Array, count: int) -> Array:
    lengths = np.full(count, np.ptp(ends) / (count - 1))
    lengths[[0, -1]] /= 2
    return lengths


def _levels_of_nodes(densities: Array, masses: Array) -> Callable[[Array], Array]:
    """What gives, for each share of the mass, the density above which it lies."""
    densest_first = densities.argsort()[::-1]
    masses = masses[densest_first]
    mass_above = masses.cumsum() - masses / 2
    return lambda probs: np.interp(probs, mass_above, densities[densest_first])
