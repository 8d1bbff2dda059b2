"""Tables are held in Arrow. DuckDB splits, searches and writes their text."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import duckdb
import numpy as np
import pyarrow as pa

from fastkde._inputs.times import TimeAxis
from fastkde._util.arrays import Array

PARQUET_SUFFIXES = (".parquet", ".pq")
STANDARD_INPUT = "-"
ARCHIVE_MARK = b"PK\x03\x04"  # how a saved model begins
_SHOWN_CHARACTERS = 60
_serial = itertools.count()

Table: TypeAlias = Any  # Arrow's, which has no types
Column: TypeAlias = Any

# Where a file's column names come from. A comment's words may be only a remark.
Naming = Literal["header", "comment", "none"]


class Source(NamedTuple):
    """What a file holds."""

    table: Table
    naming: Naming
    index_columns: Sequence[str] = ()  # these only label the rows
    left_out: Sequence[str] = ()  # descriptions of what was not read as data
    is_text: bool = False  # if so, every column is text, whatever it stands for


@functools.cache
def database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    return connection


def fresh_name() -> str:
    return f"table_{next(_serial)}"


def unnamed(position: int) -> str:
    """What a column is called if its file gives it no name."""
    return f"column{position}"


def along(positions: Array, time_axis: TimeAxis | None) -> Column:
    """Positions on one of an estimate's axes, as the numbers or the times that it holds."""
    if time_axis is None:
        return pa.array(positions)
    times = pa.array(
        positions if positions.dtype.kind in "mM" else time_axis.from_seconds(positions)
    )
    if time_axis.tzinfo is None:
        return times
    return times.cast(pa.timestamp(times.type.unit, time_axis.tzinfo))


def decoded(column: Column) -> Column:
    """With values in the place of categories."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def quoted(name: str) -> str:
    """A column's name, for SQL."""
    return '"' + name.replace('"', '""') + '"'


def matches(cell: str, pattern: str) -> str:
    """SQL for whether the whole of a cell matches a regular expression."""
    return f"regexp_full_match({cell}, $${pattern}$$)"


def shown(cells: Iterable[str | None]) -> str:
    """The start of a row, for a message."""
    return repr(" | ".join(cell or "" for cell in cells)[:_SHOWN_CHARACTERS])


def as_cells(column: Column) -> duckdb.DuckDBPyRelation:
    """A relation with one column of text, named cell."""
    return database().from_arrow(pa.table({"cell": column})).select("cell::VARCHAR AS cell")


def fetch(rows: duckdb.DuckDBPyRelation, expression: str) -> Array:
    """An expression's value in each row, masked where it is NULL."""
    return np.asanyarray(rows.select(f"{expression} AS value").fetchnumpy()["value"])


def fetch_column(rows: duckdb.DuckDBPyRelation, expression: str) -> Column:
    return rows.select(expression).to_arrow_table().column(0)


def first_where(rows: duckdb.DuckDBPyRelation, condition: str) -> tuple[Any, ...]:
    """The first row that meets it; empty if none does."""
    return next(iter(rows.filter(condition).limit(1).fetchall()), ())


def aggregate(rows: duckdb.DuckDBPyRelation, expression: str) -> Any:
    ((value,),) = rows.aggregate(expression).fetchall()
    return value
