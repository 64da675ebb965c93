"""The decorators that make kernels, with every option that numba is given.

Kernels release the GIL and never allocate: callers hand them numpy arrays, so that every
buffer is visible to the memory budget and no reference is counted inside a loop.
"""

from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload
from numpy.typing import NDArray

from ..lazy import cached_property
from .cache import KernelCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, "nogil": True}


class _CalleeLibrary(JITCodeLibrary):
    """Code that is only linked into its callers, which optimise it and make its machine code.

    numba would do both for the callee too, and so again at every depth of calls.
    """

    _final_module: Any

    def _optimize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
        self._get_module_for_linking()  # It keeps the copy that callers get.
        self._finalized = False
        stub = self._codegen._create_empty_module(self.name)
        for variable in self._final_module.global_variables:
            if variable.name.startswith("_ZN08NumbaEnv"):  # numba writes to these as it loads.
                place = ir.GlobalVariable(stub, cgutils.voidptr_t, variable.name)
                place.linkage, place.initializer = "common", cgutils.voidptr_t(None)
        self._final_module = binding.parse_assembly(str(stub))


class _CalleeCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


_CALLEE_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": _CalleeCompiler}


class Kernel:
    """A function that is compiled when it is first called: from Python, a kernel or a `FarCall`."""

    def __init__(self, function: Any, **options: Any) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, _OPTIONS | options

    def _dispatcher(self, form: str, **options: Any) -> Any:
        plain = self._function
        function = FunctionType(plain.__code__, plain.__globals__, None, plain.__defaults__)
        function.__qualname__ = f"{plain.__qualname__}_{form}"  # It names the cache's files.
        dispatcher = numba.njit(function, **self._options, **options)
        dispatcher._cache = KernelCache(function, self, form)  # as `enable_caching` does
        return dispatcher

    @cached_property
    def for_python(self) -> Any:
        return self._dispatcher("for_python")

    @cached_property
    def for_address(self) -> Any:
        return self._dispatcher("for_address", no_cpython_wrapper=True)

    @cached_property
    def for_kernels(self) -> Any:
        dispatcher = self._dispatcher("for_kernels", **_CALLEE_OPTIONS)
        resolve = dispatcher.get_call_template
        # numba would compile it anew for each constant that it is given. LLVM folds those anyway.
        dispatcher.get_call_template = lambda kinds, named: resolve(
            tuple(map(numba.types.unliteral, kinds)), named
        )
        return dispatcher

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
    options = _OPTIONS | _CALLEE_OPTIONS | {"fastmath": False, "forceinline": True}

    @overload(plain, jit_options=options, strict=False)
    def choose(values: Any, *rest: Any) -> Any:
        if isinstance(values, numba.types.Array):
            return plain
        return getattr(values.instance_class, plain.__name__)._function

    return plain
