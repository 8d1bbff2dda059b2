"""Dates and durations that are written as text."""

import contextlib

import duckdb
import pyarrow as pa

from fastkde.cli._numbers import FILLED
from fastkde.cli._tables import Column, aggregate, fetch_column, matches, shown

_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_ZONE = r"Z|[-+]\d\d(?::?\d\d)?"
DATE = rf"\d{{4}}[-/]\d\d[-/]\d\d(?:[T ]{_CLOCK}(?:{_ZONE})?)?"  # the year first leaves no doubt
_DURATION = r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d{1,6})?|\d+ days?"
_DATE_TYPES = (
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
    pa.timestamp("ns"),
    pa.timestamp("ns", "UTC"),
)


def are_times(cells: duckdb.DuckDBPyRelation, date_format: str | None) -> bool:
    """Whether any cell is one, so that a bad cell among them is an error that names it."""
    is_time = f"{_is_date(date_format)} OR {matches('cell', _DURATION)}"
    return bool(cells.filter(is_time).limit(1).fetchall())


def as_times(cells: duckdb.DuckDBPyRelation, name: str, date_format: str | None) -> Column:
    """Null where missing. Raises ValueError for any other cell that is not like the rest."""
    if aggregate(cells, f"bool_and({matches('cell', _DURATION)}) FILTER ({FILLED})"):
        as_interval = f"CASE WHEN {FILLED} THEN replace(cell, ',', '')::INTERVAL END"
        return fetch_column(cells, f"epoch_us({as_interval})").cast(pa.duration("us"))

    strangers = cells.filter(f"{FILLED} AND NOT {_is_date(date_format)}").limit(1).fetchall()
    if strangers:
        raise ValueError(
            f"column {name!r} holds {shown(strangers[0])} among dates or durations. "
            "Correct it, or see --date-format."
        )
    if date_format is not None:
        return fetch_column(cells, _parsed(date_format))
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
