"""What an estimate says of the data, in the data's own units.

An `Estimate`, and each statistic of it, works in the coordinates in which the samples are smoothed.
These are the data's own unless some axes are in logs. This is the one place that tells them apart.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._engine import Explanation, Shortcut
from fastkde._inputs.labels import Names
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import GridJob, PointsJob
from fastkde._model.logsum import LogSum
from fastkde._statistics import (
    capabilities,
    derivatives,
    grids,
    leave_one_out,
    marginals,
    probabilities,
    regression,
    sampling,
    stderr,
    verification,
)
from fastkde._statistics.entropy import entropy
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.log_axes import LogAxes
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property

_FLOAT64 = np.dtype(np.float64)


def distribution_of(estimate: Estimate) -> "Distribution":
    if estimate.log_axes is None:
        return Distribution(estimate)
    return DistributionInLogs(estimate, estimate.log_axes)


@dataclass(frozen=True)
class Distribution:
    """Of samples that are smoothed as they are. `KDE` documents the methods."""

    estimate: Estimate

    # The change of variables, which is none here

    def smoothed(self, points: Coordinates) -> Coordinates:
        return points

    def in_data_units(self, smoothed: Array) -> Array:
        """For (m, d) points."""
        return smoothed

    # Densities

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """What finds the log-density straight from the user's points."""
        return self.estimate.shortcut

    def pdf(self, points: Coordinates, dtype: np.dtype[Any] = _FLOAT64) -> Array:
        return self.estimate.pdf(points, dtype)

    def logpdf(self, points: Coordinates, dtype: np.dtype[Any] = _FLOAT64) -> Array:
        return self.estimate.logpdf(points, dtype)

    def stderr(self, points: Coordinates) -> Array:
        return stderr.standard_error(self.estimate, points)

    def logpdf_loo(self) -> Array:
        return leave_one_out.logpdf_loo(self.estimate)

    def entropy(self) -> float:
        return entropy(self.estimate)

    def grid(self, size: Any, extent: Any, names: Names = None) -> tuple[list[Array], Array]:
        axes = grids.grid_axes(self.estimate, size, extent, names)
        return axes, grids.grid_density(self.estimate, axes)

    def levels(self, probs: Array) -> Array:
        from fastkde._statistics.levels import levels  # slow to load, and seldom needed

        return levels(self.estimate, probs)

    def interval(self, probability: float) -> Array:
        from fastkde._statistics.intervals import interval  # slow to load, and seldom needed

        return interval(self.estimate, probability)

    def regress(self, values: Coordinates, points: Coordinates) -> Array:
        """A change of variables divides every term at a point alike, and so cancels."""
        return regression.regress(self.estimate, values, self.smoothed(points))

    # Derivatives

    def gradient(self, points: Coordinates) -> Array:
        return derivatives.derivative(self.estimate, points, 1)

    def hessian(self, points: Coordinates) -> Array:
        return derivatives.derivative(self.estimate, points, 2)

    def logpdf_and_gradient(
        self, points: Coordinates, action: str = "log_gradient"
    ) -> tuple[Array, Array]:
        return derivatives.logpdf_and_gradient(self.estimate, points, action)

    # Probabilities and positions, which any increasing change of variables carries over

    def cdf(self, points: Coordinates) -> Array:
        law = probabilities.Probabilities.of(self.estimate, "cdf", self.estimate.rtol)
        return law.cdf(law.local(self.smoothed(points)))

    def mass(self, lower: Coordinates, upper: Coordinates) -> Array:
        law = probabilities.Probabilities.of(self.estimate, "mass", self.estimate.rtol)
        return law.mass(law.local(self.smoothed(lower)), law.local(self.smoothed(upper)))

    def ppf(self, probs: Array) -> Array:
        quantiles = probabilities.ppf(self.estimate, probs)
        return self.in_data_units(quantiles[:, None])[:, 0]

    def draws(self, size: int, rng: np.random.Generator) -> Array:
        return self.in_data_units(sampling.draw(self.estimate, size, rng))

    def modes(self) -> Array:
        from fastkde._statistics.modes import modes  # slow to load, and seldom needed

        return self.in_data_units(modes(self.estimate))

    def conditional(self, given: list[int], values: Coordinates) -> Estimate:
        return marginals.conditional(self.estimate, given, values)

    # Reports

    def explain(self, points: Coordinates) -> Explanation:
        return self.estimate.explain(points)

    def largest_error(self, points: Coordinates) -> float:
        def density_of(estimate: Estimate, at: Coordinates) -> Array:
            return distribution_of(estimate).pdf(at)

        return verification.largest_error(self.estimate, points, density_of)


