"""Remove the caches of versions that are gone."""

import fcntl
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from .cache import USERS, source_digest

TURNS = "turns"  # in a cache folder: an empty file, whose bytes the children lock
# An install on another machine that shares the folder is seen only by its having used it.
_UNUSED_SECONDS = 30 * 24 * 3600
_KERNEL = re.compile(r"[0-9a-f]{32}\.(kernel|[0-9a-f]{32})")


def _is_installed(user: bytes) -> bool:
    digest, _, package = os.fsdecode(user).partition(" ")
    with suppress(FileNotFoundError):
        os.scandir(package).close()  # If we may not look, the error keeps its cache.
        return source_digest(Path(package)) == digest
    return False


def _clear_if_abandoned(folder: Path) -> None:
    with (folder / USERS).open("r+b") as users:
        if time.time() - os.fstat(users.fileno()).st_mtime < _UNUSED_SECONDS:
            return
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It raises if a job is running.
        if any(map(_is_installed, users.read().splitlines())):
            return
        for path in folder.iterdir():
            if path.name == TURNS or _KERNEL.fullmatch(path.name):
                path.unlink()
    (folder / USERS).unlink()
    folder.rmdir()  # It stays if it holds anything that is not ours.


def clear_old_caches(current: Path) -> None:
    """Those beside `current` that no job holds, no install matches, and none has used of late."""
    for folder in current.parent.glob("[0-9a-f]" * 16):
        if folder != current and not folder.is_symlink():
            with suppress(OSError):
                _clear_if_abandoned(folder)
