"""Count the n-grams of one order by an external sort whose runs are the corpus's shards.

Every token knows the row of the n-gram one shorter that ends there, so an n-gram's key is
(that row for the token before) · V + word. `check_keys_fit` holds it to 64 bits.
"""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine, Span, cut
from ..engine.exchange import Exchange, Plan, Shard, save_plan
from ..errors import Unworkable
from ..numeric.grouping import GROUP_BYTES, group
from ..numeric.jit import Array, kernel
from ..store.arrays import ArrayWriter, DiskArray, integer_type
from ..store.chunked import ChunkedArray
from ..store.manifest import Summary
from ..store.schema import MOST_SEGMENTS, Order
from ..text.segments import segments_in, shard_spans
from ..text.symbols import BEGIN, END

KEY_LIMIT = 2**63
_SHARD_BYTES_PER_TOKEN = GROUP_BYTES + 12
_MERGE_BYTES_PER_ENTRY = GROUP_BYTES + 28
_COLUMNS = (Order.words, Order.counts, Order.segments)


@dataclass(frozen=True)
class Counting:
    tokens: ChunkedArray
    segments: DiskArray
    shorter_rows: DiskArray | None  # each token's row one order down; None when that is its word
    histories: int
    vocabulary_size: int


class _Run(NamedTuple):
    plan: Plan
    counts: DiskArray
    segments: DiskArray
    samples: Array


class _Merged(NamedTuple):
    folder: Path
    rows: int
    first_history: int
    entries: Array  # how many of each run's entries fell in this range


def _with_previous(source: ChunkedArray | DiskArray, span: Span) -> Array:
    if span.start:
        return source.read(span.start - 1, span.stop)
    return np.insert(source.read(*span), 0, END)


def _keys(job: Counting, span: Span) -> Array:
    words = _with_previous(job.tokens, span)
    keys = np.empty(span.size, np.int64)
    if job.shorter_rows is None:
        _form_keys(words, words, BEGIN, job.vocabulary_size, keys)
    else:
        _form_keys(words, _with_previous(job.shorter_rows, span), -1, job.vocabulary_size, keys)
    return keys


@kernel
def _form_keys(words: Array, rows: Array, opening: int, vocabulary_size: int, keys: Array) -> None:
    """`opening` is the history of a sentence's first word. No history gives a negative key.

    `keys` is (tokens). `words` and `rows` start one token earlier.
    """
    for t in range(len(keys)):
        history = opening if words[t] == END else rows[t]
        keys[t] = history * vocabulary_size + words[t + 1] if history >= 0 else -1


@kernel
def _count_occurrences(local: Array, segment_offsets: Array, tallies: Array) -> None:
    """Fill the columns of `tallies`: occurrences, segments, and 1 + the last segment seen.

    `local` is (tokens), `segment_offsets` (segments + 1) and `tallies` (n-grams, 3).
    """
    for segment in range(len(segment_offsets) - 1):
        for t in range(segment_offsets[segment], segment_offsets[segment + 1]):
            row = local[t]
            if row >= 0:
                tallies[row, 0] += 1
                tallies[row, 1] += tallies[row, 2] != segment + 1
                tallies[row, 2] = segment + 1


def _count_shard(job: Counting, sample_step: int, folder: Path, span: Span) -> _Run:
    distinct, local = group(_keys(job, span))
    tallies = np.zeros((len(distinct), 3), np.int32)
    _count_occurrences(local, segments_in(job.segments, span)[1], tallies)
    segments = np.minimum(tallies[:, 1], MOST_SEGMENTS).astype(np.uint8)
    return _Run(
        save_plan(folder, span, distinct, local),
        DiskArray.save(folder / f"counts-{span.start}.npy", tallies[:, 0]),
        DiskArray.save(folder / f"segments-{span.start}.npy", segments),
        distinct[::sample_step].copy(),
    )


