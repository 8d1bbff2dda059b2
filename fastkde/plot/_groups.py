"""Reads what a picture is of: an estimate, data, or several of either to compare."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from fastkde._api import on_host
from fastkde._api.batch import KDEBatch
from fastkde._api.kde import KDE
from fastkde._inputs import frames
from fastkde.plot._colours import Style
from fastkde.plot._subjects import Subject
from fastkde.plot._units import Units

Options: TypeAlias = dict[str, Any]  # keywords for `KDE`
Drawing = TypeVar("Drawing")

_OPTIONS = frozenset(inspect.signature(KDE).parameters) - {"data"}
_OPTIONS_BY_ROW = ("weights", "counts", "adaptive")
# Habits from another picture or from seaborn, which matplotlib would refuse in its own terms.
_MEANT_BY = {
    "fill": "filled",
    "filled": "fill",
    "hue": "by",
    "bw_adjust": "adjust",
    "bw_method": "bandwidth",
    "clip": "bounds",
}
_TO_NAME_AXES = "To name the axes, pass a frame with those names for its columns."


def split_keywords(keywords: dict[str, Any], picture: Callable[..., Any]) -> tuple[Options, Style]:
    """Those for `KDE`, and the rest."""
    for name in keywords:
        if name in _MEANT_BY:
            meant = _MEANT_BY[name]
            is_taken = meant in _OPTIONS or meant in inspect.signature(picture).parameters
            advice = f"Use {meant}." if is_taken else "See contours."
            raise TypeError(f"{name}: {picture.__name__} has no such argument. {advice}")
    options = {name: value for name, value in keywords.items() if name in _OPTIONS}
    style = {name: value for name, value in keywords.items() if name not in _OPTIONS}
    return options, style


class Group(NamedTuple):
    kde: KDE
    label: Hashable = None  # None if it is alone

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        with _naming(self.label):
            yield

    def columns_like(self, first: KDE) -> list[int]:
        """The position of each of another estimate's columns among its own."""
        names = self.kde.names
        if names is None or first.names is None:
            return list(range(self.kde.d))
        if set(names) != set(first.names):
            raise ValueError(
                f"kde: group {str(self.label)!r} has the columns {list(names)}, and another has "
                f"{list(first.names)}. Give them the same names."
            )
        return [names.index(name) for name in first.names]


@dataclass(frozen=True)
class Groups:
    """Estimates of one dimension that answer in NumPy arrays."""

    members: list[Group]
    are_compared: bool  # False for a lone estimate, which gets no legend
    title: str | None = None  # what sets them apart

    @classmethod
    def of(cls, given: Any, by: Any, labels: Any, options: Options, d: int | None = None) -> Self:
        """`d` is the dimension that the picture draws, if it has one."""
        if by is not None:
            batch = _grouped(given, by, labels, options)
            name = by if isinstance(by, str | int) else frames.column_name(by)
            title = None if name is None else str(name)
            groups = cls(_of_batch(batch, None), are_compared=True, title=title)
        elif isinstance(given, KDEBatch):
            _refuse_options(options, "KDEBatch")
            groups = cls(_of_batch(given, labels), are_compared=True)
        elif isinstance(given, Mapping):
            labels = list(given) if labels is None else labels
            groups = cls(_of_list(list(given.values()), labels, options), are_compared=True)
        elif labels is not None or _cannot_be_rows(given, d):
            groups = cls(_of_list(given, labels, options), are_compared=True)
        else:
            groups = cls([Group(_as_kde(given, options))], are_compared=False)
        groups._check_same_dimension()
        return groups

    def __len__(self) -> int:
        return len(self.members)

    @property
    def d(self) -> int:
        return self.members[0].kde.d

    @property
    def labels(self) -> list[Hashable]:
        return [member.label for member in self.members]

    @property
    def lead(self) -> KDE:
        """The first whose columns have names, or else the first. The others follow its order."""
        estimates = [member.kde for member in self.members]
        return next((kde for kde in estimates if kde.names is not None), estimates[0])

    def check_dimension(self, d: int, picture: str) -> None:
        if self.d != d:
            dimensions = "1 dimension" if d == 1 else f"{d} dimensions"
            raise ValueError(
                f"kde: {picture} draws {dimensions}, not {self.d}. Choose columns, take a "
                "marginal, or use corner."
            )

    def in_order(self, order: list[int]) -> Self:
        """With these of the lead's columns, in this order."""
        members = []
        for member in self.members:
            columns = member.columns_like(self.lead)
            axes = [columns[variable] for variable in order]
            is_in_order = axes == list(range(self.d))
            kde = member.kde if is_in_order else member.kde.marginal(axes)
            members.append(member._replace(kde=kde))
        return replace(self, members=members)

    def subjects(self, debias: bool) -> list[Subject]:
        """Raises if some have dates or durations along an axis, and others do not."""
        for variable in range(self.d):
            kinds = {Units.of(member.kde, variable).kind for member in self.members}
            if len(kinds) > 1:
                raise ValueError(
                    f"kde: the groups mix {' and '.join(sorted(kinds))} in one column, and an axis "
                    "can show only one kind."
                )
        subjects = []
        for member in self.members:
            with member.named_in_errors():
                subjects.append(Subject.of(member.kde, debias))
        return subjects

    def result(self, drawings: list[Drawing]) -> Drawing | list[Drawing]:
        """What a picture returns, given what it drew for each."""
        return drawings if self.are_compared else drawings[0]

    def _check_same_dimension(self) -> None:
        for member in self.members:
            if member.kde.d != self.d:
                raise ValueError(
                    f"kde: group {str(member.label)!r} has {member.kde.d} dimensions, and the "
                    f"first has {self.d}. Give them the same columns."
                )


