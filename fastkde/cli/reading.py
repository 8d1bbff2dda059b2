"""Tables from files. DuckDB reads them; this module sees that no row or number goes missing on the way."""

import functools
import glob
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from fastkde.arrays import Array

_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
# Digits with marks, a currency or a percent sign: meant as a number, whether or not it parses. Dates are not.
_NUMBER_LIKE = r"[-+(\x{2212}\p{Sc}\pZ]*[.,]?\d[\d.,;'\x{2019}\pZ]*([eE][-+]?\d+)?[-)%\p{Sc}\pZ]*"
_DATE = r"\d{1,2}\.\d{1,2}\.(\d\d|\d{4})"
_MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?")
_MOST_TITLE_ROWS = 50
_INTEGERS = {"tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger", "ubigint"}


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
        name = f"arrays_{next(_serial)}"
        database().register(name, {key: np.ascontiguousarray(array) for key, array in self.items()})
        return database().view(name)


_serial = itertools.count()


class TextOptions(NamedTuple):
    delimiter: str | None
    decimal: str | None
    header: bool | None
    encoding: str


class Sheet:
    """A file's rows, in order. Text files are read as text, and a column becomes numbers only as a whole."""

    def __init__(self, path: str, options: TextOptions) -> None:
        self._path, self._options, self._numbers = path, options, Columns()
        self._unnamed_first: str | None = None
        if not Path(path).is_file():
            raise FileNotFoundError(f"{path}: there is no such file.")
        pattern, suffix = glob.escape(str(Path(path).absolute())), Path(path).suffix.lower()
        try:
            if suffix == ".npy":
                self._rows, self.named = self._read_array()
            elif suffix in (".parquet", ".pq"):
                self._rows, self.named = database().read_parquet(pattern, hive_partitioning=False), True
            else:
                self._rows, self.named = self._read_text(pattern)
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

    def _read_text(self, pattern: str) -> tuple[duckdb.DuckDBPyRelation, bool]:
        options, table = self._options, f"text_{next(_serial)}"
        given = {"comment": "", "encoding": options.encoding} | (
            {"delim": options.delimiter} if options.delimiter else {}
        )
        arguments, values = "?" + "".join(f", {name} = ?" for name in given), [pattern, *given.values()]
        ((skipped,),) = database().execute(f"SELECT SkipRows FROM sniff_csv({arguments})", values).fetchall()
        source = f"read_csv({arguments}, skip = {skipped}, header = false, all_varchar = true, quote = '\"', hive_partitioning = false)"
        database().execute(
            f"CREATE TABLE {table} AS SELECT nullif(trim(COLUMNS(*)), '') AS \"\\0\" FROM {source}", values
        )
        fields = database().table(table).columns
        filled = f"FROM {table} WHERE coalesce({', '.join(fields)}) IS NOT NULL"
        top = database().execute(f"SELECT rowid, * {filled} LIMIT {_MOST_TITLE_ROWS}").fetchall()
        if not top:
            raise ValueError(f"{self._path}: is empty.")
        header = self._header(top)
        self._check_titles(skipped, header is not None)
        names = [cell or field for cell, field in zip(header[1:], fields, strict=True)] if header else fields
        if len(names) == 1 and re.search("[,;\t]", names[0]) and not options.delimiter:
            raise ValueError(
                f"{self._path}: its rows do not all have the fields of its header, {names[0]!r}. Mend them, or pass --delimiter."
            )
        if len({name.lower() for name in names}) < len(names):
            raise ValueError(
                f"{self._path}: two columns have the same name, in {', '.join(names)}. Rename one."
            )
        self._unnamed_first = fields[0] if header and not header[1] else None
        renamed = ", ".join(f"{field} AS {quoted(name)}" for field, name in zip(fields, names, strict=True))
        return database().sql(
            f"SELECT {renamed} {filled} AND rowid > {header[0] if header else -1}"
        ), header is not None

    def _header(self, top: list[tuple[Any, ...]]) -> tuple[Any, ...] | None:
        """The fullest row above the first number. DuckDB's own guess can take a row of data for names."""
        if self._options.header is not None:
            return top[0] if self._options.header else None
        if len(top[0]) > 2 and top[0][1:] == tuple(map(str, range(len(top[0]) - 1))):
            raise ValueError(
                f"{self._path}: its first row, 0, 1, ..., could be names or data. Pass --header or --no-header."
            )
        above = itertools.takewhile(
            lambda row: not any(re.fullmatch(_NUMBER, cell or "") for cell in row[1:]), top
        )
        return min(above, key=lambda row: row.count(None), default=None)

    def _check_titles(self, skipped: int, has_header: bool) -> None:
        """DuckDB takes all lines above a change in the number of fields for titles, even lines of data."""
        with open(self._path, encoding=self._options.encoding) as file:
            titles = [
                (number, line.strip())
                for number, line in enumerate(itertools.islice(file, skipped), 1)
                if line.strip()
            ]
        for number, line in titles:
            if re.search(rf"(^|[,;\t|]) *{_NUMBER} *([,;\t|]|$)", line) and (
                not has_header or not re.search("[^\\W\\deE]", line)
            ):
                raise ValueError(
                    f"{self._path}: line {number}, {line[:60]!r}, has other fields than line {skipped + 1}. Mend the rows that differ."
                )
        if titles and not has_header and not self._options.delimiter:
            raise ValueError(
                f"{self._path}: line {titles[-1][0]}, {titles[-1][1][:60]!r}, could be a title, or a header with too few fields. "
                "Say which character parts the fields with --delimiter; for one column of decimal commas, pass ';'."
            )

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
                f"{self._path}: has no rows of numbers under {', '.join(self.names)}. If those are not its columns, pass --delimiter."
            )
        return (
            names[1:]
            if len(names) > 1 and names[0] == self._unnamed_first and self._counts_rows(names[0])
            else names
        )

    def _counts_rows(self, name: str) -> bool:
        """As the index that pandas and R write does."""
        values = self._fetch(f"try_cast({quoted(name)} AS DOUBLE)")
        return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)

    def _meant_as_numbers(self, name: str) -> bool:
        if self._types[name] != "varchar":
            return self._types[name] in {*_INTEGERS, "hugeint", "float", "double", "decimal"}
        cell = quoted(name)
        likely = f"CASE WHEN try_cast({cell} AS DOUBLE) IS NOT NULL THEN true ELSE {_matches(cell, _NUMBER_LIKE)} AND NOT {_matches(cell, _DATE)} END"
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
                    f"{self._path}: column {name!r} is missing or not finite in data row {row}. Fill it, or drop the row."
                )
        return Columns({name: self._numbers[name] for name in names})

    def _parsed(self, name: str) -> Array:
        cell = quoted(name)
        if self._types[name] != "varchar":
            if not self._meant_as_numbers(name):
                raise TypeError(
                    f"{self._path}: column {name!r} holds {self._types[name]} values, not numbers."
                )
            values = self._fetch(cell if self._types[name] in {*_INTEGERS, "float"} else f"{cell}::DOUBLE")
            return (
                np.ma.filled(values.astype(np.float64), np.nan)
                if np.ma.is_masked(values)
                else np.asarray(values)
            )
        values = self._fetch(f"try_cast({cell} AS DOUBLE)")
        if self._options.decimal == "," or (np.ma.is_masked(values) and self._has_decimal_commas(name)):
            values = self._fetch(
                f"CASE WHEN NOT contains({cell}, '.') THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END"
            )
        if np.ma.is_masked(values):
            failed = np.flatnonzero(values.mask)
            for row, text in zip(failed, np.ma.filled(self._fetch(cell)[failed], ""), strict=True):
                if text.lower() not in _MISSING:
                    raise ValueError(
                        f"{self._path}: column {name!r} holds {text[:40]!r} in data row {row + 1}, which is not a plain number. "
                        "Correct it, or choose other columns with --columns."
                    )
        elif np.abs(values).max(initial=0) >= 2**53:  # float64 would round whole numbers this large
            whole = self._fetch(f"CASE WHEN {_matches(cell, '-?[0-9]+')} THEN try_cast({cell} AS BIGINT) END")
            values = values if np.ma.is_masked(whole) else whole
        return np.ma.filled(values, np.nan) if np.ma.is_masked(values) else np.asarray(values)

    def _has_decimal_commas(self, name: str) -> bool:
        if self._options.decimal:
            return False
        cell, grouped = quoted(name), r"[-+]?[1-9]\d{0,2},\d{3}"
        commas, doubtful, example = self._one(
            f"count_if(contains({cell}, ',')), count_if({_matches(cell, grouped)}), any_value({cell}) FILTER (contains({cell}, ','))"
        )
        if commas and commas == doubtful:
            raise ValueError(
                f"{self._path}: in column {name!r}, the comma in {example!r} could mark decimals or thousands. "
                "Pass --decimal , or remove the thousands marks."
            )
        return bool(commas)

    def as_read(self) -> duckdb.DuckDBPyRelation:
        """The rows, with the columns that were used as numbers."""
        untouched = [name for name in self.names if name not in self._numbers]
        numbers = self._numbers.as_relation()
        both = (
            side_by_side(self._rows.select(", ".join(map(quoted, untouched))), numbers)
            if untouched
            else numbers
        )
        return both.select(", ".join(map(quoted, self.names)))

    def _fetch(self, expression: str) -> Array:
        return self._rows.select(f"{expression} AS value").fetchnumpy()["value"]

    def _one(self, expressions: str) -> tuple[Any, ...]:
        return self._rows.aggregate(expressions).fetchall()[0]


def side_by_side(left: duckdb.DuckDBPyRelation, right: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    names = [f"side_{next(_serial)}" for _ in range(2)]
    left.create_view(names[0])
    right.create_view(names[1])
    return database().sql(f"FROM {names[0]} POSITIONAL JOIN {names[1]}")


def _matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, $${pattern}$$)"
