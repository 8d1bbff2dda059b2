"""The one operation that everything reduces to: a weighted sum of kernels, asked for at some points."""

import math
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar, cast

import numpy as np

from fastkde._margins.jobs import NEGLIGIBLE_MASS
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_derivatives import expansion
from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, Namespace, namespace, resides, to_device
from fastkde._util.caching import cached_property

AnyKernel = TypeVar("AnyKernel", bound=KernelSpec | FunctionKernel, covariant=True)
FARTHEST = 1e150  # whitened coordinates are cut off here, so that their squares stay finite


@dataclass(frozen=True)
class KernelSum(Generic[AnyKernel]):
    """S(x) = sum_i exp(log_weights[i]) * shape.terms(W (rows[i] - x) / factors[i])."""

    samples: Coordinates
    bandwidth: BandwidthMatrix
    kernel: AnyKernel
    log_weights: Array | None = None  # at most 0; None if all are 0
    local_scales: Array | None = None  # None if all are 1

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: slice | Array) -> Self:
        log_weights, factors = (
            None if part is None else part[index] for part in (self.log_weights, self.local_scales)
        )
        return replace(
            self, samples=self.samples[index], log_weights=log_weights, local_scales=factors
        )

    def rescaled(self) -> tuple[Self, float]:
        """With its heaviest weight 1, and the logarithm of what it was."""
        if (
            self.log_weights is None
            or not self.has_weight
            or not (top := float(self.log_weights.max()))
        ):
            return self, 0.0
        return replace(self, log_weights=self.log_weights - top), top

    def squared(self) -> Self:
        """The mixture whose terms are the squares of these."""
        shape, narrowing = self.kernel.squared()
        log_weights = None if self.log_weights is None else 2 * self.log_weights
        return replace(
            self,
            kernel=cast(AnyKernel, shape),
            bandwidth=self.bandwidth.scaled(narrowing),
            log_weights=log_weights,
        )

    def to_device(self, xp: Namespace) -> Self:
        if resides(self.samples.value, xp):
            return self
        log_weights, factors = to_device(self.log_weights, xp), to_device(self.local_scales, xp)
        return replace(
            self, samples=self.samples.to_device(xp), log_weights=log_weights, local_scales=factors
        )

    @cached_property
    def weights(self) -> Array | None:
        return (
            None if self.log_weights is None else namespace(self.log_weights).exp(self.log_weights)
        )

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def masses(self) -> Array:
        """Each term's integral, in units of that of a fixed kernel with a weight of 1.

        Times `exp(log_mass_unit)`, as volumes in many dimensions can leave float64's range.
        """
        xp = namespace(self.samples.value)
        if self.local_scales is None:
            return xp.ones(len(self)) if self.weights is None else self.weights
        return xp.exp(self._log_masses - self.log_mass_unit)

    @cached_property
    def log_mass_unit(self) -> float:
        return 0.0 if self.local_scales is None else float(self._log_masses.max())

    @property
    def _log_masses(self) -> Array:
        assert self.local_scales is not None
        log_volumes = self.samples.d * namespace(self.local_scales).log(self.local_scales)
        return log_volumes if self.log_weights is None else self.log_weights + log_volumes

    @cached_property
    def total_mass(self) -> float:
        return self.total_weight if self.local_scales is None else float(self.masses.sum())

    @cached_property
    def has_weight(self) -> bool:
        return self.log_weights is None or bool(self.log_weights.max() > -np.inf)

    @cached_property
    def least_scale(self) -> float:
        return 1.0 if self.local_scales is None else float(self.local_scales.min())

    @cached_property
    def spans(self) -> Array:
        """How far along each axis one bandwidth of the widest kernel reaches."""
        return self.bandwidth.spans(self.kernel.product) * (
            1.0 if self.local_scales is None else float(self.local_scales.max())
        )

    def log_average_peak(self, n: int | None = None) -> float:
        """The peak of one average sample's term, were it as wide as the widest.

        `n` counts the samples, if these are only a part of them.
        """
        widest = 1.0 if self.local_scales is None else float(self.local_scales.max())
        log_mass = math.log(self.total_mass / (n or len(self))) + self.log_mass_unit
        return log_mass - self.samples.d * math.log(widest)

    def extent(self, radius: float) -> Array:
        """A (d, 2) box that holds the mass within `radius` bandwidths of a sample."""
        xp = namespace(self.samples.value)
        kept = self
        if self.log_weights is not None:
            least_mass = NEGLIGIBLE_MASS * self.total_mass / len(self)
            kept = self[xp.flatnonzero(self.masses > least_mass)]
        margins = radius * self.bandwidth.spans(self.kernel.product)
        if kept.local_scales is None:
            return (kept.samples.extremes + np.outer([-1, 1], margins)).T
        margins = kept.local_scales[:, None] * xp.asarray(margins)
        lower = Coordinates(kept.samples.value - margins).extremes[0]
        upper = Coordinates(kept.samples.value + margins).extremes[1]
        return np.column_stack([lower, upper])

    def terms(self, offsets: Array, orders: tuple[int, ...]) -> LogSum:
        """Unweighted terms, or their derivatives, for (d, pairs) offsets that are already divided by the factors."""
        u = (namespace(offsets).asarray(self.bandwidth.whitening) @ offsets).T
        return (expansion(self.kernel, len(offsets), orders) if orders else self.kernel).terms(u)

    def whitened(self, rows: Coordinates) -> Array:
        """(d, len(rows)) coordinates in bandwidths from the samples' middle."""
        xp, columns = namespace(rows.value), rows.columns_from(self.samples.middle)
        if self.bandwidth.diagonal:
            columns *= xp.asarray(1 / self.bandwidth.scales)[:, None]
        else:
            whitening = xp.asarray(self.bandwidth.whitening)
            columns = (
                whitening @ columns if columns.flags.c_contiguous else (columns.T @ whitening.T).T
            )
        return xp.fmin(xp.fmax(columns, -FARTHEST, out=columns), FARTHEST, out=columns)
