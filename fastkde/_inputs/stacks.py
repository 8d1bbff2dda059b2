"""Turns the data of many groups, in whichever form they come, into one table."""

import contextlib
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._inputs import frames, frameworks, labels, nesting, parsing, reals
from fastkde._inputs.groups import NO_GROUP, Groups, Membership, as_membership
from fastkde._util.arrays import Array, namespace, on_device, to_host
from fastkde._util.caching import cached_property

_STACK_AXES = 3  # groups, rows and columns
_ROW = re.compile(r"\brow (\d+)")


@dataclass(frozen=True)
class GivenRows:
    """Where each group's rows were in the table, before any were dropped."""

    shape: tuple[int, ...]  # of a result with one value for each row
    groups: Groups
    indices: Sequence[frames.RowIndex] = ()  # each group's, if they came apart

    def of_group(self, samples: parsing.ParsedArray, group: int) -> parsing.ParsedArray:
        """The form that its rows would have had alone. The coordinates are left to the caller."""
        places = self.groups.rows(group)
        rows = places if self.groups.order is None else self.groups.order[places]
        kept = None if samples.kept is None or samples.kept[rows].all() else samples.kept[rows]
        index = None
        if self.indices:
            index = self.indices[group]
        elif samples.index is not None and not isinstance(samples.index, range):
            index = samples.index[rows]
        return replace(samples, index=index, kept=kept)


@dataclass(frozen=True)
class LabelledTable:
    """Rows in any order, each with a label."""

    data: Any
    membership: Membership

    @cached_property
    def given_rows(self) -> GivenRows:
        found, codes = self.membership
        has_label = codes != NO_GROUP
        if has_label.all():
            return GivenRows(codes.shape, Groups.of_rows(found, codes))
        rows = np.flatnonzero(has_label)
        groups = Groups.of_rows(found, codes[rows])
        order = rows if groups.order is None else rows[groups.order]
        return GivenRows(codes.shape, replace(groups, order=order))

    def rows_with_a_group(self, dropna: bool) -> Array | None:
        """A mask, or None if all have one."""
        has_label: Array = self.membership.codes != NO_GROUP
        if has_label.all():
            return None
        if not dropna:
            raise ValueError(
                f"by: row {has_label.argmin()} has a missing label. "
                "Pass dropna=True to leave out such rows, or give them a label."
            )
        return has_label

    def per_row(self, values: Any, argument: str) -> Any:
        """An argument with a value for each row, as it would be given with `data`."""
        return values

    def groups(self, kept: Array | None) -> Groups:
        """Of the rows in this mask."""
        if kept is None:
            return self.given_rows.groups
        found, codes = self.membership
        return Groups.of_rows(found, codes[kept])

    def naming_rows(self) -> contextlib.AbstractContextManager[None]:
        """Errors that are raised inside it count the rows as the user does."""
        return contextlib.nullcontext()


