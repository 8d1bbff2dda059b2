"""Reads the `bounds` and `periodic` arguments."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastkde._inputs import labels, parsing, reals
from fastkde._model.coordinates import exact_sum
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array, namespace


def as_domain(bounds: Any, periodic: Any, samples: parsing.ParsedArray) -> Domain | None:
    """Also checks that the samples lie within the hard bounds."""
    if bounds is None and isinstance(periodic, tuple) and not periodic:
        return None
    d = samples.coordinates.d
    wrapping = parsing.as_axes(periodic, samples, "periodic")
    pairs = [_as_pair(pair, axis) for axis, pair in enumerate(_for_each_axis(bounds, samples))]
    low, high = np.array([ends for ends, _ in pairs]).T
    residuals = np.array([residual for _, residual in pairs]).T
    domain = _for_rounded_samples(
        Domain(low, high, np.isin(np.arange(d), wrapping), residuals), samples
    )
    for axis in wrapping:
        if not domain.closed[axis]:
            raise ValueError(
                f"periodic: axis {axis} needs finite bounds (low, high), which set its period."
            )
    outside = domain.outside(samples.coordinates)
    if outside.any():
        row, axis = namespace(outside).argwhere(outside.T)[0].tolist()
        distance = -min(
            float(gap[0]) for gap in domain.clearances(samples.coordinates[row : row + 1], axis)
        )
        raise ValueError(
            f"data: row {row}, column {parsing.column_label(axis, samples.names)} is {samples.coordinates.rounded[row, axis]}, "
            f"{distance:.3g} outside the bounds [{low[axis]}, {high[axis]}]. Widen the bounds or drop such rows."
        )
    return domain.of_axes(list(range(d)))


def _for_each_axis(bounds: Any, samples: parsing.ParsedArray) -> list[Any]:
    d = samples.coordinates.d
    if bounds is None:
        return [None] * d
    bounds = labels.per_axis(bounds, samples.names, "bounds")
    if isinstance(bounds, str) or not hasattr(bounds, "__len__"):
        raise TypeError(
            f"bounds: expected None or (low, high) for each axis, got {type(bounds).__name__}."
        )
    if d == 1 and len(bounds) == 2:
        return [bounds]
    if len(bounds) != d:
        raise ValueError(
            f"bounds: expected None or (low, high) for each of the {d} axes; got {len(bounds)} entries."
        )
    return list(bounds)


def _as_pair(pair: Any, axis: int) -> tuple[Array, Array]:
    """The two ends as float64, and what each has beyond that."""
    if pair is None:
        pair = None, None
    unfit = ValueError(
        f"bounds: axis {axis} needs None or (low, high), with None for an open end; got {pair!r}."
    )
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


def _for_rounded_samples(domain: Domain, samples: parsing.ParsedArray) -> Domain:
    """A sample that was clipped to a hard bound has been rounded to its dtype, perhaps outwards."""
    if samples.dtype == np.float32:
        low = np.where(
            domain.periodic, domain.lower, np.minimum(domain.lower, np.float32(domain.lower))
        )
        high = np.where(
            domain.periodic, domain.upper, np.maximum(domain.upper, np.float32(domain.upper))
        )
        domain = replace(domain, lower=low, upper=high)
    if samples.coordinates.residual is None and domain.residuals.any():
        on_bound = samples.coordinates.extremes == [domain.lower, domain.upper]
        inwards = domain.residuals * [[1], [-1]] > 0
        domain = replace(
            domain, residuals=np.where(on_bound & inwards & domain.hard, 0.0, domain.residuals)
        )
    return domain
