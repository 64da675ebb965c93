"""The exchange algorithm (Kneser and Ney, 1993): move each word to the class that suits it best.

With N(c, d) the bigrams from class c to class d, and f(x) = x · ln x, it raises the likelihood

    Σ f(N(c, d)) − Σ f(N(c, ·)) − Σ f(N(·, d))

The bigrams are streamed, a batch of words at a time. All threads choose classes for a batch's words
from the same counts, and then the moves are made in order. So the threads do not change the result.
"""

from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from ..engine import Engine, on_threads
from ..jit import Array, inline_kernel, kernel
from ..jit.vectors import LANES, Vector, broadcast, clip, load, log, padded, store
from ..ngrams.index import Counts
from ..store.rows import Rows, Span, cut
from ..text.symbols import RESERVED_WORDS

FIRST_CLASS = len(RESERVED_WORDS)  # Each of those words is alone in the class of its own id.
PASSES = 4
# Only so many of the commonest words are exchanged, or count as neighbours. That bounds the memory.
# Each of the others is given its best class in the last pass.
MAX_EXCHANGED = 1 << 18
# A batch has about this share of the tokens, so that its moves hardly change one another's gains.
_BATCHES, _MIN_BATCH_TOKENS, _MAX_BATCH_TOKENS = 512, 32, 1 << 17
_WORDS_PER_READ = 1 << 16
_MIN_SHARED_WORDS = 16  # A batch with fewer is not worth waking the threads for.
_MIN_COUNT, _MIN_RATIO = 1e-9, 1 + 2.0**-20


class Neighbours(NamedTuple):
    """Some words' bigrams on one side."""

    bounds: Array  # (words + 1)
    words: Array
    counts: Array


class Batch(NamedTuple):
    first: int  # its first word's id
    sides: tuple[Neighbours, Neighbours]  # the words after each, and those before


class Clustering(NamedTuple):
    """Counts are float64, which holds them exactly. Rows are padded to whole vectors."""

    classes: Array  # of the words that are exchanged
    pairs: Array  # (2, C, C): [side, d, c] is how often class c has a neighbour of class d there
    totals: Array  # (2, C): how often it has any

    @classmethod
    def first(cls, words: int, size: int) -> "Clustering":
        """The commonest words have a class each, and all the rest share the last of `size`."""
        classes = np.arange(min(words, MAX_EXCHANGED)).clip(max=size - 1).astype(np.int16)
        return cls(classes, np.zeros((2, size, padded(size))), np.zeros((2, padded(size))))


def memory_for(classes: int) -> int:
    """The counts of the pairs, and a batch."""
    return 16 * padded(FIRST_CLASS + classes) ** 2 + 64 * (MAX_EXCHANGED + _MAX_BATCH_TOKENS)


@inline_kernel
def _add_word(state: Clustering, batch: Batch, i: int, sides: int, sign: int) -> None:
    """Add the bigrams on the first `sides` of a batch's word `i`, times `sign`, to its class's."""
    word = batch.first + i
    own = state.classes[word]
    for side in range(sides):
        bounds, words, counts = batch.sides[side]
        for row in range(bounds[i], bounds[i + 1]):
            # A word that follows itself is on both sides, and is one bigram.
            if words[row] < len(state.classes) and not (side and words[row] == word):
                other, amount = state.classes[words[row]], sign * counts[row]
                state.pairs[side, other, own] += amount
                state.pairs[1 - side, own, other] += amount
                state.totals[side, own] += amount
                state.totals[1 - side, other] += amount


@kernel
def count_pairs(state: Clustering, batch: Batch) -> None:
    """Add the bigrams that start with a batch's words."""
    for i in range(min(len(batch.sides[0].bounds) - 1, len(state.classes) - batch.first)):
        _add_word(state, batch, i, 1, 1)


@kernel
def move_words(state: Clustering, batch: Batch, chosen: Array) -> None:
    """Put each of a batch's words in the class that is `chosen` for it."""
    for i in range(min(len(chosen), len(state.classes) - batch.first)):
        for sign in range(-1, 2 if chosen[i] != state.classes[batch.first + i] else -1, 2):
            _add_word(state, batch, i, 2, sign)
            state.classes[batch.first + i] = chosen[i]


@inline_kernel
def _rise(x: Vector, amount: Vector) -> Vector:
    """f(x + amount) − f(x), in a form that float32 does not lose to cancelling when x is large."""
    x = clip(x, _MIN_COUNT, np.inf)
    ratio = clip((x + amount) / x, _MIN_RATIO, np.inf)
    return amount * (log(x + amount) + log(ratio) / (ratio - 1))


@inline_kernel
def _add_rises(row: Array, amount: float, sign: int, gains: Array) -> None:
    """Add to `gains` (C) what adding `amount` to each of `row` (C) would add to its f."""
    for c in range(0, len(gains), LANES):
        store(gains, c, load(gains, c) + sign * _rise(load(row, c), broadcast(amount)))


