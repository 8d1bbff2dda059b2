"""The lattice's filters, and bounds on the error that they leave. docs/accuracy.md has the derivation."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e, polynomial

from fastkde._backends.protocol import STENCIL, spline_polynomials
from fastkde._model.kernel_derivatives import partials
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property

AxisFunction = tuple[
    float, ...
]  # a function of one axis: entry k multiplies the k-th derivative of exp(-u^2 / 2)
Terms = tuple[tuple[AxisFunction, ...], ...]  # a kernel: a sum of products with one factor per axis
SeparableOutputs = tuple[Terms, ...]

PHASES = 8  # positions per cell at which the error is tabulated
_BETWEEN_PHASES = 1.25  # the most that the error can exceed its table
_LONGEST_REACH = 30.0  # in bandwidths; squares of the Gaussian's values stay in range
LEVELS_PER_OCTAVE, FINEST = 6, 30


def step_at(level: float) -> float:
    """The cell size, in bandwidths. One level finer divides the error by 2.5."""
    return float(0.5 * 2 ** (-level / LEVELS_PER_OCTAVE))


@functools.cache
def separable(shape: KernelSpec, d: int, orders: tuple[int, ...]) -> SeparableOutputs | None:
    """The kernel, or each of its derivatives, as separable terms; None if the lattice cannot serve it.

    The Gaussian of order K has the spectrum exp(-s) (1 + s + ... + s^(K-1) / (K-1)!), with s = |w|^2 / 2.
    """
    if not shape.in_gaussian_family or shape.is_square or d > 3:
        return None

    def powers(first: int, stop: int) -> AxisFunction:
        return tuple(
            (-0.5) ** (k // 2) / math.factorial(k // 2) * (k % 2 == 0 and k >= 2 * first)
            for k in range(2 * stop - 1)
        )

    terms: Terms = ((powers(0, shape.order),) * d,)
    if not shape.product:
        leading = (
            js
            for js in itertools.product(range(shape.order), repeat=d - 1)
            if sum(js) < shape.order
        )
        terms = tuple(
            (*(powers(j, j + 1) for j in js), powers(0, shape.order - sum(js))) for js in leading
        )
    if orders and len(terms) > 1:
        return None  # a sum of terms has no separable floor
    return tuple(
        tuple(
            tuple((0.0,) * axes.count(k) + factor for k, factor in enumerate(term))
            for term in terms
        )
        for axes in partials(d, orders or (0,))
    )


def _exact(factor: AxisFunction, u: Array) -> Array:
    return hermite_e.hermeval(-u, factor) * np.exp(-u * u / 2)


def _taps(factor: AxisFunction, step: float, half: int) -> Array:
    """The factor with both B-splines divided out of its spectrum.

    The inverse transform runs along the contour through its saddle point, so each tap is accurate
    relative to its own size. An FFT would bury the tails in rounding error.
    """
    u = step * np.arange(-half, half + 1)
    nodes, weights = hermite_e.hermegauss(20)
    frequency = nodes + 1j * u[:, None]
    spectrum = polynomial.polyval(1j * frequency, factor) / np.sinc(
        frequency * step / (2 * np.pi)
    ) ** (2 * STENCIL)
    return (spectrum.real * weights).sum(axis=1) / weights.sum() * np.exp(-u * u / 2)


@functools.cache
def _stencils() -> Array:
    """(phase, node) weights."""
    return np.vander(np.arange(PHASES) / PHASES, STENCIL, increasing=True) @ spline_polynomials()


def between_splines(taps: Array) -> Array:
    """What one sample adds to one point. Entry [k, a, b] has them at phases a and b, and the sample k cells further."""
    windows = np.lib.stride_tricks.sliding_window_view
    return (
        _stencils() @ windows(windows(taps, STENCIL), STENCIL, axis=0)[:, :, ::-1] @ _stencils().T
    )


def _falling(values: Array) -> Array:
    """The least falling function of the distance that covers a table centred on distance 0."""
    middle = len(values) // 2
    return np.maximum.accumulate(np.maximum(values[middle:], values[middle::-1])[::-1])[::-1]


@functools.cache
def _one_axis(factor: AxisFunction, level: float) -> tuple[Array, Array]:
    """Covers of one term's size and of its error, at distances that are multiples of step / PHASES."""
    step = step_at(level)
    cells = math.ceil(_LONGEST_REACH / step) + STENCIL
    computed = between_splines(_taps(factor, step, cells + STENCIL - 1))
    phases = np.arange(PHASES)
    index = PHASES * np.arange(2 * cells + 1)[:, None, None] + phases[:, None] - phases + PHASES
    exact = _exact(factor, step * (np.arange(PHASES * (2 * cells + 2) + 1) / PHASES - cells - 1))
    error = np.zeros_like(exact)
    np.maximum.at(error, index.ravel(), np.abs(computed - exact[index]).ravel())
    return _falling(np.abs(exact)), _BETWEEN_PHASES * _falling(error)


