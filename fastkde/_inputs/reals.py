"""Arrays of real numbers from whatever holds them, with no digit lost."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastkde._inputs import nesting, times
from fastkde._inputs.frameworks import imported
from fastkde._inputs.times import TimeAxis, Times
from fastkde._model.coordinates import Coordinates, stored_dtype
from fastkde._util.arrays import Array, namespace, on_device

_FLOAT64 = np.dtype(np.float64)
_DOUBLE_BYTES = 8
_EXACT_INTEGERS = 2**53  # float64 holds every integer below this
_EXACT_MULTIPLE = 2**11  # and every 64-bit integer that is a multiple of this
_YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d")

# From an (n, d) table whose numbers float64 holds, and whether they must be copied.
Reader: TypeAlias = Callable[[Array, bool], Coordinates]


def read_plainly(table: Array, copy: bool) -> Coordinates:
    return Coordinates(table.astype(stored_dtype(table), order="C", copy=copy))


class Exact(NamedTuple):
    """The numbers `value + residual`, of any shape. `value` is float64 if from `exact`."""

    value: Array
    residual: Array | None  # None where float64 holds them all
    dtype: np.dtype[Any]  # that they came in
    is_borrowed: bool = False  # `value` may be the caller's memory
    times: Times = None  # one entry for all the numbers, or one for each on the last axis

    def time_axis(self, argument: str) -> TimeAxis | None:
        """What they hold, if they all belong to one column."""
        return times.common(self.times or (), argument)

    def time_axes(self, d: int, argument: str) -> Times:
        """What each column holds, if these are points in d dimensions."""
        if self.times is None or len(self.times) == d:
            return self.times
        return (self.time_axis(argument),) * d

    def coordinates(
        self, d: int, read: Reader = read_plainly, private: bool = False
    ) -> Coordinates:
        """`private` coordinates share no memory with what was given."""
        table = self.value.reshape(-1, d)
        copy = private and self.is_borrowed
        if self.residual is None:
            return read(table, copy)
        return Coordinates(read_plainly(table, copy).value, self.residual.reshape(-1, d))


def numeric(given: Any, argument: str) -> Array:
    """An array of real numbers in their own dtype, on the device if they were there.

    A missing value becomes NaN.
    """
    return _real(_as_array(given, argument), given, argument)


def _as_array(given: Any, argument: str) -> Array:
    given = imported(given, argument)
    try:
        return given if on_device(given) else np.asarray(given)
    except ValueError as error:
        raise _ragged(argument) from error


def _real(array: Array, given: Any, argument: str) -> Array:
    if array.dtype == object and not any(isinstance(entry, str | bytes) for entry in array.flat):
        array = _from_objects(array, argument)
    if array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "OSUT" else f"{array.dtype} values"
        way_out = "Convert or drop them."
        if found == "text" and array.size and _YEAR_FIRST.match(str(array.flat[0])):
            way_out = "Parse the dates first, as with numpy.datetime64 or pandas.to_datetime."
        raise TypeError(f"{argument}: expected real numbers, got {found}. {way_out}")
    if np.ma.is_masked(given):
        return np.where(np.ma.getmaskarray(given), np.nan, array)
    return array


def _from_objects(array: Array, argument: str) -> Array:
    entries = [None if _is_missing(entry) else entry for entry in array.flat]
    try:
        if any(isinstance(entry, times.SCALARS) for entry in entries):
            raise TypeError("got dates or durations")
        return np.fromiter(entries, object).astype(np.float64).reshape(array.shape)
    except (TypeError, ValueError, OverflowError) as error:
        if not array.ndim and isinstance(entries[0], Iterable):  # which NumPy did not look into
            raise TypeError(
                f"{argument}: expected real numbers, got a {type(entries[0]).__name__}. "
                "Pass an array or a list. A mapping of columns needs text for its keys."
            ) from error
        raise TypeError(
            f"{argument}: expected real numbers ({error}). Convert or drop the others."
        ) from error


def _is_missing(entry: Any) -> bool:
    """Whether it is one of pandas' marks for that, which NumPy does not know."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and (entry is pandas.NA or entry is pandas.NaT)


def _ragged(argument: str) -> ValueError:
    return ValueError(f"{argument}: the rows differ in length. Pass a rectangular array.")


def exact(given: Any, argument: str) -> Exact:
    """The numbers in float64 and in C order, with the digits that float64 would round away.

    Dates and durations become seconds. The caller must see that they suit the data's columns.
    """
    numbers = borrowed(given, argument)
    value = numbers.value.astype(np.float64, order="C", copy=False)
    return numbers._replace(value=value, is_borrowed=value is numbers.value)


def borrowed(given: Any, argument: str) -> Exact:
    """As `exact`, but a conversion that cannot round is left to a `Reader`."""
    if type(given) is not np.ndarray and times.is_column_of_times(given):
        return _of_times(*times.of_column(given), argument)
    array = _as_array(given, argument)
    if array.dtype.kind in "mMO":
        found = _with_times(array, given, argument)
        if found is not None:
            return found
    array = _real(array, given, argument)
    if array.dtype != np.float64 and array.itemsize >= _DOUBLE_BYTES:
        value, residual = _split(array, copy=True)
        return Exact(value, residual, array.dtype)
    residual = None
    if array is not given and array.dtype == np.float64 and _may_hide_integers(given):
        residual = _rounded_away(given, array)
    return Exact(array, residual, array.dtype, is_borrowed=True)


def _of_times(array: Array, axis: TimeAxis, argument: str) -> Exact:
    value, residual = times.in_seconds(array, argument)
    return Exact(value, residual, _FLOAT64, times=(axis,))


