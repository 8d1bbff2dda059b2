"""The one operation that everything reduces to: a weighted sum of kernels, asked for at some points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar, cast

import numpy as np

from fastkde.arrays import Array, Namespace, moved, namespace, resides
from fastkde.bandwidth import Bandwidth
from fastkde.caching import cached_property
from fastkde.derivatives import expansion, partials
from fastkde.kernels import CustomShape, Shape
from fastkde.logsum import LogSum
from fastkde.rows import Rows

AnyShape = TypeVar("AnyShape", bound=Shape | CustomShape, covariant=True)
FARTHEST = 1e150  # whitened coordinates are cut off here, so that their squares stay finite


@dataclass(frozen=True)
class Mixture(Generic[AnyShape]):
    """S(x) = sum_i exp(log_weights[i]) * shape.terms(W (rows[i] - x) / factors[i])."""

    rows: Rows
    bandwidth: Bandwidth
    shape: AnyShape
    log_weights: Array | None = None  # at most 0; None if all are 0
    factors: Array | None = None  # None if all are 1

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Array) -> Self:
        log_weights, factors = (None if part is None else part[index] for part in (self.log_weights, self.factors))
        return replace(self, rows=self.rows[index], log_weights=log_weights, factors=factors)

    def rescaled(self) -> tuple[Self, float]:
        """With its heaviest weight 1, and the logarithm of what it was."""
        if self.log_weights is None or not self.has_weight or not (top := float(self.log_weights.max())):
            return self, 0.0
        return replace(self, log_weights=self.log_weights - top), top

    def squared(self) -> Self:
        """The mixture whose terms are the squares of these."""
        shape, narrowing = self.shape.squared()
        log_weights = None if self.log_weights is None else 2 * self.log_weights
        return replace(
            self, shape=cast(AnyShape, shape), bandwidth=self.bandwidth.scaled(narrowing), log_weights=log_weights
        )

    def moved(self, xp: Namespace) -> Self:
        if resides(self.rows.high, xp):
            return self
        log_weights, factors = moved(self.log_weights, xp), moved(self.factors, xp)
        return replace(self, rows=self.rows.moved(xp), log_weights=log_weights, factors=factors)

    @cached_property
    def weights(self) -> Array | None:
        return None if self.log_weights is None else namespace(self.log_weights).exp(self.log_weights)

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def has_weight(self) -> bool:
        return self.log_weights is None or bool(self.log_weights.max() > -np.inf)

    @cached_property
    def least_factor(self) -> float:
        return 1.0 if self.factors is None else float(self.factors.min())

    @cached_property
    def spans(self) -> Array:
        """How far along each axis one bandwidth of the widest kernel reaches."""
        return self.bandwidth.spans(self.shape.product) * (1.0 if self.factors is None else float(self.factors.max()))

    def terms(self, offsets: Array, orders: tuple[int, ...]) -> LogSum:
        """Unweighted terms, or their derivatives, for (d, pairs) offsets that are already divided by the factors."""
        u = (namespace(offsets).asarray(self.bandwidth.whitening) @ offsets).T
        return (expansion(self.shape, len(offsets), orders) if orders else self.shape).terms(u)

    def whitened(self, rows: Rows) -> Array:
        """(d, len(rows)) coordinates in bandwidths from the samples' middle."""
        xp, columns = namespace(rows.high), rows.columns_from(self.rows.middle)
        if self.bandwidth.diagonal:
            columns *= xp.asarray(1 / self.bandwidth.scales)[:, None]
        else:
            whitening = xp.asarray(self.bandwidth.whitening)
            columns = whitening @ columns if columns.flags.c_contiguous else (columns.T @ whitening.T).T
        return xp.fmin(xp.fmax(columns, -FARTHEST, out=columns), FARTHEST, out=columns)


@dataclass(frozen=True)
class Query:
    """Finite points at which to find S within `rtol * S + exp(log_atol)`.

    With `orders`, it asks instead for the sums of the terms' partial derivatives with respect to their
    argument, one column for each of `derivatives.partials`. `rtol` then refers to the terms' magnitudes.
    """

    points: Rows
    rtol: float  # 0 asks for every pair, in float64
    log_atol: float | Array = -math.inf  # for all points or for each
    excluded: Array | None = None  # for each point, a sample to leave out; an index out of range means none
    orders: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: slice | Array) -> Self:
        return self._mapped(self.points[index], lambda part: part[index])

    def moved(self, xp: Namespace) -> Self:
        if resides(self.points.high, xp):
            return self
        return self._mapped(self.points.moved(xp), lambda part: moved(part, xp))

    def with_atol(self, log_atol: float | Array) -> Self:
        return type(self)(self.points, self.rtol, log_atol, self.excluded, self.orders)

    def no_sums(self) -> LogSum:
        """Zeros, in the shape of the answer."""
        columns = (len(partials(self.points.d, self.orders)),) if self.orders else ()
        return LogSum.zeros((len(self), *columns), namespace(self.points.high))

    def _mapped(self, points: Rows, function: Callable[[Array], Array]) -> Self:
        log_atol = self.log_atol if isinstance(self.log_atol, float) else function(self.log_atol)
        excluded = None if self.excluded is None else function(self.excluded)
        return type(self)(points, self.rtol, log_atol, excluded, self.orders)
