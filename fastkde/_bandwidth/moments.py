"""The samples' weighted mean and scatter, from which every rule and selector starts."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._margins import selectors as margins
from fastkde._model.coordinates import Coordinates
from fastkde._tuning import selectors as tuning
from fastkde._tuning.model import THREADED_AXES
from fastkde._util.arrays import Array, namespace, slices, to_host


def effective_size(weights: Array | None, n: int) -> float:
    """How many samples of equal weight would give a mean as precise as these n do."""
    if weights is None:
        return float(n)
    weights = weights / weights.max()
    return _kish_size(weights.sum(), (weights * weights).sum())


def _kish_size(weight: float, square_weight: float) -> float:
    """(sum w)^2 / sum w^2."""
    return float(weight**2 / square_weight)


@dataclass(frozen=True, kw_only=True)
class Moments:
    """Weighted sums over the samples, about `origin` and in `units`, so that none can overflow."""

    origin: Array
    units: Array
    count: int  # of the samples that have weight
    heaviest: float  # the unit of the weights below
    weight: float
    square_weight: float
    pair_weight: float  # the sum of w_i w_j over i != j; weight^2 - square_weight could cancel
    mean: Array
    scatter: Array  # about the mean

    @property
    def n_eff(self) -> float:
        return _kish_size(self.weight, self.square_weight)

    @property
    def covariance(self) -> Array:
        """Unbiased, in `units`."""
        return self.scatter * (self.weight / self.pair_weight)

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
        scatter = np.outer(step, step) * (minor_weight * major.weight / weight)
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
        return self.units * np.sqrt(self.scatter.diagonal().clip(0) / self.weight)


def sample_moments(samples: Coordinates, weights: Array | None) -> Moments:
    """The moments of the samples that have weight."""
    heaviest = 1.0
    if weights is not None:
        heaviest = float(weights.max())
        weights = weights / heaviest
        if not weights.all():
            with_weight = namespace(weights).flatnonzero(weights)
            samples = samples[with_weight]
            weights = weights[with_weight]
    weight, square_weight, pair_weight = _weight_sums(weights, len(samples))

    origin = _origin(samples, weights)
    units = np.ones(samples.d)
    offsets, products = _sums(samples, weights, origin, units=None)
    if not _in_range(products):
        lower, upper = samples.extremes
        units = _units_for(upper / 2 - lower / 2)
        offsets, products = _sums(samples, weights, origin, units)
    mean = offsets / weight
    return Moments(
        origin=origin,
        units=units,
        count=len(samples),
        heaviest=heaviest,
        weight=weight,
        square_weight=square_weight,
        pair_weight=pair_weight,
        mean=mean,
        scatter=products - offsets * mean[:, None],
    )


def _weight_sums(weights: Array | None, n: int) -> tuple[float, float, float]:
    """The sums of w_i, of w_i^2, and of w_i w_j over i != j. The largest weight must be 1."""
    if weights is None:
        return float(n), float(n), n * (n - 1.0)
    weight = float(weights.sum())
    square_weight = float((weights * weights).sum())
    if weight > 2:
        # The squares add up to at most `weight`, so at most one bit cancels.
        pair_weight = weight**2 - square_weight
    else:
        earlier_weights = namespace(weights).cumsum(weights)[:-1]
        pair_weight = 2 * float((weights[1:] * earlier_weights).sum())
    return weight, square_weight, pair_weight


def _origin(samples: Coordinates, weights: Array | None) -> Array:
    """A point near enough to the mean that little cancels in the scatter."""
    if weights is not None:
        return to_host(samples.value[int(weights.argmax())])
    if len(samples) > margins.MOST_SAMPLES_ABOUT_THE_HEAVIEST:
        return samples.middle
    return to_host(samples.value[0])


def _in_range(products: Array) -> bool:
    return all(
        margins.SMALLEST_PLAIN_SQUARES < squares < margins.LARGEST_PLAIN_SQUARES
        for squares in products.diagonal().tolist()
    )


def _units_for(sizes: Array) -> Array:
    """Powers of two, by which scaling is exact."""
    _, exponents = np.frexp(sizes)
    limit = margins.LARGEST_UNIT_EXPONENT
    return np.ldexp(1.0, exponents.clip(-limit, limit))


def _rescaled(scatter: Array, ratios: Array) -> Array:
    return scatter * ratios * ratios[:, None]


def _sums(
    samples: Coordinates, weights: Array | None, origin: Array, units: Array | None
) -> tuple[Array, Array]:
    """The weighted sums of the offsets from the origin and of their outer products, on the host."""
    size = _block_size(samples)
    if len(samples) <= size:
        return _block_sums(samples, weights, origin, units)
    offsets = np.zeros(samples.d)
    products = np.zeros((samples.d, samples.d))
    for block in slices(len(samples), size):
        block_weights = None if weights is None else weights[block]
        block_offsets, block_products = _block_sums(samples[block], block_weights, origin, units)
        offsets += block_offsets
        products += block_products
    return offsets, products


def _block_size(samples: Coordinates) -> int:
    if namespace(samples.value) is not np:
        return tuning.SAMPLES_PER_DEVICE_BLOCK
    groups = max(samples.d // tuning.AXES_PER_GROUP, 1)
    return max(tuning.SAMPLES_PER_BLOCK // groups, tuning.FEWEST_SAMPLES_PER_BLOCK)


def _block_sums(
    samples: Coordinates, weights: Array | None, origin: Array, units: Array | None
) -> tuple[Array, Array]:
    xp = namespace(samples.value)
    columns = samples.columns_from(origin)
    if units is not None:
        columns /= xp.asarray(units)[:, None]
    root_weights = None if weights is None else xp.sqrt(weights)
    if root_weights is not None:
        columns *= root_weights

    if xp is np:
        weighted = columns if root_weights is None else columns * root_weights
        return weighted.sum(axis=1), _gram(columns)
    # CuPy's own reductions to so few numbers would leave most of the device idle.
    if root_weights is None:
        root_weights = xp.ones(len(samples))
    return to_host(columns @ root_weights), to_host(columns @ columns.T)


def _gram(columns: Array) -> Array:
    """`columns @ columns.T`, in pieces too small to wake BLAS's threads.

    Once woken, those would spin on the cores that the kernel sums need next.
    """
    d, n = columns.shape
    if n * d < tuning.SMALL_GRAM_NUMBERS or d >= THREADED_AXES:
        return columns @ columns.T

    gram = np.zeros((d, d))
    if d <= tuning.MOST_DOT_PRODUCT_AXES:
        for run in slices(n, tuning.DOT_PRODUCT_LENGTH):
            gram += np.vecdot(columns[:, None, run], columns[:, run])
        return gram

    tiles_per_side = math.ceil(d / tuning.MOST_TILE_AXES)
    side = math.ceil(d / tiles_per_side)
    for first, second in itertools.combinations_with_replacement(slices(d, side), 2):
        runs = slices(n, tuning.PRODUCTS_PER_TILE // side**2)
        gram[first, second] = sum(columns[first, run] @ columns[second, run].T for run in runs)
        gram[second, first] = gram[first, second].T
    return gram
