"""What a rule is told of the estimate whose bandwidth it chooses."""

from dataclasses import dataclass, replace
from typing import Self

from fastkde._bandwidth.moments import Moments, sample_moments
from fastkde._engine import Passes
from fastkde._inputs.parsing import ParsedArray
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.log_axes import LogAxes
from fastkde._statistics.weights import effective_size
from fastkde._util.arrays import Array, namespace, to_device


@dataclass(slots=True, kw_only=True)  # never changed, but a small fit would feel `frozen`
class Observations:
    """All but the bandwidth, in the coordinates in which the samples are smoothed."""

    samples: ParsedArray
    weights: Array | None  # each row's, times its count
    kernel: Kernel
    settings: Settings
    domain: Domain | None = None  # None if the support is all of space
    counts: Array | None = None  # how many observations each row stands for; None if one
    n_eff: float | None = None  # None leaves it to the weights and the counts
    log_axes: LogAxes | None = None  # the way back to the data's units

    @classmethod
    def of(cls, estimate: Estimate, samples: ParsedArray) -> Self:
        """Those behind an estimate. Of `samples`, only the type and the columns' names are read."""
        return cls(
            samples=replace(samples, coordinates=estimate.samples),
            weights=estimate.weights,
            kernel=estimate.kernel,
            settings=estimate.settings,
            domain=estimate.domain,
            counts=estimate.counts,
            n_eff=estimate.given_n_eff,
            log_axes=estimate.log_axes,
        )

    @property
    def effective_size(self) -> float:
        """What a rule should take for n."""
        if self.n_eff is not None:
            return self.n_eff
        return effective_size(self.weights, len(self.samples.coordinates), self.counts)

    def with_weight(self) -> Self:
        """Without the rows that have none."""
        weights = self.weights
        if weights is None:
            return self
        kept = namespace(weights).flatnonzero(weights / weights.max())
        if len(kept) == len(weights):
            return self
        counts = None if self.counts is None else self.counts[kept]
        return self.of_rows(kept, weights[kept], counts)

    def of_rows(self, index: Array, weights: Array, counts: Array | None) -> Self:
        """Some of the rows, with these weights and counts in place of their own."""
        samples = self.samples
        xp = namespace(samples.coordinates.value)
        if counts is not None and (counts == 1).all():
            counts = None
        return replace(
            self,
            samples=replace(samples, coordinates=samples.coordinates[index]),
            weights=to_device(weights, xp),
            counts=to_device(counts, xp),
        )

    def moments(self, diagonal: bool = False) -> Moments:
        """With `diagonal` they have only variances, and take no d x d matrix."""
        moments = sample_moments(
            self.samples.coordinates,
            self.weights,
            Passes.of(self.settings),
            counts=self.counts,
            diagonal=diagonal,
        )
        return moments if self.n_eff is None else replace(moments, given_n_eff=self.n_eff)
