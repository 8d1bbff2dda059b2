"""The one operation that everything reduces to: a weighted sum of kernels, asked for at some points."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np

from fastkde.arrays import Array, Namespace, moved, namespace
from fastkde.bandwidth.matrix import Bandwidth
from fastkde.kernels import CustomShape, Shape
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

    def moved(self, xp: Namespace) -> Self:
        if xp is namespace(self.rows.high):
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

    def paired_terms(self, indices: Array, points: Rows) -> Array:
        """The term of sample `indices[k]` at point k."""
        xp, samples = namespace(indices), self[indices]
        offsets = samples.rows.high - points.high
        for low, sign in ((samples.rows.low, 1), (points.low, -1)):
            offsets = offsets if low is None else offsets + sign * low
        if offsets.any():
            terms = self.shape.terms(offsets @ xp.asarray(self.bandwidth.whitening.T)).value(0.0)
        else:
            terms = self.shape.terms(offsets[:1]).value(0.0)
        return terms if samples.weights is None else terms * samples.weights

    def whitened(self, rows: Rows) -> Array:
        """(d, len(rows)) coordinates in bandwidths from the samples' middle."""
        xp, columns = namespace(rows.high), rows.columns_from(self.rows.middle)
        if self.bandwidth.diagonal:
            columns *= xp.asarray(1 / self.bandwidth.scales)[:, None]
        else:
            columns = xp.asarray(self.bandwidth.whitening) @ columns
        return xp.fmin(xp.fmax(columns, -FARTHEST, out=columns), FARTHEST, out=columns)


@dataclass(frozen=True)
class Query:
    """Finite points at which to find S within `rtol * S + exp(log_atol)`."""

    points: Rows
    rtol: float  # 0 asks for every pair, in float64
    log_atol: float = -math.inf
    excluded: Array | None = None  # for each point, a sample to leave out; an index out of range means none

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: slice | Array) -> Self:
        return replace(self, points=self.points[index], excluded=None if self.excluded is None else self.excluded[index])

    def moved(self, xp: Namespace) -> Self:
        if xp is namespace(self.points.high):
            return self
        return replace(self, points=self.points.moved(xp), excluded=moved(self.excluded, xp))
