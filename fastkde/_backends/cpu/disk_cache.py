"""Numba's cache on disk, made safe to lose: whatever is wrong with its files costs only a compile.

Numba itself raises on a file that it cannot read or write, and runs whatever machine code a
damaged one holds.
"""

import contextlib
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def enable_caching(dispatcher: Any) -> None:
    with contextlib.suppress(RuntimeError, OSError):  # no writable folder: compile in every process
        dispatcher._cache = _Cache(dispatcher.py_func)


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each file ends in a checksum. One that fails it counts as missing, and is replaced."""

    def save(self, key: Any, code: Any) -> None:
        super().save(key, (key, code))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        if entry is None:
            return None
        # A new index reuses the data files' names.
        # If the save then fails, the name holds another signature's code.
        saved_key, code = entry
        return code if saved_key == key else None

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None

    @contextlib.contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        buffer = io.BytesIO()
        yield buffer
        content = buffer.getvalue()
        with super()._open_for_write(path) as file:
            file.write(content + _checksum(content))  # pickle ignores what follows its end


def _checksum(content: bytes) -> bytes:
    """It covers Numba's version too, which a data file does not record."""
    return hashlib.sha256(numba.__version__.encode() + content).digest()


def _is_intact(path: str) -> bool:
    try:
        stored = Path(path).read_bytes()
    except OSError:
        return False
    content = stored[:-_CHECKSUM_BYTES]
    return stored[-_CHECKSUM_BYTES:] == _checksum(content)
