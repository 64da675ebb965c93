"""What the compiling processes run.

They share work through the cache alone. A child locks a kernel while it compiles it, so that the
others, of any job, wait for that one or pass it by. They also clear old versions' caches away.
"""

import fcntl
import gc
import os
import pickle
import re
import select
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from .cache import (
    COMPILED,
    USERS,
    KernelCache,
    cache_folder,
    check_writable,
    hold_folder,
    source_digest,
)
from .signatures import Request, from_line, sections

_IDLE_SECONDS = 10
_OBJECTS_PER_COLLECTION = 500_000  # The compiler makes many, and few are garbage.
_TURNS = "turns"  # in a cache folder: an empty file, whose bytes the children lock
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
            if path.name == _TURNS or _KERNEL.fullmatch(path.name):
                path.unlink()
    (folder / USERS).unlink()
    folder.rmdir()  # It stays if it holds anything that is not ours.


def clear_old_caches(current: Path) -> None:
    """Those beside `current` that no job holds, no install matches, and none has used of late."""
    for folder in current.parent.glob("[0-9a-f]" * 16):
        if folder != current and not folder.is_symlink():
            with suppress(OSError):
                _clear_if_abandoned(folder)


@cache
def _turns() -> int:
    return os.open(cache_folder() / _TURNS, os.O_RDWR | os.O_CREAT, 0o666)


def _lock(operation: int, path: Path) -> bool:
    """False if another child has it. Where there are no locks, work is only done twice."""
    with suppress(OSError):
        try:
            fcntl.lockf(_turns(), operation, 1, int(path.stem[:15], 16))
        except BlockingIOError:
            return False
    return True


_take = partial(_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _lines(names: Iterable[str]) -> list[str]:
    listed = sections()
    return [line for name in names for line in listed[name]]


def _begin() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    hold_folder()
    KernelCache.take_turn = partial(_lock, fcntl.LOCK_EX)
    KernelCache.end_turn = partial(_lock, fcntl.LOCK_UN)


def _compile(request: Request) -> None:
    getattr(request.kernel, request.form).compile(request.signature)


def _missing(request: Request) -> Path | None:
    dispatcher = getattr(request.kernel, request.form)
    path = dispatcher._cache._path(request.signature, dispatcher.targetctx.codegen())
    return None if dispatcher._cache._read(path) else path


def _compile_unless_taken(line: str) -> None:
    if select.select([sys.stdin], [], [], 0)[0]:  # It is closed, so the parent has gone.
        os._exit(1)
    path = _missing(request := from_line(line))
    if path and _take(path):
        _compile(request)


def serve() -> None:
    """Compile each kernel that comes on standard input, until none has come for a while."""
    _begin()
    clear_old_caches(cache_folder())
    requests = open(sys.stdin.fileno(), "rb")  # noqa: PTH123, SIM115
    while select.select([requests], [], [], _IDLE_SECONDS)[0] and requests.peek(1):
        request, expected = Request(*pickle.load(requests)), pickle.load(requests)
        for line in _lines(expected):  # while another child has the one that is wanted
            if not (path := _missing(request)) or _take(path):
                break
            _compile_unless_taken(line)
        _compile(request)
        os.write(sys.stdout.fileno(), b"\n" + COMPILED)
    os._exit(0)  # Freeing the compiler's objects would only take time.


def work_ahead(*names: str) -> None:
    """Compile these sections from their end, to meet the job as it asks from their start."""
    _begin()
    for line in reversed(_lines(names)):
        _compile_unless_taken(line)
    os._exit(0)


def compile_all() -> None:
    """Compile the whole list, with any other children that do so. It writes a line for each."""
    _begin()
    clear_old_caches(cache_folder())
    lines = _lines(sections())
    if any(map(_missing, map(from_line, lines))):
        check_writable(cache_folder())
    for line in lines:
        _compile_unless_taken(line)
        os.write(sys.stdout.fileno(), b"\n" + COMPILED)
    for request in filter(_missing, map(from_line, lines)):
        _compile(request)
        if _missing(request):
            sys.exit("the disk may be full")
    os._exit(0)
