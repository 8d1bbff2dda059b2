"""A file's columns as numbers, times or labels. None is left out or misread without a word."""

import contextlib
import csv
import functools
import textwrap
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from fastkde.cli import _times
from fastkde.cli._numbers import TextColumn
from fastkde.cli._sources import read_source
from fastkde.cli._tables import STANDARD_INPUT, Column, Source, Table, is_text, shown, unnamed
from fastkde.cli._text import LONGEST_CAUSE, TextOptions

_UNREADABLE = (duckdb.Error, pa.ArrowException, csv.Error, zlib.error, EOFError, OSError)


class InputFile:
    """A file's rows, in order. Every error names the file."""

    def __init__(self, name: str, source: Source, options: TextOptions) -> None:
        self.name = name
        self.naming = source.naming
        self.left_out = source.left_out
        self.names: list[str] = source.table.column_names
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"{name}: two columns have the same name. Rename one.")
        self._source = source
        self._options = options
        self._decimal = options.decimal
        self._date_format = options.date_format
        self._text = functools.cache(lambda name: TextColumn(source.table[name], name))
        self._used: dict[str, Column] = {}

    @classmethod
    def open(cls, path: str, options: TextOptions, keep_empty_rows: bool = False) -> Self:
        """An empty row that is kept has a missing value in each column."""
        if path != STANDARD_INPUT and not Path(path).exists():
            raise FileNotFoundError(f"{path}: there is no such file.")
        name = "standard input" if path == STANDARD_INPUT else path
        with _naming_the_file(name):
            source = read_source(path, options, keep_empty_rows)
        return cls(name, source, options)

    def without_names(self) -> "InputFile":
        table = self._source.table.rename_columns([unnamed(k) for k in range(len(self.names))])
        return InputFile(
            self.name, self._source._replace(table=table, naming="none"), self._options
        )

    def resolve(self, name: str, by_position: bool = True) -> str:
        if name in self.names:
            return name
        if by_position and name.isdecimal() and int(name) < len(self.names):
            return self.names[int(name)]
        message = f"{self.name}: has no column {name!r}. Its columns are {', '.join(self.names)}."
        if self.naming == "comment":
            message += " Those are the words of a comment; pass --no-header if they are no names."
        raise ValueError(message)

    def default_names(self, besides: Collection[str | None] = ()) -> list[str]:
        """The columns that hold numbers, or are meant to; failing those, times, or an index."""
        names = [name for name in self.names if name not in besides]
        proper = [name for name in names if name not in self._source.index_columns]
        with _naming_the_file(self.name):
            found = (
                list(filter(self._is_numeric, proper))
                or list(filter(self._holds_times, proper))
                or list(filter(self._is_numeric, names))
            )
        if not found:
            raise ValueError(
                f"{self.name}: has no rows of numbers under {', '.join(self.names)}. If those are "
                "not its columns, look for a stray quote, or see --skip and --delimiter."
            )
        return found

    def coordinate_names(self) -> list[str]:
        """The columns that hold numbers or times."""
        return [name for name in self.names if self._is_numeric(name) or self._holds_times(name)]

    def columns(self, names: list[str]) -> Table:
        """As numbers or times. A missing one is null or NaN."""
        if len(set(names)) < len(names):
            raise ValueError("--columns: names a column twice.")
        with _naming_the_file(self.name):
            texts = [self._text(name) for name in names if is_text(self._type(name))]
            numbers = [text for text in texts if not self._holds_times(text.name)]
            if not self._decimal and any(text.has_decimal_commas() for text in numbers):
                self._decimal = ","
            self._used |= {name: self._values(name) for name in names}
        return pa.table({name: self._used[name] for name in names})

    def labels(self, name: str, as_text: bool = False) -> Column:
        """NA is a label, as for North America, unless the file's numbers use it for a gap."""
        column = self._source.table[name]
        if not self._source.is_text:
            return column
        if any(pc.any(pc.equal(self._source.table[used], "NA")).as_py() for used in self._used):
            column = pc.if_else(pc.equal(column, "NA"), None, column)
        typed = None if as_text else TextColumn(column, name).as_labels()
        return column if typed is None else typed

    def check_complete(self, columns: Table, allow_missing: bool) -> None:
        """That each value is finite, or else is missing if that is allowed."""
        for name, column in zip(columns.column_names, columns.columns, strict=True):
            if pa.types.is_floating(column.type):
                self._refuse_any(pc.is_inf(column), name, "infinite", "Correct it")
            if not allow_missing:
                is_missing = column.is_null(nan_is_null=True)
                self._refuse_any(is_missing, name, "missing", "Fill it, or pass --dropna")

    def shown_row(self, row: int) -> str:
        """How an error refers to the row at this position: by its number from 1, and its cells."""
        cells = [_as_text(column[row]) for column in self._source.table.columns]
        return f"data row {row + 1}, {shown(cells)}"

    def passed_through(self, with_types: bool) -> Table:
        """The rows, to be written out again. Text keeps its spelling, but for decimal commas.

        `with_types` gives each column of a text file the type that its cells have, if that loses
        nothing.
        """
        if not self._source.is_text:
            return self._source.table
        return pa.table({name: self.passed_column(name, with_types) for name in self.names})

    def passed_column(self, name: str, with_types: bool) -> Column:
        """One column of `passed_through`."""
        column = self._source.table[name]
        if not self._source.is_text:
            return column
        if with_types:
            typed = self._typed(name)
            return column if typed is None else typed
        if self._decimal == "," and self._as_numbers(name) is not None:
            return pc.replace_substring(column, ",", ".")
        return column

    def _as_numbers(self, name: str) -> Column | None:
        """A column that was used as numbers is such, however they are spelt."""
        text = self._text(name)
        if name not in self._used:
            return text.as_numbers(self._decimal == ",")
        if self._holds_times(name):
            return None
        integers = text.as_integers()
        return self._used[name] if integers is None else integers

    def _typed(self, name: str) -> Column | None:
        numbers = self._as_numbers(name)
        if numbers is not None:
            return numbers
        if self._holds_times(name):
            with contextlib.suppress(ValueError):  # then it is text
                return _times.as_times(self._text(name).cells, name, self._date_format)
        return self._text(name).as_booleans()

    def _type(self, name: str) -> pa.DataType:
        return self._source.table.schema.field(name).type

    def _is_numeric(self, name: str) -> bool:
        kind = self._type(name)
        if is_text(kind) or pa.types.is_decimal(kind):
            return self._text(name).is_numeric and not self._has_formatted_dates(name)
        return pa.types.is_integer(kind) or pa.types.is_floating(kind)

    def _has_formatted_dates(self, name: str) -> bool:
        """Under --date-format, a date may look like a number: 20240131."""
        date_format = self._date_format
        return date_format is not None and _times.are_times(self._text(name).cells, date_format)

    def _holds_times(self, name: str) -> bool:
        kind = self._type(name)
        if is_text(kind):
            cells = self._text(name).cells
            return not self._is_numeric(name) and _times.are_times(cells, self._date_format)
        return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind)

    def _values(self, name: str) -> Column:
        kind = self._type(name)
        if is_text(kind) and self._holds_times(name):
            return _times.as_times(self._text(name).cells, name, self._date_format)
        if is_text(kind) or pa.types.is_decimal(kind):  # through their digits
            return pa.array(self._text(name).values(self._decimal == "," and is_text(kind)))
        if not (self._is_numeric(name) or self._holds_times(name)):
            raise ValueError(f"column {name!r} holds {kind} values, not numbers or times.")
        return self._source.table[name]

    def _refuse_any(self, is_faulty: Column, name: str, fault: str, way_out: str) -> None:
        row = pc.index(is_faulty, True).as_py()
        if row >= 0:
            raise ValueError(
                f"{self.name}: column {name!r} is {fault} in {self.shown_row(row)}. {way_out}."
            )


def _as_text(cell: pa.Scalar) -> str | None:
    """Without pandas, Python has no value for a time in nanoseconds."""
    if not cell.is_valid:
        return None
    return str(cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell)


@contextlib.contextmanager
def _naming_the_file(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{name}: cannot be decoded ({error}). Pass --encoding, such as cp1252."
        ) from error
    except _UNREADABLE as error:
        cause = textwrap.shorten(str(error), LONGEST_CAUSE)
        raise ValueError(f"{name}: cannot be read ({cause}).") from error
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
