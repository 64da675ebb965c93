"""The corpus: the spool's tokens as vocabulary ids, in zarr."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Span, cut
from ..engine.exchange import copy_rows
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.fields import Root
from ..store.manifest import Summary
from ..store.schema import Corpus, Words
from .segments import SEGMENT_TOKENS, write_segments
from .spool import Spool
from .symbols import UNKNOWN
from .wordruns import StoredWords


def _look_up_runs(
    words: StoredWords, vocabulary: Root, memory: int, ids: DiskArray, runs: list[Span]
) -> None:
    """By one sweep over the sorted vocabulary."""
    known, known_ids = StoredWords.of_vocabulary(vocabulary), Words.ids.open(vocabulary)
    rest = list(runs)
    for span in known.cut(Span(0, len(known)), memory):
        block = known.read(*span)
        buckets = block.buckets()
        block_ids = np.append(known_ids.read(*span), UNKNOWN)  # -1, for a stranger, picks this
        for number, run in enumerate(rest):
            is_last = span.stop == len(known)
            stop = run.stop if is_last else words.search(run, known.word(span.stop), True)
            found = block.find_sorted(buckets, words.read(run.start, stop))
            ids.write(run.start, block_ids[found])
            rest[number] = Span(stop, run.stop)


def _look_up(engine: Engine, spool: Spool, vocabulary: Root, path: Path) -> DiskArray:
    """The id of every word in the spool's runs."""
    ids, count = DiskArray.create(path, np.int32, len(spool.words)), len(spool.runs)
    groups = [spool.runs[a:b] for a, b in cut(count, -(-count // engine.executor.fewest_tasks()))]
    task = partial(_look_up_runs, spool.words, vocabulary, engine.budget.slot_bytes, ids)
    engine.map("looking words up", task, groups)
    return ids


@dataclass(frozen=True)
class _TokenIds:
    spool: Spool
    ids: DiskArray

    def __len__(self) -> int:
        return len(self.spool.tokens)

    def read(self, start: int, stop: int) -> Array:
        tokens = self.spool.tokens.read(start, stop)
        edges = np.append(self.spool.token_starts, len(self)).clip(start, stop) - start
        for buffer in np.flatnonzero(np.diff(edges)):
            run, part = self.spool.runs[buffer], tokens[edges[buffer] : edges[buffer + 1]]
            id_of_number = np.empty(run.size, np.int32)
            id_of_number[self.spool.numbers.read(*run)] = self.ids.read(*run)
            part[:] = id_of_number.take(part)
        return tokens


def _count_words(own: DiskArray, ids: DiskArray, rows: int, counts: DiskArray, span: Span) -> None:
    """`own` has the count in its buffer of each word of `ids`."""
    totals = np.zeros(span.size, np.int64)
    for first, block in ids.blocks(rows):
        inside = (block >= span.start) & (block < span.stop)
        block_counts = own.read(first, first + len(block))
        np.add.at(totals, block[inside] - span.start, block_counts[inside].astype(np.int64))
    counts.write(span.start, totals)


def write_corpus(engine: Engine, spool: Spool, vocabulary: Root, folder: Path) -> Summary:
    tokens = Corpus.tokens.create(folder, len(spool.tokens))
    with engine.scratch() as scratch:
        ids = _look_up(engine, spool, vocabulary, scratch / "ids.npy")
        copy_rows(engine, "writing the corpus", _TokenIds(spool, ids), tokens)
        size = len(Words.ids.open(vocabulary))
        counts = Corpus.counts.create(folder, size, largest=len(tokens))
        count = partial(_count_words, spool.counts, ids, engine.budget.rows(64), counts)
        engine.map("counting words", count, cut(size, engine.budget.rows(24)))
    documents = Corpus.documents.create(folder, len(spool.documents))
    copy_rows(engine, "writing the corpus", spool.documents, documents)
    segments = write_segments(
        engine, spool.tokens, spool.documents, SEGMENT_TOKENS, Corpus.segments.inside(folder)
    )
    return {
        "segments": len(segments) - 1,
        "segment_tokens": SEGMENT_TOKENS,
        "unknown": counts[UNKNOWN],
    }
