"""The stored corpus: word ids, and the segments of documents that topics are inferred for."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ..engine import Engine, concatenate, copy_rows
from ..jit import Array, kernel
from ..store import ArrayWriter, ChunkedArray, DiskArray, Root, Summary
from ..store.rows import Rows, Span, constant, cut
from ..store.schema import Corpus, Words
from ..text.symbols import END, UNKNOWN
from ..text.vocabulary.runs import StoredWords
from .spool import Spool

SEGMENT_TOKENS = 300
# A segment runs on past its length to the end of its sentence, but no further than this.
OVERRUN_TOKENS = 300
# Shorter documents are joined to about this length. From a few words at a time, LDA gives each word
# one topic by chance, and the model then predicts far worse than Kneser-Ney.
JOINED_TOKENS = 48
_BLOCK = 1 << 19


def _cut_documents(
    tokens: Rows, documents: Rows, length: int, joined: int, folder: Path, span: Span
) -> DiskArray:
    """Where the segments of the documents in `span` end.

    A document that holds no multiple of `joined` tokens runs on into the next. That depends only
    on its own offsets, so it is the same however the documents are shared among tasks.
    """
    offsets = ArrayWriter(folder / f"{span.start}.npy", np.int64)
    first = max(span.start - 1, 0)
    bounds = documents.read(first, min(span.stop + joined + 1, len(documents)))
    is_cut = (np.diff(bounds // joined, prepend=-1) > 0) | (bounds == len(tokens))
    kept = np.flatnonzero(is_cut)
    opening, closing = kept.searchsorted(np.array(span) - first)
    bounds = bounds[kept[opening : closing + 1]]
    last_cut = int(bounds[0])
    for start in range(bounds[0], bounds[-1], _BLOCK):
        block = tokens.read(start, min(start + _BLOCK, bounds[-1]))
        ends = bounds[np.searchsorted(bounds, start, side="right") :]
        cuts = segment_ends(block, ends - start, last_cut - start, length) + start
        offsets.append(cuts)
        last_cut = int(cuts[-1]) if len(cuts) else last_cut
    return offsets.finish()


def write_segments(
    engine: Engine, tokens: Rows, documents: Rows, length: int, path: Path, joined: int = 1
) -> DiskArray:
    """The offsets of the segments, from 0 to the number of tokens."""
    count, label = len(documents) - 1, "cutting segments"
    tasks = min(engine.executor.min_tasks(), len(tokens) // _BLOCK + 1)
    with engine.scratch() as scratch:
        task = partial(_cut_documents, tokens, documents, length, joined, scratch)
        ends = engine.map(label, task, cut(count, min(-(-count // tasks), _BLOCK)))
        return concatenate(engine, label, [constant(np.int64(0), 1), *ends], path)


def segment_ends(tokens: Array, document_ends: Array, last_cut: int, length: int) -> Array:
    """Where segments end in `tokens`. The first of them began at `last_cut`, which is 0 or less."""
    cuts = np.empty(len(tokens), np.int64)
    ends = np.append(document_ends[: len(tokens)], -1)
    return cuts[: _cut_segments(tokens, ends, last_cut, length, cuts)]


@kernel
def _cut_segments(
    tokens: Array, document_ends: Array, last_cut: int, length: int, cuts: Array
) -> int:
    """Fill `cuts`, (tokens) at most, and return how many. `document_ends` closes with -1."""
    count = document = stop = 0
    while True:
        # No cut comes before the segment's full length, unless its document ends.
        stop = max(stop + 1, last_cut + length)
        if 0 <= document_ends[document] < stop:
            stop = document_ends[document]
        if stop > len(tokens):
            return count
        ends_document = stop == document_ends[document]
        if ends_document or tokens[stop - 1] == END or stop - last_cut == length + OVERRUN_TOKENS:
            cuts[count] = last_cut = stop
            count += 1
            document += ends_document


def shard_spans(segments: DiskArray, tokens_each: int) -> list[Span]:
    """Spans of tokens that hold whole segments: as many as fit, and at least one."""
    spans = []
    first, last = 0, len(segments) - 1
    while first < last:
        start = segments[first]
        first = max(first + 1, segments.search(start + tokens_each + 1) - 1)
        spans.append(Span(start, segments[first]))
    return spans


def segments_in(segments: DiskArray, span: Span) -> tuple[int, Array]:
    """The number of a shard's first segment, and its segments' offsets from the shard's start."""
    first = segments.search(span.start)
    return first, segments.read(first, segments.search(span.stop) + 1) - span.start


