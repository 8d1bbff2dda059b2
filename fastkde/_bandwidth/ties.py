"""What equal values say of the data, so that no selector takes them for narrow peaks.

There are three kinds, which may come together:

- Repeats. Copies of a row, as a Metropolis chain makes, are one observation of greater weight.
- Point masses. No kernel fits a value that is far commoner than its neighbours, so it is cut down
  to their level, and H suits the rest.
- Rounding. Equal values are then separate observations, but the kernel must hide the gaps.

Everything depends only on the distinct rows, with their weights and counts. So counts give the same
result as repeating the rows.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._bandwidth.gaps import to_nearest, usual_step
from fastkde._bandwidth.observations import Observations
from fastkde._margins import selectors as margins
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace, to_host
from fastkde._util.caching import cached_property

_QUARTILES = (0.25, 0.75)
_FOURTH_DIFFERENCE = np.array([1.0, -4.0, 6.0, -4.0, 1.0])
_APART = len(_FOURTH_DIFFERENCE)  # cells, at which two values share no such difference


class Untied(NamedTuple):
    """Widths are (d,), in the data's units."""

    observations: Observations  # only rows with weight; a count may now be a fraction
    least_widths: Array  # that hide the ties; 0 where there are none to hide
    spike_widths: Array  # a search that gets narrower than these has collapsed


def untied(observations: Observations, *, wary: bool = False) -> Untied:
    """To be `wary` is to take no ties for chance, but those of plain rounding."""
    observations = observations.with_weight()
    samples = observations.samples.coordinates
    spreads = _spreads(samples)
    spike_widths = margins.SPIKE_SHARE * spreads / len(samples)
    if observations.counts is None and not wary and _is_hardly_tied(samples, spreads):
        return Untied(observations, np.zeros(samples.d), spike_widths)

    rows = _DistinctRows.of(observations, spreads)
    point_mass_cuts = np.array([column.point_mass_cuts(rows.counts) for column in rows.columns])
    is_spiked = point_mass_cuts.min(axis=1) < 1
    cuts = point_mass_cuts.min(axis=0)
    if np.count_nonzero(cuts == 1) >= margins.FEWEST_UNCUT_ROWS_PER_AXIS * samples.d:
        rows = rows.cut_down(cuts)
        is_spiked[:] = False

    repeated_share = 1.0 if wary else rows.repeated_share()
    sizes = 1 / (repeated_share + (1 - repeated_share) / rows.sizes)
    least_widths = np.zeros(samples.d)
    for axis, column in enumerate(rows.columns):
        hiding_width = column.hiding_width(rows.counts)
        is_irregular = column.is_shared and not column.is_rounded(rows.counts)
        least_widths[axis] = hiding_width
        if is_spiked[axis] or (wary and is_irregular):
            least_widths[axis] = max(hiding_width, column.cautious_width(rows.counts, samples.d))
        elif is_irregular and hiding_width:
            # Irregular values have no one gap to hide, so to end up there is to collapse.
            spike_widths[axis] = margins.NEARLY_ON_THE_LIMIT * hiding_width
    distinct = observations.of_rows(rows.firsts, rows.shares, sizes)
    return Untied(distinct, least_widths, spike_widths)


def _spreads(samples: Coordinates) -> Array:
    """Of each column: about the distance between its quartiles or, if that is 0, its range."""
    offsets = samples.subsample(margins.ROWS_FOR_SPREAD).columns_from(samples.middle)
    ranks = [round(share * (offsets.shape[1] - 1)) for share in _QUARTILES]
    lower, upper = np.sort(offsets, axis=1).T[ranks]
    if (upper > lower).all():
        return np.asarray(upper - lower)
    least, greatest = samples.exact_extremes.columns_from(samples.middle).T
    return np.where(upper > lower, upper - lower, greatest - least)


def _snapped(samples: Coordinates, axis: int, spread: float) -> tuple[Array, float]:
    """A column in whole multiples of a tiny unit, so that 0.1 + 0.2 ties with 0.3; and the unit."""
    xp = namespace(samples.value)
    _, exponent = math.frexp(spread)
    unit = max(math.ldexp(1.0, exponent - margins.BITS_THAT_TELL_APART), math.ulp(0.0))
    multiples = samples.offsets_along(axis, float(samples.middle[axis]))
    multiples /= unit
    return xp.rint(multiples, out=multiples), unit


