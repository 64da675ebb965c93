"""What separates words in UTF-8: the spaces of `str.split()` or of ASCII, and the breaks."""

import numpy as np

from ..numeric.jit import Array, inline_kernel, kernel
from .symbols import DOCUMENT_BREAK

LONGEST_SPACE = 3  # bytes


@inline_kernel
def separator_bytes(data: Array, position: int, ascii_only: bool) -> int:
    """The length of the space or mark at `position`, or 0 if a word goes on there."""
    byte = data[position]
    if 0x20 < byte < 0xC2:
        return 0
    if byte <= 0x20:
        return 1 if byte == 0x20 or 0x09 <= byte <= 0x0D or (byte >= 0x1C and not ascii_only) else 0
    if byte >= 0xFE:
        return 1
    if ascii_only:
        return 0
    if byte == 0xC2:
        return 2 if data[position + 1] == 0x85 or data[position + 1] == 0xA0 else 0
    code = np.int64(byte) << 16 | np.int64(data[position + 1]) << 8 | np.int64(data[position + 2])
    is_space = (
        0xE28080 <= code <= 0xE2808A
        or 0xE280A8 <= code <= 0xE280A9
        or code == 0xE280AF
        or code == 0xE2819F
        or code == 0xE19A80
        or code == 0xE38080
    )
    return 3 if is_space else 0


@kernel
def after_separator(data: Array, start: int, ascii_only: bool) -> int:
    """Where the first separator from `start` on ends in `data` (bytes), or else its length."""
    for position in range(start, len(data) - LONGEST_SPACE):
        width = separator_bytes(data, position, ascii_only)
        if width:
            return position + width
    return len(data)


@kernel
def _count_bytes(data: Array, sizes: Array) -> None:
    """`sizes` is (document breaks + 1)."""
    document, in_word = 0, False
    for byte in data:
        is_word = byte < 0xFE and byte != 0x20 and not 0x09 <= byte <= 0x0D
        sizes[document] += is_word + (is_word and not in_word)
        document, in_word = document + (byte == 0xFF), is_word


def document_bytes(data: bytearray) -> Array:
    """For each document break and then the rest: the words' bytes, with one more for each word."""
    sizes = np.zeros(data.count(DOCUMENT_BREAK) + 1, np.int64)
    _count_bytes(np.frombuffer(data, np.uint8), sizes)
    return sizes