def _look_up_runs(
    words: StoredWords, vocabulary: Root, memory: int, ids: DiskArray, runs: Sequence[Span]
) -> None:
    """Write the id of each word of `runs` to `ids`, by one sweep over the sorted vocabulary."""
    known, known_ids = StoredWords.of_vocabulary(vocabulary), Words.ids.open(vocabulary)
    rest = list(runs)
    for span in known.cut(Span(0, len(known)), memory):
        block = known.read(*span)
        buckets = block.buckets()
        block_ids = np.append(known_ids.read(*span), UNKNOWN)  # A place of -1 picks <unk>.
        for number, run in enumerate(rest):
            is_last = span.stop == len(known)
            stop = run.stop if is_last else words.search(run, known.word(span.stop), True)
            places = block.find_sorted(buckets, words.read(run.start, stop))
            ids.write(run.start, block_ids[places])
            rest[number] = Span(stop, run.stop)


@kernel
def _translate(tokens: Array, id_of_number: Array) -> None:
    for t in range(len(tokens)):
        tokens[t] = id_of_number[np.uint32(tokens[t])]


def _write_ids(spool: Spool, ids: DiskArray, out: ChunkedArray, span: Span) -> None:
    """Write a span of the spool's tokens as the ids that `ids` has for the spool's words."""

    @lru_cache(maxsize=1)
    def id_of_number(run: Span) -> Array:
        table = np.empty(run.size, np.int32)
        table[spool.numbers.read(*run)] = ids.read(*run)
        return table

    bounds = np.append(spool.token_starts, len(out))
    for start in range(span.start, span.stop, out.chunk_rows):
        tokens = spool.tokens.read(start, min(start + out.chunk_rows, span.stop))
        edges = bounds.clip(start, start + len(tokens)) - start
        for run in np.flatnonzero(np.diff(edges)):
            _translate(tokens[edges[run] : edges[run + 1]], id_of_number(spool.runs[run]))
        out.write(start, tokens)


def _count_words(spool: Spool, ids: DiskArray, rows: int, counts: DiskArray, span: Span) -> None:
    """Write the `counts` of the word ids in `span`, by summing each one's counts in the runs."""
    totals = np.zeros(span.size, np.int64)
    for first, block in ids.blocks(rows):
        inside = (block >= span.start) & (block < span.stop)
        block_counts = spool.counts.read(first, first + len(block))
        np.add.at(totals, block[inside] - span.start, block_counts[inside])
    counts.write(span.start, totals)


def write_corpus(engine: Engine, spool: Spool, vocabulary: Root, folder: Path) -> Summary:
    tokens = Corpus.tokens.create(folder, len(spool.tokens))
    with engine.scratch() as scratch:
        ids = DiskArray.temporary(scratch, np.int32, len(spool.words))
        task = partial(_look_up_runs, spool.words, vocabulary, engine.budget.task_memory, ids)
        engine.map("looking words up", task, engine.groups(spool.runs))
        spans = engine.spans(len(tokens), tokens.row_bytes, tokens.chunk_rows)
        engine.map("writing the corpus", partial(_write_ids, spool, ids, tokens), spans)
        size = len(Words.ids.open(vocabulary))
        counts = Corpus.counts.create(folder, size, largest=len(tokens))
        count = partial(_count_words, spool, ids, engine.budget.rows(64), counts)
        engine.map("counting words", count, cut(size, engine.budget.rows(24)))
    documents = Corpus.documents.create(folder, len(spool.documents))
    copy_rows(engine, "writing the corpus", spool.documents, documents)
    text, path = (spool.tokens, spool.documents), Corpus.segments.inside(folder)
    ends = write_segments(engine, *text, SEGMENT_TOKENS, path, JOINED_TOKENS)
    return {"segments": len(ends) - 1, "segment_tokens": SEGMENT_TOKENS, "unknown": counts[UNKNOWN]}