def _point_mass_excess(other_pairs: float) -> int:
    """The fewest extra copies of a value whose pairs matter beside the other pairs of equals."""
    return max(
        math.ceil(math.sqrt(margins.POINT_MASS_PAIR_SHARE * other_pairs)),
        margins.FEWEST_IN_POINT_MASS,
    )


def _is_hardly_tied(samples: Coordinates, spreads: Array) -> bool:
    """Whether a closer look would change nothing. It costs a sort of each column, and one read."""
    xp = namespace(samples.value)
    n = len(samples)
    run = _point_mass_excess(n)
    tallies = []
    for axis, spread in enumerate(spreads.tolist()):
        ordered, _ = _snapped(samples, axis, spread)
        ordered.sort()
        tallies += [xp.count_nonzero(ordered[lag:] == ordered[:-lag]) for lag in (1, run)]
    repeats, long_runs = to_host(xp.stack(tallies)).reshape(-1, 2).T
    return bool(repeats.max() <= margins.NEGLIGIBLE_REPEATS * n and not long_runs.any())


@dataclass(frozen=True)
class _Column:
    """On the host. Its methods take a number for each row."""

    values: Array  # distinct and ascending
    ranks: Array  # of each row's value

    @property
    def is_shared(self) -> bool:
        """Whether it varies, and has a value that is in several rows."""
        return 1 < len(self.values) < len(self.ranks)

    @cached_property
    def steps(self) -> Array:
        """For each gap, how many units of rounding it would span, up to `_APART`.

        The unit is the least gap nearby. But rounding to significant digits, or taking logarithms
        of rounded values, makes it drift, so a gap that is like both its neighbours is one unit.
        """
        from scipy.ndimage import minimum_filter1d

        gaps = np.diff(self.values)
        units = minimum_filter1d(gaps, margins.GAPS_TO_FIND_ROUNDING)
        steps = np.fmin(np.rint(gaps / units), _APART).astype(np.int64)
        is_like_next = np.abs(np.log(gaps[1:] / gaps[:-1])) < margins.LIKE_GAPS_LOG_RATIO
        steps[1:-1][is_like_next[1:] & is_like_next[:-1]] = 1
        return steps

    def tallies(self, counts: Array) -> Array:
        return np.bincount(self.ranks, counts)

    def is_mostly_tied(self, counts: Array) -> bool:
        tallies = self.tallies(counts)
        return len(tallies) > 1 and bool(tallies[np.rint(tallies) > 1].sum() > tallies.sum() / 2)

    def is_rounded(self, counts: Array) -> bool:
        """Whether most observations are tied, and are one unit from another value."""
        if not self.is_mostly_tied(counts):
            return False
        tallies = self.tallies(counts)
        has_neighbour = to_nearest(self.steps) == 1
        return bool(tallies[has_neighbour].sum() > tallies.sum() / 2)

    def is_coarse(self, counts: Array) -> bool:
        """Whether it is rounded to so few values that they show no noise apart from the signal."""
        tallies = self.tallies(counts)
        effective_values = tallies.sum() ** 2 / np.square(tallies).sum()
        return effective_values < margins.FEWEST_VALUES_TO_SHOW_NOISE and self.is_rounded(counts)

    def hiding_width(self, counts: Array) -> float:
        """0 unless most observations are tied."""
        if not self.is_mostly_tied(counts):
            return 0.0
        return margins.HIDING_SHARE_OF_GAP * usual_step(self.values, self.tallies(counts))

    def cautious_width(self, counts: Array, d: int) -> float:
        """A rule of thumb for the distinct values, where nothing else keeps a kernel off ties."""
        lower, upper = np.quantile(self.values, _QUARTILES)
        spread = upper - lower
        deviation = math.sqrt(np.cov(self.values / spread, aweights=self.tallies(counts), ddof=0))
        shrinkage = len(self.values) ** (-1 / (d + margins.BIAS_ORDER))
        return float(min(margins.CAUTIOUS_SHARE_OF_QUARTILE_RANGE, deviation) * spread * shrinkage)

    def point_mass_cuts(self, counts: Array) -> Array:
        """For each row, the factor that brings its value down to the commonest one nearby."""
        if len(self.values) < margins.FEWEST_VALUES_AROUND_POINT_MASS:
            return np.ones(len(counts))
        tallies = self.tallies(counts)
        reach = margins.POINT_MASS_NEIGHBOURS
        padded = np.pad(tallies, reach)
        shifts = [shift for shift in range(2 * reach + 1) if shift != reach]
        levels = np.max([padded[shift : shift + len(tallies)] for shift in shifts], axis=0)
        stands_out = tallies > margins.POINT_MASS_RATIO * levels
        # Among rounded values, only the own pairs are noise. Elsewhere, those of copies are too.
        copies = 1 if self.is_rounded(counts) else np.minimum(tallies, levels)
        other_pairs = np.sum(tallies * copies)
        matters = tallies - levels >= _point_mass_excess(other_pairs)
        return np.where(stands_out & matters, levels / tallies, 1.0)[self.ranks]


