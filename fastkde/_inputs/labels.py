"""The labels of frames and series, by which values are matched to the data's columns and rows."""

from collections.abc import Callable, Hashable, Sequence
from numbers import Integral, Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastkde._util.arrays import Array, is_instance

Names: TypeAlias = tuple[Hashable, ...] | None
RowIndex: TypeAlias = Any  # a pandas index, or None

_NEVER_LABELLED = (np.ndarray, Number, str, type(None))


class Labelled(NamedTuple):
    """Something whose last axis has labels."""

    labels: Sequence[Hashable]
    entry: Callable[
        [int], Any
    ]  # at a position along that axis: a frame's column, or a series' value
    is_frame: bool = False

    def select(self, names: Sequence[Hashable], argument: str) -> list[Any]:
        """The entries with these labels, in this order."""
        return [self.entry(position) for position in _positions(self.labels, names, argument)]


def as_frame(value: Any, argument: str) -> Labelled | None:
    """The columns of a data frame, each in its own library's form."""
    if isinstance(value, _NEVER_LABELLED) or _is_series(value):
        return None
    if is_instance(value, "xarray", "DataArray"):
        return _along_last_dimension(value) if value.ndim == 2 else None
    if is_instance(value, "dask.dataframe", "DataFrame"):
        value = value.compute()  # at once, as a shuffle could give each column an order of its own
    if not (hasattr(type(value), "columns") or hasattr(value, "columns")):
        return None
    import narwhals  # slow to import, and of no use to those who pass arrays

    try:
        frame = narwhals.from_native(value, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise ValueError(f"{argument}: each column needs a name of its own. {error}") from error
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.DataFrame):
        names = frame.columns
        return Labelled(names, lambda k: frame.get_column(names[k]).to_native(), is_frame=True)
    # Narwhals knows neither Arrow's record batches nor the tables of fields such as astronomy.
    names = list(getattr(value, "column_names", value.columns))
    return Labelled(names, lambda k: value[names[k]], is_frame=True)


def _is_series(value: Any) -> bool:
    return is_instance(value, "pandas", "Series") or is_instance(value, "dask.dataframe", "Series")


def _as_labelled(value: Any, argument: str) -> Labelled | None:
    """A frame, a series, a `DataArray` or a list of series, by the labels of its last axis."""
    if isinstance(value, _NEVER_LABELLED):
        return None
    if is_instance(value, "pandas", "Series"):
        return Labelled(value.index, lambda k: value.iloc[k])
    if is_instance(value, "xarray", "DataArray"):
        return _along_last_dimension(value)
    if isinstance(value, list | tuple):
        return _of_rows(value)
    return as_frame(value, argument)


def _along_last_dimension(array: Any) -> Labelled | None:
    index = array.indexes.get(array.dims[-1]) if array.ndim else None
    if index is None or index.inferred_type != "string":
        return None
    return Labelled(index, lambda k: array.values[..., k], is_frame=array.ndim == 2)


def _of_rows(values: Sequence[Any]) -> Labelled | None:
    if not (len(values) and is_instance(values[0], "pandas", "Series")):
        return None
    if not all(is_instance(row, "pandas", "Series") for row in values):
        return None
    labels = values[0].index
    return Labelled(labels, lambda k: [row.get(labels[k], np.nan) for row in values])


def by_column(value: Any, names: Names, argument: str) -> list[Any] | None:
    """The entries along `value`'s last axis for each of the data's columns; None if they go by position."""
    if names is None:
        return None
    labelled = _as_labelled(value, argument)
    if labelled is None:
        return None
    if len(names) == 1 and not labelled.is_frame and not _is_row_with(labelled, value, names[0]):
        return None
    if _are_positions(labelled.labels) and not _include(labelled.labels, names):
        return None
    return labelled.select(names, argument)


def _is_row_with(labelled: Labelled, value: Any, name: Hashable) -> bool:
    """In one dimension a series is usually the column itself, with labels that belong to its rows."""
    if isinstance(name, Number) or getattr(value, "name", None) == name:
        return False
    labels: Any = labelled.labels
    return len(labels) > 1 and labels.dtype.kind == "O" and name in labels


def _are_positions(labels: Sequence[Hashable]) -> bool:
    """Whole numbers are what pandas gives to an axis that nobody labelled."""
    return all(isinstance(label, Integral) for label in labels)


def _include(labels: Sequence[Hashable] | None, names: Sequence[Hashable]) -> bool:
    """Whether any of the names is among the labels."""
    return labels is not None and not set(labels).isdisjoint(names)


def _positions(labels: Sequence[Hashable], names: Sequence[Hashable], argument: str) -> list[int]:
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


def per_axis(value: Any, names: Names, argument: str) -> Any:
    """Something with a number or a pair for each axis, in the order of the data's columns.

    A frame of pairs may have the names down its rows or across its columns.
    """
    if names is not None and getattr(value, "ndim", 0) == 2 and _include(row_index(value), names):
        value = value.T
    entries = by_column(value, names, argument)
    return value if entries is None else entries


def matrix_or_per_axis(value: Any, names: Names, argument: str) -> Any:
    """A frame's rows and columns, or else one number for each axis, in the order of the data's columns."""
    frame = as_frame(value, argument)
    if frame is None:
        return per_axis(value, names, argument)
    names = names or tuple(frame.labels)
    matrix = np.column_stack([frame.entry(k) for k in range(len(frame.labels))])
    row_labels = row_index(value)
    column_labels = frame.labels
    # Where only one side has the names, as in Polars, the other is in the same order.
    if not _include(row_labels, names):
        if len(matrix) != len(column_labels) or (
            _are_positions(column_labels) and not _include(column_labels, names)
        ):
            return matrix
        row_labels = column_labels
    elif (
        _are_positions(column_labels)
        and not _include(column_labels, names)
        and len(matrix) == len(column_labels)
    ):
        column_labels = row_labels
    return matrix[
        np.ix_(_positions(row_labels, names, argument), _positions(column_labels, names, argument))
    ]


def series_name(value: Any) -> Names:
    """The name of a single column, if it has one."""
    name = getattr(value, "name", None)
    is_lazy_array = is_instance(value, "dask.array", "Array")  # whose name is a key in its graph
    return None if not name or is_lazy_array else (name,)


def row_index(value: Any) -> RowIndex:
    """The labels of the rows, where the library has them."""
    if is_instance(value, "xarray", "DataArray"):
        return value.indexes.get(value.dims[0]) if value.ndim else None
    index = getattr(value, "index", None)
    return index if is_instance(index, "pandas", "Index") else None


def row_order(values: Any, index: RowIndex, argument: str) -> Array | None:
    """Where in `values` each of the data's rows is; None if they are in step already."""
    if is_instance(values, "dask.dataframe", "Series"):
        raise ValueError(
            f"{argument}: a Dask series has no fixed order. Compute its frame, or use fastkde.dask.KDE."
        )
    own = row_index(values)
    if own is None or index is None or own.equals(index):
        return None
    if own.is_unique and index.is_unique and own.nlevels == index.nlevels:
        order = own.get_indexer(index)
        if order.min() >= 0:
            return order
    raise ValueError(
        f"{argument}: its index differs from the data's, and does not match it row for row. "
        "Give it the data's index, or pass .to_numpy() to pair them by position."
    )
