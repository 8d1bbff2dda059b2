"""Looks into nested lists and tuples, whose entries NumPy would strip of labels and gradients."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

LISTS = (list, tuple, deque)
_NUMBERS = (float, int, np.generic)
_DEEPEST_NESTING = 64  # NumPy's own limit on axes


def levels(entries: Sequence[Any]) -> Iterator[tuple[Sequence[Any], set[type]]]:
    """The entries at each depth, with their types, until only numbers are left.

    Lists can be long, so callers look at the entries only where the types call for it.
    """
    for _ in range(_DEEPEST_NESTING):
        kinds = set(map(type, entries))
        if all(issubclass(kind, _NUMBERS) for kind in kinds):
            return
        yield entries, kinds
        list_kinds = {kind for kind in kinds if issubclass(kind, LISTS)}
        if not list_kinds:
            return
        if list_kinds != kinds:
            entries = [entry for entry in entries if type(entry) in list_kinds]
        entries = list(itertools.chain.from_iterable(entries))


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def mapped(function: Callable[[Any], Any], entries: Any) -> Sequence[Any]:
    """`function` of each entry. A named tuple keeps its fields."""
    results = [function(entry) for entry in entries]
    return entries._make(results) if is_named_tuple(entries) else results
