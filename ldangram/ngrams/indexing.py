"""The stages from text to a vocabulary and to an index."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..engine.engine import Engine
from ..engine.workspace import Workspace
from ..store.arrays import DiskArray
from ..store.manifest import Summary
from ..text.corpus import write_corpus
from ..text.ranking import write_vocabulary
from ..text.reader import Reader
from ..text.spool import Spool, write_spool
from ..text.vocabulary import warn_of_unknown_words
from .counting import Counting, count_ngrams
from .index import Index
from .suffixes import join_suffixes
from .tables import Table


@dataclass(frozen=True)
class VocabularyChoice:
    min_count: int = 1
    max_size: int | None = None
    store: Path | None = None  # take this store's vocabulary as it is


def copy_vocabulary(store: Path, folder: Path) -> Summary:
    for path in (store / "vocabulary").glob("*.npy"):
        shutil.copyfile(path, folder / path.name)
    return {"size": len(DiskArray.open(folder / "ids.npy"))}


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
            return copy_vocabulary(choice.store, folder)
        spool = Spool.open(workspace.path("text", keep=False))
        return write_vocabulary(
            engine, spool, text["tokens"], choice.min_count, choice.max_size, folder
        )

    text = workspace.stage("text", read, keep=False)
    size = workspace.stage("vocabulary", choose)["size"]
    engine.progress.say(
        f"read {text['documents']:,} documents, {text['sentences']:,} sentences and "
        f"{text['words']:,} words; the vocabulary has {size:,} words; "
        f"the median document has {text['median_document_tokens']:,} tokens"
    )


def _build_order(engine: Engine, index: Index, order: int, folder: Path) -> Summary:
    lower, vocabulary_size = index.table(order - 1), index.table(1).size
    shorter_rows, lower_suffixes = (
        index.array(order - 1, name) if order > 2 else None for name in ("token_rows", "suffixes")
    )
    job = Counting(index.tokens, index.segments, shorter_rows, lower.size, vocabulary_size)
    summary = count_ngrams(engine, job, f"order {order}", folder)
    words, offsets = DiskArray.open(folder / "words.npy"), DiskArray.open(folder / "offsets.npy")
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

    def corpus(folder: Path) -> Summary:
        spool = Spool.open(workspace.path("text", keep=False))
        return write_corpus(engine, spool, workspace.path("vocabulary"), folder)

    workspace.stage("corpus", corpus, keep)
    workspace.discard("text")
    index = Index(workspace.folder if keep else workspace.scratch, order)
    if choice.store:
        words = workspace.manifest.stages["text"]["words"]
        warn_of_unknown_words(workspace.manifest.stages["corpus"]["unknown"], words, reader.name)
    for n in range(2, order + 1):
        workspace.stage(f"order-{n}", partial(_build_order, engine, index, n), keep)
    return index
