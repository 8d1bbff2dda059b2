"""The density that a kernel sum stands for: its normalisation, its tolerances and its support."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

import numpy as np

from fastkde._engine import Engine, Explanation, Passes, Shortcut
from fastkde._inputs.reals import read_plainly
from fastkde._margins.jobs import harmless_slip
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.forms import Form
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import FunctionKernel, Kernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._model.settings import Settings
from fastkde._statistics import capabilities
from fastkde._statistics.boundary.base import Boundary, SumAt, plain_sums
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.reflection import Reflection
from fastkde._statistics.boundary.unbounded import UNBOUNDED
from fastkde._statistics.log_axes import LogAxes
from fastkde._statistics.weights import WeightedSamples
from fastkde._util.arrays import Array, on_device, to_device
from fastkde._util.caching import cached_property

Prepared = TypeVar("Prepared")
_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Estimate(WeightedSamples):
    """Everything that defines a kernel density estimate, validated.

    Before its boundary has a say, it is f(x) = sum_i s_i K(H^(-1/2) (X_i - x) / a_i) / V_i, with
    shares s_i, local scales a_i and volumes V_i = |H|^(1/2) a_i^d.

    All of it is in the coordinates in which the samples are smoothed. With `log_axes` those are not
    the data's own, and `distribution_of` gives what the user should see.
    """

    bandwidth: BandwidthMatrix
    kernel: Kernel
    rtol: float
    atol: float
    settings: Settings
    domain: Domain | None = None  # the support; None if it is all of space
    local_scales: Array | None = None
    log_axes: LogAxes | None = None
    is_debiased: bool = False  # if so, the centres are no longer the observations
    origins: Array | None = None  # for a conditional, the row of the data that each is a slice of

    # How the bandwidth was chosen, so that some of the columns can be fitted in the same way.
    rule: str | None = None  # None if the user gave numbers
    form: Form | None = None
    adjust: float = 1.0

    _prepared: dict[Hashable, Any] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    # Other estimates

    def on_host(self) -> Self:
        """A copy with nothing prepared and nothing on a device."""
        return replace(
            self,
            samples=self.samples.to_device(np),
            weights=to_device(self.weights, np),
            counts=to_device(self.counts, np),
            local_scales=to_device(self.local_scales, np),
            origins=to_device(self.origins, np),
            wide_log_weights=to_device(self.wide_log_weights, np),
        )

    def of_samples(self, index: Array) -> Self:
        """The estimate from some of the samples, with the same bandwidth."""
        part = replace(
            self,
            samples=self.samples[index],
            weights=None if self.weights is None else self.weights[index],
            counts=None if self.counts is None else self.counts[index],
            given_n_eff=None,
            local_scales=None if self.local_scales is None else self.local_scales[index],
            origins=None if self.origins is None else self.origins[index],
            wide_log_weights=None,
        )
        if self.wide_log_weights is None or not len(index):
            return part
        return part.reweighted(self.wide_log_weights[index])

    def of_columns(self, axes: list[int]) -> Self:
        """The estimate from some of the columns, with their block of H and the same kernel."""
        return replace(
            self,
            samples=self.samples.of_columns(axes),
            bandwidth=self.bandwidth.block(axes),
            domain=self.domain_of(axes),
            log_axes=None if self.log_axes is None else self.log_axes.of_axes(axes),
        )

    def without_sample(self, index: int) -> Self:
        is_other = self.xp.arange(len(self.samples)) != index
        return self.of_samples(self.xp.flatnonzero(is_other))

    def relative_to(self, origin: Array) -> Self:
        """In coordinates measured from a (d,) float64 origin, of which `log_axes` is not told."""
        samples = self.samples.shifted(self.xp.asarray(-origin))
        return replace(
            self,
            samples=samples.simplified(self.negligible_lengths),
            domain=None if self.domain is None else self.domain.relative_to(origin),
        )

    # The kernel

    @cached_property
    def spec(self) -> KernelSpec | FunctionKernel:
        return self.kernel.spec(self.samples.d)

    def built_in_spec(self, action: str) -> KernelSpec:
        """Refuses the action if the kernel is a function."""
        return capabilities.built_in(self, action)

    @cached_property
    def summed_bandwidth(self) -> BandwidthMatrix:
        """The bandwidth, except where a narrower one gives the same density for less work."""
        if self.local_scales is not None:
            return self.bandwidth
        return self.boundary.summed_bandwidth(self.bandwidth, self.spec)

    @property
    def finest_widths(self) -> Array:
        """Along each axis, the narrowest kernel's width with the other coordinates held fixed."""
        least_scale = 1.0 if self.local_scales is None else float(self.local_scales.min())
        return self.summed_bandwidth.finest_widths(least_scale)

    @cached_property
    def negligible_lengths(self) -> Array:
        """How far along each axis a coordinate may be rounded."""
        return harmless_slip(self.rtol) * self.finest_widths

    # The support

    @property
    def boundary(self) -> Boundary:
        """What becomes of the kernels' mass beyond the support."""
        return UNBOUNDED if self.domain is None else Reflection(self.domain)

    def domain_of(self, axes: list[int]) -> Domain | None:
        return None if self.domain is None else self.domain.of_axes(axes)

    def wrapped(self, points: Coordinates) -> Coordinates:
        """Finite points, with their periodic coordinates in the domain."""
        if self.domain is None or not self.domain.periodic.any():
            return points
        return self.domain.wrapped(points, self.negligible_lengths)

    @property
    def folded_centres(self) -> Coordinates:
        """The samples, mirrored if they are beyond a wall, as a conditional's can be."""
        if self.domain is None or not self.domain.outside(self.samples).any():
            return self.samples
        return Coordinates(self.domain.folded(self.samples.rounded))

    def extent(self, radius: float | None = None) -> Array:
        """A (d, 2) box with the mass within `radius` bandwidths of a sample, or nearly all."""
        kernel_sum = self.scaled_sum().solver.kernel_sum
        return self.boundary.extent(kernel_sum.extent(radius or self.spec.radius))

    def on_support(self, job: PointsJob, solve: Callable[[PointsJob], LogSum]) -> LogSum:
        """`solve` at the points in the support, wrapped. NaN at a point with a NaN, else 0."""
        inside = self._indices_inside(job.points)
        found = solve(self._job_at(job, inside))
        if inside is None:
            return found
        xp = job.xp
        sums = LogSum.zeros((len(job), *found.total.shape[1:]), xp)
        sums[inside] = found
        sums.total[xp.isnan(job.points.table).any(axis=1)] = np.nan
        return sums

    def _indices_inside(self, points: Coordinates) -> Array | None:
        """Of the points that are finite and within the walls; None if all are."""
        if self.domain is None and points.is_finite:
            return None
        if points.survey is not None and self._usable(Coordinates(points.extremes)).all():
            return None
        xp = points.xp
        is_usable = self._usable(points)
        # Reducing along short rows is slow, so it is done only if some point is outside.
        return None if is_usable.all() else xp.flatnonzero(is_usable.all(axis=1))

    def _usable(self, points: Coordinates) -> Array:
        """(m, d): where a coordinate is finite and within the walls."""
        is_usable: Array = points.xp.isfinite(points.table)
        if self.domain is not None:
            is_usable &= ~self.domain.outside(points).T
        return is_usable

    def _job_at(self, job: PointsJob, inside: Array | None) -> PointsJob:
        if inside is not None:
            job = job[inside]
        points = self.wrapped(job.points)
        return job if points is job.points else replace(job, points=points)

    # The sums

    @cached_property
    def passes(self) -> Passes:
        return Passes.of(self.settings)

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
        kernel_sum = KernelSum(
            samples=self.samples,
            bandwidth=bandwidth,
            kernel=self.spec,
            log_weights=log_weights,
            local_scales=self.local_scales,
            known_weights=self.known_weights,
        )
        log_factor = self.spec.log_normaliser - bandwidth.log_volume - math.log(self.total_weight)
        return Engine.scaled(kernel_sum, log_factor, self.settings)

    @property
    def log_atol(self) -> float:
        return math.log(self.atol) if self.atol else -math.inf

    @property
    def has_far_images(self) -> bool:
        """Whether the farther a point is from the samples, the more of its images matter."""
        if self.domain is None or self.bandwidth.d == 1 or not self.domain.closed.any():
            return False
        spec = self.spec
        if not isinstance(spec, KernelSpec) or spec.profile.compact:
            return False
        return not spec.is_gaussian

    def density_job(self, points: Coordinates, dtype: np.dtype[Any] | None = None) -> PointsJob:
        """Given the result's dtype, terms too small to show in it need not be found."""
        log_atol = self.log_atol
        if dtype is not None:
            log_atol = max(log_atol, _log_smallest(dtype))
        return PointsJob(points, self.rtol, log_atol)

    def evaluate(
        self,
        job: PointsJob,
        scaled_sum: Part[Engine] | None = None,
        sum_at: SumAt = plain_sums,
    ) -> LogSum:
        """The density, or the job's derivatives, at any points. `log_atol` is in its units."""
        summed = scaled_sum or self.scaled_sum(max(job.derivatives, default=0))
        return self.on_support(job, lambda inside: self.boundary.density(summed, inside, sum_at))

    # The density

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """What finds the log-density of a small job, with no planning."""
        return Shortcut(self.scaled_sum()) if self.boundary.leaves_sum_alone else None

    def read_points(self, table: Array, copy: bool) -> Coordinates:
        """For `pdf` and `logpdf`. The shortcut needs no survey, which spares a GPU one read."""
        shortcut = self.shortcut if on_device(table) else None
        if shortcut is not None and shortcut.admits_points(Coordinates(table)):
            return read_plainly(table, copy)
        return self.passes.read(table, copy)

    def pdf(self, points: Coordinates, dtype: np.dtype[Any] = _FLOAT64) -> Array:
        """Rounded to `dtype`."""
        logs = self.logs_by_shortcut(points)
        if logs is not None:
            return np.exp(logs).astype(dtype, copy=False)
        density = self.evaluate(self.density_job(points, dtype))
        return self.passes.finished(density, dtype, logarithm=False, overwrite=True)

    def logpdf(self, points: Coordinates, dtype: np.dtype[Any] = _FLOAT64) -> Array:
        """Rounded to `dtype`."""
        capabilities.require(self, "logpdf")
        logs = self.logs_by_shortcut(points)
        if logs is not None:
            return logs.astype(dtype, copy=False)
        return self.logarithm(self.evaluate(self.density_job(points)), dtype, overwrite=True)

    def logarithm(
        self, density: LogSum, dtype: np.dtype[Any] = _FLOAT64, overwrite: bool = False
    ) -> Array:
        if isinstance(self.spec, FunctionKernel) and (density.total < 0).any():
            raise ValueError(
                "kernel: the estimate is negative at some points, so it has no logarithm. Use pdf."
            )
        return self.passes.finished(density, dtype, logarithm=True, overwrite=overwrite)

    def explain(self, points: Coordinates, job: PointsJob | None = None) -> Explanation:
        """How `pdf` would begin, or this job at those points."""
        if self.shortcut is not None and self.shortcut.admits_points(points):
            return self.shortcut.explain()
        if job is None:
            job = self.density_job(points, _FLOAT64)
        job = self._job_at(job, self._indices_inside(points))
        summed = self.scaled_sum()
        engine, job = self.boundary.first_job(summed.solver, job.for_part(summed.log_factor))
        return engine.explain(job)

    def logs_by_shortcut(self, points: Coordinates) -> Array | None:
        return None if self.shortcut is None else self.shortcut.logs_at(points)


@functools.cache
def _log_smallest(dtype: np.dtype[Any]) -> float:
    return math.log(np.finfo(dtype).smallest_subnormal)
