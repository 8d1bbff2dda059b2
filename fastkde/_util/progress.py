"""A progress bar on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
_BAR_WIDTH = 30
_LABEL_WIDTH = 16
_PERCENT = 100


def with_bar(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    shown = 0
    _draw(label, shown)
    try:
        for done, item in enumerate(items, start=1):
            percent = _PERCENT * done // count
            if percent > shown:
                _draw(label, percent)
                shown = percent
            yield item
    finally:
        print(file=sys.stderr)


def _draw(label: str, percent: int) -> None:
    bar = "#" * (percent * _BAR_WIDTH // _PERCENT)
    line = f"fastkde: {label:<{_LABEL_WIDTH}} [{bar:<{_BAR_WIDTH}}] {percent:3}%"
    print(f"\r{line}", end="", file=sys.stderr, flush=True)
