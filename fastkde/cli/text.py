"""The table in a text file. DuckDB finds the delimiter and splits the fields.

Its guesses at titles, comments and headers are not used, as each can drop rows of data without a word.
"""

import re
import statistics
from typing import Any, NamedTuple

import duckdb

from fastkde.cli.tables import database, fresh_name, quoted

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_TOP_ROWS = 100
_SPARE_FIELDS = 2  # catch rows that are too long
Row = tuple[Any, ...]  # its number, then its cells


class TextOptions(NamedTuple):
    delimiter: str | None
    decimal: str | None
    header: bool | None
    encoding: str


def read_text(path: str, pattern: str, options: TextOptions) -> tuple[duckdb.DuckDBPyRelation, bool, str | None]:
    """The rows of data as text; whether they have a header; and the first column, if the header leaves it unnamed."""
    table = _split_into_fields(pattern, options)
    fields = database().table(table).columns
    filled = f"FROM {table} WHERE coalesce({', '.join(fields)}) IS NOT NULL"
    if not (top := database().sql(f"SELECT rowid, * {filled} LIMIT {_TOP_ROWS}").fetchall()):
        raise ValueError(f"{path}: is empty.")
    header = _header(path, top, options)
    body = f"{filled} AND rowid > {header[0] if header else -1}"
    width = max(k for k, cell in enumerate(header or top[0]) if cell is not None)
    beyond = f"coalesce({', '.join(fields[width:])}, NULL) IS NOT NULL" if fields[width:] else "false"
    if too_long := database().sql(f"SELECT * {body} AND {beyond} LIMIT 1").fetchall():
        raise ValueError(
            f"{path}: the row {_shown(too_long[0])} has more fields than {_shown((header or top[0])[1:])}. "
            "Mend it or pass "
            "--delimiter, which for one column of decimal commas is ';'."
        )
    # A stray quote runs on to the next one, and takes the rows between with it.
    swallowed = " OR ".join(
        f"contains({field}, chr(10)) AND regexp_matches({field}, '\\n(.*[,;|\\t])?[-+]?[0-9.]+([,;|\\t\\r\\n]|$)')"
        for field in fields[:width]
    )
    if found := database().sql(f"SELECT * {body} AND ({swallowed}) LIMIT 1").fetchall():
        raise ValueError(f"{path}: a quote in the row {_shown(found[0])} encloses lines that look like rows. Close it.")
    last = next(iter(database().sql(f"SELECT * {body} ORDER BY rowid DESC LIMIT 1").fetchall()), ())
    if any(re.fullmatch("(grand )?totals?:?|sum:?", cell or "", re.IGNORECASE) for cell in last):
        raise ValueError(f"{path}: its last row, {_shown(last)}, looks like a total and not a sample. Remove it.")
    names = [(header and header[k + 1]) or field for k, field in enumerate(fields[:width])]
    if len({name.lower() for name in names}) < len(names):
        raise ValueError(f"{path}: two columns have the same name, in {', '.join(names)}. Rename one.")
    renamed = ", ".join(f"{field} AS {quoted(name)}" for field, name in zip(fields, names, strict=False))
    return (
        database().sql(f"SELECT {renamed} {body}"),
        header is not None,
        fields[0] if header and not header[1] else None,
    )


def _split_into_fields(pattern: str, options: TextOptions) -> str:
    """A new table with every line of the file, as trimmed text."""
    shared = "encoding = $encoding, comment = '', quote = '\"', escape = '\"', strict_mode = false"
    values: dict[str, Any] = {"file": pattern, "encoding": options.encoding}
    given = {"delimiter": options.delimiter} if options.delimiter else {}
    sniffing = f"sniff_csv($file, {shared}, ignore_errors = true{', delim = $delimiter' * len(given)})"
    ((delimiter, count),) = (
        database().execute(f"SELECT Delimiter, len(Columns) FROM {sniffing}", values | given).fetchall()
    )
    table, columns = fresh_name(), {f"column{k}": "VARCHAR" for k in range(count + _SPARE_FIELDS)}
    database().execute(
        f"""CREATE TABLE {table} AS SELECT nullif(trim(COLUMNS(*)), '') AS "\\0" FROM read_csv(
            $file, {shared}, delim = $delimiter, columns = {columns},
            auto_detect = false, header = false, null_padding = true, parallel = false
        )""",
        values | {"delimiter": delimiter},
    )
    return table


def _header(path: str, top: list[Row], options: TextOptions) -> Row | None:
    """The fullest row without a number above the first row of data. The rows above it are titles."""
    if options.header is False:
        return None
    usual = statistics.median_high(map(_cells, top))
    if options.header:
        return next(row for row in top if _cells(row) >= usual - (row[1] is None))
    candidates = []
    for row in top:
        if not any(_is_value(cell) for cell in row[1:]):
            candidates.append(row)
        elif candidates or _cells(row) >= usual or all(_is_value(cell) for cell in row[1:] if cell):
            break
    if not candidates and _could_be_names(top):
        raise ValueError(
            f"{path}: its first row, {_shown(top[0][1:])}, could be names or data. Pass --header or --no-header."
        )
    if usual == 1 and len(candidates) > 1 and " " in (candidates[0][1] or ""):
        return candidates[-1]  # over one column, only its spaces tell a title from a header
    return max(candidates, key=lambda row: min(_cells(row), usual) - (_cells(row) > usual) / 2, default=None)


def _is_value(cell: str | None) -> bool:
    return cell is not None and (bool(_NUMBER.fullmatch(cell)) or cell.lower() in ("na", "n/a", "nan", "inf", "-inf"))


def _could_be_names(top: list[Row]) -> bool:
    """Rising whole numbers, such as years, above rows that are not whole numbers; or pandas's 0, 1, ..."""
    first, *others = ([cell for cell in row[1:] if _is_value(cell)] for row in top)
    if (
        len(first) < 2
        or not all(cell.isdecimal() for cell in first)
        or sorted({*map(int, first)}) != [*map(int, first)]
    ):
        return False
    return first == [*map(str, range(len(first)))] or (
        len(others) > 2 and not any(all(map(str.isdecimal, row)) for row in others)
    )


def _cells(row: Row) -> int:
    return len(row) - 1 - row.count(None)


def _shown(cells: Row) -> str:
    return repr(" | ".join(cell for cell in cells if cell)[:60])
