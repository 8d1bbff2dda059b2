"""Dates and durations, which an estimate holds as seconds: since 1970 in UTC, for a date."""

import contextlib
import datetime
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from fastkde._inputs import nesting
from fastkde._util.arrays import Array, is_instance, to_host

_CALENDAR_UNITS = ("Y", "M")  # of no fixed length
_UNITS_OF_RESULTS = ("ns", "us", "s")  # the first that can hold the result is used
_MOST_TICKS = 9e18  # a little under 2^63
_TYPE_NAMES = ("date", "timestamp", "timedelta", "duration")  # how each library's types begin
_EPOCH = datetime.date(1970, 1, 1)
SCALARS = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


@dataclass(frozen=True)
class TimeAxis:
    """What a column of times holds."""

    kind: Literal["date", "duration"]
    zone: str | None = None  # None for durations, and for dates as a wall clock shows them

    # NumPy has no zones, so its dates also stand for UTC. That is how ours come back.
    may_be_utc: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        if self.kind == "duration":
            return "durations"
        return "dates with no time zone" if self.zone is None else "dates with a time zone"

    @property
    def tzinfo(self) -> datetime.tzinfo | None:
        """The zone, for showing dates in it. UTC, if it has neither a name nor a fixed offset."""
        import zoneinfo  # slow to load, and seldom needed

        if self.zone is None:
            return None
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(self.zone.removeprefix("UTC"), "%z").tzinfo
        with contextlib.suppress(ValueError, KeyError):
            return zoneinfo.ZoneInfo(self.zone)
        return datetime.UTC

    def admits(self, given: "TimeAxis") -> bool:
        """Whether those times can be compared with these."""
        zones_agree = (self.zone is None) == (given.zone is None)
        return self.kind == given.kind and (zones_agree or given.may_be_utc)

    def from_seconds(self, seconds: Array, residual: Array | None = None) -> Array:
        """As datetime64 or timedelta64, on the host. What is not finite becomes NaT."""
        seconds = np.asarray(to_host(seconds), np.float64)
        is_finite = np.isfinite(seconds)
        seconds = np.where(is_finite, seconds, 0.0)
        unit = _finest_unit(float(np.abs(seconds).max(initial=0.0)))
        per_second = ticks_per_second(unit)
        whole = np.trunc(seconds)
        fraction = seconds - whole
        if residual is not None:
            fraction += to_host(residual)
        ticks = whole.astype(np.int64) * per_second
        ticks += np.rint(fraction * per_second).astype(np.int64)
        name = "datetime64" if self.kind == "date" else "timedelta64"
        times = np.asarray(ticks).astype(f"{name}[{unit}]")
        times[~is_finite] = "NaT"
        return times


DURATIONS = TimeAxis("duration")
_NUMPY_DATES = TimeAxis("date", may_be_utc=True)

# For each axis, None if it holds plain numbers. None in place of the tuple, if they all do.
Times: TypeAlias = tuple[TimeAxis | None, ...] | None


def for_axes(axes: Sequence[TimeAxis | None]) -> Times:
    return tuple(axes) if any(axes) else None


