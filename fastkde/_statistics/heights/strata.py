"""The density at stratified draws.

A draw is a kernel and a point under it. Kernels are put in groups by the density at their centres,
and points in shells by their distance from the centre. A stratum is one group and one shell. Its
mass is known exactly, and strata shrink geometrically towards the tails, so draws can be sent where
the highest or lowest densities are.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fastkde._margins.levels import OVERHANG, RAREST_LOG_ODDS, STRATA_BEYOND
from fastkde._statistics.heights.radii import kernel_offsets
from fastkde._statistics.terrain import Terrain
from fastkde._tuning.levels import NUMBERS_PER_BLOCK
from fastkde._util.arrays import Array, slices

_GOLDEN_STEP = (math.sqrt(5) - 1) / 2  # its multiples spread most evenly round a circle of length 1


class Tally(NamedTuple):
    """The draws' heights in ascending order, and the mass up to and from each."""

    heights: Array
    below: Array
    above: Array

    def levels(self, probs: Array, shifts: Array | float = 0.0) -> Array:
        """The heights with `probs + shifts` of the mass above them; infinite past the ends."""
        mass_above = probs + shifts
        mass_below = 1 - probs - shifts
        last = len(self.heights) - 1
        from_below = self.below.searchsorted(mass_below)
        from_above = last - self.above[::-1].searchsorted(mass_above)
        # The smaller of the two masses has the more digits.
        ranks = np.where(probs > 0.5, from_below, from_above)
        heights = self.heights[ranks.clip(0, last)]
        return np.select([mass_above <= 0, mass_below <= 0], [np.inf, -np.inf], heights)


class Strata:
    """The draws so far. Stratum number `group * shells + shell` has `masses` and `counts`."""

    def __init__(self, terrain: Terrain, ranking: Array, probs: Array) -> None:
        """`ranking` orders the kernels by the density at their centres. `probs` are in (0, 1)."""
        self._terrain = terrain
        self._rng = np.random.default_rng(0)
        least_log_odds = math.floor(
            np.clip(logit(probs.min()), -RAREST_LOG_ODDS, 0) - STRATA_BEYOND
        )
        greatest_log_odds = math.ceil(max(logit(probs.max()), 0) + STRATA_BEYOND)

        # For each shell:
        edges = np.array([-np.inf, *range(least_log_odds, greatest_log_odds + 1), np.inf])
        self._mass_within = expit(edges[:-1])
        self._mass_beyond = expit(-edges[1:])
        is_inner = edges[1:] <= 0
        self._shell_masses = np.where(is_inner, np.diff(expit(edges)), -np.diff(expit(-edges)))

        # For each kernel. The ends of those in group g lie between g and g + 1.
        self._kernels = ranking[terrain.shares[ranking] > 0]
        shares = terrain.shares[self._kernels]
        groups = _groups(shares, -greatest_log_odds, -least_log_odds)
        group_masses = np.bincount(groups, shares)
        self._kernel_ends = np.cumsum(shares / group_masses[groups])

        # For each stratum:
        self.masses = np.outer(group_masses, self._shell_masses).ravel()
        self.counts = np.zeros(len(self.masses), np.int64)
        self._least_heights = np.full(len(self.masses), np.inf)
        self._greatest_heights = np.full(len(self.masses), -np.inf)
        self._least_own_terms = np.full(len(self.masses), np.inf)

        # For each draw. One follows another if it is the next further out in its stratum and round.
        self._heights = np.empty(0)
        self._strata = np.empty(0, np.int32)
        self._follows = np.empty(0, bool)

    def draw(self, counts: Array) -> None:
        """So many more in each stratum, spread evenly over its distances and its kernels."""
        strata = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        firsts = np.cumsum(counts) - counts
        phases = self._rng.random(len(counts))
        heights = np.empty(len(strata))
        for block in slices(len(strata), max(NUMBERS_PER_BLOCK // self._terrain.d, 1)):
            owners = strata[block]
            ordinals = np.arange(block.start, block.stop) - firsts[owners]
            along_shell = (ordinals + self._rng.random(len(owners))) / counts[owners]
            along_group = (phases[owners] + _GOLDEN_STEP * ordinals) % 1
            block_heights, own_terms = self._heights_in(owners, along_shell, along_group)
            heights[block] = block_heights
            np.minimum.at(self._least_own_terms, owners, own_terms)

        self.counts += counts
        np.minimum.at(self._least_heights, strata, heights)
        np.maximum.at(self._greatest_heights, strata, heights)
        self._heights = np.append(self._heights, heights)
        self._strata = np.append(self._strata, strata)
        self._follows = np.append(self._follows, np.diff(strata, prepend=-1) == 0)

    def tally(self) -> Tally:
        order = np.argsort(self._heights)
        masses = (self.masses / self.counts)[self._strata[order]]
        return Tally(
            heights=self._heights[order],
            below=np.cumsum(masses),
            above=np.cumsum(masses[::-1])[::-1],
        )

    def errors(self, height: float) -> Array:
        """The standard error of the mass above a height, in each stratum.

        It comes from how often neighbouring draws lie on opposite sides of the height.
        """
        # Draws on a flat top must not differ by their errors alone.
        height -= 2 * self._terrain.estimate.rtol
        is_above = self._heights >= height
        crosses = self._follows[1:] & (is_above[1:] != is_above[:-1])
        crossings = np.bincount(self._strata[1:][crosses], minlength=len(self.masses))

        # A stratum whose draws came near the height without crossing it may have been unlucky,
        # unless each draw's own kernel alone kept it above.
        least = self._least_heights
        greatest = self._greatest_heights
        gaps = np.maximum(least - height, height - greatest).clip(min=0)
        remoteness = np.nan_to_num(gaps / (OVERHANG * (greatest - least)))
        unseen_crossings = np.where(height < self._least_own_terms, 0.0, np.exp(-(remoteness**2)))
        return self.masses / self.counts * np.sqrt((crossings + unseen_crossings) / 2)

    def _heights_in(
        self, strata: Array, along_shell: Array, along_group: Array
    ) -> tuple[Array, Array]:
        """The height at each draw, and what its own kernel alone would give.

        A draw is placed by the shares of its shell's mass and its group's that come before it.
        """
        terrain = self._terrain
        groups, shells = np.divmod(strata, len(self._shell_masses))
        ranks = self._kernel_ends[:-1].searchsorted(groups + along_group, side="right")
        kernels = self._kernels[ranks]

        within = self._mass_within[shells] + along_shell * self._shell_masses[shells]
        beyond = self._mass_beyond[shells] + (1 - along_shell) * self._shell_masses[shells]
        u = kernel_offsets(terrain.kernel, terrain.d, np.log(within / beyond), self._rng)
        points = terrain.located(terrain.centres[kernels], terrain.offsets_under(kernels, u))
        own_terms = terrain.own_peaks[kernels] + terrain.kernel.terms(u).log()
        return terrain.heights_at(points), terrain.tilted(own_terms, points)


def _groups(shares: Array, least_log_odds: int, greatest_log_odds: int) -> Array:
    """Numbers 0, 1, ... for runs of kernels, one for each unit of the mass's log-odds."""
    before = np.cumsum(shares) - shares / 2
    after = np.cumsum(shares[::-1])[::-1] - shares / 2
    log_odds = np.floor(np.log(before) - np.log(after)).clip(least_log_odds, greatest_log_odds)
    starts_a_group = np.diff(log_odds, prepend=log_odds[0]) != 0
    return np.cumsum(starts_a_group)
