"""One number for each n-gram, out of a model's tables that have one for each topic."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.exchange import copy_rows, take
from ..ngrams.layout import LEAN_SCALE
from ..numeric.jit import Array
from ..scoring.stored import StoredModel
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


def weighted_leans(engine: Engine, model: StoredModel, weights: Array, path: Path) -> DiskArray:
    """Σ_z weights_z · π(z | h w) for every n-gram."""
    leans = model.array("topics/leans")
    out = DiskArray.create(path, np.float64, model.layout.rows)
    with engine.scratch() as scratch:
        sums = DiskArray.create(scratch / "sums.npy", np.float64, len(leans))
        weigh(engine, leans, weights / LEAN_SCALE, sums)
        take(engine, "weighing topics", sums, model.array("rows/lean_rows"), out)
    return out
