"""Vectors of 16 float32 lanes, as values in kernels.

LLVM vectorises only an innermost loop, and pays to set it up on every entry, which is most of the
time for a loop over 20 topics. With these a kernel says what to do, and LLVM maps it to whatever
registers the processor has. Positions are flat indices into contiguous arrays, and are not checked.
The operators + - * / work lane by lane, on vectors or with a number. A quad is four adjacent lanes.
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
from numba.extending import lower_builtin, models, register_model, type_callable

from .intrinsics import any_array, call_llvm, instruction, repeat
from .kernels import Array

LANES = 16
_INDEX = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(_INDEX, LANES)
_QUAD = ir.VectorType(ir.FloatType(), 4)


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
    return repeat(builder, value, LANES)


def _first_lanes(builder: Any, count: Any) -> Any:
    """A mask that is true in the first `count` lanes."""
    numbers = _BITS(list(range(LANES)))
    return builder.icmp_signed("<", numbers, _repeat(builder, builder.trunc(count, _INDEX)))


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call_llvm(builder, "llvm.fmuladd.v16f32", _FLOATS, left, right, addend)


def _vector_or_number(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A parameter of an `instruction` that takes a vector, or a number to put in every lane."""
    if kind == _VECTOR:
        return value
    return _repeat(builder, context.cast(builder, value, kind, types.float32))


def _constant(context: Any, builder: Any, kind: Any, value: Any) -> int:
    """A parameter of an `instruction` that must be an integer known at compile time."""
    return kind.literal_value


