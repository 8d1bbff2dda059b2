"""Dates and durations that are written as text."""

import contextlib

import duckdb
import pyarrow as pa

from fastkde._inputs.times import ticks_per_second
from fastkde.cli._numbers import FILLED
from fastkde.cli._tables import Column, aggregate, fetch_column, first_where, matches, shown

_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_ZONE = r"Z|[-+]\d\d(?::?\d\d)?"
DATE = rf"\d{{4}}[-/]\d\d[-/]\d\d(?:[T ]{_CLOCK}(?:{_ZONE})?)?"  # the year first leaves no doubt
_DURATION = r"(?:([-+]?\d+) days?,? ?)?(?:([-+]?)(\d+):(\d\d):(\d\d)(?:\.(\d{1,9}))?)?"
_DURATION_PARTS = ["days", "sign", "hours", "minutes", "seconds", "fraction"]
_IS_DURATION = f"(cell <> '' AND {matches('cell', _DURATION)})"
_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_DECIMALS_IN = {"us": 6, "ns": 9}
_DATE_TYPES = (
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
    pa.timestamp("ns"),
    pa.timestamp("ns", "UTC"),
)


def are_times(cells: duckdb.DuckDBPyRelation, date_format: str | None) -> bool:
    """Whether any cell is one, so that a bad cell among them is an error that names it."""
    return bool(first_where(cells, f"{_is_date(date_format)} OR {_IS_DURATION}"))


def as_times(cells: duckdb.DuckDBPyRelation, name: str, date_format: str | None) -> Column:
    """Null where missing. Raises ValueError for any other cell that is not like the first time."""
    is_date = _is_date(date_format)
    with_kinds = cells.select(f"cell, {is_date} AS is_date")
    _, are_dates = first_where(with_kinds, f"is_date OR {_IS_DURATION}")
    stranger = first_where(cells, f"{FILLED} AND NOT ({is_date if are_dates else _IS_DURATION})")
    if stranger:
        raise ValueError(
            f"column {name!r} holds {shown(stranger)} among "
            f"{'dates' if are_dates else 'durations'}. Correct it, or see --date-format."
        )
    return _as_dates(cells, name, date_format) if are_dates else _as_durations(cells)


def _as_durations(cells: duckdb.DuckDBPyRelation) -> Column:
    """The days have a sign of their own, as Python and pandas write -1 days +23:00:00."""
    extract = f"regexp_extract(cell, $$^{_DURATION}$$ || '$', {_DURATION_PARTS})"
    parts = cells.select(f"cell, unnest({extract})")
    unit = "ns" if aggregate(parts, "max(length(fraction))") > _DECIMALS_IN["us"] else "us"
    per_second = ticks_per_second(unit)

    def ticks(part: str) -> str:
        return f"coalesce(try_cast({part} AS BIGINT), 0) * {_SECONDS_IN[part] * per_second}"

    fraction = f"rpad(fraction, {_DECIMALS_IN[unit]}, '0')::BIGINT"
    clock = f"{ticks('hours')} + {ticks('minutes')} + {ticks('seconds')} + {fraction}"
    total = f"{ticks('days')} + if(sign = '-', -1, 1) * ({clock})"
    return fetch_column(parts, f"CASE WHEN {FILLED} THEN {total} END").cast(pa.duration(unit))


def _as_dates(cells: duckdb.DuckDBPyRelation, name: str, date_format: str | None) -> Column:
    if date_format is not None:
        dates = fetch_column(cells, _parsed(date_format))
        # DuckDB labels instants with this machine's zone.
        return dates if dates.type.tz is None else dates.cast(pa.timestamp(dates.type.unit, "UTC"))
    dates = fetch_column(cells, f"CASE WHEN {FILLED} THEN replace(cell, '/', '-') END")
    for date_type in _DATE_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            return dates.cast(date_type)
    raise ValueError(
        f"column {name!r} has a date that does not exist, or times both with and without a zone."
    )


def _is_date(date_format: str | None) -> str:
    return matches("cell", DATE) if date_format is None else f"{_parsed(date_format)} IS NOT NULL"


def _parsed(date_format: str) -> str:
    return f"try_strptime(cell, {duckdb.ConstantExpression(date_format)})"
