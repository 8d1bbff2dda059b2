"""Tables to files and to standard output."""

import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np

from fastkde._util.arrays import Array
from fastkde._util.files import replacing
from fastkde.cli._tables import PARQUET_SUFFIXES, Columns, OutputTable, quoted, side_by_side

_SUFFIXES = ("", ".csv", ".txt", ".tsv", ".npy", *PARQUET_SUFFIXES)
_FORMULA_STARTS = "=+-@\t\r\n"
_NEVER_FORMULAS = ("double", "float", "bigint")


def as_text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if text.lstrip(" ").startswith(tuple(_FORMULA_STARTS)):
        return f"'{text}"
    return text


def check_output(path: str | None) -> None:
    """Refuses a path before the work, not after it."""
    if path is None:
        return
    output = Path(path)
    if output.is_char_device() or output.is_fifo():
        raise ValueError(f"{path}: is not a file. Leave out -o, and redirect standard output.")
    if not output.absolute().parent.is_dir():
        raise FileNotFoundError(f"{path}: its folder does not exist.")
    if output.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"{path}: is not a kind of table that fastkde writes. Use .csv, .tsv, .parquet or .npy."
        )


def write_table(table: OutputTable, name: str, values: Array, path: str | None) -> None:
    """Writes the table, with `values` as a last column. A .npy file gets the values alone."""
    if path is None:
        _print(_with_column(table, name, values))
        return
    suffix = Path(path).suffix.lower()
    # DuckDB must write into the draft, which has the old file's permissions, and not rename a
    # temporary file of its own over it.
    with replacing(path) as draft:
        if suffix == ".npy":
            with draft.open("wb") as file:
                np.save(file, values)
        elif suffix in PARQUET_SUFFIXES:
            _with_column(table, name, values).write_parquet(str(draft), use_tmp_file=False)
        else:
            delimiter = "\t" if suffix == ".tsv" else ","
            _write_text(_with_column(table, name, values), draft, delimiter)


def _with_column(table: OutputTable, name: str, values: Array) -> duckdb.DuckDBPyRelation:
    """The values join under a spare name, and trade it with any earlier column that has theirs."""
    taken = {column.lower() for column in table.names}
    numbered = (f"{name}_{k}" for k in itertools.count())
    spare = next(candidate for candidate in numbered if candidate not in taken)
    selected = []
    for column in table.names:
        new_name = spare if column.lower() == name else column
        selected.append(f"{quoted(column)} AS {quoted(new_name)}")
    selected.append(f"{spare} AS {name}")
    numbers = Columns(table.numbers | {spare: values})
    return side_by_side(table.others, numbers).select(", ".join(selected))


def _print(rows: duckdb.DuckDBPyRelation) -> None:
    """Through a file, so that a failure prints no rows."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "table.csv"
        _write_text(rows, draft, ",")
        sys.stdout.flush()
        with draft.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


def _write_text(rows: duckdb.DuckDBPyRelation, path: Path, delimiter: str) -> None:
    selected = []
    for name, kind in zip(rows.columns, rows.types, strict=True):
        cell = quoted(name) if kind.id in _NEVER_FORMULAS else _as_text_cells(name)
        selected.append(f"{cell} AS {quoted(as_text_cell(name))}")
    safe = rows.select(", ".join(selected))
    safe.write_csv(str(path), sep=delimiter, header=True, use_tmp_file=False)


def _as_text_cells(name: str) -> str:
    """`as_text_cell` in SQL, for a column. It spares signed numbers."""
    text = f"{quoted(name)}::VARCHAR"
    is_formula = f"contains('{_FORMULA_STARTS}', left(ltrim({text}), 1)) AND ltrim({text}) <> ''"
    is_number = f"coalesce(isfinite(try_cast({text} AS DOUBLE)), false)"
    return f"CASE WHEN {is_formula} AND NOT {is_number} THEN '''' || {text} ELSE {text} END"
