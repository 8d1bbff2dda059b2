"""The in-memory DuckDB database, and the few things that the commands do with its relations."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import duckdb
import numpy as np

from fastkde._util.arrays import Array

_serial = itertools.count()


def fresh_name() -> str:
    return f"table_{next(_serial)}"


@functools.cache
def database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    return connection


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def shown(cells: Iterable[str | None]) -> str:
    """The start of a row, for a message."""
    return repr(" | ".join(cell for cell in cells if cell)[:60])


class Columns(dict[str, Array]):
    """Named arrays, which `KDE` takes as a data frame."""

    @property
    def columns(self) -> list[str]:
        return list(self)

    def as_relation(self) -> duckdb.DuckDBPyRelation:
        name = fresh_name()
        database().register(name, {key: np.ascontiguousarray(array) for key, array in self.items()})
        return database().view(name)


class Source(NamedTuple):
    """What a file holds."""

    rows: duckdb.DuckDBPyRelation
    named: bool  # whether the file names its columns
    row_labels: list[str]  # the columns of a stored index


class Rows(NamedTuple):
    """A table whose columns are partly arrays, and partly still in the database."""

    names: list[str]
    numbers: Columns
    others: duckdb.DuckDBPyRelation | None = None


def side_by_side(rows: duckdb.DuckDBPyRelation | None, numbers: Columns) -> duckdb.DuckDBPyRelation:
    if rows is None:
        return numbers.as_relation()
    left, right, both = (fresh_name() for _ in range(3))
    rows.create_view(left)
    numbers.as_relation().create_view(right)
    # Such a join runs on one thread, so it is finished before the slow work of writing text begins.
    database().execute(f"CREATE TABLE {both} AS FROM {left} POSITIONAL JOIN {right}")
    return database().table(both)


def fetch(rows: duckdb.DuckDBPyRelation, expression: str) -> Array:
    """Masked where it is NULL."""
    return rows.select(f"{expression} AS value").fetchnumpy()["value"]


def aggregate(rows: duckdb.DuckDBPyRelation, expression: str) -> Any:
    ((value,),) = rows.aggregate(expression).fetchall()
    return value


def matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, $${pattern}$$)"
