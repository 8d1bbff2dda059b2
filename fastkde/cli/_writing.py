"""Tables to files and to standard output."""

import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fastkde._inputs.times import ticks_per_second
from fastkde._util.arrays import Array
from fastkde._util.files import replacing
from fastkde.cli._tables import (
    PARQUET_SUFFIXES,
    STANDARD_INPUT,
    Column,
    Table,
    database,
    matches,
    quoted,
)

_SUFFIXES = ("", ".csv", ".txt", ".tsv", ".npy", *PARQUET_SUFFIXES)
_FORMULA_STARTS = "=+-@\t\r\n"
_NEVER_FORMULAS = ("double", "float", "bigint")
_SIGNED_DIGITS = r"[-+][\d.,]*%?"  # a number in any locale, or a dash for a missing one
_MOST_TICKS_IN_A_FLOAT = 10**15
_NO_FRACTION = r"\.0+($|[-+Z])"  # of a second, at the end or before a zone


def _as_text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if text.lstrip(" ").startswith(tuple(_FORMULA_STARTS)):
        return f"'{text}"
    return text


def check_file(path: str) -> None:
    """Refuses a path before the work, not after it."""
    output = Path(path)
    if path == STANDARD_INPUT or output.is_char_device() or output.is_fifo() or output.is_dir():
        raise ValueError(f"{path}: is not a file. Without -o, a table goes to standard output.")
    if not output.absolute().parent.is_dir():
        raise FileNotFoundError(f"{path}: its folder does not exist.")


def check_output(path: str | None) -> None:
    """`check_file`, for a table."""
    if path is None:
        return
    check_file(path)
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"{path}: is not a kind of table that fastkde writes. Use .csv, .tsv, .parquet or .npy."
        )


def check_model_file(path: str) -> None:
    """`check_file`. A table's suffix is refused, as that file may well hold the data."""
    check_file(path)
    if Path(path).suffix and Path(path).suffix.lower() in _SUFFIXES:
        raise ValueError(f"{path}: a model is not a table. Use a name such as model.fastkde.")


def write_results(
    rows: Callable[[bool], Table], name: str, values: Array, path: str | None
) -> None:
    """Writes the rows, with `values` as a last column. A .npy file gets the values alone.

    `rows` is told whether the output has types. A NaN in `values` is written as an empty cell.
    """
    if path is None:
        print_table(_with_column(rows(False), name, values))
        return
    suffix = Path(path).suffix.lower()
    with replacing(path) as draft:
        if suffix == ".npy":
            with draft.open("wb") as file:
                np.save(file, values)
        elif suffix in PARQUET_SUFFIXES:
            _write_parquet(_with_column(rows(True), name, values), draft)
        else:
            delimiter = "\t" if suffix == ".tsv" else ","
            _write_text(_with_column(rows(False), name, values), draft, delimiter)


def _with_column(table: Table, name: str, values: Array) -> Table:
    """Any earlier column that has the values' name gets a spare one."""
    taken = [column.lower() for column in table.column_names]
    if name in taken:
        numbered = (f"{name}_{k}" for k in itertools.count())
        spare = next(candidate for candidate in numbered if candidate not in taken)
        names = table.column_names
        names[taken.index(name)] = spare
        table = table.rename_columns(names).replace_schema_metadata()  # which has the old name
    return table.append_column(name, pa.array(values.ravel(), from_pandas=True))


def _write_parquet(table: Table, path: Path) -> None:
    # Floats seldom repeat, and finding that out takes longer than writing them.
    may_repeat = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    with path.open("wb") as file:
        pyarrow.parquet.write_table(table, file, use_dictionary=may_repeat)


def print_table(table: Table) -> None:
    """As CSV, through a file, so that a failure prints no rows."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "table.csv"
        _write_text(table, draft, ",")
        sys.stdout.flush()
        with draft.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


def _write_text(table: Table, path: Path, delimiter: str) -> None:
    columns = {f"column{k}": _with_exact_times(each) for k, each in enumerate(table.columns)}
    rows = database().from_arrow(pa.table(columns))
    selected = []
    for field, kind, name in zip(columns, rows.types, table.column_names, strict=True):
        cell = field if kind.id in _NEVER_FORMULAS else _as_text_cells(field)
        selected.append(f"{cell} AS {quoted(_as_text_cell(name) or field)}")
    # It must write into this file, which has the old one's permissions, and not rename a
    # temporary file of its own over it.
    safe = rows.select(", ".join(selected))
    safe.write_csv(str(path), sep=delimiter, header=True, use_tmp_file=False)


def _with_exact_times(column: Column) -> Column:
    """DuckDB would move dates to this machine's zone, and round times to microseconds."""
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), _NO_FRACTION, r"\1")
    if pa.types.is_duration(column.type):
        return _in_seconds(column)
    return column


def _in_seconds(durations: Column) -> Column:
    """As floats, which print briefly, unless they would lose a digit."""
    ticks = durations.cast(pa.int64())
    per_second = ticks_per_second(durations.type.unit)
    if pc.any(pc.greater_equal(pc.abs(ticks), _MOST_TICKS_IN_A_FLOAT)).as_py():
        return pc.multiply(ticks, pa.scalar(Decimal(1) / per_second))
    return pc.divide(ticks.cast(pa.float64()), per_second)


def _as_text_cells(name: str) -> str:
    """`_as_text_cell` in SQL, for a column. It spares signed numbers."""
    text = f"{name}::VARCHAR"
    is_formula = f"contains('{_FORMULA_STARTS}', left(ltrim({text}), 1)) AND ltrim({text}) <> ''"
    is_number = f"(try_cast({text} AS DOUBLE) IS NOT NULL OR {matches(text, _SIGNED_DIGITS)})"
    return f"CASE WHEN {is_formula} AND NOT {is_number} THEN '''' || {text} ELSE {text} END"
