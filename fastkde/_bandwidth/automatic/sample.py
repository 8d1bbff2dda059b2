"""The draws as distinct rows in a fixed order, each with its share and its noise."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._bandwidth.automatic.draws import Draws, every_row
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
    has_ties: bool  # whether many rows stand for more than one observation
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
        draws = _without_light_rows(draws)
        origin, offsets = _offsets(draws)
        units = _units(offsets)
        negligible = margins.FINEST_DIFFERENCE * units.max() if one_unit else 0
        axes = np.flatnonzero(units > negligible)
        if not len(axes):
            return None
        if len(axes) < len(units):
            offsets = offsets[:, axes]
        units = np.full(len(axes), units.max()) if one_unit else units[axes]
        tally = _tally(_snapped(offsets, units), draws)
        if len(tally.rows) == 1:
            return None

        has_ties = bool(tally.counts.sum() > margins.COPIES_THAT_MATTER * len(tally.rows))
        repeat_rate = 0.0
        if tally.counts.max() > 1:
            tally, repeat_rate = with_repeats_as_noise(tally)
        total = tally.weights.sum()
        noise = tally.noise / total**2
        size = 1 / float(noise.sum())
        if not is_stated:
            n = size if draws.is_whole else size * _gain(len(offsets) / n, repeat_rate)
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

    def deviations(self, values: Array) -> Array:
        """The standard deviations of (..., m) values, one for each row."""
        values = np.ascontiguousarray(values)
        means = (values * self.shares).sum(axis=-1, keepdims=True)
        return np.sqrt((np.square(values - means) * self.shares).sum(axis=-1))

    def thinned(self, count: int) -> Self:
        """With at most so many rows, and so with more noise."""
        if len(self.rows) <= count:
            return self
        index, hits = np.unique(self.quantile_rows(count), return_counts=True)
        shares = hits / count
        grains = np.maximum(self.noise[index] / self.shares[index], 1 / count)
        return replace(self, rows=self.rows[index], shares=shares, noise=shares * grains)

    def quantile_rows(self, count: int) -> Array:
        """The index of the row in the middle of each of about so many equal stretches of shares."""
        count += count % 2  # none then lies at the median, which may be between two rows
        from_middle = (np.arange(count) + 0.5) / count - 0.5
        return self.shares.cumsum().searchsorted(0.5 + margins.QUANTILE_PULL * from_middle)


def _without_light_rows(draws: Draws) -> Draws:
    if draws.weights is None:
        return draws
    each = draws.weights if draws.counts is None else draws.weights / draws.counts
    matters = each / each.max() > margins.LIGHTEST_WEIGHT
    return every_row(draws.rows, np.where(matters, draws.weights, 0.0), draws.counts)


def _offsets(draws: Draws) -> tuple[Array, Array]:
    """A median of each column, and the offsets from it."""
    rows = draws.rows
    origin = _medians(rows.table).astype(np.float64)
    offsets = np.subtract(rows.table, origin, dtype=np.float64)
    if rows.residual is not None:
        offsets += rows.residual
        offsets[:, (offsets == offsets[0]).all(axis=0)] = 0
    return origin, offsets


def _units(offsets: Array) -> Array:
    """A typical offset in each column; 0 only if it is constant."""
    sizes = np.abs(offsets)
    typical = _medians(sizes)
    for axis in np.flatnonzero(typical == 0).tolist():
        beyond_the_median = sizes[sizes[:, axis] > 0, axis, None]
        if len(beyond_the_median):
            (typical[axis],) = _medians(beyond_the_median)
    return typical


def _medians(rows: Array) -> Array:
    columns = rows.T.copy()
    columns.partition(len(rows) // 2)
    return columns[:, len(rows) // 2].copy()


def _snapped(offsets: Array, units: Array) -> Array:
    """In the units, and in place."""
    offsets /= units
    offsets.clip(-margins.FARTHEST_OFFSET, margins.FARTHEST_OFFSET, out=offsets)
    offsets /= margins.FINEST_DIFFERENCE
    np.rint(offsets, out=offsets)
    offsets *= margins.FINEST_DIFFERENCE
    return offsets


def _tally(rows: Array, draws: Draws) -> Tally:
    counts = np.ones(len(rows)) if draws.counts is None else draws.counts
    weights = counts
    if draws.weights is not None:
        weights = draws.weights / draws.weights.max()
    tally = Tally(rows, counts, weights, np.square(weights) / counts)

    tally = tally.taken(rows[:, 0].argsort())
    is_tied = tally.rows[1:, 0] == tally.rows[:-1, 0]
    if not is_tied.any():
        return tally
    tied = np.flatnonzero(is_tied)
    if (tally.rows[tied] != tally.rows[tied + 1]).any():
        tally = tally.taken(np.lexsort(tally.rows.T[::-1]))
        is_tied[tied] = (tally.rows[tied] == tally.rows[tied + 1]).all(axis=1)
    is_first = np.append(True, ~is_tied)
    labels = is_first.cumsum() - 1
    rows, *summands = tally
    return Tally(rows.compress(is_first, axis=0), *(np.bincount(labels, each) for each in summands))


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
