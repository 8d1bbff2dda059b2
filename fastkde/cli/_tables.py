"""The in-memory DuckDB database, and the few things that the commands do with its relations."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import duckdb
import numpy as np

from fastkde._util.arrays import Array

PARQUET_SUFFIXES = (".parquet", ".pq")
_SHOWN_CHARACTERS = 60
_serial = itertools.count()

# Where a file's column names come from. A comment's words may be only a remark.
Naming = Literal["header", "comment", "none"]


class Columns(dict[str, Array]):
    """Named arrays, which `KDE` takes as a data frame."""

    @property
    def columns(self) -> list[str]:
        return list(self)

    def as_relation(self) -> duckdb.DuckDBPyRelation:
        view = fresh_name()
        contiguous = {name: np.ascontiguousarray(values) for name, values in self.items()}
        database().register(view, contiguous)
        return database().view(view)


class Source(NamedTuple):
    """What a file holds."""

    rows: duckdb.DuckDBPyRelation
    naming: Naming
    index_columns: list[str]  # these only label the rows
    left_out: Sequence[str] = ()  # descriptions of the lines that were not read as data


class OutputTable(NamedTuple):
    """A table whose columns are partly arrays, and partly still in the database."""

    names: list[str]
    numbers: Columns
    others: duckdb.DuckDBPyRelation | None = None


@functools.cache
def database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    return connection


def fresh_name() -> str:
    return f"table_{next(_serial)}"


def quoted(name: str) -> str:
    """A column's name, for SQL."""
    return '"' + name.replace('"', '""') + '"'


def matches(cell: str, pattern: str) -> str:
    """SQL for whether the whole of a cell matches a regular expression."""
    return f"regexp_full_match({cell}, $${pattern}$$)"


def shown(cells: Iterable[str | None]) -> str:
    """The start of a row, for a message."""
    return repr(" | ".join(cell for cell in cells if cell)[:_SHOWN_CHARACTERS])


def fetch(rows: duckdb.DuckDBPyRelation, expression: str) -> Array:
    """An expression's value in each row, masked where it is NULL."""
    return np.asanyarray(rows.select(f"{expression} AS value").fetchnumpy()["value"])


def aggregate(rows: duckdb.DuckDBPyRelation, expression: str) -> Any:
    ((value,),) = rows.aggregate(expression).fetchall()
    return value


def side_by_side(rows: duckdb.DuckDBPyRelation | None, numbers: Columns) -> duckdb.DuckDBPyRelation:
    if rows is None:
        return numbers.as_relation()
    left = fresh_name()
    right = fresh_name()
    both = fresh_name()
    rows.create_view(left)
    numbers.as_relation().create_view(right)
    # Such a join runs on one thread, so it is finished before the slow writing of text begins.
    database().execute(f"CREATE TABLE {both} AS FROM {left} POSITIONAL JOIN {right}")
    return database().table(both)
