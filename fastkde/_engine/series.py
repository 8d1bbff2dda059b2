"""What a job is a part of, so that a long run of short jobs can be refused at its first."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Purpose(NamedTuple):
    """The words of a refusal, for jobs that the user did not ask for by name."""

    subject: str  # what would take so long
    cause: str  # why, and what would help


current_purpose: ContextVar[Purpose | None] = ContextVar("purpose", default=None)
current_repeats: ContextVar[int] = ContextVar("repeats", default=1)


@contextlib.contextmanager
def on_behalf_of(purpose: Purpose) -> Iterator[None]:
    token = current_purpose.set(purpose)
    try:
        yield
    finally:
        current_purpose.reset(token)


@contextlib.contextmanager
def repeated(times: int) -> Iterator[None]:
    """Each job inside stands for at least so many like it. Nested counts multiply."""
    token = current_repeats.set(current_repeats.get() * times)
    try:
        yield
    finally:
        current_repeats.reset(token)
