"""The heights whose regions hold given shares of the mass."""

import math
from dataclasses import replace

import numpy as np

from fastkde.arrays import Array, moved, to_host
from fastkde.distribution.estimate import Estimate
from fastkde.distribution.grids import grid_density
from fastkde.distribution.sampling import draw
from fastkde.rows import Rows

_FEWEST_NODES, _MOST_NODES = 2**18, 2**23
_STEPS = (0.02, 0.15, 0.5)  # of the grid, in the kernel's standard deviations, for d = 1, 2, 3
_DRAWS_PER_ROUND, _MOST_DRAWS, _MOST_PAIRS = 2**16, 2**23, 1e11
_PRECISION = 0.003  # the standard error at which drawing stops


def heights_holding(densities: Array, volume: float, probs: Array) -> Array:
    """Given cells of this volume with these densities, the density above which each amount of mass lies."""
    densities = np.sort(densities, axis=None)[::-1]
    return np.interp(probs / volume, np.cumsum(densities) - densities / 2, densities)


def levels(estimate: Estimate, probs: Array) -> Array:
    """By quadrature where a grid can resolve the kernel, else from the density at repeatable random draws."""
    estimate.require_non_negative("levels")
    shape, d = estimate.built_in_shape("levels"), estimate.rows.d
    estimate = replace(estimate, rtol=1e-4, atol=0.0)
    if d <= len(_STEPS) and probs.size:
        low, high = estimate.extent(None if shape.profile.compact else 1.5 * shape.radius).T
        steps = _STEPS[d - 1] * math.sqrt(shape.variance) * estimate.finest_widths
        if (nodes := np.prod(counts := (high - low) / steps)) <= _MOST_NODES:
            counts = np.ceil(counts * max(_FEWEST_NODES * d / nodes, 1) ** (1 / d))
            counts += 3 * np.arange(d) ** 2  # equal steps would give whole shells of nodes the same height
            axes = [a + (b - a) * (np.arange(k) + 0.5) / k for a, b, k in zip(low, high, counts, strict=True)]
            density = to_host(grid_density(estimate, axes))
            return heights_holding(density, 1 / density.sum(), probs) * (probs < 1)
    return _from_draws(estimate, probs) * (probs < 1)


def _from_draws(estimate: Estimate, probs: Array) -> Array:
    rng, densities = np.random.default_rng(0), np.empty(0)
    most = min(_MOST_DRAWS, _MOST_PAIRS / len(estimate.rows))
    while True:
        points = draw(estimate, max(_DRAWS_PER_ROUND, len(densities)), rng, stratified=True)
        densities = np.append(densities, to_host(estimate.pdf(Rows(moved(points, estimate.xp)))))
        doubt = np.sqrt(probs * (1 - probs) / len(densities))
        below, heights, above = np.quantile(densities, 1 - (probs + np.multiply.outer([1, 0, -1], doubt)).clip(0, 1))
        if len(densities) >= most or (above - below <= 2 * _PRECISION * heights).all():
            return heights
