"""Coordinates held without loss, so that differences can be taken before any rounding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._util.arrays import Array, Namespace, namespace, spread_indices, to_device, to_host
from fastkde._util.caching import cached_property

LONG_ROW = 16  # with more numbers than this, arithmetic along a row vectorises
_FOLD = 512


def empty_columns(xp: Namespace, d: int, n: int) -> Array:
    """(d, n), laid out so that arithmetic runs along the longer stretch and long rows need no transposing."""
    return xp.empty((n, d)).T if d > LONG_ROW else xp.empty((d, n))


def take_columns(columns: Array, index: Array) -> Array:
    """`columns[:, index]`, in the same layout. `take` alone would first copy all of a transposed array."""
    return (
        columns.take(index, axis=1)
        if columns.flags.c_contiguous
        else columns.T.take(index, axis=0).T
    )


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
class Coordinates:
    """An (n, d) table whose exact entries are `high + low`, both float64 and C-contiguous.

    `low` is None unless float64 cannot hold the input, as with clock readings in nanoseconds.
    """

    value: Array
    residual: Array | None = None

    def __len__(self) -> int:
        return len(self.value)

    @property
    def d(self) -> int:
        return int(self.value.shape[1])

    def __getitem__(self, index: slice | Array) -> Self:
        def pick(part: Array) -> Array:
            return part[index] if isinstance(index, slice) else part.take(index, axis=0)

        if not isinstance(index, slice):
            index = to_device(index, namespace(self.value))
        return type(self)(pick(self.value), None if self.residual is None else pick(self.residual))

    @property
    def rounded(self) -> Array:
        return self.value if self.residual is None else self.value + self.residual

    def of_columns(self, axes: list[int]) -> Self:
        def pick(part: Array) -> Array:
            return part.take(namespace(part).asarray(axes), axis=1)

        return type(self)(pick(self.value), None if self.residual is None else pick(self.residual))

    def to_device(self, xp: Namespace) -> Self:
        return type(self)(to_device(self.value, xp), to_device(self.residual, xp))

    def columns_from(self, origin: Array) -> Array:
        """(d, n) offsets from a float64 origin. Arithmetic on columns vectorises; on short rows it does not."""
        xp = namespace(self.value)
        columns = xp.subtract(
            self.value.T, xp.asarray(origin)[:, None], out=empty_columns(xp, self.d, len(self))
        )
        if self.residual is not None:
            columns += self.residual.T
        return columns

    def offsets_along(self, axis: int, origin: float, residual: float = 0.0) -> Array:
        """(n,) offsets on one axis from `origin + residual`."""
        offsets = self.value[:, axis] - origin
        if self.residual is not None:
            offsets += self.residual[:, axis] - residual
        elif residual:
            offsets -= residual
        return offsets

    def shifted(self, shifts: Array) -> Self:
        """Finite rows plus `shifts`, with nothing rounded."""
        terms = [shifts] if self.residual is None else [shifts, self.residual]
        high, low = exact_sum(self.value, *terms)
        return type(self)(high, low if low.any() else None)

    def simplified(self, negligible: Array) -> Self:
        """Without `low`, which slows the sums, if on each axis it is no more than a negligible length."""
        if (
            self.residual is None
            or (abs(self.residual) > namespace(self.residual).asarray(negligible)).any()
        ):
            return self
        return type(self)(self.rounded)

    def offsets_from(self, points: "Coordinates") -> Array:
        """(d, m, n) offsets of every row from each of m points."""
        offsets = self.value.T.copy()[:, None, :] - points.value.T.copy()[:, :, None]
        if self.residual is not None:
            offsets += self.residual.T[:, None, :]
        if points.residual is not None:
            offsets -= points.residual.T[:, :, None]
        return offsets

    def paired_offsets_from(self, points: "Coordinates") -> Array:
        """(d, n) offsets of each row from its own point."""
        offsets = self.value - points.value
        if self.residual is not None:
            offsets += self.residual
        if points.residual is not None:
            offsets -= points.residual
        return offsets.T

    def subsample(self, count: int) -> Self:
        """A repeatable subsample on the host, for planning."""
        return self[spread_indices(len(self), count)].to_device(np)

    @cached_property
    def middle(self) -> Array:
        """A central value of each column, which outliers cannot move."""
        return np.sort(self.subsample(127).value, axis=0)[min(len(self), 127) // 2]

    @cached_property
    def exact_extremes(self) -> "Coordinates":
        """`extremes`, with nothing rounded."""
        if self.residual is None:
            return Coordinates(self.extremes)
        least, greatest = self.extremes
        residuals = [self.columns_from(least).min(axis=1), self.columns_from(greatest).max(axis=1)]
        return Coordinates(self.extremes, np.array([to_host(residual) for residual in residuals]))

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
