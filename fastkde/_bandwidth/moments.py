"""The samples' weighted mean and scatter, from which every rule and selector starts."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._engine import ON_THIS_THREAD, Passes
from fastkde._margins import selectors as margins
from fastkde._model.coordinates import Coordinates, OffsetSums
from fastkde._model.scatter import offset_sums
from fastkde._statistics.weights import effective_size as effective_size
from fastkde._tuning.passes import MOST_NUMBERS_WITHOUT_TASKS
from fastkde._util.arrays import Array, namespace, to_host


@dataclass(slots=True, kw_only=True)  # never changed, but a small fit would feel `frozen`
class Moments:
    """Weighted sums over the samples, about `origin` and in `units`, so that none can overflow.

    A row with a count stands for so many samples.
    """

    origin: Array
    units: Array
    count: int  # of the samples that have weight
    heaviest: float  # the unit of the weights below
    weight: float
    square_weight: float
    pair_weight: float  # the sum of w_i w_j over i != j; weight^2 - square_weight could cancel
    mean: Array
    scatter: Array  # about the mean: (d, d), or only its (d,) diagonal
    given_n_eff: float | None = None

    @property
    def n_eff(self) -> float:
        if self.given_n_eff is not None:
            return self.given_n_eff
        return self.weight**2 / self.square_weight

    @property
    def covariance(self) -> Array:
        """Unbiased, in `units`."""
        assert self.scatter.ndim == 2
        return self.scatter * (self.weight / self.pair_weight)

    @property
    def variances(self) -> Array:
        """The covariance's diagonal."""
        return _diagonal(self.scatter) * (self.weight / self.pair_weight)

    def __add__(self, other: Self) -> Self:
        """The moments of both sets of samples, in the terms of the one with more weight.

        The scatter is that within each set, plus w1 w2 / (w1 + w2) times the outer square of the
        step between their means.
        """
        major, minor = sorted([self, other], key=Moments._log_total_weight, reverse=True)
        gap = minor.origin - major.origin
        # A set with no spread along an axis has no say in its unit.
        units = _units_for(np.max([major._deviations(), minor._deviations(), np.abs(gap)], axis=0))

        ratio = minor.heaviest / major.heaviest
        minor_weight = ratio * minor.weight
        weight = major.weight + minor_weight
        pairs_within = major.pair_weight + ratio**2 * minor.pair_weight
        pairs_between = 2 * major.weight * minor_weight

        major_mean = major.mean * major.units / units
        minor_mean = (gap + minor.mean * minor.units) / units
        step = minor_mean - major_mean
        scatter = _products(step, like=major.scatter) * (minor_weight * major.weight / weight)
        scatter += _rescaled(major.scatter, major.units / units)
        scatter += _rescaled(ratio * minor.scatter, minor.units / units)
        return type(self)(
            origin=major.origin,
            units=units,
            count=major.count + minor.count,
            heaviest=major.heaviest,
            weight=weight,
            square_weight=major.square_weight + ratio**2 * minor.square_weight,
            pair_weight=pairs_within + pairs_between,
            mean=major_mean + step * minor_weight / weight,
            scatter=scatter,
        )

    def _log_total_weight(self) -> float:
        return math.log(self.weight) + math.log(self.heaviest)

    def _deviations(self) -> Array:
        """The standard deviations, in the data's own units."""
        return self.units * np.sqrt(_diagonal(self.scatter).clip(0) / self.weight)


def sample_moments(
    samples: Coordinates,
    weights: Array | None,
    passes: Passes = ON_THIS_THREAD,
    *,
    counts: Array | None = None,
    diagonal: bool = False,
) -> Moments:
    """The moments of the samples that have weight. `weights` must include the `counts`."""
    heaviest = 1.0
    if weights is not None:
        heaviest = passes.reduced(samples.xp.max, weights)
        weights = passes.mapped(lambda given: given / heaviest, weights)
        if passes.reduced(samples.xp.min, weights) == 0:
            with_weight = namespace(weights).flatnonzero(weights)
            samples = samples[with_weight]
            weights = weights[with_weight]
            counts = None if counts is None else counts[with_weight]
    weight, square_weight, pair_weight = _weight_sums(weights, len(samples), passes)
    if weights is not None and counts is not None:
        own_squares = weights * weights / counts
        square_weight = float(own_squares.sum())
        pair_weight += float((own_squares * (counts - 1)).sum())  # the pairs within each row

    sums = _surveyed_sums(samples, diagonal) if weights is None else None
    if sums is None:
        sums = _sums(samples, weights, _origin(samples, weights, passes), passes, diagonal)
    units = np.ones(samples.d)
    if not _in_range(sums, samples):
        lower, upper = samples.extremes
        units = _units_for(upper / 2 - lower / 2)
        sums = _sums(samples, weights, sums.origin, passes, diagonal, units)
    mean = sums.offsets / weight
    about_origin = sums.offsets * (mean if diagonal else mean[:, None])
    return Moments(
        origin=sums.origin,
        units=units,
        count=len(samples) if counts is None else int(counts.sum()),
        heaviest=heaviest,
        weight=weight,
        square_weight=square_weight,
        pair_weight=pair_weight,
        mean=mean,
        scatter=sums.products - about_origin,
    )


