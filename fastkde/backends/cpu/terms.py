"""The terms of a block of pairs: one sample in each row, one point in each lane.

`c` holds the constants that `pairs.constants` lists. `panel` holds a group's points, one coordinate
after another.
"""

from fastkde.backends.cpu.compiler import inline
from fastkde.backends.cpu.lanes import (
    Value,
    column,
    fma,
    full,
    load,
    maximum,
    minimum,
    power_of_two,
    sqrt,
    where,
)
from fastkde.backends.protocol import AXES_PER_RUN, SMALLEST_FACTOR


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
def _difference(c: Value, samples: Value, panel: Value, first: int, d: int, axis: int) -> Value:
    stride = 2 * d if c.split else d
    u = column(c.block, samples, first * stride + axis, stride) - load(c.row, panel, axis * c.width, 0)
    if c.split:
        axis += d
        u += column(c.block, samples, first * stride + axis, stride) - load(c.row, panel, axis * c.width, 0)
    return u


@inline
def _offset(c: Value, samples: Value, matrix: Value, panel: Value, first: int, d: int, axis: int) -> Value:
    """One coordinate of u."""
    if c.mixing:
        u = full(c.block, 0.0)
        for other in range(d):
            u = fma(_difference(c, samples, panel, first, d, other), matrix[axis, other], u)
        return u
    u = _difference(c, samples, panel, first, d, axis)
    return u * matrix[axis, axis] if c.raw else u


@inline
def _factor(c: Value, polynomial: Value, v: Value) -> Value:
    """The profile without its exponential. Where `c.power` is 0 the support is left to the caller."""
    factor = full(c.block, 1.0)
    if c.modulated:
        bounded = minimum(v, 1.0 if c.compact else 1e9)
        factor = full(c.block, polynomial[len(polynomial) - 1])
        for i in range(len(polynomial) - 2, -1, -1):
            factor = fma(factor, bounded, polynomial[i])
    if c.compact:
        inside = maximum(1.0 - v, 0.0)
        if c.power == 0:
            factor = where(inside > 0.0, factor, 0.0)
        for _ in range(c.power):
            factor *= inside
    return factor


@inline
def block_terms(c: Value, sources: Value, panel: Value, first: int) -> Value:
    """(decay, factor) for the rows from `first` on: an unweighted term is factor * 2^-decay."""
    samples, _, narrowing, matrix, polynomial = sources
    d = c.d or len(matrix)
    distance, factor = full(c.block, 0.0), full(c.block, 1.0)
    for start in range(0, d, AXES_PER_RUN):
        run = full(c.block, -0.0)
        for axis in range(start, min(start + AXES_PER_RUN, d)):
            if c.expanded:
                run = fma(column(c.block, samples, first * d + axis, d), load(c.row, panel, axis * c.width, 0), run)
                continue
            u = _offset(c, samples, matrix, panel, first, d, axis)
            if c.adaptive:
                u *= column(c.block, narrowing, first, 1)
            if c.product:
                v = u * u if c.squared else abs(u)
                factor *= _factor(c, polynomial, v)
                run = maximum(run, v) if c.compact else run + v
            else:
                run = fma(u, u, run)
        if start == 0:
            distance = run
        else:
            distance = maximum(distance, run) if c.compact and c.product else distance + run
    if not c.product:
        distance = distance if c.squared else sqrt(distance)
        factor = _factor(c, polynomial, distance)
    elif c.compact and not c.signed:
        factor = where(distance < 1.0, maximum(factor, SMALLEST_FACTOR), 0.0)
    return distance, factor
