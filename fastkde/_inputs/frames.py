"""Finds the labels of each library's frames, series and records. `labels` matches them."""

import json
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from fastkde._inputs import nesting
from fastkde._util.arrays import is_instance

# A pandas index, or None. A `range` is one that was recorded before the rows were last moved.
RowIndex: TypeAlias = Any

_NEVER_LABELLED = (np.ndarray, np.generic, Number, str, type(None))
_NEVER_FRAMES = _NEVER_LABELLED + nesting.LISTS
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # the column in which pandas stores one


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """Something whose last axis has labels."""

    labels: Sequence[Hashable]  # None for an entry that has none
    entry: Callable[[int], Any]  # at a position on that axis: a frame's column, a series' value
    is_table: bool = False  # whether it has an axis besides that one
    is_series: bool = False  # whether that axis may run down a column, as well as along a row
    is_binding: bool = True  # False where labels often have nothing to do with any columns
    name: Hashable = None  # of a series
    index: RowIndex = None  # of a table

    def entries(self) -> list[Any]:
        return [self.entry(position) for position in range(len(self.labels))]

    def select(self, names: Sequence[Hashable], argument: str) -> list[Any]:
        """The entries with these labels, in this order."""
        return [self.entry(position) for position in positions_of(names, self.labels, argument)]


def positions_of(names: Sequence[Hashable], labels: Sequence[Hashable], argument: str) -> list[int]:
    """Where each name is among the labels, in which it must occur once."""
    labels = list(labels)
    positions = {label: position for position, label in enumerate(labels)}
    missing = [name for name in names if name not in positions]
    if missing:
        raise ValueError(
            f"{argument}: lacks the data's columns {missing}. Add them, or pass an array."
        )
    if len(positions) < len(labels):
        repeated = [name for name in names if labels.count(name) > 1]
        if repeated:
            raise ValueError(
                f"{argument}: has the labels {repeated} more than once. Keep one of each."
            )
    return [positions[name] for name in names]


def as_labelled(value: Any, argument: str) -> Labelled | None:
    """A frame, a series, a `DataArray`, a named tuple, or a list of named tuples of one type."""
    if isinstance(value, _NEVER_LABELLED):
        return None
    if nesting.is_named_tuple(value):
        return Labelled(labels=_fields(value), entry=value.__getitem__, is_binding=False)
    if are_records(value):
        return Labelled(
            labels=_fields(value[0]),
            entry=lambda position: [record[position] for record in value],
            is_table=True,
            is_binding=False,
        )
    if is_instance(value, "pandas", "Series"):
        return Labelled(
            labels=value.index, entry=value.iloc.__getitem__, is_series=True, name=value.name
        )
    if is_instance(value, "xarray", "DataArray"):
        return _along_last_dimension(value)
    return as_frame(value, argument)


def holds_labels(value: Any) -> bool:
    """Whether `value` is a list with no labels of its own, whose entries may have some."""
    if not isinstance(value, nesting.LISTS) or are_records(value):
        return False
    for entries, kinds in nesting.levels(value):
        if not all(kind in nesting.LISTS or issubclass(kind, _NEVER_LABELLED) for kind in kinds):
            return True
        # In a rectangular list, one row of numbers shows that there is nothing deeper to find.
        first = entries[0]
        if isinstance(first, nesting.LISTS) and first and isinstance(first[0], Number):
            break
    return False


def are_records(value: Any) -> bool:
    """Whether it is a list of named tuples of one type, which can be read as one table."""
    if not (isinstance(value, nesting.LISTS) and value and nesting.is_named_tuple(value[0])):
        return False
    return len(set(map(type, value))) == 1


def _fields(record: Any) -> list[Hashable]:
    """A named tuple has `_0`, `_1` and so on in place of names that are not identifiers."""
    return [None if field.startswith("_") else field for field in record._fields]


def _along_last_dimension(array: Any) -> Labelled | None:
    index = array.indexes.get(array.dims[-1]) if array.ndim else None
    if index is None:
        return None
    return Labelled(
        labels=index,
        entry=lambda position: array.values[..., position],
        is_table=array.ndim > 1,
        is_series=array.ndim == 1,
        is_binding=index.inferred_type in ("string", "integer"),
        name=array.name,
        index=row_index(array),
    )


def computed(value: Any) -> Any:
    """A Dask frame or series in pandas, and anything else as it is.

    Its columns and its index must come from one run, as each run of a shuffle has its own order.
    """
    return value.compute() if _is_dask(value, "DataFrame") or _is_dask(value, "Series") else value


def _is_dask(value: Any, kind: str) -> bool:
    return is_instance(value, "dask.dataframe", kind)


