"""Arrays in few bits: how kernels read them, and how they are written.

data_specs/packed.md describes the encodings.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, count_bits, inline_kernel, kernel, load_eight_bytes, prefetch, select
from ..jit.vectors import Vector, clip
from ..numeric import at, lanes, prefetch_row
from ..store import ArrayWriter
from ..store.rows import Rows, cut

GROUP = 64  # values that share a head
PADDING = 8  # bytes after the last bit, so that it can be read as any other is
_BLOCK = GROUP << 12


@inline_kernel
def _read_bits(data: Array, first: Any, width: Any) -> int:
    """`data` is bytes, and `width` 32 at most."""
    return load_eight_bytes(data, first >> 3) >> (first & 7) & ((1 << width) - 1)


class BitPacked(NamedTuple):
    """Integers of one width, end to end."""

    data: Array  # bytes
    width: int

    @staticmethod
    @inline_kernel
    def at(values: "BitPacked", index: int) -> int:
        """Value i starts at bit i · width."""
        return _read_bits(values.data, index * values.width, values.width)

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "BitPacked", index: int) -> None:
        """Its first byte."""
        prefetch(values.data, index * values.width >> 3)

    @staticmethod
    @inline_kernel
    def find(values: "BitPacked", start: int, size: int, value: int) -> int:
        """Four halvings, with no branch."""
        for _ in range(4):
            half = size >> 1
            start += select(at(values, start + half) <= value, half, 0)
            size -= half
        return select((size > 0) & (at(values, start) == value), start, -1)


class FrameOfReference(NamedTuple):
    """Ascending integers. A group has its first, and the rise from that in the bits it needs."""

    heads: Array  # (groups + 1, 2): the first value, and the sum of the widths before
    data: Array  # bytes

    @staticmethod
    @inline_kernel
    def at(values: "FrameOfReference", index: int) -> Any:
        """A group of w bits to a value takes 64 · w bits."""
        group = np.uint64(index >> 6)
        before = np.int64(values.heads[group, 1])
        width = np.int64(values.heads[group + np.uint64(1), 1]) - before
        first = before * GROUP + (index & 63) * width
        return np.int64(values.heads[group, 0]) + _read_bits(values.data, first, width)

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "FrameOfReference", index: int) -> None:
        """Both ends of its group, which is seldom longer than two lines of the cache."""
        prefetch(values.data, values.heads[np.uint64(index >> 6), 1] * 8)
        prefetch(values.data, values.heads[np.uint64((index >> 6) + 1), 1] * 8)


class RankBitVector(NamedTuple):
    """Some rows are marked. A value is how many marked ones come before, or -1 if it is not."""

    groups: Array  # (groups, 3), uint32: a bit for each row, and the marks before the group

    @staticmethod
    @inline_kernel
    def at(values: "RankBitVector", index: int) -> int:
        """Its own bit goes to the top, with only the earlier ones below."""
        bits = load_eight_bytes(values.groups, 3 * (index >> 6)) << (63 - (index & 63))
        before = values.groups[np.uint64(index >> 6), 2]
        return (before + count_bits(bits) - 1) | ~(bits >> 63)

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "RankBitVector", index: int) -> None:
        """Its group."""
        prefetch(values.groups, 3 * (index >> 6) + 1)


class Quantized(NamedTuple):
    """A byte for each n-gram, which picks a value from its order's book."""

    codes: Array
    codebook: Array  # (orders, 256)

    @staticmethod
    @inline_kernel
    def at_order(values: "Quantized", order: int, index: int) -> float:
        """The books stay in the processor's cache."""
        return values.codebook[np.uint64(order), values.codes[np.uint64(index)]]

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "Quantized", index: int) -> None:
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
    def prefetch_row(values: "Roots", row: int) -> None:
        """As for a plain table."""
        prefetch_row(values.table, row)


def _groups(values: Rows, groups: int, mode: str) -> Iterator[Array]:
    """Blocks of (groups, 64). What `values` lack is 0, or with the `mode` "edge" their last."""
    for start, stop in cut(groups * GROUP, _BLOCK):
        block = values.read(min(start, len(values)), min(stop, len(values))).astype(np.int64)
        yield np.pad(block, (0, stop - start - len(block)), mode).reshape(-1, GROUP)  # type: ignore[call-overload]


@kernel
def _put_bits(values: Array, widths: Array, out: Array) -> None:
    """Put `values` (groups, 64), of `widths` (groups), into the zeros of `out` (Σ widths + 1)."""
    first = 0
    for group in range(len(values)):
        for value in values[group]:
            out[first >> 6] |= value << (first & 63)
            out[(first >> 6) + 1] |= value >> 1 >> (63 - (first & 63))
            first += widths[group]


def _as_bytes(values: Array, widths: Array) -> Array:
    out = np.zeros(widths.sum() + 2, np.int64)
    _put_bits(values, widths, out)
    return out[:-2].view(np.uint8)


def write_bits(values: Rows, width: int, path: Path) -> None:
    data = ArrayWriter(path, np.uint8)
    for block in _groups(values, -(-len(values) // GROUP), "constant"):
        data.append(_as_bytes(block, np.full(len(block), width)))
    data.append(np.zeros(PADDING))
    data.finish()


def write_steps(values: Rows, heads_path: Path, data_path: Path) -> None:
    heads, data = ArrayWriter(heads_path, np.uint32, 2), ArrayWriter(data_path, np.uint8)
    for block in _groups(values, -(-len(values) // GROUP), "edge"):
        rises = block - block[:, :1]
        widths = np.frexp(rises[:, -1])[1].astype(np.int64)
        heads.append(np.column_stack((block[:, 0], len(data) // 8 + np.cumsum(widths) - widths)))
        data.append(_as_bytes(rises, widths))
    heads.append(np.array([[0, len(data) // 8]]))
    data.append(np.zeros(PADDING))
    heads.finish()
    data.finish()


def write_marks(is_marked: Rows, path: Path) -> None:
    groups, total = ArrayWriter(path, np.uint32, 3), 0
    for block in _groups(is_marked, len(is_marked) // GROUP + 1, "constant"):
        bits, counts = np.packbits(block, axis=1, bitorder="little"), block.sum(axis=1)
        groups.append(np.column_stack((bits.view(np.uint32), total + np.cumsum(counts) - counts)))
        total += int(counts.sum())
    groups.finish()


def roots(unit: float, values: Array) -> Array:
    return np.rint(np.sign(values) * np.sqrt(np.abs(values / unit)))
