"""Conversion and validation of what users pass in."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastkde._inputs import labels, reals
from fastkde._inputs.labels import Names as Names
from fastkde._inputs.reals import exact_rows as exact_rows
from fastkde._inputs.reals import numeric as numeric
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, is_instance, namespace, on_device, to_device, to_host

TIGHTEST_RTOL = 1e-13
FACTOR_RANGE = (1e-8, 1e8)


@dataclass(frozen=True)
class ParsedArray:
    """Rows as the user gave them."""

    coordinates: Coordinates
    dtype: np.dtype[Any]
    names: Names
    shape: tuple[int, ...]  # of one value per row
    index: labels.RowIndex = None


def _from_columns(columns: list[Any], names: Sequence[Hashable], argument: str) -> ParsedArray:
    """Column by column, as one array would round large integers that stand beside floats."""
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"{argument}: needs at least one column, each with a name of its own; got {tuple(names)}."
        )
    parts = [
        reals.exact(column, f"{argument}, column {name!r}")
        for column, name in zip(columns, names, strict=True)
    ]
    numbers = reals.side_by_side(parts)
    return ParsedArray(
        numbers.rows(len(names)), numbers.dtype, tuple(names), numbers.high.shape[:-1]
    )


def _from_frame(frame: labels.Labelled, argument: str) -> ParsedArray:
    table = _from_columns(
        [frame.entry(k) for k in range(len(frame.labels))], list(frame.labels), argument
    )
    if len(table.shape) != 1:
        raise ValueError(
            f"{argument}: each cell must hold one number. Give each coordinate a column of its own."
        )
    return table


def _from_array(data: Any) -> ParsedArray:
    numbers = reals.exact(data, "data", copy=True)
    shape = numbers.high.shape
    if len(shape) not in (1, 2):
        raise ValueError(f"data: expected shape (n, d), or (n,) in one dimension; got {shape}.")
    d = math.prod(shape[1:])
    if d == 0:
        raise ValueError(
            f"data: is empty, with shape {shape}. Pass at least one sample and one column."
        )
    return ParsedArray(
        numbers.rows(d), numbers.dtype, labels.series_name(data) if d == 1 else None, shape[:1]
    )


def as_samples(data: Any) -> ParsedArray:
    """A private, finite copy of the samples."""
    frame = labels.as_frame(data, "data")
    table = _from_array(data) if frame is None else _from_frame(frame, "data")
    high = table.coordinates.value
    xp = namespace(high)
    if high.size == 0:
        raise ValueError(
            f"data: is empty, with shape {high.shape}. Pass at least one sample and one column."
        )
    if not xp.isfinite(high).all():
        faults = to_host(xp.argwhere(~xp.isfinite(high)))
        row, column = faults[0]
        raise ValueError(
            f"data: row {row}, column {column_label(column, table.names)} is "
            f"{'NaN' if math.isnan(high[row, column]) else 'infinite'} ({len(faults)} values are not finite). "
            "Drop or fill those rows."
        )
    index = labels.row_index(data)
    return table if index is None else replace(table, index=index)


def column_label(column: int, names: Names) -> str:
    return str(column) if names is None else repr(names[column])


def shape_of_values(shape: tuple[int, ...], d: int) -> tuple[int, ...] | None:
    """The shape with one entry per point, for an array of this shape; None if it does not hold points."""
    if (d == 1 and len(shape) < 2) or shape == (0,):
        return shape
    return shape[:-1] if shape[-1:] == (d,) else None


def shape_mismatch(argument: str, shape: tuple[int, ...], d: int) -> ValueError:
    return ValueError(
        f"{argument}: shape {shape} does not match data in {d} dimension{'s' * (d > 1)}, which needs (..., {d}). "
        f"Rows are observations: should you transpose the {argument if shape[:1] == (d,) else 'data'}?"
    )


def as_points(points: Any, samples: ParsedArray, argument: str = "points") -> ParsedArray:
    """Points with the samples' columns. They may share memory with the caller's array."""
    d = samples.coordinates.d
    if samples.names is not None:
        columns = labels.by_column(points, samples.names, argument)
        if columns is not None:
            return _from_columns(columns, samples.names, argument)
    frame = labels.as_frame(points, argument)
    if frame is not None and len(frame.labels) == d:
        return _from_frame(frame, argument)
    numbers = reals.exact(points, argument)
    shape = shape_of_values(numbers.high.shape, d)
    if shape is None:
        raise shape_mismatch(argument, numbers.high.shape, d)
    return ParsedArray(numbers.rows(d), numbers.dtype, None, shape)


def as_per_sample(values: Any, samples: ParsedArray, argument: str) -> Array:
    """One finite, non-negative float64 for each sample, where the samples live. A series is matched by its index."""
    n = len(samples.coordinates)
    array = numeric(values, argument)
    if array.shape != (n,):
        raise ValueError(
            f"{argument}: expected shape ({n},), one for each sample; got {array.shape}."
        )
    order = labels.row_order(values, samples.index, argument)
    if order is not None:
        array = array[order]
    xp = namespace(samples.coordinates.value)
    array = to_device(array, xp).astype(np.float64)
    if not (array.min() >= 0 and array.max() < np.inf):
        row = int(xp.argmin(xp.isfinite(array) & (array >= 0)))
        cause = "negative" if array[row] < 0 else "not finite"
        raise ValueError(
            f"{argument}: row {row} is {cause} ({array[row]}). Correct or drop that row."
        )
    return array


def as_weights(weights: Any, samples: ParsedArray) -> Array | None:
    if weights is None:
        return None
    array = as_per_sample(weights, samples, "weights")
    if not array.any():
        raise ValueError("weights: all are zero. At least one must be positive.")
    return array


def as_factors(factors: Any, samples: ParsedArray) -> Array:
    array = as_per_sample(factors, samples, "adaptive")
    if not FACTOR_RANGE[0] <= array.min() <= array.max() <= FACTOR_RANGE[1]:
        raise ValueError(
            f"adaptive: factors must be positive, from {FACTOR_RANGE[0]:g} to {FACTOR_RANGE[1]:g}; got "
            f"{array.min()} to {array.max()}. They multiply the bandwidth, so put their common size there."
        )
    return array


def _opened(corner: Any, end: float, samples: ParsedArray) -> Any:
    """None stands for an open end, as it does in `bounds`."""
    if corner is None:
        return end if samples.coordinates.d == 1 else [end] * samples.coordinates.d
    if isinstance(corner, list | tuple):
        return [end if entry is None else _opened(entry, end, samples) for entry in corner]
    return corner


def as_boxes(
    low: Any, high: Any, samples: ParsedArray
) -> tuple[list[ParsedArray], tuple[int, ...]]:
    """The two corners of each box, and the boxes' shape."""
    corners = [
        as_points(_opened(low, -np.inf, samples), samples, "low"),
        as_points(_opened(high, np.inf, samples), samples, "high"),
    ]
    try:
        shape = np.broadcast_shapes(*(corner.shape for corner in corners))
    except ValueError as error:
        raise ValueError(
            f"low, high: boxes of shapes {corners[0].shape} and {corners[1].shape} do not broadcast."
        ) from error
    xp = namespace(
        next(
            (corner.coordinates.value for corner in corners if on_device(corner.coordinates.value)),
            None,
        )
    )
    dtype = np.result_type(*(corner.dtype for corner in corners))
    picks = (
        np.broadcast_to(np.arange(len(corner.coordinates)).reshape(corner.shape), shape).ravel()
        for corner in corners
    )
    corners = [
        replace(corner, coordinates=corner.coordinates[pick].to_device(xp), dtype=dtype)
        for corner, pick in zip(corners, picks, strict=True)
    ]
    if (corners[0].coordinates.paired_offsets_from(corners[1].coordinates) > 0).any():
        raise ValueError(
            "low: exceeds high on some axis. Swap them; across a periodic seam, add the period to high."
        )
    return corners, shape


