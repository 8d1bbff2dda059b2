"""Which columns are numbers, and their values. A column becomes numbers only as a whole."""

import functools
import re

import numpy as np

from fastkde._util.arrays import Array
from fastkde.cli._tables import (
    Column,
    aggregate,
    as_cells,
    fetch,
    fetch_column,
    first_where,
    matches,
    shown,
)

NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?")
FILLED = f"lower(cell) NOT IN {_MISSING}"  # in SQL
# What a spreadsheet or a database writes for a number that it cannot give: #DIV/0!, #NAME?, ####
FAILED_NUMBER = r"#(?:[\w/]+[!?]|(?i:n/?a|nv|error)|##+)"
_MISSING_NUMBER = r"(?i:[-+]?(inf|nan)|n/a|null)|NA|na|[-?]"  # Na is sodium
_VALUE = re.compile(f"{NUMBER}|{_MISSING_NUMBER}|{FAILED_NUMBER}")

# Digits with marks, a currency or a percent sign: meant as a number, whether or not it parses.
_NUMBER_LIKE = r"[-+(\x{2212}\p{Sc}\pZ]*[.,]?\d[\d.,;'\x{2019}\pZ]*([eE][-+]?\d+)?[-)%\p{Sc}\pZ]*"
_DATE = r"\d{1,2}\.\d{1,2}\.(\d\d|\d{4})"
_DAY_OR_MONTH_FIRST = r"\d+[-/.]\w+[-/.]\d+.*|(\d+ \w{3,9}|\w{3,9} \d+,) \d{4}.*"
_SHORT_CLOCK = r"\d+:\d\d"
_THOUSANDS = "[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_EXACT_IN_FLOAT64 = 2**53
# As a program prints a number, so that it is no code such as 007 or +44, nor too long for a float.
_WHOLE = "-?(0|[1-9][0-9]*)"
_SHORTEST = rf"{_WHOLE}(\.0|\.\d*[1-9])?"
_PRINTED = r"-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?[12]?\d{1,2})?|(?i:-?inf(inity)?)"
_OVER_17_DIGITS = r"-?[0.]*[1-9](\.?\d){16,}\.?[1-9]\d*"  # with no exponent, unlike savetxt's


def is_value(cell: str) -> bool:
    """A number, or a mark that stands for one."""
    return _VALUE.fullmatch(cell) is not None


def _as_double(cell: str) -> str:
    """DuckDB alone would read the code 2020_1 as 20201."""
    return f"CASE WHEN NOT contains({cell}, '_') THEN try_cast({cell} AS DOUBLE) END"


