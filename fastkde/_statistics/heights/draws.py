"""Levels from stratified draws, which go on until the levels are accurate or a budget is spent.

A doubt is a few standard errors over the tolerance, so a level is accurate once its doubt is at
most 1.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from fastkde._margins import levels as margins
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_derivatives import differentiable
from fastkde._statistics.heights.radii import kernel_offsets
from fastkde._statistics.heights.strata import Strata, Tally
from fastkde._statistics.peaks.ascent import ascend
from fastkde._statistics.peaks.sites import Sites, first_of_each
from fastkde._statistics.terrain import Terrain
from fastkde._tuning.levels import DRAWS_PER_RANKING_SAMPLE, FIRST_DRAWS, MOST_GROWTH
from fastkde._util.arrays import Array, spread_indices
from fastkde._util.caching import cached_property


def levels_from_draws(terrain: Terrain, probs: Array) -> Array:
    """Heights, for ascending probabilities below 1."""
    overview = _Overview(terrain)
    heights = np.empty(len(probs))
    is_positive = probs > 0
    if is_positive.any():
        heights[is_positive] = _levels_below_the_peak(overview, probs[is_positive])
    if not is_positive.all():
        heights[~is_positive] = overview.peak
    return heights


@dataclass(frozen=True)
class _Overview:
    """What steers the draws. Each part is found only if it is needed."""

    terrain: Terrain

    @cached_property
    def budget(self) -> int:
        """The most draws."""
        d = self.terrain.d
        if d <= margins.MOST_CHEAP_AXES:
            return margins.MOST_DRAWS
        work_per_draw = d * (len(self.terrain.centres) + margins.COST_OF_DRAWING)
        return min(max(margins.WORK // work_per_draw, margins.FEWEST_DRAWS), margins.MOST_DRAWS)

    @cached_property
    def ranking(self) -> Array:
        """The kernels, from the lowest density at their centres to the highest."""
        terrain = self.terrain
        points = self._in_domain(terrain.centres)
        most_samples = self.budget // DRAWS_PER_RANKING_SAMPLE
        if len(points) <= most_samples:
            return np.argsort(terrain.heights_at(points))
        # It only steers, so a subsample and each kernel's own peak will do.
        index = terrain.estimate.xp.asarray(spread_indices(len(points), most_samples))
        subsample = replace(terrain, estimate=terrain.part_with_weight.of_samples(index))
        own_peaks = terrain.tilted(terrain.own_peaks, points)
        return np.argsort(np.logaddexp(subsample.heights_at(points), own_peaks))

    @cached_property
    def peak(self) -> float:
        """The greatest height that is reached from the highest centres and draws."""
        terrain = self.terrain
        # Where the edges of kernels overlap, there can be a peak to which no centre leads.
        sites = self._highest_centres().followed_by(self._highest_draws())
        peak = float(sites.heights.max())
        if not differentiable(terrain.kernel.profile, 1):
            return peak
        return max(peak, float(ascend(terrain, sites, margins.CLIMBING_ROUNDS).heights.max()))

    def _highest_centres(self) -> Sites:
        terrain = self.terrain
        points = self._in_domain(terrain.centres[self.ranking[-margins.CLIMBERS :]])
        heights = terrain.heights_at(points)
        return Sites(points=points, heights=heights, scales=terrain.typical_scales(points))

    def _highest_draws(self) -> Sites:
        terrain = self.terrain
        rng = np.random.default_rng(0)
        count = min(margins.SCOUTS, margins.MOST_SCOUT_NUMBERS // terrain.d)
        kernels = rng.choice(len(terrain.centres), count, p=terrain.shares)
        u = kernel_offsets(terrain.kernel, terrain.d, rng.logistic(size=count), rng)
        anchors = terrain.centres[kernels]
        offsets = terrain.offsets_under(kernels, u)
        heights = terrain.heights(anchors, offsets)
        highest = np.argsort(heights)[-margins.CLIMBERS :]
        return Sites.at(terrain, anchors[highest], offsets[highest], heights[highest])

    def _in_domain(self, centres: Coordinates) -> Coordinates:
        return self.terrain.located(centres, np.zeros(centres.value.shape))


def _levels_below_the_peak(overview: _Overview, probs: Array) -> Array:
    strata = Strata(overview.terrain, overview.ranking, probs)
    by_mass = np.round(FIRST_DRAWS * strata.masses).astype(np.int64)
    strata.draw(margins.FIRST_IN_A_STRATUM + by_mass)
    checked = probs[first_of_each(np.round(margins.CHECKS_PER_LOG_ODDS * logit(probs)))]
    while True:
        tally = strata.tally()
        spent = int(strata.counts.sum())
        errors = np.array([strata.errors(height) for height in tally.levels(checked)])
        doubts = _doubts(overview, tally, checked, np.hypot.reduce(errors, axis=1), spent)
        if (doubts <= 1).all():
            return tally.levels(probs)

        # The draws double, but stop at the budget to be judged there.
        left = overview.budget - spent
        count = min(spent, left) if left > 0 else spent
        strata.draw(_allocation(strata, errors[doubts > 1], max(count, FIRST_DRAWS)))


def _doubts(
    overview: _Overview, tally: Tally, probs: Array, mass_errors: Array, spent: int
) -> Array:
    """Of the heights or, once the budget is spent, of the masses if those are smaller.

    Raises for an extreme probability whose height cannot be found within the budget.
    """
    share_spent = spent / overview.budget
    if share_spent < 1:
        doubts = _height_doubts(overview, tally, probs, margins.AIMED_ERRORS * mass_errors)
        if share_spent >= margins.TRIAL_SHARE:
            # Once the draws have found their strata, errors fall no faster than in proportion.
            _refuse_extremes(probs[doubts * share_spent > 1], overview.budget)
        return doubts

    mass_shifts = margins.REQUIRED_ERRORS * mass_errors
    height_doubts = _height_doubts(overview, tally, probs, mass_shifts)
    _refuse_extremes(probs[height_doubts > 1], overview.budget)
    mass_doubts = mass_shifts / (margins.MASS_TOLERANCE * np.sqrt(probs * (1 - probs)))
    return np.minimum(height_doubts, mass_doubts)


def _height_doubts(overview: _Overview, tally: Tally, probs: Array, mass_shifts: Array) -> Array:
    """How far the levels move if the masses are off by so much, in units of the tolerance."""
    heights = tally.levels(probs)
    highest = tally.levels(probs, -mass_shifts)
    lowest = tally.levels(probs, mass_shifts)
    if np.isposinf(highest).any():
        highest = np.minimum(highest, max(overview.peak, tally.heights[-1]))
    moves = np.maximum(highest - heights, heights - lowest)
    return np.nan_to_num(moves, nan=np.inf, posinf=np.inf) / margins.HEIGHT_TOLERANCE


def _refuse_extremes(failing_probs: Array, budget: int) -> None:
    least = margins.LEAST_ORDINARY
    greatest = margins.GREATEST_ORDINARY
    extremes = failing_probs[(failing_probs < least) | (failing_probs > greatest)]
    if len(extremes):
        raise ValueError(
            f"probs: the level for {extremes[0]} lies too far out to be found within "
            f"{margins.HEIGHT_TOLERANCE:.0%} from {budget:,} draws. "
            f"Ask for a probability nearer to the range {least} to {greatest}."
        )


def _allocation(strata: Strata, errors: Array, total: int) -> Array:
    """About `total` more draws, shared among the strata given their (levels, strata) errors.

    Most go by Neyman's allocation, in proportion to each stratum's mass times its standard
    deviation, with the same say for each level.
    """
    deviations = errors * np.sqrt(strata.counts)
    needs_by_level = np.nan_to_num(deviations / deviations.sum(axis=1, keepdims=True))
    needs = np.hypot.reduce(needs_by_level, axis=0, initial=0.0)
    ideal_counts = (strata.counts.sum() + total) * np.nan_to_num(needs / needs.sum())
    lacking = (ideal_counts - strata.counts).clip(0, MOST_GROWTH * strata.counts)

    total_by_need = total * (1 - margins.SHARE_BY_MASS - margins.SHARE_ALIKE)
    by_need = lacking * total_by_need / max(lacking.sum(), total_by_need)
    fixed_shares = margins.SHARE_BY_MASS * strata.masses + margins.SHARE_ALIKE / len(lacking)
    return np.ceil(by_need + total * fixed_shares).astype(np.int64)
