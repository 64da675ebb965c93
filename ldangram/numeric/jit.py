"""All compilation policy.

Kernels release the GIL and never allocate: callers hand them numpy arrays, so that every
buffer is visible to the memory budget and no reference is counted inside a loop.
"""

import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

CALLEE_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_SETTING = threading.Lock()


@cache
def cache_folder() -> Path | None:
    """Where compiled kernels are kept, or None if nowhere is writable.

    The name hashes every source file, because numba misses a change to a callee or a constant
    in another file and would run stale code. It hashes their place too, as numba's own names do.
    """
    digest = hashlib.sha256(f"{numba.__version__} {sys.version} {__file__}".encode())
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


class _QuickCache(FunctionCache):
    """numba's own sets its whole compiler up first. Compiled code needs only the runtime."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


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
            with _SETTING:  # A cache reads it once, so other users of numba never see ours.
                previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
                try:
                    dispatcher._cache = _QuickCache(function)  # as `enable_caching` does
                finally:
                    numba.config.CACHE_DIR = previous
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
