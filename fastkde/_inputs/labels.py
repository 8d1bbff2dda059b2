"""Matches labelled values to the data's columns and rows.

There is one rule, `_matched`: labels that could be names must hold the data's names, however deep
in lists they are. The rest of this module decides which axis of a value runs over the columns.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Number
from typing import Any, TypeAlias

import numpy as np

from fastkde._inputs.frames import (
    Labelled,
    RowIndex,
    are_records,
    as_frame,
    as_labelled,
    holds_labels,
    positions_of,
    row_index,
)
from fastkde._util.arrays import Array, is_instance

Names: TypeAlias = tuple[Hashable, ...] | None


def _matched(labelled: Labelled, names: Sequence[Hashable], argument: str) -> list[Any] | None:
    """The entries for the data's columns; None if they go by position."""
    if not _could_be_names(labelled, names):
        return None
    if not labelled.is_binding and len(labelled.labels) == len(names):
        # An entry with no label stands for the column in its place.
        pairs = zip(labelled.labels, names, strict=True)
        filled = [name if label is None else label for label, name in pairs]
        labelled = replace(labelled, labels=filled)
    return labelled.select(names, argument)


def _could_be_names(labelled: Labelled, names: Sequence[Hashable]) -> bool:
    labels = labelled.labels
    if _overlap(labels, names):
        return True
    if not labelled.is_binding or _is_default_numbering(labels):
        return False
    # A series that was cut from a column keeps the numbers of its rows.
    are_row_numbers = labelled.is_series and all(isinstance(label, Integral) for label in labels)
    return not are_row_numbers or any(isinstance(name, Number) for name in names)


def _overlap(labels: Sequence[Hashable] | None, names: Sequence[Hashable]) -> bool:
    return labels is not None and not set(labels).isdisjoint(names)


def _is_default_numbering(labels: Sequence[Hashable]) -> bool:
    """Whether they are 0, 1, 2, ..., which pandas gives to an axis that nobody labelled."""
    return all(isinstance(label, Integral) and label == k for k, label in enumerate(labels))


def by_column(points: Any, names: Sequence[Hashable], argument: str) -> list[Any] | None:
    """The points' coordinates along each of the data's columns; None if they go by position."""
    labelled = as_labelled(points, argument)
    if labelled is None or (len(names) == 1 and _is_column(labelled, names[0])):
        return None
    columns = _matched(labelled, names, argument)
    # A lone value has had its label checked, and keeps its shape of (1,).
    is_lone = len(labelled.labels) == 1 and not labelled.is_table
    return None if is_lone else columns


def _is_column(labelled: Labelled, name: Hashable) -> bool:
    """In one dimension a series is usually the column itself, with labels that belong to its rows.

    It is a row if the data's name is among them. So is one labelled value with no column's name,
    which is what reducing a frame of one column gives.
    """
    if not labelled.is_series:
        return False
    index: Any = labelled.labels
    if labelled.name == name or isinstance(name, Number) or index.dtype.kind != "O":
        return True
    is_lone_value = len(index) == 1 and isinstance(index[0], str)
    is_reduction = is_lone_value and not isinstance(labelled.name, str)
    return not (is_reduction or name in index)


def order_of_rows(data: Any) -> Names:
    """For data that are a list of labelled rows, the labels by which to put each row in order.

    None if the rows go by position. Windows on a series do, as their labels differ and are no text.
    """
    if are_records(data):
        data = [data[0]]
    elif not holds_labels(data):
        return None
    rows = [as_labelled(row, "data") for row in data]
    orders = list(dict.fromkeys(tuple(row.labels) for row in rows if row is not None))
    if not orders:
        return None

    first, *others = orders
    is_text = all(isinstance(label, str) for label in first)
    strangers = [order for order in others if set(order) != set(first)]
    if strangers and is_text:
        raise ValueError(
            f"data: one row has the labels {list(first)}, and another {list(strangers[0])}. "
            "Give them the same labels, or pass an array."
        )
    if others:
        return None if strangers else first
    return first if is_text and len(set(first)) == len(first) else None


def per_axis(value: Any, names: Names, argument: str) -> Any:
    """Something with a number or a pair for each axis, in the order of the data's columns.

    A frame of pairs, or a list of series, may have the names down its rows or across its columns.
    """
    if isinstance(value, Mapping):
        return _of_mapping(value, names, argument)
    if names is None:
        return value
    if getattr(value, "ndim", 0) == 2 and _rows_are_axes(value, names, argument):
        value = value.T
    entries = _entries_per_axis(value, names, argument)
    if entries is not None:
        return entries
    return _list_per_axis(value, names, argument) if holds_labels(value) else value