@inline_kernel
def _find_gains(state: Clustering, old: int, near: Array, repeats: float, spare: Array) -> None:
    """Set `spare[0]` to the likelihood's gain from adding a word to each class.

    `near` (2, C) counts its neighbours by class, and `repeats` how often it follows itself. Each
    count is read as it would be with the word taken out of its class `old`, if that is not −1.
    """
    gains, row, after, before = spare[0], spare[1], spare[2], spare[3]
    size, is_in = state.pairs.shape[1], old >= 0
    for c in range(len(gains)):
        gains[c], after[c], before[c] = 0, near[0, c], near[1, c]
    for side in range(2):
        total = repeats
        for d in range(size):
            if near[side, d]:
                total, counts = total + near[side, d], state.pairs[side, d]
                for c in range(len(row)):
                    row[c] = counts[c]
                for c in range(size if d == old else 0):
                    row[c] = counts[c] - near[1 - side, c]
                if is_in:
                    both = (d == old) * (near[1 - side, d] + repeats)
                    row[old] = counts[old] - near[side, d] - both
                _add_rises(row, near[side, d], 1, gains)
        for c in range(len(row)):
            row[c] = state.totals[side, c] - total * (c == old)
        _add_rises(row, total, -1, gains)
    # N(c, c) gains from both sides at once, where the loop above took each alone.
    for c in range(size):
        row[c] = state.pairs[0, c, c] - (near[0, c] + near[1, c] + repeats) * (c == old)
    for c in range(0, len(gains), LANES):
        x, left = load(row, c), load(before, c)
        together = _rise(x + load(after, c), left + repeats)
        store(gains, c, load(gains, c) + (together - _rise(x, left)))


@kernel
def choose_classes(
    state: Clustering, batch: Batch, start: int, step: int, near: Array, spare: Array, chosen: Array
) -> None:
    """Set `chosen` for every `step`th word of a batch. `near` is (2, C), and `spare` (4, C)."""
    size, gains = state.pairs.shape[1], spare[0]
    for i in range(start, len(chosen), step):
        word, repeats = batch.first + i, 0.0
        for side in range(2):
            bounds, words, counts = batch.sides[side]
            for c in range(size):
                near[side, c] = 0
            for row in range(bounds[i], bounds[i + 1]):
                if words[row] == word:
                    repeats = np.float64(counts[row])
                elif words[row] < len(state.classes):
                    near[side, np.uint64(state.classes[np.uint64(words[row])])] += counts[row]
        old = state.classes[word] if word < len(state.classes) else -1
        _find_gains(state, old, near, repeats, spare)
        best = old if old >= 0 else size - 1
        for c in range(FIRST_CLASS, size if word >= FIRST_CLASS else 0):
            best = c if gains[c] > gains[best] else best
        chosen[i] = best


def _batch_spans(word_counts: Rows, tokens: int) -> Iterator[Span]:
    """A word that would fill a batch has one to itself."""
    most = min(max(tokens // _BATCHES, _MIN_BATCH_TOKENS), _MAX_BATCH_TOKENS)
    for span in cut(len(word_counts), _WORDS_PER_READ):
        counts = word_counts.read(*span)
        is_large = (counts >= most) | (np.arange(*span) < FIRST_CLASS)
        is_last = is_large | np.r_[is_large[1:], True]
        is_last |= np.diff(np.cumsum(counts, dtype=np.int64) // most, prepend=0) > 0
        ends = span.start + 1 + np.flatnonzero(is_last)
        yield from map(Span._make, pairwise([span.start, *ends]))


def _read_neighbours(bigrams: Counts, words: Span) -> Neighbours:
    """Neighbours are in order of id, so a word's first `MAX_EXCHANGED` are all that can count."""
    bounds = bigrams.table.bounds(words)
    bounds = bounds.clip(max=bounds[0] + MAX_EXCHANGED) if words.size == 1 else bounds
    rows = Span(int(bounds[0]), int(bounds[-1]))
    counts = bigrams.counts.read(*rows).astype(np.int64)
    return Neighbours(bounds - rows.start, bigrams.table.words(rows), counts)


def _choose(state: Clustering, batch: Batch, threads: int) -> Array:
    chosen, width = np.empty(len(batch.sides[0].bounds) - 1, np.int16), state.totals.shape[1]
    starts, copies = count(), threads if len(chosen) >= _MIN_SHARED_WORDS else 1

    def work() -> None:
        near, spare = np.zeros((2, width)), np.zeros((4, width), np.float32)
        choose_classes(state, batch, next(starts), copies, near, spare, chosen)

    on_threads(work, copies, copies)
    return chosen


def exchange(
    engine: Engine, word_counts: Rows, sides: Sequence[Counts], tokens: int, classes: int
) -> Iterator[tuple[Span, Array]]:
    """Every word's class, a span at a time. `sides` are the bigrams by first and second word."""
    words = len(word_counts)
    state = Clustering.first(words, FIRST_CLASS + classes)
    with engine.progress.meter("clustering", (PASSES + 1) * tokens, 1) as advance:
        for number in range(PASSES + 1):
            for span in _batch_spans(word_counts, tokens):
                if span.start >= MAX_EXCHANGED and number < PASSES:
                    break
                after, before = (_read_neighbours(side, span) for side in sides)
                batch = Batch(int(span.start), (after, before))
                if number == 0:
                    count_pairs(state, batch)
                else:
                    chosen = _choose(state, batch, engine.tasks_at_once)
                    move_words(state, batch, chosen)
                if number == PASSES:
                    yield span, chosen
                advance(int(after.counts.sum()))
