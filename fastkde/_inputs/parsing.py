"""Converts and checks samples, points and options. Each error names its argument."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastkde._inputs import frames, labels, reals, times
from fastkde._inputs.labels import Names as Names
from fastkde._inputs.reals import Reader, read_plainly
from fastkde._inputs.reals import numeric as numeric
from fastkde._inputs.times import TimeAxis, Times
from fastkde._margins.api import default_rtol
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace, to_device, to_host

TIGHTEST_RTOL = 1e-13
LOCAL_SCALE_RANGE = (1e-8, 1e8)  # of the local scales
_DROP_OR_FILL = "Drop or fill those rows."


@dataclass(frozen=True)
class ParsedArray:
    """Samples or points, with the form in which they were given."""

    coordinates: Coordinates
    dtype: np.dtype[Any]
    names: Names
    shape: tuple[int, ...]  # of a result with one value for each
    index: frames.RowIndex = None  # of the rows as they were given
    times: Times = None  # which axes hold dates or durations, as seconds
    kept: Array | None = None  # a mask on the host of the given rows that `dropna` left, if not all

    def time_axis(self, axis: int) -> TimeAxis | None:
        return None if self.times is None else self.times[axis]

    def given_row(self, row: int) -> int:
        """Where a row was in the data as they were given, which is what an error should say."""
        return row if self.kept is None else int(np.flatnonzero(self.kept)[row])

    def shown(self, position: float, axis: int) -> str:
        """How an error refers to a position on this axis."""
        time_axis = self.time_axis(axis)
        if time_axis is None or time_axis.kind == "duration" or not math.isfinite(position):
            return str(position)
        return str(np.datetime_as_string(time_axis.from_seconds(np.array(position)), unit="auto"))

    def check_fit(self, given: TimeAxis | None, axis: int, argument: str) -> None:
        """That such times, if any, are what this axis holds."""
        name = axis if self.names is None else self.names[axis]
        times.check_fit(given, self.time_axis(axis), argument, name)

    def of_axes(self, axes: Sequence[int]) -> "ParsedArray":
        """With the names and the times of these axes. The coordinates are left to the caller."""
        names = None if self.names is None else tuple(self.names[axis] for axis in axes)
        time_axes = times.for_axes([self.time_axis(axis) for axis in axes])
        return replace(self, names=names, times=time_axes)


def as_samples(data: Any, read: Reader = read_plainly) -> ParsedArray:
    """A private, finite copy of the samples."""
    samples = as_table(data, read)
    check_usable(samples)
    return samples


def as_table(data: Any, read: Reader = read_plainly) -> ParsedArray:
    """A private copy of the samples, in which a missing value is NaN."""
    if type(data) is np.ndarray:
        return _from_numbers(reals.borrowed(data, "data"), read)
    return _from_container(frames.computed(data), read)


def check_usable(samples: ParsedArray, if_missing: str = _DROP_OR_FILL) -> None:
    """That there are samples, and that they are finite. `if_missing` is advice for the error."""
    if samples.coordinates.table.size == 0:
        raise _no_data(samples.coordinates.table.shape)
    if samples.coordinates.is_finite:
        return
    values = samples.coordinates.table
    xp = namespace(values)
    faults = to_host(xp.argwhere(~xp.isfinite(values)))
    row, column = faults[0].tolist()
    is_missing = math.isnan(values[row, column])
    in_all = f" ({len(faults)} values are not finite)" if len(faults) > 1 else ""
    raise ValueError(
        f"data: row {samples.given_row(row)}, column {column_label(column, samples.names)} is "
        f"{'NaN or missing' if is_missing else 'infinite'}{in_all}. "
        f"{if_missing if is_missing else _DROP_OR_FILL}"
    )


def _from_container(data: Any, read: Reader) -> ParsedArray:
    frame = frames.as_frame(data, "data")
    if frame is not None:
        return _from_frame(frame, "data", read)

    order = labels.order_of_rows(data)
    if order is not None:
        are_names = all(isinstance(label, str) for label in order)
        return _from_numbers(_in_order(data, order, "data"), read, order if are_names else None)

    numbers = reals.borrowed(data, "data")
    is_one_column = math.prod(numbers.value.shape[1:]) == 1
    name = frames.column_name(data) if is_one_column else None
    return _from_numbers(numbers, read, None if name is None else (name,), frames.row_index(data))


def _from_numbers(
    numbers: reals.Exact, read: Reader, names: Names = None, index: frames.RowIndex = None
) -> ParsedArray:
    shape = numbers.value.shape
    if len(shape) not in (1, 2):
        raise ValueError(f"data: expected shape (n, d), or (n,) in one dimension; got {shape}.")
    d = math.prod(shape[1:])
    if d == 0:
        raise _no_data(shape)
    return ParsedArray(
        numbers.coordinates(d, read, private=True),
        dtype=numbers.dtype,
        names=names,
        shape=shape[:1],
        index=index,
        times=numbers.time_axes(d, "data"),
    )


def _no_data(shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"data: is empty, with shape {shape}. Pass at least one sample and one column."
    )


def _from_frame(frame: frames.Labelled, argument: str, read: Reader) -> ParsedArray:
    names = tuple(frame.labels)
    numbers = _side_by_side(frame.entries(), names, argument)
    if numbers.value.ndim != 2:
        raise ValueError(
            f"{argument}: each cell must hold one number. Give each coordinate a column of its own."
        )
    return _from_columns(numbers, read, names, frame.index)


def _from_columns(
    numbers: reals.Exact, read: Reader, names: tuple[Hashable, ...], index: frames.RowIndex = None
) -> ParsedArray:
    return ParsedArray(
        numbers.coordinates(len(names), read),
        dtype=numbers.dtype,
        names=names,
        shape=numbers.value.shape[:-1],
        index=index,
        times=numbers.times,
    )


def _side_by_side(columns: list[Any], names: Sequence[Hashable], argument: str) -> reals.Exact:
    """Column by column, as one array would round large integers that stand beside floats."""
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"{argument}: needs at least one column, each with a name of its own; "
            f"got {tuple(names)}."
        )
    parts = [
        reals.borrowed(column, f"{argument}, column {name!r}")
        for column, name in zip(columns, names, strict=True)
    ]
    return reals.stacked(parts, -1, argument)


def _in_order(given: Any, names: Sequence[Hashable], argument: str) -> reals.Exact:
    """The numbers, with whatever has labels put in the order of the names, at any depth."""
    columns = labels.by_column(given, names, argument)
    if columns is not None:
        return _side_by_side(columns, names, argument)
    return _entries_in_order(given, names, argument)


def _entries_in_order(given: Any, names: Sequence[Hashable], argument: str) -> reals.Exact:
    if not frames.holds_labels(given):
        return reals.borrowed(given, argument)
    return reals.stacked([_in_order(entry, names, argument) for entry in given], 0, argument)


def as_points(
    points: Any, samples: ParsedArray, argument: str = "points", read: Reader = read_plainly
) -> ParsedArray:
    """Points with the samples' columns. They may share memory with the caller's array."""
    parsed = _as_points(points, samples, argument, read)
    for axis, given in enumerate(parsed.times or ()):
        samples.check_fit(given, axis, argument)
    return parsed


def _as_points(points: Any, samples: ParsedArray, argument: str, read: Reader) -> ParsedArray:
    d = samples.coordinates.d
    names = samples.names
    if names is not None:
        columns = labels.by_column(points, names, argument)
        if columns is not None:
            return _from_columns(_side_by_side(columns, names, argument), read, names)
    frame = frames.as_frame(points, argument)
    if frame is not None and isinstance(points, Mapping):
        raise TypeError(f"{argument}: is a mapping, but the data have no column names.")
    if frame is not None and len(frame.labels) == d:
        return _from_frame(frame, argument, read)

    if names is None:
        numbers = reals.borrowed(points, argument)
    else:
        numbers = _entries_in_order(points, names, argument)
    shape = shape_of_values(numbers.value.shape, d)
    if shape is None:
        raise shape_mismatch(argument, numbers.value.shape, d)
    return ParsedArray(
        numbers.coordinates(d, read),
        dtype=numbers.dtype,
        names=None,
        shape=shape,
        times=numbers.time_axes(d, argument),
    )


def shape_of_values(shape: tuple[int, ...], d: int) -> tuple[int, ...] | None:
    """The shape with one entry for each point of an array; None if it does not hold points."""
    if (d == 1 and len(shape) < 2) or shape == (0,):
        return shape
    return shape[:-1] if shape[-1:] == (d,) else None


def shape_mismatch(argument: str, shape: tuple[int, ...], d: int) -> ValueError:
    dimensions = "1 dimension" if d == 1 else f"{d} dimensions"
    suspect = argument if shape[:1] == (d,) else "data"
    return ValueError(
        f"{argument}: shape {shape} does not match data in {dimensions}, which needs (..., {d}). "
        f"Rows are observations: should you transpose the {suspect}?"
    )


def column_label(column: int, names: Names) -> str:
    """How an error message refers to a column."""
    return str(column) if names is None else repr(names[column])


def result_dtype(data: np.dtype[Any], points: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if both are, else float64."""
    return data if data == np.float32 and points == np.float32 else np.dtype(np.float64)


