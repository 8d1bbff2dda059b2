"""A file as columns of numbers. None is left out or misread without a word."""

import contextlib
import csv
import functools
import glob
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np

from fastkde._util.arrays import Array
from fastkde.cli._layout import TextOptions
from fastkde.cli._numbers import TextColumn
from fastkde.cli._tables import Columns, Rows, Source, database, fetch, quoted, shown
from fastkde.cli._text import read_text

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_INTEGERS = {
    "tinyint",
    "smallint",
    "integer",
    "bigint",
    "utinyint",
    "usmallint",
    "uinteger",
    "ubigint",
}
_NUMPY_NUMBERS = {*_INTEGERS, "float", "double"}
_READ_AS_TEXT = {"varchar", "decimal", "hugeint"}  # through their digits


class Sheet:
    """A file's rows, in order. Every error names the file."""

    def __init__(self, path: str, options: TextOptions) -> None:
        self._path = path
        self._decimal = options.decimal
        self._numbers = Columns()
        if not Path(path).is_file():
            raise FileNotFoundError(f"{path}: there is no such file.")
        with self._naming_the_file():
            source = _read(path, options)
        self._rows = source.rows
        self._row_labels = source.row_labels
        self.named = source.named
        self.names = list(self._rows.columns)
        self._types = {
            name: kind.id for name, kind in zip(self.names, self._rows.types, strict=True)
        }
        self._text = functools.cache(functools.partial(TextColumn, self._rows))

    def resolve(self, name: str, by_position: bool = True) -> str:
        if name in self.names:
            return name
        if by_position and name.isdecimal() and int(name) < len(self.names):
            return self.names[int(name)]
        raise ValueError(
            f"{self._path}: has no column {name!r}. Its columns are {', '.join(self.names)}."
        )

    def numeric_names(self, besides: str | None) -> list[str]:
        """The columns that hold numbers, or are meant to. An index counts only if there is no other."""
        names = [name for name in self.names if name != besides and self._is_numeric(name)]
        if not names:
            raise ValueError(
                f"{self._path}: has no rows of numbers under {', '.join(self.names)}. "
                "If those are not its columns, look for a stray quote, or see --skip and --delimiter."
            )
        return [name for name in names if name not in self._row_labels] or names

    def columns(self, names: list[str], allow_missing: bool = False) -> Columns:
        """As numbers. A missing value is masked if that is allowed, else an error."""
        if len(set(names)) < len(names):
            raise ValueError("--columns: names a column twice.")
        with self._naming_the_file():
            texts = [self._text(name) for name in names if self._types[name] == "varchar"]
            if not self._decimal and any(text.has_decimal_commas() for text in texts):
                self._decimal = ","
            columns = Columns({name: self._values(name, allow_missing) for name in names})
        self._numbers.update(
            {name: values for name, values in columns.items() if not np.ma.is_masked(values)}
        )
        return columns

    def as_read(self) -> Rows:
        """The rows, with the columns that were used as numbers."""
        untouched = ", ".join(quoted(name) for name in self.names if name not in self._numbers)
        return Rows(self.names, self._numbers, self._rows.select(untouched) if untouched else None)

    def _is_numeric(self, name: str) -> bool:
        if self._types[name] in _READ_AS_TEXT:
            return self._text(name).is_numeric()
        return self._types[name] in _NUMPY_NUMBERS

    def _values(self, name: str, allow_missing: bool) -> Array:
        kind = self._types[name]
        if kind in _READ_AS_TEXT:
            values = self._text(name).values(
                decimal_commas=self._decimal == "," and kind == "varchar"
            )
        elif kind in _NUMPY_NUMBERS:
            values = fetch(self._rows, quoted(name))
        else:
            raise ValueError(f"column {name!r} holds {kind} values, not numbers.")
        finite = np.ma.filled(np.isfinite(values), False)
        if not allow_missing and not finite.all():
            row = int(finite.argmin())
            (cells,) = self._rows.select("COLUMNS(*)::VARCHAR").limit(1, offset=row).fetchall()
            raise ValueError(
                f"column {name!r} is missing or not finite in data row {row + 1}, {shown(cells)}. "
                "Fill it, or drop the row."
            )
        is_masked_integer = (
            np.ma.is_masked(values) and values.dtype.kind != "f"
        )  # NaN would cost it digits
        return (
            values
            if is_masked_integer
            else np.ma.filled(values, np.nan if values.dtype.kind == "f" else 0)
        )

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ValueError(
                f"{self._path}: cannot be decoded ({error}). Pass --encoding, such as cp1252."
            ) from error
        except ValueError as error:
            raise ValueError(f"{self._path}: {error}") from error
        except (duckdb.Error, csv.Error, zlib.error, EOFError, OSError) as error:
            raise ValueError(f"{self._path}: cannot be read ({str(error)[:300]}).") from error


def _read(path: str, options: TextOptions) -> Source:
    suffix = Path(path).suffix.lower()
    if suffix in _WORKBOOKS:
        raise ValueError(
            "is a spreadsheet workbook, which fastkde does not read. Save the sheet as CSV."
        )
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix == ".npy":
        return _read_array(path)
    return read_text(path, options)


def _read_parquet(path: str) -> Source:
    pattern = glob.escape(str(Path(path).absolute()))
    query = "SELECT value FROM parquet_kv_metadata($file) WHERE key = 'pandas'"
    index = []
    for (metadata,) in database().execute(query, {"file": pattern}).fetchall():
        index = json.loads(metadata).get("index_columns", [])
    return Source(
        database().read_parquet(pattern, hive_partitioning=False), named=True, row_labels=index
    )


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
    for (
        name,
        column,
    ) in columns.items():  # DuckDB has neither half precision nor a foreign byte order
        native[name] = column.astype(
            np.float32 if column.dtype.char == "e" else column.dtype.newbyteorder("=")
        )
    return Source(native.as_relation(), named=bool(array.dtype.names), row_labels=[])
