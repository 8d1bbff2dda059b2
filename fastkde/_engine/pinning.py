"""Lets tests and benchmarks insist on one method."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

pinned_method: ContextVar[str | None] = ContextVar("pinned_method", default=None)


class CannotRun(ValueError):
    """No method that is allowed can serve a job."""


@contextlib.contextmanager
def pinned(method: str | None) -> Iterator[None]:
    """The jobs inside it go to the named method, whatever it costs, or raise `CannotRun`.

    The points that it cannot certify are still redone by another. None lifts an outer pin.
    """
    token = pinned_method.set(method)
    try:
        yield
    finally:
        pinned_method.reset(token)
