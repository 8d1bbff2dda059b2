"""Levels from stratified draws, which go on until the levels are accurate or a budget is spent."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from fastkde._model.kernel_derivatives import differentiable
from fastkde._statistics.heights.radii import kernel_offsets
from fastkde._statistics.heights.strata import Strata, Tally
from fastkde._statistics.peaks.ascent import ascend
from fastkde._statistics.peaks.sites import Sites
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array, spread_indices, to_host
from fastkde._util.caching import cached_property

HEIGHT_TOLERANCE = 0.01  # in the logarithm
ORDINARY = (
    0.001,
    0.999,
)  # probabilities for which an accurate mass will do, where the height cannot be had
_MASS_TOLERANCE = 0.01  # times sqrt(p (1 - p))
_AIM = 3.0  # standard errors that should fit in the tolerance
_ENOUGH = 2.5  # and that must

_FIRST_DRAWS = 2**14
_FIRST_IN_A_STRATUM = 16
_FEWEST_DRAWS = 2**17  # in a budget
_MOST_DRAWS = 2**21
_WORK = 2**35  # a budget's draws, times d, times the samples
_COST_OF_DRAWING = 1000  # in samples
# Of a round's draws, whatever the errors are:
_SHARE_BY_MASS = 0.1
_SHARE_ALIKE = 0.1
_MOST_GROWTH = 16  # of a stratum's draws in one round, as an error from few draws is a poor guide
_TRIAL_SHARE = 0.125  # of the budget, before a level may be given up
_CHECKS_PER_LOG_ODDS = 10

_SCOUTS = 2**15  # draws in search of the peak
_MOST_SCOUT_NUMBERS = 2**20
_CLIMBERS = 256
_CLIMBING_ROUNDS = 50


def levels_from_draws(terrain: Terrain, probs: Array) -> Array:
    """Log-densities, for ascending probabilities below 1."""
    centres = _Centres(terrain)
    heights = np.empty(len(probs))
    inside = probs > 0
    if inside.any():
        heights[inside] = _levels_inside(centres, probs[inside])
    if not inside.all():
        heights[~inside] = centres.peak
    return heights


def most_draws(n: int, d: int) -> int:
    """The budget. Sums in up to three dimensions take far less than a term for each pair."""
    if d <= 3:
        return _MOST_DRAWS
    return min(max(_WORK // (d * (n + _COST_OF_DRAWING)), _FEWEST_DRAWS), _MOST_DRAWS)


@dataclass(frozen=True)
class _Centres:
    """What the density at the kernels' centres tells."""

    terrain: Terrain

    @property
    def budget(self) -> int:
        return most_draws(len(self.terrain.centres), self.terrain.centres.d)

    @cached_property
    def ranking(self) -> Array:
        """From the lowest density to the highest. It only steers, so a subsample and each kernel's own peak will do."""
        terrain = self.terrain
        samples = terrain.samples
        points = terrain.located(terrain.centres, np.zeros(terrain.centres.value.shape))
        if len(points) <= self.budget // 4:
            return np.argsort(terrain.heights_at(points))
        subsample = samples.of_samples(
            samples.xp.asarray(spread_indices(len(points), self.budget // 4))
        )
        rough_heights = Terrain(subsample, terrain.shape).heights_at(points)
        return np.argsort(np.logaddexp(rough_heights, terrain.own_peaks))

    @cached_property
    def peak(self) -> float:
        """The greatest log-density that is reached from the highest centres and draws."""
        terrain = self.terrain
        highest = terrain.centres[self.ranking[-_CLIMBERS:]]
        points = terrain.located(highest, np.zeros(highest.value.shape))
        sites = Sites(points, terrain.heights_at(points), terrain.widths(points))
        # Where the edges of kernels overlap, there can be a peak to which no centre leads.
        sites = sites.followed_by(_highest_draws(terrain))
        if not differentiable(terrain.shape.profile, 1):
            return float(sites.heights.max())
        return float(
            max(sites.heights.max(), ascend(terrain, sites, _CLIMBING_ROUNDS).heights.max())
        )


def _highest_draws(terrain: Terrain) -> Sites:
    rng = np.random.default_rng(0)
    d = terrain.centres.d
    count = min(_SCOUTS, _MOST_SCOUT_NUMBERS // d)
    kernels = rng.choice(len(terrain.centres), count, p=to_host(terrain.samples.shares))
    offsets = terrain.offsets_under(
        kernels, kernel_offsets(terrain.shape, d, rng.logistic(size=count), rng)
    )
    heights = terrain.heights(terrain.centres[kernels], offsets)
    highest = np.argsort(heights)[-_CLIMBERS:]
    return Sites.at(terrain, terrain.centres[kernels[highest]], offsets[highest], heights[highest])


def _levels_inside(centres: _Centres, probs: Array) -> Array:
    strata = Strata(centres.terrain, centres.ranking, probs)
    strata.draw(_first_counts(strata, _FIRST_DRAWS))
    # Probabilities that are very close have the same errors.
    checked = probs[np.unique(np.round(_CHECKS_PER_LOG_ODDS * logit(probs)), return_index=True)[1]]
    ordinary = (checked >= ORDINARY[0]) & (checked <= ORDINARY[1])
    while True:
        tally = strata.tally()
        spent = int(strata.counts.sum())
        errors = np.array([strata.errors(height) for height in tally.levels(checked)])
        mass_errors = np.hypot.reduce(errors, axis=1)
        height_doubts = _height_doubts(centres, tally, checked, _AIM * mass_errors)
        if spent < centres.budget:
            doubts = height_doubts
            # Once the draws have found their strata, errors fall no faster than in proportion.
            share_spent = spent / centres.budget
            failing = (share_spent >= _TRIAL_SHARE) & (doubts * share_spent > 1)
        else:
            doubts = _height_doubts(centres, tally, checked, _ENOUGH * mass_errors)
            failing = doubts > 1
            mass_doubts = (
                _ENOUGH * mass_errors / (_MASS_TOLERANCE * np.sqrt(checked * (1 - checked)))
            )
            doubts = np.minimum(doubts, mass_doubts)
        if (failing & ~ordinary).any():
            raise _out_of_reach(checked[failing & ~ordinary][0], centres)
        if (doubts <= 1).all():
            return tally.levels(probs)
        wanted = spent if spent >= centres.budget else min(spent, centres.budget - spent)
        strata.draw(_next_counts(strata, errors[doubts > 1], max(wanted, _FIRST_DRAWS)))


def _height_doubts(centres: _Centres, tally: Tally, probs: Array, mass_doubts: Array) -> Array:
    """How far the levels move if the masses are off by so much, in units of the tolerance."""
    heights = tally.levels(probs)
    highest = tally.levels(probs, -mass_doubts)
    lowest = tally.levels(probs, mass_doubts)
    if np.isposinf(highest).any():
        highest = np.minimum(highest, max(centres.peak, tally.heights[-1]))
    return (
        np.nan_to_num(np.maximum(highest - heights, heights - lowest), nan=np.inf, posinf=np.inf)
        / HEIGHT_TOLERANCE
    )


def _first_counts(strata: Strata, total: int) -> Array:
    return _FIRST_IN_A_STRATUM + np.round(total * strata.masses).astype(np.int64)


def _next_counts(strata: Strata, errors: Array, total: int) -> Array:
    """Neyman's allocation, with the same say for each of the levels whose (levels, strata) errors these are."""
    spreads = errors * np.sqrt(strata.counts)
    needs = np.hypot.reduce(
        np.nan_to_num(spreads / spreads.sum(axis=1, keepdims=True)), axis=0, initial=0.0
    )
    ideal = (strata.counts.sum() + total) * np.nan_to_num(needs / needs.sum())
    lacking = (ideal - strata.counts).clip(0, _MOST_GROWTH * strata.counts)
    by_need = total * (1 - _SHARE_BY_MASS - _SHARE_ALIKE)
    counts = lacking * by_need / max(lacking.sum(), by_need)
    counts += total * (_SHARE_BY_MASS * strata.masses + _SHARE_ALIKE / len(counts))
    return np.ceil(counts).astype(np.int64)


def _out_of_reach(prob: float, centres: _Centres) -> ValueError:
    return ValueError(
        f"probs: the level for {prob} lies too far out to be found within {HEIGHT_TOLERANCE:.0%} from "
        f"{centres.budget:,} draws. Ask for a probability nearer to the range {ORDINARY[0]} to {ORDINARY[1]}."
    )
