"""Reads the boxes of `mass`, the slice of `conditional`, and the times in a grid's extent."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkde._inputs import labels, nesting, reals
from fastkde._inputs.parsing import ParsedArray, as_axes, as_points
from fastkde._model.coordinates import Coordinates, exact_sum
from fastkde._util.arrays import is_instance, namespace, on_device


@dataclass(frozen=True, kw_only=True)
class Boxes:
    """The two corners of each box, and the form in which they were given."""

    lower: Coordinates
    upper: Coordinates
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of a result with one value for each


def as_boxes(low: Any, high: Any, samples: ParsedArray) -> Boxes:
    """From corners that broadcast. They are on a device if either was."""
    d = samples.coordinates.d
    lower = as_points(_with_open_ends(low, -np.inf, d), samples, "low")
    upper = as_points(_with_open_ends(high, np.inf, d), samples, "high")
    try:
        shape = np.broadcast_shapes(lower.shape, upper.shape)
    except ValueError as error:
        raise ValueError(
            f"low, high: boxes of shapes {lower.shape} and {upper.shape} do not broadcast."
        ) from error

    host_or_device = lower if on_device(lower.coordinates.value) else upper
    xp = namespace(host_or_device.coordinates.value)
    boxes = Boxes(
        lower=_broadcast(lower, shape).to_device(xp),
        upper=_broadcast(upper, shape).to_device(xp),
        dtype=np.result_type(lower.dtype, upper.dtype),
        shape=shape,
    )
    if (boxes.lower.paired_offsets_from(boxes.upper) > 0).any():
        raise ValueError(
            "low: exceeds high on some axis. Swap them; across a periodic seam, "
            "add the period to high."
        )
    return boxes


def _with_open_ends(corner: Any, end: float, d: int) -> Any:
    """None stands for an open end, as it does in `bounds`: on one axis, or on them all."""

    def opened(entry: Any) -> Any:
        if isinstance(entry, nesting.LISTS):
            return nesting.mapped(opened, entry)
        if isinstance(entry, dict):
            return {name: opened(value) for name, value in entry.items()}
        return end if entry is None else entry

    return [end] * d if corner is None and d > 1 else opened(corner)


def _broadcast(corners: ParsedArray, shape: tuple[int, ...]) -> Coordinates:
    if corners.shape == shape:
        return corners.coordinates
    indices = np.arange(len(corners.coordinates)).reshape(corners.shape)
    return corners.coordinates[np.broadcast_to(indices, shape).ravel()]


def as_condition(values: Any, samples: ParsedArray) -> tuple[list[int], Coordinates]:
    """The axes of `{axis: value}`, and the values as one point."""
    d = samples.coordinates.d
    if is_instance(values, "pandas", "Series"):
        # A series' labels are names first, even where they are integers.
        positions = {name: axis for axis, name in enumerate(samples.names or ())}
        keys = [positions.get(label, label) for label in values.index]
    elif isinstance(values, Mapping):
        keys = list(values)
    else:
        raise TypeError(
            f"values: expected a mapping such as {{0: 1.5}}, got {type(values).__name__}."
        )
    axes = as_axes(keys, samples, "values")
    if not 0 < len(axes) < d:
        raise ValueError(f"values: must fix at least one of the {d} axes, and leave at least one.")

    numbers = [reals.exact(given, "values") for _, given in values.items()]
    if not all(each.value.size == 1 and math.isfinite(each.value.item()) for each in numbers):
        raise ValueError(f"values: expected one finite number for each axis; got {dict(values)}.")
    for axis, number in zip(axes, numbers, strict=True):
        samples.check_fit(number.time_axis("values"), axis, "values")
    value = np.array([[each.value.item() for each in numbers]])
    residual = np.array(
        [[0.0 if each.residual is None else each.residual.item() for each in numbers]]
    )
    return axes, Coordinates(value, residual if residual.any() else None)


def extent_in_seconds(extent: Any, samples: ParsedArray) -> Any:
    """The argument of `grid`, with a number for each date or duration."""
    if extent is None or samples.times is None:
        return extent
    pairs = labels.per_axis(extent, samples.names, "extent")
    d = samples.coordinates.d
    if not hasattr(pairs, "__len__") or (d > 1 and len(pairs) != d):
        return pairs  # to be refused for its shape
    in_seconds = []
    for axis, pair in enumerate([pairs] if d == 1 else pairs):
        ends = reals.exact(pair, "extent")
        samples.check_fit(ends.time_axis("extent"), axis, "extent")
        in_seconds.append(_rounded_inwards(ends))
    return in_seconds


def _rounded_inwards(ends: reals.Exact) -> list[float]:
    """A node that was rounded to beyond a wall would have no density."""
    values = ends.value.ravel()
    if ends.residual is not None and len(values) == 2:
        rounded, lost = exact_sum(values, ends.residual.ravel())
        inwards = np.array([np.inf, -np.inf])
        is_outside = np.sign(lost) == np.sign(inwards)
        values = np.where(is_outside, np.nextafter(rounded, inwards), rounded)
    return list(values.tolist())
