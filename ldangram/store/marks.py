"""A bit for each row of a table, with counts that number the marked rows (Jacobson, 1989).

A group of 64 rows is three uint32: its bits, and how many marks come before it. Kernels read the
same array as a `numeric.RankBitVector`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import DiskArray
from .rows import Generated, Rows, Span, cut

GROUP = 64
_GROUPS_PER_BLOCK = 1 << 14


@dataclass(frozen=True)
class Marks:
    """As `Rows`, it gives a flag for each row."""

    groups: DiskArray
    rows: Span  # those that it stands for

    @classmethod
    def write(cls, flags: Rows, path: Path) -> "Marks":
        groups, total = DiskArray.create(path, np.uint32, len(flags) // GROUP + 1, 3), 0
        for span in cut(len(groups), _GROUPS_PER_BLOCK):
            block = np.zeros((span.size, GROUP), bool)
            given = flags.read(GROUP * span.start, min(GROUP * span.stop, len(flags)))
            block.reshape(-1)[: len(given)] = given
            bits, counts = np.packbits(block, axis=1, bitorder="little"), block.sum(axis=1)
            before = total + np.cumsum(counts) - counts
            groups.write(span.start, np.column_stack((bits.view(np.uint32), before)))
            total += int(counts.sum())
        return cls(groups, Span(0, len(flags)))

    def __len__(self) -> int:
        return self.rows.size

    def view(self, start: int, stop: int) -> "Marks":
        return Marks(self.groups, Span(self.rows.start + start, self.rows.start + stop))

    def _read(self, start: int, stop: int) -> tuple[int, NDArray[Any]]:
        start, stop = self.rows.start + start, self.rows.start + stop
        groups = self.groups.read(start // GROUP, stop // GROUP + 1)
        flags = np.unpackbits(groups[:, :2].copy().view(np.uint8), bitorder="little").view(bool)
        skipped = start % GROUP
        return int(groups[0, 2]) + int(flags[:skipped].sum()), flags[skipped:][: stop - start]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._read(start, stop)[1]

    def numbers(self, start: int, stop: int) -> Span:
        """Those of the marked rows in a range. They count from the whole table's first row."""
        return Span(self._read(start, start)[0], self._read(stop, stop)[0])

    @property
    def all_numbers(self) -> Span:
        return self.numbers(0, len(self))

    def _numbered(self, start: int, stop: int) -> NDArray[Any]:
        before, flags = self._read(start, stop)
        return (before + np.cumsum(flags, dtype=np.int64)) * flags

    def numbered(self) -> Rows:
        """One more than each marked row's number, and 0 for the others."""
        return Generated(len(self), self._numbered)
