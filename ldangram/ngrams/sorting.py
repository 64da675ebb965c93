"""Make one order's table from keys, by an external sort."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..engine.engine import Engine, cut
from ..engine.exchange import Shard
from ..numeric.grouping import GROUP_BYTES, group
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from ..store.schema import Order
from .keys import Keys, Runs, write_runs
from .tables import Table

_MERGE_BYTES_PER_ENTRY = GROUP_BYTES + 32


@dataclass(frozen=True)
class _Merge:
    runs: Runs
    columns: Mapping[Path, DTypeLike]
    places: DiskArray
    vocabulary_size: int


class _Merged(NamedTuple):
    folder: Path
    rows: int
    first_history: int
    entries: Array  # how many of each run's entries fell in this range


def _merge_range(job: _Merge, bounds: tuple[int, int]) -> _Merged:
    """Merge the runs' keys within `bounds`, and tell each entry its place in the result."""
    pieces = list(job.runs.exchange.pieces(*bounds))
    keys = np.concatenate([np.empty(0, np.int64), *(piece.keys for piece in pieces)])
    located = [(piece.shard, piece.first, piece.slice) for piece in pieces]
    del pieces
    distinct, local = group(keys)
    del keys
    totals = [np.zeros(len(distinct), dtype) for dtype in job.columns.values()]
    entries = np.zeros(len(job.runs.exchange.shards), np.int64)
    done = 0
    for shard, first, part in located:
        rows = local[done : done + part.size]
        job.runs.add(shard, first, rows, totals)
        job.places.write(part.start, rows)
        entries[shard] = part.size
        done += part.size

    folder = job.places.path.with_name(f"range-{bounds[0]}")
    folder.mkdir(exist_ok=True)
    size = job.vocabulary_size
    first_history, last_history = (-(-bound // size) for bound in bounds)
    offsets = ArrayWriter(Order.offsets.inside(folder), np.int32)
    for start, stop in cut(last_history - first_history, 1 << 18):
        offsets.append(np.searchsorted(distinct, (np.arange(start, stop) + first_history) * size))
    offsets.finish()
    DiskArray.save(Order.words.inside(folder), (distinct % size).astype(np.int32))
    for path, values in zip(job.columns, totals, strict=True):
        DiskArray.save(folder / path.name, values)
    return _Merged(folder, len(distinct), first_history, entries)


def _place_range(columns: list[DiskArray], offsets: DiskArray, placed: tuple[int, _Merged]) -> None:
    first_row, merged = placed
    for column in columns:
        column.write(first_row, DiskArray.open(merged.folder / column.path.name).read())
    for start, block in Order.offsets.written(merged.folder).blocks(1 << 18):
        offsets.write(merged.first_history + start, block + np.int64(first_row))


def _resolve_shard(
    places: DiskArray, first_rows: Array, key_rows: DiskArray, work: tuple[Shard, Array]
) -> None:
    shard, entries = work
    rows = np.repeat(first_rows.astype(key_rows.dtype), entries) + places.read(*shard.slice)
    rows = np.append(rows, rows.dtype.type(-1))
    key_rows.write(shard.plan.span.start, rows.take(shard.plan.local.read()))


def sort_keys(
    engine: Engine,
    keys: Keys,
    lower: Table,
    vocabulary_size: int,
    columns: Mapping[Path, DTypeLike],
    folder: Path,
) -> Table:
    """Write the table above `lower`, the sums of its `columns`, and each key's row in it."""
    label, shards = f"order {lower.order + 1}", max(len(keys.spans), 1)
    count = keys.spans[-1].stop if keys.spans else 0
    # Each run adds at most one step that the samples do not account for.
    range_entries = engine.task_rows(count, _MERGE_BYTES_PER_ENTRY)
    step, samples_to_a_range = max(1, range_entries // (8 * shards)), 7 * shards

    with engine.scratch() as scratch:
        runs, samples = write_runs(engine, f"{label}: sorting", keys, scratch, step)
        edges = samples[samples_to_a_range::samples_to_a_range].tolist()
        bounds = sorted({0, *edges, lower.size * vocabulary_size})
        places = runs.exchange.slices(scratch / "places.npy", np.int32)
        merge = partial(_merge_range, _Merge(runs, columns, places, vocabulary_size))
        ranges = engine.map(f"{label}: merging", merge, list(pairwise(bounds)))
        runs.delete()

        *first_rows, rows = accumulate((merged.rows for merged in ranges), initial=0)
        words = Order.words.create(folder, rows)
        table = [words, *(DiskArray.create(path, dtype, rows) for path, dtype in columns.items())]
        offsets = Order.offsets.create(folder, lower.size + 1, largest=rows)
        offsets.write(lower.size, np.array([rows]))
        placed = list(zip(first_rows, ranges, strict=True))
        engine.map(f"{label}: writing", partial(_place_range, table, offsets), placed)

        key_rows = Order.token_rows.create(folder, count, largest=rows)
        resolve = partial(_resolve_shard, places, np.array(first_rows, np.int64), key_rows)
        entries = np.array([merged.entries for merged in ranges], np.int64).T
        engine.map(
            f"{label}: linking", resolve, list(zip(runs.exchange.shards, entries, strict=False))
        )
    return Table(lower.order + 1, rows, words, offsets)
