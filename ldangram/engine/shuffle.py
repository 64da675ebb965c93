"""Random access to a table larger than memory, by reading and writing in order.

A long array of keys (rows of the table, usually) is cut into **shards**. A shard's **plan** is
the sorted list of its distinct keys, and each key's place in that list. A shard's **slice** has
one row for each key in that list. A task that holds a **range** of the table finds the keys that
concern it in one contiguous **piece** of each list. So it can scatter its rows to the shards'
slices, or reduce the slices into its rows, with one read or write for each shard.
Either way the bytes moved are linear in the number of keys.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..jit import Array
from ..numeric import GROUP_BYTES, group
from ..store import ChunkedArray, DiskArray, integer_type
from ..store.rows import Generated, Joined, Rows, Sink, Span, cut
from .engine import Engine

_MAX_ROUNDS = 8

# (totals, rows, values): `add_rows` or `max_rows`. Combining with 0 must change nothing.
Combine = Callable[[Array, Array, Array], None]


class Plan(NamedTuple):
    span: Span  # the shard's place in the array of keys
    distinct: DiskArray  # its distinct keys, ascending
    local: DiskArray  # each key's place in `distinct`


class Shard(NamedTuple):
    plan: Plan
    slice: Span  # its rows in any array made by `Shuffle.slices`

    @property
    def size(self) -> int:
        return self.plan.span.size


class ShardRange(NamedTuple):
    """A piece: those of one shard's distinct keys that lie in one range of the table."""

    shard: int
    first: int  # the first key's place in the shard's list
    slice: Span
    stored_keys: DiskArray

    @property
    def keys(self) -> Array:
        """The keys as int64, read from disk on every use so that a piece holds no memory."""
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
class Shuffle:
    """Every shard's plan, and where its slice lies."""

    shards: tuple[Shard, ...]

    @classmethod
    def of(cls, plans: Sequence[Plan]) -> "Shuffle":
        offsets = accumulate((len(plan.distinct) for plan in plans), initial=0)
        return cls(tuple(map(Shard, plans, starmap(Span, pairwise(offsets)))))

    @classmethod
    def plan(
        cls, engine: Engine, label: str, keys: Rows, spans: Sequence[Span], folder: Path
    ) -> "Shuffle":
        return cls.of(engine.map(label, partial(_plan_shard, keys, folder), spans))

    def slices(self, folder: Path, dtype: DTypeLike, *row_shape: int) -> DiskArray:
        """A new array with one row for each distinct key of each shard."""
        rows = self.shards[-1].slice.stop if self.shards else 0
        return DiskArray.temporary(folder, dtype, rows, *row_shape)

    def pieces(self, low: int, high: int) -> Iterator[ShardRange]:
        """Each shard's keys from `low` up to `high`, where it has any."""
        for number, (plan, (start, _)) in enumerate(self.shards):
            first, last = plan.distinct.search(low), plan.distinct.search(high)
            if first < last:
                keys = plan.distinct.view(first, last)
                yield ShardRange(number, first, Span(start + first, start + last), keys)

    def scatter(self, first_row: int, values: Array, slices: DiskArray) -> None:
        """Give each shard the rows that it wants out of a range of the table."""
        for piece in self.pieces(first_row, first_row + len(values)):
            slices.write(piece.slice.start, values.take(piece.keys - first_row, axis=0))

    def _reduce(self, slices: DiskArray, combine: Combine, start: int, stop: int) -> Array:
        totals = np.zeros((stop - start, *slices.row_shape), slices.dtype)
        for piece in self.pieces(start, stop):
            combine(totals, piece.keys - start, slices.read(*piece.slice))
        return totals

    def reduced(self, slices: DiskArray, combine: Combine, length: int) -> Rows:
        """A table of `length` rows, each combined on demand from the shards' slices."""
        return Generated(length, self._reduce, slices, combine)

    def scatter_table(self, engine: Engine, label: str, table: DiskArray, into: Path) -> DiskArray:
        """Scatter a whole table, and return the slices, which are in the folder `into`."""
        slices = self.slices(into, table.dtype, *table.row_shape)
        spans = engine.spans(len(table), 2 * table.row_bytes + 24)
        engine.map(label, partial(_scatter_range, self, table, slices), spans)
        return slices


def _scatter_range(shuffle: Shuffle, table: DiskArray, slices: DiskArray, span: Span) -> None:
    shuffle.scatter(span.start, table.read(*span), slices)


def take(engine: Engine, label: str, table: DiskArray, rows: Rows, folder: Path) -> DiskArray:
    """`table[rows]`, as a temporary array in `folder`."""
    out = DiskArray.temporary(folder, table.dtype, len(rows), *table.row_shape)
    take_into(engine, label, table, rows, out)
    return out


