"""Where every method keeps what it has prepared for one sum on one device."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fastkde._methods.trace import note_built
from fastkde._util.arrays import Namespace

Prepared = TypeVar("Prepared")


class _Entry(NamedTuple):
    key: object
    prepared: Any
    built: Any  # on a GPU, the event that follows the work of building it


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
            prepared = build()
            built = None if self._xp is np else self._xp.cuda.get_current_stream().record()
            entry = _Entry(key, prepared, built)
            self._slots[slot] = entry
            note_built(slot)
        elif entry.built is not None:
            # Another stream may still be building it. The device waits, and the host goes on.
            self._xp.cuda.get_current_stream().wait_event(entry.built)
        return cast(Prepared, entry.prepared)
