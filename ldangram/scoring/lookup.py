"""Find tokens' n-grams in the mapped tables, and their Kneser-Ney probabilities.

`rows[n, t]` is the row of the n-gram of n + 1 words that ends at token t, and `histories[n, t]`
that of the n words before it. Either is -1 where the model has no such n-gram.
"""

from typing import NamedTuple

import numpy as np

from ..numeric.intrinsics import prefetch
from ..numeric.jit import Array, inline_kernel, kernel
from ..text.symbols import BEGIN, END

# Binary searches that advance in step, so that their cache misses overlap.
SEARCHES = 32


class Trie(NamedTuple):
    words: Array
    offsets: Array
    masses: Array
    backoffs: Array


@kernel
def _search(
    trie: Trie, tokens: Array, histories: Array, shorter: Array, rows: Array, sizes: Array
) -> None:
    """Look for each token among its history's successors."""
    largest = 0
    for t in range(len(tokens)):
        possible = histories[t] >= 0 and shorter[t] >= 0
        rows[t] = trie.offsets[histories[t]] if possible else 0
        sizes[t] = trie.offsets[histories[t] + 1] - rows[t] if possible else 0
        prefetch(trie.words, rows[t] + (sizes[t] >> 1))
        largest = max(largest, sizes[t])
    while largest > 1:
        for t in range(len(tokens)):
            if sizes[t] > 1:
                half = sizes[t] >> 1
                rows[t] += half * (trie.words[rows[t] + half] <= tokens[t])
                sizes[t] -= half
                prefetch(trie.words, rows[t] + (sizes[t] >> 1))
        largest -= largest >> 1
    for t in range(len(tokens)):
        if sizes[t] == 0 or trie.words[rows[t]] != tokens[t]:
            rows[t] = -1
        prefetch(trie.offsets, rows[t])
        prefetch(trie.masses, rows[t])
        prefetch(trie.backoffs, rows[t])


@inline_kernel
def _history_after(token: int, row: int, length: int) -> int:
    """A new sentence starts after `</s>`, and its only history is `<s>`."""
    if token == END:
        return BEGIN if length == 1 else -1
    return row


@kernel
def find_ngrams(
    trie: Trie,
    tokens: Array,
    running: bool,
    context: Array,
    rows: Array,
    histories: Array,
    sizes: Array,
) -> None:
    """`context` holds the first token's histories.

    Running tokens follow one another and move `context` on. Others are all its alternatives.
    """
    for start in range(0, len(tokens), SEARCHES):
        stop = min(start + SEARCHES, len(tokens))
        for t in range(start, stop):
            rows[0, t] = tokens[t]
        for n in range(1, len(context)):
            for t in range(start, stop):
                histories[n, t] = context[n]
                if running:
                    context[n] = _history_after(tokens[t], rows[n - 1, t], n)
            _search(
                trie,
                tokens[start:stop],
                histories[n][start:stop],
                rows[n - 1][start:stop],
                rows[n][start:stop],
                sizes,
            )


@kernel
def interpolate(trie: Trie, rows: Array, histories: Array, baseline: Array, lengths: Array) -> None:
    """P_kn for each token, and the length of the longest n-gram found."""
    for t in range(len(baseline)):
        probability = np.float64(trie.masses[rows[0, t]])
        length = 1
        for n in range(1, len(rows)):
            if histories[n, t] < 0:
                break
            probability *= trie.backoffs[histories[n, t]]
            if rows[n, t] >= 0:
                probability += trie.masses[rows[n, t]]
                length = n + 1
        baseline[t], lengths[t] = probability, length
