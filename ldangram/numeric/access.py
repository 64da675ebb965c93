"""How a kernel reads an array, whether it is plain, one of these, or one of `packed.succinct`."""

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, by_type, inline_kernel, kernel
from ..jit.intrinsics import count_bits, load_eight_bytes, prefetch
from ..jit.vectors import Vector, load_some


@by_type
def at(values: Any, index: int) -> Any:
    """An unsigned index spares numba's test for a negative one."""
    return values[np.uint64(index)]


@by_type
def prefetch_at(values: Any, index: int) -> None:
    """Start loading a value."""
    prefetch(values, index)


@by_type
def of_order(values: Any, n: int) -> Any:
    """What to read the rows of n-grams of n + 1 words from. Packed, each order has its widths."""
    return values


@by_type
def lanes(values: Any, row: int, column: int) -> Vector:
    """Part of a row of a table. Lanes past its end are 0."""
    width = values.shape[1]
    return load_some(values, row * width + column, width - column)


@by_type
def prefetch_lanes(values: Any, row: int, column: int) -> None:
    """Start loading part of a row of a table."""
    prefetch(values, row * values.shape[1] + column)


class Column(NamedTuple):
    """One field of an array of records."""

    data: Array
    stride: int

    @property
    def array(self) -> Array:
        return self.data[:: self.stride]

    @staticmethod
    @inline_kernel
    def at(values: "Column", index: int) -> Any:
        """The other fields lie between one value and the next."""
        return values.data[np.uint64(index * values.stride)]

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "Column", index: int) -> None:
        """The rest of its record comes with it."""
        prefetch(values.data, index * values.stride)

    @staticmethod
    @inline_kernel
    def of_order(values: "Column", n: int) -> "Column":
        """All orders are alike."""
        return values


@kernel
def _counts_agree(groups: Array, first: int, marked: int) -> bool:
    """Whether `groups` (groups, 3), from the `first` on, count their own marks up to `marked`."""
    total = groups[first, 2] if first else 0
    for group in range(first, len(groups)):
        if groups[group, 2] != total:
            return False
        total += count_bits(load_eight_bytes(groups, 3 * group))
    return total == marked


class RankBitVector(NamedTuple):
    """`store.marks.Marks`, in memory. A row's value is its number among the marked, or -1."""

    groups: Array

    def has_shape(self, rows: int, marked: int, thorough: bool) -> bool:
        """Unless `thorough`, only the last group is read."""
        last = len(self.groups) - 1
        return last == rows // 64 and _counts_agree(self.groups, 0 if thorough else last, marked)

    @staticmethod
    @inline_kernel
    def at(values: "RankBitVector", index: int) -> int:
        """The row's own bit is shifted to the top, which leaves only the earlier ones below."""
        bits = load_eight_bytes(values.groups, 3 * (index >> 6)) << (63 - (index & 63))
        before = values.groups[np.uint64(index >> 6), 2]
        return (before + count_bits(bits) - 1) | ~(bits >> 63)

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "RankBitVector", index: int) -> None:
        """Its group."""
        prefetch(values.groups, 3 * (index >> 6) + 1)
