"""The terms of a block of pairs: one sample in each row, one point in each lane.

`c` holds the constants that `pairs.constants` lists. `panel` holds a group's points, one coordinate
after another.
"""

from fastkde._backends.cpu.compiler import inline
from fastkde._backends.cpu.lanes import (
    Value,
    column,
    fma,
    full,
    load,
    maximum,
    minimum,
    power_of_two,
    sqrt,
    store,
    where,
)
from fastkde._backends.protocol import AXES_PER_RUN, SMALLEST_FACTOR

HEADROOM = 24.0  # how far, in powers of two, a term may rise above its point's offset


@inline
def exp2(c: Value, t: Value) -> Value:
    """2^t, and 0 below the normal range. Exact at integers."""
    t = maximum(t, c.least_exponent)
    rounded = t + c.rounder  # leaves t, rounded and biased, in the low bits
    fraction = t - (rounded - c.rounder)
    value = fma(fraction, c.exp2[-1], c.exp2[-2])
    for i in range(len(c.exp2) - 3, -1, -1):
        value = fma(value, fraction, c.exp2[i])
    return value * power_of_two(rounded)


@inline
def difference(c: Value, samples: Value, panel: Value, first: int, d: int, axis: int) -> Value:
    stride = 2 * d if c.split else d
    u = column(c.block, samples, first * stride + axis, stride) - load(
        c.row, panel, axis * c.width, 0
    )
    if c.split:
        axis += d
        u += column(c.block, samples, first * stride + axis, stride) - load(
            c.row, panel, axis * c.width, 0
        )
    return u


@inline
def _offset(
    c: Value, samples: Value, matrix: Value, panel: Value, first: int, d: int, axis: int
) -> Value:
    """One coordinate of u."""
    if c.mixing:
        u = full(c.block, 0.0)
        for other in range(d):
            u = fma(difference(c, samples, panel, first, d, other), matrix[axis, other], u)
        return u
    u = difference(c, samples, panel, first, d, axis)
    return u * matrix[axis, axis] if c.raw else u


@inline
def _polynomial(c: Value, polynomials: Value, row: int, v: Value) -> Value:
    bounded = minimum(
        v, 1.0 if c.compact else 1e4
    )  # further out it could overflow, and the envelope is nil
    value = full(c.block, polynomials[row, polynomials.shape[1] - 1])
    for i in range(polynomials.shape[1] - 2, -1, -1):
        value = fma(value, bounded, polynomials[row, i])
    return value


@inline
def _factor(c: Value, polynomials: Value, v: Value) -> Value:
    """The profile without its exponential."""
    factor = _polynomial(c, polynomials, 0, v) if c.modulated else full(c.block, 1.0)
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
    """See `fastkde.derivatives`."""
    if c.raw:
        u = where(
            abs(u) < 1e15, u, 0.0
        )  # the envelope is 0 out there, and must not meet an infinity
    if not c.product:
        _fill_slot(c, slots, 1 + axis, u)
        return
    v = u * u if c.squared else abs(u)
    odd = u if c.squared else u / maximum(v, 1e-300)
    for j in range(c.polynomial_slots):
        value = _polynomial(c, polynomials, j, v)
        _fill_slot(c, slots, 1 + axis * c.polynomial_slots + j, value * odd if j % 2 else value)


@inline
def block_terms(c: Value, sources: Value, panel: Value, slots: Value, first: int) -> Value:
    """(v, factor) for the rows from `first` on. An unweighted term is factor, times 2^-v unless compact."""
    samples, _, narrowing, matrix, polynomials, _ = sources
    d = c.d or len(matrix)
    distance, factor = full(c.block, 0.0), full(c.block, 1.0)
    for start in range(0, d, AXES_PER_RUN):
        run = full(c.block, -0.0)
        for axis in range(start, min(start + AXES_PER_RUN, d)):
            if c.expanded:
                run = fma(
                    column(c.block, samples, first * d + axis, d),
                    load(c.row, panel, axis * c.width, 0),
                    run,
                )
                continue
            u = _offset(c, samples, matrix, panel, first, d, axis)
            if c.adaptive:
                u *= column(c.block, narrowing, first, 1)
            if c.slotted:
                _fill_axis_slots(c, polynomials, slots, axis, u)
            if c.product:
                v = u * u if c.squared else abs(u)
                factor *= _factor(c, polynomials, v)
                run = maximum(v, run) if c.compact else run + v
            else:
                run = fma(u, u, run)
        if start == 0:  # noqa: SIM108 - two conditions in one expression read worse
            distance = run
        else:
            distance = maximum(distance, run) if c.compact and c.product else distance + run
    if c.product and c.modulated:
        factor = where(
            abs(factor) < 1e250, factor, 0.0
        )  # only a far pair's polynomials can overflow
    if c.floored:
        factor = where(distance < 1.0, maximum(factor, SMALLEST_FACTOR), 0.0)
    if not c.product:
        distance = distance if c.squared else sqrt(distance)
        factor = _factor(c, polynomials, distance)
        if c.polynomial_slots:
            for j in range(c.polynomial_slots):
                value = _polynomial(c, polynomials, j, distance)
                _fill_slot(
                    c,
                    slots,
                    1 + d + j,
                    value / maximum(distance, 1e-300) if j and not c.squared else value,
                )
    return distance, factor