def holds_estimates(given: Any) -> bool:
    """Whether any of it has been fitted already."""
    if isinstance(given, Mapping):
        given = list(given.values())
    entries = given if isinstance(given, list | tuple) else [given]
    return any(isinstance(entry, KDE | KDEBatch) for entry in entries)


def _as_kde(given: Any, options: Options) -> KDE:
    if isinstance(given, KDE):
        _refuse_options(options, "KDE")
        return on_host(given)
    return on_host(KDE(given, **options))


def _refuse_options(options: Options, kind: str) -> None:
    if options:
        raise ValueError(
            f"{', '.join(options)}: a {kind} has its own. Give options when you make it, or pass "
            "the data here."
        )


def _grouped(data: Any, by: Any, labels: Any, options: Options) -> KDEBatch:
    if holds_estimates(data):
        raise ValueError("by: splits rows of data, and these are estimates. Pass the data here.")
    if labels is not None:
        raise ValueError("labels: with by, its values label the groups. Leave out one of the two.")
    return KDEBatch(data, by=by, **options)


def _of_batch(batch: KDEBatch, labels: Any) -> list[Group]:
    shown = batch.labels if labels is None else _as_labels(labels, len(batch))
    return [Group(on_host(kde), label) for kde, label in zip(batch, shown, strict=True)]


def _cannot_be_rows(given: Any, d: int | None) -> bool:
    """Whether it is a list of estimates, of tables or, for a curve, of long columns."""
    if not (isinstance(given, list | tuple) and given):
        return False
    first = given[0]
    if holds_estimates(given) or frames.as_frame(first, "data") is not None:
        return True
    shape: tuple[int, ...] = getattr(first, "shape", ())
    return len(shape) > 1 or (d == 1 and len(shape) == 1 and shape[0] > len(given))


def _of_list(given: Any, labels: Any, options: Options) -> list[Group]:
    is_stack = isinstance(given, np.ndarray) and given.ndim > 1
    is_list = isinstance(given, list | tuple) or is_stack
    if not is_list or not len(given) or _label_columns(labels, given):
        raise ValueError(
            "labels: names the entries of a list of estimates or data, and this is no such list. "
            f"{_TO_NAME_AXES}"
        )
    count = len(given)
    labels = list(range(count)) if labels is None else _as_labels(labels, count)
    members = []
    for position, (entry, label) in enumerate(zip(given, labels, strict=True)):
        with _naming(label):
            members.append(Group(_as_kde(entry, _options_at(options, position, count)), label))
    return members


def _label_columns(labels: Any, rows: Any) -> bool:
    """Whether there is one for each column of a table, and not for each of its rows."""
    if not (isinstance(labels, Sized) and isinstance(rows[0], list | tuple | np.ndarray)):
        return False
    return len(labels) != len(rows) and np.shape(rows[0]) == (len(labels),)


def _as_labels(labels: Any, count: int) -> list[Hashable]:
    if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable):
        raise TypeError(f"labels: expected a list with one for each group, got {labels!r}.")
    labels = list(labels)
    if len(labels) != count:
        raise ValueError(
            f"labels: expected one for each of the {count} estimates or sets of data; got "
            f"{len(labels)}. {_TO_NAME_AXES}"
        )
    return labels


def _options_at(options: Options, position: int, count: int) -> Options:
    """For one of several sets of data. Weights and the like may be a list, with those of each."""
    own = dict(options)
    for name in _OPTIONS_BY_ROW:
        value: Any = options.get(name)
        is_list = isinstance(value, list | tuple) and len(value) == count
        if is_list and all(each is None or isinstance(each, Iterable) for each in value):
            own[name] = value[position]
    return own


@contextmanager
def _naming(label: Hashable) -> Iterator[None]:
    """Says in which group a fault lies."""
    try:
        yield
    except ValueError as error:
        if label is None:
            raise
        raise ValueError(f"{error} (In the group {str(label)!r}.)") from error