def _merge_range(
    job: Counting,
    exchange: Exchange,
    columns: list[tuple[DiskArray, DiskArray]],
    places: DiskArray,
    bounds: tuple[int, int],
) -> _Merged:
    """Merge the runs' keys within `bounds`, and tell each entry its place in the result."""
    pieces = list(exchange.pieces(*bounds))
    keys = np.concatenate([np.empty(0, np.int64), *(piece.keys for piece in pieces)])
    located = [(piece.shard, piece.first, piece.slice) for piece in pieces]
    del pieces
    distinct, local = group(keys)
    del keys
    counts = np.zeros(len(distinct), integer_type(len(job.tokens)))
    segments = np.zeros(len(distinct), np.uint8)
    entries = np.zeros(len(exchange.shards), np.int64)
    done = 0
    for shard, first, part in located:
        rows = local[done : done + part.size]
        run_counts, run_segments = (
            array.read(first, first + part.size) for array in columns[shard]
        )
        _add_run(rows, run_counts, run_segments, counts, segments)
        places.write(part.start, rows)
        entries[shard] = part.size
        done += part.size

    folder = places.path.with_name(f"range-{bounds[0]}")
    folder.mkdir(exist_ok=True)
    size = job.vocabulary_size
    first_history, last_history = (-(-bound // size) for bound in bounds)
    offsets = ArrayWriter(Order.offsets.inside(folder), np.int32)
    for start, stop in cut(last_history - first_history, 1 << 18):
        offsets.append(np.searchsorted(distinct, (np.arange(start, stop) + first_history) * size))
    offsets.finish()
    merged: list[Array] = [(distinct % size).astype(np.int32), counts, segments]
    for field, values in zip(_COLUMNS, merged, strict=True):
        DiskArray.save(field.inside(folder), values)
    return _Merged(folder, len(distinct), first_history, entries)


@kernel
def _add_run(
    rows: Array, run_counts: Array, run_segments: Array, counts: Array, segments: Array
) -> None:
    """Add a run's two columns, (entries), to `counts` and `segments`, (n-grams), at `rows`."""
    for i in range(len(rows)):
        counts[rows[i]] += run_counts[i]
        segments[rows[i]] = min(
            np.int64(segments[rows[i]]) + np.int64(run_segments[i]), MOST_SEGMENTS
        )


def _place_range(columns: list[DiskArray], offsets: DiskArray, placed: tuple[int, _Merged]) -> None:
    first_row, merged = placed
    for field, column in zip(_COLUMNS, columns, strict=True):
        column.write(first_row, field.written(merged.folder).read())
    for start, block in Order.offsets.written(merged.folder).blocks(1 << 18):
        offsets.write(merged.first_history + start, block + np.int64(first_row))


def _resolve_shard(
    places: DiskArray, first_rows: Array, token_rows: DiskArray, work: tuple[Shard, Array]
) -> None:
    shard, entries = work
    rows = np.repeat(first_rows.astype(token_rows.dtype), entries) + places.read(*shard.slice)
    rows = np.append(rows, rows.dtype.type(-1))
    token_rows.write(shard.plan.span.start, rows.take(shard.plan.local.read()))


def check_keys_fit(tokens: int, vocabulary_size: int, order: int) -> None:
    """Refuse at once what the highest order might, after all the work on the others."""
    most_histories = min(max(tokens, vocabulary_size), vocabulary_size ** (order - 1))
    if most_histories * vocabulary_size >= KEY_LIMIT:
        raise Unworkable(
            f"{tokens:,} tokens are too many for a vocabulary of {vocabulary_size:,} words; "
            f"use --max-size {KEY_LIMIT // tokens - 4} or less"
        )


def count_ngrams(engine: Engine, job: Counting, label: str, folder: Path) -> Summary:
    """Write the table's words, counts, segments and offsets, and each token's row in it."""
    key_limit = job.histories * job.vocabulary_size
    tokens = len(job.tokens)
    spans = shard_spans(job.segments, engine.task_rows(tokens, _SHARD_BYTES_PER_TOKEN))
    # Each run adds at most one step that the samples do not account for.
    range_entries = engine.task_rows(tokens, _MERGE_BYTES_PER_ENTRY)
    step, samples_to_a_range = max(1, range_entries // (8 * len(spans))), 7 * len(spans)

    with engine.scratch() as scratch:
        runs = engine.map(f"{label}: sorting", partial(_count_shard, job, step, scratch), spans)
        samples = np.sort(np.concatenate([run.samples for run in runs]))
        bounds = sorted({0, *samples[samples_to_a_range::samples_to_a_range].tolist(), key_limit})
        exchange = Exchange.of([run.plan for run in runs])
        places = exchange.slices(scratch / "places.npy", np.int32)
        columns = [(run.counts, run.segments) for run in runs]
        merge = partial(_merge_range, job, exchange, columns, places)
        ranges = engine.map(f"{label}: merging", merge, list(pairwise(bounds)))
        for run in runs:
            for array in (run.plan.distinct, run.counts, run.segments):
                array.delete()

        *first_rows, rows = accumulate((merged.rows for merged in ranges), initial=0)
        table = [field.create(folder, rows, largest=tokens) for field in _COLUMNS]
        offsets = Order.offsets.create(folder, job.histories + 1, largest=rows)
        offsets.write(job.histories, np.array([rows]))
        placed = list(zip(first_rows, ranges, strict=True))
        engine.map(f"{label}: writing", partial(_place_range, table, offsets), placed)

        token_rows = Order.token_rows.create(folder, tokens, largest=rows)
        resolve = partial(_resolve_shard, places, np.array(first_rows, np.int64), token_rows)
        entries = (
            np.array([merged.entries for merged in ranges], np.int64).reshape(-1, len(spans)).T
        )
        engine.map(f"{label}: linking", resolve, list(zip(exchange.shards, entries, strict=True)))
    return {"rows": rows}