def _surveyed_sums(samples: Coordinates, diagonal: bool) -> OffsetSums | None:
    """Those that were found while the samples were copied, if they will do."""
    sums = None if samples.survey is None else samples.survey.sums
    if sums is None:
        return None
    if diagonal:
        return sums._replace(products=sums.squares)
    return sums if sums.products.ndim == 2 else None


def _weight_sums(weights: Array | None, n: int, passes: Passes) -> tuple[float, float, float]:
    """The sums of w_i, of w_i^2, and of w_i w_j over i != j. The largest weight must be 1."""
    if weights is None:
        return float(n), float(n), n * (n - 1.0)
    weight = passes.reduced(namespace(weights).sum, weights)
    square_weight = passes.total(namespace(weights).square, weights)
    if weight > 2:
        # The squares add up to at most `weight`, so at most one bit cancels.
        pair_weight = weight**2 - square_weight
    else:
        earlier_weights = namespace(weights).cumsum(weights)[:-1]
        pair_weight = 2 * float((weights[1:] * earlier_weights).sum())
    return weight, square_weight, pair_weight


def _origin(samples: Coordinates, weights: Array | None, passes: Passes) -> Array:
    """A point near enough to the mean that little cancels in the scatter."""
    if weights is None and len(samples) > margins.MOST_SAMPLES_ABOUT_THE_HEAVIEST:
        return samples.middle
    heaviest = 0 if weights is None else passes.argmax(weights)
    return to_host(samples.table[heaviest]).astype(np.float64)


def _in_range(sums: OffsetSums, samples: Coordinates) -> bool:
    """Whether no square has overflowed or underflowed. Those of a constant column are rightly 0."""
    astray = [
        axis
        for axis, squares in enumerate(sums.squares.tolist())
        if not margins.SMALLEST_PLAIN_SQUARES < squares < margins.LARGEST_PLAIN_SQUARES
    ]
    return not astray or bool((samples.extremes[:, astray] == sums.origin[astray]).all())


def _units_for(sizes: Array) -> Array:
    """Powers of two, by which scaling is exact."""
    _, exponents = np.frexp(sizes)
    limit = margins.LARGEST_UNIT_EXPONENT
    return np.ldexp(1.0, exponents.clip(-limit, limit))


def _rescaled(scatter: Array, ratios: Array) -> Array:
    by_row = ratios if scatter.ndim == 1 else ratios[:, None]
    return scatter * ratios * by_row


def _products(vector: Array, like: Array) -> Array:
    """Its outer square, or the diagonal of that."""
    return vector * vector if like.ndim == 1 else np.outer(vector, vector)


def _diagonal(products: Array) -> Array:
    return products if products.ndim == 1 else products.diagonal()


def _sums(
    samples: Coordinates,
    weights: Array | None,
    origin: Array,
    passes: Passes,
    diagonal: bool,
    units: Array | None = None,
) -> OffsetSums:
    if samples.table.size <= MOST_NUMBERS_WITHOUT_TASKS:
        return offset_sums(samples, origin, weights, units, diagonal)
    if weights is not None and units is None:
        sums = passes.weighted_sums(samples, weights, origin)
        if sums is not None:
            return sums._replace(products=sums.squares) if diagonal else sums

    def block_sums(block: slice) -> OffsetSums:
        block_weights = None if weights is None else weights[block]
        return offset_sums(samples[block], origin, block_weights, units, diagonal)

    return functools.reduce(OffsetSums.plus, passes.in_blocks(block_sums, samples.table))
