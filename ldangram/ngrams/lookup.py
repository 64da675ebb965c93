"""Find tokens' n-grams, and their Kneser-Ney probabilities. There is no other search of a model.

Whether an n-gram is there cannot be foreseen, so these loops read row 0 in its place, and never
branch on it.
"""

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, select
from ..jit.vectors import LANES
from ..numeric import at, at_order, find, prefetch_at
from ..text.symbols import BEGIN, END

# Binary searches that advance in step, so that their cache misses overlap.
SEARCHES = 128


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
    backoffs: Array  # (order, tokens): those histories', or 1
    baseline: Array  # (tokens): P_kn
    lengths: Array  # (tokens): of the longest n-gram found
    spare: Array  # (2, SEARCHES): for `search`

    @classmethod
    def allocate(cls, order: int, tokens: int) -> "Found":
        rows, histories = np.zeros((2, order, tokens), np.int64)
        backoffs, lengths = np.ones((order, tokens), np.float32), np.zeros(tokens, np.int8)
        spare = np.zeros((2, SEARCHES), np.int64)
        return cls(rows, histories, backoffs, np.zeros(tokens), lengths, spare)


@inline_kernel
def _prefetch_probes(words: Any, start: int, size: int) -> None:
    """Ask for what the next two steps of a search may read, or for all that its last will."""
    quarter = select(size > LANES, size >> 2, 0)
    prefetch_at(words, start + (size >> 1))
    prefetch_at(words, start + quarter)
    prefetch_at(words, start + size - 1 - quarter)


@inline_kernel
def search(words: Any, offsets: Any, tokens: Array, rows: Array, spare: Array) -> None:
    """Turn `rows` from each token's history into its place among that history's successors.

    `words` and `offsets` are a table, or a part of one. `spare` has two rows as long as `tokens`.
    """
    sizes, going, count = spare[0], spare[1], 0
    for t in range(len(tokens)):
        history, known = max(rows[t], 0), rows[t] >= 0
        first = at(offsets, history)
        # Successors are distinct and ascend, so a common word is among the first few.
        size, most = at(offsets, history + 1) - first, select(known, tokens[t] + 1, 0)
        size = select(size < most, size, most)
        rows[t], sizes[t], going[count] = select(size > 0, first, 0), size, t
        count += size > LANES
        _prefetch_probes(words, first, size)
    while count:
        steps, count = count, 0
        for step in range(steps):
            t = np.uint64(going[step])  # type: ignore[assignment]
            half = sizes[t] >> 1
            start = rows[t] + select(at(words, rows[t] + half) <= tokens[t], half, 0)
            size = sizes[t] - half
            rows[t], sizes[t], going[count] = start, size, t
            count += size > LANES
            _prefetch_probes(words, start, size)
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
def or_one(known: bool, value: Any) -> Any:
    """A finite float32 `value` if it is `known`, and otherwise 1."""
    return np.float32(known) * value + np.float32(not known)


@inline_kernel
def _interpolate(trie: Trie, found: Found, count: int) -> None:
    """P_kn for the first `count` tokens, and the length of the longest n-gram found."""
    for t in range(count):
        found.baseline[t], found.lengths[t] = at(trie.unigrams, found.rows[0, t]), 1
    for n in range(1, len(found.rows)):
        for t in range(count):
            history, row = found.histories[n, t], found.rows[n, t]
            backoff = or_one(history >= 0, at_order(trie.backoffs, n - 1, max(history, 0)))
            mass = np.float32(row >= 0) * at_order(trie.masses, n, max(row, 0))
            found.backoffs[n, t], found.baseline[t] = backoff, found.baseline[t] * backoff + mass
            found.lengths[t] += row >= 0


@inline_kernel
def find_ngrams(trie: Trie, tokens: Array, running: bool, context: Array, found: Found) -> None:
    """Fill `found` for `tokens`. `context` (order) holds the first token's histories.

    Running tokens follow one another and move `context` on. Others are all its alternatives.
    """
    for history in context[2:]:  # So that the first token's searches overlap.
        if history >= 0:
            prefetch_at(trie.words, at(trie.offsets, history))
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
                rows[t] = histories[t] | shorter[t] >> 63  # No suffix, so no n-gram.
            search(trie.words, trie.offsets, part, rows, found.spare)
            for row in rows:
                prefetch_at(trie.masses, max(row, 0))
                if n + 1 < len(context):
                    prefetch_at(trie.offsets, max(row, 0))
                    prefetch_at(trie.backoffs, max(row, 0))
    _interpolate(trie, found, len(tokens))
