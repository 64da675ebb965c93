"""Vectors of 16 float32 lanes, as values in kernels.

LLVM vectorises only an innermost loop, and pays to set it up on every entry, which is most of the
time for a loop over 20 topics. With these a kernel says what to do, and LLVM maps it to whatever
registers the processor has. Positions are flat indices into contiguous arrays, and are not checked.
The four operators work lane by lane, on vectors or with a number. A **quad** is four lanes.
"""

import math
import operator
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .intrinsics import element_pointer
from .kernels import Array

LANES = 16
_INDEX = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(_INDEX, LANES)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _FLOATS)


_VECTOR = _VectorType("ldangram.vector")
Vector = Any  # for annotations


def padded(size: int) -> int:
    """`size`, rounded up to whole vectors."""
    return -(-size // LANES) * LANES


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
    """`count` values, float32 or integers, and 0 in the other lanes. It keeps within the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype, wanted = signature.args[0].dtype, _first_lanes(builder, arguments[2])
        stored = ir.VectorType(context.get_data_type(dtype), LANES)
        pointer = _pointer(context, builder, signature, arguments, stored)
        alignment, values = dtype.bitwidth // 8, cgutils.alloca_once(builder, stored)
        name = f"llvm.masked.load.v16{'f' if stored == _FLOATS else 'i'}{dtype.bitwidth}.p0"
        # Before AVX-512, a masked load of short integers is 16 branches. Only the end needs one.
        size = context.make_array(signature.args[0])(context, builder, arguments[0]).nitems
        fits = builder.icmp_signed("<=", builder.add(arguments[1], size.type(LANES)), size)
        with builder.if_else(fits, likely=True) as (within, at_end):
            with within:
                builder.store(builder.load(pointer, align=alignment), values)
            with at_end:
                where = pointer, _INDEX(alignment), wanted, stored(None)
                builder.store(_call(builder, name, stored, *where), values)
        floats = builder.load(values)
        if stored != _FLOATS:
            floats = (builder.sitofp if dtype.signed else builder.uitofp)(floats, _FLOATS)
        return builder.select(wanted, floats, _FLOATS(None))

    return _VECTOR(array, types.int64, types.int64), generate


@intrinsic
def load_scattered(typing_context: Any, array: Any, position: Any, starts: Any) -> Any:
    """Lane i is the value at `position + starts[i]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _pointer(context, builder, signature, arguments, ir.FloatType())
        vector = _FLOATS(None)
        for lane in map(_INDEX, range(LANES)):
            start = element_pointer(context, builder, signature.args[2], arguments[2], lane)
            value = builder.load(builder.gep(values, [builder.load(start)]))
            vector = builder.insert_element(vector, value, lane)
        return vector

    return _VECTOR(array, types.int64, starts), generate


@intrinsic
def load_six_bits(typing_context: Any, array: Any, position: Any, count: Any) -> Any:
    """`count` integers of six bits, lowest first, and 0 in the other lanes. It reads 16 bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(ir.IntType(8), LANES)
        data = builder.load(_pointer(context, builder, signature, arguments, stored), align=1)
        picks = (lane // 4 * 3 + byte for lane in range(LANES) for byte in range(4))
        words = builder.bitcast(_shuffle(builder, data, data, picks), _BITS)
        shifted = builder.lshr(words, _BITS([lane % 4 * 6 for lane in range(LANES)]))
        floats = builder.sitofp(builder.and_(shifted, _BITS([63] * LANES)), _FLOATS)
        return builder.select(_first_lanes(builder, arguments[2]), floats, _FLOATS(None))

    return _VECTOR(array, types.int64, types.int64), generate


@intrinsic
def least_rise(typing_context: Any, array: Any, position: Any, base: Any) -> Any:
    """The least by which any of 16 uint32 values exceeds `base`, modulo 2³²."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_pointer(context, builder, signature, arguments, _BITS), align=4)
        rises = builder.sub(values, _repeat(builder, builder.trunc(arguments[2], _INDEX)))
        least = _call(builder, "llvm.vector.reduce.umin.v16i32", _INDEX, rises)
        return builder.zext(least, arguments[1].type)

    return types.int64(array, types.int64, types.int64), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, _FLOATS)
        builder.store(arguments[2], pointer, align=4)
        return context.get_dummy_value()

    return types.void(array, types.int64, _VECTOR), generate


def _add_whole_parts(builder: Any, integers: Any, vector: Any, first: int, count: int) -> None:
    """Add `count` lanes, from `first` on. Shifts convert them, as only AVX-512 has a quick way."""
    wide = ir.VectorType(ir.IntType(64), count)
    lanes = _shuffle(builder, vector, vector, range(first, first + count))
    bits = builder.zext(builder.bitcast(lanes, ir.VectorType(_INDEX, count)), wide)
    mantissa = builder.or_(builder.shl(bits, wide([40] * count)), wide([-(1 << 63)] * count))
    shift = builder.sub(wide([127 + 63] * count), builder.lshr(bits, wide([23] * count)))
    is_one_or_more = builder.icmp_unsigned("<", shift, wide([64] * count))
    whole = builder.select(is_one_or_more, builder.lshr(mantissa, shift), wide(None))
    pointer = builder.bitcast(builder.gep(integers, [_INDEX(first)]), wide.as_pointer())
    builder.store(builder.add(builder.load(pointer, align=8), whole), pointer, align=8)


@intrinsic
def add_truncated(typing_context: Any, array: Any, position: Any, count: Any, vector: Any) -> Any:
    """Add the whole parts of the first `count` lanes to an int64 array, and touch no other.

    No lane may be negative. It goes by quads, since masked stores are slow on AMD's processors.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = _pointer(context, builder, signature, arguments, ir.IntType(64))
        count, vector = arguments[2:]

        def has(lane: int) -> Any:
            return builder.icmp_signed(">", count, count.type(lane))

        with ExitStack() as nested:
            for first in range(0, LANES, 4):
                with builder.if_then(builder.not_(has(first + 3))):
                    for lane in range(first, first + 3):
                        with builder.if_then(has(lane)):
                            _add_whole_parts(builder, integers, vector, lane, 1)
                nested.enter_context(builder.if_then(has(first + 3)))
                _add_whole_parts(builder, integers, vector, first, 4)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64, _VECTOR), generate


def _as_vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        value if kind == _VECTOR else _repeat(builder, context.cast(builder, value, kind, types.f4))
        for value, kind in zip(arguments, signature.args, strict=True)
    ]


def _define(functions: Iterable[Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*_as_vectors(context, builder, signature, arguments))

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
        lower_builtin(function, _VectorType, _VectorType)(generate)
        lower_builtin(function, _VectorType, types.Number)(generate)
        lower_builtin(function, types.Number, _VectorType)(generate)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")


@intrinsic
def clip(typing_context: Any, vector: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, lowest, highest = _as_vectors(context, builder, signature, arguments)
        values = builder.select(builder.fcmp_ordered(">", values, lowest), values, lowest)
        return builder.select(builder.fcmp_ordered("<", values, highest), values, highest)

    return _VECTOR(_VECTOR, low, high), generate


@intrinsic
def at_most(typing_context: Any, left: Any, right: Any) -> Any:
    """1 in the lanes where `left` ≤ `right`, and 0 in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        holds = builder.fcmp_ordered("<=", *arguments)
        return builder.select(holds, _FLOATS([1.0] * LANES), _FLOATS(None))

    return _VECTOR(_VECTOR, _VECTOR), generate


def _polynomial(builder: Any, x: Any, coefficients: Iterable[float]) -> Any:
    """By Horner's rule, from the highest power down."""
    total, *rest = (_FLOATS([coefficient] * LANES) for coefficient in coefficients)
    for coefficient in rest:
        total = _call(builder, "llvm.fmuladd.v16f32", _FLOATS, total, x, coefficient)
    return total


@intrinsic
def exp2(typing_context: Any, vector: Any) -> Any:
    """2^x within 2e-7 of its value, for |x| up to 126. It is exact at whole numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = _call(builder, "llvm.rint.v16f32", _FLOATS, arguments[0])
        series = (math.log(2) ** power / math.factorial(power) for power in range(7, -1, -1))
        fraction = _polynomial(builder, builder.fsub(arguments[0], whole), series)
        exponent = builder.shl(builder.fptosi(whole, _BITS), _BITS([23] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(fraction, _BITS), exponent), _FLOATS)

    return _VECTOR(_VECTOR), generate


@intrinsic
def log(typing_context: Any, vector: Any) -> Any:
    """ln x within 1e-6, for positive and normal x."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # x = 2^exponent · mantissa, with the mantissa between √½ and √2.
        bits, shift = builder.bitcast(arguments[0], _BITS), _BITS([23] * LANES)
        exponent = builder.ashr(builder.sub(bits, _BITS([0x3F3504F3] * LANES)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _FLOATS)
        one = _FLOATS([1.0] * LANES)
        s = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        atanh = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), (2 / 7, 2 / 5, 2 / 3, 2)))
        whole = builder.sitofp(exponent, _FLOATS), _FLOATS([math.log(2)] * LANES)
        return _call(builder, "llvm.fmuladd.v16f32", _FLOATS, *whole, atanh)

    return _VECTOR(_VECTOR), generate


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


def _quads(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Pointers for the first two arguments: a table of quads, and four of its rows."""
    table = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    quads = builder.bitcast(table, ir.VectorType(ir.FloatType(), 4).as_pointer())
    pointers = []
    for quad in range(4):
        row = element_pointer(context, builder, signature.args[1], arguments[1], _INDEX(quad))
        pointers.append(builder.gep(quads, [builder.load(row)]))
    return pointers


@intrinsic
def load_quads(typing_context: Any, table: Any, rows: Any) -> Any:
    """Quad i is `table[rows[i]]`, from a table of four columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _quads(context, builder, signature, arguments)
        return _join(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return _VECTOR(table, rows), generate


@intrinsic
def store_quads(typing_context: Any, table: Any, rows: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for quad, pointer in enumerate(_quads(context, builder, signature, arguments)):
            values = _shuffle(builder, arguments[2], arguments[2], range(4 * quad, 4 * quad + 4))
            builder.store(values, pointer, align=4)
        return context.get_dummy_value()

    return types.void(table, rows, _VECTOR), generate


@intrinsic
def spread(typing_context: Any, vector: Any, lane: Any) -> Any:
    """Fill each quad with its own lane number `lane`, a constant."""
    if not isinstance(lane, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = (i - i % 4 + lane.literal_value for i in range(LANES))
        return _shuffle(builder, arguments[0], arguments[0], lanes)

    return _VECTOR(_VECTOR, lane), generate


@intrinsic
def with_last(typing_context: Any, vector: Any, other: Any) -> Any:
    """`vector`, with the last lane of each quad from `other`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = _as_vectors(context, builder, signature, arguments)
        return _shuffle(builder, left, right, (i + LANES * (i % 4 == 3) for i in range(LANES)))

    return _VECTOR(_VECTOR, other), generate


@intrinsic
def lane_of(typing_context: Any, vector: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(_VECTOR, types.int64), generate
