"""Deal the corpus out to buckets, as one record for each place where n-grams start.

A record is a row of int32: the word before, then N words, of which the first may be `<s>`. For an
index or for topics it also has its second word's segment, and for topics, those drawn for each word
but the first. Words past a `</s>` belong to the next sentence, and the scan ignores them.

A record's key is its first two words, as `first << 32 | second`, and a bucket holds a range of
keys. Within a bucket, records keep the corpus's order, which counting segments relies on. Records
that have been dealt to disk are a *spill*.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Engine
from ..jit import Array, inline_kernel, kernel
from ..jit.intrinsics import prefetch, select
from ..store import CHUNK_VALUES, ArrayWriter, DiskArray
from ..store.rows import Rows, Span, cut
from ..text.symbols import BEGIN, END

BUCKET_RECORDS = 1 << 15  # so that a bucket is sorted in the processor's cache
LAST_KEY = 2**63 - 1
# A record's segment is shifted left by so many bits, which hold how many of its later words are in
# that segment. A number that overflows does no harm, since the scan only looks for changes.
PLACE_BITS = 4
_SAMPLE_STRIDE, _MAX_SAMPLES = 2039, 1 << 19  # A prime keeps out of step with repeated text.
_SEARCHES = 256  # binary searches that run in step, so that none waits on its own last load
_MAX_BLOCKS = 64  # Larger blocks than this needs would only cost fresh pages.


class RecordLayout(NamedTuple):
    """A record's columns: 0 has the word before, and 1 to `order` have the n-gram's words."""

    order: int
    has_segment: bool  # in the next column
    draw_columns: int  # for each later word, after that

    @property
    def width(self) -> int:
        return 1 + self.order + self.has_segment + (self.order - 1) * self.draw_columns


class SpillFile(NamedTuple):
    """Blocks of records, each in the order of the buckets."""

    records: DiskArray
    offsets: DiskArray  # for each block, where each bucket starts and the last one ends


@dataclass(frozen=True)
class Spill:
    edges: Array  # Bucket b has the keys from edges[b] up to edges[b + 1].
    sizes: Array
    files: Sequence[SpillFile]  # in the corpus's order

    def pieces(self, buckets: Span) -> Iterator[tuple[DiskArray, Array]]:
        """For each block, its file, and the bounds there of a range of buckets."""
        for records, offsets in self.files:
            for block in range(0, len(offsets), len(self.edges)):
                yield records, offsets.read(block + buckets.start, block + buckets.stop + 1)


class SpillWriter:
    def __init__(self, path: Path, width: int, buckets: int) -> None:
        self._records = ArrayWriter(path.with_suffix(".records.npy"), np.int32, width)
        self._offsets = ArrayWriter(path.with_suffix(".offsets.npy"), np.int64)
        self._sizes = np.zeros(buckets, np.int64)

    def append(self, records: Array, sizes: Array) -> None:
        self._offsets.append(len(self._records) + np.r_[0, np.cumsum(sizes)])
        self._records.append(records)
        self._sizes += sizes

    def finish(self) -> tuple[SpillFile, Array]:
        return SpillFile(self._records.finish(), self._offsets.finish()), self._sizes


def edges_from(sample: Array, step: int, low: int, high: int) -> Array:
    """Edges from `low` to `high`, with about `step` of a sorted sample's keys between each two.

    A key that fills a bucket gets one to itself.
    """
    edges = sample[step::step]
    is_heavy = sample.searchsorted(edges, side="right") - sample.searchsorted(edges) >= step
    return np.unique(np.r_[low, edges, edges[is_heavy] + 1, high])


def _sample_keys(tokens: Rows, stride: int, span: Span) -> Array:
    block = tokens.read(*span).astype(np.int64)
    firsts = np.arange(-span.start % stride, len(block) - 1, stride)
    return np.where(block[firsts] == END, BEGIN, block[firsts]) << 32 | block[firsts + 1]


def sample_keys(engine: Engine, tokens: Rows) -> tuple[Array, int]:
    """A sorted sample that depends on the corpus alone, and how much of it would fill a bucket."""
    stride = max(min(_SAMPLE_STRIDE, BUCKET_RECORDS // 16), len(tokens) // _MAX_SAMPLES) | 1
    chunks = cut(len(tokens), CHUNK_VALUES)
    chosen = chunks[:: max(1, min(4, len(chunks) // 16))]  # Reading them all would gain little.
    stride = max(1, stride * len(chosen) // len(chunks))
    parts = engine.map("sampling", partial(_sample_chunks, tokens, stride), engine.groups(chosen))
    sample = np.sort(np.concatenate(parts))
    return sample, max(16, len(sample) * BUCKET_RECORDS // len(tokens))


def _sample_chunks(tokens: Rows, stride: int, chunks: Sequence[Span]) -> Array:
    return np.concatenate([_sample_keys(tokens, stride, chunk) for chunk in chunks])


@inline_kernel
def _as_first(token: int) -> int:
    """After `</s>`, the next sentence's `<s>` starts the n-grams."""
    return select(token == END, BEGIN, token)


@kernel
def _choose(tokens: Array, count: int, low: int, high: int, places: Array, keys: Array) -> int:
    """List those of `count` records whose keys are from `low` up to `high`, and return how many.

    Record t is the words from `tokens[t]` on.
    """
    chosen = 0
    for t in range(count):
        key = _as_first(tokens[t + 1]) << 32 | tokens[t + 2]
        places[np.uint64(chosen)], keys[np.uint64(chosen)] = t, key
        chosen += (key >= low) & (key < high)
    return chosen