def as_condition(values: Any, samples: ParsedArray) -> tuple[list[int], Coordinates]:
    """The axes of `{axis: value}`, and the values as one row."""
    if is_instance(values, "pandas", "Series"):
        # A series' labels are names first, even where they are integers.
        positions = {name: axis for axis, name in enumerate(samples.names or ())}
        values = {positions.get(label, label): value for label, value in values.items()}
    if not isinstance(values, Mapping):
        raise TypeError(
            f"values: expected a mapping such as {{0: 1.5}}, got {type(values).__name__}."
        )
    axes = as_axes(list(values), samples, "values")
    if not 0 < len(axes) < samples.coordinates.d:
        raise ValueError(
            f"values: must fix at least one of the {samples.coordinates.d} axes, and leave at least one."
        )
    numbers = [reals.exact(value, "values") for value in values.values()]
    if not all(number.high.size == 1 and math.isfinite(number.high.item()) for number in numbers):
        raise ValueError(f"values: expected one finite number for each axis; got {values}.")
    high = [number.high.item() for number in numbers]
    low = [0.0 if number.low is None else number.low.item() for number in numbers]
    return axes, Coordinates(np.array([high]), np.array([low]) if any(low) else None)


def as_tolerances(rtol: Any, atol: Any, dtype: np.dtype[Any]) -> tuple[float, float]:
    if rtol is None:
        rtol = 1e-4 if dtype == np.float32 else 1e-6
    for argument, value in (("rtol", rtol), ("atol", atol)):
        if isinstance(value, bool) or not isinstance(value, float | Real):
            raise TypeError(f"{argument}: expected a number, got {value!r}.")
    if not (rtol == 0 or TIGHTEST_RTOL <= rtol < 1):
        raise ValueError(
            f"rtol: expected {TIGHTEST_RTOL} <= rtol < 1, or 0 to sum every pair; got {rtol}."
        )
    if not 0 <= atol < math.inf:
        raise ValueError(f"atol: expected a finite number, zero or more; got {atol}.")
    return float(rtol), float(atol)


