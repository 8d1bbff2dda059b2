"""Samples with their weights, in each of the forms that the statistics need."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._engine import ON_THIS_THREAD, Passes
from fastkde._margins.statistics import DOMINANT_SHARE
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KnownWeights
from fastkde._util.arrays import Array, Namespace
from fastkde._util.caching import cached_property

_TINY = float(np.finfo(np.float64).tiny)
_LOG_TINY = math.log(_TINY)


def effective_size(weights: Array | None, n: int, counts: Array | None = None) -> float:
    """Kish's (sum w)^2 / sum w^2, over the observations in n rows.

    With `counts`, each row's weight is shared equally among so many of them.
    """
    if weights is None:
        return float(n)
    each = weights if counts is None else weights / counts.clip(1, None)
    each = each / each.max()
    totals = each if counts is None else each * counts
    total = float(totals.sum())
    return total * (total / float((totals * each).sum()))  # exact, if the weights are equal


@dataclass(frozen=True, kw_only=True)
class WeightedSamples:
    """Only the weights' ratios matter, and these may span more than the range of float64."""

    samples: Coordinates
    weights: Array | None  # each row's, times its count; None if they are equal
    counts: Array | None = None  # how many observations share each row's weight; None if one
    given_n_eff: float | None = None  # None leaves it to the weights and the counts

    # Relative to the heaviest; given only where some of `weights` underflow.
    wide_log_weights: Array | None = None

    @property
    def xp(self) -> Namespace:
        """The memory that the samples are in."""
        return self.samples.xp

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
        if self.xp is np and self.passes.reduced(np.min, self._relative_weights) >= _TINY:
            return self.passes.mapped(np.log, self._relative_weights)  # in half the time
        heaviest_mantissa, heaviest_exponent = math.frexp(self._heaviest)

        def log_ratios(weights: Array) -> Array:
            mantissas, exponents = self.xp.frexp(weights)
            log_mantissas = self.xp.log(mantissas / heaviest_mantissa)
            return log_mantissas + (exponents - heaviest_exponent) * math.log(2)

        with np.errstate(divide="ignore"):
            return self.passes.mapped(log_ratios, self.weights)

    @cached_property
    def _heaviest(self) -> float:
        return 1.0 if self.weights is None else self.passes.reduced(self.xp.max, self.weights)

    @cached_property
    def _relative_weights(self) -> Array:
        assert self.weights is not None
        heaviest = self._heaviest
        return self.passes.mapped(lambda weights: weights / heaviest, self.weights)

    @property
    def known_weights(self) -> KnownWeights | None:
        """For a sum with `log_weights`, which would otherwise find these on one thread."""
        if self.log_weights is None:
            return None
        return KnownWeights(self.log_weights, self._relative_weights, self.total_weight)

    @cached_property
    def total_weight(self) -> float:
        """In units of the heaviest."""
        if self.weights is None:
            return float(len(self.samples))
        return self.passes.reduced(self.xp.sum, self._relative_weights)

    @cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        if self.weights is None:
            return self.xp.ones(len(self.samples)) / self.total_weight
        return self._relative_weights / self.total_weight

    @cached_property
    def observation_shares(self) -> Array:
        """The share of one of each row's observations."""
        return self.shares if self.counts is None else self.shares / self.counts.clip(1, None)

    @cached_property
    def concentration(self) -> float:
        """The sum of the observations' squared shares: 1 / `n_eff`, if they are independent."""
        if self.weights is None:
            return 1 / len(self.samples)
        return float((self.shares * self.observation_shares).sum())

    @property
    def n_eff(self) -> float:
        """How many independent samples of equal weight would give a mean as precise as these do."""
        if self.given_n_eff is not None:
            return self.given_n_eff
        return effective_size(self.weights, len(self.samples), self.counts)

    @property
    def variance_inflation(self) -> float:
        """The variance of a mean, over what it would be if the observations were independent."""
        return 1.0 if self.given_n_eff is None else 1 / (self.concentration * self.given_n_eff)

    @property
    def observation_count(self) -> int:
        return len(self.samples) if self.counts is None else int(self.counts.sum())

    @property
    def count_with_weight(self) -> int:
        """Of the observations."""
        if self.log_weights is None:
            return len(self.samples)
        has_weight = self.log_weights > -np.inf
        return int(has_weight.sum() if self.counts is None else self.counts[has_weight].sum())

    @property
    def dominant_sample(self) -> int | None:
        """The row of an observation so heavy that 1 less its share would cancel."""
        if self.weights is None or self.total_weight >= 1 / DOMINANT_SHARE:
            return None
        heaviest = int(self.weights.argmax())
        return heaviest if self.counts is None or self.counts[heaviest] == 1 else None
