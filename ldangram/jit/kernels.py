"""The decorators that make kernels, with every option that numba is given.

Kernels release the GIL and never allocate: callers hand them numpy arrays, so that every
buffer is visible to the memory budget and no reference is counted inside a loop.
"""

from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload
from numpy.typing import NDArray

from ..lazy import cached_property
from .cache import KernelCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_CALLEE_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class Kernel:
    """A function that is compiled when it is first called, from Python or from another kernel.

    Calls from kernels use a form with no Python wrapper, which is most of a small helper's code.
    """

    def __init__(self, function: Any, **options: Any) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, _CALLEE_OPTIONS | {"nogil": True} | options

    def _dispatcher(self, form: str, suffix: str, **options: Any) -> Any:
        original = self._function
        function = FunctionType(
            original.__code__, original.__globals__, None, original.__defaults__
        )
        function.__qualname__ = original.__qualname__ + suffix  # It names the files in the cache.
        dispatcher = numba.njit(function, **self._options, **options)
        dispatcher._cache = KernelCache(function, self, form)  # as `enable_caching` does
        return dispatcher

    @cached_property
    def for_python(self) -> Any:
        return self._dispatcher("for_python", "")

    @cached_property
    def for_kernels(self) -> Any:
        return self._dispatcher("for_kernels", "_inner", no_cpython_wrapper=True)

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
    """Compile a small helper that is always inlined into its callers."""
    return cast(Function, Kernel(function, fastmath=False, forceinline=True))


def by_type(plain: Function) -> Function:
    """Let a kernel call `plain` on a plain array, or on a tuple that has a kernel of that name.

    The choice is made by the type of the first argument, as the caller compiles.
    """
    compiled = inline_kernel(plain)

    @overload(plain, jit_options=_CALLEE_OPTIONS | {"forceinline": True}, strict=False)
    def choose(values: Any, *rest: Any) -> Any:
        is_plain = isinstance(values, numba.types.Array)
        chosen = compiled if is_plain else getattr(values.instance_class, plain.__name__)
        return lambda values, *rest: chosen(values, *rest)

    return plain
