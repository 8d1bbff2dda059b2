"""A kernel's shape along a ray, as data, with its integrals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from fastkde._margins.model import DECAY_SPARED, FARTHEST_POLYNOMIAL
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property

_COSINE_SERIES_TERMS = 16
_COSINE_QUOTIENT_TERMS = 10  # the next is below float64's precision


class ExponentialBound(NamedTuple):
    """A function's size is at most exp(log_height - rate * v), in its profile's variable v."""

    log_height: float
    rate: float


def horner(coefficients: Sequence[float], v: Array) -> Array:
    """A polynomial's values, on the host or on a device. Coefficients come lowest first."""
    values = namespace(v).full_like(v, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        values = values * v + coefficient
    return values


@dataclass(frozen=True)
class Profile:
    """A kernel along a ray, up to a constant: an envelope times a polynomial, both in v.

    The variable v is r^2 or r. The envelope is (1 - v)^power on v < 1 or, with no power,
    exp(-rate v).
    """

    squared: bool  # whether v is r^2
    power: float | None = None  # a whole number, or half of one
    polynomial: tuple[float, ...] = (1.0,)  # lowest degree first

    @property
    def compact(self) -> bool:
        return self.power is not None

    @property
    def rooted(self) -> bool:
        """Whether the envelope has a square root."""
        return self.power is not None and self.power % 1 != 0

    @property
    def rate(self) -> float:
        return 0.5 if self.squared else 1.0

    def at(self, v: Array) -> LogSum:
        xp = namespace(v)
        if self.power is None:
            inside = v < FARTHEST_POLYNOMIAL
            log_envelope = -self.rate * xp.fmin(v, np.inf)
        else:
            inside = v < 1
            log_envelope = self.power * xp.log1p(-xp.where(inside, v, 0.0))
        if len(self.polynomial) > 1:
            v = xp.where(inside, v, 0.0)
        modulation = horner(self.polynomial, v)
        if self.compact:
            modulation = xp.where(inside, modulation, 0.0)
        return LogSum(log_envelope, modulation)

    def log_mass(self, d: int) -> float:
        """The logarithm of the integral over d dimensions."""
        # A ball's volume grows as v to this power.
        a = d / 2 if self.squared else d
        log_jacobian = 0.0 if self.squared else math.log(2)
        log_sphere = log_jacobian + d / 2 * math.log(math.pi) - math.lgamma(d / 2)
        if self.power is None:
            log_envelope = math.lgamma(a) - a * math.log(self.rate)
        else:
            log_numerator = math.lgamma(a) + math.lgamma(self.power + 1)
            log_envelope = log_numerator - math.lgamma(a + self.power + 1)
        return log_sphere + log_envelope + math.log(self._radial_moment(d, 0))

    def variance(self, d: int) -> float:
        """The variance along each of d axes."""
        return float(self._radial_moment(d, 1) / self._radial_moment(d, 0) / d)

    def with_vanishing_moments(self, d: int, count: int) -> "Profile":
        """Times the polynomial in r^2 that keeps its mass and clears moments 1 to `count`."""
        size = count // 2 + 1
        moments = [self._radial_moment(d, j) for j in range(2 * size - 1)]
        wanted = [moments[0]] + [Fraction(0)] * (size - 1)
        system = np.array([[*moments[i : i + size], wanted[i]] for i in range(size)])
        # Hankel systems are ill-conditioned, so this one is solved in fractions.
        for i in range(size):
            pivot = system[i] / system[i, i]
            system -= np.outer(system[:, i], pivot)
            system[i] = pivot
        correction = np.zeros((size - 1) * self._degree_of_r_squared + 1)
        correction[:: self._degree_of_r_squared] = system[:, -1]
        return replace(self, polynomial=tuple(np.convolve(self.polynomial, correction).tolist()))

    def projected(self, dropped: int) -> "Profile":
        """A compact profile in r^2 with some axes integrated out.

        Each such axis raises every power of 1 - r^2 by a half. Much cancels, so this works in
        fractions.
        """
        assert self.power is not None
        power = self.power + dropped / 2
        size = len(self.polynomial)
        # Turns a polynomial in v into one in 1 - v, and back.
        binomials = [[(-1) ** i * math.comb(j, i) for j in range(size)] for i in range(size)]
        flip = np.array(binomials, object)
        # The integral of each power of 1 - v over the dropped axes, relative to the one before.
        ratios = [Fraction(self.power + k) / Fraction(power + k) for k in range(1, size)]
        integrals = np.cumprod(np.array([Fraction(1), *ratios]))
        coefficients = np.array([Fraction(c) for c in self.polynomial])
        projected = flip @ (integrals * (flip @ coefficients))
        polynomial = tuple(float(c / projected[0]) for c in projected)
        return Profile(squared=True, power=power, polynomial=polynomial)

    @cached_property
    def ceiling(self) -> ExponentialBound:
        """For a profile that is not compact."""
        if len(self.polynomial) == 1:
            return ExponentialBound(0.0, self.rate)
        polynomial = Polynomial(self.polynomial)
        spared = self.rate * DECAY_SPARED
        turning_points = np.abs((polynomial.deriv() - spared * polynomial).roots())
        candidates = np.append(turning_points, 0.0)
        height = np.max(np.abs(polynomial(candidates)) * np.exp(-spared * candidates))
        return ExponentialBound(math.log(height), self.rate - spared)

    @property
    def _degree_of_r_squared(self) -> int:
        return 1 if self.squared else 2

    def _radial_moment(self, d: int, j: int) -> Fraction:
        """The integral of r^(2j) times the profile, over that of the envelope alone."""
        lowest = j * self._degree_of_r_squared
        total = Fraction(0)
        for degree, coefficient in enumerate(self.polynomial):
            total += Fraction(coefficient) * self._mean_power(d, lowest + degree)
        return total

    def _mean_power(self, d: int, exponent: int) -> Fraction:
        """The mean of v^exponent under the envelope, where v has a gamma or a beta law."""
        a = Fraction(d, 2) if self.squared else Fraction(d)
        mean = Fraction(1)
        for i in range(exponent):
            if self.power is None:
                mean *= (a + i) / Fraction(self.rate)
            else:
                mean *= (a + i) / (a + i + Fraction(self.power) + 1)
        return mean


def _cosine_quotient() -> tuple[float, ...]:
    """The series of cos(pi r / 2) / (1 - r^2) in r^2. With the root out, the edge is exact."""
    ratio = -((math.pi / 2) ** 2)
    cosine = [ratio**k / math.factorial(2 * k) for k in range(_COSINE_SERIES_TERMS)]
    # The whole series sums to 0, so each partial sum is minus its tail, which does not cancel.
    tails = [-math.fsum(cosine[k + 1 :]) for k in range(1, _COSINE_QUOTIENT_TERMS)]
    return (1.0, *tails)


PROFILES = {
    "gaussian": Profile(squared=True),
    "epanechnikov": Profile(squared=True, power=1),
    "biweight": Profile(squared=True, power=2),
    "triweight": Profile(squared=True, power=3),
    "triangular": Profile(squared=False, power=1),
    "uniform": Profile(squared=True, power=0),
    "cosine": Profile(squared=True, power=1, polynomial=_cosine_quotient()),
    "exponential": Profile(squared=False),
}