@dataclass(frozen=True)
class JoinedTable:
    """One group's rows after another's. Its methods are those of `LabelledTable`."""

    data: Any
    given: Groups
    shape: tuple[int, ...]
    keys: Sequence[Hashable] = ()  # if the groups came in a mapping
    indices: Sequence[frames.RowIndex] = ()  # if they came as frames or series

    @property
    def given_rows(self) -> GivenRows:
        return GivenRows(self.shape, self.given, self.indices)

    def rows_with_a_group(self, dropna: bool) -> None:
        return None

    def per_row(self, values: Any, argument: str) -> Any:
        if values is None or isinstance(values, str | bool | np.bool_):
            return values
        if isinstance(values, Mapping) and self.keys:
            values = [_entry(values, key, argument) for key in self.keys]
        if isinstance(values, nesting.LISTS) and values and np.ndim(values[0]):
            return self._joined_per_row(values, argument)
        array = reals.numeric(values, argument)
        sizes = self.given.sizes
        is_stack = array.shape == (len(sizes), sizes[0]) and (sizes == sizes[0]).all()
        if is_stack or array.shape == (self.given.edges[-1],):
            return array.reshape(-1)
        raise ValueError(
            f"{argument}: expected one for each sample, in shape {self.shape} or as a list with "
            f"an array for each group; got shape {array.shape}."
        )

    def _joined_per_row(self, parts: Sequence[Any], argument: str) -> Array:
        if len(parts) != len(self.given):
            raise ValueError(
                f"{argument}: expected an array for each of the {len(self.given)} groups; "
                f"got {len(parts)}."
            )
        arrays = []
        for group, (part, size) in enumerate(zip(parts, self.given.sizes.tolist(), strict=True)):
            with self.given.naming(group):
                array = reals.numeric(part, argument)
                index = self.indices[group] if self.indices else None
                order = labels.row_order(part, index, argument)
                if order is not None:
                    array = array[order]
                if array.shape != (size,):
                    raise ValueError(
                        f"{argument}: expected shape ({size},), one for each sample; "
                        f"got {array.shape}."
                    )
            arrays.append(array)
        return _concatenated(arrays)

    def groups(self, kept: Array | None) -> Groups:
        if kept is None:
            return self.given
        return Groups.of_rows(self.given.labels, self.given.codes[kept])

    @contextlib.contextmanager
    def naming_rows(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if not _ROW.search(str(error)):
                raise
            raise ValueError(_ROW.sub(self._in_its_group, str(error), count=1)) from None

    def _in_its_group(self, mention: re.Match[str]) -> str:
        row = int(mention[1])
        group = int(self.given.edges.searchsorted(row, side="right")) - 1
        return f"in group {self.given.name(group)}, row {row - self.given.edges[group]}"


def _entry(values: Mapping[Any, Any], key: Hashable, argument: str) -> Any:
    if key not in values:
        raise ValueError(f"{argument}: has nothing for the group {key!r}.")
    return values[key]


def first_array(data: Any) -> Any:
    """The array whose library results should share."""
    if isinstance(data, Mapping):
        return next(iter(data.values()), None)
    return data[0] if isinstance(data, nesting.LISTS) and data else data


def as_table(data: Any, by: Any) -> LabelledTable | JoinedTable:
    """From the first two arguments of `KDEBatch`."""
    if by is not None:
        return _labelled(frames.computed(frameworks.imported(data, "data")), by)
    if isinstance(data, Mapping):
        return _of_mapping(data)
    is_array_of_arrays = isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1
    if isinstance(data, nesting.LISTS) or is_array_of_arrays:
        return _of_parts(data, np.arange(len(data)))
    return _of_stack(frameworks.imported(data, "data"))


def _labelled(data: Any, by: Any) -> LabelledTable:
    frame = frames.as_frame(data, "data")
    if frame is None:
        if isinstance(by, str):
            raise TypeError(
                f"by: expected a label for each row, got the text {by!r}. "
                "It can name a column only if the data are a frame."
            )
        shape = getattr(data, "shape", (0,))
        if not hasattr(data, "__len__") or len(shape) not in (1, 2):
            raise ValueError(f"data: with by, expected shape (n, d) or (n,); got {np.shape(data)}.")
        return LabelledTable(data, as_membership(by, len(data), frames.row_index(data)))

    if not frame.labels:
        raise ValueError("data: is empty, with no columns.")
    n = len(frame.entry(0))
    if isinstance(by, str) or not hasattr(by, "__len__"):
        frame, by = _without_column(frame, by)
    elif isinstance(by, list) and 0 < len(by) < n and _are_columns(by, frame):
        raise ValueError(
            f"by: expected one column's name, or a label for each row; got the list {by}. To group "
            "by several columns, leave them out of the data and pass a tuple of them for each row."
        )
    return LabelledTable(frame, as_membership(by, n, frame.index))


def _are_columns(names: list[Any], frame: frames.Labelled) -> bool:
    return all(isinstance(name, str) and name in frame.labels for name in names)


def _without_column(frame: frames.Labelled, name: Hashable) -> tuple[frames.Labelled, Any]:
    if name not in frame.labels:
        raise ValueError(f"by: there is no column {name!r}. The columns are {list(frame.labels)}.")
    (column,) = frame.select([name], "by")
    kept = [place for place, label in enumerate(frame.labels) if label != name]
    names = [frame.labels[place] for place in kept]
    return replace(frame, labels=names, entry=lambda place: frame.entry(kept[place])), column


def _of_stack(data: Any) -> JoinedTable:
    shape = tuple(getattr(data, "shape", ()))
    if len(shape) != _STACK_AXES:
        found = f"shape {shape}" if shape else f"a {type(data).__name__}"
        raise ValueError(
            "data: expected shape (B, n, d), even where d is 1; a list with each group's samples; "
            f"or a table and by, which gives each row's group. Got {found} and no by."
        )
    count, n, d = shape
    given = Groups.of_sizes(np.arange(count), np.full(count, n))
    table = as_array(data).reshape(count * n, d)
    labelled = frames.as_labelled(data, "data")
    if labelled is not None and all(isinstance(name, str) for name in labelled.labels):
        columns = frames.Labelled(labels=labelled.labels, entry=table.T.__getitem__, is_table=True)
        return JoinedTable(columns, given, (count, n))
    return JoinedTable(table, given, (count, n))


def _of_mapping(data: Mapping[Any, Any]) -> JoinedTable:
    keys = list(data)
    found, codes = as_membership(keys, len(keys), None)
    if len(found) < len(keys):
        raise ValueError(f"data: the key {keys[codes.argmin()]} is no label for a group.")
    keys = [keys[place] for place in codes.argsort().tolist()]
    return replace(_of_parts([data[key] for key in keys], found), keys=keys)


def _of_parts(parts: Iterable[Any], names: Array) -> JoinedTable:
    parts = [frames.computed(frameworks.imported(part, "data")) for part in parts]
    tables = [_as_columns(part) for part in parts]
    if not parts or any(table is None for table in tables):
        arrays = [as_array(part) for part in parts]
        given = _groups_of(arrays, names)
        _check_same_columns(tables, given)
        data: Any = _with_shared_name(_joined_rows(arrays, given), parts)
        indices = [frames.row_index(part) for part in parts]
    else:
        columns = [table for table in tables if table is not None]
        given = Groups.of_sizes(names, np.array([len(table.entry(0)) for table in columns]))
        _check_same_columns(tables, given)
        data = _joined_frames(columns)
        indices = [table.index for table in columns]
    return JoinedTable(data, given, (int(given.edges[-1]),), indices=indices)


def _as_columns(part: Any) -> frames.Labelled | None:
    if type(part) is np.ndarray:
        return None
    return frames.as_frame(part, "data")


def as_array(part: Any) -> Array:
    """Of the entries as they are, which are read once they are all together."""
    if on_device(part) or isinstance(part, np.ndarray):
        return part
    try:
        array = np.asarray(part)
    except ValueError as error:
        raise ValueError("data: within a group, the rows differ in length.") from error
    # NumPy rounds large integers that stand beside a float or a missing value.
    if array.dtype == np.float64 and reals.borrowed(part, "data").residual is not None:
        return np.array(part.to_pylist() if hasattr(part, "to_pylist") else list(part), object)
    return array


def _groups_of(arrays: list[Array], names: Array) -> Groups:
    for name, array in zip(names, arrays, strict=True):
        if array.ndim not in (1, 2):
            raise ValueError(
                f"data: in group {name}, expected shape (n, d), or (n,) in one dimension; got "
                f"{array.shape}. For one table, pass by, which gives each row's group."
            )
    return Groups.of_sizes(names, np.array([len(array) for array in arrays], np.int64))


def _check_same_columns(tables: list[frames.Labelled | None], given: Groups) -> None:
    columns = [None if table is None else set(table.labels) for table in tables]
    for group, names in enumerate(columns):
        if names != columns[0]:
            raise ValueError(
                f"data: group {given.name(group)} has {names or 'no'} column names, and group "
                f"{given.name(0)} has {columns[0] or 'none'}. Give them all the same columns."
            )


def _joined_rows(arrays: list[Array], given: Groups) -> Array:
    tables = [array[:, None] if array.ndim == 1 else array for array in arrays]
    d = tables[0].shape[1]
    for group, table in enumerate(tables):
        if table.shape[1] != d:
            raise ValueError(
                f"data: group {given.name(group)} has {table.shape[1]} columns, and group "
                f"{given.name(0)} has {d}. Give them all the same columns."
            )
    return _concatenated(tables)


def _with_shared_name(table: Array, parts: list[Any]) -> Array | frames.Labelled:
    """Series that all have one name make a column of that name."""
    names = {frames.column_name(part) for part in parts}
    if table.shape[1] > 1 or len(names) > 1 or None in names:
        return table
    return frames.Labelled(labels=list(names), entry=table.T.__getitem__, is_table=True)


def _joined_frames(tables: list[frames.Labelled]) -> frames.Labelled:
    names = tables[0].labels

    def column(place: int) -> Array:
        parts = [table.select([names[place]], "data")[0] for table in tables]
        return _concatenated([as_array(part) for part in parts])

    return frames.Labelled(labels=names, entry=column, is_table=True)


def _concatenated(arrays: list[Array]) -> Array:
    if not all(map(on_device, arrays)):
        arrays = [to_host(array) for array in arrays]
    dtypes = {array.dtype for array in arrays}
    if len({dtype.kind for dtype in dtypes}) > 1 and _would_lose_something(arrays):
        arrays = [np.array([*to_host(array).flat], object).reshape(array.shape) for array in arrays]
    if any(map(np.ma.is_masked, arrays)):
        return np.ma.concatenate(arrays)  # type: ignore[no-untyped-call]
    joined: Array = namespace(arrays[0]).concatenate(arrays)
    return joined


def _would_lose_something(arrays: list[Array]) -> bool:
    """Whether they hold times or large integers, which a common dtype would not keep."""
    parts = (reals.borrowed(array, "data") for array in arrays)
    return any(part.residual is not None or part.times is not None for part in parts)
