"""Compiled kernels on disk, and the parent's end of the processes that compile the missing ones.

The compiler never frees what it allocates, so it is kept out of the process whose memory is
budgeted. At the first miss one child starts, to compile each kernel as it is asked for. On spare
cores, others start on the kernels that the job is expected to need later.
"""

import fcntl
import hashlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from ..errors import log

PACKAGE = Path(__file__).parents[1]
COMPILED = b"compiled\n"
USERS = "users"  # in a cache folder: the source digest and path of each install that has used it
# Names a folder that gets a file for each kernel that the package calls, for the tests to check.
CALLS_VARIABLE = "LDANGRAM_KERNEL_CALLS"
_DIGEST_BYTES = 32


@cache
def source_digest(package: Path) -> str:
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@cache
def cache_folder() -> Path:
    """Where compiled kernels are kept.

    The name hashes every source file, because a kernel's code includes that of its callees and
    the constants that it reads, which may be in any of them.
    """
    digest = hashlib.sha256(f"{numba.__version__} {sys.version} {source_digest(PACKAGE)}".encode())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("NUMBA_CACHE_DIR") or home, "ldangram", digest.hexdigest()[:16])


@cache
def hold_folder() -> None:
    """Keep other versions from clearing the cache away, as far as it can be written to."""
    users, line = cache_folder() / USERS, os.fsencode(f"{source_digest(PACKAGE)} {PACKAGE}\n")
    with suppress(OSError):
        users.parent.mkdir(parents=True, exist_ok=True)
        users.touch()
        if line not in users.read_bytes():
            with users.open("ab") as file:
                file.write(line)
    with suppress(OSError):  # The lock lasts as long as this process does.
        fcntl.flock(os.open(users, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)


def check_writable(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def _ignoring_broken_pipes() -> Iterator[None]:
    """In this thread only. The program may have let SIGPIPE kill it, as filters often do."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    try:
        yield
    except BrokenPipeError:
        if signal.SIGPIPE in signal.sigpending():
            signal.sigwait([signal.SIGPIPE])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_child(task: str, *arguments: str) -> "subprocess.Popen[bytes]":
    """Run the function `task` of `children` in a new process."""
    # The child must import this copy of the package, which may not be an installed one.
    paths = filter(None, (str(PACKAGE.parent), os.environ.get("PYTHONPATH")))
    code = f"from {__package__}.children import {task}; {task}(*{arguments!r})"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C is for the parent to handle.
    )


class _Compiler:
    """The parent's end of the children. numba's compiler lock guards every call."""

    def __init__(self) -> None:
        self.is_enabled = True
        self.announce: Callable[[str], None] = lambda message: None
        self.child: subprocess.Popen[bytes] | None = None
        self.expected: dict[str, bool] = {}  # sections of the list, and whether each has begun
        self.processes: Callable[[], int] = lambda: 1
        self.ahead: list[subprocess.Popen[bytes]] = []
        self._has_announced = False

    def _start_ahead(self) -> None:
        sections = [name for name, has_begun in self.expected.copy().items() if not has_begun]
        for ended in [child for child in self.ahead if child.poll() is not None]:
            ended.communicate()
            self.ahead.remove(ended)
        for _ in range(self.processes() - 1 - len(self.ahead) if sections else 0):
            self.ahead.append(start_child("work_ahead", *sections))
            self.expected.update(dict.fromkeys(sections, True))

    def _ask(self, request: bytes) -> str | None:
        """Returns None once the kernel is in the cache, or else the child's last words."""
        child, self.child = self.child or start_child("serve"), None  # None if interrupted
        assert child.stdin is not None and child.stdout is not None
        with _ignoring_broken_pipes():
            while request:  # Unbuffered, so that closing the pipe has nothing left to write.
                request = request[os.write(child.stdin.fileno(), request) :]
        line = b""
        for line in child.stdout:
            if line == COMPILED:
                self.child = child
                return None
        child.communicate()
        return line.decode(errors="replace").strip() or f"status {child.returncode}"

    def compile(self, request: bytes) -> None:
        """Fill the cache. After a failure, which is told once, numba compiles in this process."""
        if not self._has_announced:
            self._has_announced = True
            self.announce("compiling kernels, once for each kind of job")
        try:
            check_writable(cache_folder())
            self._start_ahead()
            request += pickle.dumps(list(self.expected))
            may_have_ended = self.child is not None
            if (fault := self._ask(request)) and may_have_ended:
                fault = self._ask(request)
        except OSError as error:
            fault = f"{error}; NUMBA_CACHE_DIR names the folder for them"
        if fault:
            self.is_enabled = False
            log.warning(f"compiling kernels in this process, outside its memory budget ({fault})")


_compiler = _Compiler()


def _forget_child() -> None:
    _compiler.child, _compiler.ahead = None, []  # They are the parent's.


os.register_at_fork(after_in_child=_forget_child)

# A process that is forked while another thread holds one of these would wait for it for ever.
# LLVM's is also taken outside the compiler's, to find a function or free an object. The hooks
# before a fork run last to first, so they take the two in the order that compiling does.
for _lock in (ffi.lib._lock._lock, global_compiler_lock):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def on_first_compile(announce: Callable[[str], None]) -> None:
    """Give `announce` a line for the user, if a kernel turns out not to be in the cache."""
    _compiler.announce = announce


def expect(section: str, processes: Callable[[], int]) -> None:
    """Note that this section of `signatures.json` will be needed. It costs nothing until a miss.

    Up to `processes()` children then compile at once.
    """
    _compiler.expected.setdefault(section, False)
    _compiler.processes = processes


def _try_to_write(path: Path, data: bytes) -> None:
    """Whole or not at all. A full disk costs the next run a compile, and this one nothing."""
    temporary = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _note_call(path: Path, request: bytes) -> None:
    """Unless the caller is outside the package, as a test of the kernel alone is."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    caller = next(module for module in frames if not module.startswith(("numba.", __package__)))
    if caller.startswith(("ldangram.", "concurrent.")):
        _try_to_write(path, request)


class KernelCache(NullCache):
    """A kernel's compiled code, in files named by a hash of all that the code depends on.

    numba's own cache numbers its files through a shared index, with no lock. Two first runs can
    then swap two signatures' code for good. It also sets up the whole compiler just to load code.
    """

    # In a child: waits until no other is compiling the kernel of that path, or gives that up.
    take_turn: Callable[[Path], object] | None = None
    end_turn: Callable[[Path], object] | None = None

    def __init__(self, function: Any, kernel: object, form: str) -> None:
        """`form` is the attribute of `kernel` that holds the dispatcher of `function`."""
        self._function, self._kernel, self._form = function, kernel, form

    def _path(self, signature: Any, codegen: Any) -> Path:
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        key = repr((name, signature, codegen.magic_tuple()))  # The last names the processor.
        return cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"

    def _read(self, path: Path) -> bytes | None:
        """None if the file is missing, or if a crash has left it incomplete."""
        with suppress(OSError):
            data = path.read_bytes()
            if data[:_DIGEST_BYTES] == hashlib.sha256(data[_DIGEST_BYTES:]).digest():
                return data[_DIGEST_BYTES:]
        return None

    @property
    def _is_ours(self) -> bool:
        """Only the package's own source is hashed, and only it can be imported by the child."""
        return self._function.__module__.startswith("ldangram.")

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not self._is_ours:
            return None
        hold_folder()
        path = self._path(signature, context.codegen())
        data = self._read(path)
        if KernelCache.take_turn and KernelCache.end_turn:
            if data is None:
                KernelCache.take_turn(path)
                data = self._read(path)
            if data is not None:
                KernelCache.end_turn(path)
        elif self._form != "for_kernels":
            request = partial(pickle.dumps, (self._kernel, self._form, signature))
            if folder := os.environ.get(CALLS_VARIABLE):
                _note_call(Path(folder, path.name), request())
            if data is None and _compiler.is_enabled:
                _compiler.compile(request())
                data = self._read(path)
        if data is None:
            return None
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(data))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals or not self._is_ours:
            return
        path, data = self._path(signature, result.codegen), serialize.dumps(result._reduce())
        _try_to_write(path, hashlib.sha256(data).digest() + data)
        if KernelCache.end_turn:
            KernelCache.end_turn(path)
