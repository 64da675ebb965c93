"""Hand a kernel a whole tuple of arrays as one pointer.

numba takes about a tenth of a microsecond to unpack each array that Python passes it, which for a
model is many times the cost of scoring a word. A pinned tuple is unpacked once.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Generic, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from .kernels import Array

Value = TypeVar("Value")

_SLOT = ir.IntType(64)


class PinnedType(types.Type):
    def __init__(self, value_type: Any) -> None:
        self.value_type = value_type
        super().__init__(f"ldangram.pinned({value_type})")

    @property
    def key(self) -> Any:
        return self.value_type


register_model(PinnedType)(models.OpaqueModel)


@unbox(PinnedType)
def _unbox(pinned_type: Any, address: Any, context: Any) -> Any:
    return NativeValue(context.pyapi.long_as_voidptr(address))


def _slots(value: Any) -> Iterator[int]:
    """`value` as 64-bit integers, in the order that `_from_slots` takes them."""
    if isinstance(value, tuple):
        for part in value:
            yield from _slots(part)
    elif isinstance(value, np.ndarray):
        yield from (value.ctypes.data, value.size, *value.shape, *value.strides)
    elif isinstance(value, float | np.floating):
        yield int(np.float64(value).view(np.int64))
    elif value is not None:
        yield int(value)


def _from_slots(context: Any, builder: Any, kind: Any, slot: Callable[[Any], Any]) -> Any:
    """A value of the numba type `kind`. `slot` loads the next slot, as an LLVM type."""
    if isinstance(kind, types.BaseTuple):
        parts = [_from_slots(context, builder, part, slot) for part in kind]
        return context.make_tuple(builder, kind, parts)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        array.data, array.nitems = slot(array.data.type), slot(_SLOT)
        array.shape = cgutils.pack_array(builder, [slot(_SLOT) for _ in range(kind.ndim)])
        array.strides = cgutils.pack_array(builder, [slot(_SLOT) for _ in range(kind.ndim)])
        array.itemsize = _SLOT(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        return array._getvalue()
    if isinstance(kind, PinnedType):
        return slot(cgutils.voidptr_t)
    if kind == types.none:
        return context.get_dummy_value()
    wide = types.float64 if isinstance(kind, types.Float) else types.int64
    return context.cast(builder, slot(context.get_value_type(wide)), wide, kind)


@intrinsic
def unpin(typing_context: Any, pinned: Any) -> Any:
    """In a kernel, the value of a `Pinned`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slots, places = builder.bitcast(arguments[0], _SLOT.as_pointer()), count()

        def slot(kind: Any) -> Any:
            pointer = builder.gep(slots, [_SLOT(next(places))], inbounds=True)
            value = builder.load(builder.bitcast(pointer, kind.as_pointer()))
            # So that LLVM loads each only where it is used.
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
            return value

        return _from_slots(context, builder, pinned.value_type, slot)

    return pinned.value_type(pinned), generate


class Pinned(int, Generic[Value]):
    """The address of a tuple. It keeps the tuple's arrays alive, and they may be written to."""

    value: Value
    _memory: Array
    _type: Any

    def __new__(cls, value: Value) -> "Pinned[Value]":
        memory = np.fromiter(_slots(value), np.int64)
        pinned = super().__new__(cls, memory.ctypes.data)
        pinned.value, pinned._memory = value, memory
        pinned._type = PinnedType(numba.typeof(value))
        return pinned


@typeof_impl.register(Pinned)
def _type_of(pinned: Pinned[Any], context: Any) -> Any:
    return pinned._type


def entry_point(compiled: Any, *examples: Any) -> Callable[..., Any]:
    """Call a kernel without numba's dispatch. Arguments must have the types of `examples`."""
    return compiled.for_python.compile(tuple(map(numba.typeof, examples)))


class FarCall:
    """Calls kernels by their addresses, so that each is compiled apart from its callers, and once.

    Such a kernel returns nothing. It takes some `Pinned`, and then arguments of the `examples`'
    types. For a `Pinned` whose type it does not know, the caller can pass its address.
    """

    def __init__(self, *examples: Any) -> None:
        self._last = tuple(map(numba.typeof, examples))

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

    def address(self, compiled: Any, *pinned: Pinned[Any]) -> int:
        dispatcher, kinds = compiled.for_address, (*map(numba.typeof, pinned), *self._last)
        dispatcher.compile(kinds)
        result = dispatcher.overloads[kinds]
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