def _with_times(array: Array, given: Any, argument: str) -> Exact | None:
    """From an array of times or of objects; None if it holds no time."""
    if array.dtype == object and not any(isinstance(each, times.SCALARS) for each in array.flat):
        return None
    days = times.of_days(array) if array.dtype == object else None
    if days is not None and not np.ma.is_masked(given):
        return _of_times(days, TimeAxis("date"), argument)
    if isinstance(given, nesting.LISTS):
        array = times.as_objects(given)
    if np.ma.is_masked(given) and array.dtype == object:
        array = np.where(np.ma.getmaskarray(given), np.array(None), array)
    if array.dtype == object:
        return _of_mixed_entries(array, argument)
    if np.ma.is_masked(given):
        array = given.filled(array.dtype.type("NaT"))
    return _of_times(array, times.of_array(array), argument)


def _of_mixed_entries(objects: Array, argument: str) -> Exact:
    """Numbers and times, side by side. Entries of one type are converted together."""
    entries = list(objects.flat)
    axes: list[TimeAxis | None] = [None] * len(entries)
    places_by_type = defaultdict(list)
    for place, entry in enumerate(entries):
        if isinstance(entry, times.SCALARS) and not _is_missing(entry):
            entries[place], axes[place] = times.of_scalar(entry)
        places_by_type[getattr(entries[place], "dtype", None)].append(place)

    value = np.empty(len(entries))
    residual = np.zeros(len(entries))
    for dtype, places in places_by_type.items():
        alike = np.array([entries[place] for place in places], object if dtype is None else dtype)
        if dtype is None:
            alike[[_is_missing(entry) for entry in alike]] = None
        part = exact(alike, argument)
        value[places] = part.value
        residual[places] = 0.0 if part.residual is None else part.residual

    width = objects.shape[-1] if objects.ndim else 1
    columns = [times.common(axes[column::width], argument) for column in range(width)]
    return Exact(
        value.reshape(objects.shape),
        residual.reshape(objects.shape) if residual.any() else None,
        _FLOAT64,
        times=times.for_axes(columns),
    )


def exact_coordinates(array: Array, copy: bool) -> Coordinates:
    """From an (n, d) array of numbers."""
    value, residual = _split(array, copy)
    return Coordinates(value, residual)


def as_integers(value: Array, residual: Array) -> Array | None:
    """`value + residual` in 64 bits; None unless they are whole numbers that fit."""
    if (value % 1).any() or (residual % 1).any():
        return None
    for dtype in (np.int64, np.uint64):
        limits = np.iinfo(dtype)
        if limits.min <= int(value.min()) and int(value.max()) <= limits.max:
            return value.astype(dtype) + residual.astype(np.int64).view(dtype)
    return None


def stacked(parts: list[Exact], axis: int, argument: str) -> Exact:
    """Parts of one shape, along a new first or last axis."""
    if len({part.value.shape for part in parts}) > 1:
        raise _ragged(argument)
    value = np.stack([part.value for part in parts], axis=axis)
    dtype = np.result_type(*{part.dtype for part in parts})
    time_axes = _times_of_stack(parts, axis, argument)
    if all(part.residual is None for part in parts):
        return Exact(value, None, dtype, times=time_axes)
    residuals = [
        np.zeros(part.value.shape) if part.residual is None else part.residual for part in parts
    ]
    return Exact(value, np.stack(residuals, axis=axis), dtype, times=time_axes)


def _times_of_stack(parts: list[Exact], axis: int, argument: str) -> Times:
    if all(part.times is None for part in parts):
        return None
    if axis == -1 or parts[0].value.ndim == 0:
        return times.for_axes([part.time_axis(argument) for part in parts])
    width = parts[0].value.shape[-1]
    rows = [part.time_axes(width, argument) or (None,) * width for part in parts]
    return times.for_axes([times.common(column, argument) for column in zip(*rows, strict=True)])


def _split(array: Array, copy: bool) -> tuple[Array, Array | None]:
    """Into a float64 value and a residual, which only 64-bit integers and long doubles can need."""
    xp = namespace(array)
    value = array.astype(np.float64, order="C", copy=copy)
    is_long_integer = array.dtype.kind in "iu" and array.itemsize == _DOUBLE_BYTES
    if is_long_integer and array.size and xp.abs(value).max() >= _EXACT_INTEGERS:
        remainder = array % _EXACT_MULTIPLE
        value = xp.asarray(array - remainder, np.float64, order="C")
        return value, xp.asarray(remainder, np.float64, order="C")
    if array.itemsize > _DOUBLE_BYTES:
        return value, np.asarray(np.nan_to_num(array - value), np.float64, order="C")
    return value, None


def _may_hide_integers(given: Any) -> bool:
    """NumPy turns integers into floats when they stand beside a float or a missing value."""
    arrow_type = getattr(given, "type", "")
    own_type = str(getattr(given, "dtype", arrow_type))
    return "float" not in own_type.lower() and own_type != "double"


def _rounded_away(given: Any, value: Array) -> Array | None:
    """What the entries of `given` have beyond their float64 values."""
    is_large = np.isfinite(value) & (np.abs(value) >= _EXACT_INTEGERS)
    if not is_large.any():
        return None
    if hasattr(given, "to_pylist"):
        given = given.to_pylist()
    elif value.ndim == 1:
        given = list(given)
    pairs = zip(np.array(given, dtype=object)[is_large], value[is_large], strict=True)
    residual = np.zeros(value.shape)
    residual[is_large] = [int(entry) - int(rounded) for entry, rounded in pairs]
    return residual if residual.any() else None
