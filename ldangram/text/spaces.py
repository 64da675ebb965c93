"""What separates words in UTF-8: the spaces of `str.split()`, and the two breaks of `symbols`."""

import numpy as np

from ..numeric.jit import Array, inline_kernel, kernel

LONGEST_SPACE = 3  # bytes


@inline_kernel
def separator_bytes(data: Array, position: int) -> int:
    """The length of the space or mark at `position`, or 0 if a word goes on there."""
    byte = data[position]
    if 0x20 < byte < 0xC2:
        return 0
    if byte <= 0x20:
        return 1 if byte >= 0x1C or 0x09 <= byte <= 0x0D else 0
    if byte >= 0xFE:
        return 1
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
def after_separator(data: Array, start: int) -> int:
    """Where the first separator from `start` on ends in `data` (bytes), or else its length."""
    for position in range(start, len(data) - LONGEST_SPACE):
        width = separator_bytes(data, position)
        if width:
            return position + width
    return len(data)