@dataclass(frozen=True, kw_only=True)
class _DistinctRows:
    """On the host."""

    firsts: Array  # an index of each among the samples
    columns: list[_Column]
    finest: _Column  # the one with the most values
    lines: Array  # the same number for rows that differ in that column alone
    shares: Array
    counts: Array  # of observations
    sizes: Array  # how many observations of equal weight those are worth

    @classmethod
    def of(cls, observations: Observations, spreads: Array) -> Self:
        samples = observations.samples.coordinates
        n = len(samples)
        columns = []
        for axis, spread in enumerate(spreads.tolist()):
            multiples, unit = _snapped(samples, axis, spread)
            values, ranks = map(
                to_host, namespace(multiples).unique(multiples, return_inverse=True)
            )
            columns.append(_Column(values * unit, ranks))

        by_fineness = sorted(range(samples.d), key=lambda axis: len(columns[axis].values))
        lines = np.zeros(n, np.int64)
        labels = columns[by_fineness[0]].ranks
        for axis in by_fineness[1:]:
            lines = labels
            column = columns[axis]
            _, labels = np.unique(lines * len(column.values) + column.ranks, return_inverse=True)
        firsts = np.empty(labels.max() + 1, np.int64)
        firsts[labels] = np.arange(n)

        counts = np.ones(n) if observations.counts is None else to_host(observations.counts)
        weights = counts if observations.weights is None else to_host(observations.weights)
        weights = weights / weights.max()
        totals = np.bincount(labels, weights)
        columns = [_Column(column.values, column.ranks[firsts]) for column in columns]
        return cls(
            firsts=firsts,
            columns=columns,
            finest=columns[by_fineness[-1]],
            lines=lines[firsts],
            shares=totals / totals.sum(),
            counts=np.bincount(labels, counts),
            sizes=1 / np.bincount(labels, np.square(weights / totals[labels]) / counts),
        )

    def cut_down(self, factors: Array) -> Self:
        shares = self.shares * factors
        return replace(
            self,
            shares=shares / shares.sum(),
            counts=self.counts * factors,
            sizes=np.maximum(self.sizes * factors, 1),
        )

    def repeated_share(self) -> float:
        """Of the pairs of equal rows, the share that are copies and not equal by chance.

        Rounded draws put smoothly varying shares on neighbouring values, but for a noise whose
        variances add up to the weight of the own pairs. Copies add to that noise.
        """
        repeats = np.maximum(self.counts - 1, 0).sum()
        if repeats <= margins.NEGLIGIBLE_REPEATS * self.counts.sum():
            return 0.0
        if self.finest.is_coarse(self.counts):
            return 0.0
        own_pairs = float(np.sum(np.square(self.shares) / self.sizes))
        tied_pairs = max(float(np.square(self.shares).sum()) - own_pairs, 0.0)
        copied_pairs = self._noise() - own_pairs
        standard_error = math.sqrt(margins.VARIANCE_OF_NOISE * tied_pairs) * own_pairs
        if not tied_pairs or copied_pairs <= margins.SIGNIFICANT_ERRORS * standard_error:
            return 0.0
        share = copied_pairs / tied_pairs
        return 1.0 if share > margins.NEARLY_ALL_REPEATED else share

    def _noise(self) -> float:
        """The shares' variances in all, from their fourth differences along the finest column.

        Those that would reach past the column's ends are left out, as a density may jump there.
        """
        cell_of_value = np.append(0, self.finest.steps.cumsum())
        length = int(cell_of_value[-1]) + 1
        # A difference is known by its line and its first cell.
        first_cells = cell_of_value[self.finest.ranks, None] - np.arange(_APART)
        is_inside = (first_cells >= 0) & (first_cells + _APART <= length)
        keys = self.lines[:, None] * length + first_cells
        _, labels = np.unique(keys[is_inside], return_inverse=True)
        differences = np.bincount(labels, (self.shares[:, None] * _FOURTH_DIFFERENCE)[is_inside])
        return float(np.square(differences).sum() / np.square(_FOURTH_DIFFERENCE).sum())
