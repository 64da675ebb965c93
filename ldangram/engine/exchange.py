"""Random access to a table larger than memory, by reading and writing in order.

A long array of keys (rows of the table, usually) is cut into **shards**. A shard's **plan** is
the sorted list of its distinct keys, and each key's place in that list. A task that holds a
**range** of the table then finds its business with any shard in one contiguous **piece** of
that list. It deals rows out to the shards' slices, or collects the shards' sums from them.
Either way the bytes moved are linear in the number of keys.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..numeric.grouping import GROUP_BYTES, add_rows, group
from ..numeric.jit import Array
from ..store.arrays import DiskArray, integer_type
from ..store.chunked import ChunkedArray
from .engine import Engine, Span, cut
from .rows import Joined, Rows

_MOST_ROUNDS = 8


class Plan(NamedTuple):
    span: Span  # the shard's place in the array of keys
    distinct: DiskArray
    local: DiskArray


class Shard(NamedTuple):
    plan: Plan
    slice: Span  # its rows in any array made by `Exchange.slices`

    @property
    def size(self) -> int:
        return self.plan.span.size


class Piece(NamedTuple):
    shard: int
    first: int  # the first key's place in the shard's list
    slice: Span
    stored_keys: DiskArray

    @property
    def keys(self) -> Array:
        """Read anew each time."""
        return self.stored_keys.read().astype(np.int64, copy=False)


def save_plan(folder: Path, span: Span, distinct: Array, local: Array) -> Plan:
    dtype = integer_type(int(distinct[-1]) if len(distinct) else 0)
    return Plan(
        span,
        DiskArray.save(folder / f"distinct-{span.start}.npy", distinct.astype(dtype, copy=False)),
        DiskArray.save(folder / f"local-{span.start}.npy", local),
    )


def _plan_shard(keys: Rows, folder: Path, span: Span) -> Plan:
    return save_plan(folder, span, *group(keys.read(*span)))


@dataclass(frozen=True)
class Exchange:
    shards: tuple[Shard, ...]

    @classmethod
    def of(cls, plans: Sequence[Plan]) -> "Exchange":
        ends = accumulate(len(plan.distinct) for plan in plans)
        return cls(
            tuple(
                Shard(plan, Span(end - len(plan.distinct), end))
                for plan, end in zip(plans, ends, strict=True)
            )
        )

    @classmethod
    def plan(
        cls, engine: Engine, label: str, keys: Rows, spans: Sequence[Span], folder: Path
    ) -> "Exchange":
        return cls.of(engine.map(label, partial(_plan_shard, keys, folder), spans))

    def slices(self, path: Path, dtype: DTypeLike, *row_shape: int) -> DiskArray:
        """A new array with one row for each distinct key of each shard."""
        rows = self.shards[-1].slice.stop if self.shards else 0
        return DiskArray.create(path, dtype, rows, *row_shape)

    def pieces(self, low: int, high: int) -> Iterator[Piece]:
        """Each shard's keys from `low` up to `high`, where it has any."""
        for number, (plan, (start, _)) in enumerate(self.shards):
            first, last = plan.distinct.search(low), plan.distinct.search(high)
            if first < last:
                keys = plan.distinct.view(first, last)
                yield Piece(number, first, Span(start + first, start + last), keys)

    def deal(self, first_row: int, values: Array, slices: DiskArray) -> None:
        """Give each shard the rows that it wants out of a range of the table."""
        for piece in self.pieces(first_row, first_row + len(values)):
            slices.write(piece.slice.start, values.take(piece.keys - first_row, axis=0))

    def collect(self, first_row: int, totals: Array, slices: DiskArray) -> None:
        """Add each shard's sums to a range of a two-dimensional table."""
        for piece in self.pieces(first_row, first_row + len(totals)):
            add_rows(totals, piece.keys - first_row, slices.read(*piece.slice))

    def deal_table(self, engine: Engine, label: str, table: DiskArray, path: Path) -> DiskArray:
        """Deal out a whole table, and return the slices."""
        slices = self.slices(path, table.dtype, *table.row_shape)
        spans = engine.spans(len(table), 2 * table.row_bytes + 24)
        engine.map(label, partial(_deal_range, self, table, slices), spans)
        return slices


