"""The density that a mixture stands for: normalisation, tolerances, bounds, and points that are not finite."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

import numpy as np

from fastkde._engine import Engine, Explanation, Shortcut
from fastkde._margins.jobs import harmless_slip
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import FunctionKernel, Kernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._model.settings import Settings
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.images import Evaluate, folded_sum, own_job
from fastkde._util.arrays import Array, Namespace, namespace, on_device, to_device
from fastkde._util.caching import cached_property

Prepared = TypeVar("Prepared")
_LOG_TINY = math.log(np.finfo(np.float64).tiny)
_FLAT = 2.6  # a Gaussian this many times wider than a closed axis folds to a constant, within 1e-14


def _plain_sums(engine: Engine, job: PointsJob, signs: Array | None) -> LogSum:
    return engine.solve(job)


@dataclass(frozen=True)
class Estimate:
    """Everything that defines a kernel density estimate, validated."""

    samples: Coordinates
    weights: Array | None
    bandwidth: BandwidthMatrix
    kernel: Kernel
    rtol: float
    atol: float
    settings: Settings
    domain: Domain | None = None
    local_scales: Array | None = None
    rule: str | None = None  # the name of what chose the bandwidth, if the user gave no numbers
    wide_log_weights: Array | None = (
        None  # only where some of `weights` underflow; see `reweighted`
    )
    _prepared: dict[Hashable, Any] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def xp(self) -> Namespace:
        return namespace(self.samples.value)

    def on_host(self) -> Self:
        """A copy with nothing prepared and nothing on a device."""
        return replace(
            self,
            samples=self.samples.to_device(np),
            weights=to_device(self.weights, np),
            local_scales=to_device(self.local_scales, np),
            wide_log_weights=to_device(self.wide_log_weights, np),
        )

    def of_samples(self, index: Array) -> Self:
        part = replace(
            self,
            samples=self.samples[index],
            weights=None if self.weights is None else self.weights[index],
            local_scales=None if self.local_scales is None else self.local_scales[index],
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
        rows = self.samples.shifted(self.xp.asarray(-origin)).simplified(self.negligible_lengths)
        return replace(self, samples=rows, domain=self.domain and self.domain.relative_to(origin))

    def wrapped(self, rows: Coordinates) -> Coordinates:
        """Finite rows, with their periodic coordinates in the domain."""
        if self.domain is None or not self.domain.periodic.any():
            return rows
        return self.domain.wrapped(rows, self.negligible_lengths)

    @cached_property
    def spec(self) -> KernelSpec | FunctionKernel:
        return self.kernel.spec(self.samples.d)

    @cached_property
    def log_weights(self) -> Array | None:
        """Relative to the heaviest. Ratios that would underflow still have logarithms."""
        if self.weights is None or self.wide_log_weights is not None:
            return self.wide_log_weights
        (mantissas, exponents), top = (
            self.xp.frexp(self.weights),
            math.frexp(float(self.weights.max())),
        )
        with np.errstate(divide="ignore"):
            return self.xp.log(mantissas / top[0]) + (exponents - top[1]) * math.log(2)

    @property
    def count_with_weight(self) -> int:
        return (
            len(self.samples)
            if self.log_weights is None
            else int((self.log_weights > -np.inf).sum())
        )

    @cached_property
    def total_weight(self) -> float:
        """In units of the heaviest."""
        return float(
            len(self.samples) if self.weights is None else (self.weights / self.weights.max()).sum()
        )

    @cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        weights = (
            self.xp.ones(len(self.samples))
            if self.weights is None
            else self.weights / self.weights.max()
        )
        return weights / self.total_weight

    @cached_property
    def summed_bandwidth(self) -> BandwidthMatrix:
        """The bandwidth, except where a narrower one folds to the same density with far fewer images."""
        if self.domain is None or not (
            self.spec.is_gaussian and self.bandwidth.diagonal and self.local_scales is None
        ):
            return self.bandwidth
        return BandwidthMatrix(
            np.minimum(
                self.bandwidth.scales,
                np.where(self.domain.closed, _FLAT * self.domain.length, np.inf),
            )
        )

    @property
    def finest_widths(self) -> Array:
        """Along each axis, the bandwidth of the narrowest kernel with the other coordinates held fixed."""
        least_scale = 1.0 if self.local_scales is None else float(self.local_scales.min())
        return self.summed_bandwidth.finest_widths(least_scale)

    @cached_property
    def negligible_lengths(self) -> Array:
        """How far along each axis a coordinate may be rounded."""
        return harmless_slip(self.rtol) * self.finest_widths

    def cached(self, key: Hashable, build: Callable[[], Prepared]) -> Prepared:
        """What `build` gives, kept for as long as the estimate. It must not refer back to it."""
        if key not in self._prepared:
            self._prepared[key] = build()
        return cast(Prepared, self._prepared[key])

    def scaled_sum(self, order: int = 0) -> Part[Engine]:
        """For the density, or for its derivatives of this order in whitened coordinates."""
        if self.local_scales is None:
            order = 0  # only local scales make the weights depend on it
        return self.cached(("sum", order), lambda: self._scaled_sum(order))

    def _scaled_sum(self, order: int) -> Part[Engine]:
        log_weights = self.log_weights
        if self.local_scales is not None:
            log_volumes = (self.samples.d + order) * self.xp.log(self.local_scales)
            log_weights = -log_volumes if log_weights is None else log_weights - log_volumes
        bandwidth = self.summed_bandwidth
        kernel_sum = KernelSum(self.samples, bandwidth, self.spec, log_weights, self.local_scales)
        log_factor = self.spec.log_normaliser - bandwidth.log_volume - math.log(self.total_weight)
        return Engine.scaled(kernel_sum, log_factor, self.settings)

    def density_job(self, points: Coordinates, dtype: np.dtype[Any] | None = None) -> PointsJob:
        """For the density. Given the result's dtype, terms too small to show in it need not be found."""
        log_atol = math.log(self.atol) if self.atol else -math.inf
        invisible = -math.inf if dtype is None else math.log(np.finfo(dtype).smallest_subnormal)
        return PointsJob(points, self.rtol, max(log_atol, invisible))

    def evaluate(
        self, job: PointsJob, scaled_sum: Part[Engine] | None = None, sum_at: Evaluate = _plain_sums
    ) -> LogSum:
        """The density, with `log_atol` in its units: NaN at a point with a NaN, else 0 outside the domain.

        `sum_at` gives the sums at some images, in a form that adds up across images.
        """
        scaled_sum = scaled_sum or self.scaled_sum(max(job.derivatives, default=0))
        engine = scaled_sum.solver
        log_factor = scaled_sum.log_factor
        xp, high = namespace(job.points.value), job.points.value

        def inside(points: PointsJob) -> LogSum:
            if self.domain is None or not len(points):
                return sum_at(engine, points, None)
            return folded_sum(
                sum_at, engine, self.domain, replace(points, points=self.wrapped(points.points))
            )

        job = job.with_atol(job.log_atol - log_factor)
        if (kept := self.reachable(job.points)) is None:
            return inside(job).times_exp(log_factor)
        found = inside(job[kept]).times_exp(log_factor)
        sums = LogSum.zeros((len(job), *found.total.shape[1:]), xp)
        sums[kept] = found
        sums.total[xp.isnan(high).any(axis=1)] = np.nan
        return sums

    def reachable(self, points: Coordinates) -> Array | None:
        """The indices of the points that are finite and within the hard bounds; None if all are."""
        xp = namespace(points.value)
        finite = xp.isfinite(points.value)
        good = xp.ones(1, bool) if finite.all() else finite.all(axis=1)
        if self.domain is not None:
            good = good & ~self.domain.outside(points).any(axis=0)
        return None if good.all() else xp.flatnonzero(good)

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """What finds the log-density at a few float64 points on the host."""
        return Shortcut(self.scaled_sum()) if self.domain is None else None

    def _shortcut_for(self, points: Coordinates) -> Shortcut | None:
        return None if points.residual is not None or on_device(points.value) else self.shortcut

    def explain(self, points: Coordinates) -> Explanation:
        shortcut = self._shortcut_for(points)
        if shortcut is not None and shortcut.admits(len(points)):
            return shortcut.explain()
        job = self.density_job(points)
        kept = self.reachable(points)
        job = job if kept is None else job[kept]
        if self.domain is not None:
            job = own_job(replace(job, points=self.wrapped(job.points)))
        return self.scaled_sum().solver.explain(job)

    def pdf(self, points: Coordinates, dtype: np.dtype[Any] | None = None) -> Array:
        if (shortcut := self._shortcut_for(points)) and (
            logs := shortcut.logs(points.value)
        ) is not None:
            return np.exp(logs)
        return self.evaluate(self.density_job(points, dtype or np.dtype(np.float64))).value(
            overwrite=True
        )

    def logpdf(self, points: Coordinates) -> Array:
        self.require_non_negative("logpdf")
        if (shortcut := self._shortcut_for(points)) and (
            logs := shortcut.logs(points.value)
        ) is not None:
            return logs
        return self.logarithm(self.evaluate(self.density_job(points)))

    def logarithm(self, sums: LogSum) -> Array:
        if isinstance(self.spec, FunctionKernel) and (sums.total < 0).any():
            raise ValueError(
                "kernel: the estimate is negative at some points, so it has no logarithm. Use pdf."
            )
        return sums.log()

    def require_non_negative(self, action: str) -> None:
        if isinstance(self.spec, KernelSpec) and self.spec.order > 1:
            raise ValueError(
                f"kernel: with vanishing_moments above 1 the estimate can be negative, so {action} is not defined. "
                "Use pdf, or vanishing_moments=1."
            )

    def built_in_spec(self, action: str) -> KernelSpec:
        if not isinstance(self.spec, KernelSpec):
            raise ValueError(
                f"kernel: {action} needs a built-in kernel, as a function gives only its values."
            )
        return self.spec

    def extent(self, radius: float | None = None) -> Array:
        """A (d, 2) box that holds the mass within `radius` bandwidths of a sample; by default, nearly all."""
        low, high = self.scaled_sum().solver.kernel_sum.extent(radius or self.spec.radius).T
        if self.domain is not None:
            # A conditional's kernels can lie beyond a wall, and then show on this side only as mirror images.
            low, high = (
                np.fmin(low, 2 * self.domain.upper - high),
                np.fmax(high, 2 * self.domain.lower - low),
            )
            least, greatest = self.domain.inner_ends
            low = np.where(self.domain.closed, least, np.maximum(low, least))
            high = np.where(self.domain.closed, greatest, np.minimum(high, greatest))
        return np.column_stack([low, high])
