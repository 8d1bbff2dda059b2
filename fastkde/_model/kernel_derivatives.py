"""A kernel's partial derivatives, as sums of products that an inner loop can form pair by pair.

For each pair a loop finds the profile's envelope and fills a table of slots. A monomial is the
envelope times a few slots, and every derivative is a fixed combination of monomials. Slot 0 holds
1, and then:

- for a radial kernel, slot 1 + k holds u_k, and slot 1 + d + j the j-th polynomial;
- for a product kernel, slot 1 + k (order + 1) + j holds the j-th polynomial on axis k, times u_k
  if j is odd.

Where the profile's variable is r rather than r^2, u is replaced by its direction.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from fastkde._margins import model as margins
from fastkde._margins.backends import FARTHEST_POWER, SMALLEST_DIVISOR
from fastkde._model.bandwidth_matrix import times
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import ExponentialBound, Profile, horner
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property

Partial = tuple[int, ...]  # the axes to differentiate along, in ascending order


def partials(d: int, orders: tuple[int, ...]) -> list[Partial]:
    """The distinct partial derivatives of each order in turn."""
    return [
        axes
        for order in orders
        for axes in itertools.combinations_with_replacement(range(d), order)
    ]


def symmetric_tensor(values: Array, d: int, order: int) -> Array:
    """Spreads the last axis, which lists `partials`, over `order` axes of length d."""
    indices = namespace(values).asarray(_tensor_indices(d, order))
    return values.take(indices, axis=-1)


@functools.cache
def _tensor_indices(d: int, order: int) -> Array:
    shape = (d,) * order
    places = {axes: place for place, axes in enumerate(partials(d, (order,)))}
    return np.reshape([places[tuple(sorted(axes))] for axes in np.ndindex(shape)], shape)


def differentiable(profile: Profile, order: int) -> bool:
    """Whether the derivatives are functions, without a spike at the tip or the edge."""
    smooth_at_tip = profile.squared or order <= 1
    smooth_at_edge = profile.power is None or order <= profile.power
    return smooth_at_tip and smooth_at_edge


@dataclass(frozen=True, eq=False)
class Expansion:
    envelope: KernelSpec  # with no polynomial, and a power lowered by the order
    polynomials: Array  # (order + 1, coefficients) in the profile's variable
    moments: Array  # (monomials, slots): the slots that each multiplies
    degrees: Array  # each monomial's power of u
    mixing: Array  # (monomials, partial derivatives); up to the first order, only its diagonal
    constant: bool  # whether the polynomials are constants, which `mixing` then holds

    @cached_property
    def ceiling(self) -> ExponentialBound:
        """On every derivative, for a profile that is not compact."""
        profile = self.envelope.profile
        spared = profile.rate * margins.DECAY_SPARED
        v = np.linspace(0, margins.BOUNDED_RADIUS, margins.BOUNDED_RADII) ** 2
        sizes = np.abs(np.polynomial.polynomial.polyval(v, self.polynomials.T)).max(axis=0)
        if profile.squared:
            degree = 1 if self.envelope.product else int(self.degrees.max())
            sizes = sizes * np.maximum(v, 1) ** (degree / 2)
        height = margins.BETWEEN_RADII * np.max(sizes * np.exp(-spared * v))
        copies = self.moments.shape[1] if self.envelope.product else 1
        amplification = np.abs(np.atleast_2d(self.mixing)).sum(axis=0).max()
        log_height = copies * math.log(height) + math.log(amplification)
        return ExponentialBound(log_height, profile.rate - spared)

    def terms(self, u: Array) -> LogSum:
        """(pairs, partial derivatives) at each row of `u`."""
        xp = namespace(u)
        envelope = self.envelope.terms(u)
        slots = self._slots(xp.where(xp.abs(u) < self._farthest, u, 0.0).T)
        multiplicands = (slots[xp.asarray(column)] for column in self.moments.T)
        monomials = functools.reduce(xp.multiply, multiplicands) * envelope.total
        totals = times(monomials.T, self.mixing)
        return LogSum(xp.repeat(envelope.scale[:, None], totals.shape[1], axis=1), totals)

    @property
    def _farthest(self) -> float:
        is_linear = self.polynomials.shape[1] == 1 and self.degrees.max() <= 1
        return margins.FARTHEST_FIRST_POWER if is_linear else FARTHEST_POWER

    def _slots(self, u: Array) -> Array:
        """(slots, pairs), from (d, pairs) offsets."""
        xp = namespace(u)
        v = u * u if self.envelope.product else (u * u).sum(axis=0)
        if not self.envelope.profile.squared:
            v = xp.sqrt(v)
            u = u / xp.maximum(v, SMALLEST_DIVISOR)
        polynomials = [horner(row.tolist(), v) for row in self.polynomials]
        slots = [xp.ones(u.shape[1])]
        if not self.envelope.product:
            return xp.stack([*slots, *u, *polynomials])
        for axis in range(len(u)):
            for j, values in enumerate(polynomials):
                slots.append(values[axis] * u[axis] if j % 2 else values[axis])
        return xp.stack(slots)


class _Monomial(NamedTuple):
    slots: tuple[int, ...]
    degree: int  # in u


class _ChainTerm(NamedTuple):
    """coefficient * u^power * f^(derivative)(v)"""

    coefficient: int
    power: int
    derivative: int


@functools.lru_cache(maxsize=64)
def expansion(kernel: KernelSpec, d: int, orders: tuple[int, ...]) -> Expansion:
    """Of the partial derivatives with respect to u, in the order that `partials` lists them."""
    profile = kernel.profile
    highest = max(orders)
    polynomials = _along_variable(profile, highest)
    if kernel.product and profile.squared:
        polynomials = [_along_axis(polynomials, order) for order in range(highest + 1)]
    are_constants = all(polynomial.degree() == 0 for polynomial in polynomials)
    constant = are_constants and profile.squared and not kernel.product

    wanted = partials(d, orders)
    coefficients: dict[_Monomial, dict[int, float]] = {}
    for column, axes in enumerate(wanted):
        if kernel.product:
            terms = [(_product_monomial(axes, d, highest), 1.0)]
        else:
            terms = list(_radial_terms(axes, d, profile, polynomials if constant else None))
        for monomial, coefficient in terms:
            coefficients.setdefault(monomial, {})[column] = coefficient

    power = None if profile.power is None else profile.power - highest
    return Expansion(
        envelope=replace(kernel, profile=Profile(profile.squared, power)),
        polynomials=np.ones((1, 1)) if constant else _padded([p.coef for p in polynomials]),
        moments=_padded([np.array(each.slots) for each in coefficients]).astype(np.int32),
        degrees=np.array([each.degree if profile.squared else 0 for each in coefficients]),
        mixing=_mixing(list(coefficients.values()), len(wanted), is_diagonal=highest <= 1),
        constant=constant,
    )


def _mixing(rows: list[dict[int, float]], columns: int, is_diagonal: bool) -> Array:
    """From each row's entries by column."""
    if is_diagonal:
        return np.array([entries[row] for row, entries in enumerate(rows)], np.float64)
    mixing = np.zeros((len(rows), columns))
    for row, entries in enumerate(rows):
        mixing[row, list(entries)] = list(entries.values())
    return mixing