def take_into(
    engine: Engine, label: str, table: DiskArray, rows: Rows, out: DiskArray, missing: float = 0
) -> None:
    """`out[:] = table[rows]`, however large the three are. The row -1 gives `missing`."""
    if engine.holds(len(table) * table.row_bytes * table.stride):
        step = engine.step_rows(2 * table.row_bytes + 24)
        task = partial(_take_directly, table, rows, missing, out, step)
        engine.map(label, task, engine.long_spans(len(rows)))
        return
    # A shuffle takes more disk than its result, so it goes in rounds. Each reads the table.
    row_bytes = max(GROUP_BYTES + 8, 2 * table.row_bytes + 16)
    round_rows = max(-(-len(rows) // _MAX_ROUNDS), len(table) // 2, engine.budget.rows(row_bytes))
    for part in cut(len(rows), round_rows):
        spans = part.cut(engine.task_rows(part.size, row_bytes))
        with engine.scratch() as folder:
            shuffle = Shuffle.plan(engine, label, rows, spans, folder)
            slices = shuffle.scatter_table(engine, label, table, folder)
            task = partial(take_from_slice, slices, out, missing=missing)
            engine.map(label, task, shuffle.shards)


def _pick(table: Array, rows: Array, missing: float) -> Array:
    if not len(table):
        return np.full((len(rows), *table.shape[1:]), missing, table.dtype)
    values = table.take(rows, axis=0)
    values[rows < 0] = missing
    return values


def _take_directly(
    table: DiskArray, rows: Rows, missing: float, out: DiskArray, step: int, span: Span
) -> None:
    whole = table.read()
    for part in span.cut(step):
        out.write(part.start, _pick(whole, rows.read(*part), missing))


def take_from_slice(
    slices: DiskArray, out: DiskArray, shard: Shard, missing: float = 0, shift: int = 0
) -> None:
    """Give every key of a shard its row of that shard's slice, plus `shift`."""
    values = _pick(slices.read(*shard.slice), shard.plan.local.read(), missing)
    values += shift
    out.write(shard.plan.span.start, values)


def _combine_shard(values: Rows, combine: Combine, slices: DiskArray, shard: Shard) -> None:
    totals = np.zeros((shard.slice.size, *slices.row_shape), slices.dtype)
    combine(totals, shard.plan.local.read(), values.read(*shard.plan.span))
    slices.write(shard.slice.start, totals)


@contextmanager
def scatter_reduce(
    engine: Engine, rows: Rows, spans: Sequence[Span], values: Rows, combine: Combine, length: int
) -> Iterator[Rows]:
    """The table that `combine(zeros, rows, values)` would give. `spans` cut `rows` into shards."""
    with engine.scratch() as folder:
        shuffle, no_rows = Shuffle.plan(engine, "reducing", rows, spans, folder), values.read(0, 0)
        slices = shuffle.slices(folder, no_rows.dtype, *no_rows.shape[1:])
        engine.map("reducing", partial(_combine_shard, values, combine, slices), shuffle.shards)
        yield shuffle.reduced(slices, combine, length)


def copy_rows(
    engine: Engine, label: str, source: Rows, target: DiskArray | ChunkedArray, extra_bytes: int = 0
) -> None:
    """`target[:] = source`. `extra_bytes` is any more memory that reading a row takes."""
    whole_chunks = target.chunk_rows if isinstance(target, ChunkedArray) else 1
    spans = engine.spans(len(source), 3 * target.row_bytes + extra_bytes + 16, whole_chunks)
    engine.map(label, partial(copy_span, source, target.write), spans)


def stream_rows(
    engine: Engine, label: str, source: Rows, target: DiskArray, extra_bytes: int = 0
) -> None:
    """As `copy_rows`, but quicker, for a source that costs no more to read in small pieces."""
    row_bytes = 2 * target.row_bytes + extra_bytes + 8
    engine.stream(label, partial(copy_span, source, target.write), len(source), row_bytes)


def copy_span(source: Rows, sink: Sink, span: Span) -> None:
    sink(span.start, source.read(*span))


def concatenate(engine: Engine, label: str, parts: Sequence[Rows], path: Path) -> DiskArray:
    """Write `parts` end to end, in the type of the last."""
    no_rows = parts[-1].read(0, 0)
    out = DiskArray.create(path, no_rows.dtype, sum(map(len, parts)), *no_rows.shape[1:])
    stream_rows(engine, label, Joined(parts), out)
    return out