def ticks_per_second(unit: Any) -> int:
    return int(np.timedelta64(1, "s") // np.timedelta64(1, unit))


def _finest_unit(seconds: float) -> str:
    for unit in _UNITS_OF_RESULTS:
        if seconds * ticks_per_second(unit) < _MOST_TICKS:
            return unit
    raise ValueError(f"A result of {seconds:.3g} seconds is beyond the range of NumPy's times.")


def in_seconds(times: Array, argument: str) -> tuple[Array, Array | None]:
    """A datetime64 or timedelta64 array as float64 values, and what they lack. NaT gives NaN."""
    unit, _ = np.datetime_data(times.dtype)
    if unit in _CALENDAR_UNITS and times.dtype.kind == "m":
        raise ValueError(f"{argument}: months and years have no fixed length. Use days.")
    times = times.astype(np.promote_types(times.dtype, f"{times.dtype.kind}8[s]"), copy=False)
    unit, _ = np.datetime_data(times.dtype)
    per_second = ticks_per_second(unit)

    is_missing = np.isnat(times)
    ticks = np.where(is_missing, 0, times.astype(np.int64))
    whole = ticks // per_second
    whole += whole < 0  # towards 0, so that a short negative duration does not cancel
    remainder = ticks - whole * per_second
    value = np.where(is_missing, np.nan, whole + remainder / per_second)
    residual = np.where(is_missing, 0.0, remainder - (value - whole) * per_second) / per_second
    return value, np.asarray(residual) if residual.any() else None


def of_array(array: Array) -> TimeAxis:
    return _NUMPY_DATES if array.dtype.kind == "M" else DURATIONS


def is_column_of_times(given: Any) -> bool:
    """Whether it is a series, an index or an array of times, of pandas, Polars or Arrow."""
    dtype = getattr(given, "dtype", None)
    if is_instance(dtype, "pandas", "CategoricalDtype"):
        return is_column_of_times(given.dtype.categories)
    if isinstance(dtype, np.dtype):
        return dtype.kind in "mM" and type(given).__module__.startswith("pandas")
    own_type = getattr(given, "type", "") if dtype is None else dtype
    return hasattr(given, "__len__") and str(own_type).lower().startswith(_TYPE_NAMES)


def of_column(column: Any) -> tuple[Array, TimeAxis]:
    """Such a column as a NumPy array, in UTC if it has a zone."""
    import narwhals  # slow to import, and of no use to those who pass arrays

    if is_instance(column, "pyarrow", "Array"):
        import pyarrow

        column = pyarrow.chunked_array([column])
    elif type(column).__module__.startswith("pandas"):
        import pandas

        column = pandas.Series(column)
        if isinstance(column.dtype, pandas.CategoricalDtype):
            column = column.astype(column.dtype.categories.dtype)
    series = narwhals.from_native(column, series_only=True)
    if series.dtype == narwhals.Duration:
        return np.asarray(series.to_numpy()), DURATIONS
    if series.dtype != narwhals.Datetime:
        series = series.cast(narwhals.Datetime("ms"))
    zone = getattr(series.dtype, "time_zone", None)
    if zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return np.asarray(series.to_numpy()), TimeAxis("date", zone)


def of_scalar(entry: Any) -> tuple[Any, TimeAxis]:
    """One of `SCALARS` as NumPy's."""
    if hasattr(entry, "to_timedelta64"):  # pandas' own, which may have nanoseconds
        entry = entry.to_timedelta64()
    if isinstance(entry, np.generic):
        return entry, of_array(np.asarray(entry))
    if isinstance(entry, datetime.timedelta):
        return np.timedelta64(entry), DURATIONS
    zone = getattr(entry, "tzinfo", None)
    axis = TimeAxis("date", None if zone is None else str(zone))
    if hasattr(entry, "to_datetime64"):
        return entry.to_datetime64(), axis
    if zone is not None:
        entry = entry.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(entry), axis


def of_days(objects: Array) -> Array | None:
    """`datetime.date` objects as datetime64, quickly. None if there is anything else but None."""
    if set(map(type, objects.flat)) - {type(None)} != {datetime.date}:
        return None
    is_present = np.not_equal(objects, None)  # type: ignore[call-overload]
    ordinals = np.fromiter(map(datetime.date.toordinal, objects[is_present]), np.int64)
    days = np.full(objects.shape, "NaT", "datetime64[D]")
    days[is_present] = ordinals - _EPOCH.toordinal()
    return days


def as_objects(given: Any) -> Array:
    """An array of the entries as they are. NumPy would take an integer beside a time for one."""

    def entries(value: Any) -> Any:
        if isinstance(value, nesting.LISTS):
            return [entries(entry) for entry in value]
        if is_column_of_times(value):
            return [entry.as_py() if hasattr(entry, "as_py") else entry for entry in value]
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            array = np.asarray(value)
            return [entries(entry) for entry in array] if array.ndim else array[()]
        return value

    return np.array(entries(given), dtype=object)


def common(axes: Sequence[TimeAxis | None], argument: str) -> TimeAxis | None:
    """What entries that share a column hold. A number among times is in seconds."""
    found = sorted((axis for axis in axes if axis is not None), key=lambda axis: axis.may_be_utc)
    if not found:
        return None
    for other in found:
        if not found[0].admits(other):
            raise TypeError(f"{argument}: one column holds both {found[0]} and {other}.")
    return found[0]


def check_fit(given: TimeAxis | None, axis: TimeAxis | None, argument: str, name: Hashable) -> None:
    """That positions may be placed on the data's column of this name. Numbers always may."""
    if given is None or (axis is not None and axis.admits(given)):
        return
    way_out = "Convert one to the other."
    if axis is not None and axis.kind == given.kind:
        way_out = "Give a time zone to both, or to neither."
    raise TypeError(
        f"{argument}: has {given} where the data's column {name!r} has {axis or 'numbers'}. "
        f"{way_out}"
    )
