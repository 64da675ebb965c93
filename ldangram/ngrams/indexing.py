"""The stages from text to a vocabulary and to an index."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..engine.engine import Engine
from ..engine.workspace import Workspace
from ..store.finished import Store
from ..store.manifest import Summary
from ..store.schema import Corpus, Order, Subwords, Text, Words
from ..text.corpus import write_corpus
from ..text.listed import ListedWords
from ..text.ranking import write_vocabulary
from ..text.reader import Reader
from ..text.spool import Spool, write_spool
from ..text.vocabulary import warn_of_unknown_words
from .counting import Counting, check_keys_fit, count_ngrams
from .index import Index
from .suffixes import join_suffixes
from .tables import Table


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
        return write_vocabulary(
            engine, spool, text["tokens"], choice.min_count, choice.max_size, choice.listed, folder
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


def _build_order(engine: Engine, index: Index, order: int, folder: Path) -> Summary:
    lower, vocabulary_size = index.table(order - 1), index.table(1).size
    shorter_rows, lower_suffixes = (
        index.array(order - 1, field) if order > 2 else None
        for field in (Order.token_rows, Order.suffixes)
    )
    job = Counting(index.tokens, index.segments, shorter_rows, lower.size, vocabulary_size)
    summary = count_ngrams(engine, job, f"order {order}", folder)
    words, offsets = Order.words.written(folder), Order.offsets.written(folder)
    table = Table(order, len(words), words, offsets)
    join_suffixes(engine, table, lower, lower_suffixes, vocabulary_size, folder)
    return summary


def disk_per_token(order: int) -> float:
    """A generous estimate, which takes every n-gram above order 2 to be new."""
    return 8 if order == 1 else 30 + 28 * (order - 2)


def build_index(
    workspace: Workspace, reader: Reader, choice: VocabularyChoice, order: int, keep: bool
) -> Index:
    """The index is the store itself if `keep`, and otherwise a checkpoint on the way to a model."""
    engine = workspace.engine
    build_vocabulary(workspace, reader, choice, keep_tokens=True)
    check_keys_fit(workspace.summary(Text)["tokens"], workspace.summary(Words)["size"], order)

    def corpus(folder: Path) -> Summary:
        spool = Spool.open(workspace.path(Text.name, keep=False))
        return write_corpus(engine, spool, workspace.root(), folder)

    workspace.stage(Corpus.name, corpus, keep)
    workspace.discard(Text.name)
    index = Index(workspace.root(keep), order)
    if choice.store or choice.listed:
        words = workspace.summary(Text)["words"]
        warn_of_unknown_words(workspace.summary(Corpus)["unknown"], words, reader.name)
    for n, name in enumerate(index.table_stages, 2):
        workspace.stage(name, partial(_build_order, engine, index, n), keep)
    return index
