"""Sort each bucket of records, order by order, and scan it for that order's n-grams.

One scan gives an n-gram's count, its distinct left neighbours (Pibiri and Venturini, 2019), its
segments and the topics drawn for its last word. A bucket too large for memory is streamed instead.
If all its records share their next n-gram, that is counted, and otherwise they are dealt again.

Records stay where they were read, and what is sorted is *items*: int64s with a record's number in
the low half, and the value to sort by in the high half. Once order n is counted, a record's word n
is overwritten by its n-gram's row in the bucket, which is its history at order n + 1.
"""

import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, kernel
from ..store import ArrayWriter, DiskArray
from ..store.rows import Span, cut
from ..store.schema import MAX_SEGMENTS, POSTERIOR_SCALE
from ..text.symbols import END
from .scatter import PLACE_BITS, RecordLayout, Spill, SpillWriter, edges_from

BYTES_PER_RECORD = 80  # besides the record itself
DRAWS = 4  # topics that are drawn for each token
_RECORD = 0xFFFFFFFF  # the low half of an item, or of a key
_WORD_DIGIT_BITS, _HISTORY_DIGIT_BITS = 11, 18
_BLOCK = 1 << 18  # offsets, or topics' shares, to make at a time
_HELD_VALUES = 1 << 16  # that a column saves up before it writes
_SAMPLES_PER_BUCKET = 32


@kernel
def _list_records(bounds: Array, items: Array) -> int:
    """List in `items` the records of `bounds` (pieces, 2), and return how many."""
    count = 0
    for piece in range(len(bounds)):
        for record in range(bounds[piece, 0], bounds[piece, 1]):
            items[np.uint64(count)] = record
            count += 1
    return count


@kernel
def _attach(records: Array, column: int, items: Array) -> tuple[Any, Any]:
    """Put a column's value above each of `items`, and return the least and the greatest."""
    low, high = np.int64(_RECORD), np.int64(0)
    for i in range(len(items)):
        record = items[i] & _RECORD
        value = np.int64(records[np.uint64(record), np.uint64(column)])
        items[i], low, high = value << 32 | record, min(low, value), max(high, value)
    return low, high


@kernel
def _sort_by_digit(items: Array, low: int, shift: int, starts: Array, out: Array) -> None:
    """One stable pass of a radix sort, on values from `low`. `starts` has room for each digit."""
    mask, shift, low, total = len(starts) - 1, shift + 32, low << 32, 0
    for digit in range(len(starts)):
        starts[digit] = 0
    for item in items:
        starts[np.uint64(item - low >> shift & mask)] += 1
    for digit in range(len(starts)):
        starts[digit], total = total, total + starts[digit]
    for item in items:
        place = np.uint64(item - low >> shift & mask)
        out[np.uint64(starts[place])] = item
        starts[place] += 1


class _Rows(NamedTuple):
    """One order's n-grams in a bucket."""

    ends: Array  # of their runs of items
    histories: Array
    words: Array
    left_counts: Array
    segments: Array


@kernel
def _keep_repeated(records: Array, items: Array, n: int) -> int:
    """Keep only the `items`, sorted as for `_find_rows`, whose n-gram recurs, and count them."""
    kept, previous, is_repeat = 0, -1, False
    for i in range(len(items)):
        item = items[i]
        record = item & _RECORD
        ngram = item - record | records[np.uint64(record), np.uint64(n)]
        # The item before waits at `kept`. It stays if it matches this one or its own predecessor.
        kept += (ngram == previous) | is_repeat
        items[np.uint64(kept)], is_repeat, previous = item, ngram == previous, ngram
    return kept + is_repeat


