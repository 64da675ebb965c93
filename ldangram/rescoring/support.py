"""How much a document's other utterances support each hypothesis.

c(g) is the expected count of a word or bigram g in the other utterances, by spelling, under their
hypotheses' posteriors. A word's support is ln(1 + c(w) / (STRENGTH · P(w))), with P the unigram
probability, and a bigram's is ln(1 + c(v w)).
"""

import math
from typing import NamedTuple

import numpy as np

from ..numeric.grouping import group
from ..numeric.jit import Array, kernel
from ..scoring.cache import UNCOUNTED
from ..text.symbols import END, UNKNOWN
from .rivals import Lists

STRENGTH = 5000.0
MOST_TOKENS = 1000  # of speech that supports itself
FEATURES = ("known_support", "unknown_support", "bigram_support")
_LEAST_LOG10 = -200.0


@kernel
def _count_others(
    items: Array, lists: Lists, posteriors: Array, sums: Array, others: Array
) -> None:
    """`others` (tokens): the expected count of each token's item in the other utterances.

    `items` (tokens) are places in `sums` (distinct items, 2), which starts at 0.
    """
    bounds = lists.hypotheses
    for rival in range(len(posteriors)):
        for t in range(bounds[rival], bounds[rival + 1]):
            sums[items[t], 0] += posteriors[rival]
    for utterance in range(len(lists.starts)):
        first, last = lists.utterances[utterance], lists.utterances[utterance + 1]
        for rival in range(first, last):
            for t in range(bounds[rival], bounds[rival + 1]):
                sums[items[t], 1] += posteriors[rival]
        for t in range(bounds[first], bounds[last]):
            others[t] = sums[items[t], 0] - sums[items[t], 1]  # The same additions give exactly 0.
        for t in range(bounds[first], bounds[last]):
            sums[items[t], 1] = 0


def _stretches(starts: Array, tokens: Array) -> Array:
    """A number for each utterance. A long document is cut evenly, to keep its counts in scale."""
    documents = np.cumsum(np.r_[False, starts[1:]])
    totals = np.bincount(documents, tokens)
    pieces = np.ceil(totals / MOST_TOKENS)
    before = np.cumsum(tokens) - tokens - (np.cumsum(totals) - totals)[documents]
    within = (before * (pieces / totals)[documents]).clip(0, pieces[documents] - 1)
    return (np.cumsum(pieces) - pieces)[documents].astype(np.int64) + within.astype(np.int64)


class Support(NamedTuple):
    lists: Lists
    words: Array  # (tokens): a number for each spelling in each document
    bigrams: Array
    rarity: Array  # (tokens): 1 / (STRENGTH · P(w))

    @classmethod
    def of(cls, lists: Lists, spellings: Array, unigram_log10: Array) -> "Support":
        sizes = np.diff(lists.hypotheses[lists.utterances])
        documents = np.repeat(_stretches(lists.starts, sizes / np.diff(lists.utterances)), sizes)
        span = int(spellings.max()) + 1
        words = group(documents * span + spellings).local
        before = np.r_[END, spellings[:-1]]  # Every hypothesis ends with it, so it stands for <s>.
        bigrams = group(words * np.int64(span) + before).local
        rarity = np.exp(np.maximum(unigram_log10, _LEAST_LOG10) * -math.log(10)) / STRENGTH
        return cls(lists, words, bigrams, rarity)

    def features(self, posteriors: Array) -> dict[str, Array]:
        words, bigrams = np.empty((2, len(self.words)))
        for items, others in ((self.words, words), (self.bigrams, bigrams)):
            _count_others(items, self.lists, posteriors, np.zeros((items.max() + 1, 2)), others)
        is_word = self.lists.tokens.keys != UNCOUNTED  # A decoder's own <unk> is no one word.
        words = np.log1p(np.maximum(words, 0) * self.rarity) * is_word
        bigrams *= is_word & np.r_[True, is_word[:-1]]
        unknown = self.lists.tokens.ids == UNKNOWN
        columns = words * ~unknown, words * unknown, np.log1p(np.maximum(bigrams, 0))
        sums = (np.add.reduceat(column, self.lists.hypotheses[:-1]) for column in columns)
        return dict(zip(FEATURES, sums, strict=True))
