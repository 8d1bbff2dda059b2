"""The weights of many groups' rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._inputs.groups import Groups
from fastkde._margins.direct import LOG_LIGHTEST
from fastkde._util.arrays import Array, to_device
from fastkde._util.caching import cached_property


@dataclass(frozen=True)
class GroupWeights:
    """On the host, and in units of the heaviest row of each group."""

    groups: Groups
    relative: Array | None  # each row's, times its count; None if they are equal
    counts: Array | None
    has_light_rows: Array  # for each group, whether some weight is too small to be held so

    @classmethod
    def of(cls, groups: Groups, weights: Array | None, counts: Array | None) -> Self:
        """Raises if a group has no weight."""
        if weights is None:
            return cls(groups, None, None, np.zeros(len(groups), bool))
        weights = to_device(weights, np)
        heaviest = groups.reduced(np.maximum, weights)
        if not heaviest.all():
            argument = "weights" if counts is None else "counts, weights"
            raise ValueError(
                f"{argument}: in group {groups.name(int(heaviest.argmin()))}, no row has any "
                "weight, so it is empty. Give it some, or leave it out."
            )
        relative = weights / groups.spread(heaviest)
        is_light = (relative < np.exp(LOG_LIGHTEST)) & (weights > 0)
        return cls(groups, relative, to_device(counts, np), groups.reduced(np.logical_or, is_light))

    @cached_property
    def totals(self) -> Array:
        if self.relative is None:
            return self.groups.sizes.astype(np.float64)
        return self.groups.reduced(np.add, self.relative)

    @property
    def of_one_observation(self) -> Array:
        """For each row."""
        if self.relative is None:
            return np.ones(int(self.groups.edges[-1]))
        return self.relative if self.counts is None else self.relative / self.counts.clip(1, None)

    @cached_property
    def effective_sizes(self) -> Array:
        """Kish's (sum w)^2 / sum w^2, over each group's observations."""
        if self.relative is None:
            return self.totals
        squares = self.groups.reduced(np.add, self.relative * self.of_one_observation)
        sizes: Array = self.totals**2 / squares
        return sizes

    @property
    def heaviest_rows(self) -> Array:
        """The first in each group."""
        starts = self.groups.edges[:-1]
        if self.relative is None:
            return starts
        heaviest = np.flatnonzero(self.relative == 1)
        return heaviest[heaviest.searchsorted(starts)]

    def means(self, values: Array) -> Array:
        """From a value for each row to its weighted mean in each group."""
        weighted = values if self.relative is None else values * self.relative
        means: Array = self.groups.reduced(np.add, weighted) / self.totals
        return means
