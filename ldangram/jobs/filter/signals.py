"""Four signals of junk, from one pass with the cache and the open vocabulary.

| signal | value | junk |
|---|---|---|
| perplexity | Kneser-Ney's | high: gibberish, shuffled words, other languages |
| topic gain | Kneser-Ney's perplexity over the topics' | low: fluent nonsense |
| cache gain | the topics' perplexity over that with the cache | high: repetition and spam |
| recurrence | how much of the rare words was first seen well before | low: spliced text |
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...api.loaded import LoadedModel
from ...jit import Array, kernel, multiplicative_hash
from ...scoring.batches import Batch
from ...scoring.kernel import BASELINE, CACHED_TOPICS, TOPICS, Tokens
from ...scoring.scorer import Scores


class Signal(NamedTuple):
    name: str
    reason: str  # for dropping a document
    side: int  # 1 if junk is high, and -1 if it is low
    share: float  # of the good text that may be dropped, chosen on the development text


SIGNALS = (
    Signal("perplexity", "high_perplexity", 1, 0.28),
    Signal("topic_gain", "low_topic_gain", -1, 0.14),
    Signal("cache_gain", "high_cache_gain", 1, 0.17),
    Signal("recurrence", "low_recurrence", -1, 0.41),
)
LENGTHS = 2 ** np.arange(3, 15)  # in tokens, at which a document's start can be measured too
GAP_TOKENS = 120  # A word recurs if it was first seen this far back, or in the text's first half.
COMMON_WORD, MAX_RARITY = 3e-4, 6.0  # Rarity is min(ln(COMMON_WORD / P(word)), MAX_RARITY).

_SEEN_ROWS = 1 << 16  # in the hash table of rare words; a collision forgets the earlier word
_TOKENS, _BASELINE, _TOPICS, _CACHED, _RARE, _RECURRING = range(6)


@kernel
def _add_up(
    tokens: Tokens, log10: Array, unigrams: Array, ends: Array, seen: Array, first: int, sums: Array
) -> int:
    """Add each document's tokens to its row of `sums` (ends + 1, 1 + lengths, 6), at index 0.

    Index 1 + i gets a copy at `LENGTHS[i]` tokens, if there is one. A row of `seen` has a word's
    key, its document's number and its first position there. `first` numbers the first document.
    Returns the number for the next batch's first document.
    """
    start = 0
    for document in range(len(sums)):
        stop, total = ends[document] if document < len(ends) else len(tokens.ids), sums[document, 0]
        for t in range(start, stop):
            position = int(total[_TOKENS])
            total[_TOKENS] += 1
            total[_BASELINE] += log10[BASELINE, t]
            total[_TOPICS] += log10[TOPICS, t]
            total[_CACHED] += log10[CACHED_TOPICS, t]
            key = tokens.keys[t]
            rarity = COMMON_WORD / unigrams[key] if key >= 0 else math.inf
            if rarity > 1:
                weight = min(math.log(rarity), MAX_RARITY)
                entry = seen[(multiplicative_hash(key) >> 40) & (_SEEN_ROWS - 1)]
                if entry[0] != key or entry[1] != first + document:
                    entry[0], entry[1], entry[2] = key, first + document, position
                total[_RARE] += weight
                total[_RECURRING] += weight * (position - entry[2] > min(GAP_TOKENS, position // 2))
            if position & (position + 1) == 0:  # The count is a power of two.
                for length in range(1, sums.shape[1]):
                    for column in range(len(total) if LENGTHS[length - 1] == position + 1 else 0):
                        sums[document, length, column] = total[column]
        start = stop
    return first + len(ends)


class Measures(NamedTuple):
    """Along the second axis: whole documents, and then perhaps their starts at `LENGTHS`."""

    tokens: Array  # (documents, 1 + lengths): 0 where there is no such text
    values: Array  # (documents, 1 + lengths, signals): as log10, and recurrence as a square root


def _measures(sums: Array) -> Measures:
    tokens, baseline, topics, cached, rare, recurring = np.moveaxis(sums, -1, 0)
    logs = np.stack((-baseline, topics - baseline, cached - topics), axis=-1)
    recurrence = np.sqrt(recurring / np.maximum(rare, 1e-9))[..., None]
    return Measures(tokens, np.dstack((logs / np.maximum(tokens, 1)[..., None], recurrence)))


def plain_values(values: Array) -> Array:
    """The signals as they are reported: `Measures.values` without the logarithm or root."""
    return np.concatenate((10 ** values[..., :-1].clip(max=300), values[..., -1:] ** 2), axis=-1)


def measure(
    model: LoadedModel, scored: Iterator[tuple[Batch, Scores]], with_starts: bool = False
) -> Iterator[tuple[Batch, Measures]]:
    """Each batch, with the signals of the documents that end in it.

    The scores must be with the cache and the open vocabulary.
    """
    unigrams, seen = model.scorer.parameters.trie.unigrams, np.zeros((_SEEN_ROWS, 3), np.int64)
    carried, number = np.zeros((1 + with_starts * len(LENGTHS), 6)), 1
    for batch, scores in scored:
        sums = np.zeros((len(batch.ends) + 1, *carried.shape))
        sums[0] = carried
        number = _add_up(batch.tokens, scores.log10, unigrams, batch.ends, seen, number, sums)
        carried = sums[-1]
        yield batch, _measures(sums[:-1])
