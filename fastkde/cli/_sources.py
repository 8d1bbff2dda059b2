"""Opens each kind of input as a table."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fastkde._inputs.frames import pandas_index_columns
from fastkde.cli._tables import (
    ARCHIVE_MARK,
    PARQUET_SUFFIXES,
    STANDARD_INPUT,
    Source,
    Table,
    unnamed,
)
from fastkde.cli._text import TextOptions, read_text

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HOUSEKEEPING = (".", "_")  # how the names of checksums, summaries and unfinished work begin


def is_model(path: str) -> bool:
    """Whether it is an archive, as `KDE.save` writes under any name."""
    file = Path(path)
    if path == STANDARD_INPUT or not file.is_file() or file.suffix.lower() in _WORKBOOK_SUFFIXES:
        return False
    with file.open("rb") as opened:
        return opened.read(len(ARCHIVE_MARK)) == ARCHIVE_MARK


def read_source(path: str, options: TextOptions, keep_empty_rows: bool) -> Source:
    suffix = Path(path).suffix.lower()
    if path != STANDARD_INPUT and Path(path).is_dir():
        return _read_folder(Path(path))
    if suffix in _WORKBOOK_SUFFIXES:
        raise ValueError(
            "is a spreadsheet workbook, which fastkde does not read. Save the sheet as CSV."
        )
    if suffix in PARQUET_SUFFIXES:
        with pyarrow.parquet.ParquetFile(Path(path).absolute()) as file:
            return _of_parquet(file.read())
    if suffix == ".npy":
        return _read_array(path)
    return read_text(path, options, keep_empty_rows)


def _of_parquet(table: Table) -> Source:
    metadata = (table.schema.metadata or {}).get(b"pandas")
    return Source(table, "header", pandas_index_columns(table.column_names, metadata))


def _read_folder(folder: Path) -> Source:
    """Its Parquet files, at any depth. A folder named like year=2020 gives them a column."""
    from pyarrow.dataset import dataset as open_dataset  # slow to load, and seldom needed

    folder = folder.absolute()
    files = [
        file
        for file in sorted(folder.rglob("*"), key=_with_numbers_in_order)
        if file.is_file() and not _is_housekeeping(file.relative_to(folder))
    ]
    parts = [str(file) for file in files if file.suffix.lower() in PARQUET_SUFFIXES]
    if not parts:
        raise ValueError("is a folder with no .parquet file in it.")
    layout = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(folder)}
    dataset = open_dataset(parts, **layout)

    # Left to itself, Arrow reads only the columns that the first file has.
    schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    schema = pa.unify_schemas([dataset.schema, *schemas], promote_options="permissive")
    source = _of_parquet(open_dataset(parts, schema=schema, **layout).to_table())
    stored = {name for each in schemas for name in each.names}
    from_folders = [name for name in schema.names if name not in stored]
    others = len(files) - len(parts)
    return source._replace(
        index_columns=[*source.index_columns, *from_folders],
        left_out=[f"{others} file(s) not named .parquet"] if others else [],
    )


def _is_housekeeping(path: Path) -> bool:
    return any(part.startswith(_HOUSEKEEPING) for part in path.parts)


def _with_numbers_in_order(path: Path) -> list[str | int]:
    """So that part.2 comes before part.10."""
    pieces = re.split("([0-9]+)", str(path))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def _read_array(path: str) -> Source:
    with open(path, "rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.names:
        columns = {name: array[name] for name in array.dtype.names}
    elif array.ndim in (1, 2) and array.dtype.kind in "biufmM":
        columns = {unnamed(k): column for k, column in enumerate(np.atleast_2d(array.T))}
    else:
        raise ValueError(
            f"expected numbers of shape (n, d) or (n,); got {array.dtype} of shape {array.shape}."
        )
    native = {}
    for name, column in columns.items():
        # Neither half precision nor a foreign byte order can be written out again.
        is_half = column.dtype.char == "e"
        native[name] = column.astype(np.float32 if is_half else column.dtype.newbyteorder("="))
    return Source(pa.table(native), "header" if array.dtype.names else "none")
