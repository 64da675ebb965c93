"""Add n-grams' expected counts to those of their suffixes: C(h′ w) = Σ_v C(v h′ w)."""

from functools import partial

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.exchange import Exchange, Shard
from ..engine.rows import Rows
from ..numeric.grouping import GROUP_BYTES, add_rows
from ..store.arrays import DiskArray


def _sum_shard(upper: DiskArray, scale: float, slices: DiskArray, shard: Shard) -> None:
    sums = np.zeros((shard.slice.size, *upper.row_shape), np.int64)
    fixed_point = (upper.read(*shard.plan.span) * np.float32(scale)).astype(np.int64)
    add_rows(sums, shard.plan.local.read(), fixed_point)
    slices.write(shard.slice.start, sums)


def _total_range(
    own: Rows, exchange: Exchange, slices: DiskArray, scale: float, lower: DiskArray, span: Span
) -> None:
    sums = np.zeros((span.size, *lower.row_shape), np.int64)
    exchange.collect(span.start, sums, slices)
    totals = np.multiply(sums, np.float32(1 / scale), dtype=np.float32)
    del sums
    lower.write(span.start, totals + own.read(*span))


def fold_counts(
    engine: Engine, upper: DiskArray, suffixes: Rows, own: Rows, lower: DiskArray, scale: float
) -> None:
    """`lower` becomes `own` plus the rows of `upper` whose suffix it is."""
    label, row_bytes = "summing counts", 6 * upper.row_bytes + GROUP_BYTES
    with engine.scratch() as scratch:
        spans = engine.spans(len(upper), row_bytes)
        exchange = Exchange.plan(engine, label, suffixes, spans, scratch)
        slices = exchange.slices(scratch / "sums.npy", np.int64, *upper.row_shape)
        engine.map(label, partial(_sum_shard, upper, scale, slices), exchange.shards)
        task = partial(_total_range, own, exchange, slices, scale, lower)
        engine.map(label, task, engine.spans(len(lower), row_bytes))
