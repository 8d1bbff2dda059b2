"""The draws as distinct rows in a fixed order, each with its share and its noise."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._bandwidth.automatic.draws import Draws
from fastkde._bandwidth.automatic.ties import Tally, with_repeats_as_noise
from fastkde._margins import automatic as margins
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Sample:
    """It has only the columns that vary."""

    rows: Array  # (m, d) offsets from `origin`, in lexical order
    origin: Array  # like the rows, in `units`
    units: Array
    shares: Array
    noise: Array  # each share's variance
    has_ties: bool  # whether a row stands for more than one observation
    full_size: float  # the effective size of all the observations

    # The domain, in the rows' terms.
    lower: Array
    upper: Array
    periodic: Array

    @classmethod
    def of(
        cls, draws: Draws, domain: Domain | None, *, n: float, is_stated: bool, one_unit: bool
    ) -> Self | None:
        """None if all rows are equal.

        `n` is the observations' effective size. Unless it is the user's own, repeats lower it.
        """
        origin, offsets = _offsets(draws)
        units = _units(offsets)
        axes = np.flatnonzero(units)
        if not len(axes):
            return None
        if len(axes) < len(units):
            offsets = offsets[:, axes]
        units = np.full(len(axes), units.max()) if one_unit else units[axes]
        offsets /= units
        tally = _tally(offsets.clip(-margins.FARTHEST_OFFSET, margins.FARTHEST_OFFSET), draws)
        if len(tally.rows) == 1:
            return None

        has_ties = bool(tally.counts.max() > 1)
        copies = 1.0
        if has_ties:
            tally, copies = with_repeats_as_noise(tally)
        total = tally.weights.sum()
        noise = tally.noise / total**2
        size = 1 / float(noise.sum())
        if not is_stated:
            n = size if draws.is_whole else size * _gain(len(offsets) / n, copies - 1)
        lower, upper, periodic = _ends(domain, origin, axes)
        return cls(
            rows=tally.rows,
            origin=origin[axes] / units,
            units=units,
            shares=tally.weights / total,
            noise=noise * max(size / n, 1),
            has_ties=has_ties,
            full_size=n,
            lower=lower / units,
            upper=upper / units,
            periodic=periodic,
        )

    @property
    def d(self) -> int:
        return len(self.units)

    @property
    def size(self) -> float:
        """The effective one."""
        return 1 / float(self.noise.sum())

    def thinned(self, count: int) -> Self:
        """With at most so many rows, and so with more noise."""
        if len(self.rows) <= count:
            return self
        index, hits = np.unique(self.quantile_rows(count), return_counts=True)
        shares = hits / count
        grains = np.maximum(self.noise[index] / self.shares[index], 1 / count)
        return replace(self, rows=self.rows[index], shares=shares, noise=shares * grains)

    def quantile_rows(self, count: int) -> Array:
        """The index of the row in the middle of each of `count` equal stretches of the shares."""
        from_middle = (np.arange(count) + 0.5) / count - 0.5
        return self.shares.cumsum().searchsorted(0.5 + margins.QUANTILE_PULL * from_middle)


def _offsets(draws: Draws) -> tuple[Array, Array]:
    """A median of each column, and the offsets from it."""
    rows = draws.rows
    origin = _medians(rows.value)
    offsets = rows.value - origin
    if rows.residual is not None:
        offsets += rows.residual
        offsets -= offsets[0] * (offsets == offsets[0]).all(axis=0)
    return origin, offsets


def _units(offsets: Array) -> Array:
    """A typical offset in each column; 0 only if it is constant."""
    sizes = np.abs(offsets)
    typical = _medians(sizes)
    return typical if typical.all() else np.where(typical > 0, typical, sizes.max(axis=0))


def _medians(rows: Array) -> Array:
    columns = rows.T.copy()
    columns.partition(len(rows) // 2)
    return columns[:, len(rows) // 2]


def _tally(rows: Array, draws: Draws) -> Tally:
    counts = np.ones(len(rows)) if draws.counts is None else draws.counts
    weights = counts
    if draws.weights is not None:
        weights = (draws.weights / draws.weights.max()).clip(margins.LIGHTEST_WEIGHT)
    tally = Tally(rows, counts, weights, np.square(weights) / counts)

    order = rows[:, 0].argsort()
    first_column = rows[:, 0].take(order)
    if (first_column[1:] != first_column[:-1]).all():
        return tally.taken(order)
    if rows.shape[1] > 1:
        order = np.lexsort(rows.T[::-1])
    rows, *summands = tally.taken(order)
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return Tally(rows[starts], *(np.add.reduceat(summand, starts) for summand in summands))


def _gain(expected_rate: float, seen_rate: float) -> float:
    """The observations' effective size over their draws'.

    A rate is the number of times that an independent observation is drawn, on average. The weights
    give one, and the draws' own repeats a rougher one, which alone knows of repeated rows.
    """
    has_repeats = seen_rate > margins.REPEATS_EVIDENCE * expected_rate
    return 1 + 1 / (seen_rate if has_repeats else expected_rate)


def _ends(domain: Domain | None, origin: Array, axes: Array) -> tuple[Array, Array, Array]:
    """The lower and upper ends as offsets, and which axes are periodic."""
    if domain is None:
        far = np.full(len(axes), np.inf)
        return -far, far, np.zeros(len(axes), bool)
    lower, upper = np.array([domain.lower, domain.upper]) - origin + domain.residuals
    return lower[axes], upper[axes], domain.periodic[axes]
