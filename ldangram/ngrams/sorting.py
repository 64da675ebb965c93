"""Make one order's table from keys, by an external sort."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Engine
from ..engine.shuffle import Shard
from ..jit import Array
from ..numeric import GROUP_BYTES, group
from ..store import ArrayWriter, DiskArray, files
from ..store.rows import cut
from ..store.schema import KeyRows, Order
from .index import Index
from .keys import KeyRuns, KeysWithValues, join_suffixes, write_runs
from .tables import NgramTable

_MERGE_BYTES_PER_ENTRY = GROUP_BYTES + 32
MAX_SAMPLES = 1 << 19


@dataclass(frozen=True)
class _Merge:
    runs: KeyRuns
    types: Mapping[str, np.dtype]  # of the columns, by their files' names
    places: DiskArray
    vocabulary_size: int
    most_entries: int


class _Merged(NamedTuple):
    low: int  # the least key that it may hold
    rows: int
    first_history: int


def _folder(scratch: Path, low: int) -> Path:
    return scratch / f"range-{low}"


def _merge_range(job: _Merge, bounds: tuple[int, int]) -> list[_Merged]:
    """Merge the runs' keys within `bounds`, and tell each entry its place in the result.

    The bounds come from samples. Where they prove too far apart, it makes several ranges.
    """
    pieces = list(job.runs.shuffle.pieces(*bounds))
    if sum(piece.slice.size for piece in pieces) > max(job.most_entries, len(pieces)):
        longest = max((piece.stored_keys for piece in pieces), key=len)
        middle = longest[len(longest) // 2]
        del pieces
        return _merge_range(job, (bounds[0], middle)) + _merge_range(job, (middle, bounds[1]))
    distinct, local = group(np.concatenate([np.empty(0, np.int64), *(p.keys for p in pieces)]))
    totals, done = [np.zeros(len(distinct), dtype) for dtype in job.types.values()], 0
    for shard, first, part, _ in pieces:
        rows, done = local[done : done + part.size], done + part.size
        job.runs.add(shard, first, rows, totals)
        job.places.write(part.start, rows)

    folder = _folder(job.places.path.parent, bounds[0])
    folder.mkdir(exist_ok=True)
    size = job.vocabulary_size
    first_history, last_history = (-(-bound // size) for bound in bounds)
    offsets = ArrayWriter(Order.offsets.inside(folder), np.int32)
    for start, stop in cut(last_history - first_history, 1 << 18):
        offsets.append(np.searchsorted(distinct, (np.arange(start, stop) + first_history) * size))
    offsets.finish()
    DiskArray.save(Order.words.inside(folder), (distinct % size).astype(np.int32))
    for name, values in zip(job.types, totals, strict=True):
        DiskArray.save(folder / name, values)
    return [_Merged(bounds[0], len(distinct), first_history)]


def _link_shard(
    places: DiskArray, lows: Array, first_rows: Array, key_rows: DiskArray, shard: Shard
) -> None:
    """`lows` and `first_rows` have a value for each range."""
    entries = np.diff(shard.plan.distinct.read().searchsorted(lows), append=shard.slice.size)
    rows = np.repeat(first_rows.astype(key_rows.dtype), entries) + places.read(*shard.slice)
    rows = np.append(rows, rows.dtype.type(-1))
    key_rows.write(shard.plan.span.start, rows.take(shard.plan.local.read()))


def _place_range(
    scratch: Path, columns: list[DiskArray], offsets: DiskArray, placed: tuple[int, _Merged]
) -> None:
    (first_row, merged), folder = placed, _folder(scratch, placed[1].low)
    for column in columns:
        column.write(first_row, DiskArray.open(folder / column.path.name).read())
    for start, block in Order.offsets.written(folder).blocks(1 << 18):
        offsets.write(merged.first_history + start, block + np.int64(first_row))


def sample_step(keys: int, shards: int, range_entries: int) -> int:
    """Each run adds up to a step that the samples miss, so steps are small while they can be."""
    return max(1, range_entries // (8 * shards), -(-keys // MAX_SAMPLES))


def sort_keys(
    engine: Engine, keys: KeysWithValues, lower: NgramTable, vocabulary_size: int, folder: Path
) -> NgramTable:
    """Write the table above `lower`, the sums of `keys.columns`, and each key's row in it."""
    label, shards = f"order {lower.order + 1}", max(len(keys.spans), 1)
    count = keys.spans[-1].stop if keys.spans else 0
    range_entries = engine.task_rows(count, _MERGE_BYTES_PER_ENTRY)
    step = sample_step(count, shards, range_entries)
    samples_per_range = max(1, range_entries * 7 // (8 * step))

    with engine.scratch() as scratch:
        with engine.scratch() as unmerged:
            runs, samples = write_runs(engine, f"{label}: sorting", keys, unmerged, step)
            edges = samples[samples_per_range::samples_per_range].tolist()
            bounds = sorted({0, *edges, lower.size * vocabulary_size})
            places = runs.shuffle.slices(scratch, np.int32)
            most = engine.budget.rows(_MERGE_BYTES_PER_ENTRY)
            types = {path.name: column.read(0, 0).dtype for path, column in keys.columns.items()}
            merge = partial(_merge_range, _Merge(runs, types, places, vocabulary_size, most))
            ranges = list(chain(*engine.map(f"{label}: merging", merge, list(pairwise(bounds)))))
            for column in chain(*runs.columns):
                column.delete()

            *first_rows, rows = accumulate((merged.rows for merged in ranges), initial=0)
            key_rows = KeyRows.rows.create(folder, count, largest=rows)
            lows = np.array([merged.low for merged in ranges], np.int64)
            link = partial(_link_shard, places, lows, np.array(first_rows, np.int64), key_rows)
            engine.map(f"{label}: linking", link, runs.shuffle.shards)
            places.delete()

        words = Order.words.create(folder, rows)
        table = [words, *keys.create_sums(rows)]
        offsets = Order.offsets.create(folder, lower.size + 1, largest=rows)
        offsets.write(lower.size, np.array([rows]))
        placed = list(zip(first_rows, ranges, strict=True))
        engine.map(f"{label}: writing", partial(_place_range, scratch, table, offsets), placed)
    return NgramTable(lower.order + 1, rows, words, offsets)


def add_table(engine: Engine, index: Index, order: int, keys: KeysWithValues) -> bool:
    """Give `index` its table of that order, with suffixes. Returns whether all were found."""
    folder, lower, size = index.folder(order), index.table(order - 1), index.table(1).size
    files.remove(folder)
    folder.mkdir()
    return join_suffixes(engine, lower, sort_keys(engine, keys, lower, size, folder), size, folder)
