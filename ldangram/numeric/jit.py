"""All compilation policy.

Kernels release the GIL and never allocate: callers hand them numpy arrays, so that every
buffer is visible to the memory budget and no reference is counted inside a loop.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

CALLEE_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_DIGEST_BYTES = 32

# A child that is forked while another thread compiles would wait for that thread for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


@cache
def cache_folder() -> Path | None:
    """Where compiled kernels are kept, or None if nowhere is writable.

    The name hashes every source file, because numba misses a change to a callee or a constant
    in another file and would run stale code.
    """
    digest = hashlib.sha256(f"{numba.__version__} {sys.version}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or home, "ldangram", digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


class KernelCache(NullCache):
    """A kernel's compiled code, in a file named by a hash of all that the code depends on.

    numba's own cache numbers its files through a shared index, with no lock. Two first runs can
    then swap two signatures' code for good. It also sets up the whole compiler just to load code.
    """

    def __init__(self, function: FunctionType, folder: Path) -> None:
        self._function, self._folder = function, folder

    def _path(self, signature: Any, codegen: Any) -> Path:
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        key = repr((name, signature, codegen.magic_tuple()))  # The last names the processor.
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            data = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        if data[:_DIGEST_BYTES] != hashlib.sha256(data[_DIGEST_BYTES:]).digest():
            return None  # A crash cut it short, so it is compiled and written again.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(data[_DIGEST_BYTES:]))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        path, data = self._path(signature, result.codegen), serialize.dumps(result._reduce())
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # A full disk costs the next run a compile, and this one nothing.
            try:
                temporary.write_bytes(hashlib.sha256(data).digest() + data)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)


class Kernel:
    """A function that is compiled when it is first called, from Python or from another kernel.

    Kernels get a form with no wrapper for Python, which for a small helper is most of the work.
    """

    def __init__(self, function: Any, **options: Any) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, CALLEE_OPTIONS | {"nogil": True} | options

    def _dispatcher(self, suffix: str, **options: Any) -> Any:
        own = self._function
        function = FunctionType(own.__code__, own.__globals__, None, own.__defaults__)
        function.__qualname__ = own.__qualname__ + suffix  # It names the files in the cache.
        dispatcher = numba.njit(function, **self._options, **options)
        if folder := cache_folder():
            dispatcher._cache = KernelCache(function, folder)  # as `enable_caching` does
        return dispatcher

    @cached_property
    def for_python(self) -> Any:
        return self._dispatcher("")

    @cached_property
    def for_kernels(self) -> Any:
        return self._dispatcher("_inner", no_cpython_wrapper=True)

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self.for_kernels)

    def __call__(self, *arguments: Any) -> Any:
        return self.for_python(*arguments)

    def __reduce__(self) -> str:
        return self._function.__qualname__


def kernel(function: Function) -> Function:
    """Compile with strict floating-point arithmetic."""
    return cast(Function, Kernel(function, fastmath=False))


def vector_kernel(function: Function) -> Function:
    """Compile with leave to reorder sums, which LLVM needs to vectorise them."""
    return cast(Function, Kernel(function, fastmath={"reassoc", "contract", "nsz"}))


def brief_kernel(function: Function) -> Function:
    """Compile a call so short that releasing the GIL would be a good part of it."""
    return cast(Function, Kernel(function, fastmath=False, nogil=False))


def inline_kernel(function: Function) -> Function:
    """Compile a small helper that must melt into its callers' loops."""
    return cast(Function, Kernel(function, fastmath=False, forceinline=True))


def on_first_compile(announce: Callable[[], None]) -> None:
    """Call `announce` if a kernel turns out not to be in the cache."""
    once = cache(announce)

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            once()

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Listener())
