"""What is summed: a weighted kernel on each sample."""

import math
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, Self, TypeVar, cast

import numpy as np

from fastkde._margins.jobs import NEGLIGIBLE_MASS
from fastkde._margins.model import FARTHEST
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.folds import Folds
from fastkde._model.kernel_derivatives import expansion
from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.products import quiet_images
from fastkde._tuning.model import MOST_OVERVIEW_ROWS
from fastkde._util.arrays import Array, Namespace, resides, to_device
from fastkde._util.caching import cached_property

AnyKernel = TypeVar("AnyKernel", bound=KernelSpec | FunctionKernel, covariant=True)


class KnownWeights(NamedTuple):
    """Weights whose heaviest is 1."""

    logs: Array
    values: Array
    total: float


@dataclass(frozen=True)
class KernelSum(Generic[AnyKernel]):
    """S(x) = sum_i w_i K(H^(-1/2) (X_i - x) / a_i), with neither K nor the weights normalised."""

    samples: Coordinates
    bandwidth: BandwidthMatrix
    kernel: AnyKernel
    log_weights: Array | None = None  # log w_i, at most 0; None if all are 0
    local_scales: Array | None = None  # a_i; None if all are 1
    known_weights: KnownWeights | None = field(default=None, repr=False)  # saves later passes
    values: Array | None = None  # (n, k) float64, from -1 to 1, for jobs with `value_columns`
    folds: Folds | None = None  # each term is then the sum over the point's images on those axes

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: slice | Array) -> Self:
        return replace(
            self,
            samples=self.samples[index],
            log_weights=None if self.log_weights is None else self.log_weights[index],
            local_scales=None if self.local_scales is None else self.local_scales[index],
            values=None if self.values is None else self.values[index],
        )

    @property
    def xp(self) -> Namespace:
        return self.samples.xp

    @property
    def folded_axes(self) -> list[int]:
        return [] if self.folds is None else self.folds.box.bounded

    def to_device(self, xp: Namespace) -> Self:
        if resides(self.samples.table, xp):
            return self
        return replace(
            self,
            samples=self.samples.to_device(xp),
            log_weights=to_device(self.log_weights, xp),
            local_scales=to_device(self.local_scales, xp),
            values=to_device(self.values, xp),
        )

    def rescaled(self) -> tuple[Self, float]:
        """With its heaviest weight 1, and the logarithm of what it was."""
        log_heaviest = self._log_heaviest
        if self.log_weights is None or log_heaviest in (0.0, -math.inf):
            return self, 0.0
        return replace(self, log_weights=self.log_weights - log_heaviest), log_heaviest

    def squared(self) -> Self:
        """The sum whose terms are the squares of these."""
        log_weights = None if self.log_weights is None else 2 * self.log_weights
        if self.folds is not None:
            return replace(self, folds=replace(self.folds, squared=True), log_weights=log_weights)
        kernel, bandwidth_factor = self.kernel.squared()
        return replace(
            self,
            kernel=cast(AnyKernel, kernel),
            bandwidth=self.bandwidth.scaled(bandwidth_factor),
            log_weights=log_weights,
        )

    @property
    def _known(self) -> KnownWeights | None:
        """They no longer apply once `log_weights` has been replaced."""
        known = self.known_weights
        return known if known is not None and known.logs is self.log_weights else None

    @cached_property
    def weights(self) -> Array | None:
        if self._known is not None:
            return self._known.values
        return None if self.log_weights is None else self.xp.exp(self.log_weights)

    @cached_property
    def total_weight(self) -> float:
        if self._known is not None:
            return self._known.total
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def has_weight(self) -> bool:
        return self.log_weights is None or self._log_heaviest > -math.inf

    @cached_property
    def _log_heaviest(self) -> float:
        if self.log_weights is None or self._known is not None:
            return 0.0
        return float(self.log_weights.max())

    @cached_property
    def masses(self) -> Array:
        """w_i a_i^d, to which each term's integral is proportional, over `exp(log_mass_unit)`."""
        if self.local_scales is not None:
            return self.xp.exp(self._log_masses - self.log_mass_unit)
        return self.xp.ones(len(self)) if self.weights is None else self.weights

    @cached_property
    def log_mass_unit(self) -> float:
        """Keeps `masses` in range, which volumes in many dimensions can leave."""
        return 0.0 if self.local_scales is None else float(self._log_masses.max())

    @cached_property
    def total_mass(self) -> float:
        return self.total_weight if self.local_scales is None else float(self.masses.sum())

    @property
    def _log_masses(self) -> Array:
        log_volumes = self.samples.d * self.xp.log(self.local_scales)
        return log_volumes if self.log_weights is None else self.log_weights + log_volumes

    @cached_property
    def least_scale(self) -> float:
        return 1.0 if self.local_scales is None else float(self.local_scales.min())

    @cached_property
    def greatest_scale(self) -> float:
        return 1.0 if self.local_scales is None else float(self.local_scales.max())

    @cached_property
    def spans(self) -> Array:
        """How far along each axis one bandwidth of the widest kernel reaches."""
        return self.bandwidth.spans(self.kernel.product) * self.greatest_scale

    def log_average_peak(self, n: int | None = None) -> float:
        """The peak of a term of average mass, were it as wide as the widest.

        `n` counts the samples, if these are only a part of them.
        """
        log_mass = math.log(self.total_mass / (n or len(self))) + self.log_mass_unit
        return log_mass - self.samples.d * math.log(self.greatest_scale)

    def extent(self, radius: float) -> Array:
        """A (d, 2) box that holds the mass within `radius` bandwidths of a sample."""
        kept = self
        if self.log_weights is not None:
            least_mass = NEGLIGIBLE_MASS * self.total_mass / len(self)
            kept = self[self.xp.flatnonzero(self.masses > least_mass)]
        margins = radius * self.bandwidth.spans(self.kernel.product)
        if kept.local_scales is None:
            least, greatest = kept.samples.extremes
            return np.column_stack([least - margins, greatest + margins])
        margins = kept.local_scales[:, None] * self.xp.asarray(margins)
        lower, _ = Coordinates(kept.samples.value - margins).extremes
        _, upper = Coordinates(kept.samples.value + margins).extremes
        return np.column_stack([lower, upper])

    def terms(
        self, offsets: Array, derivatives: tuple[int, ...], overwrite: bool = False
    ) -> LogSum:
        """Unweighted, for (d, pairs) offsets that are already divided by the local scales."""
        u = self.bandwidth.whitened(offsets, overwrite).T
        if not derivatives:
            return self.kernel.terms(u)
        return expansion(self.kernel, len(offsets), derivatives).terms(u)

    def whitened(self, coordinates: Coordinates) -> Array:
        """A (d, count) array, in bandwidths from the samples' middle."""
        xp = coordinates.xp
        columns = coordinates.columns_from(self.samples.middle)
        if self.bandwidth.diagonal:
            columns *= xp.asarray(1 / self.bandwidth.scales)[:, None]
        elif columns.flags.c_contiguous:
            columns = xp.asarray(self.bandwidth.whitening) @ columns
        elif xp is np and len(coordinates) <= MOST_OVERVIEW_ROWS:  # as when planning
            is_triangle = not self.bandwidth.symmetric
            columns = quiet_images(columns.T, self.bandwidth.whitening, is_triangle).T
        else:  # keeps the layout that `empty_columns` chose
            columns = (columns.T @ xp.asarray(self.bandwidth.whitening).T).T
        xp.fmax(columns, -FARTHEST, out=columns)
        return xp.fmin(columns, FARTHEST, out=columns)
