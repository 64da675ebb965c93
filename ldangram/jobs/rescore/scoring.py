"""The kernels of rescoring: the model's score of each hypothesis, and its support.

All of an utterance's hypotheses are scored from the same state of the document, and the best one
then moves that state on.

Support is how far the document's other utterances agree with a hypothesis. c(g) is the expected
count of a word or bigram g in them, by spelling, under their hypotheses' posteriors. A word's
support is ln(1 + c(w) / (STRENGTH · P(w))), with P the unigram probability, and a bigram's is
ln(1 + c(v w)).
"""

import math
from typing import NamedTuple

import numpy as np

from ...jit import Array, Pinned, kernel, unpin
from ...jit.intrinsics import copy_bytes
from ...numeric import group
from ...scoring.cache import (
    MAX_TOKENS,
    SPECULATE,
    TOKENS,
    UNCOUNTED,
    UPDATE,
    CacheTable,
    CacheWords,
    clear,
    undo,
)
from ...scoring.kernel import ThreadBuffers, Tokens, TokenScores, score_tokens
from ...scoring.scorer import Scorer
from ...text.symbols import END, UNKNOWN

STRENGTH = 5000.0
MAX_SUPPORT_TOKENS = 1000  # Support is counted within stretches of a document this long.
SUPPORT_FEATURES = ("known_support", "unknown_support", "bigram_support")
_MIN_LOG10 = -200.0


class Hypotheses(NamedTuple):
    """The hypotheses of consecutive utterances, as tokens."""

    tokens: Tokens
    hypotheses: Array  # (hypotheses + 1): where each starts among the tokens
    utterances: Array  # (utterances + 1): where each starts among the hypotheses
    starts: Array  # (utterances): whether each starts a document
    first_pass_scores: Array  # (hypotheses): the highest of this + weight · ln P is followed


class Carry(NamedTuple):
    """The state of a document that goes on from one batch into the next."""

    memory: Array  # the scorer's state, as bytes
    keys: Array  # the cache's tokens


@kernel
def _score_lists(
    buffers: Pinned[ThreadBuffers],
    table: Pinned[CacheTable],
    cached: bool,
    lists: Hypotheses,
    weight: float,
    fresh: Array,
    memory: Array,
    out: TokenScores,
) -> None:
    """Fill `out` for every token, and update `memory`. A new document starts from `fresh`."""
    whole, bounds, log10 = unpin(buffers).memory.whole, lists.hypotheses, out.log10[2 * cached]
    for utterance in range(len(lists.starts)):
        if lists.starts[utterance]:
            copy_bytes(memory, fresh, len(fresh))
            clear(unpin(table))
        best, best_total = lists.utterances[utterance], -np.inf
        for hypothesis in range(lists.utterances[utterance], lists.utterances[utterance + 1]):
            start, stop = bounds[hypothesis], bounds[hypothesis + 1]
            copy_bytes(whole, memory, len(memory))
            score_tokens(buffers, table, cached, int(SPECULATE), lists.tokens, start, stop, out)
            undo(unpin(table), (stop - start) * cached)
            total = lists.first_pass_scores[hypothesis]
            for t in range(start, stop):
                total += weight * math.log(10) * log10[t]
            if total > best_total:
                best, best_total = hypothesis, total
        copy_bytes(whole, memory, len(memory))
        start, stop = bounds[best], bounds[best + 1]
        score_tokens(buffers, table, cached, int(UPDATE), lists.tokens, start, stop, out)
        copy_bytes(memory, whole, len(memory))


def score_lists(
    scorer: Scorer, lists: Hypotheses, cached: bool, weight: float, carry: Carry | None
) -> tuple[Array, Carry]:
    """Each token's log10 scores, and the state after them. Only a new document needs no `carry`."""
    fresh = np.frombuffer(scorer.start(cached).memory, np.uint8)
    memory, keys = carry or Carry(fresh, np.empty(0, np.int64))
    count, longest = len(lists.tokens.ids), int(np.diff(lists.hypotheses).max())
    table = CacheTable.allocate(CacheWords(), 1)
    if cached:
        room = min(len(keys) + count, MAX_TOKENS) + longest
        table = CacheTable.allocate(scorer.cache_words, room, longest)
        table.add(keys)
    memory, out = memory.copy(), TokenScores.allocate(count, cached)
    _score_lists(scorer.buffers, Pinned(table), cached, lists, weight, fresh, memory, out)
    return out.log10, Carry(memory, table.tokens[: table.sizes[TOKENS]].copy())


