"""Keys of n-grams, history's row · V + word, with any values that go along with them.

`sorting` makes a table of such keys, and `locating` finds them in a table that exists. Both start
from **runs**: each shard's distinct keys, with its values summed for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.exchange import Exchange, Plan, save_plan
from ..engine.rows import Rows
from ..numeric.grouping import GROUP_BYTES, group
from ..numeric.jit import Array, kernel
from ..store.arrays import DiskArray
from .tables import Table

SHARD_BYTES_PER_KEY = GROUP_BYTES + 32


class Keys(Protocol):
    """A negative key stands for no n-gram."""

    @property
    def spans(self) -> Sequence[Span]:
        """The shards, which cover all of the keys in order."""

    def read(self, start: int, stop: int) -> Array: ...

    def tally(self, span: Span, local: Array, distinct: int) -> list[Array]:
        """Each column's sums for the distinct keys of a shard, given each key's place in them."""


@dataclass(frozen=True)
class Carrying:
    """Keys, and columns that have a value beside each."""

    keys: Rows
    spans: Sequence[Span]
    columns: Sequence[Rows] = ()

    def read(self, start: int, stop: int) -> Array:
        return self.keys.read(start, stop)

    def tally(self, span: Span, local: Array, distinct: int) -> list[Array]:
        sums = []
        for column in self.columns:
            values = column.read(*span)
            sums.append(np.zeros(distinct, values.dtype))
            add_at(sums[-1], local, values)
        return sums


@dataclass(frozen=True)
class Renamed:
    """A table's keys in another's terms. There, a history or a word that is missing is -1."""

    table: Table
    histories: Rows | None  # None for the empty history
    words: Rows
    vocabulary_size: int

    def __len__(self) -> int:
        return self.table.size

    def read(self, start: int, stop: int) -> Array:
        keys = self.words.read(start, stop).astype(np.int64)
        if self.histories is not None:
            block = self.table.block(Span(start, stop))
            histories = self.histories.read(*block.histories).astype(np.int64)
            starts = (histories * self.vocabulary_size).take(self.table.owners(block))
            np.add(keys, starts, out=keys, where=keys >= 0)
        return keys

    def spans(self, engine: Engine, first: int = 0) -> list[Span]:
        """Shards whose histories fit a task too, numbered from `first`."""
        blocks = self.table.blocks(engine, SHARD_BYTES_PER_KEY)
        return [Span(first + block.rows.start, first + block.rows.stop) for block in blocks]


def add_at(totals: Array, places: Array, values: Array) -> None:
    """`totals[places] += values`, leaving out a place of -1. Bytes saturate."""
    _add_at(totals, places, values, 255.0 if totals.dtype == np.uint8 else np.inf)


@kernel
def _add_at(totals: Array, places: Array, values: Array, most: float) -> None:
    """`values` stands beside `places`."""
    for i in range(len(places)):
        if places[i] >= 0:
            totals[places[i]] = min(np.float64(totals[places[i]]) + values[i], most)


class _Run(NamedTuple):
    plan: Plan
    columns: list[DiskArray]
    samples: Array


def _write_run(keys: Keys, sample_step: int, folder: Path, span: Span) -> _Run:
    distinct, local = group(keys.read(*span))
    columns = [
        DiskArray.save(folder / f"column-{number}-{span.start}.npy", sums)
        for number, sums in enumerate(keys.tally(span, local, len(distinct)))
    ]
    # Shards are much alike, so each starts its samples somewhere else.
    samples = (
        distinct[hash((span.start,)) % sample_step :: sample_step] if sample_step else distinct[:0]
    )
    return _Run(save_plan(folder, span, distinct, local), columns, samples.copy())


class Runs(NamedTuple):
    exchange: Exchange
    columns: list[list[DiskArray]]  # for each shard

    def add(self, shard: int, first: int, places: Array, totals: Sequence[Array]) -> None:
        """Add to `totals`, at `places`, the values of a shard's keys from its `first` on."""
        for column, sums in zip(self.columns[shard], totals, strict=True):
            add_at(sums, places, column.read(first, first + len(places)))


def write_runs(
    engine: Engine, label: str, keys: Keys, folder: Path, sample_step: int = 0
) -> tuple[Runs, Array]:
    """The runs, and in order, one of every `sample_step` keys of each."""
    runs = engine.map(label, partial(_write_run, keys, sample_step, folder), keys.spans)
    samples = np.sort(np.concatenate([np.empty(0, np.int64), *(run.samples for run in runs)]))
    return Runs(Exchange.of([run.plan for run in runs]), [run.columns for run in runs]), samples
