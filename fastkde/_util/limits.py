"""What a container or a batch scheduler allows this process, from Linux's control groups."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


@functools.cache
def cpu_quota(root: Path = _ROOT) -> float:
    """How many cores' worth of time the process may use. Infinite if there is no quota."""
    cores = math.inf
    for group in _groups(root, "cpu"):
        version_2 = _words(group / "cpu.max")
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match version_2 or version_1:
            case [quota, period] if quota.isdecimal():  # no quota is "max", or -1
                cores = min(cores, int(quota) / int(period))
    return cores


@functools.cache
def memory_limit(root: Path = _ROOT) -> float:
    """The bytes beyond which the process is killed. Infinite or huge if there is no limit."""
    limit = math.inf
    for group in _groups(root, "memory"):
        match _words(group / "memory.max") or _words(group / "memory.limit_in_bytes"):
            case [size] if size.isdecimal():
                limit = min(limit, int(size))
    return limit


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's group and of all above it, whose limits bind it too.

    A container may see its own group at the top, and then the deeper folders do not exist.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree, and names no controller.
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = PurePosixPath(path.lstrip("/"))
            yield from (top / each for each in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
