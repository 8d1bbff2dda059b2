"""All the filters that a job needs at one cell size, and the bound on the error that they leave."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastkde._backends.splines import STENCIL
from fastkde._margins.lattice import LONGEST_FILTER_RADIUS, PHASES
from fastkde._methods.lattice.envelopes import lower_envelope, mirrored, upper_envelope_side
from fastkde._methods.lattice.filters import ErrorTable, cell_size_at, error_table, filter_taps
from fastkde._methods.lattice.separable import (
    AxisFunction,
    Output,
    SeparableOutputs,
    by_first_function,
    derivative_order,
    dimension_of,
)
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property


class Filter(NamedTuple):
    """Three sets of taps for one function of one axis."""

    taps: Array
    upper_envelope: Array  # above its size and, times its error ratio, above its error
    lower_envelope: Array  # under its size


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterBank:
    """An output's error at a point is at most, apart from rounding,

    relative_error * (the lattice filtered by its upper envelopes) + absolute_error * total weight.
    """

    outputs: SeparableOutputs
    stencil: int
    level: float
    cell_size: float  # in bandwidths
    half: int  # the taps on either side of the middle one
    filters: dict[AxisFunction, Filter]
    relative_error: float
    absolute_error: float
    falloff: Array  # the most that a unit weight adds, at each whole number of cells from it

    @property
    def filter_radius(self) -> float:
        """In bandwidths."""
        return self.half * self.cell_size

    @cached_property
    def passes(self) -> int:
        """How often a lattice is filtered for the values. Products share their first passes."""
        shared = len(self.outputs) - len(by_first_function(self.outputs))
        if_apart = sum(
            len({product[: axis + 1] for product in output})
            for output in self.outputs
            for axis in range(dimension_of(self.outputs))
        )
        return if_apart - shared

    @cached_property
    def representatives(self) -> list[Output | None]:
        """For each derivative, the one whose size stands for all of its order. None for values.

        That is the first, which is taken along a single axis.
        """
        orders = [sum(map(derivative_order, output[0])) for output in self.outputs]
        return [self.outputs[orders.index(order)] if order else None for order in orders]

    @cached_property
    def typical_error(self) -> float:
        """The bound relative to the terms' size, where the samples are dense and even."""
        ratios = []
        for output, representative in zip(self.outputs, self.representatives, strict=True):
            envelope = _measured(output, self.filters, lambda each: each.upper_envelope.sum())
            size = max(self._size_on_even_samples(representative), tuning.LEAST_ENVELOPE_SUM)
            ratios.append(envelope / size)
        return self.relative_error * max(ratios)

    def _size_on_even_samples(self, representative: Output | None) -> float:
        """With a unit weight in each cell."""
        if representative is None:
            return (math.tau / self.cell_size**2) ** (dimension_of(self.outputs) / 2)
        return _measured(representative, self.filters, lambda each: each.lower_envelope.sum())


@functools.lru_cache(maxsize=tuning.BANKS_KEPT)
def filter_bank(
    outputs: SeparableOutputs, level: float, rtol: float, depth: int, stencil: int = STENCIL
) -> FilterBank:
    """The filters, long enough to serve a sample that has exp(-depth) of the total weight.

    On each axis, a function g has a tabulated error E and an error ratio A. Its upper envelope V is
    above both |g| and E / A. Multiplying out, the error of a product of such functions is at most

        (prod (1 + A) - 1) * prod V.

    That is again a product, so that its sum over the samples is one more filter of the lattice.
    """
    cell_size = cell_size_at(level)
    d = dimension_of(outputs)
    products = [product for output in outputs for product in output]
    tables = {
        function: error_table(function, level, stencil) for each in products for function in each
    }
    ratios = {
        function: tuning.ERROR_RATIO_SLACK * table.error[0] / table.size[0]
        for function, table in tables.items()
    }
    relative_error = max(
        math.expm1(sum(math.log1p(ratios[function]) for function in product))
        for product in products
    )

    highest_degree = max(tables, key=len)
    half = _taps_needed(tables[highest_degree], cell_size, d, rtol, depth)
    filters = {}
    dropped = 0.0  # the most that the taps beyond `half` would add along one axis
    for function, table in tables.items():
        longer_taps = filter_taps(function, cell_size, half + stencil, stencil)
        side = upper_envelope_side(np.maximum(table.size, table.error / ratios[function]), stencil)
        largest_dropped = np.abs(longer_taps[-stencil:]).max()
        dropped = max(dropped, largest_dropped + relative_error * side[half + 1])
        filters[function] = Filter(
            taps=longer_taps[stencil:-stencil],
            upper_envelope=mirrored(side, half),
            lower_envelope=lower_envelope(function, cell_size, half, stencil),
        )

    other_axes = _most_from_other_axes(outputs, filters)
    sizes_by_cell = np.max([table.size[::PHASES] for table in tables.values()], axis=0)
    return FilterBank(
        outputs=outputs,
        stencil=stencil,
        level=level,
        cell_size=cell_size,
        half=half,
        filters=filters,
        relative_error=relative_error,
        absolute_error=d * other_axes * dropped,
        falloff=other_axes * sizes_by_cell,
    )


@functools.lru_cache(maxsize=tuning.BANKS_KEPT)
def coarsest_level(outputs: SeparableOutputs, rtol: float, stencil: int = STENCIL) -> int | None:
    """That of the largest cells with which ordinary points are certified. None if none will do."""
    levels_per_halving = tuning.LEVELS_PER_OCTAVE / stencil  # of the error
    level = max(math.floor(levels_per_halving * math.log2(tuning.COARSEST_RTOL[stencil] / rtol)), 0)
    while level <= tuning.FINEST_LEVEL:
        typical_error = filter_bank(outputs, level, rtol, 0, stencil).typical_error
        excess = typical_error / (tuning.TYPICAL_BOUND_SHARE[stencil] * rtol)
        if excess <= 1:
            return level
        stride = math.floor(math.log(excess, tuning.HOPED_GAIN_PER_LEVEL[stencil]))
        level += min(max(stride, 1), tuning.LONGEST_LEVEL_STRIDE)
    return None


def _taps_needed(table: ErrorTable, cell_size: float, d: int, rtol: float, depth: int) -> int:
    """On one side: enough that what is dropped is lost beside the farthest certifiable term."""
    certifiable = 2 * d * table.error <= rtol * table.size
    farthest = cell_size / PHASES * np.count_nonzero(certifiable)
    exponent = -depth - tuning.DROPPED_TAPS_DEPTH - farthest**2 / 2
    negligible = table.size[0] * rtol * math.exp(exponent)
    cells = math.ceil(np.count_nonzero(table.size >= negligible) / PHASES) + 1
    return min(cells, math.ceil(LONGEST_FILTER_RADIUS / cell_size))


def _most_from_other_axes(outputs: SeparableOutputs, filters: dict[AxisFunction, Filter]) -> float:
    """The most by which the other axes can multiply any one axis's function."""

    def peak(each: Filter) -> float:
        return each.upper_envelope.max()

    highest_output = max(_measured(output, filters, peak) for output in outputs)
    return highest_output / min(map(peak, filters.values()))


def _measured(
    output: Output, filters: dict[AxisFunction, Filter], measure: Callable[[Filter], float]
) -> float:
    """The output, with a measure of each function's filter in place of the function."""
    return sum(math.prod(measure(filters[function]) for function in product) for product in output)
