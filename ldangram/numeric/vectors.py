"""Vectors of 16 float32 lanes, as values in kernels.

LLVM vectorises only an innermost loop, and pays to set it up on every entry, which is most of the
time for a loop over 20 topics. With these a kernel says what to do, and LLVM maps it to whatever
registers the processor has. Positions are flat indices into contiguous arrays, and are not checked.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from .intrinsics import element_pointer
from .jit import Array

LANES = 16
_INDEX = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _FLOATS)


_VECTOR = _VectorType("ldangram.vector")


def aligned_zeros(size: int) -> Array:
    """float32 zeros that start on a cache line, since a vector that straddles two loads slowly."""
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data // spare.itemsize % LANES :][:size]


def _shuffle(builder: Any, left: Any, right: Any, lanes: Iterable[int]) -> Any:
    """Pick `lanes` from the two vectors laid end to end."""
    picks = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(picks))(picks))


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INDEX(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, to: Any) -> Any:
    """Where the first two arguments, an array and a position, point."""
    pointer = element_pointer(context, builder, signature.args[0], *arguments[:2])
    return builder.bitcast(pointer, to.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    numbers = ir.VectorType(_INDEX, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", numbers, _repeat(builder, builder.trunc(count, _INDEX)))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[0])

    return _VECTOR(types.float32), generate


@intrinsic
def load(typing_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, _FLOATS), align=4)

    return _VECTOR(array, types.int64), generate


@intrinsic
def load_some(typing_context: Any, array: Any, position: Any, count: Any) -> Any:
    """Read no more than `count` values. The other lanes are 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, _FLOATS)
        where = pointer, _INDEX(4), _first_lanes(builder, arguments[2])
        return _call(builder, "llvm.masked.load.v16f32.p0", _FLOATS, *where, _FLOATS(None))

    return _VECTOR(array, types.int64, types.int64), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, _FLOATS)
        builder.store(arguments[2], pointer, align=4)
        return context.get_dummy_value()

    return types.void(array, types.int64, _VECTOR), generate


@intrinsic
def add_truncated(typing_context: Any, array: Any, position: Any, count: Any, vector: Any) -> Any:
    """Add the whole parts of the first `count` lanes to an int64 array, and touch no other."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, _INTEGERS)
        where = pointer, _INDEX(8), _first_lanes(builder, arguments[2])
        before = _call(builder, "llvm.masked.load.v16i64.p0", _INTEGERS, *where, _INTEGERS(None))
        after = builder.add(before, builder.fptosi(arguments[3], _INTEGERS))
        _call(builder, "llvm.masked.store.v16i64.p0", ir.VoidType(), after, *where)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64, _VECTOR), generate


def _lane_by_lane(instruction: str) -> Any:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _VECTOR(_VECTOR, _VECTOR), generate

    return apply


add, multiply, divide = map(_lane_by_lane, ("fadd", "fmul", "fdiv"))


@intrinsic
def add_product(typing_context: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left · right, in one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.fmuladd.v16f32", _FLOATS, *arguments[1:], arguments[0])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


@intrinsic
def lane_sum(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = arguments[0]
        while half := total.type.count // 2:
            low, high = (_shuffle(builder, total, total, range(i, i + half)) for i in (0, half))
            total = builder.fadd(low, high)
        return builder.extract_element(total, _INDEX(0))

    return types.float32(_VECTOR), generate


def _join(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    left, right = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, left, right, range(2 * left.type.count))


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """From 16 rows of 4 to 4 columns of 16, as 4 × 4 blocks, which processors shuffle cheaply."""

    def weave(left: Any, right: Any, picks: tuple[int, ...]) -> Any:
        lanes = (block + pick for block in range(0, LANES, 4) for pick in picks)
        return _shuffle(builder, left, right, lanes)

    a, b, c, d = (_join(builder, rows[offset::4]) for offset in range(4))
    return [
        weave(weave(a, b, singles), weave(c, d, singles), pairs)
        for singles in ((0, LANES, 1, LANES + 1), (2, LANES + 2, 3, LANES + 3))
        for pairs in ((0, 1, LANES, LANES + 1), (2, 3, LANES + 2, LANES + 3))
    ]


@intrinsic
def load_columns(typing_context: Any, array: Any, position: Any, starts: Any, first: Any) -> Any:
    """Four vectors. Lane i of vector j is the value at `position + starts[first + i] + j`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _pointer(context, builder, signature, arguments, ir.FloatType())
        starts = element_pointer(context, builder, signature.args[2], *arguments[2:])
        four = ir.VectorType(ir.FloatType(), 4).as_pointer()
        rows = []
        for lane in range(LANES):
            row = builder.gep(values, [builder.load(builder.gep(starts, [_INDEX(lane)]))])
            rows.append(builder.load(builder.bitcast(row, four), align=4))
        return context.make_tuple(builder, signature.return_type, _transpose(builder, rows))

    return types.UniTuple(_VECTOR, 4)(array, types.int64, starts, types.int64), generate