@kernel
def _find_rows(
    records: Array, items: Array, n: int, is_last: bool, rows: _Rows, longer: Array
) -> tuple[int, int]:
    """Fill the ends, histories and words of `rows`, from `items` sorted by history and word `n`.

    Unless `is_last`, that word becomes its row, and `longer` lists the records whose sentences
    go on past it.
    Returns how many rows and such records there are.
    """
    row, previous, kept = -1, -1, 0
    for i in range(len(items)):
        record = items[i] & _RECORD
        word = records[np.uint64(record), np.uint64(n)]
        ngram = items[i] - record | word
        row, previous = row + (ngram != previous), ngram
        place = np.uint64(row)
        rows.ends[place], rows.histories[place], rows.words[place] = i + 1, ngram >> 32, word
        if not is_last:
            records[np.uint64(record), np.uint64(n)], longer[np.uint64(kept)] = row, record
            kept += word != END
    return row + 1, kept


@inline_kernel
def _count_left(records: Array, items: Array, seen: Array) -> int:
    """How many of the words before `items` are new to `seen`, which has a bit for each word."""
    count = 0
    for item in items:
        word = records[np.uint64(item & _RECORD), 0]
        byte, bit = np.uint64(word >> 3), 1 << (word & 7)
        count += seen[byte] & bit == 0
        seen[byte] |= bit
    return count


@inline_kernel
def _count_segments(
    records: Array, items: Array, order: int, n: int, previous: int
) -> tuple[int, int]:
    """How often the segment of word `n` changes along `items`, from `previous`, and the last."""
    count = 0
    for item in items:
        field = records[np.uint64(item & _RECORD), np.uint64(order + 1)]
        # The field's low bits say how many words, from the second on, are in its segment.
        segment = (field >> PLACE_BITS) + (n - 2 >= field & (1 << PLACE_BITS) - 1)
        count, previous = count + (segment != previous), segment
    return count, previous


_NO_SEGMENT = 1 << 32


@kernel
def _describe_rows(
    records: Array, items: Array, layout: RecordLayout, n: int, count: int, seen: Array, rows: _Rows
) -> None:
    """Fill in the left counts and the segments of `count` rows. `seen` is 0, and is left so."""
    start = 0
    for row in range(count):
        run, left, segments = items[start : rows.ends[row]], 1, 1
        start = rows.ends[row]
        if len(run) > 1 and n < layout.order:
            left = _count_left(records, run, seen)
            for item in run:
                seen[np.uint64(records[np.uint64(item & _RECORD), 0] >> 3)] = 0
        if len(run) > 1 and layout.has_segment:
            segments, _ = _count_segments(records, run, layout.order, n, _NO_SEGMENT)
        rows.left_counts[row], rows.segments[row] = left, min(segments, MAX_SEGMENTS)


@inline_kernel
def _add_draws(records: Array, items: Array, layout: RecordLayout, n: int, sums: Array) -> None:
    """Count in `sums` (K) the topics that were drawn for word `n` of `items`."""
    first, bits = layout.order + 2 + (n - 2) * layout.draw_columns, 8 * layout.draw_columns
    for item in items:
        record = records[np.uint64(item & _RECORD)]
        for draw in range(DRAWS):
            drawn = record[np.uint64(first + (draw * bits >> 5))] >> (draw * bits & 31)
            sums[np.uint64(drawn & (1 << bits) - 1)] += 1


@inline_kernel
def _to_shares(sums: Array, count: int, shares: Array) -> None:
    """Turn `sums` (K), of the draws for `count` tokens, into `shares`, and clear them."""
    scale = POSTERIOR_SCALE / (DRAWS * count)
    for z in range(len(sums)):
        shares[z], sums[z] = sums[z] * scale + 0.5, 0


@kernel
def _share_topics(
    records: Array,
    items: Array,
    layout: RecordLayout,
    n: int,
    ends: Array,
    chosen: Array,
    sums: Array,
    shares: Array,
) -> None:
    """Set `shares` (chosen, K) for the `chosen` rows, whose runs of `items` stop at `ends`."""
    for i, row in enumerate(chosen):
        run = items[ends[row - 1] if row else 0 : ends[row]]
        _add_draws(records, run, layout, n, sums)
        _to_shares(sums, len(run), shares[i])


