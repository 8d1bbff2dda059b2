"""Reads the `bounds` and `periodic` arguments."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastkde._inputs import labels, parsing, reals, times
from fastkde._model.coordinates import exact_sum
from fastkde._statistics.boundary.domain import Domain, copy_of_residuals
from fastkde._util.arrays import namespace


class _End(NamedTuple):
    value: float
    residual: float = 0.0  # what the exact bound has beyond float64


def as_domain(bounds: Any, periodic: Any, samples: parsing.ParsedArray) -> Domain | None:
    """None if no axis is bounded. Also checks that the samples lie within the walls."""
    if bounds is None and isinstance(periodic, tuple) and not periodic:
        return None
    periodic_axes = parsing.as_axes(periodic, samples, "periodic")
    pairs = _for_each_axis(bounds, samples)
    intervals = [_as_interval(pair, axis, samples) for axis, pair in enumerate(pairs)]
    lower_ends, upper_ends = zip(*intervals, strict=True)
    domain = Domain(
        lower=np.array([end.value for end in lower_ends]),
        upper=np.array([end.value for end in upper_ends]),
        periodic=np.isin(np.arange(samples.coordinates.d), periodic_axes),
        residuals=np.array([[end.residual for end in ends] for ends in (lower_ends, upper_ends)]),
    )
    for axis in periodic_axes:
        if not domain.closed[axis]:
            raise ValueError(
                f"periodic: column {parsing.column_label(axis, samples.names)} needs finite "
                "bounds (low, high), which set its period."
            )
    widened = _widened_for_rounding(domain, samples)
    _check_inside(samples, widened, as_given=domain)
    return widened if widened.bounded else None


def _for_each_axis(bounds: Any, samples: parsing.ParsedArray) -> list[Any]:
    d = samples.coordinates.d
    if bounds is None:
        return [None] * d
    if isinstance(bounds, Mapping):
        axes = parsing.as_axes(list(bounds), samples, "bounds")
        by_axis = dict(zip(axes, bounds.values(), strict=True))
        return [by_axis.get(axis) for axis in range(d)]
    bounds = labels.per_axis(bounds, samples.names, "bounds")
    if not _is_sequence(bounds):
        raise TypeError(
            f"bounds: expected None or (low, high) for each axis, got {type(bounds).__name__}."
        )
    if d == 1 and len(bounds) == 2:
        return [bounds]
    is_bare_pair = len(bounds) == 2 and any(end is not None and _is_end(end) for end in bounds)
    if is_bare_pair or len(bounds) != d:
        raise ValueError(
            f"bounds: expected None or (low, high) for each of the {d} axes; "
            f"got {'a single pair' if is_bare_pair else len(bounds)}. Give one pair for each "
            "column, or say which columns have bounds, as in bounds={0: (0, None)}."
        )
    return list(bounds)


def _as_interval(pair: Any, axis: int, samples: parsing.ParsedArray) -> tuple[_End, _End]:
    column = parsing.column_label(axis, samples.names)
    if pair is None:
        pair = (None, None)
    if not (_is_sequence(pair) and len(pair) == 2 and all(map(_is_end, pair))):
        ends = "numbers" if samples.time_axis(axis) is None else "times, not text"
        raise ValueError(
            f"bounds: column {column} needs None or (low, high), with None for an open end; "
            f"got {pair!r}. The ends are {ends}."
        )
    given_lower, given_upper = pair
    lower = _End(-math.inf) if given_lower is None else _as_end(given_lower, axis, samples)
    upper = _End(math.inf) if given_upper is None else _as_end(given_upper, axis, samples)
    length = (upper.value - lower.value) + (upper.residual - lower.residual)
    if not length > 0:
        low = samples.shown(lower.value, axis)
        high = samples.shown(upper.value, axis)
        raise ValueError(f"bounds: column {column} needs low < high; got ({low}, {high}).")
    return lower, upper


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _is_end(value: Any) -> bool:
    is_scalar = isinstance(value, (Real, *times.SCALARS))
    return value is None or is_scalar or getattr(value, "ndim", None) == 0


def _as_end(given: Any, axis: int, samples: parsing.ParsedArray) -> _End:
    number = reals.exact(given, "bounds")
    samples.check_fit(number.time_axis("bounds"), axis, "bounds")
    value = number.value.item()
    if number.times is None and samples.time_axis(axis) is not None:
        return _at_any_extreme(value, axis, samples)
    if number.residual is None or not math.isfinite(value):
        return _End(value)
    rounded, residual = exact_sum(value, number.residual.item())
    return _End(float(rounded), float(residual))


def _at_any_extreme(seconds: float, axis: int, samples: parsing.ParsedArray) -> _End:
    """1.1 s is no float64, so a wall that is given as 1.1 stands for a sample's time there."""
    extremes = samples.coordinates.exact_extremes
    for value, residual in zip(extremes.value, copy_of_residuals(extremes), strict=True):
        if value[axis] == seconds:
            return _End(seconds, float(residual[axis]))
    return _End(seconds)


def _widened_for_rounding(domain: Domain, samples: parsing.ParsedArray) -> Domain:
    """A sample that was clipped to a wall has been rounded to its dtype, perhaps outwards."""
    if samples.dtype == np.float32:
        lower = np.minimum(domain.lower, domain.lower.astype(np.float32))
        upper = np.maximum(domain.upper, domain.upper.astype(np.float32))
        domain = replace(
            domain,
            lower=np.where(domain.periodic, domain.lower, lower),
            upper=np.where(domain.periodic, domain.upper, upper),
        )
    if samples.coordinates.residual is None and domain.residuals.any():
        lower_residual, upper_residual = domain.residuals
        points_inwards = np.array([lower_residual > 0, upper_residual < 0])
        has_sample = samples.coordinates.extremes == [domain.lower, domain.upper]
        excludes_sample = has_sample & points_inwards & domain.hard
        domain = replace(domain, residuals=np.where(excludes_sample, 0.0, domain.residuals))
    return domain


def _check_inside(samples: parsing.ParsedArray, domain: Domain, as_given: Domain) -> None:
    coordinates = samples.coordinates
    is_outside = domain.outside(coordinates)
    if not is_outside.any():
        return
    row, axis = namespace(is_outside).argwhere(is_outside.T)[0].tolist()
    clearances = domain.clearances(coordinates[row : row + 1], axis)
    distance = -min(float(clearance[0]) for clearance in clearances)
    column = parsing.column_label(axis, samples.names)
    value = samples.shown(float(coordinates.rounded[row, axis]), axis)
    low = samples.shown(as_given.lower[axis], axis)
    high = samples.shown(as_given.upper[axis], axis)
    unit = "" if samples.time_axis(axis) is None else " s"
    raise ValueError(
        f"data: row {samples.given_row(row)}, column {column} is {value}, {distance:.3g}{unit} "
        f"outside the bounds [{low}, {high}]. Widen the bounds or drop such rows."
    )
