"""The document cache: for n from 1 to the order, p ← (c(h w) + s_n · p) / (c(h) + s_n).

c counts the n-grams earlier in the document. The cache's whole state is the recent tokens, in
an array that is never changed, so copying it costs nothing.
"""

import numpy as np

from ..numeric.jit import Array, inline_kernel, kernel
from ..text.symbols import END

WINDOW_TOKENS = 20_000
# s_1, s_2, and s_n for every higher order, chosen on the development text.
STRENGTHS = (20_000.0, 300.0, 25.0)
# A document starts as a sentence does: just after the end of another.
NO_TOKENS = np.array([END], np.int32)


def _strengths(order: int) -> Array:
    return np.array([STRENGTHS[min(n, len(STRENGTHS) - 1)] for n in range(order)])


@inline_kernel
def _count_history(text: Array, t: int, earlier: int, counts: Array) -> None:
    """Add what followed at `earlier` to c(h) and c(h w), for as much history as it shares."""
    for n in range(1, len(counts)):
        if text[earlier - n] != text[t - n]:
            break
        counts[n, 0] += 1
        counts[n, 1] += text[earlier] == text[t]
        if text[t - n] == END:
            break


@kernel
def _terms(
    text: Array,
    start: int,
    ends: Array,
    strengths: Array,
    window: int,
    heads: Array,
    links: Array,
    counts: Array,
    terms: Array,
) -> None:
    """`links` chains each position to the last with a word of the same hash, from `heads`."""
    document, document_start = 0, 1
    for t in range(len(text)):
        bucket = text[t] & (len(heads) - 1)
        links[t], heads[bucket] = heads[bucket], t
        if t < start:
            continue
        while document < len(ends) and start + ends[document] <= t:
            document_start = start + ends[document]
            document += 1
        oldest = max(document_start, t - window)
        for n in range(len(counts)):
            counts[n, 0] = counts[n, 1] = 0
        counts[0, 0] = t - oldest
        earlier = links[t]
        while earlier >= oldest:
            counts[0, 1] += text[earlier] == text[t]
            earlier = links[earlier]
        earlier = links[t - 1]
        while earlier >= oldest - 1:
            _count_history(text, t, earlier + 1, counts)
            earlier = links[earlier]
        added, kept = 0.0, 1.0
        for n in range(len(counts)):
            added = (counts[n, 1] + strengths[n] * added) / (counts[n, 0] + strengths[n])
            kept = strengths[n] * kept / (counts[n, 0] + strengths[n])
        terms[0, t - start], terms[1, t - start] = added, kept


def cache_terms(
    recent: Array, tokens: Array, ends: Array, order: int
) -> tuple[Array, Array, Array]:
    """(added, kept) such that each token's p becomes added + kept · p, and the recent tokens."""
    text = np.concatenate((recent, tokens))
    heads = np.full(1 << min(len(text).bit_length(), 16), -1, np.int32)
    links, counts = np.empty(len(text), np.int32), np.empty((order, 2), np.int64)
    terms = np.empty((2, len(tokens)))
    _terms(text, len(recent), ends, _strengths(order), WINDOW_TOKENS, heads, links, counts, terms)
    if len(ends):
        text = np.concatenate((NO_TOKENS, tokens[ends[-1] :]))
    return terms[0], terms[1], text[-WINDOW_TOKENS - order :].copy()


def cache_distribution(recent: Array, probabilities: Array, order: int) -> Array:
    """The cache applied to a probability for every word."""
    earlier = np.arange(max(1, len(recent) - WINDOW_TOKENS), len(recent))
    for n, strength in enumerate(_strengths(order)):
        if n > 1 and recent[1 - n] == END:
            break
        if n:
            earlier = earlier[recent[earlier - n] == recent[-n]]
        counts = np.bincount(recent[earlier], minlength=len(probabilities))
        probabilities = (counts + strength * probabilities) / (len(earlier) + strength)
    return probabilities
