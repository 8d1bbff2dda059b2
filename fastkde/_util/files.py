"""Writing a file so that it is either whole or untouched."""

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

_PRIVATE = 0o600
_DRAFT_NAME_BYTES = 6


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block succeeds.

    It has the permissions of the file that it replaces, so write into it, and do not replace it.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # a device or a pipe is written to, never replaced
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder {target.parent} does not exist.")
    draft = target.with_name(f".{secrets.token_hex(_DRAFT_NAME_BYTES)}{target.suffix}")
    try:
        if target.exists():
            draft.touch(_PRIVATE, exist_ok=False)
            _copy_access(target, draft)
        else:
            draft.touch(exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(target: Path, draft: Path) -> None:
    """The owner, group, mode and access list, as far as this user may set them."""
    old = target.stat()
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    shutil.copystat(target, draft)
    if draft.stat().st_gid != old.st_gid:  # another group must not gain the old one's rights
        draft.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
