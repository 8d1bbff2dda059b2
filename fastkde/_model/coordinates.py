"""Coordinates held without loss, so that differences can be taken before any rounding."""

import functools
from collections.abc import Callable
from typing import Any, Final, NamedTuple, Self

import numpy as np

from fastkde._tuning.model import (
    FEWEST_FOLDS,
    FEWEST_OVERVIEW_ROWS,
    FOLDED_NUMBERS,
    LONG_ROW,
    MOST_AXES_ALWAYS_WIDENED,
    MOST_OVERVIEW_NUMBERS,
    MOST_OVERVIEW_ROWS,
    SAMPLES_FOR_MIDDLE,
)
from fastkde._tuning.passes import MOST_NUMBERS_WITHOUT_TASKS
from fastkde._util.arrays import (
    Array,
    Namespace,
    namespace,
    resides,
    spread_indices,
    to_device,
    to_host,
)
from fastkde._util.caching import cached_property

_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)

# Finding these takes longer than taking the rows.
_few_indices = functools.lru_cache(maxsize=32)(spread_indices)


class OffsetSums(NamedTuple):
    """Over some samples, the sums of their offsets and of the outer products. On the host."""

    origin: Array
    offsets: Array
    products: Array  # (d, d), or only its (d,) diagonal

    @property
    def squares(self) -> Array:
        return self.products if self.products.ndim == 1 else self.products.diagonal()

    def plus(self, other: "OffsetSums") -> "OffsetSums":
        """For sums about the same origin."""
        return OffsetSums(self.origin, self.offsets + other.offsets, self.products + other.products)


class Survey(NamedTuple):
    """What one pass over a table with no residual has found. On the host."""

    extremes: Array
    overview: Array  # the rows at `overview_rows`
    sums: OffsetSums | None = None  # with equal weights; they may have overflowed


def stored_dtype(given: Array) -> np.dtype[Any]:
    """That in which `Coordinates` should hold an (n, d) table whose numbers float64 holds."""
    is_wide = given.shape[1] > MOST_AXES_ALWAYS_WIDENED
    return _FLOAT32 if is_wide and np.can_cast(given.dtype, _FLOAT32) else _FLOAT64