def as_per_sample(values: Any, samples: ParsedArray, argument: str) -> Array:
    """One finite, non-negative float64 for each sample, where the samples live."""
    return _as_column(values, samples, argument, read_plainly).value.ravel()


def in_step(array: Array, values: Any, samples: ParsedArray, argument: str, ndim: int = 1) -> Array:
    """The rows of `array` that go with the samples, in their order.

    `array` holds the numbers of `values`, which are aligned with the data by their index if both
    have one, and else have a row for each row of the data as given. It may have up to `ndim` axes.
    """
    n = len(samples.coordinates if samples.kept is None else samples.kept)
    order = labels.row_order(values, samples.index, argument)
    if (order is None and array.shape[:1] != (n,)) or array.ndim > ndim:
        expected = f"({n},)" if ndim == 1 else f"({n},) or ({n}, k)"
        raise ValueError(
            f"{argument}: expected shape {expected}, one for each sample; got {array.shape}."
        )
    if samples.kept is not None:
        order = np.flatnonzero(samples.kept) if order is None else order[samples.kept]
    return array if order is None else array[to_device(order, namespace(array))]


def _as_column(values: Any, samples: ParsedArray, argument: str, read: Reader) -> Coordinates:
    """`as_per_sample`, with its extremes."""
    array = in_step(numeric(values, argument), values, samples, argument)
    xp = samples.coordinates.xp
    column = read(to_device(array, xp)[:, None], True)
    (least,), (greatest,) = column.extremes.tolist()
    if not (least >= 0 and greatest < math.inf):
        array = column.value[:, 0]
        row = int(xp.argmin(xp.isfinite(array) & (array >= 0)))
        cause = "negative" if array[row] < 0 else "not finite"
        can_be_dropped = math.isnan(array[row]) and argument in ("weights", "counts")
        raise ValueError(
            f"{argument}: row {samples.given_row(row)} is {cause} ({array[row]}). "
            f"Correct or drop that row{', as dropna=True would' if can_be_dropped else ''}."
        )
    return column


