"""The stages from text to a vocabulary and to an index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..corpus import (
    Spool,
    segments_in,
    shard_spans,
    sketches_of,
    write_corpus,
    write_sketch,
    write_spool,
)
from ..engine import Engine, Workspace
from ..errors import Unworkable
from ..jit import Array, kernel, prefetch
from ..numeric import GROUP_BYTES
from ..store import ChunkedArray, DiskArray, Store, Summary, integer_type
from ..store.rows import Span
from ..store.schema import MAX_SEGMENTS, Corpus, Order, Sketch, Text, TokenizerFile, Words
from ..text.input import Reader
from ..text.symbols import BEGIN, END
from ..text.vocabulary.building import ListedWords, write_vocabulary
from ..text.vocabulary.lookup import warn_of_unknown_words
from ..text.vocabulary.runs import WordRuns
from .index import Index
from .keys import join_suffixes, locate
from .sorting import sort_keys
from .tables import NgramTable

KEY_LIMIT = 2**63
_SHARD_BYTES_PER_TOKEN = GROUP_BYTES + 12
SORTING_BYTES = 10


@dataclass(frozen=True)
class Occurrences:
    """Its columns are how often each n-gram occurs, and in how many segments."""

    tokens: ChunkedArray
    segments: DiskArray
    shorter_rows: DiskArray | None  # each token's row one order down; None when that is its word
    vocabulary_size: int
    spans: Sequence[Span]

    @classmethod
    def of(cls, engine: Engine, index: Index, order: int) -> "Occurrences":
        tokens, segments = index.tokens, index.segments
        shorter_rows = index.array(order - 1, Order.token_rows) if order > 2 else None
        spans = shard_spans(segments, engine.task_rows(len(tokens), _SHARD_BYTES_PER_TOKEN))
        return cls(tokens, segments, shorter_rows, index.table(1).size, spans)

    def read(self, start: int, stop: int) -> Array:
        words, keys = _with_previous(self.tokens, start, stop), np.empty(stop - start, np.int64)
        if self.shorter_rows is None:
            _form_keys(words, words, BEGIN, self.vocabulary_size, keys)
        else:
            rows = _with_previous(self.shorter_rows, start, stop)
            _form_keys(words, rows, -1, self.vocabulary_size, keys)
        return keys

    def tally(self, span: Span, local: Array, distinct: int) -> list[Array]:
        tallies = np.zeros((distinct, 3), np.int32)
        _count_occurrences(local, segments_in(self.segments, span)[1], tallies)
        return [tallies[:, 0], np.minimum(tallies[:, 1], MAX_SEGMENTS).astype(np.uint8)]


def _with_previous(source: ChunkedArray | DiskArray, start: int, stop: int) -> Array:
    if start:
        return source.read(start - 1, stop)
    return np.insert(source.read(start, stop), 0, END)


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
            prefetch(tallies, 3 * local[min(t + 32, len(local) - 1)] + 1)
            row = local[t]
            if row >= 0:
                tallies[row, 0] += 1
                tallies[row, 1] += tallies[row, 2] != segment + 1
                tallies[row, 2] = segment + 1


def check_keys_fit(tokens: int, vocabulary_size: int, order: int) -> None:
    """Refuse at once what the highest order might, after all the work on the others."""
    most_histories = min(max(tokens, vocabulary_size), vocabulary_size ** (order - 1))
    if most_histories * vocabulary_size >= KEY_LIMIT:
        raise Unworkable(
            f"{tokens:,} tokens are too many for a vocabulary of {vocabulary_size:,} words; "
            f"use `max_size={KEY_LIMIT // tokens - 4}` or less"
        )


@dataclass(frozen=True)
class VocabularyChoice:
    min_count: int = 1
    max_size: int | None = None
    store: Store | None = None  # take this store's vocabulary as it is
    listed: ListedWords | None = None  # or these words


def build_vocabulary(
    workspace: Workspace, reader: Reader, choice: VocabularyChoice, keep_tokens: bool = False
) -> None:
    engine = workspace.engine

    def read(folder: Path) -> Summary:
        summary = write_spool(engine, reader, keep_tokens, folder)
        workspace.manifest.input["digest"] = reader.digest()
        return summary

    def choose(folder: Path) -> Summary:
        if choice.store:
            return choice.store.copy_stage(Words, folder)
        spool = Spool.open(workspace.path(Text.name, keep=False))
        runs = WordRuns(spool.words, spool.counts, spool.runs)
        return write_vocabulary(
            engine, runs, text["tokens"], folder, choice.min_count, choice.max_size, choice.listed
        )

    text = workspace.stage(Text.name, read, keep=False)
    size = workspace.stage(Words.name, choose)["size"]
    if reader.tokenizer.subwords:
        workspace.stage(TokenizerFile.name, reader.tokenizer.write_subwords)
    engine.progress.say(
        f"read {text['documents']:,} documents, {text['sentences']:,} sentences and "
        f"{text['words']:,} words; the vocabulary has {size:,} words; "
        f"the median document has {text['median_document_tokens']:,} tokens"
    )


def _count_order(engine: Engine, index: Index, order: int, folder: Path) -> NgramTable:
    keys = Occurrences.of(engine, index, order)
    columns = {
        Order.counts.inside(folder): integer_type(len(keys.tokens)),
        Order.segments.inside(folder): np.dtype(np.uint8),
    }
    return sort_keys(engine, keys, index.table(order - 1), keys.vocabulary_size, columns, folder)


def _find_order(engine: Engine, index: Index, order: int, folder: Path) -> NgramTable:
    """Count only those n-grams that a given table has."""
    keys, table = Occurrences.of(engine, index, order), index.table(order)
    tokens, label = len(keys.tokens), f"order {order}: counting"
    totals = [f.create(folder, table.size, largest=tokens) for f in (Order.counts, Order.segments)]
    token_rows = Order.token_rows.create(folder, tokens, largest=table.size)
    locate(engine, label, keys, table, keys.vocabulary_size, token_rows, totals)
    return table


def _build_order(engine: Engine, index: Index, order: int, folder: Path) -> Summary:
    table = (_find_order if index.given else _count_order)(engine, index, order, folder)
    lower_suffixes = index.array(order - 1, Order.suffixes) if order > 2 else None
    join_suffixes(engine, [*map(index.table, range(1, order)), table], lower_suffixes, folder)
    return {"rows": table.size}


def disk_per_token(order: int) -> float:
    """At the peak, with a margin over English prose. About `SORTING_BYTES` of it is freed."""
    return 8 if order == 1 else 16 + 16 * (order - 2) + (order - 2) ** 2


def build_index(
    workspace: Workspace,
    reader: Reader,
    choice: VocabularyChoice,
    order: int,
    keep: bool,
    topics: int = 1,
    given: tuple[NgramTable, ...] = (),
    base: Store | None = None,
) -> Index:
    """The index is the store itself if `keep`, and otherwise a checkpoint on the way to a model.

    With the `given` tables of a model `base`, it counts their n-grams and no others.
    """
    engine = workspace.engine
    build_vocabulary(workspace, reader, choice, keep_tokens=True)
    tokens = workspace.summary(Text)["tokens"]
    check_keys_fit(tokens, workspace.summary(Words)["size"], order)
    engine.plan_for(tokens, topics)

    def corpus(folder: Path) -> Summary:
        spool = Spool.open(workspace.path(Text.name, keep=False))
        return write_corpus(engine, spool, workspace.root(), folder)

    def sketch(folder: Path) -> None:
        spool = Spool.open(workspace.path(Text.name, keep=False))
        write_sketch(engine, [*sketches_of(base), spool.sketch], folder)

    workspace.stage(Sketch.name, sketch)
    workspace.stage(Corpus.name, corpus, keep)
    workspace.discard(Text.name)
    index = Index(workspace.root(keep), order, given)
    if choice.store or choice.listed:
        words = workspace.summary(Text)["words"]
        warn_of_unknown_words(workspace.summary(Corpus)["unknown"], words, reader.name)
    for n, name in enumerate(index.table_stages, 2):
        workspace.stage(name, partial(_build_order, engine, index, n), keep)
    return index
