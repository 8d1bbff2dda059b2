"""Where the table stands in a text file, from its top lines as the `csv` module splits them."""

import csv
import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fastkde.cli._numbers import is_value

SPACES = " "
COMMENT = re.compile(r"#(?![^\s#])")  # but not #N/A, or a label such as #12
_MARKS = "\t;|,"  # the comma loses a tie, as it may mark decimals
_TOP_ROWS = 100
_LONGEST_FIELD = 2**31 - 1  # under the wrong delimiter, a whole line is one field
_MOST_LINES_IN_A_NAME = 5


class TextOptions(NamedTuple):
    delimiter: str | None
    decimal: str | None
    header: bool | None
    encoding: str
    skip: int


class Row(NamedTuple):
    cells: list[str]
    line: int  # its last, counted from 1


class Layout(NamedTuple):
    delimiter: str
    names: list[str]  # "" where the file gives none
    header_line: int  # 0 if there is no header
    labelled: bool  # whether the first column is text


def split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for fields in reader:
        cells = list(map(str.strip, fields))
        if any(cells):
            yield Row(cells, reader.line_num)


def without_comments(text: str, is_comment: Callable[[str], object]) -> str:
    """Empties the lines that start with # and pass the test, unless they lie in a quoted field."""

    def replacement(match: re.Match[str]) -> str:
        return "" if match[0].startswith("#") and is_comment(match[0]) else match[0]

    return re.sub(r'"[^"]*"|^#.*', replacement, text, flags=re.MULTILINE) if "#" in text else text


def find_layout(top: list[str], options: TextOptions) -> Layout:
    """Raises ValueError if the lines hold no row, or leave doubt about the header."""
    csv.field_size_limit(_LONGEST_FIELD)
    lines = io.StringIO(without_comments("".join(top), COMMENT.match)).readlines()
    delimiter = options.delimiter or _delimiter(lines, options.decimal)
    if delimiter == SPACES:
        lines = ["\n" if line.startswith("#") else line for line in lines]
    rows = _top_rows(lines, delimiter)
    if not rows:
        raise ValueError("is empty.")
    body = rows[len(rows) // 2 :]  # clear of titles
    width = statistics.median_low(len(row.cells) for row in body)
    # Less than the width if a delimiter ends each row.
    filled_width = max(k + 1 for row in rows for k, cell in enumerate(row.cells) if cell)
    labelled = not statistics.mode(is_value(row.cells[0]) for row in body)

    comments = [line.lstrip("#") for line in top[: rows[0].line - 1]]
    header = None
    if options.header is not False:
        header = _header(rows, _top_rows(comments, delimiter), width, options.header)
    if header is None:
        return Layout(delimiter, [""] * min(width, filled_width), 0, labelled)

    names = header.cells
    if any(name.count("\n") >= _MOST_LINES_IN_A_NAME for name in names):
        raise ValueError("a quote in its first row encloses the rows below. Close it.")
    # R writes no heading over its row names. Without their quotes, an extra comma could be a decimal mark.
    quoted = lines[body[0].line - 1].startswith('"')
    has_row_names = quoted or (delimiter != "," and (labelled or body[0].cells[0].isdecimal()))
    if has_row_names and len(names) + 1 == width <= filled_width:
        names = ["", *names]
    return Layout(delimiter, names[:filled_width], header.line, labelled)


def _top_rows(lines: list[str], delimiter: str) -> list[Row]:
    return list(itertools.islice(split(lines, delimiter), _TOP_ROWS))


def _delimiter(lines: list[str], decimal: str | None) -> str:
    """The one that splits the most rows alike. Text is full of spaces, so they come last."""

    def agreement(delimiter: str) -> float:
        widths = Counter(len(row.cells) for row in _top_rows(lines, delimiter))
        return max(
            (count / widths.total() for width, count in widths.items() if width > 1), default=0
        )

    commas_are_decimal = decimal == "," and ',"' not in "".join(lines)
    mark = max(_MARKS.removesuffix(",") if commas_are_decimal else _MARKS, key=agreement)
    return SPACES if agreement(mark) <= 0.5 < agreement(SPACES) else mark


def _header(rows: list[Row], comments: list[Row], width: int, told: bool | None) -> Row | None:
    """The fullest row of words above the numbers, or else the last comment that has a word for each column."""
    usual = statistics.mode(_places_of_values(row) for row in reversed(rows))
    above = itertools.takewhile(lambda row: not usual or not usual <= _places_of_values(row), rows)
    worded = [row for row in above if not _places_of_values(row)]
    if width > 1 and told:
        worded = [row for row in worded if any(row.cells[1:])]
    # Over one column, only its spaces tell a title from a name. "about 170" is neither.
    if (
        width == 1
        and worded
        and " " in worded[0].cells[0]
        and not any(map(is_value, worded[-1].cells[0].split()))
    ):
        return worded[-1]
    if worded:
        return max(
            worded,
            key=lambda row: (
                len(row.cells) == width,
                len([cell for cell in row.cells[1:] if cell]),
            ),
        )
    for comment in reversed(comments):
        if len(comment.cells) == width and not _places_of_values(comment):
            return comment
    if told:
        return next((row for row in rows if any(row.cells[1:])), rows[0])
    if _could_be_names(rows):
        raise ValueError(
            f"its first row, {rows[0].cells[:8]}, could be names or data. Pass --header or --no-header."
        )
    return None


def _places_of_values(row: Row) -> frozenset[int]:
    return frozenset(k for k, cell in enumerate(row.cells) if is_value(cell))


def _could_be_names(rows: list[Row]) -> bool:
    """Rising whole numbers, such as years, above rows that are not whole numbers; or pandas's 0, 1, ..."""
    first, *others = ([cell for cell in row.cells if is_value(cell)] for row in rows)
    if len(first) < 2 or not all(map(str.isdecimal, first)):
        return False
    numbers = list(map(int, first))
    over_fractions = len(others) > 2 and not any(all(map(str.isdecimal, row)) for row in others)
    return numbers == list(range(len(numbers))) or (
        numbers == sorted(set(numbers)) and over_fractions
    )
