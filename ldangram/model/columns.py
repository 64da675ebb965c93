"""One number for each n-gram, out of a model's tables that have one for each topic."""

from dataclasses import dataclass

import numpy as np

from ..engine.engine import Engine
from ..engine.exchange import copy_rows
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.chunked import ChunkedArray


@dataclass(frozen=True)
class _Weighted:
    table: DiskArray | ChunkedArray
    weights: Array

    def __len__(self) -> int:
        return len(self.table)

    def read(self, start: int, stop: int) -> Array:
        return np.einsum("nz,z->n", self.table.read(start, stop), self.weights)


def only(topic: int, topics: int) -> Array:
    return (np.arange(topics) == topic).astype(np.float64)


def weigh(
    engine: Engine, table: DiskArray | ChunkedArray, weights: Array, out: DiskArray
) -> DiskArray:
    """`out[:] = table @ weights`."""
    copy_rows(engine, "weighing topics", _Weighted(table, weights), out, table.row_bytes)
    return out
