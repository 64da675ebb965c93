"""Arrays in few bits, and the functions by which a kernel reads those and plain ones alike.

Each function is given for a plain array. A compact one is a tuple with a kernel of the same name,
and the choice is made as the caller compiles. data_specs/packed.md describes the encodings.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from .intrinsics import count_bits, either, load_eight_bytes, prefetch
from .jit import CALLEE_OPTIONS, Array, Function, inline_kernel
from .vectors import Vector, clip, find_among, load_some

GROUP = 64  # values that share a head
PADDING = 8  # bytes after the last bit, so that it can be read as any other is
_MOST_PREFETCHED = 64  # columns. The processor follows a longer row by itself.


def _by_layout(plain: Function) -> Function:
    compiled = inline_kernel(plain)

    @overload(plain, jit_options=CALLEE_OPTIONS | {"forceinline": True}, strict=False)
    def choose(values: Any, *rest: Any) -> Any:
        is_plain = isinstance(values, types.Array)
        own = compiled if is_plain else getattr(values.instance_class, plain.__name__)
        return lambda values, *rest: own(values, *rest)

    return plain


@_by_layout
def at(values: Any, index: int) -> int:
    """An unsigned index spares numba's test for a negative one."""
    return values[np.uint64(index)]


@_by_layout
def ask(values: Any, index: int) -> None:
    """Start loading a value."""
    prefetch(values, index)


@_by_layout
def at_order(values: Any, order: int, index: int) -> float:
    """The value of an n-gram of `order` + 1 words."""
    return values[np.uint64(index)]


@_by_layout
def find(values: Any, start: int, size: int, value: int) -> int:
    """Where `value` is among `size` ascending ones, 16 at most, or -1."""
    return find_among(values, start, size, value)


@_by_layout
def lanes(values: Any, row: int, column: int) -> Vector:
    """Part of a row of a table. Lanes past its end are 0."""
    width = values.shape[1]
    return load_some(values, row * width + column, width - column)


@_by_layout
def ask_row(values: Any, row: int) -> None:
    width = values.shape[1]
    for column in range(0, min(width, _MOST_PREFETCHED), 64 // values.itemsize):
        prefetch(values, row * width + column)
    prefetch(values, row * width + width - 1)


@inline_kernel
def _read_bits(data: Array, first: Any, width: Any) -> int:
    """`data` is bytes, and `width` 32 at most."""
    return load_eight_bytes(data, first >> 3) >> (first & 7) & ((1 << width) - 1)


class Bits(NamedTuple):
    """Integers of one width, end to end."""

    data: Array  # bytes
    width: int

    @staticmethod
    @inline_kernel
    def at(values: "Bits", index: int) -> int:
        """Value i starts at bit i · width."""
        return _read_bits(values.data, index * values.width, values.width)

    @staticmethod
    @inline_kernel
    def ask(values: "Bits", index: int) -> None:
        """Its first byte."""
        prefetch(values.data, index * values.width >> 3)

    @staticmethod
    @inline_kernel
    def find(values: "Bits", start: int, size: int, value: int) -> int:
        """Four halvings, with no branch."""
        for _ in range(4):
            half = size >> 1
            start += either(at(values, start + half) <= value, half, 0)
            size -= half
        return either((size > 0) & (at(values, start) == value), start, -1)


class Steps(NamedTuple):
    """Ascending integers. A group has its first, and the rise from that in the bits it needs."""

    heads: Array  # (groups + 1, 2): the first value, and the sum of the widths before
    data: Array  # bytes

    @staticmethod
    @inline_kernel
    def at(values: "Steps", index: int) -> Any:
        """A group of w bits to a value takes 64 · w bits."""
        group = np.uint64(index >> 6)
        before = np.int64(values.heads[group, 1])
        width = np.int64(values.heads[group + np.uint64(1), 1]) - before
        first = before * GROUP + (index & 63) * width
        return np.int64(values.heads[group, 0]) + _read_bits(values.data, first, width)

    @staticmethod
    @inline_kernel
    def ask(values: "Steps", index: int) -> None:
        """Both ends of its group, which is seldom longer than two lines of the cache."""
        prefetch(values.data, values.heads[np.uint64(index >> 6), 1] * 8)
        prefetch(values.data, values.heads[np.uint64((index >> 6) + 1), 1] * 8)


class Marks(NamedTuple):
    """Some rows are marked. A value is how many marked ones come before, or -1 if it is not."""

    groups: Array  # (groups, 3), uint32: a bit for each row, and the marks before the group

    @staticmethod
    @inline_kernel
    def at(values: "Marks", index: int) -> int:
        """Its own bit goes to the top, with only the earlier ones below."""
        bits = load_eight_bytes(values.groups, 3 * (index >> 6)) << (63 - (index & 63))
        before = values.groups[np.uint64(index >> 6), 2]
        return (before + count_bits(bits) - 1) | ~(bits >> 63)

    @staticmethod
    @inline_kernel
    def ask(values: "Marks", index: int) -> None:
        """Its group."""
        prefetch(values.groups, 3 * (index >> 6) + 1)


class Coded(NamedTuple):
    """A byte for each n-gram, which picks a value from its order's book."""

    codes: Array
    book: Array  # (orders, 256)

    @staticmethod
    @inline_kernel
    def at_order(values: "Coded", order: int, index: int) -> float:
        """The books stay in the processor's cache."""
        return values.book[np.uint64(order), values.codes[np.uint64(index)]]

    @staticmethod
    @inline_kernel
    def ask(values: "Coded", index: int) -> None:
        """Its code."""
        prefetch(values.codes, index)


class Roots(NamedTuple):
    """A table that holds square roots, with their signs, so that small values keep some digits."""

    table: Array  # integers
    unit: np.float32

    @staticmethod
    @inline_kernel
    def lanes(values: "Roots", row: int, column: int) -> Vector:
        """A value is root · |root| · unit."""
        roots = lanes(values.table, row, column)
        return roots * clip(roots, 0 - roots, np.inf) * values.unit

    @staticmethod
    @inline_kernel
    def ask_row(values: "Roots", row: int) -> None:
        """As for a plain table."""
        ask_row(values.table, row)
