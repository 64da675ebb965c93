"""Compiled kernels on disk, and the child process that compiles those which are missing.

The compiler never frees what it allocates, so it is kept out of the process whose memory is
budgeted. The child starts at the first miss, and ends once it has been idle for a while.
"""

import hashlib
import logging
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

log = logging.getLogger("ldangram")

_PACKAGE = Path(__file__).parents[1]
_DIGEST_BYTES = 32
_IDLE_SECONDS = 10
_COMPILED = b"compiled\n"


@cache
def cache_folder() -> Path:
    """Where compiled kernels are kept.

    The name hashes every source file, because a kernel's code includes that of its callees and
    the constants that it reads, which may be in any of them.
    """
    digest = hashlib.sha256(f"{numba.__version__} {sys.version}".encode())
    for source in sorted(_PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("NUMBA_CACHE_DIR") or home, "ldangram", digest.hexdigest()[:16])


def _check_writable(folder: Path) -> None:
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


class _Compiler:
    """The parent's end of the child process. numba's compiler lock guards every call."""

    def __init__(self) -> None:
        self.is_enabled = True
        self.announce: Callable[[str], None] = lambda message: None
        self.child: subprocess.Popen[bytes] | None = None
        self._has_announced = False

    def _start(self) -> "subprocess.Popen[bytes]":
        # The child must import this copy of the package, which may not be an installed one.
        paths = filter(None, (str(_PACKAGE.parent), os.environ.get("PYTHONPATH")))
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )

    def _ask(self, request: bytes) -> str | None:
        """Returns None once the kernel is in the cache, or else the child's last words."""
        child, self.child = self.child or self._start(), None  # An interrupted one is not reused.
        assert child.stdin is not None and child.stdout is not None
        with _ignoring_broken_pipes():
            while request:  # Unbuffered, so that closing the pipe has nothing left to write.
                request = request[os.write(child.stdin.fileno(), request) :]
        line = b""
        for line in child.stdout:
            if line == _COMPILED:
                self.child = child
                return None
        child.communicate()
        return line.decode(errors="replace").strip() or f"status {child.returncode}"

    def compile(self, request: bytes) -> None:
        """Fill the cache. After a failure, which is told once, numba compiles in this process."""
        if not self._has_announced:
            self._has_announced = True
            self.announce("compiling kernels, which takes up to a minute and happens once")
        try:
            _check_writable(cache_folder())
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
    _compiler.child = None  # It answers the parent.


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


def serve() -> None:
    """The child process: compile each kernel that comes on standard input."""
    _compiler.is_enabled = False
    requests = open(sys.stdin.fileno(), "rb")  # noqa: PTH123, SIM115
    while select.select([requests], [], [], _IDLE_SECONDS)[0] and requests.peek(1):
        kernel, form, signature = pickle.load(requests)
        getattr(kernel, form).compile(signature)
        os.write(sys.stdout.fileno(), b"\n" + _COMPILED)


class KernelCache(NullCache):
    """A kernel's compiled code, in files named by a hash of all that the code depends on.

    numba's own cache numbers its files through a shared index, with no lock. Two first runs can
    then swap two signatures' code for good. It also sets up the whole compiler just to load code.
    """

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
        path = self._path(signature, context.codegen())
        data = self._read(path)
        if data is None and _compiler.is_enabled and self._is_ours:
            _compiler.compile(pickle.dumps((self._kernel, self._form, signature)))
            data = self._read(path)
        if data is None:
            return None
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(data))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals or not self._is_ours:
            return
        path, data = self._path(signature, result.codegen), serialize.dumps(result._reduce())
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # A full disk costs the next run a compile, and this one nothing.
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary.write_bytes(hashlib.sha256(data).digest() + data)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
