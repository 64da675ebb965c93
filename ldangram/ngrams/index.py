"""The index: a corpus and its n-gram tables. data_specs/index.md describes the files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.chunked import ChunkedArray
from .tables import Table


@dataclass(frozen=True)
class Index:
    """Arrays are opened when asked for: a resumed run may have freed those it is done with."""

    folder: Path
    order: int

    @property
    def table_stages(self) -> list[str]:
        """They can be freed if the index was built only on the way to a model."""
        return [f"order-{order}" for order in range(2, self.order + 1)]

    @property
    def tokens(self) -> ChunkedArray:
        return ChunkedArray.open(self.folder / "corpus" / "tokens.zarr")

    @property
    def documents(self) -> ChunkedArray:
        return ChunkedArray.open(self.folder / "corpus" / "documents.zarr")

    @property
    def segments(self) -> DiskArray:
        return DiskArray.open(self.folder / "corpus" / "segments.npy")

    def array(self, order: int, name: str) -> DiskArray:
        return DiskArray.open(self.folder / f"order-{order}" / f"{name}.npy")

    def counts(self, order: int) -> DiskArray:
        if order == 1:
            return DiskArray.open(self.folder / "corpus" / "counts.npy")
        return self.array(order, "counts")

    def table(self, order: int) -> Table:
        size = len(self.counts(order))
        if order == 1:
            return Table(1, size)
        return Table(order, size, self.array(order, "words"), self.array(order, "offsets"))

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
        return cls(tuple(index.array(order, "token_rows") for order in orders), tuple(bases))

    def __len__(self) -> int:
        return len(self.token_rows[0])

    def read(self, start: int, stop: int) -> Array:
        events = np.empty(stop - start, np.int64)
        for token_rows, base in zip(self.token_rows, self.bases, strict=True):
            rows = token_rows.read(start, stop)
            np.add(rows, np.int64(base), out=events, where=rows >= 0)
        return events
