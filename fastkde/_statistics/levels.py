"""The heights whose regions hold given shares of the mass."""

import math

import numpy as np

from fastkde._statistics.estimate import Estimate
from fastkde._statistics.heights.draws import HEIGHT_TOLERANCE, levels_from_draws
from fastkde._statistics.heights.quadrature import levels_on_grid
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array

_RTOL = 1e-4
# Below this, the spacing of float64 takes more than a tenth of the tolerance.
_LEAST_HEIGHT = float(np.finfo(np.float64).smallest_subnormal) * 10 / HEIGHT_TOLERANCE


def heights_holding(densities: Array, volume: float, probs: Array) -> Array:
    """Given cells of this volume with these densities, the density above which each amount of mass lies."""
    densities = np.sort(densities, axis=None)[::-1]
    return np.interp(probs / volume, np.cumsum(densities) - densities / 2, densities)


def levels(estimate: Estimate, probs: Array) -> Array:
    """By quadrature where a grid can vouch for them, else from the density at repeatable draws."""
    estimate.require_non_negative("levels")
    shape = estimate.built_in_spec("levels")
    terrain = Terrain.of(estimate, shape, _RTOL)
    distinct, places = np.unique(probs, return_inverse=True)
    wanted = distinct[distinct < 1]

    log_heights = levels_on_grid(terrain.estimate, shape, wanted)
    missing = np.isnan(log_heights)
    if missing.any():
        log_heights[missing] = levels_from_draws(terrain, wanted[missing])
    heights = np.zeros(len(distinct))
    # Neighbours that were found in different ways could be out of order.
    heights[: len(wanted)] = np.maximum.accumulate(_in_range(log_heights, wanted)[::-1])[::-1]
    return heights[places]


def _in_range(log_heights: Array, probs: Array) -> Array:
    heights = np.exp(log_heights)
    lost = np.flatnonzero((heights < _LEAST_HEIGHT) | np.isinf(heights))
    if len(lost):
        raise ValueError(
            f"probs: the level for {probs[lost[0]]} is about 10^{log_heights[lost[0]] / math.log(10):.0f}, which "
            "float64 cannot hold. Change the data's units: dividing them by s multiplies the density by s^d."
        )
    return heights
