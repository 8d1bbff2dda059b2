"""The passes of an estimate that is already fitted, in its points alone."""

import math
from dataclasses import dataclass

import numpy as np

from fastkde._engine.offset_sums import is_small
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.autodiff.first_order import engine_values
from fastkde._statistics.autodiff.gaussian import GaussianPasses
from fastkde._statistics.autodiff.hessians import hessian_products, log_hessians
from fastkde._statistics.autodiff.passes import Arguments, Passes, summed_to
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing, namespace, to_device


@dataclass(frozen=True)
class FittedPasses(Passes):
    """They use whatever the estimate has prepared for earlier calls."""

    estimate: Estimate

    def values(self, given: Arguments, with_slopes: bool) -> Array:
        estimate = self.estimate
        points = given.points
        with Computing(points, estimate.samples.table):
            if _is_small_and_plain(estimate, math.prod(points.shape[:-1])):
                passes, given = self._as_gaussian(points)
                return passes.values(given, with_slopes)
            found = engine_values(estimate, _coordinates(points), with_slopes)
        return found.reshape(*points.shape[:-1], found.shape[1])

    def curvature(
        self, given: Arguments, by_logs: Array, tangents: Arguments, wanted: Arguments
    ) -> Arguments:
        estimate = self.estimate
        points = given.points
        with Computing(points, estimate.samples.table):
            if departure(estimate) is None:
                passes, given = self._as_gaussian(points)
                return passes.curvature(given, by_logs, tangents, wanted)
            hessians, is_remote = log_hessians(estimate, _coordinates(points))
            if is_remote.any():
                raise ValueError(
                    "points: one is hundreds of bandwidths from the samples, where rounding would "
                    f"spoil the second derivative of an estimate with {departure(estimate)}. "
                    "Leave it out."
                )
            hessians = hessians.reshape(*points.shape, points.shape[-1])
            steps = to_device(tangents.points, namespace(hessians))
            return Arguments(summed_to(hessian_products(hessians, by_logs, steps), points.shape))

    def _as_gaussian(self, points: Array) -> tuple[GaussianPasses, Arguments]:
        passes = gaussian_passes(self.estimate, bandwidth_ndim(self.estimate))
        return passes, arguments_of(self.estimate)._replace(points=points)


def _is_small_and_plain(estimate: Estimate, m: int) -> bool:
    """A full H is left to the estimate, which holds a more exact root of it."""
    is_plain = departure(estimate) is None and estimate.bandwidth.diagonal
    n, d = estimate.samples.table.shape
    return is_plain and is_small(m, n, d, full_matrix=False)


def _coordinates(points: Array) -> Coordinates:
    return Coordinates(points.astype(np.float64, order="C").reshape(-1, points.shape[-1]))


def departure(estimate: Estimate) -> str | None:
    """What makes it other than a plain sum of Gaussians with one H; None if nothing does."""
    if not (isinstance(estimate.spec, KernelSpec) and estimate.spec.is_gaussian):
        return "a kernel other than the Gaussian"
    if estimate.domain is not None:
        return "bounds"
    if estimate.log_axes is not None:
        return "log axes"
    if estimate.local_scales is not None:
        return "adaptive bandwidths"
    return None


def bandwidth_ndim(estimate: Estimate) -> int:
    """That of the simplest numbers which give its bandwidth."""
    bandwidth = estimate.bandwidth
    if not bandwidth.diagonal:
        return 2
    return 0 if (bandwidth.scales == bandwidth.scales[0]).all() else 1


def arguments_of(estimate: Estimate) -> Arguments:
    """The parameters of a plain Gaussian estimate."""
    bandwidth = (
        estimate.bandwidth.scales[None] if estimate.bandwidth.diagonal else estimate.bandwidth.H
    )
    if bandwidth_ndim(estimate) == 0:
        bandwidth = bandwidth[:, :1]
    weights = None if estimate.weights is None else estimate.weights[:, None]
    return Arguments(data=estimate.samples.table, bandwidth=bandwidth, weights=weights)


def gaussian_passes(
    estimate: Estimate, ndim: int, points_residual: Array | None = None
) -> GaussianPasses:
    """With its tolerance and its settings, for a bandwidth of `ndim` dimensions."""
    return GaussianPasses(
        bandwidth_ndim=ndim,
        dtype=np.dtype(np.float64),
        rtol=estimate.rtol,
        settings=estimate.settings,
        residuals=Arguments(points=points_residual, data=estimate.samples.residual),
    )
