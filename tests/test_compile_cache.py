"""Whatever happens to the compile cache's files costs a compile, and no more."""

import ast
import errno
import os
from pathlib import Path
from types import ModuleType

import numba
import pytest

from fastkde._backends.cpu.compiler import HASHED_FILES
from fastkde._backends.cpu.disk_cache import enable_caching


@pytest.fixture(autouse=True)
def cache_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def double(x):
    return 2 * x


def source_of_code(argument=1.25):
    """Calls `double` as a new process would, and says where its machine code came from."""
    dispatcher = numba.njit(double)
    enable_caching(dispatcher)
    assert dispatcher(argument) == 2 * argument
    return "disk" if dispatcher.stats.cache_hits else "compiler"


def with_a_flipped_bit(content):
    damaged = bytearray(content)
    damaged[len(damaged) // 3] ^= 1
    return damaged


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: content[::-1],
    "one bit": with_a_flipped_bit,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_file_is_replaced(pattern, damage, tmp_path):
    source_of_code()
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert source_of_code() == "compiler"
    assert source_of_code() == "disk"


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_file_that_can_be_neither_read_nor_written(pattern, tmp_path):
    """A folder in its place stops even a user whom permissions do not."""
    source_of_code()
    (path,) = tmp_path.rglob(pattern)
    path.unlink()
    path.mkdir()
    assert source_of_code() == "compiler"


def test_a_disk_that_fills_between_the_index_and_the_code(tmp_path, monkeypatch):
    """The new index then points the float signature at the integer one's file."""
    source_of_code(3)
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    replace = os.replace

    def replace_only_an_index(draft, path):
        if path.endswith(".nbc"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(draft, path)

    monkeypatch.setattr(os, "replace", replace_only_an_index)
    assert source_of_code() == "compiler"
    assert source_of_code() == "compiler"
    assert not list(tmp_path.rglob("*.tmp.*"))


def imports_from_fastkde(path):
    """The module that each comes from, its name, and its value."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastkde"):
            for alias in node.names:
                module = __import__(node.module, fromlist=[alias.name])
                value = getattr(module, alias.name)
                yield (value if isinstance(value, ModuleType) else module), alias.name, value


def test_the_key_covers_every_constant_that_a_loop_can_read():
    """Numba freezes a global into machine code, so one from elsewhere could change unnoticed."""
    from_elsewhere = {
        name
        for path in HASHED_FILES
        for module, name, value in imports_from_fastkde(path)
        if Path(module.__file__) not in HASHED_FILES and not callable(value)
    }
    assert from_elsewhere == {"limits"}  # the thread pool's, which no loop sees
