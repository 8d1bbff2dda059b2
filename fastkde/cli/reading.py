"""A file as columns of numbers. None is left out or misread without a word."""

import glob
import itertools
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from fastkde.arrays import Array
from fastkde.cli.tables import Columns, Rows, database, matches, quoted
from fastkde.cli.text import TextOptions, read_text

# Digits with marks, a currency or a percent sign: meant as a number, whether or not it parses. Dates are not.
_NUMBER_LIKE = r"[-+(\x{2212}\p{Sc}\pZ]*[.,]?\d[\d.,;'\x{2019}\pZ]*([eE][-+]?\d+)?[-)%\p{Sc}\pZ]*"
_DATE = r"\d{1,2}\.\d{1,2}\.(\d\d|\d{4})"
_GROUPED = "[-+]?[1-9][0-9]{0,2}"  # what can stand before a thousands mark
_MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?")
_INTEGERS = {"tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger", "ubigint"}


class Sheet:
    """A file's rows, in order. Text files are read as text, and a column becomes numbers only as a whole."""

    def __init__(self, path: str, options: TextOptions) -> None:
        self._path, self._options, self._numbers = path, options, Columns()
        self._casts: dict[str, Array] = {}
        self._unnamed_first: str | None = None
        self._saw_decimal_commas = False
        if not Path(path).is_file():
            raise FileNotFoundError(f"{path}: there is no such file.")
        pattern, suffix = glob.escape(str(Path(path).absolute())), Path(path).suffix.lower()
        try:
            if suffix == ".npy":
                self._rows, self.named = self._read_array()
            elif suffix in (".parquet", ".pq"):
                self._rows, self.named = database().read_parquet(pattern, hive_partitioning=False), True
            else:
                self._rows, self.named, self._unnamed_first = read_text(path, pattern, options)
        except (duckdb.Error, EOFError, UnicodeError) as error:
            cause = " ".join(
                itertools.takewhile(lambda line: not line.startswith("Possible"), str(error).splitlines()[:4])
            )
            advice = "" if suffix in (".npy", ".parquet", ".pq") else " See --delimiter and --encoding."
            raise ValueError(f"{path}: cannot be read ({cause[:300]}).{advice}") from error
        self.names = list(self._rows.columns)
        self._types = {name: kind.id for name, kind in zip(self.names, self._rows.types, strict=True)}

    def _read_array(self) -> tuple[duckdb.DuckDBPyRelation, bool]:
        with open(self._path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype.names:
            columns = {name: array[name] for name in array.dtype.names}
        elif array.ndim in (1, 2) and array.dtype.kind in "biuf":
            columns = {f"column{k}": column for k, column in enumerate(np.atleast_2d(array.T))}
        else:
            raise ValueError(
                f"{self._path}: expected numbers of shape (n, d) or (n,); got {array.dtype} of shape {array.shape}."
            )
        native = {
            name: column.astype(column.dtype.newbyteorder("=") if column.dtype.char != "e" else "f")
            for name, column in columns.items()
        }
        return Columns(native).as_relation(), bool(array.dtype.names)

    def resolve(self, name: str, by_position: bool = True) -> str:
        if name in self.names:
            return name
        if by_position and name.isdecimal() and int(name) < len(self.names):
            return self.names[int(name)]
        raise ValueError(f"{self._path}: has no column {name!r}. Its columns are {', '.join(self.names)}.")

    def numeric_names(self, besides: str | None) -> list[str]:
        """The columns that hold numbers, or are meant to."""
        names = [name for name in self.names if name != besides and self._meant_as_numbers(name)]
        if not names:
            raise ValueError(
                f"{self._path}: has no rows of numbers under {', '.join(self.names)}. "
                "If those are not its columns, look for a stray quote or pass --delimiter."
            )
        indexed = len(names) > 1 and names[0] == self._unnamed_first and self._counts_rows(names[0])
        return names[1:] if indexed else names

    def _counts_rows(self, name: str) -> bool:
        """As the index that pandas and R write does."""
        values = self._cast(name)
        return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)

    def _meant_as_numbers(self, name: str) -> bool:
        if self._types[name] != "varchar":
            return self._types[name] in {*_INTEGERS, "hugeint", "float", "double", "decimal"}
        if len(values := self._cast(name)) and not np.ma.is_masked(values):
            return True
        cell = quoted(name)
        number_like = f"{matches(cell, _NUMBER_LIKE)} AND NOT {matches(cell, _DATE)}"
        likely = f"CASE WHEN try_cast({cell} AS DOUBLE) IS NOT NULL THEN true ELSE {number_like} END"
        numbers, others = self._one(
            f"count_if({likely}), count_if(CASE WHEN {likely} THEN false ELSE lower({cell}) NOT IN {_MISSING} END)"
        )
        return bool(numbers and numbers >= others)

    def columns(self, names: list[str], allow_missing: bool = False) -> Columns:
        """As numbers. A missing value is NaN if that is allowed, else an error."""
        if len(set(names)) < len(names):
            raise ValueError("--columns: names a column twice.")
        for name in names:
            values = self._numbers[name] = self._parsed(name)
            if not allow_missing and not np.isfinite(values).all():
                row = int(np.isfinite(values).argmin()) + 1
                raise ValueError(
                    f"{self._path}: column {name!r} is missing or not finite in data row {row}. "
                    "Fill it, or drop the row."
                )
        for name in names if self._saw_decimal_commas and not self._options.decimal else ():
            self._refuse_thousands_points(name)
        return Columns({name: self._numbers[name] for name in names})

    def _refuse_thousands_points(self, name: str) -> None:
        grouped = matches(quoted(name), _GROUPED + "[.][0-9]{3}")
        (example,) = self._one(f"any_value({quoted(name)}) FILTER ({grouped})")
        if example:
            raise ValueError(
                f"{self._path}: other columns have decimal commas, so the point in {example!r}, "
                f"in column {name!r}, may mark "
                "thousands. Remove such marks, or use one decimal mark throughout."
            )

    def _parsed(self, name: str) -> Array:
        cell = quoted(name)
        if self._types[name] != "varchar":
            if not self._meant_as_numbers(name):
                raise TypeError(f"{self._path}: column {name!r} holds {self._types[name]} values, not numbers.")
            values = self._fetch(cell if self._types[name] in {*_INTEGERS, "float"} else f"{cell}::DOUBLE")
            return np.ma.filled(values.astype(np.float64), np.nan) if np.ma.is_masked(values) else np.asarray(values)
        values = self._cast(name)
        if self._options.decimal == "," or (np.ma.is_masked(values) and self._has_decimal_commas(name)):
            values = self._fetch(
                f"CASE WHEN NOT contains({cell}, '.') THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END"
            )
        if np.ma.is_masked(values):
            failed = np.flatnonzero(values.mask)
            for row, text in zip(failed, np.ma.filled(self._fetch(cell)[failed], ""), strict=True):
                if text.lower() not in _MISSING:
                    raise ValueError(
                        f"{self._path}: column {name!r} holds {text[:40]!r} in data row {row + 1}, "
                        "which is not a plain number. "
                        "Correct it, or choose other columns with --columns."
                    )
        elif np.abs(values).max(initial=0) >= 2**53:  # float64 would round whole numbers this large
            whole = self._fetch(f"CASE WHEN {matches(cell, '-?[0-9]+')} THEN try_cast({cell} AS BIGINT) END")
            values = values if np.ma.is_masked(whole) else whole
        return np.ma.filled(values, np.nan) if np.ma.is_masked(values) else np.asarray(values)

    def _has_decimal_commas(self, name: str) -> bool:
        if self._options.decimal:
            return False
        cell, grouped = quoted(name), _GROUPED + ",[0-9]{3}"
        commas, doubtful, example = self._one(
            f"count_if(contains({cell}, ',')), count_if({matches(cell, grouped)}), "
            f"any_value({cell}) FILTER (contains({cell}, ','))"
        )
        if commas and commas == doubtful:
            raise ValueError(
                f"{self._path}: in column {name!r}, the comma in {example!r} could mark decimals or thousands. "
                "Pass --decimal , or remove the thousands marks."
            )
        self._saw_decimal_commas |= bool(commas)
        return bool(commas)

    def as_read(self) -> Rows:
        """The rows, with the columns that were used as numbers."""
        untouched = ", ".join(quoted(name) for name in self.names if name not in self._numbers)
        return Rows(self.names, self._numbers, self._rows.select(untouched) if untouched else None)

    def _cast(self, name: str) -> Array:
        """Masked where a cell is not a plain number."""
        if name not in self._casts:
            self._casts[name] = self._fetch(f"try_cast({quoted(name)} AS DOUBLE)")
        return self._casts[name]

    def _fetch(self, expression: str) -> Array:
        return self._rows.select(f"{expression} AS value").fetchnumpy()["value"]

    def _one(self, expressions: str) -> tuple[Any, ...]:
        return self._rows.aggregate(expressions).fetchall()[0]
