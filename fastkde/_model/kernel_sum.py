"""The one operation that everything reduces to: a weighted sum of kernels, asked for at some points."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar, cast

import numpy as np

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
        log_weights, factors = (None if part is None else part[index] for part in (self.log_weights, self.local_scales))
        return replace(self, samples=self.samples[index], log_weights=log_weights, local_scales=factors)

    def rescaled(self) -> tuple[Self, float]:
        """With its heaviest weight 1, and the logarithm of what it was."""
        if self.log_weights is None or not self.has_weight or not (top := float(self.log_weights.max())):
            return self, 0.0
        return replace(self, log_weights=self.log_weights - top), top

    def squared(self) -> Self:
        """The mixture whose terms are the squares of these."""
        shape, narrowing = self.kernel.squared()
        log_weights = None if self.log_weights is None else 2 * self.log_weights
        return replace(
            self, kernel=cast(AnyKernel, shape), bandwidth=self.bandwidth.scaled(narrowing), log_weights=log_weights
        )

    def to_device(self, xp: Namespace) -> Self:
        if resides(self.samples.value, xp):
            return self
        log_weights, factors = to_device(self.log_weights, xp), to_device(self.local_scales, xp)
        return replace(self, samples=self.samples.to_device(xp), log_weights=log_weights, local_scales=factors)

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
    def least_scale(self) -> float:
        return 1.0 if self.local_scales is None else float(self.local_scales.min())

    @cached_property
    def spans(self) -> Array:
        """How far along each axis one bandwidth of the widest kernel reaches."""
        return self.bandwidth.spans(self.kernel.product) * (
            1.0 if self.local_scales is None else float(self.local_scales.max())
        )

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
            columns = whitening @ columns if columns.flags.c_contiguous else (columns.T @ whitening.T).T
        return xp.fmin(xp.fmax(columns, -FARTHEST, out=columns), FARTHEST, out=columns)
