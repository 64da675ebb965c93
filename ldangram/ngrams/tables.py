"""The sorted n-gram tables.

The n-grams of one order are sorted by (history's row in the order below, last word). So a
history's successors are contiguous, and an offset array finds them. At order 2 that is the
thesis's first-word offset array, and following it up gives a first word's range at any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from ..jit import Array
from ..store import DiskArray, Root
from ..store.rows import Rows, Span, arange, constant
from ..store.schema import Baseline

if TYPE_CHECKING:
    from ..engine import Engine
    from ..store.marks import Marks

Result = TypeVar("Result")
ByRow = TypeVar("ByRow", DiskArray, "Marks")


class RowBlock(NamedTuple):
    """Rows that fit one task, and histories that include all of theirs."""

    histories: Span
    rows: Span

    @property
    def size(self) -> int:
        return self.rows.size


class HistoryBlock(NamedTuple):
    """Whole histories. There is more than one block only for one history too big for a task."""

    histories: Span
    blocks: tuple[RowBlock, ...]

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)


BlockTask = Callable[[HistoryBlock], Result]


@dataclass(frozen=True)
class NgramTable:
    order: int
    size: int
    stored_words: Rows | None = None  # None at order 1, where the row is the word
    offsets: DiskArray | None = None  # None at order 1, which has only the empty history
    offset_bias: int = 0  # what the stored offsets call this table's first row
    found_suffixes: Rows | None = None  # A model does not store them: see `keys.with_suffixes`.

    @property
    def all_words(self) -> Rows:
        return arange(self.size) if self.stored_words is None else self.stored_words

    @property
    def suffixes(self) -> Rows:
        """Each n-gram without its first word, as a row of the order below. A word's is row 0."""
        if self.order <= 2:
            return self.all_words if self.order == 2 else constant(np.int32(0), self.size)
        assert self.found_suffixes is not None
        return self.found_suffixes

    def words(self, rows: Span) -> Array:
        return self.all_words.read(*rows)

    def first_row(self, history: int) -> int:
        if self.offsets is None:
            return self.size if history else 0
        return self.offsets[history] - self.offset_bias

    def bounds(self, histories: Span) -> Array:
        """Where each history's successors start, and where the last one's end."""
        if self.offsets is None:
            return np.array([0, self.size])
        stored = self.offsets.read(histories.start, histories.stop + 1)
        return np.subtract(stored, self.offset_bias, dtype=np.int64)

    def owners(self, block: RowBlock) -> Array:
        """Each row's history, counted from the block's first."""
        sizes = np.diff(self.bounds(block.histories).clip(*block.rows))
        return np.repeat(np.arange(len(sizes)), sizes)

    def sums(self, history_block: HistoryBlock, values: Rows) -> Array:
        """For each history, the sum of its successors' `values`."""
        sums = np.zeros((history_block.histories.size, *values.read(0, 0).shape[1:]))
        for block in history_block.blocks:
            np.add.at(sums, self.owners(block), values.read(*block.rows))
        return sums

    def history_of(self, row: int) -> int:
        return 0 if self.offsets is None else self.offsets.search(row + self.offset_bias + 1) - 1

    def block(self, rows: Span) -> RowBlock:
        return RowBlock(Span(self.history_of(rows.start), self.history_of(rows.stop - 1) + 1), rows)

    def keys(self, block: RowBlock, vocabulary_size: int) -> Array:
        """history · V + word for each row, which ascends."""
        histories = self.owners(block) + block.histories.start
        return histories * vocabulary_size + self.words(block.rows)

    def history_blocks(
        self, engine: Engine, bytes_per_row: float, histories: int | None = None
    ) -> list[HistoryBlock]:
        """Cut the table, or its first `histories`, into tasks. A history costs as a row does."""
        if histories is None:
            histories = 1 if self.offsets is None else len(self.offsets) - 1
        most = engine.task_rows(max(self.first_row(histories), histories), bytes_per_row)
        return self.cut(Span(0, histories), most)

    def cut(self, part: Span, most: int) -> list[HistoryBlock]:
        """A span of histories, with no more than `most` of them, or of rows, in a block."""
        history_blocks, (first, histories) = [], part
        while first < histories:
            start, last = self.first_row(first), first + 1
            if self.offsets is not None:
                fitting = self.offsets.search(start + self.offset_bias + most + 1) - 1
                last = max(last, min(fitting, first + most, histories))
            span, stop = Span(first, last), self.first_row(last)
            rows = [Span(row, min(row + most, stop)) for row in range(start, stop, most)]
            history_blocks.append(HistoryBlock(span, tuple(RowBlock(span, part) for part in rows)))
            first = last
        return history_blocks

    def _in_steps(self, task: BlockTask[Result], most: int, whole: HistoryBlock) -> list[Result]:
        return list(map(task, self.cut(whole.histories, most)))

    def long_spans(self, engine: Engine) -> list[Span]:
        """As `Engine.long_spans`, but of histories."""
        assert self.offsets is not None
        firsts = [self.history_of(span.start) for span in engine.long_spans(self.size)[1:]]
        return list(map(Span._make, pairwise(sorted({0, *firsts, len(self.offsets) - 1}))))

    def stream(
        self, engine: Engine, label: str, task: BlockTask[Result], bytes_per_row: float
    ) -> list[Result]:
        """As `Engine.stream`, for whole histories."""
        steps = partial(self._in_steps, task, engine.step_rows(bytes_per_row))
        return list(chain(*engine.map(label, steps, self.history_blocks(engine, bytes_per_row))))

    def blocks(self, engine: Engine, bytes_per_row: float) -> list[RowBlock]:
        parts = self.history_blocks(engine, bytes_per_row)
        return [block for part in parts for block in part.blocks]