def _mirrored(side: Array, half: int) -> Array:
    return np.concatenate([side[half:0:-1], side[: half + 1]])


def _covering_taps(cover: Array) -> Array:
    """One side of taps that, read at the middle of a pair of cells, exceed `cover` anywhere in the pair."""
    widened = np.concatenate([np.full(PHASES + 1, cover[0]), cover])
    side = widened[::PHASES]
    taps = _mirrored(side, len(side) - 1)
    spread = np.lib.stride_tricks.sliding_window_view(taps, STENCIL) @ _stencils().T
    distance = np.abs(np.arange(spread.size) - PHASES * (len(side) - STENCIL // 2))
    wanted = widened[distance]
    relevant = distance < len(cover) - 2 * STENCIL * PHASES
    return side * np.max(wanted[relevant] / spread.ravel()[relevant])


def falling_taps(falling: Callable[[Array], Array], step: float, half: int) -> Array:
    """Covering taps for a falling function of the distance."""
    side = _covering_taps(falling(step / PHASES * np.arange(PHASES * (half + 3 * STENCIL))))
    return _mirrored(side, half)


def _floor_taps(factor: AxisFunction, step: float, half: int) -> Array:
    """Taps that, read at the middle of a pair of cells, stay under |factor| anywhere in the pair.

    A derivative's may dip below zero at its roots, which wastes far less. A gauge has only one such factor.
    """
    windows, outer = np.lib.stride_tricks.sliding_window_view, half + STENCIL
    u = step / PHASES * np.arange(-(outer + 1) * PHASES, (outer + 1) * PHASES + 1)
    signed = windows(_exact(factor, u), 2 * PHASES + 1)
    least = np.maximum(np.maximum(signed.min(axis=1), -signed.max(axis=1)), 0)
    taps = np.pad(least[::PHASES][STENCIL:-STENCIL], STENCIL)
    ceiling = least[(STENCIL // 2 - 1) * PHASES : -STENCIL // 2 * PHASES + PHASES - 1].reshape(
        -1, PHASES
    )

    def spread() -> Array:
        return windows(taps, STENCIL) @ _stencils().T

    # Spreading blurs the taps, so in the end each is cut by the worst excess among the positions that it touches.
    if factor[0]:
        taps[windows(np.pad(taps, 3), 7).min(axis=1) == 0] = 0
        allowed = np.where(spread() > ceiling, ceiling / np.maximum(spread(), 1e-300), 1.0).min(
            axis=1
        )
        return taps * windows(np.pad(allowed, STENCIL - 1), STENCIL).min(axis=1)
    ceiling = (
        windows(np.pad(ceiling.ravel(), 1), 3).min(axis=1).reshape(ceiling.shape)
    )  # also between the phases
    for _ in range(20):
        excess = (spread() - ceiling).max(axis=1).clip(0)
        taps -= np.convolve(np.pad(excess, STENCIL // 2 - 1), [0.5, 0.5])
    return taps - windows(
        np.pad((spread() - ceiling).max(axis=1).clip(0), STENCIL - 1), STENCIL
    ).max(axis=1)


class Filter(NamedTuple):
    taps: Array
    cover: Array  # taps that bound the factor's size and, times `FilterBank.relative`, its error
    floor: Array  # taps that stay under its size


@dataclass(frozen=True, eq=False)
class FilterBank:
    """A channel's error at a point is at most `relative` times its covers' sum, plus `absolute` times the weight."""

    level: float
    channels: SeparableOutputs
    filters: dict[AxisFunction, Filter]
    relative: float
    absolute: float
    typical: float  # the bound relative to the value, where samples are dense
    reach: float  # of the taps, in bandwidths
    falloff: Array  # the most that a unit weight adds, at each whole number of cells from it

    @property
    def step(self) -> float:
        return step_at(self.level)

    @cached_property
    def passes(self) -> int:
        axes = range(len(self.channels[0][0]))
        return sum(
            len({term[: axis + 1] for term in terms}) for terms in self.channels for axis in axes
        )

    @cached_property
    def gauges(self) -> list[Terms | None]:
        """For each derivative, the one of its order whose floor stands for the size of them all."""
        orders = [sum(factor.index(1.0) for factor in terms[0]) for terms in self.channels]
        return [self.channels[orders.index(order)] if order else None for order in orders]


@functools.lru_cache(maxsize=256)
def design(channels: SeparableOutputs, level: float, rtol: float, log_n: int) -> FilterBank:
    step, d = step_at(level), len(channels[0][0])
    tables = {
        factor: _one_axis(factor, level) for terms in channels for term in terms for factor in term
    }
    ratios = {factor: 1.5 * error[0] / size[0] for factor, (size, error) in tables.items()}
    relative = max(
        math.expm1(sum(math.log1p(ratios[f]) for f in term)) for terms in channels for term in terms
    )
    # Taps must reach past the farthest lone sample that the lattice can vouch for, by enough to hide the rest.
    size, error = tables[max(tables, key=len)]
    farthest = step / PHASES * np.count_nonzero(2 * d * error <= rtol * size)
    hidden = size < size[0] * rtol * math.exp(-log_n - 2 - farthest**2 / 2)
    half = min(math.ceil(np.count_nonzero(~hidden) / PHASES) + 1, math.ceil(_LONGEST_REACH / step))
    filters, dropped = {}, 0.0
    for factor, (size, error) in tables.items():
        taps, side = (
            _taps(factor, step, half + STENCIL),
            _covering_taps(np.maximum(size, error / ratios[factor])),
        )
        dropped = max(dropped, np.abs(taps[-STENCIL:]).max() + relative * side[half + 1])
        filters[factor] = Filter(
            taps[STENCIL:-STENCIL], _mirrored(side, half), _floor_taps(factor, step, half)
        )

    def over_terms(terms: Terms, measure: Callable[[Filter], float]) -> float:
        return sum(math.prod(measure(filters[factor]) for factor in term) for term in terms)

    # What the other axes can multiply one axis's factor by, at most.
    lowest = min(filter_.cover.max() for filter_ in filters.values())
    others = (
        max(over_terms(terms, lambda filter_: filter_.cover.max()) for terms in channels) / lowest
    )
    falloff = others * np.max([size[::PHASES] for size, _ in tables.values()], axis=0)
    found = FilterBank(
        level, channels, filters, relative, d * others * dropped, 0.0, half * step, falloff
    )
    sizes = [
        over_terms(gauge, lambda f: f.floor.sum()) if gauge else (math.tau / step**2) ** (d / 2)
        for gauge in found.gauges
    ]
    typical = max(
        over_terms(terms, lambda f: f.cover.sum()) / max(size, 1e-9)
        for terms, size in zip(channels, sizes, strict=True)
    )
    return replace(found, typical=relative * typical)


@functools.lru_cache(maxsize=256)
def coarsest_level(channels: SeparableOutputs, rtol: float) -> int | None:
    """The largest cells with which ordinary points pass their certificate, if any are fine enough."""
    level = max(math.floor(6 / STENCIL * math.log2(4e-6 / rtol)), 0)
    while level <= FINEST:
        excess = design(channels, level, rtol, 0).typical / (0.8 * rtol)
        if excess <= 1:
            return level
        level += min(max(math.floor(math.log(excess, 4)), 1), 4)
    return None
