"""The header of a text file: the fullest row of words above the numbers, or a comment's words."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastkde.cli._numbers import NUMBER, is_value
from fastkde.cli._tables import Naming, shown
from fastkde.cli._times import DATE

SPACES = " "  # as a delimiter, any run of spaces and tabs
TOP_ROWS = 200  # the delimiter and the header are looked for in these
_YEARS = range(1800, 2200)


class Row(NamedTuple):
    cells: list[str]
    line: int  # its last, counted from 1

    @property
    def value_columns(self) -> frozenset[int]:
        """Where it has a number, or the mark of a missing one."""
        return frozenset(k for k, cell in enumerate(self.cells) if is_value(cell))

    @property
    def has_date(self) -> bool:
        return any(re.fullmatch(DATE, cell) for cell in self.cells)

    @property
    def is_words(self) -> bool:
        return not self.value_columns and any(map(str.isalpha, "".join(self.cells)))


class Layout(NamedTuple):
    names: list[str]  # "" where the file gives none
    numeric: frozenset[int]  # the columns in which a usual row has numbers
    naming: Naming = "none"
    header_line: int = 0
    title: str | None = None  # the rows above the header


def split(lines: Iterable[str], delimiter: str, escape: str | None = None) -> Iterator[Row]:
    """The rows that are not blank."""
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, escapechar=escape, skipinitialspace=True)
    for fields in reader:
        cells = [field.strip() for field in fields]
        if any(cells):
            yield Row(cells, reader.line_num)


def find_layout(
    lines: list[str], preamble: list[str], delimiter: str, has_header: bool | None
) -> Layout:
    """From a file's top lines, and the comments above them. Raises ValueError if in doubt."""
    rows = list(itertools.islice(split(lines, delimiter), TOP_ROWS))
    if not rows:
        raise ValueError("has no rows.")
    body = rows[len(rows) // 2 :]  # clear of any title
    numeric = statistics.mode(row.value_columns for row in reversed(body))
    # A delimiter at the end of each row starts no column.
    filled = max(k + 1 for row in rows for k, cell in enumerate(row.cells) if cell)
    width = min(statistics.median_low(len(row.cells) for row in body), filled)
    if has_header is False:
        return Layout([""] * width, numeric)

    header = _fullest_row_of_words(rows, numeric, width)
    if header is None:
        names = _names_in(preamble, delimiter, width)
        if names:
            return Layout(names, numeric, naming="comment")
    if has_header and (header is None or not any(header.cells[1:])):
        header = next((row for row in rows if any(row.cells[1:])), rows[0])
    if header is None:
        _check_first_row_is_data(rows)
        return Layout([""] * width, numeric)

    names = header.cells[:filled]
    # R writes no name over its row names. Unless they are quoted, or are text and no comma is
    # involved, the extra field could be half of a number.
    is_quoted = lines[body[0].line - 1].startswith('"')
    if len(names) == width - 1 and (is_quoted or (0 not in numeric and delimiter != ",")):
        names = ["", *names]
    above = rows[: rows.index(header)]
    title = ", ".join(shown(row.cells) for row in above) or None
    layout = Layout(names, numeric, naming="header", header_line=header.line, title=title)
    _check_header(layout, above)
    return layout


def _fullest_row_of_words(rows: list[Row], numeric: frozenset[int], width: int) -> Row | None:
    def is_data(row: Row) -> bool:
        return numeric <= row.value_columns if numeric else row.has_date

    above = itertools.takewhile(lambda row: not is_data(row), rows)
    worded = [row for row in above if row.is_words]
    # Over one column, only its spaces tell a title from a name. "about 170" is neither.
    has_lone_title = width == 1 and worded and " " in worded[0].cells[0]
    if has_lone_title and not any(map(is_value, worded[-1].cells[0].split())):
        return worded[-1]

    def fullness(row: Row) -> tuple[bool, int]:
        names = [cell for cell in row.cells[1:] if cell]  # an index may have none
        return len(row.cells) == width, len(names)

    return max(worded, key=fullness, default=None)


def _names_in(preamble: list[str], delimiter: str, width: int) -> list[str] | None:
    """The words of the only comment that has one for each column.

    `numpy.savetxt` writes its header as it was given, whatever the rows' delimiter.
    """
    comments = [line.lstrip("#") for line in preamble]
    spaced = [comment.replace(",", " ") for comment in comments]
    for rows in (split(spaced if delimiter == SPACES else comments, delimiter), split(spaced, " ")):
        fitting = [row for row in rows if len(row.cells) == width and row.is_words]
        if len(fitting) == 1:
            return fitting[0].cells
    return None


def _check_header(layout: Layout, above: list[Row]) -> None:
    """Refuses a header that holds, is or would hide a row of data."""
    if any(re.search(rf"\n{NUMBER}[\n,;|\t]", name) for name in layout.names):
        raise ValueError("a quote in its first row encloses the rows below. Close it.")
    numbers_names = [name for k, name in enumerate(layout.names) if k in layout.numeric]
    if numbers_names and not any(numbers_names):
        raise ValueError(
            f"its row {shown(layout.names)} names none of the columns of numbers. "
            f"Pass --skip {layout.header_line} if it is a title, or --no-header if it is data."
        )
    for row in above:
        if row.value_columns and len(row.cells) == len(layout.names) and all(row.cells):
            raise ValueError(
                f"its row {shown(row.cells)} could be a title or data. "
                f"Pass --skip {layout.header_line - 1} or --no-header."
            )


def _check_first_row_is_data(rows: list[Row]) -> None:
    """Refuses numbers that could be names: years, wavelengths, or pandas's 0, 1, ..."""
    first, *others = (
        [cell.replace(",", ".") for cell in row.cells if re.fullmatch(NUMBER, cell)] for row in rows
    )
    numbers = [float(cell) for cell in first]
    below = [abs(float(cell)) for row in others for cell in row]
    are_whole = all(map(str.isdecimal, first))
    are_counts = are_whole and numbers == list(range(len(numbers)))
    are_years = are_whole and all(number in _YEARS for number in numbers)
    over_fractions = len(others) > 2 and not any(all(map(str.isdecimal, row)) for row in others)
    far_above = len(below) > 1 and all(number > 2 * max(below) for number in numbers)
    has_label = 0 not in rows[0].value_columns
    if len(numbers) > 1:
        rising = numbers == sorted(set(numbers))
        stand_out = (are_whole and over_fractions) or (has_label and far_above)
        in_doubt = are_counts or are_years or (rising and stand_out)
    else:
        in_doubt = (are_counts or are_years) and (over_fractions or far_above)
    if numbers and in_doubt:
        raise ValueError(
            f"its first row, {shown(rows[0].cells)}, could be names or data. "
            "Pass --header or --no-header."
        )
