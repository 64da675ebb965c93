"""The index: a corpus and its n-gram tables. data_specs/index.md describes the files."""

from dataclasses import dataclass

import numpy as np

from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.chunked import ChunkedArray
from ..store.fields import Npy, Root
from ..store.schema import Corpus, Order
from .tables import Table


@dataclass(frozen=True)
class Index:
    """Arrays are opened when asked for: a resumed run may have freed those it is done with."""

    root: Root
    order: int

    @property
    def table_stages(self) -> list[str]:
        """They can be freed if the index was built only on the way to a model."""
        return [Order.name.format(order=order) for order in range(2, self.order + 1)]

    @property
    def tokens(self) -> ChunkedArray:
        return Corpus.tokens.open(self.root)

    @property
    def documents(self) -> ChunkedArray:
        return Corpus.documents.open(self.root)

    @property
    def segments(self) -> DiskArray:
        return Corpus.segments.open(self.root)

    def array(self, order: int, field: Npy) -> DiskArray:
        return field.at(order).open(self.root)

    def counts(self, order: int) -> DiskArray:
        if order == 1:
            return Corpus.counts.open(self.root)
        return self.array(order, Order.counts)

    def table(self, order: int) -> Table:
        size = len(self.counts(order))
        if order == 1:
            return Table(1, size)
        return Table(order, size, self.array(order, Order.words), self.array(order, Order.offsets))

    @property
    def tables(self) -> list[Table]:
        return [self.table(order) for order in range(1, self.order + 1)]


@dataclass(frozen=True)
class Events:
    """For each token, the longest n-gram that ends there, as its order's base plus its row.

    That n-gram has the highest order, or else it starts with `<s>`.
    """

    token_rows: tuple[DiskArray, ...]  # from order 2 up
    bases: tuple[int, ...]

    @classmethod
    def of(cls, index: Index, bases: list[int]) -> "Events":
        orders = range(2, len(bases) + 2)
        return cls(tuple(index.array(order, Order.token_rows) for order in orders), tuple(bases))

    def __len__(self) -> int:
        return len(self.token_rows[0])

    def read(self, start: int, stop: int) -> Array:
        events = np.empty(stop - start, np.int64)
        for token_rows, base in zip(self.token_rows, self.bases, strict=True):
            rows = token_rows.read(start, stop)
            np.add(rows, np.int64(base), out=events, where=rows >= 0)
        return events