def _of_mapping(value: Mapping[Hashable, Any], names: Names, argument: str) -> list[Any]:
    if names is None:
        raise TypeError(f"{argument}: is a mapping, but the data have no column names.")
    keys = list(value)
    return [value[keys[position]] for position in positions_of(names, keys, argument)]


def _rows_are_axes(table: Any, names: Sequence[Hashable], argument: str) -> bool:
    """Whether its rows have the names, or at least are the only side that could."""
    index = row_index(table)
    if index is None:
        return False
    if _overlap(index, names):
        return True
    columns = as_labelled(table, argument)
    rows = Labelled(labels=index, entry=index.__getitem__, is_series=True)
    columns_have_names = columns is not None and _could_be_names(columns, names)
    return _could_be_names(rows, names) and not columns_have_names


def _entries_per_axis(value: Any, names: Sequence[Hashable], argument: str) -> list[Any] | None:
    labelled = as_labelled(value, argument)
    if labelled is None:
        return None
    if len(names) == 1 and _is_column(labelled, names[0]):
        is_bare_pair = len(labelled.labels) > 1
        if is_bare_pair or labelled.name == names[0]:
            return None
    return _matched(labelled, names, argument)


def _list_per_axis(rows: Sequence[Any], names: Sequence[Hashable], argument: str) -> Any:
    """Series that are each named after an axis, or that each have an entry for every axis."""
    titles = [getattr(row, "name", None) for row in rows]
    titled = Labelled(
        labels=[title if isinstance(title, str) else None for title in titles],
        entry=rows.__getitem__,
        is_binding=False,
    )
    by_title = _matched(titled, names, argument)
    if by_title is not None:
        rows = by_title
        if not any(_overlap(row_index(row), names) for row in rows):
            return rows

    matches = [_entries_per_axis(row, names, argument) for row in rows]
    if all(match is None for match in matches):
        return rows
    table = [row if match is None else match for row, match in zip(rows, matches, strict=True)]
    if not all(hasattr(row, "__len__") and len(row) == len(names) for row in table):
        raise ValueError(
            f"{argument}: where one entry is labelled by the data's columns, each needs a value "
            f"for all {len(names)} of them."
        )
    return [list(column) for column in zip(*table, strict=True)]


def matrix_or_per_axis(value: Any, names: Names, argument: str) -> Any:
    """A frame's rows and columns, or else a number for each axis, in the order of the data's."""
    frame = as_frame(value, argument) if names is None else as_labelled(value, argument)
    if frame is None or not frame.is_table or isinstance(value, Mapping):
        return per_axis(value, names, argument)
    names = names or tuple(frame.labels)
    matrix = np.column_stack(frame.entries())
    is_square = len(matrix) == len(frame.labels)
    columns_have_names = _could_be_names(frame, names)

    # Where only one side has the names, as in Polars, the other is in the same order.
    if _rows_are_axes(value, names, argument):
        row_labels = row_index(value)
        column_labels = row_labels if is_square and not columns_have_names else frame.labels
    elif is_square and columns_have_names:
        row_labels = column_labels = frame.labels
    else:
        return matrix
    rows = positions_of(names, row_labels, argument)
    columns = positions_of(names, column_labels, argument)
    return matrix[np.ix_(rows, columns)]


def row_order(values: Any, index: RowIndex, argument: str) -> Array | None:
    """Where in `values` each of the data's rows is; None if they go by position.

    Values with an index may have further rows, as a column does beside a selection from its frame.
    """
    if is_instance(values, "dask.dataframe", "Series"):
        raise ValueError(
            f"{argument}: a Dask series has no fixed order. "
            "Compute its frame, or use fastkde.dask.KDE."
        )
    own = row_index(values)
    if own is None or index is None:
        return None
    if isinstance(index, range):
        # Arrow keeps a range as it was when a table is sorted, so nothing is moved on its word.
        if own.tolist() == list(index):
            return None
    elif own.equals(index):
        return None
    elif own.is_unique and index.is_unique and own.nlevels == index.nlevels:
        if len(own) > len(index) and _is_default_numbering(index):
            raise ValueError(
                f"{argument}: has {len(own)} rows, and the data have {len(index)}, numbered from 0 "
                "as after reset_index, so their index cannot say which. Select the same rows."
            )
        order = own.get_indexer(index)
        if (order >= 0).all():
            return order
    raise ValueError(
        f"{argument}: its index differs from the data's, and does not match it row for row. "
        "Give it the data's index, or pass .to_numpy() to pair them by position."
    )
