"""Coordinates held without loss, so that differences can be taken before any rounding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde.arrays import Array, Namespace, moved, namespace, spread_indices, to_host
from fastkde.caching import cached_property

LONG_ROW = 16  # with more numbers than this, arithmetic along a row vectorises
_FOLD = 512


def empty_columns(xp: Namespace, d: int, n: int) -> Array:
    """(d, n), laid out so that arithmetic runs along the longer stretch and long rows need no transposing."""
    return xp.empty((n, d)).T if d > LONG_ROW else xp.empty((d, n))


def take_columns(columns: Array, index: Array) -> Array:
    """`columns[:, index]`, in the same layout. `take` alone would first copy all of a transposed array."""
    return columns.take(index, axis=1) if columns.flags.c_contiguous else columns.T.take(index, axis=0).T


def exact_sum(first: Array, *others: Array) -> tuple[Array, Array]:
    """The rounded sum, and what rounding took from it."""
    total = first
    residual = 0.0
    for term in others:
        total, error = _two_sum(total, term)
        residual = residual + error
    return _two_sum(total, residual)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's error-free addition."""
    total = a + b
    b_as_added = total - a
    return total, (a - (total - b_as_added)) + (b - b_as_added)


@dataclass(frozen=True)
class Rows:
    """An (n, d) table whose exact entries are `high + low`, both float64 and C-contiguous.

    `low` is None unless float64 cannot hold the input, as with clock readings in nanoseconds.
    """

    high: Array
    low: Array | None = None

    def __len__(self) -> int:
        return len(self.high)

    @property
    def d(self) -> int:
        return int(self.high.shape[1])

    def __getitem__(self, index: slice | Array) -> Self:
        def pick(part: Array) -> Array:
            return part[index] if isinstance(index, slice) else part.take(index, axis=0)

        if not isinstance(index, slice):
            index = moved(index, namespace(self.high))
        return type(self)(pick(self.high), None if self.low is None else pick(self.low))

    @property
    def rounded(self) -> Array:
        return self.high if self.low is None else self.high + self.low

    def of_columns(self, axes: list[int]) -> Self:
        def pick(part: Array) -> Array:
            return part.take(namespace(part).asarray(axes), axis=1)

        return type(self)(pick(self.high), None if self.low is None else pick(self.low))

    def moved(self, xp: Namespace) -> Self:
        return type(self)(moved(self.high, xp), moved(self.low, xp))

    def columns_from(self, origin: Array) -> Array:
        """(d, n) offsets from a float64 origin. Arithmetic on columns vectorises; on short rows it does not."""
        xp = namespace(self.high)
        columns = xp.subtract(self.high.T, xp.asarray(origin)[:, None], out=empty_columns(xp, self.d, len(self)))
        if self.low is not None:
            columns += self.low.T
        return columns

    def offsets_along(self, axis: int, origin: float, residual: float = 0.0) -> Array:
        """(n,) offsets on one axis from `origin + residual`."""
        offsets = self.high[:, axis] - origin
        if self.low is not None:
            offsets += self.low[:, axis] - residual
        elif residual:
            offsets -= residual
        return offsets

    def shifted(self, shifts: Array) -> Self:
        """Finite rows plus `shifts`, with nothing rounded."""
        terms = [shifts] if self.low is None else [shifts, self.low]
        high, low = exact_sum(self.high, *terms)
        return type(self)(high, low if low.any() else None)

    def simplified(self, negligible: Array) -> Self:
        """Without `low`, which slows the sums, if on each axis it is no more than a negligible length."""
        if self.low is None or (abs(self.low) > namespace(self.low).asarray(negligible)).any():
            return self
        return type(self)(self.rounded)

    def offsets_from(self, points: "Rows") -> Array:
        """(d, m, n) offsets of every row from each of m points."""
        offsets = self.high.T.copy()[:, None, :] - points.high.T.copy()[:, :, None]
        if self.low is not None:
            offsets += self.low.T[:, None, :]
        if points.low is not None:
            offsets -= points.low.T[:, :, None]
        return offsets

    def paired_offsets_from(self, points: "Rows") -> Array:
        """(d, n) offsets of each row from its own point."""
        offsets = self.high - points.high
        if self.low is not None:
            offsets += self.low
        if points.low is not None:
            offsets -= points.low
        return offsets.T

    def pilot(self, count: int) -> Self:
        """A repeatable subsample on the host, for planning."""
        return self[spread_indices(len(self), count)].moved(np)

    @cached_property
    def middle(self) -> Array:
        """A central value of each column, which outliers cannot move."""
        return np.sort(self.pilot(127).high, axis=0)[min(len(self), 127) // 2]

    @cached_property
    def exact_extremes(self) -> "Rows":
        """`extremes`, with nothing rounded."""
        if self.low is None:
            return Rows(self.extremes)
        least, greatest = self.extremes
        residuals = [self.columns_from(least).min(axis=1), self.columns_from(greatest).max(axis=1)]
        return Rows(self.extremes, np.array([to_host(residual) for residual in residuals]))

    @cached_property
    def extremes(self) -> Array:
        """The least and the greatest entry of each column: (2, d), on the host. NaN propagates."""
        table = self.rounded
        if len(table) < 4 * _FOLD or self.d >= _FOLD:
            return np.array([to_host(table.min(axis=0)), to_host(table.max(axis=0))])
        # Reductions run in parallel along a row only, so short rows are folded into long ones.
        whole = len(table) // _FOLD * _FOLD
        folded = table[:whole].reshape(-1, _FOLD * self.d)
        parts = folded.min(axis=0), folded.max(axis=0), table[whole:]
        rest = np.vstack([to_host(part).reshape(-1, self.d) for part in parts]).T.copy()
        return np.array([rest.min(axis=1), rest.max(axis=1)])
