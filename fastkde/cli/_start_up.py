"""Keeps the command from loading what it does not use."""

import contextlib
import sys
from collections.abc import Iterator


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command line does not load pandas.", name=name)


@contextlib.contextmanager
def without_pandas() -> Iterator[None]:
    """As if it were not installed.

    Arrow loads it just to ask whether each array is a series, which is a third of a small job.
    """
    finder = _NoPandas()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
