"""A Gaussian of any width within a band, as a blend of a few fixed widths. docs/accuracy.md has the derivation.

Widths run from 1 to the band's ratio. The blend interpolates in their logarithm, at Chebyshev's points.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from fastkde._backends.protocol import STENCIL
from fastkde._methods.lattice.filters import (
    FINEST,
    LEVELS_PER_OCTAVE,
    FilterBank,
    SeparableOutputs,
    design,
    falling_taps,
)
from fastkde._util.arrays import Array, namespace

_MOST_WIDTHS = 24
_SHARE = 0.1  # of rtol that the bound should typically take, as a band's error also reaches its sparser neighbours


@dataclass(frozen=True, eq=False)
class WidthInterpolation:
    """The error at a point is at most the cover's sum, plus `absolute` times the weight."""

    octaves: float  # log2 of the band's ratio
    finest: FilterBank  # for a width of 1, which sets the cell size
    taps: list[Array]  # for each fixed width
    cover: Array
    absolute: float
    rounding: float  # the most `Patch.rounding` that the cover allows for

    @property
    def reach(self) -> float:
        return len(self.cover) // 2 * self.finest.step

    def shares(self, widths: Array) -> Iterator[Array]:
        """Each fixed width's share in kernels of these widths."""
        return _lagrange(namespace(widths).log2(widths) * (2 / self.octaves) - 1, len(self.taps))


def _lagrange(x: Array, count: int) -> Iterator[Array]:
    nodes = chebyshev.chebpts1(count)

    def gap(node: float) -> Array:
        return (
            x - node
        ) + 1e-100  # so that a node divides out of the product even where x is on it

    product = functools.reduce(lambda so_far, node: so_far * gap(node), nodes.tolist(), 1.0)
    for node in nodes.tolist():
        yield (
            product
            / gap(node)
            / math.prod(node - other for other in nodes.tolist() if other != node)
        )


def _fixed_octaves(octaves: float, count: int) -> Array:
    return (chebyshev.chebpts1(count) + 1) / 2 * octaves


def _interpolation_error(octaves: float, count: int, distances: Array) -> Array:
    """A falling bound on it, over all the widths."""
    x = chebyshev.chebpts2(4 * count + 1)
    exact, fixed = (
        np.exp(-np.square(distances / np.exp2(logs)[:, None]) / 2)
        for logs in ((x + 1) / 2 * octaves, _fixed_octaves(octaves, count))
    )
    errors = np.abs(np.einsum("kx,kr->xr", list(_lagrange(x, count)), fixed) - exact).max(axis=0)
    return 1.1 * np.maximum.accumulate(errors[::-1])[::-1]


def _widths_needed(octaves: float, d: int, allowed: float) -> int | None:
    distances = np.arange(0, 16, 0.125) * 2**octaves
    for count in range(2, _MOST_WIDTHS + 1):
        across = (
            2 * distances[1] * np.sum(_interpolation_error(octaves, count, distances) ** (1 / d))
        )
        if (across / math.sqrt(math.tau)) ** d <= allowed:
            return count
    return None


@functools.lru_cache(maxsize=64)
def blend(
    channels: SeparableOutputs, octaves: float, rtol: float, depth: int
) -> WidthInterpolation | None:
    """For the plain Gaussian. A weight exp(depth) times smaller than the band's total should still be served."""
    d, factor = len(channels[0][0]), channels[0][0][0]
    if (count := _widths_needed(octaves, d, _SHARE * rtol / 2)) is None:
        return None
    magnified = 1 + 2 / math.pi * math.log(count)  # bounds the sum of the shares' sizes
    typical = _SHARE * rtol / (2 * magnified)
    levels = (each for each in range(FINEST) if design(channels, each, rtol, 0).typical <= typical)
    if (level := next(levels, None)) is None:
        return None
    finest = design(channels, level, rtol, depth)
    fixed = [
        design(channels, level + LEVELS_PER_OCTAVE * log, rtol, depth)
        for log in _fixed_octaves(octaves, count)
    ]
    filters, rounding = [each.filters[factor] for each in fixed], finest.relative / 8
    half = max(len(each.taps) for each in filters) // 2

    # Each part of the error is at most a product over the axes, and so is twice the larger part.
    parts = [
        np.pad(own.cover, half - len(own.cover) // 2)
        * (magnified * (each.relative + rounding)) ** (1 / d)
        for each, own in zip(fixed, filters, strict=True)
    ]
    error = functools.partial(_interpolation_error, octaves, count)
    parts.append(falling_taps(lambda distances: error(distances) ** (1 / d), finest.step, half))
    beyond = math.exp(-(((half - STENCIL) * finest.step / 2**octaves) ** 2) / 2)
    absolute = magnified * max(each.absolute for each in fixed) + (1 + magnified) * beyond
    cover = 2 ** (1 / d) * np.max(parts, axis=0)
    return WidthInterpolation(
        octaves, finest, [each.taps for each in filters], cover, absolute, rounding
    )
