"""Reduce tables that have a column for each topic."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engine import Engine, copy_rows, scatter_reduce
from ..jit import Array
from ..lda import reduce_counts
from ..numeric import GROUP_BYTES, add_rows
from ..store import ChunkedArray, DiskArray
from ..store.rows import Computed, Rows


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


def _fixed_point(scale: float, counts: Array) -> Array:
    return (counts * np.float32(scale)).astype(np.int64)


def fold_counts(
    engine: Engine, upper: DiskArray, suffixes: Rows, own: Rows, lower: DiskArray, scale: float
) -> None:
    """`lower` becomes `own` plus the rows of `upper` whose suffix it is: Σ_v C(v h′ w)."""
    spans = engine.spans(len(upper), 6 * upper.row_bytes + GROUP_BYTES)
    values = Computed(partial(_fixed_point, scale), upper)
    with engine.scratch() as scratch:
        totals = scatter_reduce(
            engine, "summing counts", suffixes, spans, values, add_rows, len(lower), scratch
        )
        reduce_counts(engine, totals, scale, lower, own)
