"""A progress bar on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
_WIDTH = 30


def with_bar(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    def draw(percent: int) -> None:
        bar = "#" * (percent * _WIDTH // 100)
        print(
            f"\rfastkde: {label:<16} [{bar:<{_WIDTH}}] {percent:3}%",
            end="",
            file=sys.stderr,
            flush=True,
        )

    draw(shown := 0)
    try:
        for done, item in enumerate(items, 1):
            if (percent := 100 * done // count) > shown:
                draw(shown := percent)
            yield item
    finally:
        print(file=sys.stderr)
