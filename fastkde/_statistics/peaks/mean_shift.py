"""The quick, rough climb from a sample in every occupied cell. It can stop on a gentle slope or a saddle."""

import numpy as np

from fastkde._model.coordinates import Coordinates
from fastkde._statistics.peaks.sites import Sites
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array, spread_indices

MOST_STARTS = 20_000
USUAL_ROUNDS = 30
_MOST_ROUNDS = 300
_CROWD = 64  # with fewer points in full stride, looking for those that meet does not pay
_CELL = 0.7
_NUDGE = 1e-3
_LONGEST_STEP = 0.5
_FULL_STRIDE = 0.9 * _LONGEST_STEP
_SETTLED = 1e-6
_GROWTH = 4  # of the stretch, where the last step saw no curvature


def mean_shift(terrain: Terrain) -> Sites:
    """Where the climbs end."""
    starts, factors = _starts(terrain)
    # A start that sits exactly on a saddle, as symmetric data can make it, would never leave.
    nudges = (
        _NUDGE * factors[:, None] * np.random.default_rng(0).standard_normal(starts.value.shape)
    )
    offsets, heights = _climb(terrain, starts, nudges, factors)
    arrived = np.flatnonzero(heights > -np.inf)
    return Sites.at(terrain, starts[arrived], offsets[arrived], heights[arrived])


def _starts(terrain: Terrain) -> tuple[Coordinates, Array]:
    """Centres of kernels, and their factors."""
    rows = terrain.centres
    factors = terrain.factors
    first = _first_in_each_cell(terrain.whitening @ rows.columns_from(rows.middle), factors)
    first = first[spread_indices(len(first), MOST_STARTS)]
    return rows[first], factors[first]


def _first_in_each_cell(columns: Array, factors: Array) -> Array:
    sizes = _CELL * np.exp2(np.floor(np.log2(factors)))
    # A random projection tells the cells apart, and is far quicker to sort than rows are.
    projection = np.random.default_rng(0).random(len(columns))
    keys = np.einsum("k,kn->n", projection, np.floor(columns / sizes)) + sizes
    return np.unique(keys, return_index=True)[1]


def _climb(
    terrain: Terrain, starts: Coordinates, offsets: Array, factors: Array
) -> tuple[Array, Array]:
    """The final offsets and log-densities; -inf for a point that gave way to another.

    Plain mean shift crawls where the density is much wider than the kernel, so each point stretches
    its shift by the curvature that it saw along its last step.
    """
    heights, slopes = terrain.survey(starts, offsets)
    stretch = factors**2
    active = np.arange(len(starts))
    gave_way = np.zeros(len(starts), bool)
    for _ in range(_MOST_ROUNDS):
        steepness = np.linalg.norm(slopes[active], axis=1)
        stretch[active] = np.fmin(stretch[active], _LONGEST_STEP * factors[active] / steepness)
        moving = stretch[active] * steepness > _SETTLED * factors[active]
        sloping = (
            steepness * factors[active] > terrain.estimate.rtol
        )  # a fainter slope could be an error of the sum
        active = active[moving & sloping]
        if not len(active):
            break

        steps = stretch[active, None] * slopes[active]
        new_heights, new_slopes = terrain.survey(starts[active], offsets[active] + steps)
        still_rising = np.vecdot(steps, new_slopes) > 0
        better = new_heights > heights[active] - np.where(still_rising, terrain.estimate.rtol, 0.0)
        bending = np.vecdot(steps, slopes[active] - new_slopes)
        fitted = np.where(bending > 0, np.vecdot(steps, steps) / bending, _GROWTH * stretch[active])
        stretch[active] = np.where(better, fitted, np.minimum(fitted, stretch[active] / 2))

        taken = active[better]
        offsets[taken] += steps[better]
        heights[taken] = new_heights[better]
        slopes[taken] = new_slopes[better]

        # A point in full stride that comes upon a higher one would only follow it.
        # Not so with a kink at the kernel's edge, whose ripples have modes between the cells.
        striding = taken[np.linalg.norm(steps[better], axis=1) > _FULL_STRIDE * factors[taken]]
        if _merges_paths(terrain) and len(striding) > _CROWD:
            leaders = _highest_in_each_cell(
                terrain, terrain.located(starts, offsets), heights, factors
            )
            gave_way[np.setdiff1d(striding, leaders)] = True
            active = active[~gave_way[active]]
    return offsets, np.where(gave_way, -np.inf, heights)


def _merges_paths(terrain: Terrain) -> bool:
    return terrain.smooth or not terrain.shape.profile.compact


def _highest_in_each_cell(
    terrain: Terrain, points: Coordinates, heights: Array, factors: Array
) -> Array:
    order = np.argsort(-heights)
    columns = terrain.whitening @ points[order].columns_from(points.value[order[0]])
    return order[_first_in_each_cell(columns, factors[order])]
