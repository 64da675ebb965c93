"""What the compiling processes run.

They share work through the cache alone. A child locks a kernel while it compiles it, so that the
others, of any job, wait for that one or pass it by.
"""

import fcntl
import gc
import os
import pickle
import select
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from . import cache as store
from .cache import COMPILED, KernelCache
from .clearing import TURNS, clear_old_caches
from .signatures import Request, from_line, sections

_IDLE_SECONDS = 10
_OBJECTS_PER_COLLECTION = 500_000  # The compiler makes many, and few are garbage.


@cache
def _turns() -> int:
    return os.open(store.cache_folder() / TURNS, os.O_RDWR | os.O_CREAT, 0o666)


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
    store.hold_folder()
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
    clear_old_caches(store.cache_folder())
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
    clear_old_caches(store.cache_folder())
    lines = _lines(sections())
    if any(map(_missing, map(from_line, lines))):
        store.check_writable(store.cache_folder())
    for line in lines:
        _compile_unless_taken(line)
        os.write(sys.stdout.fileno(), b"\n" + COMPILED)
    for request in filter(_missing, map(from_line, lines)):
        _compile(request)
        if _missing(request):
            sys.exit("the disk may be full")
    os._exit(0)