def overview_size(d: int) -> int:
    rows = max(MOST_OVERVIEW_NUMBERS // d, FEWEST_OVERVIEW_ROWS)
    return min(rows, MOST_OVERVIEW_ROWS)


def overview_rows(n: int, d: int) -> Array:
    return _few_indices(n, overview_size(d))


def empty_columns(xp: Namespace, d: int, n: int) -> Array:
    """(d, n), laid out so that arithmetic runs along a long stretch with no need to transpose."""
    return xp.empty((n, d)).T if d > LONG_ROW else xp.empty((d, n))


def take_columns(columns: Array, index: Array) -> Array:
    """`columns[:, index]`, in the same layout."""
    if columns.flags.c_contiguous:
        return columns.take(index, axis=1)
    return columns.T.take(index, axis=0).T  # `take` would first copy all of a transposed array


def exact_sum(first: Array, *others: Array) -> tuple[Array, Array]:
    """The rounded sum, and what rounding took from it."""
    total = first
    errors = []
    for term in others:
        total, error = _two_sum(total, term)
        errors.append(error)
    return _two_sum(total, sum(errors[1:], errors[0]))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's error-free addition."""
    total = a + b
    b_as_added = total - a
    a_as_added = total - b_as_added
    return total, (a - a_as_added) + (b - b_as_added)


class Coordinates:
    """An (n, d) table whose exact entries are `value + residual`, both float64 and C-contiguous.

    `residual` is None unless float64 cannot hold the input, as with clock readings in nanoseconds.

    `table` is `value` as it is stored, which may be in float32. It is for loops that widen each
    entry as they load it, and never for array arithmetic. The sums read nothing else, so they need
    no float64 copy. The methods here compute in float64.
    """

    def __init__(
        self, table: Array, residual: Array | None = None, survey: Survey | None = None
    ) -> None:
        self.table: Final = table
        self.residual: Final = residual
        self.survey: Final = survey  # saves later passes
        if table.dtype == _FLOAT64:
            self.__dict__["value"] = table

    @cached_property
    def value(self) -> Array:
        """For a float32 table this is a copy, which is then kept."""
        return self.table.astype(np.float64)

    def __reduce__(self) -> tuple[type[Self], tuple[Array, Array | None]]:
        """A pickle leaves out all that can be found again."""
        return type(self), (self.table, self.residual)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def d(self) -> int:
        return int(self.table.shape[1])

    @property
    def xp(self) -> Namespace:
        return namespace(self.table)

    @property
    def rounded(self) -> Array:
        return self.value if self.residual is None else self.value + self.residual

    @property
    def is_finite(self) -> bool:
        table = self.table if self.survey is None else self.survey.extremes
        xp = namespace(table)
        return int(xp.count_nonzero(xp.isfinite(table))) == table.size  # quicker to call than `all`

    def __getitem__(self, index: slice | Array) -> Self:
        if isinstance(index, slice):
            return self._mapped(lambda table: table[index])
        xp = self.xp
        rows = index if resides(index, xp) else to_device(index, xp)
        return self._mapped(lambda table: table.take(rows, axis=0))

    def of_columns(self, axes: list[int]) -> Self:
        columns = self.xp.asarray(axes)
        return self._mapped(lambda table: table.take(columns, axis=1))

    def to_device(self, xp: Namespace) -> Self:
        if resides(self.table, xp):
            return self
        if self.residual is not None:
            return self._mapped(lambda table: to_device(table, xp))
        survey = self.survey
        is_small = 0 < self.table.size <= MOST_NUMBERS_WITHOUT_TASKS
        if survey is None and is_small and resides(self.table, np):
            survey = Survey(self.extremes, self._overview.value)  # quicker now than from a GPU
        return type(self)(to_device(self.table, xp), survey=survey)

    def subsample(self, count: int) -> Self:
        """A repeatable one, on the host, for planning."""
        if count > overview_size(self.d):
            return self[spread_indices(len(self), count)].to_device(np)
        return self._overview[_few_indices(len(self._overview), count)]

    @cached_property
    def _overview(self) -> Self:
        if self.survey is not None:
            return type(self)(self.survey.overview)
        is_short = len(self) <= overview_size(self.d)
        rows = self if is_short else self[overview_rows(len(self), self.d)]
        return rows._mapped(to_host)

    def _mapped(self, function: Callable[[Array], Array]) -> Self:
        residual = None if self.residual is None else function(self.residual)
        return type(self)(function(self.table), residual)

    def shifted(self, shifts: Array) -> Self:
        """Finite coordinates plus `shifts`, with nothing rounded."""
        terms = [shifts] if self.residual is None else [shifts, self.residual]
        value, residual = exact_sum(self.value, *terms)
        return type(self)(value, residual if residual.any() else None)

    def simplified(self, negligible: Array) -> Self:
        """Without a residual, which slows the sums, if it is a negligible length on each axis."""
        if self.residual is None:
            return self
        matters = abs(self.residual) > namespace(self.residual).asarray(negligible)
        return self if matters.any() else type(self)(self.rounded)

    def columns_from(self, origin: Array) -> Array:
        """(d, n) offsets from a float64 origin. Unlike short rows, columns vectorise."""
        xp = self.xp
        n, d = self.table.shape
        columns = empty_columns(xp, d, n)
        xp.subtract(self.table.T, xp.asarray(origin, _FLOAT64)[:, None], out=columns)
        if self.residual is not None:
            columns += self.residual.T
        return columns

    def offsets_along(self, axis: int, origin: float, residual: float = 0.0) -> Array:
        """(n,) offsets on one axis from `origin + residual`."""
        offsets = self.table[:, axis].astype(np.float64, copy=False) - origin
        if self.residual is not None:
            offsets += self.residual[:, axis] - residual
        elif residual:
            offsets -= residual
        return offsets

    def offsets_from(self, points: "Coordinates") -> Array:
        """(d, m, n) offsets of every row from each of m points."""
        offsets = self._columns()[:, None, :] - points._columns()[:, :, None]
        if self.residual is not None:
            offsets += self.residual.T[:, None, :]
        if points.residual is not None:
            offsets -= points.residual.T[:, :, None]
        return offsets

    def _columns(self) -> Array:
        return self.table.T.astype(np.float64, order="C")

    def paired_offsets_from(self, points: "Coordinates") -> Array:
        """(d, n) offsets of each row from its own point."""
        offsets: Array = self.xp.subtract(self.table, points.table, dtype=np.float64)
        if self.residual is not None:
            offsets += self.residual
        if points.residual is not None:
            offsets -= points.residual
        return offsets.T

    @cached_property
    def middle(self) -> Array:
        """A central value of each column, which outliers cannot move."""
        ordered = np.sort(self.subsample(SAMPLES_FOR_MIDDLE).value, axis=0)
        return ordered[len(ordered) // 2]

    @cached_property
    def extremes(self) -> Array:
        """The least and the greatest entry of each column: (2, d), on the host. NaN propagates."""
        if self.survey is not None:
            return self.survey.extremes
        table = self.table if self.residual is None else self.rounded
        fold = FOLDED_NUMBERS // self.d
        is_flat_on_host = self.d == 1 and self.xp is np
        if is_flat_on_host or fold <= 1 or table.size < FEWEST_FOLDS * FOLDED_NUMBERS:
            return np.array([to_host(table.min(axis=0)), to_host(table.max(axis=0))], np.float64)
        # Reductions run in parallel along a row only, so short rows are folded into long ones.
        in_whole_folds = len(table) // fold * fold
        folded = table[:in_whole_folds].reshape(-1, fold * self.d)
        parts = [folded.min(axis=0), folded.max(axis=0), table[in_whole_folds:]]
        candidates = np.concatenate([to_host(part).reshape(-1, self.d) for part in parts]).T.copy()
        return np.array([candidates.min(axis=1), candidates.max(axis=1)], np.float64)

    @cached_property
    def exact_extremes(self) -> "Coordinates":
        """`extremes`, with nothing rounded."""
        if self.residual is None:
            return Coordinates(self.extremes)
        least, greatest = self.extremes
        below = to_host(self.columns_from(least).min(axis=1))
        above = to_host(self.columns_from(greatest).max(axis=1))
        return Coordinates(self.extremes, np.array([below, above]))
