"""The in-memory DuckDB database, and the few things that the commands do with its relations."""

import functools
import itertools

import duckdb
import numpy as np

from fastkde.arrays import Array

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


class Columns(dict[str, Array]):
    """Named arrays, which `KDE` takes as a data frame."""

    @property
    def columns(self) -> list[str]:
        return list(self)

    def as_relation(self) -> duckdb.DuckDBPyRelation:
        name = fresh_name()
        database().register(name, {key: np.ascontiguousarray(array) for key, array in self.items()})
        return database().view(name)


def side_by_side(left: duckdb.DuckDBPyRelation, right: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    names = [fresh_name() for _ in range(2)]
    left.create_view(names[0])
    right.create_view(names[1])
    return database().sql(f"FROM {names[0]} POSITIONAL JOIN {names[1]}")


def matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, $${pattern}$$)"
