"""Gaussian estimates of one size, with their points."""

import math
from dataclasses import dataclass

import numpy as np

from fastkde._inputs import parsing
from fastkde._inputs.bandwidths import as_bandwidth
from fastkde._margins.autodiff import MOST_CONDITIONING, WIDTH_RANGE
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._model.whitenings import Whitenings, symmetric_part
from fastkde._statistics.autodiff.passes import Arguments
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Namespace, namespace
from fastkde._util.caching import cached_property


@dataclass(frozen=True, kw_only=True)
class Problems:
    """Each array is (problems, rows, columns), in float64. The bandwidths are on the host.

    Nothing has been checked yet: `estimate` refuses what is not valid.
    """

    given: Arguments
    residuals: Arguments  # the digits of the points and the data that float64 cannot hold
    bandwidth_ndim: int  # 0 for h, 1 for each axis's h, 2 for H
    rtol: float
    settings: Settings

    def __len__(self) -> int:
        return len(self.given.data)

    @property
    def xp(self) -> Namespace:
        return namespace(self.given.data)

    # One at a time

    def points(self, problem: int) -> Coordinates:
        return self._coordinates(self.given.points, self.residuals.points, problem)

    def estimate(self, problem: int) -> Estimate:
        samples = parsing.as_samples(self.given.data[problem])
        weights = None if self.given.weights is None else self.given.weights[problem, :, 0]
        bandwidth = self.given.bandwidth[problem]
        if self.bandwidth_ndim == 2:
            bandwidth = symmetric_part(bandwidth)
        else:
            bandwidth = bandwidth[0] if self.bandwidth_ndim == 1 else bandwidth[0, 0]
        coordinates = samples.coordinates
        if self.residuals.data is not None:
            coordinates = self._coordinates(self.given.data, self.residuals.data, problem)
        return Estimate(
            samples=coordinates,
            weights=parsing.as_weights(weights, samples),
            bandwidth=as_bandwidth(bandwidth, coordinates.d),
            kernel=Kernel("gaussian"),
            rtol=self.rtol,
            atol=0.0,
            settings=self.settings,
        )

    def _coordinates(self, values: Array, residuals: Array | None, problem: int) -> Coordinates:
        residual = None if residuals is None else residuals[problem].copy()
        return Coordinates(values[problem].copy(), residual)

    # All at once

    @cached_property
    def whitenings(self) -> Whitenings:
        return self._host_whitenings.to_device(self.xp)

    @cached_property
    def _host_whitenings(self) -> Whitenings:
        if self.bandwidth_ndim == 2:
            return Whitenings.of_matrices(self.given.bandwidth)
        return Whitenings(1 / self.given.bandwidth)

    @cached_property
    def log_peaks(self) -> Array:
        """Of a normalised kernel, as (problems, 1, 1)."""
        d = self.given.data.shape[2]
        log_volumes = self._host_whitenings.log_volumes(d, np)
        return self.xp.asarray(-d / 2 * math.log(2 * math.pi) - log_volumes)

    @cached_property
    def log_total_weights(self) -> Array:
        weights = self.given.weights
        heaviest = weights.max(axis=1, keepdims=True)  # keeps the total in range
        return self.xp.log(heaviest) + self.xp.log((weights / heaviest).sum(axis=1, keepdims=True))

    @cached_property
    def log_shares(self) -> Array:
        """(problems, n, 1). They hold NaN where the weights are not valid."""
        count, n, _ = self.given.data.shape
        if self.given.weights is None:
            return self.xp.full((count, n, 1), -math.log(n))
        return self.xp.log(self.given.weights) - self.log_total_weights

    @cached_property
    def has_ordinary_bandwidth(self) -> Array:
        """On the host: which bandwidths are valid, and neither extreme nor nearly singular."""
        widths = self.given.bandwidth
        is_conditioned: Array | bool = True
        if self.bandwidth_ndim == 2:
            widths = np.sqrt(widths.diagonal(axis1=1, axis2=2))[:, None]
            conditioning = abs(self._host_whitenings.matrices * widths).max(axis=(1, 2))
            is_conditioned = conditioning <= MOST_CONDITIONING
        is_in_range = (widths > 1 / WIDTH_RANGE) & (widths < WIDTH_RANGE)
        return is_in_range.all(axis=(1, 2)) & is_conditioned