def ceiling(kernel: KernelSpec, d: int, orders: tuple[int, ...]) -> ExponentialBound:
    """On each term or derivative. For a product kernel, v is summed over the axes."""
    if orders:
        return expansion(kernel, d, orders).ceiling
    bound = kernel.profile.ceiling
    return ExponentialBound(d * bound.log_height, bound.rate) if kernel.product else bound


def _product_monomial(axes: Partial, d: int, highest: int) -> _Monomial:
    orders = Counter(axes)
    slots = tuple(1 + axis * (highest + 1) + orders[axis] for axis in range(d))
    return _Monomial(slots, degree=sum(order % 2 for order in orders.values()))


def _radial_terms(
    axes: Partial, d: int, profile: Profile, constants: list[Polynomial] | None
) -> Iterator[tuple[_Monomial, float]]:
    """One derivative's monomials and coefficients. Constant polynomials go into the latter."""
    orders = Counter(axes)
    along_direction = [_ChainTerm(coefficient=1, power=1, derivative=1)]
    chains = [_chain(order) if profile.squared else along_direction for order in orders.values()]
    for terms in itertools.product(*chains):
        slots: list[int] = []
        for axis, term in zip(orders, terms, strict=True):
            slots += [1 + axis] * term.power
        degree = len(slots)
        derivative = sum(term.derivative for term in terms)
        coefficient: float = math.prod(term.coefficient for term in terms)
        if constants is None:
            slots.append(1 + d + derivative)
        else:
            coefficient *= constants[derivative].coef[0]
        yield _Monomial(tuple(slots), degree), coefficient


def _chain(order: int) -> list[_ChainTerm]:
    """The terms of (d/du)^order f(u^2), by the chain rule."""
    terms = []
    for pairs in range(order // 2 + 1):
        power = order - 2 * pairs
        pairings = math.perm(order, 2 * pairs) // math.factorial(pairs)
        terms.append(_ChainTerm(pairings * 2**power, power, order - pairs))
    return terms


def _along_axis(along_variable: list[Polynomial], order: int) -> Polynomial:
    """A derivative in u as a polynomial in u^2. An odd one lacks its last factor of u."""
    total = Polynomial([0])
    for term in _chain(order):
        even_powers = Polynomial.basis(term.power // 2)
        total = total + term.coefficient * even_powers * along_variable[term.derivative]
    return total


def _along_variable(profile: Profile, highest: int) -> list[Polynomial]:
    """The profile's derivatives in its own variable, each over the envelope of the highest."""
    gap = Polynomial([1, -1])  # 1 - v
    derivatives = [Polynomial(profile.polynomial)]
    for j in range(highest):
        last = derivatives[-1]
        if profile.power is None:
            derivatives.append(last.deriv() - profile.rate * last)
        else:
            derivatives.append(gap * last.deriv() - (profile.power - j) * last)
    if not profile.compact:
        return derivatives
    return [derivative * gap ** (highest - j) for j, derivative in enumerate(derivatives)]


def _padded(rows: list[Array]) -> Array:
    """A table of rows of any lengths, filled out with zeros to at least one column."""
    table = np.zeros((len(rows), max(1, *map(len, rows))))
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table
