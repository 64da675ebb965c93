"""Hand a kernel a whole tuple of arrays as one pointer.

numba takes about a tenth of a microsecond to unpack each array that Python passes it, which for a
model is many times the cost of scoring a word. A pinned tuple is unpacked once.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from .intrinsics import any_array, instruction
from .kernels import Array, kernel

Value = TypeVar("Value")

_MAX_BYTES = 1 << 13


class _PinnedType(types.Type):
    def __init__(self, value_type: Any) -> None:
        self.value_type = value_type
        super().__init__(f"ldangram.pinned({value_type})")

    @property
    def key(self) -> Any:
        return self.value_type


register_model(_PinnedType)(models.OpaqueModel)


@unbox(_PinnedType)
def _unbox(pinned_type: Any, address: Any, context: Any) -> Any:
    return NativeValue(context.pyapi.long_as_voidptr(address))


def _any_small_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    assert context.get_abi_sizeof(value.type) <= _MAX_BYTES
    return value


@instruction(types.void, any_array, _any_small_value)
def _put(builder: Any, memory: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(memory.data, value.type.as_pointer()))


@kernel
def _write(memory: Array, value: Any) -> None:
    """Lay `value` out in `memory` as kernels hold it."""
    _put(memory, value)


def _load_by_field(builder: Any, pointer: Any) -> Any:
    """Load a struct field by field, as invariant, so that LLVM loads each only where it is used."""
    kind = pointer.type.pointee
    if not isinstance(kind, ir.Aggregate):
        value = builder.load(pointer)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    value = kind(ir.Undefined)
    for index in range(len(kind.elements)):
        field = _load_by_field(builder, cgutils.gep_inbounds(builder, pointer, 0, index))
        value = builder.insert_value(value, field, index)
    return value


@intrinsic
def unpin(typing_context: Any, pinned: Any) -> Any:
    """In a kernel, the value of a `Pinned`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = context.get_value_type(pinned.value_type).as_pointer()
        return _load_by_field(builder, builder.bitcast(arguments[0], pointer_type))

    return pinned.value_type(pinned), generate


class Pinned(int, Generic[Value]):
    """The address of a tuple. It keeps the tuple's arrays alive, and they may be written to."""

    value: Value
    _memory: Array
    _type: Any

    def __new__(cls, value: Value) -> "Pinned[Value]":
        memory = np.zeros(_MAX_BYTES // 8, np.int64)
        _write(memory, value)
        pinned = super().__new__(cls, memory.ctypes.data)
        pinned.value, pinned._memory = value, memory
        pinned._type = _PinnedType(numba.typeof(value))
        return pinned


@typeof_impl.register(Pinned)
def _type_of(pinned: Pinned[Any], context: Any) -> Any:
    return pinned._type


def entry_point(compiled: Any, *examples: Any) -> Callable[..., Any]:
    """Call a kernel without numba's dispatch. Arguments must have the types of `examples`."""
    return compiled.for_python.compile(tuple(map(numba.typeof, examples)))


class FarCall:
    """Calls a large kernel by its address. Otherwise numba would compile it again in each caller.

    The kernel returns nothing. It takes some `Pinned`, and then arguments of the `examples`' types.
    """

    def __init__(self, compiled: Any, *examples: Any) -> None:
        self._compiled, self._last = compiled, tuple(map(numba.typeof, examples))

        @intrinsic
        def call(typing_context: Any, address: Any, arguments: Any) -> Any:
            kinds = (*arguments.types[: -len(examples)], *self._last)

            def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
                convention = context.call_conv
                pointer = convention.get_function_type(types.void, kinds).as_pointer()
                values = cgutils.unpack_tuple(builder, given[1])
                function = builder.inttoptr(given[0], pointer)
                status, _ = convention.call_function(builder, function, types.void, kinds, values)
                with cgutils.if_unlikely(builder, status.is_error):
                    convention.return_status_propagate(builder, status)
                return context.get_dummy_value()

            return types.void(types.int64, types.Tuple(kinds)), generate

        self.call = call

    def address(self, *pinned: Pinned[Any]) -> int:
        dispatcher, kinds = self._compiled.for_kernels, (*map(numba.typeof, pinned), *self._last)
        dispatcher.compile(kinds)
        result = dispatcher.overloads[kinds]
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
