"""Groups of neighbouring rows."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastkde._util.arrays import Array

_HASH_MULTIPLIER = np.uint64(0x2545F4914F6CDD1D)  # odd, so that no bit is lost
_HALF_WORD = np.uint64(32)


class Groups(NamedTuple):
    """Group k is the rows `order[starts[k] : starts[k + 1]]`."""

    order: Array
    starts: Array

    @classmethod
    def of_keys(cls, keys: Array) -> Self:
        """Of the rows whose keys are equal."""
        order = keys.argsort(kind="stable")
        return cls(order, _starts_of_runs(keys[order]))

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=len(self.order))

    def totals(self, values: Array) -> Array:
        """Over each group's rows."""
        return np.add.reduceat(values.take(self.order, axis=0), self.starts)

    def means(self, values: Array, weights: Array) -> Array:
        """Of (m, k) values. They are NaN for a group with no weight."""
        return self.totals(values * weights[:, None]) / self.totals(weights)[:, None]


def halved(points: Array, is_too_big: Callable[[Groups, Array], Array]) -> Groups:
    """Cuts (m, d) points in two at the mean of their widest axis, until no group is too big.

    `is_too_big` is given the groups and the mean of their axes' variances.
    """
    groups = Groups(np.arange(len(points)), np.zeros(1, np.intp))
    while True:
        sizes = groups.sizes
        deviations = points.take(groups.order, axis=0)
        means = np.add.reduceat(deviations, groups.starts) / sizes[:, None]
        deviations -= means.repeat(sizes, axis=0)
        variances = np.add.reduceat(np.square(deviations), groups.starts) / sizes[:, None]

        widest_axes = variances.argmax(axis=1).repeat(sizes)
        is_above = deviations[np.arange(len(points)), widest_axes] > 0
        moves = is_above & is_too_big(groups, variances.mean(axis=1)).repeat(sizes)
        keys = 2 * np.arange(len(sizes)).repeat(sizes)
        halves = Groups.of_keys(np.where(moves, keys + 1, keys))
        if len(halves.starts) == len(sizes):
            return groups
        groups = Groups(groups.order[halves.order], halves.starts)


def hashed(columns: Array) -> Array:
    """(n,) keys for (d, n) floats. Unequal columns have the same key with a chance of 2^-64."""
    keys = np.zeros(columns.shape[1], np.uint64)
    for along_axis in columns:
        keys += (along_axis + 0.0).view(np.uint64)  # adding 0 takes the sign from -0
        keys ^= keys >> _HALF_WORD
        keys *= _HASH_MULTIPLIER
    return keys


def _starts_of_runs(values: Array) -> Array:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))
