"""The density that a mixture stands for: normalisation, tolerances, and points that are not finite."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastkde.arrays import Array, namespace
from fastkde.bandwidth.matrix import Bandwidth
from fastkde.kernels import Kernel
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.blocks import reference_sum
from fastkde.summation.engine import Engine, Settings


@dataclass(frozen=True)
class Estimate:
    """Everything that defines a kernel density estimate, validated."""

    rows: Rows
    weights: Array | None
    bandwidth: Bandwidth
    kernel: Kernel
    rtol: float
    atol: float
    settings: Settings

    @cached_property
    def log_weights(self) -> Array | None:
        """Relative to the heaviest. Ratios that would underflow still have logarithms."""
        if self.weights is None:
            return None
        xp = namespace(self.weights)
        (mantissas, exponents), top = xp.frexp(self.weights), math.frexp(float(self.weights.max()))
        return xp.log(mantissas / top[0]) + (exponents - top[1]) * math.log(2)

    @cached_property
    def mixture(self) -> Mixture[Any]:
        return Mixture(self.rows, self.bandwidth, self.kernel.shape(self.rows.d), self.log_weights)

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.mixture, self.settings)

    @cached_property
    def log_peak(self) -> float:
        """The logarithm of what turns the mixture's sum into the density times the total weight."""
        return float(self.mixture.shape.log_normaliser - self.bandwidth.log_volume)

    @cached_property
    def log_factor(self) -> float:
        """The logarithm of what turns the mixture's sum into the density."""
        return self.log_peak - math.log(self.mixture.total_weight)

    def extent(self) -> Array:
        """A (d, 2) box that holds all but a negligible part of the mass."""
        rows = self.rows if self.weights is None else self.rows[namespace(self.weights).flatnonzero(self.weights)]
        shape = self.mixture.shape
        margins = np.abs(self.bandwidth.root).sum(axis=1) if shape.product else self.bandwidth.widths
        return (rows.extremes + np.outer([-1, 1], shape.radius * margins)).T

    def query(self, points: Rows, atol: float) -> Query:
        return Query(points, self.rtol, math.log(atol) - self.log_factor if atol else -math.inf)

    def pdf_query(self, points: Rows, dtype: np.dtype[Any]) -> Query:
        """Terms too small to show in `dtype` need not be found."""
        return self.query(points, max(self.atol, float(np.finfo(dtype).smallest_subnormal)))

    def sums(self, query: Query) -> LogSum:
        """The mixture's sums: NaN at a point with a NaN, else 0 at an infinite point."""
        xp, high = namespace(query.points.high), query.points.high
        if xp.isfinite(high).all():
            return self.engine.run(query)
        finite = xp.flatnonzero(xp.isfinite(high).all(axis=1))
        sums = LogSum.zeros(len(query), xp)
        sums[finite] = self.engine.run(query[finite])
        sums.total[xp.isnan(high).any(axis=1)] = np.nan
        return sums

    def logarithm(self, sums: LogSum, log_factor: float | Array) -> Array:
        if (sums.total < 0).any():
            raise ValueError("kernel: the estimate is negative at some points, so it has no logarithm. Use pdf.")
        return sums.log(log_factor)

    def require_non_negative(self, action: str) -> None:
        if self.kernel.vanishing_moments > 1:
            raise ValueError(
                f"kernel: with vanishing_moments={self.kernel.vanishing_moments} the estimate can be negative, "
                f"so {action} is not defined. Use pdf, or vanishing_moments=1."
            )

    def logpdf_loo(self) -> Array:
        xp, n, weights = namespace(self.rows.high), len(self.rows), self.mixture.weights
        if (n if self.weights is None else int(xp.count_nonzero(self.weights))) < 2:
            raise ValueError("data: leaving a sample out needs at least two samples with non-zero weight.")
        query = replace(self.query(self.rows, self.atol / 2), excluded=xp.arange(n))
        sums = self.sums(query)
        if weights is None:
            return self.logarithm(sums, self.log_peak - math.log(n - 1))
        log_others = xp.log(self.mixture.total_weight - weights)
        # One sample may hold nearly all the weight. Subtracting it would cancel, so its rest is summed anew.
        top = int(weights.argmax())
        rest = xp.where(xp.arange(n) == top, -np.inf, self.log_weights)
        log_others[top] = LogSum(rest[:, None], xp.ones((n, 1))).merged().log()[0]
        if self.mixture.total_weight < 2:
            sums[top : top + 1] = reference_sum(self.mixture, query[top : top + 1])
        return self.logarithm(sums, self.log_peak - log_others)
