"""Change the words of UTF-8 that go beyond ASCII, and pass over the rest.

One such character makes Python take a whole string the slow way, and most long texts have one.
"""

from collections.abc import Callable

import numpy as np

from ..numeric.intrinsics import copy_bytes
from ..numeric.jit import Array, inline_kernel, kernel

_SPACE, _NEWLINE = b" \n"


@inline_kernel
def _is_break(byte: int) -> bool:
    """A space, a newline or a mark. Neither case nor composition reaches across one."""
    return byte in (_SPACE, _NEWLINE) or byte >= 0xFE


@kernel
def _gather(data: Array, spans: Array, lines: Array) -> tuple[int, int]:
    """Copy each run of such words in `data` (bytes) to a line of `lines` (bytes + 1).

    `spans` (bytes / 2 + 1, 2) gets their bounds. Returns how many spans and bytes there are.
    """
    count = size = at = 0
    while at < len(data):
        if not 0x80 <= data[at] < 0xFE:
            at += 1
            continue
        start = at
        while start and not _is_break(data[start - 1]):
            start -= 1
        while at < len(data) and not _is_break(data[at]):
            at += 1
        if count and spans[count - 1, 1] == start - 1 and data[start - 1] == _SPACE:
            lines[size - 1] = _SPACE
        else:
            spans[count, 0] = start
            count += 1
        spans[count - 1, 1] = at
        copy_bytes(lines[size:], data[start:], at - start)
        size += at - start + 1
        lines[size - 1] = _NEWLINE
    return count, size


@kernel
def _scatter(data: Array, spans: Array, lines: Array, out: Array) -> None:
    """Write `data` to `out`, with a line of `lines` in place of each of `spans` (lines, 2)."""
    done = size = at = 0
    for span in range(len(spans)):
        copy_bytes(out[size:], data[done:], spans[span, 0] - done)
        size, done = size + spans[span, 0] - done, spans[span, 1]
        while lines[at] != _NEWLINE:
            out[size] = lines[at]
            size, at = size + 1, at + 1
        at += 1
    copy_bytes(out[size:], data[done:], len(data) - done)


def change_foreign_words(data: bytearray, change: Callable[[str], str]) -> bytearray:
    """`change` is given them all at once, on lines that it must neither join nor split."""
    source = np.frombuffer(data, np.uint8)
    spans, lines = np.empty((len(data) // 2 + 1, 2), np.int32), np.empty(len(data) + 1, np.uint8)
    count, size = _gather(source, spans, lines)
    before = str(lines[:size].data, "utf-8", "surrogatepass")
    if (after := change(before)) == before:
        return data
    changed = np.frombuffer(bytearray(after, "utf-8", "surrogatepass"), np.uint8)
    out = bytearray(len(data) + len(changed) - size)
    _scatter(source, spans[:count], changed, np.frombuffer(out, np.uint8))
    return out
