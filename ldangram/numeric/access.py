"""How a kernel reads an array, whether it is plain or one of `packed.succinct`."""

from typing import Any

import numpy as np

from ..jit import by_type, prefetch
from ..jit.vectors import Vector, find_among, load_some

_MAX_PREFETCHED = 64  # columns. The processor follows a longer row by itself.


@by_type
def at(values: Any, index: int) -> int:
    """An unsigned index spares numba's test for a negative one."""
    return values[np.uint64(index)]


@by_type
def prefetch_at(values: Any, index: int) -> None:
    """Start loading a value."""
    prefetch(values, index)


@by_type
def at_order(values: Any, order: int, index: int) -> float:
    """The value of an n-gram of `order` + 1 words."""
    return values[np.uint64(index)]


@by_type
def find(values: Any, start: int, size: int, value: int) -> int:
    """Where `value` is among `size` ascending ones, 16 at most, or -1."""
    return find_among(values, start, size, value)


@by_type
def lanes(values: Any, row: int, column: int) -> Vector:
    """Part of a row of a table. Lanes past its end are 0."""
    width = values.shape[1]
    return load_some(values, row * width + column, width - column)


@by_type
def prefetch_row(values: Any, row: int) -> None:
    width = values.shape[1]
    for column in range(0, min(width, _MAX_PREFETCHED), 64 // values.itemsize):
        prefetch(values, row * width + column)
    prefetch(values, row * width + width - 1)
