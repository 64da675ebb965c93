"""Keys of n-grams, history's row · V + word, with any values that go along with them.

`sorting` makes a table of such keys, and `locate` finds them in a table that exists. Both start
from **runs**: each shard's distinct keys, with its values summed for each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Engine
from ..engine.shuffle import Plan, Shuffle, save_plan, take_from_slice
from ..jit import Array, kernel
from ..numeric import GROUP_BYTES, group
from ..store import DiskArray, integer_type
from ..store.rows import Computed, Rows, Span, constant
from ..store.schema import Order
from .lookup import STEP, find_successors
from .tables import NgramTable, RowBlock

SHARD_BYTES_PER_KEY = GROUP_BYTES + 32


class KeysWithValues(NamedTuple):
    """Keys, and columns that have a value beside each. A negative key stands for no n-gram."""

    keys: Rows
    spans: Sequence[Span]  # the shards, which cover all of the keys in order
    columns: Mapping[Path, Rows]  # by the file that is to get their sums for each row of the table

    def create_sums(self, rows: int) -> list[DiskArray]:
        types = {path: column.read(0, 0).dtype for path, column in self.columns.items()}
        return [DiskArray.create(path, dtype, rows) for path, dtype in types.items()]


@dataclass(frozen=True)
class TranslatedKeys:
    """A table's keys in another's terms. There, a history or a word that is missing is -1."""

    table: NgramTable
    histories: Rows
    words: Rows
    vocabulary_size: int

    def __len__(self) -> int:
        return self.table.size

    def read(self, start: int, stop: int) -> Array:
        block, keys = self.table.block(Span(start, stop)), self.words.read(start, stop).astype("i8")
        histories = self.histories.read(*block.histories).astype(np.int64)
        starts = (histories * self.vocabulary_size).take(self.table.owners(block))
        return np.add(keys, starts, out=keys, where=keys >= 0)

    def spans(self, engine: Engine, first: int = 0) -> list[Span]:
        """Shards whose histories fit a task too, numbered from `first`."""
        blocks = self.table.blocks(engine, SHARD_BYTES_PER_KEY)
        return [Span(first + block.rows.start, first + block.rows.stop) for block in blocks]

    def carrying(self, engine: Engine, columns: Mapping[Path, Rows]) -> KeysWithValues:
        return KeysWithValues(self, self.spans(engine), columns)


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


def _write_run(given: KeysWithValues, sample_step: int, folder: Path, span: Span) -> _Run:
    distinct, local = group(given.keys.read(*span))
    plan, columns = save_plan(folder, span, distinct, local), []
    for number, column in enumerate(given.columns.values()):
        values = column.read(*span)
        sums = np.zeros(len(distinct), values.dtype)
        add_at(sums, local, values)
        columns.append(DiskArray.save(folder / f"column-{number}-{span.start}.npy", sums))
    if not sample_step:
        return _Run(plan, columns, distinct[:0].copy())
    # Shards are much alike, so each starts its samples somewhere else.
    return _Run(plan, columns, distinct[hash((span.start,)) % sample_step :: sample_step].copy())


class KeyRuns(NamedTuple):
    shuffle: Shuffle
    columns: list[list[DiskArray]]  # for each shard

    def add(self, shard: int, first: int, places: Array, totals: Sequence[Array]) -> None:
        """Add to `totals`, at `places`, the values of a shard's keys from its `first` on."""
        for column, sums in zip(self.columns[shard], totals, strict=True):
            add_at(sums, places, column.read(first, first + len(places)))


def write_runs(
    engine: Engine, label: str, keys: KeysWithValues, folder: Path, sample_step: int = 0
) -> tuple[KeyRuns, Array]:
    """The runs, and in order, one of every `sample_step` keys of each."""
    runs = engine.map(label, partial(_write_run, keys, sample_step, folder), keys.spans)
    samples = np.sort(np.concatenate([np.empty(0, np.int64), *(run.samples for run in runs)]))
    return KeyRuns(Shuffle.of([run.plan for run in runs]), [run.columns for run in runs]), samples


@dataclass(frozen=True)
class _Join:
    runs: KeyRuns
    table: NgramTable
    vocabulary_size: int
    answers: DiskArray  # 1 + the row, so that a key which no block reaches is missing
    totals: Sequence[DiskArray]


@kernel
def _locate(keys: Array, wanted: Array, places: Array) -> None:
    """Set `places` beside ascending `wanted`, or to -1, by galloping on from the last find."""
    low = 0
    for i in range(len(wanted)):
        step = 1
        while low + step < len(keys) and keys[low + step] <= wanted[i]:
            low += step
            step *= 2
        while step > 1:
            step //= 2
            if low + step < len(keys) and keys[low + step] <= wanted[i]:
                low += step
        places[i] = low if keys[low] == wanted[i] else -1


