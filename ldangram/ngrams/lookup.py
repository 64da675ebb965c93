"""Find tokens' n-grams, and their probabilities under the baseline. There is no other search.

Most reads miss the processor's cache, and each depends on the one before. So a block of tokens
takes each step together, asking ahead for what the next step reads. Whether an n-gram is there
cannot be foreseen, so these loops read row 0 in its place, and never branch on it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, kernel
from ..jit.intrinsics import multiplicative_hash, prefetch, select, wrapped_sum
from ..jit.vectors import LANES, clip, least_rise, load, log, store
from ..numeric import at, of_order, prefetch_at, small_exp
from ..store.schema import LOG_ZERO
from ..text.symbols import BEGIN, END

STEP = 128  # tokens that take each step together
# A line of hints has 16 slots, for this many n-grams on average. One that overflowed ends in FULL.
ROWS_PER_LINE, FULL = 12, 0xFFFFFFFF
_MIN_FEATURE = 1e-9
MAX_LOG10 = 300  # float64 holds little more, either way.
NO_HINTS = np.frombuffer(b"", np.uint32).reshape(0, LANES)  # read-only, as mapped ones are


class Trie(NamedTuple):
    """The first four are `Column`s from a folder, and compact arrays from a packed file."""

    words: Any
    values: Any
    offsets: Any
    backoffs: Any
    hints: Array  # (lines, 16), or no lines
    unigrams: Array  # P(w)
    interpolated: bool  # Values are masses. Otherwise they and the backoffs are ARPA's log10s.
    ceiling: float  # on a probability


class Found(NamedTuple):
    """A block of tokens in the tables. Each array is (order, tokens), but for the last two."""

    rows: Array  # [n, t] is the n-gram of n + 1 words that ends at token t, or -1
    histories: Array  # and the n words before t, or -1
    successors: Array  # how many those histories have
    backoffs: Array  # those histories', or 1
    probabilities: Array  # of token t, after those n words
    lengths: Array  # (tokens): of the longest n-gram found
    spare: Array  # (4, STEP)

    @classmethod
    def allocate(cls, order: int, tokens: int) -> "Found":
        rows, histories, successors = np.zeros((3, order, tokens), np.int64)
        backoffs, probabilities = np.ones((2, order, tokens))
        lengths, spare = np.zeros(tokens, np.int8), np.zeros((4, STEP), np.int64)
        return cls(rows, histories, successors, backoffs, probabilities, lengths, spare)

    @property
    def baseline(self) -> Array:
        return self.probabilities[-1]


@inline_kernel
def hint_for(first: int, successors: int, word: int) -> tuple[int, int]:
    """The line of hints and the tag for a word after the history whose rows start at `first`.

    An n-gram's slot holds its tag plus its place among those rows, modulo 2³².
    """
    mixed = multiplicative_hash(wrapped_sum(multiplicative_hash(first), word))
    row = first + ((mixed >> 32 & FULL) * successors >> 32)
    return np.int64(np.uint64(row) // np.uint64(ROWS_PER_LINE)), mixed & FULL  # type: ignore[return-value]


@inline_kernel
def _probe(
    hints: Array, words: Any, tokens: Array, sizes: Array, rows: Array, spare: Array, count: int
) -> int:
    """As `_search`, by the hints. Returns how many tokens it leaves listed, being in doubt."""
    listed, firsts, lines, tags = spare[0], spare[1], spare[2], spare[3]
    for i in range(count):
        t = np.uint64(listed[i])
        lines[i], tags[i] = hint_for(firsts[t], sizes[t], tokens[t])
        prefetch(hints, lines[i] * LANES)
    for i in range(count):
        t = np.uint64(listed[i])
        place = least_rise(hints, lines[i] * LANES, tags[i])
        rows[t] = select(place < sizes[t], firsts[t] + place, -1)
        prefetch_at(words, max(rows[t], 0))
    doubtful = 0
    for i in range(count):
        t = np.uint64(listed[i])
        is_other = at(words, max(rows[t], 0)) != tokens[t]
        is_full = hints[np.uint64(lines[i]), LANES - 1] == FULL
        listed[doubtful] = t
        doubtful += select(rows[t] >= 0, is_other, is_full)
    return doubtful


@inline_kernel
def _search(words: Any, tokens: Array, sizes: Array, rows: Array, spare: Array, count: int) -> None:
    """Set `rows` (tokens) for the `count` tokens that `spare[0]` lists, by binary searches in step.

    A token is sought among the `sizes` rows that start at `spare[1]`.
    """
    listed, starts, going, left = spare[0], spare[1], spare[2], spare[3]
    searches = count
    for i in range(count):
        t = np.uint64(listed[i])
        # Successors are distinct and ascend, so a common word is among the first few.
        going[i], left[t] = t, min(sizes[t], tokens[t] + 1)
        prefetch_at(words, starts[t] + (left[t] >> 1))
    while searches:
        steps, searches = searches, 0
        for step in range(steps):
            t = np.uint64(going[step])
            half = left[t] >> 1
            start = starts[t] + select(at(words, starts[t] + half) <= tokens[t], half, 0)
            size = left[t] - half
            starts[t], left[t], going[searches] = start, size, t
            searches += size > 1
            prefetch_at(words, start + (size >> 1))
    for i in range(count):
        t = np.uint64(listed[i])
        rows[t] = select(at(words, starts[t]) == tokens[t], starts[t], -1)


@kernel
def find_successors(
    words: Array, bounds: Array, histories: Array, tokens: Array, rows: Array, spare: Array
) -> None:
    """Set `rows` to each token's after its history in one order's table, or -1.

    `bounds` are that table's offsets, a history may be -1, and `spare` is (5, STEP).
    """
    for start in range(0, len(tokens), STEP):
        part, sizes, count = tokens[start : start + STEP], spare[4], 0
        for t in range(len(part)):
            history = max(histories[start + t], 0)
            spare[1, t], sizes[t] = bounds[history], bounds[history + 1] - bounds[history]
            rows[start + t], spare[0, count] = -1, t
            count += (histories[start + t] >= 0) & (sizes[t] > 0)
        _search(words, part, sizes, rows[start:], spare, count)


@inline_kernel
def _history_after(token: int, row: int, length: int) -> int:
    """A new sentence starts after `</s>`, and its only history is `<s>`."""
    return select(token == END, BEGIN if length == 1 else -1, row)


@inline_kernel
def follow(tokens: Array, shorter: Array, length: int, first: int, histories: Array) -> int:
    """Set each token's history of `length` words, and return that of the token after the last.

    `shorter` has the rows of that length which end at the tokens. `first` is the first's history.
    """
    for t in range(len(tokens)):
        histories[t], first = first, _history_after(tokens[t], shorter[t], length)
    return first


@inline_kernel
def _find_order(trie: Trie, n: int, tokens: Array, start: int, found: Found) -> None:
    """The n-grams of n + 1 words, for `tokens`, whose columns of `found` begin at `start`."""
    histories, rows = found.histories[n][start:], found.rows[n][start:]
    sizes = found.successors[n][start:]
    shorter, listed, firsts = found.rows[n - 1][start:], found.spare[0], found.spare[1]
    backoffs, stored_backoffs = found.backoffs[n][start:], of_order(trie.backoffs, n - 1)
    count = 0
    for t in range(len(tokens)):
        history = max(histories[t], 0)
        first = np.int64(at(trie.offsets, history))
        size = select(histories[t] >= 0, at(trie.offsets, history + 1) - first, 0)
        firsts[t], sizes[t], backoffs[t] = first, size, at(stored_backoffs, history)
        rows[t], listed[count] = -1, t
        count += (size > 0) & (shorter[t] >= 0)  # An n-gram's suffix is one too.
    words = of_order(trie.words, n)
    if len(trie.hints):
        count = _probe(trie.hints, words, tokens, sizes, rows, found.spare, count)
    _search(words, tokens, sizes, rows, found.spare, count)
    for t in range(len(tokens) if n + 1 < len(found.rows) else 0):
        prefetch_at(trie.offsets, max(rows[t], 0))


@inline_kernel
def _power_of_ten(log10: float) -> float:
    """Within 1e-8 of its value. It vectorises."""
    power = small_exp(min(max(log10, -MAX_LOG10), MAX_LOG10) * math.log(10.0))
    return power if log10 > LOG_ZERO else 0.0


@inline_kernel
def _back_off(trie: Trie, found: Found, count: int) -> None:
    """The probabilities of the first `count` tokens, and the lengths of their n-grams."""
    kept = 1.0 if trie.interpolated else 0.0  # of the lower order, by an n-gram that is there
    for n in range(len(found.rows)):
        rows, histories, stored = found.rows[n], found.histories[n], of_order(trie.values, n)
        values, backoffs = found.probabilities[n], found.backoffs[n]
        shorter = found.probabilities[n - 1]
        for t in range(count):
            values[t] = at(stored, max(rows[t], 0))
        for t in range(0 if trie.interpolated else count):
            values[t] = _power_of_ten(values[t])
        for t in range(count if n and not trie.interpolated else 0):
            backoffs[t] = _power_of_ten(backoffs[t])
        for t in range(count if n else 0):
            backoffs[t] = backoffs[t] if histories[t] >= 0 else 1.0
            backed_off = min(backoffs[t] * shorter[t], 10.0**MAX_LOG10)
            value = values[t] + kept * backed_off
            values[t] = value if rows[t] >= 0 else backed_off
        for t in range(count):
            found.lengths[t] = found.lengths[t] + (rows[t] >= 0) if n else 1
    for t in range(count):
        values[t] = min(values[t], trie.ceiling)


@inline_kernel
def find_ngrams(trie: Trie, tokens: Array, running: bool, context: Array, found: Found) -> None:
    """Fill `found` for `tokens`. `context` (order) holds the first token's histories.

    Running tokens follow one another and move `context` on. Others are all its alternatives.
    """
    for start in range(0, len(tokens), STEP):
        part, words = tokens[start : start + STEP], found.rows[0][start:]
        for t in range(len(part)):
            words[t] = part[t]
            prefetch_at(trie.offsets, part[t])
            prefetch_at(of_order(trie.values, 0), part[t])
        for n in range(1, len(context)):
            histories = found.histories[n][start:]
            if running:
                context[n] = follow(part, found.rows[n - 1][start:], n, context[n], histories)
            for t in range(0 if running else len(part)):
                histories[t] = context[n]
            _find_order(trie, n, part, start, found)
    _back_off(trie, found, len(tokens))


@inline_kernel
def take_logarithms(features: Array, row: int, count: int) -> None:
    """Of the first `count` values in a row of `features`, which is whole vectors wide."""
    start = row * features.shape[1]
    for first in range(start, start + count, LANES):
        store(features, first, log(clip(load(features, first), _MIN_FEATURE, 1 / _MIN_FEATURE)))


@inline_kernel
def describe_histories(found: Found, longest: int, count: int, features: Array) -> None:
    """What gates know of the histories of 1 to `longest` words, in three rows of `features` each.

    Those are whether the model has it, ln backoff, and ln(1 + successors). An absent one gives 0.
    """
    for n in range(1, min(longest + 1, len(found.histories))):
        histories, backoffs, row = found.histories[n], found.backoffs[n], 3 * n - 3
        for t in range(count):
            features[row, t], features[row + 1, t] = histories[t] >= 0, backoffs[t]
            features[row + 2, t] = np.int32(1 + found.successors[n, t])
        for part in range(1, 3):
            take_logarithms(features, row + part, count)
