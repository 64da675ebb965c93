"""Find tokens' n-grams, and their Kneser-Ney probabilities. There is no other search of a model."""

from typing import Any, NamedTuple

import numpy as np

from ..numeric.compact import ask, at, at_order, find
from ..numeric.jit import Array, inline_kernel
from ..numeric.vectors import LANES
from ..text.symbols import BEGIN, END

# Binary searches that advance in step, so that their cache misses overlap.
SEARCHES = 32


class Trie(NamedTuple):
    """The first four are plain arrays from a folder, and compact ones from a packed file."""

    words: Any
    offsets: Any
    masses: Any
    backoffs: Any
    unigrams: Array
    histories: int


class Found(NamedTuple):
    """A block of tokens in the tables. A row is -1 where the model has no such n-gram."""

    rows: Array  # (order, tokens): [n, t] is the n-gram of n + 1 words that ends at token t
    histories: Array  # (order, tokens): and the n words before t
    baseline: Array  # (tokens): P_kn
    lengths: Array  # (tokens): of the longest n-gram found
    sizes: Array  # (SEARCHES): for `search`

    @classmethod
    def allocate(cls, order: int, tokens: int) -> "Found":
        rows, histories = np.zeros((2, order, tokens), np.int64)
        sizes = np.zeros(SEARCHES, np.int64)
        return cls(rows, histories, np.zeros(tokens), np.zeros(tokens, np.int8), sizes)


@inline_kernel
def _prefetch_probes(words: Any, start: int, size: int) -> None:
    """Ask for what the next two steps of a search may read, or for all that its last will."""
    quarter = size >> 2 if size > LANES else 0
    ask(words, start + (size >> 1))
    ask(words, start + quarter)
    ask(words, start + size - 1 - quarter)


@inline_kernel
def search(words: Any, offsets: Any, tokens: Array, rows: Array, sizes: Array) -> None:
    """Turn `rows` from each token's history into its place among that history's successors.

    `words` and `offsets` are a table, or a part of one. The others have a value for each token.
    """
    largest = 0
    for t in range(len(tokens)):
        history = rows[t]
        # Successors are distinct and ascend, so a common word is among the first few.
        first = at(offsets, history) if history >= 0 else 0
        size = min(at(offsets, history + 1) - first, tokens[t] + 1) if history >= 0 else 0
        rows[t], sizes[t] = first if size else 0, size
        _prefetch_probes(words, rows[t], sizes[t])
        largest = max(largest, sizes[t])
    while largest > LANES:
        for t in range(len(tokens)):
            half = sizes[t] >> 1 if sizes[t] > LANES else 0
            rows[t] += half * (at(words, rows[t] + half) <= tokens[t])
            sizes[t] -= half
            _prefetch_probes(words, rows[t], sizes[t])
        largest -= largest >> 1
    for t in range(len(tokens)):
        rows[t] = find(words, rows[t], sizes[t], tokens[t])


@inline_kernel
def _history_after(token: int, row: int, length: int) -> int:
    """A new sentence starts after `</s>`, and its only history is `<s>`."""
    if token == END:
        return BEGIN if length == 1 else -1
    return row


@inline_kernel
def follow(tokens: Array, shorter: Array, length: int, first: int, histories: Array) -> int:
    """Set each token's history of `length` words, and return that of the token after the last.

    `shorter` has the rows of that length which end at the tokens. `first` is the first's history.
    """
    for t in range(len(tokens)):
        histories[t], first = first, _history_after(tokens[t], shorter[t], length)
    return first


@inline_kernel
def _interpolate(trie: Trie, found: Found, count: int) -> None:
    """P_kn for the first `count` tokens, and the length of the longest n-gram found."""
    rows, histories = found.rows, found.histories
    for t in range(count):
        probability = np.float64(trie.unigrams[rows[0, t]])
        length = 1
        for n in range(1, len(rows)):
            if histories[n, t] < 0:
                break
            probability *= at_order(trie.backoffs, n - 1, histories[n, t])
            if rows[n, t] >= 0:
                probability += at_order(trie.masses, n, rows[n, t])
                length = n + 1
        found.baseline[t], found.lengths[t] = probability, length


@inline_kernel
def find_ngrams(trie: Trie, tokens: Array, running: bool, context: Array, found: Found) -> None:
    """Fill `found` for `tokens`. `context` (order) holds the first token's histories.

    Running tokens follow one another and move `context` on. Others are all its alternatives.
    """
    for history in context[2:]:  # So that the first token's searches overlap.
        if history >= 0:
            ask(trie.words, at(trie.offsets, history))
    for start in range(0, len(tokens), SEARCHES):
        stop = min(start + SEARCHES, len(tokens))
        part = tokens[start:stop]
        for t in range(start, stop):
            found.rows[0, t] = tokens[t]
        for n in range(1, len(context)):
            shorter, rows = found.rows[n - 1][start:stop], found.rows[n][start:stop]
            histories = found.histories[n][start:stop]
            if running:
                context[n] = follow(part, shorter, n, context[n], histories)
            for t in range(len(part)):
                histories[t] = histories[t] if running else context[n]
                rows[t] = histories[t] if shorter[t] >= 0 else -1  # No suffix, so no n-gram.
            search(trie.words, trie.offsets, part, rows, found.sizes)
            for row in rows:
                ask(trie.masses, row)
                if 0 <= row < trie.histories:
                    ask(trie.offsets, row)
                    ask(trie.backoffs, row)
    _interpolate(trie, found, len(tokens))
