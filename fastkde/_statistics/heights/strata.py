"""The density at stratified draws.

A draw is a kernel and a point under it. Kernels are grouped by the density at their centres, and points by
their distance from the centre. A stratum is one group and one band of distances. Its mass is known exactly, and
strata shrink geometrically towards the tails, so draws can be sent where the highest or lowest densities are.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fastkde._statistics.heights.radii import kernel_offsets
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array, slices, to_host

_BEYOND = 4.0  # how far the strata go past the rarest probability, in log-odds
_RAREST = 100.0  # in log-odds
_GOLDEN = (math.sqrt(5) - 1) / 2
_NUMBERS_PER_BLOCK = 2**20
_OVERHANG = 0.7  # of the range of a stratum's heights: how far beyond it an unseen draw might fall


class Tally(NamedTuple):
    """The draws' log-densities in ascending order, and the mass up to and from each."""

    heights: Array
    below: Array
    above: Array

    def levels(self, probs: Array, shifts: Array | float = 0.0) -> Array:
        """The heights with `probs + shifts` of the mass above them; infinite past the ends."""
        from_below = self.below.searchsorted(1 - probs - shifts)
        from_above = len(self.heights) - 1 - self.above[::-1].searchsorted(probs + shifts)
        heights = self.heights[
            np.where(probs > 0.5, from_below, from_above).clip(0, len(self.heights) - 1)
        ]
        return np.select([probs + shifts <= 0, 1 - probs - shifts <= 0], [np.inf, -np.inf], heights)


class Strata:
    def __init__(self, terrain: Terrain, ranking: Array, probs: Array) -> None:
        """`ranking` orders the terrain's kernels by the density at their centres. Probabilities are in (0, 1)."""
        self._terrain = terrain
        self._rng = np.random.default_rng(0)
        lowest = math.floor(max(min(logit(probs.min()), 0), -_RAREST) - _BEYOND)
        highest = math.ceil(max(logit(probs.max()), 0) + _BEYOND)

        edges = np.array([-np.inf, *range(lowest, highest + 1), np.inf])
        self._within = expit(edges[:-1])
        self._beyond = expit(-edges[1:])
        self._band_masses = np.where(edges[1:] <= 0, np.diff(expit(edges)), -np.diff(expit(-edges)))

        shares = to_host(terrain.samples.shares)[ranking]
        self._kernels = ranking[shares > 0]
        shares = shares[shares > 0]
        groups = _groups(shares, -highest, -lowest)
        group_masses = np.bincount(groups, shares)
        self._kernel_ends = np.cumsum(
            shares / group_masses[groups]
        )  # group g lies between g and g + 1

        self.masses = np.outer(group_masses, self._band_masses).ravel()
        self.counts = np.zeros(len(self.masses), np.int64)
        self._least = np.full(len(self.masses), np.inf)
        self._greatest = np.full(len(self.masses), -np.inf)
        self._floors = np.full(len(self.masses), np.inf)  # the least that a draw's own kernel gave
        # For each draw:
        self._heights = np.empty(0)
        self._strata = np.empty(0, np.int32)
        self._follows = np.empty(
            0, bool
        )  # whether it is the next further out after the draw before it

    def draw(self, counts: Array) -> None:
        """So many more in each stratum, spread evenly over its distances and its kernels."""
        strata = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        firsts = np.cumsum(counts) - counts
        phases = self._rng.random(len(counts))
        heights = np.empty(len(strata))
        for block in slices(len(strata), max(_NUMBERS_PER_BLOCK // self._terrain.centres.d, 1)):
            own = strata[block]
            ordinals = np.arange(block.start, block.stop) - firsts[own]
            outwards = (ordinals + self._rng.random(len(own))) / counts[own]
            along_group = (phases[own] + _GOLDEN * ordinals) % 1
            heights[block], own_terms = self._heights_in(own, outwards, along_group)
            np.minimum.at(self._floors, own, own_terms)

        self.counts += counts
        np.minimum.at(self._least, strata, heights)
        np.maximum.at(self._greatest, strata, heights)
        self._heights = np.append(self._heights, heights)
        self._strata = np.append(self._strata, strata)
        self._follows = np.append(self._follows, np.diff(strata, prepend=-1) == 0)

    def tally(self) -> Tally:
        order = np.argsort(self._heights)
        masses = (self.masses / self.counts)[self._strata[order]]
        return Tally(self._heights[order], np.cumsum(masses), np.cumsum(masses[::-1])[::-1])

    def errors(self, height: float) -> Array:
        """The standard error of the mass above a height, in each stratum, from how often neighbouring draws differ."""
        height -= (
            2 * self._terrain.estimate.rtol
        )  # so that draws on a flat top do not differ by their errors alone
        above = self._heights >= height
        differing = self._follows[1:] & (above[1:] != above[:-1])
        changes = np.bincount(self._strata[1:][differing], minlength=len(self.masses))
        # A stratum whose draws came near the height without crossing it may only have been unlucky.
        gaps = np.maximum(self._least - height, height - self._greatest).clip(min=0)
        remoteness = np.nan_to_num(gaps / (_OVERHANG * (self._greatest - self._least)))
        missed = np.where(height < self._floors, 0.0, np.exp(-(remoteness**2)))
        return self.masses / self.counts * np.sqrt((changes + missed) / 2)

    def _heights_in(
        self, strata: Array, outwards: Array, along_group: Array
    ) -> tuple[Array, Array]:
        """The log-density at each draw, and its own kernel's part of that."""
        terrain = self._terrain
        groups, bands = np.divmod(strata, len(self._band_masses))
        kernels = self._kernels[
            self._kernel_ends[:-1].searchsorted(groups + along_group, side="right")
        ]
        within = self._within[bands] + outwards * self._band_masses[bands]
        beyond = self._beyond[bands] + (1 - outwards) * self._band_masses[bands]
        u = kernel_offsets(terrain.shape, terrain.centres.d, np.log(within / beyond), self._rng)
        offsets = terrain.offsets_under(kernels, u)
        own_terms = terrain.own_peaks[kernels] + terrain.shape.terms(u).log()
        return terrain.heights(terrain.centres[kernels], offsets), own_terms


def _groups(shares: Array, lowest: int, highest: int) -> Array:
    """Numbers 0, 1, ... for runs of kernels, one for each unit of the log-odds of the mass before them."""
    before = np.cumsum(shares) - shares / 2
    after = np.cumsum(shares[::-1])[::-1] - shares / 2
    log_odds = np.floor(np.log(before) - np.log(after)).clip(lowest, highest)
    return np.cumsum(np.diff(log_odds, prepend=log_odds[0]) != 0)
