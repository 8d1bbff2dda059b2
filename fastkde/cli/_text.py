"""A text file as a table of text.

Python decodes it, CleverCSV finds its dialect, and DuckDB splits it strictly. The checks here
only refuse: none of them tries a second reading.
"""

import csv
import glob
import gzip
import io
import itertools
import re
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple, TextIO

import duckdb

from fastkde.cli._header import SPACES, TOP_ROWS, Layout, find_layout, split
from fastkde.cli._numbers import FAILED_NUMBER, NUMBER
from fastkde.cli._tables import (
    ARCHIVE_MARK,
    STANDARD_INPUT,
    Source,
    aggregate,
    database,
    first_where,
    fresh_name,
    matches,
    shown,
    unnamed,
)
from fastkde.cli._times import DATE

_DELIMITERS = ",;\t| "
_MARKS_IN_NUMBERS = ", "
_TOP_CHARACTERS = 2**20  # a limit on the top rows, and on the comments above them
_SAMPLE_CHARACTERS = 2**16  # of those, for CleverCSV
_LONGEST_FIELD = 2**31 - 1
LONGEST_CAUSE = 300
# "# " and anything, or "#" and mere words. Not a label such as #12.
_COMMENT = re.compile(r"#+ |#$|#+[A-Za-z][a-z][^\d,;|\t]*$")
_FAILED_FIRST_CELL = re.compile(rf"(?!#+ ){FAILED_NUMBER}(?=[\s,;|]|$)")
_BINARY_MARKS = (b"PAR1\x15", b"\x93NUMPY", b"\x1f\x8b", ARCHIVE_MARK)
_END = "\x04"  # a row of our own, after the file's
_TOTAL = re.compile("(grand )?totals?:?|sum:?", re.IGNORECASE)
_ADVICE = "Mend the row, or see --skip, --header, --comments, --delimiter and --decimal."


class TextOptions(NamedTuple):
    """The command line's flags. None leaves the matter to the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    comments: bool | None = None
    encoding: str = "utf-8"
    skip: int = 0
    date_format: str | None = None


def read_text(path: str, options: TextOptions, keep_empty_rows: bool) -> Source:
    """Raises ValueError if the file cannot be read without loss or doubt."""
    csv.field_size_limit(_LONGEST_FIELD)
    with _opened(path, options.encoding) as file:
        original = file.read().removeprefix("\ufeff")
    declared = re.match('"?sep=(.)"?\n', original)
    original = _emptied(original, max(options.skip, 1) if declared else options.skip)
    text, comments = _without_comments(original, options.comments)
    given = options.delimiter or (declared and declared[1])
    delimiter, escape = _dialect(text, given, options.decimal)

    preamble_lines = 0 if options.comments is False else _preamble_lines(text, delimiter)
    text = _emptied(text, preamble_lines)
    preamble = _top_lines(original)[:preamble_lines]
    layout = find_layout(_top_lines(text), preamble, delimiter, options.header)
    if options.comments is None:
        above_header = _top_lines(original)[: layout.header_line]
        _check_comments(set(comments) - set(map(str.rstrip, above_header)), layout, delimiter)

    text = _emptied(text, layout.header_line)
    if len(layout.names) == 1:  # this is how writers tell a missing value from a blank line
        text = re.sub('\n""$', "\nNA", text, flags=re.MULTILINE)
    elif keep_empty_rows and delimiter != SPACES:
        empty_row = f"\n *({re.escape(delimiter)} *)+$"
        missing_row = "\n" + delimiter * min(layout.numeric, default=0) + "NA"
        text = re.sub(empty_row, lambda _: missing_row, text, flags=re.MULTILINE)
    rows = _load(text, delimiter, escape, len(layout.names))
    if layout.naming != "header" and not given and delimiter in _MARKS_IN_NUMBERS:
        _check_no_number_is_split(rows)
    source = _named(rows, layout)
    return source._replace(left_out=_left_out(text, len(source.table), layout, delimiter))


def _opened(path: str, encoding: str) -> TextIO:
    if path == STANDARD_INPUT:
        content = sys.stdin.buffer.read()
        if content.startswith(_BINARY_MARKS):
            raise ValueError("must be text. Pass Parquet, .npy, .gz or a model by its path.")
        return io.TextIOWrapper(io.BytesIO(content), encoding)
    if path.lower().endswith(".gz"):
        return gzip.open(path, "rt", encoding=encoding)
    return open(path, encoding=encoding)


def _left_out(text: str, rows: int, layout: Layout, delimiter: str) -> list[str]:
    """What was above or among the rows and is not data, in words for the user."""
    parts = []
    if layout.title:
        parts.append(f"the title {textwrap.shorten(layout.title, LONGEST_CAUSE)}")
    body = text.strip("\n")
    if body.count("\n") < rows:  # each line gave a row, which is quicker to see than to search
        return parts
    rows_start = len(text) - len(text.lstrip("\n"))  # the lines above are empty, so it counts them
    empty_lines = list(re.finditer(rf"\n[ {re.escape(delimiter)}]*(?=\n|$)", body))
    if empty_lines:
        last_full_line = rows_start + body.count("\n", 0, empty_lines[0].start()) + 1
        parts.append(f"{len(empty_lines)} blank or comment line(s) after line {last_full_line}")
    return parts


def _top_lines(text: str) -> list[str]:
    return io.StringIO(text[: 2 * _TOP_CHARACTERS]).readlines(_TOP_CHARACTERS)


def _emptied(text: str, count: int) -> str:
    """The first lines are emptied, not removed, so that an error can give a line's number."""
    lines = text.split("\n", count)
    return "\n" * (len(lines) - 1) + "".join(lines[count:])


