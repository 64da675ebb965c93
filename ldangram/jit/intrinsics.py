"""Processor instructions that numba does not expose. They can be called from kernels only."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def instruction(result: Any, *parameters: Any) -> Callable[[Any], Any]:
    """Make an intrinsic of `emit(builder, *arguments)`, which writes LLVM code into its caller.

    `result` is a numba type. So is each of `parameters`, unless it is a function like `any_array`:
    that accepts any type, and converts the argument to the form in which `emit` gets it.
    """

    def decorate(emit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                value if isinstance(wanted, types.Type) else wanted(context, builder, kind, value)
                for wanted, kind, value in zip(parameters, signature.args, values, strict=True)
            ]
            return emit(builder, *arguments)

        @wraps(emit)
        def resolve(typing_context: Any, *kinds: Any) -> Any:
            pairs = zip(parameters, kinds, strict=True)
            taken = (wanted if isinstance(wanted, types.Type) else kind for wanted, kind in pairs)
            return result(*taken), generate

        return intrinsic(prefer_literal=True)(resolve)

    return decorate


class ArrayArgument(NamedTuple):
    """A contiguous array, or `bytes`, as an intrinsic sees it."""

    builder: Any
    data: Any
    size: Any
    dtype: Any  # numba's type of an element

    def pointer(self, flat_index: Any, to: Any = None) -> Any:
        """The address of an element, cast to a pointer to the LLVM type `to` if that is given."""
        pointer = self.builder.gep(self.data, [flat_index])
        return pointer if to is None else self.builder.bitcast(pointer, to.as_pointer())


def any_array(context: Any, builder: Any, kind: Any, value: Any) -> ArrayArgument:
    array = context.make_array(kind)(context, builder, value)
    return ArrayArgument(builder, array.data, array.nitems, kind.dtype)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's built-in functions, which returns the LLVM type `result`."""
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def repeat(builder: Any, value: Any, lanes: int) -> Any:
    """An LLVM vector with `value` in each of its `lanes`."""
    empty = ir.VectorType(value.type, lanes)(None)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes)(None))


@instruction(types.int64, types.boolean, types.int64, types.int64)
def select(builder: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, for integers, with no branch, which LLVM might add."""
    result = builder.select(condition, chosen, otherwise)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


@instruction(types.boolean, any_array, types.int64)
def try_lock(builder: Any, locks: Any, index: Any) -> Any:
    """Swap the int32 `locks[index]` from 0 to 1, and tell whether this call did it."""
    free, held = cgutils.int32_t(0), cgutils.int32_t(1)
    outcome = builder.cmpxchg(locks.pointer(index), free, held, "acquire", "monotonic")
    return builder.extract_value(outcome, 1)


@instruction(types.void, any_array, types.int64)
def unlock(builder: Any, locks: Any, index: Any) -> None:
    """Release `locks[index]`, publishing every write made under it."""
    builder.store_atomic(cgutils.int32_t(0), locks.pointer(index), "release", 4)


@instruction(types.void)
def yield_processor(builder: Any) -> None:
    """Let another thread run, if one is waiting for this core."""
    call_llvm(builder, "sched_yield", cgutils.int32_t)


def _prefetch(builder: Any, array: Any, flat_index: Any, for_writing: int) -> None:
    flags = map(cgutils.int32_t, (for_writing, 3, 1))  # into every level of cache, as data
    address = array.pointer(flat_index, cgutils.int8_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, *flags)


@instruction(types.void, any_array, types.int64)
def prefetch(builder: Any, array: Any, flat_index: Any) -> None:
    """Start loading an element of a contiguous array. An index out of range does no harm."""
    _prefetch(builder, array, flat_index, 0)


@instruction(types.void, any_array, types.int64)
def prefetch_to_write(builder: Any, array: Any, flat_index: Any) -> None:
    """As `prefetch`, but it also takes the cache line away from other cores."""
    _prefetch(builder, array, flat_index, 1)


@instruction(types.int64, types.int64)
def count_bits(builder: Any, value: Any) -> Any:
    """The number of bits that are set."""
    return builder.ctpop(value)


@instruction(types.int64, types.int64)
def trailing_zeros(builder: Any, value: Any) -> Any:
    return builder.cttz(value, cgutils.false_bit)


@instruction(types.int64, any_array, types.int64, types.uint8, types.uint8)
def bytes_between(builder: Any, array: Any, index: Any, low: Any, high: Any) -> Any:
    """A bit for each of the 64 bytes at `array[index]`, set if `low` <= the byte <= `high`."""
    first, last = repeat(builder, low, 64), repeat(builder, high, 64)
    values = builder.load(array.pointer(index, first.type), align=1)
    inside = builder.icmp_unsigned("<=", builder.sub(values, first), builder.sub(last, first))
    return builder.bitcast(inside, ir.IntType(64))


@instruction(types.void, any_array, any_array, types.int64)
def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    """Copy the first `count` bytes of one contiguous array, or `bytes`, to another."""
    cgutils.raw_memcpy(builder, target.data, source.data, count, 1)


@instruction(types.int64, any_array, types.int64)
def load_eight_bytes(builder: Any, array: Any, flat_index: Any) -> Any:
    """The int64 that starts at an element of a contiguous array, however it is aligned."""
    return builder.load(array.pointer(flat_index, ir.IntType(64)), align=1)


# numba lets LLVM assume that signed arithmetic never overflows, so a hash must use these two.
@instruction(types.int64, types.int64)
def multiplicative_hash(builder: Any, value: Any) -> Any:
    """`value` times a large odd number, modulo 2⁶⁴. The high bits are the best mixed."""
    return builder.mul(value, value.type(0x2545F4914F6CDD1D))


@instruction(types.int64, types.int64, types.int64)
def wrapped_sum(builder: Any, left: Any, right: Any) -> Any:
    """left + right, modulo 2⁶⁴."""
    return builder.add(left, right)
