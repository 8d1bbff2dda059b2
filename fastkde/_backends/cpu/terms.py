"""The terms of a block of pairs: one sample in each row, one point in each lane.

`panel` holds a group of points, one coordinate after another. An unweighted term is a `factor`,
times 2^-v unless the kernel is compact. `fastkde._model.kernel_derivatives` describes the slots.
"""

import functools
from typing import Any

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, inline
from fastkde._backends.cpu.lanes import (
    column,
    fma,
    fraction_bits,
    full,
    load,
    maximum,
    minimum,
    power_of_two,
    sqrt,
    store,
    where,
)
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.exponential import exp2_polynomial
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._margins.backends import (
    AXES_PER_RUN,
    FARTHEST_POLYNOMIAL,
    FARTHEST_POWER,
    HEADROOM,
    LARGEST_FACTOR,
    SMALLEST_DIVISOR,
    SMALLEST_FACTOR,
    UNPRUNED_HEADROOM,
)

# Adding this times 2^k, for a mantissa of k bits, rounds a small number of either sign to a whole.
_ROUNDER = 1.5


@functools.cache
def term_constants(loop: PairLoopSpec, *, width: int, rows: int, d: int, pruned: bool) -> Constants:
    """For blocks of `rows` by `width`. With a `d` of 0, the loop finds it when it runs."""
    real = numba.from_dtype(loop.dtype)
    info = np.finfo(loop.dtype)
    return Constants(
        row=Lanes(real, width),
        block=Lanes(real, width, rows),
        width=width,
        rows=rows,
        d=d,
        pruned=pruned,
        slotted=needs_slots(loop),
        no_offset=-float(info.max),
        may_settle=loop.positive and not (loop.expanded or loop.value_columns),
        settled_offset=-HEADROOM if pruned else -UNPRUNED_HEADROOM,
        **exp2_constants(loop.dtype, loop.exp_error),
        **loop.switches,
    )


def exp2_constants(dtype: np.dtype[Any], error: float) -> dict[str, Any]:
    """Those that `exp2` reads."""
    info = np.finfo(dtype)
    bits = fraction_bits(dtype)
    return {
        "exp2": exp2_polynomial(error, bits),
        "rounder": _ROUNDER * 2.0 ** (info.nmant - bits) + info.maxexp - 1,  # adds the bias too
        "least_exponent": 1.0 - info.maxexp,
    }


def needs_slots(loop: PairLoopSpec) -> bool:
    """A Gaussian's gradient needs only a difference, which is quicker to find again than store."""
    if loop.expansion is None:
        return False
    is_linear = loop.expansion.constant and max(loop.derivatives) == 1
    return not is_linear or loop.subtracts_first or loop.adaptive


@inline
def exp2(c: Value, t: Value) -> Value:
    """2^t, and 0 below the normal range. Exact at integers."""
    mantissa, power = exp2_factors(c, t)
    return mantissa * power


@inline
def exp2_factors(c: Value, t: Value) -> tuple[Value, Value]:
    """Two numbers whose product is `exp2`, for a caller that can fuse it with an addition."""
    t = maximum(t, c.least_exponent)
    rounded = t + c.rounder  # leaves t, rounded and biased, in the low bits
    fraction = t - (rounded - c.rounder)
    value = fma(fraction, c.exp2[-1], c.exp2[-2])
    for i in range(len(c.exp2) - 3, -1, -1):
        value = fma(value, fraction, c.exp2[i])
    return value, power_of_two(rounded)


@inline
def difference(c: Value, coordinates: Value, panel: Value, first: int, d: int, axis: int) -> Value:
    """Sample less point along one axis, for the samples from `first` on."""
    stride = 2 * d if c.has_residual else d
    sample = column(c.block, coordinates, first * stride + axis, stride)
    result = sample - load(c.row, panel, axis * c.width, 0)
    if c.has_residual:
        residual = column(c.block, coordinates, first * stride + d + axis, stride)
        result += residual - load(c.row, panel, (d + axis) * c.width, 0)
    return result


@inline
def _whitened(c: Value, samples: Value, panel: Value, first: int, d: int, axis: int) -> Value:
    """One coordinate of u, the difference in units of each sample's own bandwidth."""
    if c.full_matrix:
        u = full(c.block, 0.0)
        for other in range(d):
            along_other = difference(c, samples.coordinates, panel, first, d, other)
            u = fma(along_other, samples.matrix[axis, other], u)
    else:
        u = difference(c, samples.coordinates, panel, first, d, axis)
        if c.subtracts_first:
            u *= samples.matrix[axis, 0]
    if c.adaptive:
        u *= column(c.block, samples.inverse_scales, first, 1)
    return u