Tables = Sequence[NgramTable]  # a model's, from order 1 up


def opening_rows(tables: Sequence[NgramTable]) -> list[int]:
    """How many rows of each table start with `<s>`. It has id 0, so they come first."""
    counts = [1]
    for table in tables[1:]:
        counts.append(table.first_row(counts[-1]))
    return counts


def word_ids(tables: Sequence[NgramTable], rows: Span) -> Array:
    """The words of some rows of the last of `tables`, a column for each position."""
    *lower, table = tables
    ids = np.empty((rows.size, table.order), np.int32)
    ids[:, -1] = table.words(rows)
    if lower:
        block = table.block(rows)
        ids[:, :-1] = word_ids(lower, block.histories).take(table.owners(block), axis=0)
    return ids


@dataclass(frozen=True)
class Layout:
    starts: tuple[int, ...]  # order n has the rows from starts[n - 1] up to starts[n]

    @classmethod
    def of(cls, sizes: Sequence[int]) -> Layout:
        return cls(tuple(accumulate(sizes, initial=0)))

    @classmethod
    def of_tables(cls, tables: Sequence[NgramTable]) -> Layout:
        return cls.of([table.size for table in tables])

    @property
    def order(self) -> int:
        return len(self.starts) - 1

    @property
    def orders(self) -> range:
        return range(1, self.order + 1)

    @property
    def rows(self) -> int:
        return self.starts[-1]

    @property
    def histories(self) -> int:
        """Every row below the highest order can be a history."""
        return self.starts[-2]

    def size(self, order: int) -> int:
        return self.starts[order] - self.starts[order - 1]

    def part(self, array: ByRow, order: int) -> ByRow:
        return array.view(self.starts[order - 1], self.starts[order])

    def tables(self, model: Root) -> list[NgramTable]:
        words, offsets = Baseline.words.open(model), Baseline.offsets.open(model)
        tables = [NgramTable(1, self.size(1))]
        for n in self.orders[1:]:
            first_row = self.starts[n - 1]
            bounds = offsets.view(self.starts[n - 2], first_row + 1)
            tables.append(NgramTable(n, self.size(n), self.part(words, n), bounds, first_row))
        return tables
