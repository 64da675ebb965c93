"""Arrays that are read a range at a time, and views that are worked out from them as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..store.arrays import integer_type


class Rows(Protocol):
    def __len__(self) -> int: ...

    def read(self, start: int, stop: int) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Shifted:
    """Row numbers from another table's point of view."""

    rows: Rows
    shift: int

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.rows.read(start, stop) + np.int64(self.shift)


@dataclass(frozen=True)
class Constant:
    value: np.generic
    length: int

    def __len__(self) -> int:
        return self.length

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.full(stop - start, self.value)


@dataclass(frozen=True)
class Numbers:
    """0, 1, 2 and so on."""

    length: int

    def __len__(self) -> int:
        return self.length

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.arange(start, stop, dtype=integer_type(self.length))


class Computed:
    """A function of the same rows of several arrays. To reach a cluster, it has to pickle."""

    def __init__(self, function: Callable[..., NDArray[Any]], *arguments: Rows) -> None:
        self._function, self._arguments = function, arguments

    def __len__(self) -> int:
        return len(self._arguments[0])

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._function(*(rows.read(start, stop) for rows in self._arguments))


@dataclass(frozen=True)
class Joined:
    """Several arrays end to end."""

    parts: Sequence[Rows]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        found = [] if start < stop else [self.parts[0].read(0, 0)]
        for part in self.parts:
            if max(start, 0) < min(stop, len(part)):
                found.append(part.read(max(start, 0), min(stop, len(part))))
            start, stop = start - len(part), stop - len(part)
        return found[0] if len(found) == 1 else np.concatenate(found)
