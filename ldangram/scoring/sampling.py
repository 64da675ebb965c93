"""An even sample of a text's documents, drawn in one pass and in bounded memory.

A document's priority is a hash of its words, and the sample is those of lowest priority. So the
order of the documents and of the files hardly matters. A long document is taken in stretches, each
of which counts as a document.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..corpus import Sketcher
from ..corpus.tokens import segment_ends
from ..jit import Array, kernel
from ..jit.intrinsics import multiplicative_hash, wrapped_sum
from ..text.symbols import RESERVED_WORDS, Label
from ..text.vocabulary.lookup import Vocabulary
from ..text.wordlist import WordList, offsets_of
from .batches import Batch
from .encoder import Encoder, take_tokens

STRETCH_TOKENS = 1 << 12
_TOKENS_PER_BATCH = 1 << 17
_REPEAT_COUNTERS = 1 << 20


class Documents(NamedTuple):
    """Text in memory. No document is empty."""

    words: WordList  # the reserved words first. Others may stand more than once.
    numbers: Array  # int32: each token's place in `words`
    ends: Array

    @classmethod
    def empty(cls) -> "Documents":
        reserved = WordList.of(word.encode() for word in RESERVED_WORDS)
        return cls(reserved, np.empty(0, np.int32), np.empty(0, np.int64))

    @classmethod
    def join(cls, parts: Sequence["Documents"]) -> "Documents":
        numbers, ends, words, tokens = [], [], 0, 0
        for part in parts:
            is_ordinary = part.numbers >= len(RESERVED_WORDS)
            numbers.append(part.numbers + np.int32(words) * is_ordinary)
            ends.append(part.ends + tokens)
            words, tokens = words + part.words.size, tokens + len(part.numbers)
        spellings = WordList.join([part.words for part in parts])
        return cls(spellings, np.concatenate(numbers), np.concatenate(ends))

    @property
    def lengths(self) -> Array:
        return np.diff(self.ends, prepend=0)

    def sums(self, values: Array) -> Array:
        """Each document's total, from a value for each token."""
        return np.add.reduceat(values, self.ends - self.lengths, dtype=np.float64)

    def ids(self, vocabulary: Vocabulary) -> Array:
        return vocabulary.ids(self.words).take(self.numbers)

    def with_tokens(self, numbers: Array, ends: Array) -> "Documents":
        """Other text that is numbered by the same `words`, less the words that it does not use."""
        is_used = np.arange(self.words.size) < len(RESERVED_WORDS)
        is_used[numbers] = True
        renumbered = np.cumsum(is_used, dtype=np.int32) - np.int32(1)
        return Documents(self.words.select(np.flatnonzero(is_used)), renumbered[numbers], ends)

    def select(self, which: Array) -> "Documents":
        """The documents that have these indices, in that order."""
        lengths = self.lengths[which]
        ends = offsets_of(lengths)[1:]
        places = np.repeat(self.ends[which] - ends, lengths)
        places += np.arange(len(places))
        return self.with_tokens(self.numbers[places], ends)

    def parts(self, tokens: int = _TOKENS_PER_BATCH) -> Iterator["Documents"]:
        """Whole documents, about so many tokens at a time."""
        firsts = np.flatnonzero(np.diff(self.ends // tokens, prepend=-1)).tolist()
        return (self.select(np.arange(*span)) for span in pairwise([*firsts, len(self.ends)]))

    def batches(self, encoder: Encoder, open_vocabulary: bool) -> Iterator[Batch]:
        for words, numbers, ends in self.parts():
            tokens = take_tokens(encoder.tokens(words, open_vocabulary), numbers)
            labels, sizes = [Label()] * len(ends), np.zeros(len(ends) + 1)
            yield Batch(tokens, ends, labels, sizes, words, numbers)


def _stretches(batches: Iterable[Batch], length: int) -> Iterator[Documents]:
    """Split documents at the first sentence end after `length` tokens, if half as many remain."""
    rest = Documents.empty()  # tokens whose stretch has not ended yet
    for batch in batches:
        text = Documents.join([rest, Documents(batch.spellings, batch.numbers, batch.ends)])
        ends = np.unique(text.ends[text.ends > 0])
        cuts = segment_ends(text.numbers, ends, 0, length)
        remaining = np.append(ends, len(text.numbers))[ends.searchsorted(cuts)] - cuts
        cuts = cuts[np.isin(cuts, ends) | (remaining >= length // 2)]
        done = cuts[-1] if len(cuts) else 0
        rest = text.with_tokens(text.numbers[done:], cuts[:0])
        yield Documents(text.words, text.numbers[:done], cuts)


@kernel
def _to_priorities(hashes: Array, repeats: Array) -> None:
    """Turn documents' hashes into priorities, which differ for the copies of one document.

    `repeats` counts the documents so far, by some bits of their hashes.
    """
    for i in range(len(hashes)):
        place = (multiplicative_hash(hashes[i]) >> 32) & (len(repeats) - 1)
        repeats[place] += 1
        value = wrapped_sum(hashes[i], multiplicative_hash(repeats[place]))
        for _ in range(2):
            value = multiplicative_hash(value ^ (value >> 32))
        hashes[i] = value


def draw_sample(
    batches: Iterable[Batch],
    max_tokens: int,
    max_documents: int | None = None,
    stretch_tokens: int = STRETCH_TOKENS,
) -> Documents:
    """Sample as many documents as the limits allow, in the order of their priorities."""
    held: list[tuple[Documents, Array]] = [(Documents.empty(), np.empty(0, np.int64))]
    repeats, cutoff = np.zeros(_REPEAT_COUNTERS, np.int64), np.iinfo(np.int64).max

    def trim() -> int:
        """Leave one part in `held`, within the limits. Returns the lowest priority left out."""
        text = Documents.join([part for part, _ in held])
        priorities = np.concatenate([values for _, values in held])
        held.clear()
        order = np.argsort(priorities)
        fitting = int(np.cumsum(text.lengths[order]).searchsorted(max_tokens, side="right"))
        count = max(1, min(fitting, max_documents or fitting))
        held.append((text.select(order[:count]), priorities[order[:count]]))
        return int(priorities[order[count]]) if count < len(order) else cutoff

    added = 0
    for text in _stretches(batches, stretch_tokens):
        priorities = Sketcher()(text.numbers, text.words.hashes(), text.ends).documents
        _to_priorities(priorities, repeats)
        if len(wanted := np.flatnonzero(priorities < cutoff)):
            held.append((text.select(wanted), priorities[wanted]))
            added += len(held[-1][0].numbers)
        if added > max_tokens // 2:
            cutoff, added = trim(), 0
    trim()
    return held[0][0]
