"""Kernels: as users name them, and as they are in a given number of dimensions."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from fastkde._margins import model as margins
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import PROFILES, Profile
from fastkde._util.arrays import Array, namespace

ALIASES = {"tophat": "uniform", "linear": "triangular"}

# In standard deviations along one axis, where all but about 1e-4 of the mass is passed.
_GAUSSIAN_RADIUS = 3.5
_EXPONENTIAL_RADIUS = 6.5
_FUNCTION_RADIUS = 4.0  # a guess, in bandwidths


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
        return self.in_gaussian_family and self.order == 1

    @property
    def positive_everywhere(self) -> bool:
        """Whether the kernel has neither an edge nor a root, near which rounding is magnified."""
        return self.order == 1 and not self.profile.compact

    @property
    def radius(self) -> float:
        """Along one axis, where the support ends or all but about 1e-4 of the mass is passed."""
        if self.profile.compact:
            return 1.0
        deviations = _EXPONENTIAL_RADIUS
        if self.in_gaussian_family:
            deviations = _GAUSSIAN_RADIUS + margins.GAUSSIAN_RADIUS_PER_ORDER * self.order
        return deviations * self.variance**0.5

    @property
    def negligible_radius(self) -> float:
        """Along one axis, where the support ends or all but about 1e-16 of the mass is passed."""
        if self.profile.compact:
            return 1.0
        if self.in_gaussian_family:
            lengthening = margins.GAUSSIAN_RADIUS_PER_ORDER * self.order
            return margins.GAUSSIAN_NEGLIGIBLE_RADIUS + lengthening
        lengthening = margins.EXPONENTIAL_RADIUS_PER_ORDER * self.order
        return margins.EXPONENTIAL_NEGLIGIBLE_RADIUS + lengthening

    def squared(self) -> tuple["KernelSpec", float]:
        """A kernel whose terms are the squares of these, and the factor on its bandwidth."""
        profile = self.profile
        polynomial = np.convolve(profile.polynomial, profile.polynomial)
        if profile.power is None:
            # The envelope decays twice as fast, so the new variable is 2v.
            power = None
            polynomial = polynomial / 2.0 ** np.arange(len(polynomial))
            bandwidth_factor = 0.5**0.5 if profile.squared else 0.5
        else:
            power = 2 * profile.power
            bandwidth_factor = 1.0
        square = Profile(profile.squared, power, tuple(polynomial.tolist()))
        return replace(self, profile=square, is_square=self.order > 1), bandwidth_factor

    def terms(self, u: Array) -> LogSum:
        """The profile at each row of `u`."""
        xp = namespace(u)
        if self.product:
            per_axis = self.profile.at(u * u if self.profile.squared else xp.abs(u))
            return LogSum(per_axis.log().sum(axis=-1), xp.sign(per_axis.total).prod(axis=-1))
        squares = xp.einsum("ij,ij->i", u, u)
        return self.profile.at(squares if self.profile.squared else xp.sqrt(squares))


@dataclass(frozen=True)
class FunctionKernel:
    """A user's function, taken as normalised."""

    function: Callable[[Array], Array]
    product: bool
    log_normaliser: float = 0.0
    radius: float = _FUNCTION_RADIUS
    variance: float = 1.0  # unknown, so the bandwidth is taken for its standard deviation
    is_gaussian: bool = False

    def squared(self) -> tuple["FunctionKernel", float]:
        return replace(self, function=lambda u: self.function(u) ** 2), 1.0

    def terms(self, u: Array) -> LogSum:
        xp = namespace(u)
        values = xp.asarray(self.function(u), dtype=np.float64)
        expected = u.shape if self.product else u.shape[:1]
        is_one_column = u.shape[1] == 1 and values.size == u.size
        if values.shape != expected and not is_one_column:
            raise ValueError(
                f"kernel: the function returned shape {values.shape} for u of shape {u.shape}, but "
                f"{expected} is needed. Reduce over the last axis, or pass product=True for a "
                "function of one coordinate."
            )
        if not xp.isfinite(values).all():
            raise ValueError(
                "kernel: the function returned NaN or infinity. Return 0 outside its support."
            )
        if values.size == len(u):
            return LogSum.plain(values.reshape(-1))
        if xp is np:  # which can tell whether a product leaves float64's range
            with contextlib.suppress(FloatingPointError), np.errstate(under="raise", over="raise"):
                return LogSum.plain(values.prod(axis=-1))
        return LogSum(xp.log(xp.abs(values)).sum(axis=-1), xp.sign(values).prod(axis=-1))


