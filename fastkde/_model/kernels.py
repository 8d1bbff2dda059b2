"""Each kernel's profile, support, normaliser and moments."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Integral

import numpy as np

from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property

MOST_VANISHING_MOMENTS = (
    15  # past this, cancellation in the polynomial would exceed the tightest rtol
)


def horner(coefficients: Sequence[float], v: Array) -> Array:
    """A polynomial's values, on the host or on a device. Coefficients come lowest first."""
    values = namespace(v).full_like(v, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        values = values * v + coefficient
    return values


@dataclass(frozen=True)
class Profile:
    """A kernel along a ray, up to a constant: an envelope times a polynomial, both in v = r^2 or v = r.

    The envelope is (1 - v)^power on v < 1 or, with no power, exp(-rate v).
    """

    squared: bool
    power: float | None = None  # a whole number, or half of one
    polynomial: tuple[float, ...] = (1.0,)  # lowest degree first

    @property
    def compact(self) -> bool:
        return self.power is not None

    @property
    def rooted(self) -> bool:
        """Whether the envelope has a square root."""
        return bool(self.power and self.power % 1)

    @property
    def rate(self) -> float:
        return 0.5 if self.squared else 1.0

    def at(self, v: Array) -> LogSum:
        xp = namespace(v)
        if self.power is None:
            inside = (
                v < 1e30
            )  # further out the polynomial could overflow, and is lost in the exponent
            scale = -self.rate * xp.fmin(v, np.inf)
        else:
            inside = v < 1
            scale = self.power * xp.log1p(-xp.where(inside, v, 0.0))
        modulation = horner(
            self.polynomial, xp.where(inside, v, 0.0) if len(self.polynomial) > 1 else v
        )
        return LogSum(scale, modulation * inside if self.compact else modulation)

    def log_mass(self, d: int) -> float:
        """The logarithm of the integral over d dimensions."""
        a = d / 2 if self.squared else d
        sphere = math.log(1 if self.squared else 2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2)
        if self.power is None:
            envelope = math.lgamma(a) - a * math.log(self.rate)
        else:
            envelope = (
                math.lgamma(a) + math.lgamma(self.power + 1) - math.lgamma(a + self.power + 1)
            )
        return sphere + envelope + math.log(self._moment(d, 0))

    def variance(self, d: int) -> float:
        """The variance along each of d axes."""
        return float(self._moment(d, 1) / self._moment(d, 0) / d)

    def with_vanishing_moments(self, d: int, count: int) -> "Profile":
        """This profile times the polynomial in r^2 that keeps its mass and clears moments 1 to `count`."""
        size = count // 2 + 1
        moments = [self._moment(d, j) for j in range(2 * size - 1)]
        # Hankel systems are ill-conditioned, so this one is solved in fractions.
        system = np.array([[*moments[i : i + size], moments[0] * (i == 0)] for i in range(size)])
        for i in range(size):
            pivot = system[i] / system[i, i]
            system -= np.outer(system[:, i], pivot)
            system[i] = pivot
        correction = np.zeros((size - 1) * self._degree_of_r_squared + 1)
        correction[:: self._degree_of_r_squared] = system[:, -1]
        return replace(self, polynomial=tuple(np.convolve(self.polynomial, correction).tolist()))

    def projected(self, dropped: int) -> "Profile":
        """A compact profile in r^2 with some axes integrated out. Each raises every power of 1 - r^2 by a half."""
        assert self.power is not None
        power, size = self.power + dropped / 2, len(self.polynomial)
        # Turns a polynomial in v into one in 1 - v, and back. In fractions, as much cancels.
        flip = np.array(
            [[(-1) ** i * math.comb(j, i) for j in range(size)] for i in range(size)], object
        )
        balls = np.cumprod(
            [Fraction(1), *(Fraction(self.power + k) / Fraction(power + k) for k in range(1, size))]
        )
        polynomial = flip @ (balls * (flip @ [*map(Fraction, self.polynomial)]))
        return Profile(True, power, tuple(float(c / polynomial[0]) for c in polynomial))

    @cached_property
    def ceiling(self) -> tuple[float, float]:
        """(height, rate) with |profile(v)| <= exp(height - rate v), for a profile that is not compact."""
        if len(self.polynomial) == 1:
            return 0.0, self.rate
        polynomial, spared = np.polynomial.Polynomial(self.polynomial), self.rate / 8
        turns = np.append(np.abs((polynomial.deriv() - spared * polynomial).roots()), 0.0)
        return math.log(
            np.max(np.abs(polynomial(turns)) * np.exp(-spared * turns))
        ), self.rate - spared

    @property
    def _degree_of_r_squared(self) -> int:
        return 1 if self.squared else 2

    def _moment(self, d: int, j: int) -> Fraction:
        """The integral of r^(2j) times the profile, over that of the envelope alone."""
        a = Fraction(d, 2) if self.squared else Fraction(d)

        def mean_power_of_v(exponent: int) -> Fraction:
            result = Fraction(1)
            for i in range(exponent):
                result *= (a + i) / (
                    Fraction(self.rate) if self.power is None else a + i + Fraction(self.power) + 1
                )
            return result

        first = j * self._degree_of_r_squared
        terms = (Fraction(c) * mean_power_of_v(first + i) for i, c in enumerate(self.polynomial))
        return sum(terms, Fraction(0))


def _cosine_quotient() -> tuple[float, ...]:
    """The series of cos(pi r / 2) / (1 - r^2) in r^2. Dividing the root out keeps the edge accurate."""
    series = [(-((math.pi / 2) ** 2)) ** k / math.factorial(2 * k) for k in range(16)]
    return (1.0, *(-math.fsum(series[k + 1 :]) for k in range(1, 10)))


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
ALIASES = {"tophat": "uniform", "linear": "triangular"}


@dataclass(frozen=True)
class KernelSpec:
    """A built-in kernel in d dimensions: `exp(log_normaliser)` times `terms`."""

    profile: Profile
    product: bool
    order: int  # 1 for the base kernel; moments below 2 * order vanish
    log_normaliser: float
    variance: float  # of the base kernel, per axis
    is_square: bool = False  # of a higher-order kernel, and so outside its family

    @property
    def in_gaussian_family(self) -> bool:
        """Whether this is the Gaussian or one of its higher-order kin."""
        return self.profile.squared and not self.profile.compact

    @property
    def is_gaussian(self) -> bool:
        """Whether this is the Gaussian itself."""
        return self.in_gaussian_family and self.order == 1

    @property
    def radius(self) -> float:
        """Along one axis, where the support ends or all but about 1e-4 of the mass is passed."""
        return (
            1.0
            if self.profile.compact
            else (3.5 + self.order / 2 if self.in_gaussian_family else 6.5) * self.variance**0.5
        )

    @property
    def negligible_radius(self) -> float:
        """The same for all but about 1e-16."""
        return (
            1.0
            if self.profile.compact
            else 8.5 + self.order / 2
            if self.in_gaussian_family
            else 38.0 + 5 * self.order
        )

    def squared(self) -> tuple["KernelSpec", float]:
        """A shape whose terms are the squares of these, once the bandwidth is multiplied by the number."""
        profile, polynomial = (
            self.profile,
            np.convolve(self.profile.polynomial, self.profile.polynomial),
        )
        if profile.power is None:
            squared = Profile(
                profile.squared,
                None,
                tuple((polynomial / 2.0 ** np.arange(len(polynomial))).tolist()),
            )
        else:
            squared = Profile(profile.squared, 2 * profile.power, tuple(polynomial.tolist()))
        narrowing = 1.0 if profile.compact else 0.5 ** (0.5 if profile.squared else 1)
        return replace(self, profile=squared, is_square=self.order > 1), narrowing

    @property
    def positive_everywhere(self) -> bool:
        """Whether the kernel has neither an edge nor a root, near which rounding is magnified."""
        return self.order == 1 and not self.profile.compact

    def terms(self, u: Array) -> LogSum:
        """The profile at each row of `u`."""
        xp = namespace(u)
        if self.product:
            factors = self.profile.at(u * u if self.profile.squared else xp.abs(u))
            return LogSum(factors.log().sum(axis=-1), xp.sign(factors.total).prod(axis=-1))
        squares = xp.einsum("ij,ij->i", u, u)
        return self.profile.at(squares if self.profile.squared else xp.sqrt(squares))


@dataclass(frozen=True)
class FunctionKernel:
    """A user's function, taken as normalised."""

    function: Callable[[Array], Array]
    product: bool
    log_normaliser: float = 0.0
    radius: float = 4.0  # a guess
    is_gaussian: bool = False

    def squared(self) -> tuple["FunctionKernel", float]:
        return replace(self, function=lambda u: self.function(u) ** 2), 1.0

    def terms(self, u: Array) -> LogSum:
        xp = namespace(u)
        values = xp.asarray(self.function(u), dtype=np.float64)
        expected = u.shape if self.product else u.shape[:1]
        if values.shape != expected and not (u.shape[1] == 1 and values.size == u.size):
            raise ValueError(
                f"kernel: the function returned shape {values.shape} for u of shape {u.shape}, but "
                f"{expected} is needed. Reduce over the last axis, or pass product=True for a function "
                "of one coordinate."
            )
        if not xp.isfinite(values).all():
            raise ValueError(
                "kernel: the function returned NaN or infinity. Return 0 outside its support."
            )
        if values.size == len(u):
            return LogSum.plain(values.reshape(-1))
        return LogSum(xp.log(xp.abs(values)).sum(axis=-1), xp.sign(values).prod(axis=-1))


@dataclass(frozen=True)
class Projection:
    """The marginal of a compact radial kernel. It has no name, so it stands in a `Kernel` as a function."""

    profile: Profile
    order: int

    def spec(self, d: int) -> KernelSpec:
        base = self.profile if self.order == 1 else replace(self.profile, polynomial=(1.0,))
        return KernelSpec(
            self.profile, False, self.order, -self.profile.log_mass(d), base.variance(d)
        )

    def __call__(self, u: Array) -> Array:
        return Kernel(self)(u)

    def __str__(self) -> str:
        return "marginal"


@dataclass(frozen=True)
class Kernel:
    """A kernel K(u) that integrates to 1 in every dimension.

    Args:
        name_or_function: "gaussian", "epanechnikov", "biweight", "triweight", "triangular" ("linear"),
            "uniform" ("tophat"), "cosine" or "exponential"; or a normalised function that maps a
            (k, d) array of u to k values.
        product: Multiply the one-dimensional kernel over the axes instead of applying it to |u|.
            A function then maps each entry of u to a value.
        vanishing_moments: Make moments 1 to this number zero. Above 1 the kernel has negative lobes.

    >>> Kernel("epanechnikov")([[0.0], [0.5], [2.0]]).round(4)
    array([0.75  , 0.5625, 0.    ])
    """

    name_or_function: str | Callable[[Array], Array]
    product: bool = False
    vanishing_moments: int = 1

    def __post_init__(self) -> None:
        given, moments = self.name_or_function, self.vanishing_moments
        if isinstance(given, str):
            object.__setattr__(self, "name_or_function", name := ALIASES.get(given, given))
            if name not in PROFILES:
                raise ValueError(
                    f"kernel: unknown name {given!r}. Choose from {', '.join(PROFILES)}."
                )
        elif not callable(given) or isinstance(given, Kernel):
            raise TypeError(
                f"kernel: expected a name or a function K(u), got {type(given).__name__}."
            )
        if not isinstance(self.product, bool | np.bool_):
            raise TypeError(f"product: expected True or False, got {self.product!r}.")
        if isinstance(moments, bool) or not isinstance(moments, Integral):
            raise TypeError(f"vanishing_moments: expected an integer, got {moments!r}.")
        if not 1 <= moments <= MOST_VANISHING_MOMENTS:
            raise ValueError(
                f"vanishing_moments: expected 1 to {MOST_VANISHING_MOMENTS}, got {moments}."
            )
        if callable(given) and moments != 1:
            raise ValueError(
                "vanishing_moments: a function is used as it is. Build the moments into it."
            )

    def __call__(self, u: Array) -> Array:
        """K at each point of `u`: (..., d) -> (...)."""
        u = namespace(u).asarray(u, dtype=np.float64)
        shape = self.spec(u.shape[-1])
        with np.errstate(all="ignore"):
            return (
                shape.terms(u.reshape(-1, u.shape[-1]))
                .times_exp(shape.log_normaliser)
                .value()
                .reshape(u.shape[:-1])
            )

    def spec(self, d: int) -> KernelSpec | FunctionKernel:
        if isinstance(self.name_or_function, Projection):
            return self.name_or_function.spec(d)
        if callable(self.name_or_function):
            return FunctionKernel(self.name_or_function, bool(self.product))
        return _shape(self.name_or_function, bool(self.product), int(self.vanishing_moments), d)


KernelLike = Kernel | str | Callable[[Array], Array]


def as_kernel(value: KernelLike) -> Kernel:
    if isinstance(value, Kernel):
        return value
    return _named(value) if isinstance(value, str) else Kernel(value)


_named = functools.cache(Kernel)


@functools.cache
def _shape(name: str, product: bool, vanishing_moments: int, d: int) -> KernelSpec:
    base, order = PROFILES[name], vanishing_moments // 2 + 1
    product = product and d > 1 and (name, order) != ("gaussian", 1)  # those are their own products
    axes, factors = (1, d) if product else (d, 1)
    profile = base.with_vanishing_moments(axes, vanishing_moments)
    return KernelSpec(profile, product, order, -factors * base.log_mass(axes), base.variance(axes))