@kernel
def _find_buckets(keys: Array, edges: Array, buckets: Array, sizes: Array) -> None:
    """Set each key's bucket, and count those. The length of `edges` is a power of 2."""
    for start in range(0, len(keys), _SEARCHES):
        part, found, half = keys[start : start + _SEARCHES], buckets[start:], len(edges) >> 1
        for i in range(len(part)):
            found[i] = 0
        while half:
            for i in range(len(part)):
                found[i] += half * (edges[np.uint64(found[i] + half)] <= part[i])
            half >>= 1
        for i in range(len(part)):
            sizes[np.uint64(found[i])] += 1


class _Block(NamedTuple):
    """Some of the corpus. Record t has `tokens[t + 2]` as its second word."""

    tokens: Array
    draws: Array  # flat: `draw_columns` for each token
    segment_ends: Array  # as values of t
    first_segment: int


@kernel
def _deal(
    block: _Block, layout: RecordLayout, places: Array, buckets: Array, starts: Array, out: Array
) -> None:
    """Write the records at `places` to `out` (records, width), from their buckets' `starts` on."""
    order, each, segment = layout.order, layout.draw_columns, 0
    for i in range(len(places)):
        t, bucket = np.int64(places[i]), np.uint64(buckets[i])
        record = out[np.uint64(starts[bucket])]
        prefetch(out, (starts[bucket] + 4) * out.shape[1])  # There are too many streams to follow.
        starts[bucket] += 1
        record[0] = _as_first(block.tokens[np.uint64(t)])
        record[1] = _as_first(block.tokens[np.uint64(t + 1)])
        for n in range(2, order + 1):
            record[np.uint64(n)] = block.tokens[np.uint64(t + n)]
        if layout.has_segment:
            while block.segment_ends[np.uint64(segment)] <= t:
                segment += 1
            within = min(block.segment_ends[np.uint64(segment)] - t, order)
            record[np.uint64(order + 1)] = (block.first_segment + segment) << PLACE_BITS | within
        for column in range((order - 1) * each):
            record[np.uint64(order + 2 + column)] = block.draws[np.uint64((t + 2) * each + column)]


@dataclass(frozen=True)
class RecordSource:
    """What the records are made from."""

    layout: RecordLayout
    tokens: Rows
    segments: DiskArray | None
    draws: DiskArray | None

    def blocks(self, span: Span, size: int) -> Iterator[tuple[_Block, int]]:
        """Each with its number of records: those whose last word is in `span`, or past the end."""
        order, total = self.layout.order, len(self.tokens)
        ends = np.full(order, END, np.int32)
        tokens = np.r_[ends, self.tokens.read(max(span.start - order, 0), span.start)][-order:]
        for start in range(span.start, span.stop, size):
            stop = min(start + size, span.stop)
            after = ends[: (order - 2) * (stop == total)]
            tokens = np.concatenate((tokens[-order:], self.tokens.read(start, stop), after))
            first = max(start - order + 2, 0)  # the place in the corpus of the first second word
            window = tokens[first - (start - order + 2) :]
            if (count := len(window) - order) > 0:
                draws = self._draws(first - 2, len(window))
                yield _Block(window, draws, *self._segments(first, count)), count

    def _draws(self, start: int, count: int) -> Array:
        if self.draws is None:
            return np.empty(0, np.int32)
        found = self.draws.read(max(start, 0), start + count).view(np.int32)
        if len(found) < count:  # at an end of the corpus
            before = max(-start, 0)
            found = np.pad(found, ((before, count - before - len(found)), (0, 0)))
        return found.reshape(-1)

    def _segments(self, start: int, count: int) -> tuple[Array, int]:
        if self.segments is None:
            return np.empty(0, np.int64), 0
        first, last = self.segments.search(start + 1), self.segments.search(start + count)
        return self.segments.read(first, last + 1) - start, first


def _scatter(
    source: RecordSource, edges: Array, size: int, folder: Path, span: Span
) -> tuple[SpillFile, Array]:
    layout, buckets = source.layout, len(edges) - 1
    padding = (1 << (buckets - 1).bit_length()) - buckets
    searched = np.pad(edges[:-1], (0, padding), constant_values=LAST_KEY)
    writer = SpillWriter(folder / str(span.start), layout.width, buckets)
    most = min(size, span.size) + layout.order
    (places, found), keys = np.empty((2, most), np.int32), np.empty(most, np.int64)
    records = np.empty((most, layout.width), np.int32)
    for block, count in source.blocks(span, size):
        chosen = _choose(block.tokens, count, edges[0], edges[-1], places, keys)
        sizes = np.zeros(buckets, np.int64)
        _find_buckets(keys[:chosen], searched, found, sizes)
        _deal(block, layout, places[:chosen], found, np.cumsum(sizes) - sizes, records)
        writer.append(records[:chosen], sizes)
    return writer.finish()


def scatter(engine: Engine, label: str, source: RecordSource, edges: Array, folder: Path) -> Spill:
    """Spill the records whose keys are between the first and the last of `edges`."""
    total, layout = len(source.tokens), source.layout
    most = engine.budget.rows(4 * layout.width + 16 * layout.draw_columns + 48)
    size = min(most, max(CHUNK_VALUES, total // _MAX_BLOCKS))
    size -= size % CHUNK_VALUES if size > CHUNK_VALUES else 0
    blocks_each = -(-total // (size * 2 * engine.executor.at_once()))
    task = partial(_scatter, source, edges, size, folder)
    spans = cut(total, size * blocks_each)
    files, sizes = zip(*engine.map(label, task, spans, progress_share=0.4), strict=True)
    return Spill(edges, np.sum(sizes, axis=0), files)
