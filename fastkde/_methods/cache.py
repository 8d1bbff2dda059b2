"""Where every method keeps what it has prepared for one sum on one device."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from fastkde._methods.trace import note_built
from fastkde._util.arrays import Namespace, finish_work

Prepared = TypeVar("Prepared")


class _Entry(NamedTuple):
    key: object
    prepared: Any


class Cache:
    """Each slot holds one thing, which bounds the memory.

    Threads may share it: an entry is never replaced by a different one for the same key, and is
    at worst built twice. It saves time only, so no plan may depend on what it holds.
    """

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp
        self._slots: dict[Hashable, _Entry] = {}

    def get(self, slot: Hashable, key: object, build: Callable[[], Prepared]) -> Prepared:
        """What `build` gives, remembered until the slot is wanted for another key."""
        entry = self._slots.get(slot)
        if entry is None or entry.key != key:
            entry = _Entry(key, build())
            finish_work(self._xp)
            self._slots[slot] = entry
            note_built(slot)
        return cast(Prepared, entry.prepared)
