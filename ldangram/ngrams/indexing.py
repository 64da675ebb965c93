"""The stages from text to a vocabulary and to an index."""

import operator
import os
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from ..corpus import Spool, sketches_of, write_corpus, write_sketch, write_spool
from ..corpus.subwords import SubwordLearner
from ..engine import Engine, Workspace, concatenate
from ..errors import LdangramError, Unworkable
from ..store import Store, StrPath, Summary, is_packed, open_store
from ..store.schema import Corpus, Order, Sketch, Text, TokenizerFile, Words
from ..text.input import Reader
from ..text.options import TextInput, TextOptions
from ..text.tokenize import Tokenizer
from ..text.vocabulary.building import ListedWords, VocabularyChoice, write_vocabulary
from ..text.vocabulary.lookup import Vocabulary
from ..text.vocabulary.mismatch import is_suspicious, warn_of_unknown_words
from ..text.vocabulary.runs import WordRuns
from .counting import NgramCounter
from .index import Index
from .keys import join_suffixes
from .model import expect_kernels

KEY_LIMIT = 2**63
_BYTES_PER_WORD = 5  # of text, to estimate its tokens from its size


def check_keys_fit(tokens: int, vocabulary_size: int, order: int) -> None:
    """Refuse, before any counting, a corpus whose keys (history · V + word) might overflow."""
    most_histories = min(max(tokens, vocabulary_size), vocabulary_size ** (order - 1))
    if most_histories * vocabulary_size >= KEY_LIMIT:
        raise Unworkable(
            f"{tokens:,} tokens are too many for a vocabulary of {vocabulary_size:,} words; "
            f"use `max_size={KEY_LIMIT // tokens - 4}` or less"
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class TrainingText:
    """Text to read, and the vocabulary to give it."""

    def __init__(
        self,
        text: TextInput,
        options: TextOptions | None,
        min_count: int | None,
        max_size: int | None,
        vocab: StrPath | Iterable[str] | None,
        subwords: int | None = None,
    ) -> None:
        options = options or TextOptions()
        if any(limit is not None and limit < 1 for limit in (min_count, max_size)):
            raise LdangramError("`min_count` and `max_size` must be 1 or more")
        min_count, max_size = (limit and operator.index(limit) for limit in (min_count, max_size))
        if vocab is not None and (min_count is not None or max_size is not None):
            raise LdangramError("`vocab` fixes the words; leave out `min_count` and `max_size`")
        if vocab is not None and subwords is not None:
            raise LdangramError("`vocab` fixes the words; leave out `subwords`")
        words = Path(vocab) if isinstance(vocab, str | os.PathLike) else vocab
        store = listed = fingerprint = None
        if isinstance(words, Path) and (words.is_dir() or not words.exists() or is_packed(words)):
            store = open_store(words)
            store.check_is_folder()
            fingerprint = store.manifest.fingerprint(Words)
        self.learner = None if subwords is None else SubwordLearner(text, options, subwords)
        tokenizer = Tokenizer.of(store) if store else None
        self.reader = self.learner.reader if self.learner else Reader(text, options, tokenizer)
        if words is not None and store is None:
            listed = ListedWords(words, options, self.reader.tokenizer)
            fingerprint = listed.digest
        self.choice = VocabularyChoice(min_count or 1, max_size, store, listed)
        limits = {"min_count": self.choice.min_count, "max_size": max_size}
        self.settings: Summary = asdict(options) | self.reader.tokenizer.settings
        self.settings |= limits | {"given_vocabulary": fingerprint}
        if self.learner:
            self.settings = self.learner.settings(self.settings)
        survey = self.reader.survey()
        self.source = self.reader.source()
        self.inputs = self.reader.inputs + ([words] if isinstance(words, Path) else [])
        self.expected_tokens = survey.plain_bytes // _BYTES_PER_WORD if survey else None

    def build_vocabulary(self, workspace: Workspace, keep_tokens: bool = False) -> None:
        engine, reader, choice = workspace.engine, self.reader, self.choice

        def read(folder: Path) -> Summary:
            summary = write_spool(engine, reader, keep_tokens, folder)
            workspace.manifest.input["digest"] = reader.digest()
            return summary

        def choose(folder: Path) -> Summary:
            if choice.store:
                return choice.store.copy_stage(Words, folder)
            spool = Spool.open(workspace.path(Text.name, keep=False))
            runs = WordRuns(spool.words, spool.counts, spool.runs)
            return write_vocabulary(engine, runs, text["tokens"], folder, choice)

        engine.progress.step("reading the text")
        with engine.progress.portion(1):
            text = workspace.stage(Text.name, read, keep=False)
        engine.progress.step("numbering the words")
        size = workspace.stage(Words.name, choose)["size"]
        if reader.tokenizer.subwords:
            workspace.stage(TokenizerFile.name, reader.tokenizer.write_subwords)
        engine.progress.detail(f"the median document has {text['median_document_tokens']:,} tokens")
        workspace.findings += [
            f"{_counted(text['words'], 'word')} in {_counted(text['documents'], 'document')}",
            f"a vocabulary of {size:,}",
        ]

    def build_corpus(
        self, workspace: Workspace, order: int, topics: int = 1, base: Store | None = None
    ) -> Index:
        """An index with no tables yet. For a model it is a checkpoint, and for an index, kept."""
        engine, keep = workspace.engine, workspace.manifest.kind == "index"
        expect_kernels("counting")
        if topics > 1:
            expect_kernels("topics")
        if self.learner:  # From here on, the text is read with the tokenizer that it learns.
            self.reader = self.learner.learn(workspace, workspace.manifest.settings["seed"])
        self.build_vocabulary(workspace, keep_tokens=True)
        tokens = workspace.summary(Text)["tokens"]
        check_keys_fit(tokens, workspace.summary(Words)["size"], order)
        engine.plan_for(tokens, topics)

        def corpus(folder: Path) -> Summary:
            spool = Spool.open(workspace.path(Text.name, keep=False))
            summary = write_corpus(engine, spool, workspace.root(), folder)
            unknown, words = summary["unknown"], workspace.summary(Text)["words"]
            if (self.choice.store or self.choice.listed) and is_suspicious(unknown, words):
                vocabulary = Vocabulary(workspace.root())
                warn_of_unknown_words(unknown, words, spool.sample(), vocabulary, self.reader.name)
            return summary

        def sketch(folder: Path) -> None:
            spool = Spool.open(workspace.path(Text.name, keep=False))
            write_sketch(engine, [*sketches_of(base), spool.sketch], folder)

        workspace.stage(Sketch.name, sketch)
        workspace.stage(Corpus.name, corpus, keep)
        workspace.discard(Text.name)
        return Index(workspace.root(keep), order)


def _write_order(engine: Engine, counter: NgramCounter, n: int, folder: Path) -> Summary:
    index, (table, counts, *_) = counter.corpus, counter.counts()[n - 1]
    assert table.offsets is not None
    for field, column in (
        (Order.offsets, table.offsets),
        (Order.words, table.all_words),
        (Order.counts, counts),
        (Order.segments, counter.segments(n)),
    ):
        concatenate(engine, f"order {n}: copying", [column], field.inside(folder))
    join_suffixes(engine, index.table(n - 1), table, index.table(1).size, folder)
    return {"rows": table.size}


def write_tables(workspace: Workspace, index: Index) -> None:
    """Give an index that has its corpus the table of each order."""
    counter = NgramCounter(workspace, index, has_segments=True)
    counter.run()
    for n in range(2, index.order + 1):
        write = partial(_write_order, workspace.engine, counter, n)
        workspace.stage(Order.name.format(order=n), write)
