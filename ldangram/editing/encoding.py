"""Write the compact arrays that `numeric.compact` reads, a block at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..engine.engine import cut
from ..engine.rows import Rows
from ..numeric.compact import GROUP, PADDING
from ..numeric.jit import Array, kernel
from ..store.arrays import ArrayWriter

_BLOCK = GROUP << 12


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