def _define_operator(functions: Iterable[Any], opcode: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(signature.args, values, strict=True)
        left, right = (_vector_or_number(context, builder, *operand) for operand in operands)
        return getattr(builder, opcode)(left, right)

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
        lower_builtin(function, _VectorType, _VectorType)(generate)
        lower_builtin(function, _VectorType, types.Number)(generate)
        lower_builtin(function, types.Number, _VectorType)(generate)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


@instruction(_VECTOR, types.float32)
def broadcast(builder: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return _repeat(builder, value)


@instruction(_VECTOR, any_array, types.int64)
def load(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(array.pointer(position, _FLOATS), align=4)


@instruction(types.void, any_array, types.int64, _VECTOR)
def store(builder: Any, array: Any, position: Any, vector: Any) -> None:
    builder.store(vector, array.pointer(position, _FLOATS), align=4)


@instruction(_VECTOR, any_array, types.int64, types.int64)
def load_some(builder: Any, array: Any, position: Any, count: Any) -> Any:
    """`count` values, float32 or integers, and 0 in the other lanes. It keeps within the array."""
    bits, is_float = array.dtype.bitwidth, array.dtype == types.float32
    stored = _FLOATS if is_float else ir.VectorType(ir.IntType(bits), LANES)
    pointer, wanted = array.pointer(position, stored), _first_lanes(builder, count)
    values = cgutils.alloca_once(builder, stored)
    # Before AVX-512, a masked load of short integers is 16 branches. Only the end needs one.
    fits = builder.icmp_signed("<=", builder.add(position, position.type(LANES)), array.size)
    with builder.if_else(fits, likely=True) as (within, at_end):
        with within:
            builder.store(builder.load(pointer, align=bits // 8), values)
        with at_end:
            name = f"llvm.masked.load.v16{'f' if is_float else 'i'}{bits}.p0"
            where = pointer, _INDEX(bits // 8), wanted, stored(None)
            builder.store(call_llvm(builder, name, stored, *where), values)
    floats = builder.load(values)
    if not is_float:
        floats = (builder.sitofp if array.dtype.signed else builder.uitofp)(floats, _FLOATS)
    return builder.select(wanted, floats, _FLOATS(None))


@instruction(_VECTOR, any_array, types.int64, types.int64)
def load_six_bits(builder: Any, array: Any, position: Any, count: Any) -> Any:
    """`count` integers of six bits, lowest first, and 0 in the other lanes. It reads 16 bytes."""
    data = builder.load(array.pointer(position, ir.VectorType(ir.IntType(8), LANES)), align=1)
    picks = (lane // 4 * 3 + byte for lane in range(LANES) for byte in range(4))
    words = builder.bitcast(_shuffle(builder, data, data, picks), _BITS)
    shifted = builder.lshr(words, _BITS([lane % 4 * 6 for lane in range(LANES)]))
    floats = builder.sitofp(builder.and_(shifted, _BITS([63] * LANES)), _FLOATS)
    return builder.select(_first_lanes(builder, count), floats, _FLOATS(None))


@instruction(types.int64, any_array, types.int64, types.int64)
def least_rise(builder: Any, array: Any, position: Any, base: Any) -> Any:
    """The least by which any of 16 uint32 values exceeds `base`, modulo 2³²."""
    values = builder.load(array.pointer(position, _BITS), align=4)
    rises = builder.sub(values, _repeat(builder, builder.trunc(base, _INDEX)))
    least = call_llvm(builder, "llvm.vector.reduce.umin.v16i32", _INDEX, rises)
    return builder.zext(least, position.type)


@instruction(_VECTOR, any_array, types.int64, any_array)
def load_scattered(builder: Any, array: Any, position: Any, starts: Any) -> Any:
    """Lane i is the value at `position + starts[i]`."""
    values, vector = array.pointer(position, ir.FloatType()), _FLOATS(None)
    for lane in map(_INDEX, range(LANES)):
        value = builder.load(builder.gep(values, [builder.load(starts.pointer(lane))]))
        vector = builder.insert_element(vector, value, lane)
    return vector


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


@instruction(types.void, any_array, types.int64, types.int64, _VECTOR)
def add_truncated(builder: Any, array: Any, position: Any, count: Any, vector: Any) -> None:
    """Add the whole parts of the first `count` lanes to an int64 array, and touch no other.

    No lane may be negative. It goes by quads, since masked stores are slow on AMD's processors.
    """
    integers = array.pointer(position, ir.IntType(64))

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


@instruction(_VECTOR, _VECTOR, _VECTOR)
def at_most(builder: Any, left: Any, right: Any) -> Any:
    """1 in the lanes where `left` ≤ `right`, and 0 in the others."""
    holds = builder.fcmp_ordered("<=", left, right)
    return builder.select(holds, _FLOATS([1.0] * LANES), _FLOATS(None))


@instruction(_VECTOR, _VECTOR, _vector_or_number, _vector_or_number)
def clip(builder: Any, vector: Any, low: Any, high: Any) -> Any:
    vector = builder.select(builder.fcmp_ordered(">", vector, low), vector, low)
    return builder.select(builder.fcmp_ordered("<", vector, high), vector, high)


@instruction(_VECTOR, _VECTOR, _VECTOR, _VECTOR)
def add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left · right, in one instruction where the processor has it."""
    return _multiply_add(builder, left, right, total)


@instruction(types.float32, _VECTOR, types.int64)
def lane_of(builder: Any, vector: Any, lane: Any) -> Any:
    return builder.extract_element(vector, lane)


@instruction(types.float32, _VECTOR)
def lane_sum(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        low, high = (_shuffle(builder, vector, vector, range(i, i + half)) for i in (0, half))
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, _INDEX(0))


def _polynomial(builder: Any, x: Any, coefficients: Iterable[float]) -> Any:
    """Evaluate a polynomial by Horner's rule. The highest power's coefficient comes first."""
    total, *rest = (_FLOATS([coefficient] * LANES) for coefficient in coefficients)
    for coefficient in rest:
        total = _multiply_add(builder, total, x, coefficient)
    return total


@instruction(_VECTOR, _VECTOR)
def exp2(builder: Any, vector: Any) -> Any:
    """2^x within 2e-7 of its value, for |x| up to 126. It is exact at whole numbers."""
    whole = call_llvm(builder, "llvm.rint.v16f32", _FLOATS, vector)
    series = (math.log(2) ** power / math.factorial(power) for power in range(7, -1, -1))
    fraction = _polynomial(builder, builder.fsub(vector, whole), series)
    exponent = builder.shl(builder.fptosi(whole, _BITS), _BITS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(fraction, _BITS), exponent), _FLOATS)


@instruction(_VECTOR, _VECTOR)
def log(builder: Any, vector: Any) -> Any:
    """ln x within 1e-6, for positive and normal x."""
    # x = 2^exponent · mantissa, with the mantissa between √½ and √2.
    bits, shift = builder.bitcast(vector, _BITS), _BITS([23] * LANES)
    exponent = builder.ashr(builder.sub(bits, _BITS([0x3F3504F3] * LANES)), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _FLOATS)
    one, ln2 = _FLOATS([1.0] * LANES), _FLOATS([math.log(2)] * LANES)
    s = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    atanh = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), (2 / 7, 2 / 5, 2 / 3, 2)))
    return _multiply_add(builder, builder.sitofp(exponent, _FLOATS), ln2, atanh)


def _join(builder: Any, parts: list[Any]) -> Any:
    """Lay vectors of one length end to end."""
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


@instruction(types.UniTuple(_VECTOR, 4), any_array, types.int64, any_array, types.int64)
def load_columns(builder: Any, array: Any, position: Any, starts: Any, first: Any) -> Any:
    """Four vectors. Lane i of vector j is the value at `position + starts[first + i] + j`."""
    values, offsets = array.pointer(position, ir.FloatType()), starts.pointer(first)
    rows = []
    for lane in range(LANES):
        row = builder.gep(values, [builder.load(builder.gep(offsets, [_INDEX(lane)]))])
        rows.append(builder.load(builder.bitcast(row, _QUAD.as_pointer()), align=4))
    return cgutils.pack_array(builder, _transpose(builder, rows))


def _quad_pointers(builder: Any, table: Any, rows: Any) -> list[Any]:
    """The addresses of `table[rows[i]]`, for i from 0 to 3, in a table of four columns."""
    quads = builder.bitcast(table.data, _QUAD.as_pointer())
    return [builder.gep(quads, [builder.load(rows.pointer(_INDEX(i)))]) for i in range(4)]


@instruction(_VECTOR, any_array, any_array)
def load_quads(builder: Any, table: Any, rows: Any) -> Any:
    """Quad i is `table[rows[i]]`, from a table of four columns."""
    pointers = _quad_pointers(builder, table, rows)
    return _join(builder, [builder.load(pointer, align=4) for pointer in pointers])


@instruction(types.void, any_array, any_array, _VECTOR)
def store_quads(builder: Any, table: Any, rows: Any, vector: Any) -> None:
    """Write quad i to `table[rows[i]]`."""
    for quad, pointer in enumerate(_quad_pointers(builder, table, rows)):
        values = _shuffle(builder, vector, vector, range(4 * quad, 4 * quad + 4))
        builder.store(values, pointer, align=4)


@instruction(_VECTOR, _VECTOR, _constant)
def spread(builder: Any, vector: Any, lane: int) -> Any:
    """Fill each quad with the value in its lane number `lane`, a constant from 0 to 3."""
    return _shuffle(builder, vector, vector, (i - i % 4 + lane for i in range(LANES)))


@instruction(_VECTOR, _VECTOR, _vector_or_number)
def with_last(builder: Any, vector: Any, other: Any) -> Any:
    """`vector`, with the last lane of each quad from `other`."""
    return _shuffle(builder, vector, other, (i + LANES * (i % 4 == 3) for i in range(LANES)))
