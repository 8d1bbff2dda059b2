"""The density that a mixture stands for: normalisation, tolerances, bounds, and points that are not finite."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastkde.arrays import Array, Namespace, moved, namespace, on_device
from fastkde.bandwidth import Bandwidth
from fastkde.caching import cached_property
from fastkde.distribution.domain import Domain
from fastkde.distribution.images import Evaluate, folded_sum, own_query
from fastkde.kernels import CustomShape, Kernel, Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.engine import Engine, Explanation, Settings
from fastkde.summation.rounding import harmless_slip
from fastkde.summation.shortcut import Shortcut, most_points

_LOG_TINY = math.log(np.finfo(np.float64).tiny)
_FLAT = 2.6  # a Gaussian this many times wider than a closed axis folds to a constant, within 1e-14


class Summation(NamedTuple):
    """An engine, and the logarithm of the factor that turns its sums into the quantity wanted."""

    engine: Engine
    log_factor: float

    @classmethod
    def of(cls, mixture: Mixture[Any], log_factor: float, settings: Settings) -> Self:
        """The mixture's log-weights may be of any size."""
        mixture, top = mixture.rescaled()
        return cls(Engine(mixture, settings), log_factor + top)


def _plain_sums(engine: Engine, query: Query, signs: Array | None) -> LogSum:
    return engine.run(query)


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
    domain: Domain | None = None
    factors: Array | None = None
    rule: str | None = None  # the name of what chose the bandwidth, if the user gave no numbers
    wide_log_weights: Array | None = None  # only where some of `weights` underflow; see `reweighted`
    _summations: dict[int, Summation] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def xp(self) -> Namespace:
        return namespace(self.rows.high)

    def on_host(self) -> Self:
        """A copy with nothing prepared and nothing on a device."""
        return replace(
            self,
            rows=self.rows.moved(np),
            weights=moved(self.weights, np),
            factors=moved(self.factors, np),
            wide_log_weights=moved(self.wide_log_weights, np),
        )

    def of_samples(self, index: Array) -> Self:
        part = replace(
            self,
            rows=self.rows[index],
            weights=None if self.weights is None else self.weights[index],
            factors=None if self.factors is None else self.factors[index],
            wide_log_weights=None,
        )
        if self.wide_log_weights is None or not len(index):
            return part
        return part.reweighted(self.wide_log_weights[index])

    def reweighted(self, log_weights: Array) -> Self:
        """With weights that may span more than the range of float64."""
        log_weights = log_weights - log_weights.max()
        underflows = (log_weights < _LOG_TINY) & (log_weights > -np.inf)
        wide_log_weights = log_weights if underflows.any() else None
        return replace(self, weights=self.xp.exp(log_weights), wide_log_weights=wide_log_weights)

    def relative_to(self, origin: Array) -> Self:
        """The same estimate in coordinates measured from a (d,) float64 origin."""
        rows = self.rows.shifted(self.xp.asarray(-origin)).simplified(self.negligible_lengths)
        return replace(self, rows=rows, domain=self.domain and self.domain.relative_to(origin))

    def wrapped(self, rows: Rows) -> Rows:
        """Finite rows, with their periodic coordinates in the domain."""
        if self.domain is None or not self.domain.periodic.any():
            return rows
        return self.domain.wrapped(rows, self.negligible_lengths)

    @cached_property
    def shape(self) -> Shape | CustomShape:
        return self.kernel.shape(self.rows.d)

    @cached_property
    def log_weights(self) -> Array | None:
        """Relative to the heaviest. Ratios that would underflow still have logarithms."""
        if self.weights is None or self.wide_log_weights is not None:
            return self.wide_log_weights
        (mantissas, exponents), top = self.xp.frexp(self.weights), math.frexp(float(self.weights.max()))
        with np.errstate(divide="ignore"):
            return self.xp.log(mantissas / top[0]) + (exponents - top[1]) * math.log(2)

    @property
    def count_with_weight(self) -> int:
        return len(self.rows) if self.log_weights is None else int((self.log_weights > -np.inf).sum())

    @cached_property
    def total_weight(self) -> float:
        """In units of the heaviest."""
        return float(len(self.rows) if self.weights is None else (self.weights / self.weights.max()).sum())

    @cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        weights = self.xp.ones(len(self.rows)) if self.weights is None else self.weights / self.weights.max()
        return weights / self.total_weight

    @cached_property
    def summed_bandwidth(self) -> Bandwidth:
        """The bandwidth, except where a narrower one folds to the same density with far fewer images."""
        if self.domain is None or not (self.shape.normal and self.bandwidth.diagonal and self.factors is None):
            return self.bandwidth
        return Bandwidth(
            np.minimum(self.bandwidth.scales, np.where(self.domain.closed, _FLAT * self.domain.length, np.inf))
        )

    @property
    def finest_widths(self) -> Array:
        """Along each axis, the bandwidth of the narrowest kernel with the other coordinates held fixed."""
        bandwidth, least = self.summed_bandwidth, 1.0 if self.factors is None else float(self.factors.min())
        return least * bandwidth.scales / np.linalg.norm(bandwidth.whitening * bandwidth.scales, axis=0)

    @cached_property
    def negligible_lengths(self) -> Array:
        """How far along each axis a coordinate may be rounded."""
        return harmless_slip(self.rtol) * self.finest_widths

    def summation(self, order: int = 0) -> Summation:
        """For the density, or for its derivatives of this order with respect to whitened coordinates."""
        order *= self.factors is not None  # only factors make the weights depend on it
        if order not in self._summations:
            log_weights, bandwidth = self.log_weights, self.summed_bandwidth
            if self.factors is not None:
                log_volumes = (self.rows.d + order) * self.xp.log(self.factors)
                log_weights = -log_volumes if log_weights is None else log_weights - log_volumes
            mixture = Mixture(self.rows, bandwidth, self.shape, log_weights, self.factors)
            log_factor = self.shape.log_normaliser - bandwidth.log_volume - math.log(self.total_weight)
            self._summations[order] = Summation.of(mixture, log_factor, self.settings)
        return self._summations[order]

    def query(self, points: Rows, dtype: np.dtype[Any] | None = None) -> Query:
        """For the density. Given the result's dtype, terms too small to show in it need not be found."""
        log_atol = math.log(self.atol) if self.atol else -math.inf
        invisible = -math.inf if dtype is None else math.log(np.finfo(dtype).smallest_subnormal)
        return Query(points, self.rtol, max(log_atol, invisible))

    def evaluate(self, query: Query, summation: Summation | None = None, sum_at: Evaluate = _plain_sums) -> LogSum:
        """The density, with `log_atol` in its units: NaN at a point with a NaN, else 0 outside the domain.

        `sum_at` gives the sums at some images, in a form that adds up across images.
        """
        engine, log_factor = summation or self.summation(max(query.orders, default=0))
        xp, high = namespace(query.points.high), query.points.high

        def inside(points: Query) -> LogSum:
            if self.domain is None or not len(points):
                return sum_at(engine, points, None)
            return folded_sum(sum_at, engine, self.domain, replace(points, points=self.wrapped(points.points)))

        query = query.with_atol(query.log_atol - log_factor)
        if (kept := self.reachable(query.points)) is None:
            return inside(query).times_exp(log_factor)
        found = inside(query[kept]).times_exp(log_factor)
        sums = LogSum.zeros((len(query), *found.total.shape[1:]), xp)
        sums[kept] = found
        sums.total[xp.isnan(high).any(axis=1)] = np.nan
        return sums

    def reachable(self, points: Rows) -> Array | None:
        """The indices of the points that are finite and within the hard bounds; None if all are."""
        xp = namespace(points.high)
        finite = xp.isfinite(points.high)
        good = xp.ones(1, bool) if finite.all() else finite.all(axis=1)
        if self.domain is not None:
            good = good & ~self.domain.outside(points).any(axis=0)
        return None if good.all() else xp.flatnonzero(good)

    def shortcut(self, m: int) -> Shortcut | None:
        """What finds the log-density at m points on the host, if the job is small enough."""
        engine, _ = self.summation()
        small = self.domain is None and m <= most_points(engine.mixture) > 0
        return self._shortcut if small and engine.uses_numba_for(m) else None

    @cached_property
    def _shortcut(self) -> Shortcut:
        engine, log_factor = self.summation()
        engine.note_compiled()
        return Shortcut(engine.mixture, log_factor)

    def _shortcut_to(self, points: Rows) -> Shortcut | None:
        return None if points.low is not None or on_device(points.high) else self.shortcut(len(points))

    def explain(self, points: Rows) -> Explanation:
        if self.domain is None and len(points) <= most_points(self.summation().engine.mixture):
            query = Query(points, 0.0)  # the shortcut, like the reference, sums every pair in float64
        else:
            query = self.query(points)
        kept = self.reachable(points)
        query = query if kept is None else query[kept]
        if self.domain is not None:
            query = own_query(replace(query, points=self.wrapped(query.points)))
        return self.summation().engine.explain(query)

    def pdf(self, points: Rows, dtype: np.dtype[Any] | None = None) -> Array:
        if (shortcut := self._shortcut_to(points)) and (logs := shortcut.logs(points.high)) is not None:
            return np.exp(logs)
        return self.evaluate(self.query(points, dtype or np.dtype(np.float64))).value(overwrite=True)

    def logpdf(self, points: Rows) -> Array:
        self.require_non_negative("logpdf")
        if (shortcut := self._shortcut_to(points)) and (logs := shortcut.logs(points.high)) is not None:
            return logs
        return self.logarithm(self.evaluate(self.query(points)))

    def logarithm(self, sums: LogSum) -> Array:
        if isinstance(self.shape, CustomShape) and (sums.total < 0).any():
            raise ValueError("kernel: the estimate is negative at some points, so it has no logarithm. Use pdf.")
        return sums.log()

    def require_non_negative(self, action: str) -> None:
        if isinstance(self.shape, Shape) and self.shape.order > 1:
            raise ValueError(
                f"kernel: with vanishing_moments above 1 the estimate can be negative, so {action} is not defined. "
                "Use pdf, or vanishing_moments=1."
            )

    def built_in_shape(self, action: str) -> Shape:
        if not isinstance(self.shape, Shape):
            raise ValueError(f"kernel: {action} needs a built-in kernel, as a function gives only its values.")
        return self.shape

    def extent(self, radius: float | None = None) -> Array:
        """A (d, 2) box that holds the mass within `radius` bandwidths of a sample; by default, nearly all."""
        kept = self
        if self.weights is not None:
            kept = self.of_samples(self.xp.flatnonzero(self.shares > 1e-13 / len(self.rows)))
        margins = (radius or self.shape.radius) * self.bandwidth.spans(self.shape.product)
        if kept.factors is None:
            low, high = kept.rows.extremes + np.outer([-1, 1], margins)
        else:
            margins = kept.factors[:, None] * self.xp.asarray(margins)
            low, high = Rows(kept.rows.high - margins).extremes[0], Rows(kept.rows.high + margins).extremes[1]
        if self.domain is not None:
            # A conditional's kernels can lie beyond a wall, and then show on this side only as mirror images.
            low, high = np.fmin(low, 2 * self.domain.high - high), np.fmax(high, 2 * self.domain.low - low)
            least, greatest = self.domain.inner_ends
            low = np.where(self.domain.closed, least, np.maximum(low, least))
            high = np.where(self.domain.closed, greatest, np.minimum(high, greatest))
        return np.column_stack([low, high])
