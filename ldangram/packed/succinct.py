"""Arrays in few bits: how kernels read them, and how they are written.

data_specs/packed.md describes the encodings.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, kernel
from ..jit.intrinsics import load_eight_bytes, prefetch
from ..jit.vectors import Vector, load_six_bits
from ..numeric import at, lanes, of_order, prefetch_at, prefetch_lanes
from ..store import ArrayWriter
from ..store.rows import Rows, cut
from ..store.schema import POSTERIOR_SCALE

GROUP = 64  # values that share a head
PADDING = 8  # bytes after the last bit, so that it can be read as any other is
_BLOCK = GROUP << 12
_CUBE_UNIT, _SPARE_ROWS = POSTERIOR_SCALE / 63**3, 5


@inline_kernel
def _read_bits(data: Array, first: Any, width: Any) -> int:
    """`data` is bytes, and `width` 32 at most."""
    return load_eight_bytes(data, first >> 3) >> (first & 7) & ((1 << width) - 1)


class BitPacked(NamedTuple):
    """One field of one order's records."""

    data: Array  # bytes
    first_row: int
    first_bit: int
    stride: int  # the bits in a record
    width: int

    @staticmethod
    @inline_kernel
    def at(values: "BitPacked", index: int) -> int:
        """A row of a lower order reads as this order's first."""
        bit = values.first_bit + max(index - values.first_row, 0) * values.stride
        return _read_bits(values.data, bit, values.width)

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "BitPacked", index: int) -> None:
        """Its first byte."""
        bit = values.first_bit + max(index - values.first_row, 0) * values.stride
        prefetch(values.data, bit >> 3)


class Quantized(NamedTuple):
    """The same, where the field is a code that picks a number from a book."""

    codes: BitPacked
    codebook: Array

    @staticmethod
    @inline_kernel
    def at(values: "Quantized", index: int) -> float:
        """But for those of single words, the books stay in the processor's cache."""
        return values.codebook[np.uint64(at(values.codes, index))]

    @staticmethod
    @inline_kernel
    def prefetch_at(values: "Quantized", index: int) -> None:
        """Its code."""
        prefetch_at(values.codes, index)


class BitField(NamedTuple):
    """One field of every order's records."""

    data: Array
    places: Array  # (order, 5): the four numbers of a `BitPacked`, and where any book starts

    @staticmethod
    @inline_kernel
    def of_order(values: "BitField", n: int) -> BitPacked:
        """For n-grams of n + 1 words."""
        place = values.places[n]
        return BitPacked(values.data, place[0], place[1], place[2], place[3])


class QuantizedField(NamedTuple):
    codes: BitField
    codebooks: Array  # end to end

    @staticmethod
    @inline_kernel
    def of_order(values: "QuantizedField", n: int) -> Quantized:
        """For n-grams of n + 1 words."""
        codebook = values.codebooks[values.codes.places[n, 4] :]
        return Quantized(of_order(values.codes, n), codebook)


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


class SquareRoots(NamedTuple):
    """Bytes, in which small values keep some digits. A value is root² · its row's unit."""

    table: Array
    units: Array

    @staticmethod
    def units_for(values: Array) -> Array:
        return values.max(axis=1) / 255**2

    @staticmethod
    def encode(values: Array) -> Array:
        return np.rint(np.sqrt(values / SquareRoots.units_for(values)[:, None])).clip(1, 255)

    @staticmethod
    @inline_kernel
    def lanes(values: "SquareRoots", row: int, column: int) -> Vector:
        """Lanes past the row's end are 0."""
        roots = lanes(values.table, row, column)
        return roots * roots * at(values.units, row)

    @staticmethod
    @inline_kernel
    def prefetch_lanes(values: "SquareRoots", row: int, column: int) -> None:
        """With the row's unit."""
        prefetch_lanes(values.table, row, column)
        prefetch(values.units, row)


class CubeRoots(NamedTuple):
    """A table of posteriors in six bits each, so four to three bytes. A value is root³ · unit."""

    table: Array  # bytes, with spare rows so that any vector can be loaded whole
    width: int

    @staticmethod
    def shape(rows: int, width: int) -> tuple[int, int]:
        return rows + _SPARE_ROWS, 3 * -(-width // 4)

    @staticmethod
    def roots(values: Array) -> Array:
        return np.rint(np.cbrt(values / np.float32(_CUBE_UNIT))).clip(1, 63)

    @staticmethod
    def rounded(values: Array) -> Array:
        return CubeRoots.roots(values) ** 3 * np.float32(_CUBE_UNIT)

    @staticmethod
    def encode(values: Array) -> Array:
        roots = np.pad(CubeRoots.roots(values).astype("<u4"), ((0, 0), (0, -values.shape[1] % 4)))
        fours = roots[:, ::4] | roots[:, 1::4] << 6 | roots[:, 2::4] << 12 | roots[:, 3::4] << 18
        return fours[:, :, None].view(np.uint8)[:, :, :3].reshape(len(values), -1)

    @staticmethod
    @inline_kernel
    def lanes(values: "CubeRoots", row: int, column: int) -> Vector:
        """`column` is a multiple of 4. Lanes past the row's end are 0."""
        first = row * values.table.shape[1] + (3 * column >> 2)
        roots = load_six_bits(values.table, first, values.width - column)
        return (roots * roots) * (roots * _CUBE_UNIT)

    @staticmethod
    @inline_kernel
    def prefetch_lanes(values: "CubeRoots", row: int, column: int) -> None:
        """As for a plain table."""
        prefetch_lanes(values.table, row, 3 * column >> 2)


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


def append_bits(values: Rows, width: int, data: ArrayWriter) -> None:
    """Whole groups of them, so that whatever follows starts on a byte."""
    for block in _groups(values, -(-len(values) // GROUP), "constant"):
        data.append(_as_bytes(block, np.full(len(block), width)))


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