def _answer_block(join: _Join, block: RowBlock) -> int:
    """Returns how many of the runs' keys it found."""
    keys, found = join.table.keys(block, join.vocabulary_size), 0
    totals = [np.zeros(block.size, column.dtype) for column in join.totals]
    for piece in join.runs.shuffle.pieces(int(keys[0]), int(keys[-1]) + 1):
        places = np.empty(piece.slice.size, np.int32)
        _locate(keys, piece.keys, places)
        join.runs.add(piece.shard, piece.first, places, totals)
        is_found = places >= 0
        join.answers.write(piece.slice.start, (places + np.int64(block.rows.start + 1)) * is_found)
        found += int(np.count_nonzero(is_found))
    for column, values in zip(join.totals, totals, strict=True):
        column.write(block.rows.start, values)
    return found


def locate(
    engine: Engine, keys: KeysWithValues, table: NgramTable, vocabulary_size: int, rows: DiskArray
) -> bool:
    """Write each key's row, or -1, and each row's sums of the columns. Tell if all were found."""
    label = f"order {table.order}: finding"
    with engine.scratch() as scratch:
        runs, _ = write_runs(engine, label, keys, scratch)
        answers = runs.shuffle.slices(scratch, rows.dtype)
        join = _Join(runs, table, vocabulary_size, answers, keys.create_sums(table.size))
        found = sum(engine.map(label, partial(_answer_block, join), table.blocks(engine, 64)))
        engine.map(label, partial(take_from_slice, answers, rows, shift=-1), runs.shuffle.shards)
    return found == len(answers)


def rows_in(engine: Engine, keys: TranslatedKeys, table: NgramTable, folder: Path) -> DiskArray:
    """`locate` one table's n-grams in another."""
    rows = DiskArray.temporary(folder, integer_type(table.size), len(keys))
    locate(engine, keys.carrying(engine, {}), table, keys.vocabulary_size, rows)
    return rows


def join_suffixes(
    engine: Engine, lower: NgramTable, table: NgramTable, vocabulary_size: int, folder: Path
) -> bool:
    """Write `table`'s suffixes and `lower`'s left counts. Returns whether all were found."""
    keys = TranslatedKeys(table, lower.suffixes, table.all_words, vocabulary_size)
    one = np.ones((), Order.left_counts.dtype)
    ones = {Order.left_counts.inside(folder): constant(one, table.size)}
    suffixes = Order.suffixes.create(folder, table.size, largest=lower.size)
    return locate(engine, keys.carrying(engine, ones), lower, vocabulary_size, suffixes)


def _if_wanted(rows: Array, is_wanted: Array) -> Array:
    return np.where(is_wanted, rows, -1)


def _search_directly(
    table: NgramTable, histories: Rows, lower: NgramTable, out: DiskArray, step: int, span: Span
) -> None:
    """For the successors of a span of the table's histories, which `lower` knows as `histories`."""
    assert lower.offsets is not None
    words, bounds = lower.words(Span(0, lower.size)), lower.bounds(Span(0, len(lower.offsets) - 1))
    spare = np.empty((5, STEP), np.int64)
    for block in chain.from_iterable(part.blocks for part in table.cut(span, step)):
        known = histories.read(*block.histories).astype(np.int64).take(table.owners(block))
        rows = np.empty(block.size, np.int64)
        find_successors(words, bounds, known, table.words(block.rows), rows, spare)
        out.write(block.rows.start, rows)


def with_suffixes(
    engine: Engine, tables: Sequence[NgramTable], folder: Path, wanted: Rows | None = None
) -> list[NgramTable]:
    """The tables, with any suffixes that they lack found and put in `folder`.

    `wanted` flags the highest order's histories whose successors matter. Others' may get -1.
    """
    done = list(tables[:2])
    for table in tables[2:]:
        (*_, lowest, lower), suffixes = done, table.found_suffixes
        histories = lower.suffixes
        if wanted is not None and table is tables[-1]:
            histories = Computed(_if_wanted, histories, wanted)
        if suffixes is None and engine.holds(12 * (lower.size + lowest.size)):
            suffixes = out = DiskArray.temporary(folder, integer_type(lower.size), table.size)
            task = partial(_search_directly, table, histories, lower, out, engine.step_rows(48))
            engine.map(f"order {table.order}: suffixes", task, table.long_spans(engine))
        elif suffixes is None:
            keys = TranslatedKeys(table, histories, table.all_words, tables[0].size)
            suffixes = rows_in(engine, keys, lower, folder)
        done.append(replace(table, found_suffixes=suffixes))
    return done