def as_weights(weights: Any, samples: ParsedArray, read: Reader = read_plainly) -> Array | None:
    if weights is None:
        return None
    column = _as_column(weights, samples, "weights", read)
    if column.extremes[1, 0] == 0:
        raise ValueError("weights: all are zero. At least one must be positive.")
    return column.value.ravel()


def as_local_scales(adaptive: Any, samples: ParsedArray, read: Reader = read_plainly) -> Array:
    column = _as_column(adaptive, samples, "adaptive", read)
    (smallest,), (largest,) = column.extremes.tolist()
    least, most = LOCAL_SCALE_RANGE
    if smallest < least or largest > most:
        raise ValueError(
            f"adaptive: factors must be positive, from {least:g} to {most:g}; got {smallest} "
            f"to {largest}. They multiply the bandwidth, so put their common size there."
        )
    return column.value.ravel()


def as_tolerances(rtol: Any, atol: Any, dtype: np.dtype[Any]) -> tuple[float, float]:
    """An `rtol` of None is the default for samples of this dtype."""
    if rtol is None:
        rtol = default_rtol(dtype)
    for argument, value in (("rtol", rtol), ("atol", atol)):
        # Most are floats, which are far quicker to recognise than any other `Real`.
        if isinstance(value, bool) or not isinstance(value, float | Real):
            raise TypeError(f"{argument}: expected a number, got {value!r}.")
    if not (rtol == 0 or TIGHTEST_RTOL <= rtol < 1):
        raise ValueError(
            f"rtol: expected {TIGHTEST_RTOL} <= rtol < 1, or 0 to sum every pair; got {rtol}."
        )
    if not 0 <= atol < math.inf:
        raise ValueError(f"atol: expected a finite number, zero or more; got {atol}.")
    return float(rtol), float(atol)


def as_positive(value: Any, argument: str, zero: bool = False) -> Array:
    """A finite float64, or a host array of them. `zero` allows 0 too."""
    array = to_host(numeric(value, argument)).astype(np.float64)
    is_allowed = array >= 0 if zero else array > 0
    if not (np.isfinite(array) & is_allowed).all():
        sign = "not negative" if zero else "positive"
        raise ValueError(f"{argument}: must be finite and {sign}; got {value}.")
    return array[()]


def as_count(value: Any, argument: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument}: expected an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{argument}: expected at least {least}, got {value}.")
    return int(value)


def as_probabilities(values: Any, argument: str) -> Array:
    array = to_host(numeric(values, argument)).astype(np.float64)
    is_probability = (array >= 0) & (array <= 1)
    if not is_probability.all():
        raise ValueError(
            f"{argument}: expected probabilities, from 0 to 1; got {array[~is_probability][0]}."
        )
    return array


def as_axes(axes: Any, samples: ParsedArray, argument: str) -> list[int]:
    """Distinct positions, from one or several positions or column names."""
    if isinstance(axes, str) or not isinstance(axes, Iterable):
        axes = [axes]
    positions = [_as_axis(axis, samples, argument) for axis in axes]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{argument}: names an axis twice.")
    return positions


def _as_axis(axis: Any, samples: ParsedArray, argument: str) -> int:
    d = samples.coordinates.d
    names = samples.names
    if isinstance(axis, bool | np.bool_):
        raise TypeError(
            f"{argument}: expected axes, got a boolean. List their positions or names, as in [0]."
        )
    if isinstance(axis, Integral):
        if not -d <= int(axis) < d:
            raise ValueError(f"{argument}: there is no axis {axis} in {d} dimensions.")
        return int(axis) % d
    if names is not None and axis in names:
        return names.index(axis)
    known = f"The columns are {list(names)}." if names else "The data had no column names."
    raise ValueError(f"{argument}: {axis!r} is neither a position nor a column's name. {known}")
