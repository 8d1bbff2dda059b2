"""The densities whose regions hold given shares of the mass."""

import math

import numpy as np

from fastkde._margins import levels as margins
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.heights.draws import levels_from_draws
from fastkde._statistics.heights.quadrature import levels_on_grid
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array

_LOG_TEN = math.log(10)


def levels(estimate: Estimate, probs: Array) -> Array:
    """For each p, the density t at which the region {f >= t} holds that share of the mass.

    It comes from a grid where one can vouch for it, else from the density at repeatable draws.
    """
    capabilities.require(estimate, "levels")
    terrain = Terrain.of(estimate, estimate.built_in_spec("levels"), margins.RTOL)
    distinct, places = np.unique(probs, return_inverse=True)
    below_one = distinct[distinct < 1]

    heights = levels_on_grid(terrain, below_one)
    missing = np.isnan(heights)
    if missing.any():
        heights[missing] = levels_from_draws(terrain, below_one[missing])

    densities = np.zeros(len(distinct))
    densities[: len(below_one)] = _densities(heights, below_one)
    # Neighbours that were found in different ways could be out of order.
    descending = np.maximum.accumulate(densities[::-1])[::-1]
    return descending[places]


def _densities(heights: Array, probs: Array) -> Array:
    """Raises for one that float64 cannot hold."""
    densities = np.exp(heights)
    is_lost = (densities < margins.LEAST_DENSITY) | np.isinf(densities)
    if is_lost.any():
        first = is_lost.argmax()
        raise ValueError(
            f"probs: the level for {probs[first]} is about 10^{heights[first] / _LOG_TEN:.0f}, "
            "which float64 cannot hold. Change the data's units: dividing them by s multiplies "
            "the density by s^d."
        )
    return densities
