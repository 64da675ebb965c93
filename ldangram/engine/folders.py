"""Lock work folders against other processes, and clear away the scratch folders of killed jobs."""

import errno
import fcntl
import os
import shutil
import socket
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ..errors import LdangramError
from ..store import StrPath

LOCK = "writer.lock"
_NEEDED_BY = "needed-by"  # in a scratch folder: the path of a file that it must outlive
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


class Busy(LdangramError):
    """Another process holds a folder."""


def _lock(folder: Path) -> tuple[IO[str], bool]:
    """The folder's open lock file, and whether the file system could lock it."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # Its last holder has just removed the folder.
            file = (folder / LOCK).open("a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(file.fileno()), (folder / LOCK).stat()):
                    return file, True
            except OSError as error:
                if error.errno in _NO_LOCKS:
                    return file, False
                file.close()
                if isinstance(error, BlockingIOError):
                    raise Busy(
                        f"another process is working in {folder}; "
                        "wait for it, or choose another output"
                    ) from None
                raise
            file.close()


def _unlink_outside(path: Path, parent: Path) -> None:
    """Delete a file from `parent`, so that it cannot keep its own folder from being removed."""
    with suppress(OSError):
        path.rename(parent / f"{_scratch_name()}{path.suffix}").unlink()


def empty(folder: Path) -> None:
    """Delete all that a held folder has but its lock, as far as the file system allows.

    On NFS a deleted file lingers until it is closed and unmapped, and holds its folder. So arrays,
    which may be mapped, are deleted outside. A folder that still stays is moved out, to be swept
    away by a later job.
    """
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            for array in list(path.rglob("*.npy")):
                _unlink_outside(array, folder.parent)
            shutil.rmtree(path, ignore_errors=True)
            if path.exists():
                with suppress(OSError):
                    path.rename(folder.with_name(_scratch_name()))
        elif path.name != LOCK:
            with suppress(OSError):
                path.unlink()


@contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Make `folder` and hold it, or raise `Busy`. It is removed at the end if it is empty.

    Gives False on a file system with no locks, where nothing keeps other processes out.
    """
    (file, is_locked), owner = _lock(folder), os.getpid()
    try:
        with file:
            try:
                yield is_locked
            finally:
                if os.getpid() == owner and [path.name for path in folder.iterdir()] == [LOCK]:
                    (folder / LOCK).unlink()
    finally:
        with suppress(OSError):  # Only now, since on NFS the lock lingers until it is closed.
            folder.rmdir()


def _scratch_prefix() -> str:
    """A lock may not reach across machines, so each user and machine sweeps only its own."""
    return f"ldangram-scratch-{zlib.crc32(f'{os.getuid()}@{socket.gethostname()}'.encode()):08x}-"


def _scratch_name() -> str:
    return _scratch_prefix() + uuid.uuid4().hex[:8]


def sweep(parent: Path) -> None:
    """Remove the scratch folders in `parent` that no running or resumable job needs."""
    for folder in parent.glob(_scratch_prefix() + "*"):
        if folder.suffix:  # A kill came between moving a file out and deleting it.
            with suppress(OSError):
                folder.unlink()
            continue
        with suppress(Busy, OSError), held(folder) as is_locked:
            note = folder / _NEEDED_BY
            if is_locked and not (note.exists() and Path(os.fsdecode(note.read_bytes())).exists()):
                empty(folder)


@contextmanager
def scratch_folder(parent: StrPath | None, needed_by: Path | None = None) -> Iterator[Path]:
    """A new folder in `parent`, or in the system's temporary folder.

    It goes at the end of the block, or after a kill, with the next job there. With `needed_by`,
    it stays for as long as that file exists. A forked child leaves it to its parent.
    """
    parent, owner = Path(parent or tempfile.gettempdir()).resolve(), os.getpid()
    sweep(parent)
    with held(folder := parent / _scratch_name()):
        try:
            if needed_by:
                (folder / _NEEDED_BY).write_bytes(os.fsencode(needed_by))
            yield folder
        finally:
            if not needed_by and os.getpid() == owner:
                empty(folder)
