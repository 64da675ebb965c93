"""Write the hints by which scoring finds a row without a binary search. `lookup` reads them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine import Checker, Workspace, stream_rows
from ..jit import Array, kernel
from ..jit.vectors import LANES
from ..store import DiskArray, Root
from ..store.rows import Span, cut
from ..store.schema import Baseline, Hints
from .lookup import FULL, ROWS_PER_LINE, hint_for

_ROWS_PER_READ = 1 << 17


@kernel
def _add_hints(
    words: Array, first_row: int, offsets: Array, first_line: int, hints: Array, used: Array
) -> None:
    """Give a slot to each of `words` whose line is among `hints` (lines, 16).

    `words` start at `first_row`, `offsets` cover their histories, and `used` (lines) counts slots.
    """
    for history in range(len(offsets) - 1):
        first, stop = offsets[history], offsets[history + 1]
        for row in range(max(first, first_row), min(stop, first_row + len(words))):
            line, tag = hint_for(first, stop - first, words[np.uint64(row - first_row)])
            place = np.uint64(line - first_line)
            if place < len(hints):
                slot = used[place]
                hints[place, min(slot, LANES - 1)] = tag + row - first if slot < LANES else FULL
                used[place] = min(slot + 1, LANES)


@dataclass(frozen=True)
class _Hints:
    """An n-gram's line is near its history's rows, so a range of lines needs few other rows."""

    words: DiskArray
    offsets: DiskArray

    @classmethod
    def of(cls, model: Root) -> "_Hints":
        return cls(Baseline.words.open(model), Baseline.offsets.open(model))

    def __len__(self) -> int:
        return -(-len(self.words) // ROWS_PER_LINE) * (len(self.offsets) > 1)

    def read(self, start: int, stop: int) -> Array:
        hints, used = np.zeros((stop - start, LANES), np.uint32), np.zeros(stop - start, np.uint8)
        first = max(self.offsets.search(start * ROWS_PER_LINE + 1) - 1, 0)
        last = min(self.offsets.search(stop * ROWS_PER_LINE), len(self.offsets) - 1)
        for low, high in cut(last - first, _ROWS_PER_READ):
            offsets = self.offsets.read(first + low, first + high + 1).astype(np.int64)
            for row in range(offsets[0], offsets[-1], _ROWS_PER_READ):
                words = self.words.read(row, min(row + _ROWS_PER_READ, offsets[-1]))
                begin, end = offsets.searchsorted([row, row + len(words)], side="right")
                _add_hints(words, row, offsets[begin - 1 : end + 1], start, hints, used)
        return hints


def add_hints(workspace: Workspace) -> None:
    """The last stage of a model."""

    def write(folder: Path) -> None:
        hints = _Hints.of(workspace.root())
        lines = Hints.lines.create(folder, len(hints), LANES)
        stream_rows(workspace.engine, "hashing", hints, lines)

    workspace.stage(Hints.name, write)


def _hints_match(stored: DiskArray, hints: _Hints, lines: Span) -> bool:
    return np.array_equal(stored.read(*lines), hints.read(*lines))


def check_hints(rules: Checker, model: Root) -> None:
    stored, hints, rule = Hints.lines.open(model), _Hints.of(model), "it fits the rows"
    rules.require(len(stored) == len(hints), stored, rule)
    spans = rules.engine.spans(len(stored), 256)
    rules.each(stored, rule, partial(_hints_match, stored, hints), spans)