def _without_comments(text: str, every_one: bool | None) -> tuple[str, list[str]]:
    """The text with its comment lines emptied, and those lines."""
    comments = []

    def replacement(match: re.Match[str]) -> str:
        looks_like_one = _COMMENT.match(match[0]) and not _FAILED_FIRST_CELL.match(match[0])
        if match[0].startswith("#") and (every_one or looks_like_one):
            comments.append(match[0].rstrip())
            return ""
        return match[0]

    if every_one is not False and "#" in text:
        quoted_field_or_marked_line = r'"[^"]*"|^#.*'
        text = re.sub(quoted_field_or_marked_line, replacement, text, flags=re.MULTILINE)
    return text, comments


def _dialect(text: str, delimiter: str | None, decimal: str | None) -> tuple[str, str]:
    """The delimiter, unless it is given, and the mark before a quote within a field."""
    import clevercsv  # only here, as it is slow to import

    rows = [line for line in _top_lines(text) if line.strip()][:TOP_ROWS]
    if not rows:
        raise ValueError("is empty.")
    rows = [re.sub(DATE, "0", row) for row in rows]  # the space before a time is no delimiter
    marks = _DELIMITERS
    if decimal == "," and not re.search(r"\D,|,\D|\.", "".join(rows)):
        marks = marks.replace(",", "")  # every comma could mark decimals
    # Over a lone column, the spaces or commas of a title must not count.
    body = "".join(rows[len(rows) // 2 :])
    candidates = [delimiter] if delimiter else [mark for mark in marks if mark in body]
    sample = "".join(io.StringIO("".join(rows)).readlines(_SAMPLE_CHARACTERS))
    sample = sample.replace("\0", "")  # CleverCSV refuses it
    try:
        dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    except clevercsv.Error:
        dialect = None
    if dialect is None:
        if delimiter:
            return delimiter, '"'
        raise ValueError("its delimiter is in doubt. Pass --delimiter.")
    escape = "\\" if dialect.escapechar == "\\" else '"'
    return delimiter or dialect.delimiter or marks[0], escape  # a lone column has no delimiter


def _preamble_lines(text: str, delimiter: str) -> int:
    """At the top, any line that starts with # and has no number is a comment."""
    lines = _top_lines(text)
    has_columns = any(delimiter in line.strip() for line in lines)
    for count, line in enumerate(lines):
        for row in split([line], delimiter):
            is_ruler = has_columns and not line.strip("#\n")
            if (row.value_columns and not is_ruler) or not line.startswith("#"):
                return count
    return 0


def _check_comments(comments: set[str], layout: Layout, delimiter: str) -> None:
    """A label may start with #, so among labels a comment must not look like a row."""
    if 0 in layout.numeric:
        return
    for comment in sorted(comments):
        (row,) = split([comment], delimiter)
        if len(row.cells) == len(layout.names) and row.value_columns:
            raise ValueError(
                f"{shown([comment])} could be a comment or a row. Pass --comments or --no-comments."
            )


def _load(text: str, delimiter: str, escape: str, width: int) -> duckdb.DuckDBPyRelation:
    """The rows that are not blank, trimmed, in columns named column0, column1, ..."""
    table = fresh_name()
    fields = {unnamed(k): "VARCHAR" for k in range(width)}
    cells = r"""nullif(trim(COLUMNS(*)), '') AS "\0" """
    if text.isascii() and " " not in text:
        cells = "*"  # trimming takes as long as reading
    query = f"""CREATE TABLE {table} AS SELECT {cells} FROM read_csv(
        $file, delim = $delimiter, quote = '"', escape = $escape, columns = {fields},
        header = false, auto_detect = false, hive_partitioning = false, null_padding = true,
        parallel = $parallel
    )"""
    has_quotes = '"' in text
    if delimiter == SPACES:
        text = _singly_spaced(text, width, escape)
        escape = '"'
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "table.csv"
        with copy.open("w", encoding="utf-8", newline="") as file:
            file.writelines([text, f"\n{_END}\n"])
        parameters = {
            "file": glob.escape(str(copy)),
            "delimiter": delimiter,
            "escape": escape,
            "parallel": not has_quotes,
        }
        try:
            database().execute(query, parameters)
        except duckdb.InvalidInputException as error:
            cause = str(error).partition("Possible")[0].removeprefix("Invalid Input Error: ")
            cause = textwrap.shorten(cause, LONGEST_CAUSE).rstrip(".")
            raise ValueError(f"{cause}. {_ADVICE}") from error
    database().execute(f"DELETE FROM {table} WHERE coalesce({', '.join(fields)}) IS NULL")
    _check_and_remove_end(table)
    rows = database().table(table)
    if has_quotes:
        _check_quotes(rows, delimiter)
    return rows


def _singly_spaced(text: str, width: int, escape: str) -> str:
    """Aligned columns, for DuckDB, which would find an empty field between each two spaces."""
    for number, line in enumerate(text.split("\n") if '"' in text else [], start=1):
        opens_a_quote = re.search(r'(^|\s)"', line)
        if opens_a_quote and line.replace('\\"', "").count('"') % 2:
            raise ValueError(f"a quote in line {number} is never closed. Close it.")
    result = io.StringIO()
    writer = csv.writer(result, delimiter=SPACES, lineterminator="\n")
    for row in split(text.split("\n"), SPACES, None if escape == '"' else escape):
        if len(row.cells) != width:  # a gap would shift the later fields
            raise ValueError(f"line {row.line} has {len(row.cells)} fields, not {width}. {_ADVICE}")
        writer.writerow(row.cells)
    return result.getvalue()


def _check_and_remove_end(table: str) -> None:
    """After a quote that is never closed, DuckDB drops every row without a word."""
    last_row = f"FROM {table} WHERE rowid = (SELECT max(rowid) FROM {table})"
    cells = next(iter(database().sql(last_row).fetchall()), ())
    if _END not in cells:
        place = f"in or just after the row {shown(cells)}" if cells else "in its first row"
        raise ValueError(f"a quote {place} is never closed. Close it.")
    database().execute(f"DELETE {last_row}")
    cells = next(iter(database().sql(last_row).fetchall()), ())
    if any(_TOTAL.fullmatch(cell or "") for cell in cells):
        raise ValueError(
            f"its last row, {shown(cells)}, looks like a total and not a sample. Remove it."
        )


def _check_quotes(rows: duckdb.DuckDBPyRelation, delimiter: str) -> None:
    """A stray quote runs on to the next one. Its cell then holds a row's worth of fields."""
    boundary = rf"[\n{re.escape(delimiter)}]"
    number_field = rf"(^|{boundary}) *{NUMBER} *({boundary}|$)"
    swallows = [
        f"contains({field}, chr(10)) AND regexp_matches({field}, $${number_field}$$) "
        f"AND len(string_split({field}, chr({ord(delimiter)}))) >= {len(rows.columns)}"
        for field in rows.columns
    ]
    found = first_where(rows, " OR ".join(swallows))
    if found:
        raise ValueError(
            f"a quote in the row {shown(found)} encloses lines that look like rows. Close it."
        )


def _check_no_number_is_split(rows: duckdb.DuckDBPyRelation) -> None:
    """After a whole number, digits that start with 0 may be its decimals or its last thousand."""
    for left, right in itertools.pairwise(rows.columns):
        example = first_where(rows, matches(right, "0[0-9]+"))
        if example and aggregate(rows, f"bool_and({matches(left, '[-+]?[0-9]+')})"):
            raise ValueError(
                f"its row {shown(example)} may be one number cut in two. Pass --decimal , or "
                "remove the thousands marks; or pass --delimiter if the columns are right."
            )


def _named(rows: duckdb.DuckDBPyRelation, layout: Layout) -> Source:
    names = {field: name or field for field, name in zip(rows.columns, layout.names, strict=True)}
    if len({name.lower() for name in names.values()}) < len(names):
        listed = ", ".join(names.values())
        raise ValueError(f"two columns have the same name, in {listed}. Rename one.")
    first_is_unnamed = any(layout.names) and not layout.names[0]
    all_whole = f"bool_and({matches('column0', '[0-9]+')})"
    has_index = first_is_unnamed and aggregate(rows, all_whole)
    return Source(
        table=rows.to_arrow_table().rename_columns(list(names.values())),
        naming=layout.naming,
        index_columns=["column0"] if has_index else [],
        is_text=True,
    )
