"""Samples with their weights, in each of the forms that the statistics need."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._margins.statistics import DOMINANT_SHARE
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, Namespace, namespace
from fastkde._util.caching import cached_property

_LOG_TINY = math.log(np.finfo(np.float64).tiny)


@dataclass(frozen=True, kw_only=True)
class WeightedSamples:
    """Only the weights' ratios matter, and these may span more than the range of float64."""

    samples: Coordinates
    weights: Array | None  # None if they are equal

    # Relative to the heaviest; given only where some of `weights` underflow.
    wide_log_weights: Array | None = None

    @property
    def xp(self) -> Namespace:
        """The memory that the samples are in."""
        return namespace(self.samples.value)

    def reweighted(self, log_weights: Array) -> Self:
        """With other weights, whose logarithms may be of any size."""
        log_weights = log_weights - log_weights.max()
        underflows = (log_weights < _LOG_TINY) & (log_weights > -np.inf)
        wide_log_weights = log_weights if underflows.any() else None
        return replace(self, weights=self.xp.exp(log_weights), wide_log_weights=wide_log_weights)

    @cached_property
    def log_weights(self) -> Array | None:
        """Relative to the heaviest. Ratios that would underflow still have logarithms."""
        if self.wide_log_weights is not None:
            return self.wide_log_weights
        if self.weights is None:
            return None
        mantissas, exponents = self.xp.frexp(self.weights)
        heaviest_mantissa, heaviest_exponent = math.frexp(float(self.weights.max()))
        with np.errstate(divide="ignore"):
            log_mantissas = self.xp.log(mantissas / heaviest_mantissa)
        return log_mantissas + (exponents - heaviest_exponent) * math.log(2)

    @cached_property
    def total_weight(self) -> float:
        """In units of the heaviest."""
        if self.weights is None:
            return float(len(self.samples))
        return float((self.weights / self.weights.max()).sum())

    @cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        if self.weights is None:
            return self.xp.ones(len(self.samples)) / self.total_weight
        return self.weights / self.weights.max() / self.total_weight

    @cached_property
    def concentration(self) -> float:
        """The sum of the squared shares, which is 1 over the effective number of samples."""
        if self.weights is None:
            return 1 / len(self.samples)
        return float((self.shares**2).sum())

    @property
    def count_with_weight(self) -> int:
        if self.log_weights is None:
            return len(self.samples)
        return int((self.log_weights > -np.inf).sum())

    @property
    def dominant_sample(self) -> int | None:
        """The index of one that holds most of the weight, so that 1 less its share would cancel."""
        if self.weights is None or self.total_weight >= 1 / DOMINANT_SHARE:
            return None
        return int(self.weights.argmax())
