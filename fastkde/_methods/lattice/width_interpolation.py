"""A Gaussian of any width within a range, as a weighted sum of Gaussians of a few fixed widths.

Widths run from 1 to 2^octaves. The interpolation is in their logarithm, at Chebyshev's points.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import chebyshev

from fastkde._backends.lattice_loops import tap_table
from fastkde._backends.splines import STENCIL
from fastkde._margins.lattice import BETWEEN_WIDTHS, TABULATED_WIDTHS_PER_FIXED
from fastkde._methods.lattice.envelopes import running_maximum_from_end, upper_envelope
from fastkde._methods.lattice.filter_bank import FilterBank, filter_bank
from fastkde._methods.lattice.separable import GAUSSIAN, SeparableOutputs, plain_gaussian
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property

_NUDGE = 1e-100  # lets a node divide out of a product even for a width that is on it


@dataclass(frozen=True, eq=False, kw_only=True)
class WidthInterpolation:
    """The error at a point is at most

    (the lattice filtered by the error envelope) + absolute_error * total weight.
    """

    octaves: float
    narrowest: FilterBank  # for a width of 1, which sets the cell size
    taps: list[Array]  # for each fixed width
    error_envelope: Array
    absolute_error: float
    rounding: float  # the most `Patch.rounding` that the envelope allows for

    @property
    def filter_radius(self) -> float:
        return len(self.error_envelope) // 2 * self.narrowest.cell_size

    @cached_property
    def tap_table(self) -> Array:
        return tap_table(self.taps)

    @cached_property
    def basis(self) -> Array:
        return _lagrange_table(len(self.taps), self.octaves)


class Shares(NamedTuple):
    """How some kernels' weights are shared among the fixed widths. Some shares are negative.

    They are Lagrange's polynomials: with x the logarithm of a kernel's width, and x_k those of the
    fixed widths, the j-th is

        prod_k (x - x_k) / (x - x_j) / prod_(k != j) (x_j - x_k).
    """

    basis: Array  # `WidthInterpolation.basis`, in the memory that the kernels are in
    places: Array  # each kernel's x
    products: Array  # of all its gaps x - x_k

    @classmethod
    def empty(cls, basis: Array, count: int) -> Self:
        xp = namespace(basis)
        return cls(basis, places=xp.empty(count), products=xp.empty(count))

    def place(self, kernels: slice, widths: Array) -> None:
        namespace(widths).log2(widths, out=self.places[kernels])
        self._gaps(slice(None), kernels).prod(axis=0, out=self.products[kernels])

    def of(self, widths: slice, kernels: slice) -> Array:
        """A row for each of a run of the fixed widths."""
        divisors = self._gaps(widths, kernels)
        divisors *= self.basis[1, widths, None]
        return namespace(divisors).divide(self.products[kernels], divisors, out=divisors)

    def _gaps(self, widths: slice, kernels: slice) -> Array:
        gaps = self.places[kernels] - self.basis[0, widths, None]
        gaps += _NUDGE
        return gaps


@functools.lru_cache(maxsize=tuning.INTERPOLATIONS_KEPT)
def width_interpolation(
    d: int, octaves: float, rtol: float, depth: int
) -> WidthInterpolation | None:
    """One that serves a sample with exp(-depth) of the total weight. None if rtol is too tight.

    The error has two parts, the lattices' own and the interpolation's. Each is at most a product
    over the axes, and so is twice the larger, which makes one envelope of the two.
    """
    outputs = (plain_gaussian(d),)
    allowed = tuning.INTERPOLATION_SHARE * rtol / 2  # for each part
    count = _widths_needed(octaves, d, allowed)
    if count is None:
        return None
    lebesgue = 1 + 2 / math.pi * math.log(count)  # bounds the sum of the shares' magnitudes
    level = _level_needed(outputs, rtol, allowed / lebesgue)
    if level is None:
        return None

    # All the widths share their cells, which to a wider kernel are finer.
    narrowest = filter_bank(outputs, level, rtol, depth)
    banks = [
        filter_bank(outputs, level + tuning.LEVELS_PER_OCTAVE * log_width, rtol, depth)
        for log_width in _log_widths(chebyshev.chebpts1(count), octaves)
    ]
    half = max(bank.half for bank in banks)
    rounding = narrowest.relative_error * tuning.ROUNDING_ALLOWANCE

    def lattice_error(bank: FilterBank) -> Array:
        envelope = np.pad(bank.filters[GAUSSIAN].upper_envelope, half - bank.half)
        return envelope * (lebesgue * (bank.relative_error + rounding)) ** (1 / d)

    def interpolation_error(distances: Array) -> Array:
        return _interpolation_error(octaves, count, distances) ** (1 / d)

    envelopes = [lattice_error(bank) for bank in banks]
    envelopes.append(upper_envelope(interpolation_error, narrowest.cell_size, half))

    # Past the envelope's end, the exact term and the interpolated one each count in full.
    end_in_widest = (half - STENCIL) * narrowest.cell_size / 2**octaves
    past_the_end = (1 + lebesgue) * math.exp(-(end_in_widest**2) / 2)
    return WidthInterpolation(
        octaves=octaves,
        narrowest=narrowest,
        taps=[bank.filters[GAUSSIAN].taps for bank in banks],
        error_envelope=2 ** (1 / d) * np.max(envelopes, axis=0),
        absolute_error=lebesgue * max(bank.absolute_error for bank in banks) + past_the_end,
        rounding=rounding,
    )


def _widths_needed(octaves: float, d: int, allowed: float) -> int | None:
    """The fewest with which the bound's integral is within this share of the narrowest kernel's."""
    distances = np.arange(0, tuning.ERROR_INTEGRAL_RADIUS, tuning.ERROR_INTEGRAL_STEP) * 2**octaves
    spacing = distances[1]
    for count in range(2, tuning.MOST_FIXED_WIDTHS + 1):
        along_an_axis = _interpolation_error(octaves, count, distances) ** (1 / d)
        integral = 2 * spacing * np.sum(along_an_axis)
        if (integral / math.sqrt(math.tau)) ** d <= allowed:
            return count
    return None


def _level_needed(outputs: SeparableOutputs, rtol: float, allowed: float) -> int | None:
    for level in range(tuning.FINEST_LEVEL):
        if filter_bank(outputs, level, rtol, 0).typical_error <= allowed:
            return level
    return None


def _interpolation_error(octaves: float, count: int, distances: Array) -> Array:
    """A bound over all the widths, which falls with the distance."""

    def gaussians(widths: Array) -> Array:
        return np.exp(-np.square(distances / widths[:, None]) / 2)

    table = _lagrange_table(count, octaves)
    x = chebyshev.chebpts2(TABULATED_WIDTHS_PER_FIXED * count + 1)
    tabulated = np.exp2(_log_widths(x, octaves))
    everything = slice(None)
    shares = Shares.empty(table, len(tabulated))
    shares.place(everything, tabulated)
    fixed = gaussians(np.exp2(table[0]))
    interpolated = np.einsum("kx,kr->xr", shares.of(everything, everything), fixed)
    errors = np.abs(interpolated - gaussians(tabulated)).max(axis=0)
    return BETWEEN_WIDTHS * running_maximum_from_end(errors)


def _log_widths(x: Array, octaves: float) -> Array:
    """To base 2, for x from -1 to 1."""
    return (x + 1) / 2 * octaves


def _lagrange_table(count: int, octaves: float) -> Array:
    """Two rows: the fixed widths' logarithms, and the product of each one's gaps from the rest."""
    nodes = _log_widths(chebyshev.chebpts1(count), octaves).tolist()
    products = [math.prod(node - other for other in nodes if other != node) for node in nodes]
    return np.array([nodes, products])