@inline
def _polynomial(c: Value, polynomials: Value, row: int, v: Value) -> Value:
    bounded = minimum(v, 1.0 if c.compact else FARTHEST_POLYNOMIAL)
    degree = polynomials.shape[1] - 1
    value = full(c.block, polynomials[row, degree])
    for i in range(degree - 1, -1, -1):
        value = fma(value, bounded, polynomials[row, i])
    return value


@inline
def _factor(c: Value, samples: Value, v: Value) -> Value:
    """The profile without its exponential."""
    factor = _polynomial(c, samples.polynomials, 0, v) if c.modulated else full(c.block, 1.0)
    if c.compact:
        inside = maximum(1.0 - v, 0.0)
        if c.power == 0:
            factor = where(inside > 0.0, factor, 0.0)
        for _ in range(c.power):
            factor *= inside
        if c.rooted:
            factor *= sqrt(inside)
    return factor


@inline
def _fill_slot(c: Value, slots: Value, slot: int, value: Value) -> None:
    store(slots, slot * c.rows * c.width, c.width, value)


@inline
def read_slot(c: Value, slots: Value, slot: int) -> Value:
    return load(c.block, slots, slot * c.rows * c.width, c.width)


@inline
def _fill_axis_slots(c: Value, polynomials: Value, slots: Value, axis: int, u: Value) -> None:
    if c.subtracts_first:  # the other loops' coordinates are cut off beforehand
        u = where(abs(u) < FARTHEST_POWER, u, 0.0)
    if not c.product:
        _fill_slot(c, slots, 1 + axis, u)
        return
    v = u * u if c.squared else abs(u)
    odd_part = u if c.squared else u / maximum(v, SMALLEST_DIVISOR)
    for j in range(c.polynomial_slots):
        value = _polynomial(c, polynomials, j, v)
        if j % 2 == 1:
            value *= odd_part
        _fill_slot(c, slots, 1 + axis * c.polynomial_slots + j, value)


@inline
def _fill_radial_slots(c: Value, polynomials: Value, slots: Value, d: int, v: Value) -> None:
    for j in range(c.polynomial_slots):
        value = _polynomial(c, polynomials, j, v)
        if j > 0 and not c.squared:
            value /= maximum(v, SMALLEST_DIVISOR)  # which turns u into its direction
        _fill_slot(c, slots, 1 + d + j, value)


@inline
def block_terms(c: Value, samples: Value, panel: Value, slots: Value, first: int) -> Value:
    """(v, factor) for the samples from `first` on. With derivatives, it fills the slots too.

    A product kernel's v is the sum of the axes' own or, if it is compact, the largest of them.
    """
    d = c.d or len(samples.matrix)
    v = full(c.block, 0.0)
    factor = full(c.block, 1.0)
    for start in range(0, d, AXES_PER_RUN):
        run = full(c.block, -0.0)  # LLVM drops an addition of -0, but not one of 0
        for axis in range(start, min(start + AXES_PER_RUN, d)):
            if c.expanded:
                sample = column(c.block, samples.coordinates, first * d + axis, d)
                run = fma(sample, load(c.row, panel, axis * c.width, 0), run)
                continue
            u = _whitened(c, samples, panel, first, d, axis)
            if c.slotted:
                _fill_axis_slots(c, samples.polynomials, slots, axis, u)
            if c.product:
                along = u * u if c.squared else abs(u)
                factor *= _factor(c, samples, along)
                run = maximum(along, run) if c.compact else run + along
            else:
                run = fma(u, u, run)
        if start == 0:
            v = run
        elif c.compact and c.product:
            v = maximum(v, run)
        else:
            v += run

    if c.product:
        if c.modulated:
            factor = where(abs(factor) < LARGEST_FACTOR, factor, 0.0)
        if c.floored:
            factor = where(v < 1.0, maximum(factor, SMALLEST_FACTOR), 0.0)
    else:
        if not c.squared:
            v = sqrt(v)
        factor = _factor(c, samples, v)
        if c.polynomial_slots:
            _fill_radial_slots(c, samples.polynomials, slots, d, v)
    return v, factor