class TextColumn:
    """A column of text that may hold numbers."""

    def __init__(self, column: Column, name: str) -> None:
        self.name = name
        self.cells = as_cells(column)

    @functools.cached_property
    def _plain(self) -> Array:
        """Masked where a cell is no plain number."""
        return fetch(self.cells, _as_double("cell"))

    @functools.cached_property
    def is_numeric(self) -> bool:
        """By a majority, so that one bad cell is an error and no reason to leave the column out."""
        if not np.ma.is_masked(self._plain):
            return len(self._plain) > 0
        number_like = f"{matches('cell', _NUMBER_LIKE)} AND NOT {matches('cell', _DATE)}"
        numbers = max(np.ma.count(self._plain), self._count(number_like))
        return numbers > 0 and 2 * numbers >= self._count(FILLED)

    def has_decimal_commas(self) -> bool:
        """Raises ValueError if every comma could as well mark thousands."""
        if not np.ma.is_masked(self._plain):
            return False
        with_commas = self.cells.filter("contains(cell, ',')")
        example = aggregate(with_commas, "any_value(cell)")
        if example and aggregate(with_commas, f"bool_and({matches('cell', _THOUSANDS)})"):
            raise ValueError(
                f"in column {self.name!r}, the comma in {example!r} could mark decimals or "
                "thousands. Pass --decimal , or remove the thousands marks."
            )
        return example is not None

    def values(self, decimal_commas: bool) -> Array:
        """Masked where missing. Raises ValueError for any other cell that is no plain number."""
        values = self._plain
        if decimal_commas:
            marks_thousands = f"contains(cell, '.') AND {matches('cell', _THOUSANDS)}"
            with_point = _as_double("replace(cell, ',', '.')")
            values = fetch(self.cells, f"CASE WHEN NOT ({marks_thousands}) THEN {with_point} END")
        if np.ma.is_masked(values):
            self._check_missing(np.flatnonzero(np.ma.getmaskarray(values)))
        if (np.abs(np.ma.filled(values, 0)) >= _EXACT_IN_FLOAT64).any():
            is_whole = matches("cell", "[-+]?[0-9]+")
            for kind in ("BIGINT", "UBIGINT"):
                as_integer = f"CASE WHEN {is_whole} THEN try_cast(cell AS {kind}) END"
                integers = fetch(self.cells, as_integer)
                if np.ma.count(integers) == np.ma.count(values):
                    return integers
        return values

    def as_integers(self) -> Column | None:
        """With null where missing; None if anything would be lost."""
        as_integer = "try_cast(cell AS BIGINT)"
        if self._all_filled(f"{matches('cell', _WHOLE)} AND {as_integer} IS NOT NULL"):
            return fetch_column(self.cells, as_integer)
        return None

    def as_numbers(self, decimal_commas: bool) -> Column | None:
        """As `as_integers`, or else as floats."""
        integers = self.as_integers()
        if integers is not None:
            return integers
        cell = "replace(cell, ',', '.')" if decimal_commas else "cell"
        has_no_point = "NOT contains(cell, '.')" if decimal_commas else "true"
        fits = f"{matches(cell, _PRINTED)} AND NOT {matches(cell, _OVER_17_DIGITS)}"
        if self._all_filled(f"{fits} AND {has_no_point}"):
            return fetch_column(self.cells, f"try_cast({cell} AS DOUBLE)")
        return None

    def as_booleans(self) -> Column | None:
        if self._all_filled("lower(cell) IN ('true', 'false')"):
            return fetch_column(self.cells, "try_cast(cell AS BOOLEAN)")
        return None

    def as_labels(self) -> Column | None:
        """As numbers or booleans, to be sorted and matched as such; None if they are not.

        Version 3.10 is not the number 3.1, and a mark such as NA is a label like any other.
        """
        if first_where(self.cells, f"NOT {FILLED}"):
            return None
        if self._all_filled(matches("cell", _SHORTEST)):
            return self.as_numbers(decimal_commas=False)
        return self.as_booleans()

    def _all_filled(self, condition: str) -> bool:
        """False if no cell is filled."""
        exception = first_where(self.cells, f"{FILLED} AND NOT ({condition})")
        return not exception and bool(first_where(self.cells, FILLED))

    def _count(self, condition: str) -> int:
        return aggregate(self.cells, f"count(*) FILTER ({condition})")

    def _check_missing(self, rows: Array) -> None:
        cells = np.ma.filled(fetch(self.cells, "cell")[rows], "")
        for row, cell in zip(rows, cells, strict=True):
            if cell.lower() in _MISSING:
                continue
            cause = "is not a plain number"
            if re.fullmatch(_THOUSANDS, cell):
                cause = "may mark thousands"
            elif re.fullmatch(_SHORT_CLOCK, cell):
                cause = "could be hours or minutes, unlike 1:30:00"
            flags = "--columns"
            if re.fullmatch(_DAY_OR_MONTH_FIRST, cell):
                flags = "--date-format"
            elif cell.startswith("#"):
                flags = "--comments and --columns"
            elif row == 0:
                flags = "--skip, --header, --delimiter, --decimal and --columns"
            raise ValueError(
                f"column {self.name!r} holds {shown([cell])} in data row {row + 1}, "
                f"which {cause}. Correct it, or see {flags}."
            )
