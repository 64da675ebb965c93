"""The stages from text to a vocabulary and to an index."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.workspace import Workspace
from ..store.arrays import integer_type
from ..store.finished import Store
from ..store.manifest import Summary
from ..store.schema import Corpus, Order, Sketch, Subwords, Text, Words
from ..text.corpus import write_corpus
from ..text.listed import ListedWords
from ..text.merging import Runs
from ..text.ranking import write_vocabulary
from ..text.reader import Reader
from ..text.sketch import sketches_of, write_sketch
from ..text.spool import Spool
from ..text.spooling import write_spool
from ..text.vocabulary import warn_of_unknown_words
from .counting import Occurrences, check_keys_fit
from .index import Index
from .locating import join_suffixes, locate
from .sorting import sort_keys
from .tables import Table

SORTING_BYTES = 10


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
        runs = Runs(spool.words, spool.counts, spool.runs)
        return write_vocabulary(
            engine, runs, text["tokens"], folder, choice.min_count, choice.max_size, choice.listed
        )

    text = workspace.stage(Text.name, read, keep=False)
    size = workspace.stage(Words.name, choose)["size"]
    if reader.tokenizer.subwords:
        workspace.stage(Subwords.name, reader.tokenizer.write_subwords)
    engine.progress.say(
        f"read {text['documents']:,} documents, {text['sentences']:,} sentences and "
        f"{text['words']:,} words; the vocabulary has {size:,} words; "
        f"the median document has {text['median_document_tokens']:,} tokens"
    )


def _count_order(engine: Engine, index: Index, order: int, folder: Path) -> Table:
    keys = Occurrences.of(engine, index, order)
    columns = {
        Order.counts.inside(folder): integer_type(len(keys.tokens)),
        Order.segments.inside(folder): np.dtype(np.uint8),
    }
    return sort_keys(engine, keys, index.table(order - 1), keys.vocabulary_size, columns, folder)


def _find_order(engine: Engine, index: Index, order: int, folder: Path) -> Table:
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
    given: tuple[Table, ...] = (),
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
