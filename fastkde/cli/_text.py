"""A text file as a table of text. Python decodes it, DuckDB reads it strictly, and no row or field is lost."""

import csv
import glob
import gzip
import re
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

import duckdb

from fastkde.cli._layout import (
    COMMENT,
    SPACES,
    Layout,
    TextOptions,
    find_layout,
    split,
    without_comments,
)
from fastkde.cli._tables import Source, aggregate, database, fresh_name, matches, quoted, shown

_ADVICE = "Mend the row, or see --skip, --header, --delimiter and --decimal."
_TOP_CHARACTERS = 2**20
_END = "\x04"  # a row of our own, after the file's
_TOTAL = re.compile("(grand )?totals?:?|sum:?", re.IGNORECASE)


def read_text(path: str, options: TextOptions) -> Source:
    """Raises ValueError if the file cannot be read without loss or doubt."""
    opener = gzip.open if path.lower().endswith(".gz") else open
    with opener(path, "rt", encoding=options.encoding) as file:
        top = [file.readline().removeprefix("\ufeff"), *file.readlines(_TOP_CHARACTERS)]
        rest = file.read()
    # Lines are emptied, never removed, so that an error can give the line's number.
    if re.fullmatch("sep=.\n", top[0]):
        options = options._replace(delimiter=options.delimiter or top[0][-2])
        top[0] = "\n"
    top[: options.skip] = ["\n" for _ in top[: options.skip]]
    layout = find_layout(top, options)
    top[: layout.header_line] = ["\n"] * layout.header_line

    text = without_comments("".join([*top, rest]), lambda line: _is_comment(line, layout))
    if len(layout.names) == 1:  # there, this is how writers tell a missing value from a blank row
        text = re.sub('\n""$', "\nNA", text, flags=re.MULTILINE)
    table = _load(text, layout)
    _check_end(table)
    rows = database().table(table)
    if '"' in text:
        _check_quotes(rows, layout.delimiter)

    names = [name or field for name, field in zip(layout.names, rows.columns, strict=True)]
    if len({name.lower() for name in names}) < len(names):
        raise ValueError(f"two columns have the same name, in {', '.join(names)}. Rename one.")
    renamed = [
        f"{field} AS {quoted(name)}" for field, name in zip(rows.columns, names, strict=True)
    ]
    named = layout.header_line > 0
    has_index = (
        named
        and not layout.names[0]
        and aggregate(rows, f"bool_and({matches('column0', '[0-9]+')})")
    )
    return Source(
        rows.select(", ".join(renamed)), named, row_labels=["column0"] if has_index else []
    )


def _is_comment(line: str, layout: Layout) -> bool:
    """A label may well start with #, so among labels it takes both signs."""
    (row,) = split([line], layout.delimiter)
    signs = [COMMENT.match(line), len(row.cells) != len(layout.names)]
    return all(signs) if layout.labelled else any(signs)


def _load(text: str, layout: Layout) -> str:
    """A new table of the rows that are not blank, trimmed, and then `_END`."""
    table = fresh_name()
    fields = {f"column{k}": "VARCHAR" for k in range(len(layout.names))}
    # Trimming takes as long as reading, so a text without spaces is spared it.
    cells = (
        "*" if text.isascii() and " " not in text else r"""nullif(trim(COLUMNS(*)), '') AS "\0" """
    )
    query = f"""CREATE TABLE {table} AS SELECT {cells} FROM read_csv(
        $file, delim = $delimiter, quote = '"', escape = '"', columns = {fields}, header = false,
        auto_detect = false, hive_partitioning = false, null_padding = true, parallel = $parallel
    )"""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "table.csv"
        with copy.open("w", encoding="utf-8", newline="") as file:
            if layout.delimiter == SPACES:  # DuckDB would find an empty field between each two
                csv.writer(file, delimiter=SPACES, lineterminator="\n").writerows(
                    _aligned_rows(text, len(fields))
                )
            else:
                file.write(text)
            file.write(f"\n{_END}\n")
        parameters = {
            "file": glob.escape(str(copy)),
            "delimiter": layout.delimiter,
            "parallel": '"' not in text,
        }
        try:
            database().execute(query, parameters)
        except duckdb.InvalidInputException as error:
            cause = str(error).partition("Possible")[0].removeprefix("Invalid Input Error: ")
            raise ValueError(f"{textwrap.shorten(cause, 300).rstrip('.')}. {_ADVICE}") from error
    database().execute(f"DELETE FROM {table} WHERE coalesce({', '.join(fields)}) IS NULL")
    return table


def _aligned_rows(text: str, width: int) -> Iterator[list[str]]:
    for row in split(text.split("\n"), SPACES):
        if len(row.cells) != width:  # a gap would shift the later fields
            raise ValueError(f"line {row.line} has {len(row.cells)} fields, not {width}. {_ADVICE}")
        yield row.cells


def _check_end(table: str) -> None:
    """Also removes `_END`. After a quote that is never closed, DuckDB drops every row without a word."""
    tail = database().sql(f"SELECT rowid, * FROM {table} ORDER BY rowid DESC LIMIT 2").fetchall()
    if not tail or _END not in tail[0]:
        place = shown(tail[0][1:]) if tail else "at the top"
        raise ValueError(f"a quote in or just after the row {place} is never closed. Close it.")
    (end, *_), *last = tail
    database().execute(f"DELETE FROM {table} WHERE rowid = {end}")
    for _, *cells in last:
        if any(_TOTAL.fullmatch(cell or "") for cell in cells):
            raise ValueError(
                f"its last row, {shown(cells)}, looks like a total and not a sample. Remove it."
            )


def _check_quotes(rows: duckdb.DuckDBPyRelation, delimiter: str) -> None:
    """A stray quote runs on to the next one, and takes the rows between with it."""
    mark = re.escape(delimiter)
    next_row = rf"\n(.*{mark})? *[-+]?[.,]?\d[-+.,\deE]* *({mark}|\n|$)"
    enclose = [
        f"contains({field}, chr(10)) AND regexp_matches({field}, $${next_row}$$)"
        for field in rows.columns
    ]
    for row in rows.filter(" OR ".join(enclose)).limit(1).fetchall():
        raise ValueError(
            f"a quote in the row {shown(row)} encloses lines that look like rows. Close it."
        )
