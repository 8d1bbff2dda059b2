"""A progress bar with the time left: on standard error, or as a widget in a notebook."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

# The items are tasks, whose number and rate would mean nothing to a user.
_LAYOUT = "{l_bar}{bar}| [{elapsed}<{remaining}]"


def with_bar(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    from tqdm.auto import tqdm  # slow to load, and seldom needed

    # `leave=None` clears a bar that ran inside another's work.
    yield from tqdm(items, f"fastkde: {label}", total=count, leave=None, bar_format=_LAYOUT)