@dataclass(frozen=True)
class Projection:
    """The marginal of a compact radial kernel.

    It has no name, so it stands in a `Kernel` as a function.
    """

    profile: Profile
    order: int

    def spec(self, d: int) -> KernelSpec:
        base = self.profile if self.order == 1 else replace(self.profile, polynomial=(1.0,))
        return KernelSpec(
            profile=self.profile,
            product=False,
            order=self.order,
            log_normaliser=-self.profile.log_mass(d),
            variance=base.variance(d),
        )

    def __call__(self, u: Array) -> Array:
        return Kernel(self)(u)

    def __str__(self) -> str:
        return "marginal"


@dataclass(frozen=True)
class Kernel:
    """A kernel K(u) that integrates to 1 in every dimension.

    Args:
        name_or_function: "gaussian", "epanechnikov", "biweight", "triweight", "triangular"
            ("linear"), "uniform" ("tophat"), "cosine" or "exponential"; or a normalised function
            that maps a (k, d) array of u to k values.
        product: Multiply the one-dimensional kernel over the axes instead of applying it to |u|.
            A function then maps each entry of u to a value.
        vanishing_moments: Make moments 1 to this number zero, up to 15. Above 1 the kernel has
            negative lobes.

    Raises:
        TypeError: If an argument is of the wrong kind.
        ValueError: If the name is unknown, or `vanishing_moments` is out of range or is given
            with a function.

    >>> Kernel("epanechnikov")([[0.0], [0.5], [2.0]]).round(4)
    array([0.75  , 0.5625, 0.    ])
    """

    name_or_function: str | Callable[[Array], Array]
    product: bool = False
    vanishing_moments: int = 1

    def __post_init__(self) -> None:
        given = self.name_or_function
        if isinstance(given, str):
            object.__setattr__(self, "name_or_function", _canonical_name(given))
        elif not callable(given) or isinstance(given, Kernel):
            kind = type(given).__name__
            raise TypeError(f"kernel: expected a name or a function K(u), got {kind}.")
        if not isinstance(self.product, bool | np.bool_):
            raise TypeError(f"product: expected True or False, got {self.product!r}.")
        _check_vanishing_moments(self.vanishing_moments, is_function=callable(given))

    def __call__(self, u: ArrayLike) -> Array:
        """The kernel's values.

        Args:
            u: Shape (..., d), in bandwidths from the kernel's centre.

        Returns:
            Shape (...), in float64.

        Raises:
            ValueError: If a kernel function returns the wrong shape, NaN or infinity.

        >>> Kernel("uniform")([[0.0, 0.0], [1.0, 1.0]]).round(4)
        array([0.3183, 0.    ])
        """
        offsets = namespace(u).asarray(u, dtype=np.float64)
        d = offsets.shape[-1]
        spec = self.spec(d)
        with np.errstate(all="ignore"):
            terms = spec.terms(offsets.reshape(-1, d))
            values = terms.times_exp(spec.log_normaliser).value()
        return values.reshape(offsets.shape[:-1])

    def spec(self, d: int) -> KernelSpec | FunctionKernel:
        """The engine's description of this kernel in d dimensions. For internal use."""
        given = self.name_or_function
        if isinstance(given, Projection):
            return given.spec(d)
        if callable(given):
            return FunctionKernel(given, bool(self.product))
        return _built_in_spec(given, bool(self.product), int(self.vanishing_moments), d)


KernelLike = Kernel | str | Callable[[Array], Array]
_named = functools.cache(Kernel)


def as_kernel(value: KernelLike) -> Kernel:
    if isinstance(value, Kernel):
        return value
    return _named(value) if isinstance(value, str) else Kernel(value)


def _canonical_name(given: str) -> str:
    name = ALIASES.get(given, given)
    if name not in PROFILES:
        raise ValueError(f"kernel: unknown name {given!r}. Choose from {', '.join(PROFILES)}.")
    return name


def _check_vanishing_moments(count: int, is_function: bool) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral):
        raise TypeError(f"vanishing_moments: expected an integer, got {count!r}.")
    most = margins.MOST_VANISHING_MOMENTS
    if not 1 <= count <= most:
        raise ValueError(f"vanishing_moments: expected 1 to {most}, got {count}.")
    if is_function and count != 1:
        raise ValueError(
            "vanishing_moments: a function is used as it is. Build the moments into it."
        )


@functools.cache
def _built_in_spec(name: str, product: bool, vanishing_moments: int, d: int) -> KernelSpec:
    base = PROFILES[name]
    order = vanishing_moments // 2 + 1
    is_own_product = d == 1 or (name == "gaussian" and order == 1)
    product = product and not is_own_product
    profile_axes = 1 if product else d
    copies = d if product else 1
    return KernelSpec(
        profile=base.with_vanishing_moments(profile_axes, vanishing_moments),
        product=product,
        order=order,
        log_normaliser=-copies * base.log_mass(profile_axes),
        variance=base.variance(profile_axes),
    )