@dataclass(frozen=True)
class DistributionInLogs(Distribution):
    """f(x) = g(y) / J, where g is the estimate's density and J the product of x over the log axes.

    J divides before anything is rounded, as g may underflow where f does not. `levels`, `modes`
    and `interval` rank places by their density, and so take J into account themselves.
    """

    log_axes: LogAxes

    def smoothed(self, points: Coordinates) -> Coordinates:
        return self.log_axes.smoothed(points)

    def in_data_units(self, smoothed: Array) -> Array:
        return self.log_axes.in_data_units(smoothed)

    # Densities

    @cached_property
    def shortcut(self) -> None:
        return None

    def pdf(self, points: Coordinates, dtype: np.dtype[Any] = _FLOAT64) -> Array:
        return self.estimate.passes.finished(
            self._density(points), dtype, logarithm=False, overwrite=True
        )

    def logpdf(self, points: Coordinates, dtype: np.dtype[Any] = _FLOAT64) -> Array:
        capabilities.require(self.estimate, "logpdf")
        return self.estimate.logarithm(self._density(points), dtype, overwrite=True)

    def _density(self, points: Coordinates) -> LogSum:
        smoothed = self.smoothed(points)
        log_jacobians = self.log_axes.log_jacobians(smoothed)
        logs = self.estimate.logs_by_shortcut(smoothed)
        if logs is not None:
            return LogSum(logs - log_jacobians, points.xp.ones(len(logs)))
        return self.estimate.evaluate(self._job(smoothed, log_jacobians)).times_exp(-log_jacobians)

    def _job(self, smoothed: Coordinates, log_jacobians: Array) -> PointsJob:
        job = self.estimate.density_job(smoothed)
        return job.with_atol(job.log_atol + log_jacobians) if self.estimate.atol else job

    def stderr(self, points: Coordinates) -> Array:
        smoothed = self.smoothed(points)
        return stderr.standard_error(
            self.estimate, smoothed, -self.log_axes.log_jacobians(smoothed)
        )

    def logpdf_loo(self) -> Array:
        log_jacobians = self.log_axes.log_jacobians(self.estimate.folded_centres)
        return leave_one_out.logpdf_loo(self._within_atol(log_jacobians)) - log_jacobians

    def entropy(self) -> float:
        log_jacobians = self.log_axes.log_jacobians(self.estimate.folded_centres)
        of_logs = entropy(self._within_atol(log_jacobians))
        return of_logs + float((self.estimate.shares * log_jacobians).sum())

    def _within_atol(self, log_jacobians: Array) -> Estimate:
        """The estimate, with an `atol` that is still met after division by any of these."""
        if not self.estimate.atol:
            return self.estimate
        least_jacobian = math.exp(min(float(log_jacobians.min()), 0.0))
        return replace(self.estimate, atol=self.estimate.atol * least_jacobian)

    def grid(self, size: Any, extent: Any, names: Names = None) -> tuple[list[Array], Array]:
        axes = grids.grid_axes(self.estimate, size, extent, names)
        if extent is None:
            axes = [self.log_axes.along(axis, nodes) for axis, nodes in enumerate(axes)]
            _check_in_range(axes)
        # These nodes are listed block by block, and never taken to be evenly spaced.
        job = GridJob(axes=axes, rtol=self.estimate.rtol, log_atol=-math.inf, xp=self.estimate.xp)
        sums = job.assembled(self._density(job.nodes_in(block).points) for block in job.blocks())
        return axes, sums.value(overwrite=True).reshape(job.shape)

    # Derivatives. Below, a is 1 on the log axes and 0 on the others, and x^a is dx / dy.

    def gradient(self, points: Coordinates) -> Array:
        """df / dx_k = (g_k - a_k g) / (J x_k^a)."""
        return self._per_unit_of_data(self._gradient_by_logs(points), points)

    def hessian(self, points: Coordinates) -> Array:
        """x_k^a x_l^a d2f / dx_k dx_l = g_kl / J - a_k f_l - a_l f_k - a_k a_l f - [k = l] a_k f_k.

        Here f_k is df / dy_k.
        """
        xp = points.xp
        a = xp.asarray(self.log_axes.slopes(points.d))
        second = self._derivative_over_jacobian(points, 2)
        first = self._gradient_by_logs(points)
        second -= a[:, None] * first[:, None, :] + first[:, :, None] * a
        second -= xp.outer(a, a) * self._relative_density(points)[:, None, None]
        second -= xp.diag(a) * first[:, None, :]
        half_done = self._per_unit_of_data(second, points)
        return self._per_unit_of_data(half_done.swapaxes(1, 2), points)

    def logpdf_and_gradient(
        self, points: Coordinates, action: str = "log_gradient"
    ) -> tuple[Array, Array]:
        smoothed = self.smoothed(points)
        logs, slopes = derivatives.logpdf_and_gradient(self.estimate, smoothed, action)
        slopes = slopes - points.xp.asarray(self.log_axes.slopes(points.d))
        return logs - self.log_axes.log_jacobians(smoothed), self._per_unit_of_data(slopes, points)

    def _gradient_by_logs(self, points: Coordinates) -> Array:
        """df / dy."""
        a = points.xp.asarray(self.log_axes.slopes(points.d))
        first = self._derivative_over_jacobian(points, 1)
        first -= self._relative_density(points)[:, None] * a
        return first

    def _relative_density(self, points: Coordinates) -> Array:
        """f within `rtol` alone, as derivatives have no `atol`."""
        smoothed = self.smoothed(points)
        density = self.estimate.evaluate(PointsJob(smoothed, self.estimate.rtol))
        return density.times_exp(-self.log_axes.log_jacobians(smoothed)).value()

    def _derivative_over_jacobian(self, points: Coordinates, order: int) -> Array:
        smoothed = self.smoothed(points)
        log_factors = -self.log_axes.log_jacobians(smoothed)
        return derivatives.derivative(self.estimate, smoothed, order, log_factors)

    def _per_unit_of_data(self, by_logs: Array, points: Coordinates) -> Array:
        """Divides the last axis of (m, ..., d) derivatives by dx / dy, in place."""
        for axis in self.log_axes.axes:
            x = points.offsets_along(axis, 0.0)
            by_logs.T[axis] /= points.xp.where(x > 0, x, 1.0)
        return by_logs

    # The rest

    def levels(self, probs: Array) -> Array:
        self._require_peak("levels")
        return super().levels(probs)

    def modes(self) -> Array:
        self._require_peak("modes")
        return super().modes()

    def _require_peak(self, action: str) -> None:
        """Towards x = 0, 1 / J grows exponentially in y, and can outrun the kernel's fall."""
        estimate = self.estimate
        spec = estimate.built_in_spec(action)
        if spec.profile.compact or spec.profile.squared:
            return
        slopes = np.zeros(estimate.samples.d)
        slopes[[axis for axis, each in self.log_axes.by_axis.items() if each.lower == 0]] = 1.0
        growth = np.linalg.norm(slopes @ estimate.bandwidth.root, np.inf if spec.product else 2)
        greatest_scale = estimate.scaled_sum().solver.kernel_sum.greatest_scale
        if growth * greatest_scale >= spec.profile.rate:
            raise ValueError(
                "log: with so wide an exponential kernel the density rises all the way to 0, so "
                f"{action} is not defined. Use a narrower bandwidth, or another kernel."
            )

    def conditional(self, given: list[int], values: Coordinates) -> Estimate:
        log_axes = self.log_axes.of_axes(given)
        if log_axes is not None:
            values = log_axes.smoothed(values)
        if not values.is_finite:
            raise ValueError(
                "values: outside the bounds, or not positive on a log axis, where the density is 0."
            )
        return super().conditional(given, values)

    def explain(self, points: Coordinates) -> Explanation:
        smoothed = self.smoothed(points)
        job = self._job(smoothed, self.log_axes.log_jacobians(smoothed))
        return self.estimate.explain(smoothed, job)


def _check_in_range(axes: list[Array]) -> None:
    for axis, nodes in enumerate(axes):
        if not np.isfinite(nodes).all():
            raise ValueError(
                f"extent: with log, the grid's axis {axis} would run beyond the range of float64. "
                "Pass an extent. The bandwidth of a log axis is in logs: is it too wide?"
            )