@dataclass(frozen=True)
class Scan:
    """The settings that all of a round's `scan` tasks share."""

    layout: RecordLayout
    vocabulary_size: int
    count_type: np.dtype
    topics: int
    min_segments: int  # for an n-gram's topics to be counted
    pruned_from: int  # the order from which n-grams that occur once are left out
    load: int  # records to read at a time
    capacity: int  # and the most that fit
    folder: Path

    def columns(self, n: int) -> dict[str, tuple[np.dtype | str, tuple[int, ...]]]:
        """The arrays that it writes for order `n`, with their types and the shapes of their rows.

        `offsets` is by history. `shares` and `totals` are for the n-grams in enough segments.
        """
        found = {"offsets": self.count_type, "words": "i4", "counts": self.count_type}
        found |= {"left_counts": "i4"} if n < self.layout.order else {}
        found |= {"segments": "u1"} if self.layout.has_segment else {}
        found |= {"shares": "u2", "totals": "f4"} if self.topics else {}
        return {name: (kind, (self.topics,) * (name == "shares")) for name, kind in found.items()}  # type: ignore[misc]


Part = dict[tuple[int, str], DiskArray]  # by order and column


class _Column:
    """An `ArrayWriter` that saves up small appends."""

    def __init__(self, writer: ArrayWriter) -> None:
        self._writer, self._held, self._held_values, self._length = writer, list[Array](), 0, 0

    def __len__(self) -> int:
        return self._length

    def append(self, values: Array) -> None:
        self._held.append(values.copy())
        self._length += len(values)
        self._held_values += values.size
        if self._held_values >= _HELD_VALUES:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._writer.append(np.concatenate(self._held))
        self._held, self._held_values = [], 0

    def finish(self) -> DiskArray:
        self._flush()
        return self._writer.finish()


