"""A kernel's partial derivatives, as sums of products that an inner loop can form pair by pair.

For each pair a loop finds the profile's envelope and fills a table of slots. A moment is the envelope
times a few slots, and every derivative is a fixed combination of moments. Slot 0 holds 1, and then:

- for a radial kernel, slot 1 + k holds u_k, and slot 1 + d + j the j-th polynomial;
- for a product kernel, slot 1 + k (order + 1) + j holds the j-th polynomial on axis k, times u_k if j is odd.

Where the profile's variable is r rather than r^2, u is replaced by its direction.
"""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from fastkde._model.kernels import KernelSpec, Profile, horner
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property

_FARTHEST_SQUARE = math.sqrt(np.finfo(np.float64).max)
_FARTHEST_POWER = 1e15

Partial = tuple[int, ...]  # the axes to differentiate along, in ascending order


def partials(d: int, orders: tuple[int, ...]) -> list[Partial]:
    return [
        axes
        for order in orders
        for axes in itertools.combinations_with_replacement(range(d), order)
    ]


def symmetric_tensor(values: Array, d: int, order: int) -> Array:
    """Spreads the last axis, one entry per partial derivative of this order, over `order` axes of length d."""
    return values.take(namespace(values).asarray(_tensor_indices(d, order)), axis=-1)


@functools.cache
def _tensor_indices(d: int, order: int) -> Array:
    places = {axes: place for place, axes in enumerate(partials(d, (order,)))}
    return np.reshape(
        [places[tuple(sorted(axes))] for axes in np.ndindex((d,) * order)], (d,) * order
    )


def differentiable(profile: Profile, order: int) -> bool:
    """Whether the derivatives are functions, without a spike at the edge or the tip."""
    return (profile.squared or order <= 1) and (profile.power is None or order <= profile.power)


@dataclass(frozen=True, eq=False)
class Expansion:
    envelope: KernelSpec  # with no polynomial, and a power lowered by the order
    polynomials: Array  # (order + 1, coefficients) in the profile's variable
    moments: Array  # (moments, factors): the slots that each multiplies
    degrees: Array  # each moment's power of u
    mixing: Array  # (moments, partial derivatives)
    constant: bool  # whether the polynomials are constants, which `mixing` then holds

    @cached_property
    def ceiling(self) -> tuple[float, float]:
        """(height, rate) with every |derivative| <= exp(height - rate v), for a profile that is not compact."""
        profile = self.envelope.profile
        spared, v = profile.rate / 8, np.linspace(0, 40, 4001) ** 2
        sizes = np.abs(np.polynomial.polynomial.polyval(v, self.polynomials.T)).max(axis=0)
        order = 1 if self.envelope.product else int(self.degrees.max())
        highest = np.max(
            sizes * np.maximum(v, 1) ** (order / 2 * profile.squared) * np.exp(-spared * v)
        )
        axes = self.moments.shape[1] if self.envelope.product else 1
        return axes * math.log(1.01 * highest) + math.log(
            np.abs(self.mixing).sum(axis=0).max()
        ), profile.rate - spared

    @property
    def _farthest(self) -> float:
        """Beyond this a power of u could overflow, and meet an envelope of 0."""
        is_linear = self.polynomials.shape[1] == 1 and self.degrees.max() <= 1
        return _FARTHEST_SQUARE if is_linear else _FARTHEST_POWER

    def terms(self, u: Array) -> LogSum:
        """(pairs, partial derivatives) at each row of `u`."""
        xp, squared, envelope = namespace(u), self.envelope.profile.squared, self.envelope.terms(u)
        u = xp.where(xp.abs(u) < self._farthest, u, 0.0).T
        v = u * u if self.envelope.product else (u * u).sum(axis=0)
        if not squared:
            v = xp.sqrt(v)
            u = u / xp.maximum(v, 1e-300)
        values = [horner(row.tolist(), v) for row in self.polynomials]
        if self.envelope.product:
            slots = [
                value[k] * u[k] ** (j % 2) for k in range(len(u)) for j, value in enumerate(values)
            ]
        else:
            slots = [*u, *values]
        table = xp.stack([xp.ones(u.shape[1]), *slots])
        products = functools.reduce(
            xp.multiply, (table[xp.asarray(column)] for column in self.moments.T)
        )
        totals = (products * envelope.total).T @ xp.asarray(self.mixing)
        return LogSum(xp.repeat(envelope.scale[:, None], totals.shape[1], axis=1), totals)


