"""Processor instructions that numba does not expose. They can be called from kernels only."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def try_lock(typing_context: Any, locks: Any, index: Any) -> Any:
    """Swap the int32 `locks[index]` from 0 to 1, and tell whether this call did it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature.args[0], *arguments)
        free, held = (context.get_constant(types.int32, value) for value in (0, 1))
        return builder.extract_value(
            builder.cmpxchg(pointer, free, held, "acquire", "monotonic"), 1
        )

    return types.boolean(locks, types.int64), generate


@intrinsic
def unlock(typing_context: Any, locks: Any, index: Any) -> Any:
    """Release `locks[index]`, publishing every write made under it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature.args[0], *arguments)
        builder.store_atomic(context.get_constant(types.int32, 0), pointer, "release", 4)
        return context.get_dummy_value()

    return types.void(locks, types.int64), generate


@intrinsic
def yield_processor(typing_context: Any) -> Any:
    """Let another thread run, if one is waiting for this core."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "sched_yield"), []
        )
        return context.get_dummy_value()

    return types.void(), generate


def _prefetch(for_writing: bool, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = element_pointer(context, builder, signature.args[0], *arguments)
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    keep_in_all_caches, is_data = int32(3), int32(1)
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    builder.call(function, [address, int32(int(for_writing)), keep_in_all_caches, is_data])
    return context.get_dummy_value()


@intrinsic
def prefetch(typing_context: Any, array: Any, flat_index: Any) -> Any:
    """Start loading an element of a contiguous array. An index out of range does no harm."""
    return types.void(array, types.int64), partial(_prefetch, False)


@intrinsic
def prefetch_to_write(typing_context: Any, array: Any, flat_index: Any) -> Any:
    """As `prefetch`, but it also takes the cache line away from other cores."""
    return types.void(array, types.int64), partial(_prefetch, True)


@intrinsic
def count_bits(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy the first `count` bytes of one contiguous array, or `bytes`, to another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, start = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:2], arguments, strict=False)
        )
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)
        return context.get_dummy_value()

    return types.void(target, source, types.int64), generate


@intrinsic
def load_eight_bytes(typing_context: Any, array: Any, flat_index: Any) -> Any:
    """The int64 that starts at an element of a contiguous array, however it is aligned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.int64(array, types.int64), generate


# numba lets LLVM assume that signed arithmetic never overflows, so a hash must use these two.
@intrinsic
def multiplicative_hash(typing_context: Any, value: Any) -> Any:
    """`value` times a large odd number, modulo 2⁶⁴. The high bits are the best mixed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.mul(arguments[0], arguments[0].type(0x2545F4914F6CDD1D))

    return types.int64(types.int64), generate


@intrinsic
def wrapped_sum(typing_context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(*arguments)

    return types.int64(types.int64, types.int64), generate


def select_evenly(builder: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    result = builder.select(condition, chosen, otherwise)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


@intrinsic
def select(typing_context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """One of two integers, with no branch. LLVM would often make one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return select_evenly(builder, *arguments)

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def bytes_between(typing_context: Any, array: Any, index: Any, low: Any, high: Any) -> Any:
    """A bit for each of the 64 bytes at `array[index]`, set if `low` <= the byte <= `high`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature.args[0], *arguments[:2])
        vector, lanes = ir.VectorType(ir.IntType(8), 64), ir.VectorType(ir.IntType(32), 64)

        def repeated(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, lanes(None))

        values = builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)
        first, last = map(repeated, arguments[2:])
        inside = builder.icmp_unsigned("<=", builder.sub(values, first), builder.sub(last, first))
        return builder.bitcast(inside, ir.IntType(64))

    return types.int64(array, types.int64, types.uint8, types.uint8), generate


@intrinsic
def trailing_zeros(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate
