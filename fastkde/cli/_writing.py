"""Tables to files and to standard output."""

import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np

from fastkde._util.arrays import Array
from fastkde._util.files import replacing
from fastkde.cli._tables import Columns, Rows, quoted, side_by_side

_FORMULA_STARTS = "=+-@\t\r\n"


def as_text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(tuple(_FORMULA_STARTS)) else text


def check_output(path: str | None) -> None:
    """Before the work, not after it."""
    if path is None:
        return
    if Path(path).is_char_device() or Path(path).is_fifo():
        raise ValueError(f"{path}: is not a file. Leave out -o, and redirect standard output.")
    if not Path(path).absolute().parent.is_dir():
        raise FileNotFoundError(f"{path}: its folder does not exist.")
    if Path(path).suffix.lower() not in ("", ".csv", ".txt", ".tsv", ".parquet", ".pq", ".npy"):
        raise ValueError(
            f"{path}: is not a kind of table that fastkde writes. Use .csv, .tsv, .parquet or .npy."
        )


def write_table(rows: Rows, name: str, values: Array, path: str | None) -> None:
    """The rows, with `values` as a last column. A .npy file gets the values alone."""
    suffix = Path(path or "").suffix.lower()
    if path is not None and suffix == ".npy":
        with replacing(path) as draft, draft.open("wb") as file:
            np.save(file, values)
        return
    taken = {column.lower() for column in rows.names}
    spare = next(f"{name}_{k}" for k in range(len(taken) + 1) if f"{name}_{k}" not in taken)
    # The result joins under a spare name. An earlier result among the rows then trades names with it.
    renamed = [
        f"{quoted(column)} AS {quoted(spare if column.lower() == name else column)}"
        for column in rows.names
    ]
    table = side_by_side(rows.others, Columns(rows.numbers | {spare: values})).select(
        ", ".join([*renamed, f"{spare} AS {name}"])
    )
    if path is None:
        with tempfile.TemporaryDirectory() as folder:  # so that a failure prints no rows
            _write_text(table, draft := Path(folder) / "table.csv", ",")
            with draft.open("rb") as file:
                sys.stdout.flush()
                shutil.copyfileobj(file, sys.stdout.buffer)
    else:
        # DuckDB must write into the draft, which has the old file's permissions, and not rename a file over it.
        with replacing(path) as draft:
            if suffix in (".parquet", ".pq"):
                table.write_parquet(str(draft), use_tmp_file=False)
            else:
                _write_text(table, draft, "\t" if suffix == ".tsv" else ",")


def _write_text(table: duckdb.DuckDBPyRelation, path: Path, separator: str) -> None:
    cells = []
    for name, kind in zip(table.columns, table.types, strict=True):
        cell = quoted(name)
        if kind.id not in ("double", "float", "bigint"):
            text = f"{cell}::VARCHAR"
            formula = (
                f"contains('{_FORMULA_STARTS}', left(ltrim({text}), 1)) AND ltrim({text}) <> ''"
            )
            number = f"coalesce(isfinite(try_cast({text} AS DOUBLE)), false)"
            cell = f"CASE WHEN {formula} AND NOT {number} THEN '''' || {text} ELSE {text} END"
        cells.append(f"{cell} AS {quoted(as_text_cell(name))}")
    table.select(", ".join(cells)).write_csv(
        str(path), sep=separator, header=True, use_tmp_file=False
    )
