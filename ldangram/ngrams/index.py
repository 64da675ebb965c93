"""The index: a corpus and its n-gram tables. data_specs/index.md describes the files."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..jit import Array
from ..store import ChunkedArray, DiskArray, Npy, Root
from ..store.rows import Generated, Rows
from ..store.schema import Corpus, KeyRows, Order
from .tables import NgramTable


class Counts(NamedTuple):
    """One order's n-grams, and what Kneser-Ney needs to know of them."""

    table: NgramTable
    counts: Rows
    left_counts: Rows | None  # their distinct left neighbours, below the highest order
    # If n-grams that occur once were left out: how many tokens follow each history, with those.
    history_totals: Rows | None = None


class TopicCounts(NamedTuple):
    """C_z = total · share_z / `POSTERIOR_SCALE`, for some n-grams of one order."""

    numbers: Rows  # for every n-gram, one more than its row of the others, or 0
    shares: Rows
    totals: Rows


@dataclass(frozen=True)
class Index:
    """Arrays are opened when asked for: a resumed run may have freed those it is done with."""

    root: Root
    order: int
    given: tuple[NgramTable, ...] = ()  # tables that it does not hold itself, from order 1 up
    corpus: Root | None = None  # where the corpus is, if not under `root`

    @property
    def tokens(self) -> ChunkedArray:
        return Corpus.tokens.open(self.corpus or self.root)

    @property
    def documents(self) -> ChunkedArray:
        return Corpus.documents.open(self.corpus or self.root)

    @property
    def segments(self) -> DiskArray:
        return Corpus.segments.open(self.corpus or self.root)

    @classmethod
    def of_words(cls, folder: Path, order: int, vocabulary_size: int) -> "Index":
        """Tables that come from other models, and have no corpus."""
        return cls(Root(folder), order, (NgramTable(1, vocabulary_size),))

    def folder(self, order: int) -> Path:
        return self.root.path / Order.name.format(order=order)

    def rows_of_keys(self, order: int, lengths: Iterable[int]) -> list[DiskArray]:
        """For each of the arrays of keys that a table was sorted from."""
        rows = self.array(order, KeyRows.rows)
        return [rows.view(*span) for span in pairwise(accumulate(lengths, initial=0))]

    def delete_rows_of_keys(self) -> None:
        for order in range(2, self.order + 1):
            self.array(order, KeyRows.rows).delete()

    def array(self, order: int, field: Npy) -> DiskArray:
        return field.at(order).open(self.root)

    def column(self, order: int, file: str) -> DiskArray:
        """An array of that order which is no part of the format."""
        return DiskArray.open(self.folder(order) / file)

    def counts(self, order: int) -> DiskArray:
        if order == 1:
            return Corpus.counts.open(self.corpus or self.root)
        return self.array(order, Order.counts)

    def left_counts(self, order: int) -> DiskArray | None:
        return self.array(order + 1, Order.left_counts) if order < self.order else None

    def all_counts(self) -> list[Counts]:
        orders = range(1, self.order + 1)
        return [Counts(self.table(n), self.counts(n), self.left_counts(n)) for n in orders]

    def table(self, order: int) -> NgramTable:
        if order <= len(self.given):
            return self.given[order - 1]
        if order == 1:
            return NgramTable(1, len(self.counts(1)))
        fields = Order.words, Order.offsets, Order.suffixes
        words, offsets, suffixes = (self.array(order, field) for field in fields)
        return NgramTable(order, len(words), words, offsets, 0, suffixes)

    @property
    def tables(self) -> list[NgramTable]:
        return [self.table(order) for order in range(1, self.order + 1)]

    @property
    def sizes(self) -> list[int]:
        return [table.size for table in self.tables]

    def events(self, bases: list[int]) -> Rows:
        """For each token, the longest n-gram that ends there, as its order's base plus its row.

        That n-gram has the highest order, or else it starts with `<s>`.
        """
        orders = [(self.array(n, KeyRows.rows), base) for n, base in enumerate(bases, 2)]
        return Generated(len(self.tokens), _events, orders)


def _events(orders: list[tuple[Rows, int]], start: int, stop: int) -> Array:
    events = np.full(stop - start, -1, np.int64)
    for token_rows, base in orders:
        rows = token_rows.read(start, stop)
        np.add(rows, np.int64(base), out=events, where=rows >= 0)
    return events