def result_dtype(data: np.dtype[Any], points: np.dtype[Any]) -> np.dtype[Any]:
    return data if data == np.float32 and points == np.float32 else np.dtype(np.float64)


def as_positive(value: Any, argument: str, zero: bool = False) -> Array:
    """A finite float64, or a host array of them."""
    array = to_host(numeric(value, argument)).astype(np.float64)
    if not (np.isfinite(array) & (array >= 0 if zero else array > 0)).all():
        raise ValueError(
            f"{argument}: must be finite and {'not negative' if zero else 'positive'}; got {value}."
        )
    return array[()]


def as_count(value: Any, argument: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument}: expected an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{argument}: expected at least {least}, got {value}.")
    return int(value)


def as_axes(axes: Any, samples: ParsedArray, argument: str) -> list[int]:
    """Distinct positions, from one or several positions or column names."""
    single = isinstance(axes, str) or not isinstance(axes, Iterable)
    d, found = samples.coordinates.d, []
    for axis in [axes] if single else axes:
        if isinstance(axis, bool | np.bool_):
            raise TypeError(
                f"{argument}: expected axes, got a boolean. List their positions or names, as in [0]."
            )
        if isinstance(axis, Integral):
            if not -d <= int(axis) < d:
                raise ValueError(f"{argument}: there is no axis {axis} in {d} dimensions.")
            found.append(int(axis) % d)
        elif samples.names is not None and axis in samples.names:
            found.append(samples.names.index(axis))
        else:
            known = (
                f"The columns are {list(samples.names)}."
                if samples.names
                else "The data had no column names."
            )
            raise ValueError(
                f"{argument}: {axis!r} is neither a position nor a column's name. {known}"
            )
    if len(set(found)) < len(found):
        raise ValueError(f"{argument}: names an axis twice.")
    return found


def as_probabilities(values: Any, argument: str) -> Array:
    array = to_host(numeric(values, argument)).astype(np.float64)
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError(
            f"{argument}: expected probabilities, from 0 to 1; got {array[~((array >= 0) & (array <= 1))][0]}."
        )
    return array
