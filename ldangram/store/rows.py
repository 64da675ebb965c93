"""Arrays that are read a range of rows at a time, and views computed from them on demand."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .arrays import DiskArray, integer_type

Sink = Callable[[int, NDArray[Any]], None]  # takes the first row's number, and some rows


class Span(NamedTuple):
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def cut(self, size: int) -> list["Span"]:
        return [Span(a, min(a + size, self.stop)) for a in range(self.start, self.stop, size)]


def cut(total: int, size: int) -> list[Span]:
    return Span(0, total).cut(size)


class Rows(Protocol):
    def __len__(self) -> int: ...

    def read(self, start: int, stop: int) -> NDArray[Any]: ...


class Generated:
    """Rows that `function(*arguments, start, stop)` gives. To reach a cluster, it has to pickle."""

    def __init__(self, length: int, function: Callable[..., NDArray[Any]], *arguments: Any) -> None:
        self._length, self.read = length, partial(function, *arguments)

    def __len__(self) -> int:
        return self._length


def _repeat(row: np.generic | NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return np.full((stop - start, *row.shape), row)


def constant(row: np.generic | NDArray[Any], length: int) -> Rows:
    return Generated(length, _repeat, row)


def arange(length: int) -> Rows:
    return Generated(length, partial(np.arange, dtype=integer_type(length)))


class Computed:
    """A function of the same rows of several arrays. To reach a cluster, it has to pickle."""

    def __init__(self, function: Callable[..., NDArray[Any]], *arguments: Rows) -> None:
        self._function, self._arguments = function, arguments

    def __len__(self) -> int:
        return len(self._arguments[0])

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._function(*(rows.read(start, stop) for rows in self._arguments))


def shifted(rows: Rows, shift: int) -> Rows:
    """`rows` with `shift` added to each, as when row numbers must count from another start."""
    return Computed(partial(np.add, np.int64(shift)), rows)


class Joined:
    """Several arrays end to end."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts, self._starts = parts, list(accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        blocks = [] if start < stop else [self._parts[0].read(0, 0)]
        while start < stop:
            part = bisect_right(self._starts, start) - 1
            first, last = self._starts[part], min(self._starts[part + 1], stop)
            blocks.append(self._parts[part].read(start - first, last - first))
            start = last
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def joined_offsets(parts: Sequence[DiskArray]) -> list[Rows]:
    """Arrays of offsets, each from 0, as the parts of one that points into their joined data."""
    shifts = accumulate((part[len(part) - 1] for part in parts), initial=0)
    moved = [shifted(p.view(1, len(p)), shift) for p, shift in zip(parts, shifts, strict=False)]
    return [constant(np.int64(0), 1), *moved]
