"""Which columns are numbers, and their values. A column becomes numbers only as a whole."""

import re

import duckdb
import numpy as np

from fastkde._util.arrays import Array
from fastkde.cli._tables import aggregate, fetch, matches, quoted, shown

NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?")
# What a spreadsheet or a database writes for a number that it cannot give: #DIV/0!, #NAME?, ####
FAILED_NUMBER = r"#(?:[\w/]+[!?]|(?i:n/?a|nv|error)|##+)"
_MISSING_NUMBER = r"(?i:[-+]?(inf|nan)|n/a|null)|NA|na|[-?]"  # Na is sodium
_VALUE = re.compile(f"{NUMBER}|{_MISSING_NUMBER}|{FAILED_NUMBER}")

# Digits with marks, a currency or a percent sign: meant as a number, whether or not it parses.
_NUMBER_LIKE = r"[-+(\x{2212}\p{Sc}\pZ]*[.,]?\d[\d.,;'\x{2019}\pZ]*([eE][-+]?\d+)?[-)%\p{Sc}\pZ]*"
_DATE = r"\d{1,2}\.\d{1,2}\.(\d\d|\d{4})"
_THOUSANDS = "[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_EXACT_IN_FLOAT64 = 2**53


def is_value(cell: str) -> bool:
    """A number, or a mark that stands for one."""
    return _VALUE.fullmatch(cell) is not None


def _as_double(cell: str) -> str:
    """DuckDB alone would read the code 2020_1 as 20201."""
    return f"CASE WHEN NOT contains({cell}, '_') THEN try_cast({cell} AS DOUBLE) END"


class TextColumn:
    """A column of text that may hold numbers."""

    def __init__(self, rows: duckdb.DuckDBPyRelation, name: str) -> None:
        self._name = name
        self._cells = rows.select(f"{quoted(name)}::VARCHAR AS cell")
        self._plain = fetch(self._cells, _as_double("cell"))  # masked where it is no plain number

    def is_numeric(self) -> bool:
        """By a majority, so that one bad cell is an error and no reason to leave the column out."""
        if not np.ma.is_masked(self._plain):
            return len(self._plain) > 0
        number_like = f"{matches('cell', _NUMBER_LIKE)} AND NOT {matches('cell', _DATE)}"
        numbers = max(np.ma.count(self._plain), self._count(number_like))
        return numbers > 0 and 2 * numbers >= self._count(f"lower(cell) NOT IN {_MISSING}")

    def has_decimal_commas(self) -> bool:
        """Raises ValueError if every comma could as well mark thousands."""
        if not np.ma.is_masked(self._plain):
            return False
        with_commas = self._cells.filter("contains(cell, ',')")
        example = aggregate(with_commas, "any_value(cell)")
        if example and aggregate(with_commas, f"bool_and({matches('cell', _THOUSANDS)})"):
            raise ValueError(
                f"in column {self._name!r}, the comma in {example!r} could mark decimals or "
                "thousands. Pass --decimal , or remove the thousands marks."
            )
        return example is not None

    def values(self, decimal_commas: bool) -> Array:
        """Masked where missing. Raises ValueError for any other cell that is no plain number."""
        values = self._plain
        if decimal_commas:
            marks_thousands = f"contains(cell, '.') AND {matches('cell', _THOUSANDS)}"
            with_point = _as_double("replace(cell, ',', '.')")
            values = fetch(self._cells, f"CASE WHEN NOT ({marks_thousands}) THEN {with_point} END")
        if np.ma.is_masked(values):
            self._check_missing(np.flatnonzero(np.ma.getmaskarray(values)))
        if (np.abs(np.ma.filled(values, 0)) >= _EXACT_IN_FLOAT64).any():
            is_whole = matches("cell", "[-+]?[0-9]+")
            for kind in ("BIGINT", "UBIGINT"):
                as_integer = f"CASE WHEN {is_whole} THEN try_cast(cell AS {kind}) END"
                integers = fetch(self._cells, as_integer)
                if np.ma.count(integers) == np.ma.count(values):
                    return integers
        return values

    def _count(self, condition: str) -> int:
        return aggregate(self._cells, f"count(*) FILTER ({condition})")

    def _check_missing(self, rows: Array) -> None:
        cells = np.ma.filled(fetch(self._cells, "cell")[rows], "")
        for row, cell in zip(rows, cells, strict=True):
            if cell.lower() in _MISSING:
                continue
            cause = "is not a plain number"
            if re.fullmatch(_THOUSANDS, cell):
                cause = "may mark thousands"
            flags = "--columns"
            if cell.startswith("#"):
                flags = "--comments and --columns"
            elif row == 0:
                flags = "--skip, --header, --delimiter, --decimal and --columns"
            raise ValueError(
                f"column {self._name!r} holds {shown([cell])} in data row {row + 1}, "
                f"which {cause}. Correct it, or see {flags}."
            )
