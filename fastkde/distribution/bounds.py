"""Reads the `bounds` and `periodic` arguments."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastkde import inputs, labels, reals
from fastkde.arrays import Array, namespace
from fastkde.distribution.domain import Domain
from fastkde.rows import exact_sum


def as_domain(bounds: Any, periodic: Any, samples: inputs.Table) -> Domain | None:
    """Also checks that the samples lie within the hard bounds."""
    if bounds is None and isinstance(periodic, tuple) and not periodic:
        return None
    d = samples.rows.d
    wrapping = inputs.as_axes(periodic, samples, "periodic")
    pairs = [_as_pair(pair, axis) for axis, pair in enumerate(_for_each_axis(bounds, samples))]
    low, high = np.array([ends for ends, _ in pairs]).T
    residuals = np.array([residual for _, residual in pairs]).T
    domain = _for_rounded_samples(Domain(low, high, np.isin(np.arange(d), wrapping), residuals), samples)
    for axis in wrapping:
        if not domain.closed[axis]:
            raise ValueError(f"periodic: axis {axis} needs finite bounds (low, high), which set its period.")
    outside = domain.outside(samples.rows)
    if outside.any():
        row, axis = namespace(outside).argwhere(outside.T)[0].tolist()
        distance = -min(float(gap[0]) for gap in domain.clearances(samples.rows[row : row + 1], axis))
        raise ValueError(
            f"data: row {row}, column {inputs.column_label(axis, samples.names)} is {samples.rows.rounded[row, axis]}, "
            f"{distance:.3g} outside the bounds [{low[axis]}, {high[axis]}]. Widen the bounds or drop such rows."
        )
    return domain.of_axes(list(range(d)))


def _for_each_axis(bounds: Any, samples: inputs.Table) -> list[Any]:
    d = samples.rows.d
    if bounds is None:
        return [None] * d
    bounds = labels.per_axis(bounds, samples.names, "bounds")
    if isinstance(bounds, str) or not hasattr(bounds, "__len__"):
        raise TypeError(f"bounds: expected None or (low, high) for each axis, got {type(bounds).__name__}.")
    if d == 1 and len(bounds) == 2:
        return [bounds]
    if len(bounds) != d:
        raise ValueError(f"bounds: expected None or (low, high) for each of the {d} axes; got {len(bounds)} entries.")
    return list(bounds)


def _as_pair(pair: Any, axis: int) -> tuple[Array, Array]:
    """The two ends as float64, and what each has beyond that."""
    if pair is None:
        pair = None, None
    unfit = ValueError(f"bounds: axis {axis} needs None or (low, high), with None for an open end; got {pair!r}.")
    if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise unfit
    ends = np.array([-math.inf, math.inf])
    residuals = np.zeros(2)
    for side, end in enumerate(pair):
        if end is None:
            continue
        if not (isinstance(end, Real) or getattr(end, "ndim", None) == 0):
            raise unfit
        number = reals.exact(end, "bounds")
        ends[side] = number.high.item()
        if number.low is not None and math.isfinite(ends[side]):
            ends[side], residuals[side] = exact_sum(ends[side], number.low.item())
    if not (ends[1] - ends[0]) + (residuals[1] - residuals[0]) > 0:
        raise ValueError(f"bounds: axis {axis} needs low < high; got ({ends[0]}, {ends[1]}).")
    return ends, residuals


def _for_rounded_samples(domain: Domain, samples: inputs.Table) -> Domain:
    """A sample that was clipped to a hard bound has been rounded to its dtype, perhaps outwards."""
    if samples.dtype == np.float32:
        low = np.where(domain.periodic, domain.low, np.minimum(domain.low, np.float32(domain.low)))
        high = np.where(domain.periodic, domain.high, np.maximum(domain.high, np.float32(domain.high)))
        domain = replace(domain, low=low, high=high)
    if samples.rows.low is None and domain.residuals.any():
        on_bound = samples.rows.extremes == [domain.low, domain.high]
        inwards = domain.residuals * [[1], [-1]] > 0
        domain = replace(domain, residuals=np.where(on_bound & inwards & domain.hard, 0.0, domain.residuals))
    return domain
