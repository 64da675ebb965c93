"""Write to files that several machines may share, and remember what a stage's files should hold.

Linux's NFS client has two habits that would corrupt a file that several machines fill:

- It widens a write to the whole of a cached page, or of a large folio, and so may put stale bytes
  over another machine's. It never does under `O_DSYNC` (`nfs_can_extend_write` in fs/nfs/write.c).
  A write is committed as its file closes anyway, so all of it is made under that flag, whatever
  the size of a page.
- It takes any change to a file that it is writing for its own, so opening the file again does not
  clear its stale pages. A writer therefore drops them.
"""

import ctypes
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from zlib_ng import zlib_ng

from .contents import Contents, Extent, end_at
from .files import naming
from .machine import drop_pages

UNSEALED = ".tmp"  # ends the name of the folder that a stage is being written in

Journal = defaultdict[Path, Contents]

_SYNC_FILE_RANGE_WRITE = 2  # from Linux's fcntl.h
_WRITE_BACK_BYTES = 256 << 10
_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)

_on_cluster = ContextVar("on_cluster", default=False)
_task_journal: ContextVar[Journal | None] = ContextVar("task_journal", default=None)
_stage_journals: dict[str, Journal] = {}  # by folder name, so that any thread finds its stage's
_lock = threading.Lock()


@contextmanager
def sharing(on_cluster: bool) -> Iterator[None]:
    """Say whether other machines may write to the files that this thread does."""
    token = _on_cluster.set(on_cluster)
    try:
        yield
    finally:
        _on_cluster.reset(token)


@contextmanager
def stage_journal(folder: Path) -> Iterator[Journal]:
    """Gather what is written under `folder`, whose name is unique, by paths within it."""
    journal = _stage_journals[folder.name] = Journal(Contents)
    try:
        yield journal
    finally:
        del _stage_journals[folder.name]


@contextmanager
def task_journal() -> Iterator[Journal]:
    """Gather what a worker's task writes to stages, for the command to `absorb`."""
    journal = Journal(Contents)
    token = _task_journal.set(journal)
    try:
        with sharing(True):
            yield journal
    finally:
        _task_journal.reset(token)


def _contents(path: Path) -> Contents | None:
    """Where writes to `path` are noted. Scratch files have no such place."""
    for depth, name in enumerate(path.parts[:-1], 1):
        if name.endswith(UNSEALED):
            with _lock:
                if (journal := _task_journal.get()) is not None:
                    return journal[path]
                if name in _stage_journals:
                    return _stage_journals[name][Path(*path.parts[depth:])]
    return None


def _note(path: Path, *extents: Extent) -> None:
    if contents := _contents(path):
        with _lock:
            for extent in extents:
                contents.add(extent)


def absorb(journal: Journal) -> None:
    for path, contents in journal.items():
        _note(path, *contents.extents)


def _may_be_nfs(path: Path) -> bool:
    """On Linux, a file system with a major device number is a local disk's, and never NFS."""
    return sys.platform != "linux" or os.major(path.parent.stat().st_dev) == 0


def _start_write_back(descriptor: int, position: int, size: int) -> None:
    """Have the disk work while we compute, so that sealing the stage need not wait for it."""
    if _sync_file_range and size >= _WRITE_BACK_BYTES:
        span = map(ctypes.c_int64, (position, size))
        _sync_file_range(descriptor, *span, _SYNC_FILE_RANGE_WRITE)  # `fsync` reports any error.


def create(path: Path) -> None:
    """Make a file. One that exists stays as it is, since a task may be running twice."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        if os.fstat(descriptor).st_size == 0:
            _note(path, end_at(0))
    finally:
        os.close(descriptor)


def resize(path: Path, size: int) -> None:
    os.truncate(path, size)
    _note(path, end_at(size))


def write_at(path: Path, position: int, data: memoryview) -> None:
    if not data:
        return
    is_shared = _on_cluster.get() and _may_be_nfs(path)
    is_in_stage = _contents(path) is not None
    with naming(path):
        descriptor = os.open(path, os.O_WRONLY | (os.O_DSYNC if is_shared else 0))
        try:
            done = 0
            while done < len(data):
                done += os.pwrite(descriptor, data[done:], position + done)
            if is_in_stage:
                _start_write_back(descriptor, position, done)
        finally:
            os.close(descriptor)
    if is_shared:
        drop_pages(path)
    if is_in_stage:
        _note(path, Extent(position, position + done, zlib_ng.crc32(data)))


def note_write(path: Path, data: bytes) -> None:
    """Note a whole file that was written in another way, and the bytes that it was given."""
    _note(path, Extent(0, len(data), zlib_ng.crc32(data)), end_at(len(data)))
