"""Cut a vocabulary down to the words of a lexicon. Those that stay keep their order."""

from itertools import islice
from pathlib import Path

import numpy as np

from ...engine import Engine
from ...errors import Unworkable
from ...jit import Array
from ...store import DiskArray, Store, Summary
from ...store.rows import Span
from ...store.schema import BUCKETS, Words
from ..symbols import RESERVED_WORDS, UNKNOWN
from ..wordlist import WordList
from .building import ListedWords, invert
from .lookup import Vocabulary
from .runs import StoredWords, WordWriter

BYTES_PER_WORD = 16  # of the old vocabulary, besides its own arrays
_WORDS_PER_LOOKUP = 1 << 16
# A lexicon and a model that have a smaller share of either's words in common do not belong
# together. A model of subwords must know nearly all, or they are words and not pieces.
_MIN_SHARE, _MIN_SHARE_OF_PIECES = 0.1, 0.9


def new_ids(store: Store, lexicon: ListedWords, has_subwords: bool) -> Array:
    """Each word's id among those that stay, or −1."""
    vocabulary, words, listed, known = Vocabulary(store), lexicon.words(), 0, 0
    stays = np.arange(len(vocabulary)) < len(RESERVED_WORDS)
    while part := set(islice(words, _WORDS_PER_LOOKUP)):  # A phone counts once, not on each line.
        part.difference_update(map(str.encode, RESERVED_WORDS))
        stays[ids := vocabulary.ids(WordList.of(part))] = True
        listed, known = listed + len(part), known + int((ids != UNKNOWN).sum())
    needed = _MIN_SHARE_OF_PIECES * listed if has_subwords else _MIN_SHARE * min(listed, len(stays))
    if known < max(needed, 1):
        advice = "list its pieces, and not words" if has_subwords else "check their case"
        raise Unworkable(f"the model has only {known:,} of the {listed:,} in `vocab`; {advice}")
    return np.where(stays, np.cumsum(stays, dtype=np.int32) - np.int32(1), np.int32(-1))


def write_subset(engine: Engine, store: Store, renumbered: DiskArray, folder: Path) -> Summary:
    """The stage `Words`, given the `new_ids`."""
    old, table = StoredWords.of_vocabulary(store), renumbered.read()
    words, ids, counts = WordWriter(folder), Words.ids.writer(folder), Words.counts.writer(folder)
    buckets = np.zeros(BUCKETS + 1, np.int64)
    for span in old.cut(Span(0, len(old)), engine.budget.task_memory):
        block_ids = table[Words.ids.open(store).read(*span)]
        kept = np.flatnonzero(block_ids >= 0)
        words.append(block := old.read(*span).select(kept))
        ids.append(block_ids[kept])
        counts.append(Words.counts.open(store).read(*span)[kept])
        buckets += block.buckets()
    words.finish()
    counts.finish()
    DiskArray.save(Words.buckets.inside(folder), buckets)
    positions = invert(engine, ids.finish(), Words.positions.inside(folder))
    return store.summary(Words) | {"size": len(positions)}