def _deal_range(exchange: Exchange, table: DiskArray, slices: DiskArray, span: Span) -> None:
    exchange.deal(span.start, table.read(*span), slices)


def take(
    engine: Engine, label: str, table: DiskArray, rows: Rows, out: DiskArray, missing: float = 0
) -> DiskArray:
    """`out[:] = table[rows]`, however large the three are. The row -1 gives `missing`."""
    if len(table) <= engine.budget.rows(2 * table.row_bytes):
        spans = engine.spans(len(rows), 2 * (table.row_bytes + 24))
        engine.map(label, partial(_take_directly, table, rows, missing, out), spans)
        return out
    # An exchange takes more disk than its result, so it goes in rounds. Each reads the table.
    row_bytes = max(GROUP_BYTES + 8, 2 * table.row_bytes + 16)
    least = max(-(-len(rows) // _MOST_ROUNDS), len(table) // 2, engine.budget.rows(row_bytes))
    for part in cut(len(rows), least):
        spans = [
            Span(part.start + a, part.start + b) for a, b in engine.spans(part.size, row_bytes)
        ]
        with engine.scratch() as folder:
            exchange = Exchange.plan(engine, label, rows, spans, folder)
            slices = exchange.deal_table(engine, label, table, folder / "slices.npy")
            take_from_slices(engine, label, exchange, slices, out, missing)
    return out


def take_from_slices(
    engine: Engine,
    label: str,
    exchange: Exchange,
    slices: DiskArray,
    out: DiskArray,
    missing: float = 0,
    shift: int = 0,
) -> None:
    """Give every key of every shard its row of that shard's slice, plus `shift`."""
    engine.map(label, partial(_take_from_slice, slices, missing, shift, out), exchange.shards)


def _pick(table: Array, rows: Array, missing: float) -> Array:
    if not len(table):
        return np.full((len(rows), *table.shape[1:]), missing, table.dtype)
    values = table.take(rows, axis=0)
    values[rows < 0] = missing
    return values


def _take_directly(
    table: DiskArray, rows: Rows, missing: float, out: DiskArray, span: Span
) -> None:
    wanted = rows.read(*span)
    low, high = max(int(wanted.min()), 0), int(wanted.max()) + 1
    out.write(span.start, _pick(table.read(low, high), wanted - low, missing))


def _take_from_slice(
    slices: DiskArray, missing: float, shift: int, out: DiskArray, shard: Shard
) -> None:
    values = _pick(slices.read(*shard.slice), shard.plan.local.read(), missing)
    values += shift
    out.write(shard.plan.span.start, values)


def copy_rows(
    engine: Engine,
    label: str,
    source: Rows,
    target: DiskArray | ChunkedArray,
    source_row_bytes: int = 0,
) -> None:
    """`source_row_bytes` counts what `source` reads for a row, if that is more than it gives."""
    whole_chunks = target.chunk_rows if isinstance(target, ChunkedArray) else 1
    spans = engine.spans(len(source), 3 * target.row_bytes + source_row_bytes + 16, whole_chunks)
    engine.map(label, partial(_copy_span, source, target), spans)


def _copy_span(source: Rows, target: DiskArray | ChunkedArray, span: Span) -> None:
    target.write(span.start, source.read(*span))


def concatenate(engine: Engine, label: str, parts: Sequence[Rows], path: Path) -> DiskArray:
    """Write `parts` end to end, in the type of the last."""
    none = parts[-1].read(0, 0)
    out = DiskArray.create(path, none.dtype, sum(map(len, parts)), *none.shape[1:])
    copy_rows(engine, label, Joined(parts), out)
    return out