class _Scanner:
    """One task's buffers and files. Its rows and histories are numbered from its own first."""

    def __init__(self, job: Scan, folder: Path, first_word: int) -> None:
        self.job, self.layout, self.folder, self.first_word = job, job.layout, folder, first_word
        # Only the pages that are touched cost anything, and only once.
        self.records = np.empty((job.capacity, job.layout.width), np.int32)
        self.items, self.spare = np.empty(job.capacity, np.int64), np.empty(job.capacity, np.int64)
        self.rows = _Rows._make(np.empty(job.capacity, t) for t in ("i4", "i8", "i4", "i4", "u1"))
        self.digits = np.empty(1 << _HISTORY_DIGIT_BITS, np.int32)
        self.seen = np.zeros(job.vocabulary_size // 8 + 1, np.uint8)
        self.sums = np.zeros(job.topics, np.int64)
        self.out = {
            (n, name): _Column(ArrayWriter(folder / f"{name}-{n}.npy", dtype, *shape))
            for n in range(2, job.layout.order + 1)
            for name, (dtype, shape) in job.columns(n).items()
        }

    def size(self, n: int) -> int:
        return len(self.out[n, "words"])

    def cover(self, n: int, histories: Array, stop: int) -> None:
        """Write the offsets of the histories up to `stop`, given those of the next rows."""
        offsets = self.out[n, "offsets"]
        for start in range(len(offsets), stop, _BLOCK):
            block = np.arange(start, min(start + _BLOCK, stop))
            offsets.append(self.size(n) + histories.searchsorted(block))

    def add_rows(self, n: int, histories: Array, **columns: Array) -> None:
        self.cover(n, histories, histories[-1] + 1)
        for name, values in columns.items():
            if (n, name) in self.out:
                self.out[n, name].append(values)

    def _first_history(self, n: int, word: int) -> int:
        """The row of the history that the records in hand start with, given its last word."""
        return word - self.first_word if n == 2 else self.size(n - 1) - 1

    def count_buckets(self, spill: Spill, buckets: Span, n: int) -> None:
        """Count buckets from order `n` up. Their records' shorter n-grams have been counted."""
        ends, first = np.cumsum(spill.sizes), buckets.start
        while first < buckets.stop:
            limit = ends[first] - spill.sizes[first] + self.job.load
            fitting = int(ends.searchsorted(limit, side="right"))
            load = Span(first, min(max(fitting, first + 1), buckets.stop))
            if spill.sizes[first] > self.job.capacity:
                self._stream(spill, first, n)
            else:
                for bounds in self._read(spill, load):
                    self._count_in_memory(_list_records(bounds, self.items), n)
            first = load.stop

    def _read(self, spill: Spill, buckets: Span) -> Iterator[Array]:
        """Read their records, and give the bounds (pieces, 2) of each bucket's."""
        placed, size = [], 0
        for records, bounds in spill.pieces(buckets):
            records.read_into(bounds[0], self.records[size : size + bounds[-1] - bounds[0]])
            placed.append(bounds - bounds[0] + size)
            size = placed[-1][-1]
        table = np.array(placed)
        return (table[:, bucket : bucket + 2].copy() for bucket in range(buckets.size))

    def _sort(self, count: int, column: int, most_bits: int) -> None:
        low, high = _attach(self.records, column, self.items[:count])
        width = (high - low).bit_length()
        passes = -(-width // min(most_bits, max(count.bit_length() + 1, 4)))
        for digit in range(passes):
            bits = -(-width // passes)
            starts = self.digits[: 1 << bits]
            _sort_by_digit(self.items[:count], low, digit * bits, starts, self.spare)
            self.items, self.spare = self.spare, self.items

    def _count_in_memory(self, count: int, first_order: int) -> None:
        layout, rows, first_history = self.layout, self.rows, 0
        for n in range(first_order, layout.order + 1):
            if not count:
                return
            self._sort(count, n, _WORD_DIGIT_BITS)
            self._sort(count, n - 1, _HISTORY_DIGIT_BITS)
            if n >= self.job.pruned_from:
                count = _keep_repeated(self.records, self.items[:count], n)
                if not count:
                    return
            items, is_last = self.items[:count], n == layout.order
            size, count = _find_rows(self.records, items, n, is_last, rows, self.spare)
            if layout.has_segment or not is_last:
                _describe_rows(self.records, items, layout, n, size, self.seen, rows)
            ends, histories, words, left_counts, segments = (column[:size] for column in rows)
            if n == first_order:
                first_history = self._first_history(n, histories[0]) - histories[0]
            histories += first_history
            first_history, counts = self.size(n), np.diff(ends, prepend=np.int32(0))
            self.add_rows(
                n, histories, words=words, counts=counts, left_counts=left_counts, segments=segments
            )
            if self.job.topics:
                chosen = np.flatnonzero(segments >= self.job.min_segments)
                self._add_topics(n, items, chosen, counts)
            self.items, self.spare = self.spare, self.items

    def _add_topics(self, n: int, items: Array, chosen: Array, counts: Array) -> None:
        self.out[n, "totals"].append(counts[chosen])
        for span in cut(len(chosen), max(1, _BLOCK // self.job.topics)):
            shares, part = np.empty((span.size, self.job.topics), np.uint16), chosen[slice(*span)]
            ends = self.rows.ends
            _share_topics(self.records, items, self.layout, n, ends, part, self.sums, shares)
            self.out[n, "shares"].append(shares)

    def _blocks(self, spill: Spill, bucket: int) -> Iterator[Array]:
        """A bucket's records, a load at a time, in the task's own buffer."""
        size = 0
        for records, (start, stop) in spill.pieces(Span(bucket, bucket + 1)):
            while start < stop:
                part = self.records[size : min(size + stop - start, self.job.load)]
                records.read_into(start, part)
                start, size = start + len(part), size + len(part)
                if size == self.job.load:
                    yield self.records[:size]
                    size = 0
        if size:
            yield self.records[:size]

    def _sample(self, spill: Spill, bucket: int, n: int) -> Array:
        """Some of a bucket's keys at order `n`, sorted, with the least and the greatest."""
        stride, samples = max(1, self.job.load // (2 * _SAMPLES_PER_BUCKET)) | 1, []
        for block in self._blocks(spill, bucket):
            keys = _keys(block, n)
            samples.append(np.r_[keys[::stride], keys.min(), keys.max()])
        return np.sort(np.concatenate(samples))

    def _stream(self, spill: Spill, bucket: int, n: int) -> None:
        """Count a bucket that is too large, from order `n` up.

        It recurses for each order, so arrays as long as a load belong in the methods that it calls.
        """
        sample = self._sample(spill, bucket, n)
        if sample[0] < sample[-1]:
            # With an edge at the last key, every new bucket has fewer keys than this one.
            edges = edges_from(sample, _SAMPLES_PER_BUCKET, sample[0], sample[-1])
            edges = np.unique(np.r_[edges, sample[-1] + 1])
            (folder := self.folder / uuid.uuid4().hex).mkdir()  # This task may be running twice.
            dealt = self._deal_again(spill, bucket, n, edges, folder)
            self.count_buckets(dealt, Span(0, len(dealt.sizes)), n)
            shutil.rmtree(folder, ignore_errors=True)
            return
        word = int(sample[0] & _RECORD)
        self._count_one(spill, bucket, n, self._first_history(n, int(sample[0] >> 32)), word)
        if n < self.layout.order and word != END:
            self._stream(spill, bucket, n + 1)

    def _deal_again(self, spill: Spill, bucket: int, n: int, edges: Array, folder: Path) -> Spill:
        """Split a bucket into smaller ones, by its keys at order `n`."""
        writer = SpillWriter(folder / "again", self.layout.width, len(edges) - 1)
        for block in self._blocks(spill, bucket):
            buckets = edges.searchsorted(_keys(block, n), side="right") - 1
            ordered = buckets.astype(np.min_scalar_type(len(edges))).argsort(kind="stable")
            sizes = np.bincount(buckets, minlength=len(edges) - 1)
            writer.append(block.take(ordered, axis=0), sizes)
        file, sizes = writer.finish()
        return Spill(edges, sizes, [file])

    def _count_one(self, spill: Spill, bucket: int, n: int, history: int, word: int) -> None:
        """Count the one n-gram that all of a bucket's records start with."""
        layout, count = self.layout, int(spill.sizes[bucket])
        left, segments, last = 0, 0, _NO_SEGMENT
        for block in self._blocks(spill, bucket):
            items = self.items[: _list_records(np.array([[0, len(block)]]), self.items)]
            left += _count_left(block, items, self.seen)
            if layout.has_segment:
                more, last = _count_segments(block, items, layout.order, n, last)
                segments = min(segments + more, MAX_SEGMENTS)
            if self.job.topics:
                _add_draws(block, items, layout, n, self.sums)
        values = {"words": word, "counts": count, "left_counts": left, "segments": segments}
        self.add_rows(n, np.array([history]), **{name: np.array([v]) for name, v in values.items()})
        self.seen[:], shares = 0, np.empty((1, self.job.topics), np.uint16)
        _to_shares(self.sums, count, shares[0])
        if self.job.topics and segments >= self.job.min_segments:
            self.out[n, "totals"].append(np.array([count]))
            self.out[n, "shares"].append(shares)


def _keys(records: Array, n: int) -> Array:
    """Keys that tell the records' n-grams apart. Above order 2, these share a history."""
    keys = records[:, n].astype(np.int64)
    return keys | records[:, 1].astype(np.int64) << 32 if n == 2 else keys


def scan(job: Scan, spill: Spill, buckets: Span) -> Part:
    """Count a range of buckets.

    A first word's bigrams may be split between tasks. Its offset is written by the task whose range
    has the word's least possible key, `word << 32`.
    """
    (folder := job.folder / f"part-{buckets.start}").mkdir(exist_ok=True)
    edges = (int(spill.edges[bucket]) for bucket in buckets)
    first_word, last_word = (min(-(-edge >> 32), job.vocabulary_size) for edge in edges)
    scanner = _Scanner(job, folder, first_word)
    scanner.count_buckets(spill, buckets, 2)
    for n in range(2, job.layout.order + 1):
        histories = scanner.size(n - 1) if n > 2 else last_word - first_word
        scanner.cover(n, np.empty(0, np.int64), histories)
    return {name: writer.finish() for name, writer in scanner.out.items()}
