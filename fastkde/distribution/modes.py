"""Local maxima, by mean shift from a sample in every occupied cell."""

import math
from dataclasses import replace

import numpy as np

from fastkde.arrays import Array, moved, spread_indices, to_host
from fastkde.distribution.estimate import Estimate
from fastkde.distribution.slopes import log_slope, require_differentiable
from fastkde.rows import Rows
from fastkde.summation.planner import expecting

MOST_STARTS = 20_000
_CROWD = 64
_USUAL_ROUNDS, _MOST_ROUNDS = 30, 1000
# Lengths are in the kernel's standard deviations.
_CELL, _LONGEST_STEP, _SETTLED, _SAME = 0.7, 0.5, 1e-6, 0.02


def modes(estimate: Estimate) -> Array:
    """(k, d) on the host, highest first."""
    estimate.require_non_negative("modes")
    require_differentiable(estimate, 1, "modes")
    estimate = replace(estimate, rtol=min(estimate.rtol, 1e-7), atol=0.0)
    sigma = math.sqrt(estimate.built_in_shape("modes").variance)
    root, whitening = estimate.summed_bandwidth.root * sigma, estimate.summed_bandwidth.whitening / sigma
    points, factors = _starts(estimate, whitening)
    # A start that sits exactly on a saddle, as symmetric data can make it, would never leave.
    nudges = 1e-3 * factors[:, None] * np.random.default_rng(0).standard_normal(points.shape)
    points = _confined(estimate, points + nudges @ root.T)
    with expecting(_USUAL_ROUNDS):
        heights = _climb(estimate, points, factors, root, whitening)
    return points[_distinct(estimate, points, heights, factors, whitening)]


def _starts(estimate: Estimate, whitening: Array) -> tuple[Array, Array]:
    kept = estimate.on_host()
    kept = kept if kept.weights is None else kept.of_samples(np.flatnonzero(kept.weights))
    factors = np.ones(len(kept.rows)) if kept.factors is None else kept.factors
    first = _first_in_each_cell(whitening @ kept.rows.columns_from(kept.rows.middle), factors)
    first = first[spread_indices(len(first), MOST_STARTS)]
    return kept.rows[first].rounded, factors[first]


def _first_in_each_cell(columns: Array, factors: Array) -> Array:
    sizes = _CELL * np.exp2(np.floor(np.log2(factors)))
    # A random projection tells the cells apart, and is far quicker to sort than rows are.
    keys = np.einsum("k,kn->n", np.random.default_rng(0).random(len(columns)), np.floor(columns / sizes)) + sizes
    return np.unique(keys, return_index=True)[1]


def _confined(estimate: Estimate, points: Array) -> Array:
    return points if estimate.domain is None else estimate.domain.folded(points)


def _climb(estimate: Estimate, points: Array, factors: Array, root: Array, whitening: Array) -> Array:
    """Moves the points uphill in place, and returns their log-densities; NaN for one that gave way to another.

    Plain mean shift crawls where the density is much wider than the kernel, so each point stretches
    its shift by the curvature that it saw along its last step.
    """

    def look(at: Array) -> tuple[Array, Array]:
        heights, slopes = log_slope(estimate, Rows(moved(at, estimate.xp)), "modes")
        return to_host(heights), np.nan_to_num(to_host(slopes) @ root)

    (heights, slopes), stretch, active = look(points), factors**2, np.arange(len(points))
    power, gave_way = estimate.built_in_shape("modes").profile.power, np.zeros(len(points), bool)
    smooth = power is None or power >= 2  # a kink at the edge makes ripples, with modes between the cells
    for _ in range(_MOST_ROUNDS):
        steepness = np.linalg.norm(slopes[active], axis=1)
        stretch[active] = np.fmin(stretch[active], _LONGEST_STEP * factors[active] / steepness)
        if not len(active := active[stretch[active] * steepness > _SETTLED * factors[active]]):
            break
        steps = stretch[active, None] * slopes[active]
        moved_to = _confined(estimate, points[active] + steps @ root.T)
        new_heights, new_slopes = look(moved_to)
        bending = np.vecdot(steps, slopes[active] - new_slopes)
        still_rising = np.vecdot(steps, new_slopes) > 0
        better = new_heights > heights[active] - estimate.rtol * still_rising
        fitted = np.where(bending > 0, np.vecdot(steps, steps) / bending, 4 * stretch[active])
        stretch[active] = np.where(better, fitted, np.minimum(fitted, stretch[active] / 2))
        taken = active[better]
        points[taken], heights[taken], slopes[taken] = moved_to[better], new_heights[better], new_slopes[better]
        # A point in full stride that comes upon a higher one would only follow it.
        striding = taken[np.linalg.norm(steps[better], axis=1) > 0.9 * _LONGEST_STEP * factors[taken]]
        if smooth and len(striding) > _CROWD:
            order = np.argsort(-heights)
            columns = whitening @ (points[order] - points[order[0]]).T
            gave_way[np.setdiff1d(striding, order[_first_in_each_cell(columns, factors[order])])] = True
            active = active[~gave_way[active]]
    return np.where(gave_way, np.nan, heights)


def _distinct(estimate: Estimate, points: Array, heights: Array, factors: Array, whitening: Array) -> list[int]:
    """The highest point of each cluster."""
    found, remaining, domain = [], np.argsort(-heights)[: np.count_nonzero(~np.isnan(heights))], estimate.domain
    while len(remaining):
        found.append(top := int(remaining[0]))
        offsets = points[remaining] - points[top]
        if domain is not None and domain.periodic.any():
            periods = domain.length[domain.periodic]
            offsets[:, domain.periodic] -= periods * np.round(offsets[:, domain.periodic] / periods)
        remaining = remaining[np.square(offsets @ whitening.T).sum(axis=1) > (_SAME * factors[top]) ** 2]
    return found
