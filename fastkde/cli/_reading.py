"""A file as columns of numbers. None is left out or misread without a word."""

import contextlib
import csv
import functools
import glob
import textwrap
import zlib
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np

from fastkde._inputs.frames import pandas_index_columns
from fastkde._util.arrays import Array
from fastkde.cli._numbers import TextColumn
from fastkde.cli._tables import (
    PARQUET_SUFFIXES,
    Columns,
    Naming,
    OutputTable,
    Source,
    database,
    fetch,
    quoted,
    shown,
)
from fastkde.cli._text import LONGEST_CAUSE, TextOptions, read_text

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SIGNED = ("tinyint", "smallint", "integer", "bigint")
_NUMPY_NUMBERS = {*_SIGNED, *(f"u{name}" for name in _SIGNED), "float", "double"}
_READ_AS_TEXT = {"varchar", "decimal", "hugeint"}  # through their digits


class InputFile:
    """A file's rows, in order. Every error names the file.

    Samples must be complete. Points may have missing values, and an empty row is such a point.
    """

    def __init__(self, path: str, options: TextOptions, holds_points: bool = False) -> None:
        if not Path(path).is_file():
            raise FileNotFoundError(f"{path}: there is no such file.")
        self.path = path
        self._holds_points = holds_points
        self._decimal = options.decimal
        self._numbers = Columns()
        with self._naming_the_file():
            source = _read(path, options, holds_points)
        self._rows = source.rows
        self._index = source.index_columns
        self.naming = source.naming
        self.left_out = source.left_out
        self.names = list(self._rows.columns)
        kinds = [kind.id for kind in self._rows.types]
        self._kinds = dict(zip(self.names, kinds, strict=True))
        self._text = functools.cache(functools.partial(TextColumn, self._rows))

    def resolve(self, name: str, by_position: bool = True) -> str:
        if name in self.names:
            return name
        if by_position and name.isdecimal() and int(name) < len(self.names):
            return self.names[int(name)]
        message = f"{self.path}: has no column {name!r}. Its columns are {', '.join(self.names)}."
        if self.naming == "comment":
            message += " Those are the words of a comment; pass --no-header if they are no names."
        raise ValueError(message)

    def numeric_names(self, besides: str | None = None) -> list[str]:
        """The columns that hold numbers, or are meant to. An index counts only if it is alone."""
        names = [name for name in self.names if name != besides and self._is_numeric(name)]
        if not names:
            raise ValueError(
                f"{self.path}: has no rows of numbers under {', '.join(self.names)}. If those are "
                "not its columns, look for a stray quote, or see --skip and --delimiter."
            )
        return [name for name in names if name not in self._index] or names

    def columns(self, names: list[str]) -> Columns:
        """As numbers. A missing one is NaN, or masked among integers."""
        if len(set(names)) < len(names):
            raise ValueError("--columns: names a column twice.")
        with self._naming_the_file():
            texts = [self._text(name) for name in names if self._kinds[name] == "varchar"]
            if not self._decimal and any(text.has_decimal_commas() for text in texts):
                self._decimal = ","
            columns = Columns({name: self._values(name) for name in names})
        for name, values in columns.items():
            if not np.ma.is_masked(values):
                self._numbers[name] = values
        return columns

    def as_read(self) -> OutputTable:
        """The rows, with the columns that were used as numbers."""
        untouched = ", ".join(quoted(name) for name in self.names if name not in self._numbers)
        others = self._rows.select(untouched) if untouched else None
        return OutputTable(names=self.names, numbers=self._numbers, others=others)

    def _is_numeric(self, name: str) -> bool:
        if self._kinds[name] in _READ_AS_TEXT:
            return self._text(name).is_numeric()
        return self._kinds[name] in _NUMPY_NUMBERS

    def _values(self, name: str) -> Array:
        kind = self._kinds[name]
        if kind in _READ_AS_TEXT:
            decimal_commas = self._decimal == "," and kind == "varchar"
            values = self._text(name).values(decimal_commas)
        elif kind in _NUMPY_NUMBERS:
            values = fetch(self._rows, quoted(name))
        else:
            raise ValueError(f"column {name!r} holds {kind} values, not numbers.")
        if not self._holds_points:
            self._check_finite(name, values)
        if values.dtype.kind == "f":
            return np.ma.filled(values, np.nan)
        return values if np.ma.is_masked(values) else np.asarray(values)  # NaN would cost digits

    def _check_finite(self, name: str, values: Array) -> None:
        finite = np.ma.filled(np.isfinite(values), False)
        if finite.all():
            return
        row = int(finite.argmin())
        (cells,) = self._rows.select("COLUMNS(*)::VARCHAR").limit(1, offset=row).fetchall()
        raise ValueError(
            f"column {name!r} is missing or not finite in data row {row + 1}, {shown(cells)}. "
            "Fill it, or drop the row."
        )

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ValueError(
                f"{self.path}: cannot be decoded ({error}). Pass --encoding, such as cp1252."
            ) from error
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from error
        except (duckdb.Error, csv.Error, zlib.error, EOFError, OSError) as error:
            cause = textwrap.shorten(str(error), LONGEST_CAUSE)
            raise ValueError(f"{self.path}: cannot be read ({cause}).") from error


def _read(path: str, options: TextOptions, holds_points: bool) -> Source:
    suffix = Path(path).suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        raise ValueError(
            "is a spreadsheet workbook, which fastkde does not read. Save the sheet as CSV."
        )
    if suffix in PARQUET_SUFFIXES:
        return _read_parquet(path)
    if suffix == ".npy":
        return _read_array(path)
    return read_text(path, options, keep_empty_rows=holds_points)


def _read_parquet(path: str) -> Source:
    pattern = glob.escape(str(Path(path).absolute()))
    query = "SELECT value FROM parquet_kv_metadata($file) WHERE key = 'pandas'"
    found = database().execute(query, {"file": pattern}).fetchall()
    metadata = next((value for (value,) in found), None)
    rows = database().read_parquet(pattern, hive_partitioning=False)
    index = pandas_index_columns(rows.columns, metadata)
    return Source(rows=rows, naming="header", index_columns=index)


def _read_array(path: str) -> Source:
    with open(path, "rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.names:
        columns = {name: array[name] for name in array.dtype.names}
    elif array.ndim in (1, 2) and array.dtype.kind in "biuf":
        columns = {f"column{k}": column for k, column in enumerate(np.atleast_2d(array.T))}
    else:
        raise ValueError(
            f"expected numbers of shape (n, d) or (n,); got {array.dtype} of shape {array.shape}."
        )
    native = Columns()
    for name, column in columns.items():
        # DuckDB has neither half precision nor a foreign byte order.
        is_half = column.dtype.char == "e"
        native[name] = column.astype(np.float32 if is_half else column.dtype.newbyteorder("="))
    naming: Naming = "header" if array.dtype.names else "none"
    return Source(rows=native.as_relation(), naming=naming, index_columns=[])
