"""The stages that give a model its classes. Their n-grams are counted as the words' are."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..engine import Engine, Workspace, copy_rows, take_into
from ..jit import Array
from ..ngrams.counting import NgramCounter
from ..ngrams.index import Counts, Index
from ..ngrams.keys import KeysWithValues, TranslatedKeys
from ..ngrams.kneser_ney import write_baseline, write_counts
from ..ngrams.sorting import sort_keys
from ..ngrams.tables import NgramTable
from ..store import DiskArray, Root, Summary, integer_type
from ..store.rows import Computed, arange
from ..store.schema import CLASS_ORDER, Baseline, Classes, Ngrams, Posteriors, Text
from ..text.symbols import UNKNOWN
from .emissions import write_emissions
from .exchange import FIRST_CLASS, exchange

# From this order up, n-grams that occur once are left out. That is three quarters of all the
# classes' n-grams, and on the development text it costs nothing.
PRUNED_FROM = 4
_CLUSTERING = "clustering"
_OF_WORDS, _TOKENS, _COUNTS = "of-words.npy", "tokens.npy", "counts.npy"  # its files
_MIN_WEIGHT = 1e-20


def _swap_words(vocabulary_size: int, keys: Array) -> Array:
    first, second = np.divmod(keys, vocabulary_size)
    return second * vocabulary_size + first


def _by_second_word(engine: Engine, bigrams: Counts, words: int, folder: Path) -> Counts:
    spans, path = [block.rows for block in bigrams.table.blocks(engine, 128)], folder / _COUNTS
    forward = TranslatedKeys(bigrams.table, arange(words), bigrams.table.all_words, words)
    swapped = Computed(partial(_swap_words, words), forward)
    keys = KeysWithValues(swapped, spans, {path: bigrams.counts})
    table = sort_keys(engine, keys, NgramTable(1, words), words, folder)
    return Counts(table, DiskArray.open(path), None)


def _cluster(
    workspace: Workspace, corpus: Index, bigrams: Callable[[], Counts], classes: int, folder: Path
) -> Summary:
    """Classes are then numbered from the commonest down, and any that no token has are dropped."""
    engine, word_counts, tokens = workspace.engine, corpus.counts(1), len(corpus.tokens)
    unseen = FIRST_CLASS + classes  # stands for the class of words that the text lacks
    members, counts = np.zeros((2, unseen + 1), np.int64)
    with engine.scratch() as scratch:
        found = DiskArray.temporary(scratch, np.int16, len(word_counts))
        sides = bigrams(), _by_second_word(engine, bigrams(), len(word_counts), scratch)
        for span, chosen in exchange(engine, word_counts, sides, tokens, classes):
            own = word_counts.read(*span)
            chosen[(own == 0) & (chosen >= FIRST_CLASS)] = unseen
            np.add.at(members, chosen, 1)
            np.add.at(counts, chosen, own)
            found.write(span.start, chosen)
        ordinary = FIRST_CLASS + np.argsort(-counts[FIRST_CLASS:], kind="stable")
        kept = np.r_[:FIRST_CLASS, ordinary[counts[ordinary] > 0]]
        numbers = np.zeros(unseen + 1, np.int16)
        numbers[kept] = np.arange(len(kept))
        # The class with the most words is one of rare words, as those that the text lacks are.
        sizes = members[kept[FIRST_CLASS:]]
        numbers[unseen] = FIRST_CLASS + sizes.argmax() if len(sizes) else UNKNOWN
        of_words = DiskArray.create(folder / _OF_WORDS, np.int16, len(found))
        copy_rows(engine, "clustering", Computed(partial(np.take, numbers), found), of_words)
    DiskArray.save(folder / _COUNTS, counts[kept].astype(integer_type(tokens)))
    out = DiskArray.create(folder / _TOKENS, np.int16, tokens)
    take_into(engine, "writing the classes", of_words, corpus.tokens, out)
    return {"classes": len(kept)}


def cluster_words(
    workspace: Workspace, corpus: Index, bigrams: Callable[[], Counts], classes: int
) -> None:
    """A checkpoint with each word's class, and the corpus with classes for words."""
    workspace.engine.progress.step(f"sorting the words into {classes} classes")
    with workspace.engine.progress.portion(1):
        cluster = partial(_cluster, workspace, corpus, bigrams, classes)
        found = workspace.stage(_CLUSTERING, cluster, keep=False)["classes"]
    workspace.findings.append(f"{found - FIRST_CLASS} classes")


class _ClassCorpus(Index):
    @property
    def tokens(self) -> Any:
        return DiskArray.open(self.root.path / _TOKENS)

    def counts(self, order: int) -> DiskArray:
        return DiskArray.open(self.root.path / _COUNTS)


def _weight(tokens: int, counts: Array, unigrams: Array) -> Array:
    """The baseline's share gives a weight to the words that the text lacks, as on top of a base."""
    return np.maximum(counts / tokens + unigrams, _MIN_WEIGHT)


def add_classes(workspace: Workspace) -> None:
    """The stage `Classes`, for a model that has been clustered and has any topics."""
    engine, root = workspace.engine, workspace.root()
    checkpoint = workspace.path(_CLUSTERING, keep=False)
    classes = workspace.manifest.stages[_CLUSTERING]["classes"]
    corpus = _ClassCorpus(Root(checkpoint), CLASS_ORDER)
    counter = NgramCounter(workspace, corpus, classes=classes, pruned_from=PRUNED_FROM)
    counter.run()
    workspace.discard(f"{_CLUSTERING}/{_TOKENS}")

    def write(folder: Path) -> Summary:
        has_topics = Posteriors.name in workspace.manifest.stages
        posteriors = Posteriors.posteriors.open(root) if has_topics else None
        weight = partial(_weight, workspace.summary(Text)["tokens"])
        weights = Computed(weight, Ngrams.counts.at(1).open(root), Baseline.unigrams.open(root))
        of_words = DiskArray.open(checkpoint / _OF_WORDS)
        write_emissions(engine, of_words, weights, posteriors, classes, folder)
        for part in Classes.parts:
            (folder / part.name).mkdir()
        return {
            Ngrams.name: write_counts(engine, counter.counts(), folder / Ngrams.name),
            Baseline.name: write_baseline(engine, counter.counts(), folder / Baseline.name),
        }

    workspace.stage(Classes.name, write)
    counter.discard_counts()
    counter.discard()
    workspace.discard(_CLUSTERING)
