"""The corpus: the spool's tokens as vocabulary ids, in zarr."""

from dataclasses import dataclass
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


def _look_up(engine: Engine, spool: Spool, vocabulary: Root, path: Path) -> DiskArray:
    """The id of every word in the spool's runs, by one sweep over the sorted vocabulary."""
    known, known_ids = StoredWords.of_vocabulary(vocabulary), Words.ids.open(vocabulary)
    ids = DiskArray.create(path, np.int32, len(spool.words))
    rest = list(spool.runs)
    for span in known.cut(Span(0, len(known)), engine.budget.slot_bytes):
        block = known.read(*span)
        buckets = block.buckets()
        block_ids = np.append(known_ids.read(*span), UNKNOWN)  # -1, for a stranger, picks this
        for number, run in enumerate(rest):
            is_last = span.stop == len(known)
            stop = run.stop if is_last else spool.words.search(run, known.word(span.stop), True)
            ids.write(run.start, block_ids[block.find(buckets, spool.words.read(run.start, stop))])
            rest[number] = Span(stop, run.stop)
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


def _count_words(engine: Engine, spool: Spool, ids: DiskArray, counts: DiskArray) -> None:
    for start, stop in cut(len(counts), engine.budget.rows(24)):
        totals = np.zeros(stop - start, np.int64)
        for first, block in ids.blocks(engine.budget.rows(64)):
            inside = (block >= start) & (block < stop)
            block_counts = spool.counts.read(first, first + len(block))
            np.add.at(totals, block[inside] - start, block_counts[inside].astype(np.int64))
        counts.write(start, totals)


def write_corpus(engine: Engine, spool: Spool, vocabulary: Root, folder: Path) -> Summary:
    tokens = Corpus.tokens.create(folder, len(spool.tokens))
    with engine.scratch() as scratch:
        ids = _look_up(engine, spool, vocabulary, scratch / "ids.npy")
        copy_rows(engine, "writing the corpus", _TokenIds(spool, ids), tokens)
        size = len(Words.ids.open(vocabulary))
        counts = Corpus.counts.create(folder, size, largest=len(tokens))
        _count_words(engine, spool, ids, counts)
    documents = Corpus.documents.create(folder, len(spool.documents))
    copy_rows(engine, "writing the corpus", spool.documents, documents)
    segments = write_segments(
        spool.tokens, spool.documents, SEGMENT_TOKENS, Corpus.segments.inside(folder)
    )
    return {
        "segments": len(segments) - 1,
        "segment_tokens": SEGMENT_TOKENS,
        "unknown": counts[UNKNOWN],
    }