@kernel
def _count_others(
    items: Array, lists: Hypotheses, posteriors: Array, sums: Array, others: Array
) -> None:
    """`others` (tokens): the expected count of each token's item in the other utterances.

    `items` (tokens) are rows of `sums` (distinct items, 2), which starts at 0.
    """
    bounds = lists.hypotheses
    for hypothesis in range(len(posteriors)):
        for t in range(bounds[hypothesis], bounds[hypothesis + 1]):
            sums[items[t], 0] += posteriors[hypothesis]
    for utterance in range(len(lists.starts)):
        first, last = lists.utterances[utterance], lists.utterances[utterance + 1]
        for hypothesis in range(first, last):
            for t in range(bounds[hypothesis], bounds[hypothesis + 1]):
                sums[items[t], 1] += posteriors[hypothesis]
        for t in range(bounds[first], bounds[last]):
            others[t] = sums[items[t], 0] - sums[items[t], 1]  # The same additions give exactly 0.
        for t in range(bounds[first], bounds[last]):
            sums[items[t], 1] = 0


def _stretches(starts: Array, tokens: Array) -> Array:
    """Number each utterance's stretch. A long document is cut evenly, to keep counts in scale."""
    documents = np.cumsum(np.r_[False, starts[1:]])
    totals = np.bincount(documents, tokens)
    pieces = np.ceil(totals / MAX_SUPPORT_TOKENS)
    before = np.cumsum(tokens) - tokens - (np.cumsum(totals) - totals)[documents]
    within = (before * (pieces / totals)[documents]).clip(0, pieces[documents] - 1)
    return (np.cumsum(pieces) - pieces)[documents].astype(np.int64) + within.astype(np.int64)


class Support(NamedTuple):
    """What the support features need, apart from the posteriors."""

    lists: Hypotheses
    words: Array  # (tokens): a number for each spelling in each stretch
    bigrams: Array  # (tokens): a number for each pair of spellings in each stretch
    rarity: Array  # (tokens): 1 / (STRENGTH · P(w))

    @classmethod
    def of(cls, lists: Hypotheses, spellings: Array, unigram_log10: Array) -> "Support":
        sizes = np.diff(lists.hypotheses[lists.utterances])
        documents = np.repeat(_stretches(lists.starts, sizes / np.diff(lists.utterances)), sizes)
        span = int(spellings.max()) + 1
        words = group(documents * span + spellings).local
        before = np.r_[END, spellings[:-1]]  # The previous hypothesis's END stands for <s>.
        bigrams = group(words * np.int64(span) + before).local
        rarity = np.exp(np.maximum(unigram_log10, _MIN_LOG10) * -math.log(10)) / STRENGTH
        return cls(lists, words, bigrams, rarity)

    def features(self, posteriors: Array) -> dict[str, Array]:
        words, bigrams = np.empty((2, len(self.words)))
        for items, others in ((self.words, words), (self.bigrams, bigrams)):
            _count_others(items, self.lists, posteriors, np.zeros((items.max() + 1, 2)), others)
        is_word = self.lists.tokens.keys != UNCOUNTED  # A decoder's <unk> may be any word.
        words = np.log1p(np.maximum(words, 0) * self.rarity) * is_word
        bigrams *= is_word & np.r_[True, is_word[:-1]]
        unknown = self.lists.tokens.ids == UNKNOWN
        columns = words * ~unknown, words * unknown, np.log1p(np.maximum(bigrams, 0))
        sums = (np.add.reduceat(column, self.lists.hypotheses[:-1]) for column in columns)
        return dict(zip(SUPPORT_FEATURES, sums, strict=True))
