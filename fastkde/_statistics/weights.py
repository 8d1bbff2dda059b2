"""Samples with their weights, in each of the forms that the statistics need."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._engine import ON_THIS_THREAD, Passes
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

    @cached_property
    def passes(self) -> Passes:
        return ON_THIS_THREAD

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
        heaviest_mantissa, heaviest_exponent = math.frexp(self._heaviest)

        def log_ratios(weights: Array) -> Array:
            mantissas, exponents = self.xp.frexp(weights)
            log_mantissas = self.xp.log(mantissas / heaviest_mantissa)
            return log_mantissas + (exponents - heaviest_exponent) * math.log(2)

        with np.errstate(divide="ignore"):
            return self.passes.mapped(log_ratios, self.weights)

    @cached_property
    def _heaviest(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.max())

    @cached_property
    def total_weight(self) -> float:
        """In units of the heaviest."""
        if self.weights is None:
            return float(len(self.samples))
        heaviest = self._heaviest
        return self.passes.total(lambda weights: weights / heaviest, self.weights)

    @cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        if self.weights is None:
            return self.xp.ones(len(self.samples)) / self.total_weight
        return self.weights / self._heaviest / self.total_weight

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