@functools.lru_cache(maxsize=64)
def expansion(shape: KernelSpec, d: int, orders: tuple[int, ...]) -> Expansion:
    """Of the partial derivatives with respect to u, in the order that `partials` lists them."""
    profile, highest = shape.profile, max(orders)
    polynomials = _along_variable(profile, highest)
    if shape.product and profile.squared:
        polynomials = [
            sum(
                (c * Polynomial.basis(power // 2) * polynomials[j] for c, power, j in _chain(k)),
                Polynomial([0]),
            )
            for k in range(highest + 1)
        ]
    constant = (
        profile.squared
        and not shape.product
        and all(polynomial.degree() == 0 for polynomial in polynomials)
    )
    entries: dict[tuple[tuple[int, ...], int], dict[int, float]] = {}
    for column, axes in enumerate(wanted := partials(d, orders)):
        counts = Counter(axes)
        if shape.product:
            slots = tuple(1 + k * (highest + 1) + counts[k] for k in range(d))
            entries[slots, sum(count % 2 for count in counts.values())] = {column: 1.0}
            continue
        for choice in itertools.product(
            *(_chain(n) if profile.squared else [(1, 1, 1)] for n in counts.values())
        ):
            monomial = tuple(
                1 + k for k, (_, power, _) in zip(counts, choice, strict=True) for _ in range(power)
            )
            j, coefficient = sum(j for _, _, j in choice), math.prod(c for c, _, _ in choice)
            key = (monomial if constant else (*monomial, 1 + d + j)), len(monomial)
            entries.setdefault(key, {})[column] = coefficient * (
                polynomials[j].coef[0] if constant else 1
            )
    width = max(max(len(slots) for slots, _ in entries), 1)
    mixing = np.zeros((len(entries), len(wanted)))
    for row, coefficients in zip(mixing, entries.values(), strict=True):
        row[list(coefficients)] = list(coefficients.values())
    longest = max(len(polynomial) for polynomial in polynomials)
    power = None if profile.power is None else profile.power - highest
    return Expansion(
        envelope=replace(shape, profile=Profile(profile.squared, power)),
        polynomials=np.ones((1, 1))
        if constant
        else np.array([np.pad(p.coef, (0, longest - len(p))) for p in polynomials]),
        moments=np.array([(*slots, *[0] * (width - len(slots))) for slots, _ in entries], np.int32),
        degrees=np.array([degree * profile.squared for _, degree in entries]),
        mixing=mixing,
        constant=constant,
    )


def ceiling(shape: KernelSpec, d: int, orders: tuple[int, ...]) -> tuple[float, float]:
    """(height, rate) with each term or derivative at most exp(height - rate v); v is summed over a product's axes."""
    if orders:
        return expansion(shape, d, orders).ceiling
    height, rate = shape.profile.ceiling
    return height * (d if shape.product else 1), rate


def _chain(order: int) -> list[tuple[int, int, int]]:
    """The (c, p, j) with (d/du)^order f(u^2) = sum of c u^p f^(j)(u^2)."""
    return [
        (
            math.perm(order, 2 * i) // math.factorial(i) * 2 ** (order - 2 * i),
            order - 2 * i,
            order - i,
        )
        for i in range(order // 2 + 1)
    ]


def _along_variable(profile: Profile, highest: int) -> list[Polynomial]:
    """The profile's derivatives in its own variable, each over the envelope that the last one has."""
    found, inside = [Polynomial(profile.polynomial)], Polynomial([1, -1])
    for j in range(highest):
        last = found[-1]
        if profile.power is None:
            found.append(last.deriv() - profile.rate * last)
        else:
            found.append(inside * last.deriv() - (profile.power - j) * last)
    return [
        polynomial * inside ** ((highest - j) * profile.compact)
        for j, polynomial in enumerate(found)
    ]