def as_frame(value: Any, argument: str) -> Labelled | None:
    """The columns of a data frame, each in its own library's form. A stored index is not one."""
    if isinstance(value, _NEVER_FRAMES):
        return None
    if isinstance(value, Labelled):
        return value
    if is_instance(value, "pandas", "Series") or _is_dask(value, "Series"):
        return None
    if is_instance(value, "xarray", "DataArray"):
        table = _along_last_dimension(value) if value.ndim == 2 else None
        has_names = table is not None and all(isinstance(each, str) for each in table.labels)
        return table if has_names else None
    if is_instance(value, "polars", "Series") and is_instance(value.dtype, "polars", "Struct"):
        value = value.struct.unnest()
    # The type is asked first, as finding a lazy frame's columns can take work.
    if not (hasattr(type(value), "columns") or hasattr(value, "columns")):
        return _of_mapping(value, argument) if isinstance(value, Mapping) else None

    frame, columns, column_named = _opened(computed(value), argument)
    metadata = _pandas_metadata(frame)
    index_columns = pandas_index_columns(columns, metadata)
    names = [name for name in columns if name not in index_columns]
    return Labelled(
        labels=names,
        entry=lambda position: column_named(names[position]),
        is_table=True,
        index=row_index(frame) if metadata is None else _stored_index(frame, metadata),
    )


def _of_mapping(columns: Mapping[Any, Any], argument: str) -> Labelled | None:
    """None unless its keys are text, as an integer could be a name or a position."""
    if not all(isinstance(name, str) for name in columns):
        return None
    entries = [computed(entry) for entry in columns.values()]
    indices = [index for index in map(row_index, entries) if index is not None]
    if not all(index.equals(indices[0]) for index in indices):
        raise ValueError(f"{argument}: its series differ in their index. Join them in a frame.")
    index = indices[0] if indices else None
    return Labelled(labels=list(columns), entry=entries.__getitem__, is_table=True, index=index)


def _opened(frame: Any, argument: str) -> tuple[Any, list[Any], Callable[[Any], Any]]:
    """The frame in memory, its columns' names, and what fetches a column by its name."""
    import narwhals  # slow to import, and of no use to those who pass arrays

    try:
        wrapped = narwhals.from_native(frame, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise ValueError(f"{argument}: each column needs a name of its own. {error}") from error
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, narwhals.DataFrame):
        fetch = wrapped.get_column
        return wrapped.to_native(), wrapped.columns, lambda name: fetch(name).to_native()
    # Narwhals knows neither Arrow's record batches nor the tables of fields such as astronomy.
    return frame, list(getattr(frame, "column_names", frame.columns)), frame.__getitem__


def pandas_index_columns(columns: Iterable[Hashable], metadata: str | bytes | None) -> list[str]:
    """Those of a table's columns in which pandas stored its index.

    `metadata` is the JSON under the key "pandas" of an Arrow schema or a Parquet file, if any.

    >>> pandas_index_columns(["x", "id"], '{"index_columns": ["id"]}')
    ['id']
    >>> pandas_index_columns(["x", "__index_level_0__"], None)
    ['__index_level_0__']
    """
    levels = _index_levels(metadata)
    return [
        name
        for name in columns
        if isinstance(name, str) and (name in levels or _UNNAMED_INDEX.fullmatch(name))
    ]


def _index_levels(metadata: str | bytes | None) -> list[Any]:
    """For each level, the name of its column or else the description of a range."""
    return [] if metadata is None else json.loads(metadata).get("index_columns", [])


def _pandas_metadata(frame: Any) -> bytes | None:
    if is_instance(frame, "pyarrow", "Table") or is_instance(frame, "pyarrow", "RecordBatch"):
        return (frame.schema.metadata or {}).get(b"pandas")
    return None


def _stored_index(table: Any, metadata: bytes) -> RowIndex:
    """The index of the frame that an Arrow table was made from, if the table still has it."""
    levels = _index_levels(metadata)
    if not levels or "pandas" not in sys.modules:  # without pandas, nothing is aligned with it
        return None
    if isinstance(levels[0], dict):
        recorded = range(levels[0]["start"], levels[0]["stop"], levels[0]["step"])
        return recorded if len(recorded) == len(table) else None
    if not set(levels) <= set(table.column_names):
        return None
    return table.select(levels).to_pandas().index


def row_index(value: Any) -> RowIndex:
    """The labels of the rows, where the library has them."""
    if is_instance(value, "xarray", "DataArray"):
        return value.indexes.get(value.dims[0]) if value.ndim else None
    index = getattr(value, "index", None)
    return index if is_instance(index, "pandas", "Index") else None


def column_name(value: Any) -> Hashable:
    """The name of a single column; None if it has none."""
    if is_instance(value, "dask.array", "Array"):  # whose name is a key in its graph
        return None
    return getattr(value, "name", None) or None
