"""Reads the labels that say which group each row is in."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastkde._inputs import frameworks, labels, nesting, times
from fastkde._inputs.frames import RowIndex
from fastkde._util.arrays import Array, is_instance, namespace, on_device, to_device, to_host
from fastkde._util.caching import cached_property

NO_GROUP = -1
_MOST_LISTED_LABELS = 8
_SHORT_CODES = np.uint16  # which NumPy sorts in linear time


class Membership(NamedTuple):
    labels: Array  # distinct and sorted
    codes: Array  # for each row, the place of its label, or `NO_GROUP`


@dataclass(frozen=True)
class Groups:
    """Rows that are sorted by group, and within one are in the order given. All is on the host."""

    labels: Array
    edges: Array  # group k has the rows from edges[k] up to edges[k + 1]
    order: Array | None = None  # where each of those rows was before; None if in the same place

    def __post_init__(self) -> None:
        if not len(self):
            raise ValueError("data: is empty, with no groups. Pass at least one.")
        if not self.sizes.all():
            raise ValueError(
                f"data: group {self.name(int(self.sizes.argmin()))} is empty. "
                "Give it at least one complete row, or leave it out."
            )

    @classmethod
    def of_sizes(cls, labels: Array, sizes: Array, order: Array | None = None) -> Self:
        return cls(labels, np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64), order)

    @classmethod
    def of_rows(cls, labels: Array, codes: Array) -> Self:
        sizes = np.bincount(codes, minlength=len(labels))
        if (codes[1:] >= codes[:-1]).all():
            return cls.of_sizes(labels, sizes)
        if len(labels) <= np.iinfo(_SHORT_CODES).max:
            codes = codes.astype(_SHORT_CODES)
        return cls.of_sizes(labels, sizes, codes.argsort(kind="stable"))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.edges)

    @property
    def codes(self) -> Array:
        """The group of each of the sorted rows."""
        return self.spread(np.arange(len(self)))

    def rows(self, group: int) -> slice:
        return slice(int(self.edges[group]), int(self.edges[group + 1]))

    def in_order(self, values: Array) -> Array:
        """From a value for each row as given to one for each sorted row, on any device."""
        return values if self.order is None else values[to_device(self.order, namespace(values))]

    def spread(self, values: Array) -> Array:
        """From a value for each group to one for each of its rows."""
        return values.repeat(self.sizes, axis=0)

    def reduced(self, operation: np.ufunc, values: Array) -> Array:
        """From a value for each row to one for each group."""
        result: Array = operation.reduceat(values, self.edges[:-1])
        return result

    def find(self, label: Any) -> int | None:
        """The group with this label."""
        if getattr(label, "ndim", None) == 0 and not isinstance(label, np.generic):
            label = to_host(frameworks.imported(label, "label"))[()]
        try:
            return self._places.get(_key(label))
        except TypeError:  # it cannot be hashed
            return None

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {_key(label): place for place, label in enumerate(self.labels)}

    def name(self, group: int) -> str:
        """How an error refers to it."""
        label = self.labels[group]
        return repr(str(label)) if isinstance(label, str) else str(label)

    def listed(self) -> str:
        names = [self.name(group) for group in range(min(len(self), _MOST_LISTED_LABELS))]
        return ", ".join(names if len(names) == len(self) else [*names, "..."])

    @contextlib.contextmanager
    def naming(self, group: int) -> Iterator[None]:
        """Adds the group to an error's message, after the argument's name."""
        try:
            yield
        except ValueError as error:
            argument, colon, cause = str(error).partition(": ")
            if not colon:
                raise
            raise ValueError(f"{argument}: in group {self.name(group)}, {cause}") from error


def _key(label: Any) -> Any:
    """The same for equal labels, whichever library they are from."""
    if not isinstance(label, times.SCALARS):
        return label
    time, axis = times.of_scalar(label)
    seconds, residual = times.in_seconds(np.array([time]), "label")
    return axis.kind, seconds.item(), 0.0 if residual is None else residual.item()


def as_membership(by: Any, n: int, index: RowIndex) -> Membership:
    """For data with n rows. A series is aligned with them by their index."""
    by = frameworks.imported(by, "by")
    if on_device(by):
        by = to_host(by)
    if isinstance(by, str | bytes | dict | set) or not hasattr(by, "__len__"):
        raise TypeError(f"by: expected a label for each row, or a column's name; got {by!r}.")
    order = labels.row_order(by, index, "by")
    if order is not None:  # first, so that the labels of any further rows make no groups
        by = getattr(by, "iloc", by)[order]
    shape = tuple(getattr(by, "shape", (len(by),)))
    if shape != (n,):
        raise ValueError(f"by: expected shape ({n},), a label for each row; got {shape}.")
    found, codes = _factorised(by)
    return _in_order(found, codes, _ranked_categories(by))


def _factorised(by: Any) -> Membership:
    """With the labels in any order."""
    if hasattr(by, "factorize"):  # pandas', which knows its own marks for a missing value
        codes, found = by.factorize()
        return Membership(_as_labels(np.asarray(found)), codes)
    if isinstance(by, nesting.LISTS):
        return _of_objects(list(by))
    # As an array, integers beside a missing value would become floats.
    if is_instance(by, "polars", "Series") and by.null_count():
        return _of_objects(by.to_list())
    if hasattr(by, "to_pylist") and by.null_count:
        return _of_objects(by.to_pylist())

    array = np.asarray(by)
    if array.dtype.kind in "OSUT":  # text is far quicker to hash than to sort
        return _of_objects((by if np.ma.is_masked(by) else array).tolist())
    is_present = array == array
    if np.ma.is_masked(by):
        is_present &= ~np.ma.getmaskarray(by)
    codes = np.full(len(array), NO_GROUP)
    found, codes[is_present] = np.unique(array[is_present], return_inverse=True)
    return Membership(found, codes)


def _of_objects(entries: list[Any]) -> Membership:
    if entries and getattr(entries[0], "ndim", None) == 0:
        entries = [entry[()] if isinstance(entry, np.ndarray) else entry for entry in entries]
    try:
        places = dict.fromkeys(entries, NO_GROUP)
    except TypeError as error:
        raise TypeError(f"by: each row needs one label, such as text ({error}).") from error
    found = [label for label in places if not _is_missing(label)]
    places.update((label, place) for place, label in enumerate(found))
    codes = np.fromiter(map(places.__getitem__, entries), np.int64, len(entries))
    return Membership(_as_labels(np.fromiter(found, object, len(found))), codes)


def _is_missing(label: Any) -> bool:
    is_pandas_mark = is_instance(label, "pandas._libs.missing", "NAType")
    return label is None or is_pandas_mark or bool(label != label)


def _as_labels(found: Array) -> Array:
    """In NumPy's own dtype for them, if one holds them all as they are."""
    if found.dtype != object or not len(found):
        return found
    entries = found.tolist()
    kinds = (str, int | float | np.number | np.bool_, np.datetime64)
    if any(all(isinstance(entry, kind) for entry in entries) for kind in kinds):
        array = np.array(entries)
        if array.dtype.kind == "M" or array.tolist() == entries:
            return array
    return found


def _ranked_categories(by: Any) -> list[Any] | None:
    """From least to greatest, if the labels are categories with an order of their own."""
    dtype = getattr(by, "dtype", getattr(by, "type", None))
    if is_instance(dtype, "polars", "Enum"):
        return list(dtype.categories)  # type: ignore[union-attr]
    if not getattr(dtype, "ordered", False):
        return None
    if hasattr(by, "combine_chunks"):
        by = by.combine_chunks()
    if hasattr(by, "dictionary"):
        return list(by.dictionary.to_pylist())
    return list(by.dtype.categories)


def _in_order(found: Array, codes: Array, categories: list[Any] | None) -> Membership:
    keys = found
    if categories is not None:
        ranks = {_key(category): rank for rank, category in enumerate(categories)}
        keys = np.array([ranks[_key(label)] for label in found])
    try:
        order = keys.argsort()
    except TypeError as error:
        raise TypeError(f"by: the labels cannot be sorted ({error}). Use one type.") from error
    new_codes = np.append(order.argsort(), NO_GROUP)
    return Membership(found[order], new_codes[codes])
