"""The document cache: c(h w) / c(h) over the document so far, for four orders and three decays.

A common word counts for less than a rare one, since the model predicts it well anyway. An entry of
the hash table stands for an n-gram. It has a row of counts as an event, c(h w), and one as a
history, c(h). A row is a count for each decay, and the time of its last update. Decay is applied
only when a row is used, so a token costs O(1), and the four orders' rows make one vector.
A model with classes also has a row for each class: the sum of its words' counts at order 1.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ..jit import Array, Pinned, inline_kernel, kernel
from ..jit.intrinsics import multiplicative_hash, wrapped_sum
from ..jit.vectors import (
    LANES,
    Vector,
    broadcast,
    clip,
    exp2,
    load,
    load_quads,
    load_some,
    log,
    spread,
    store,
    store_quads,
    with_last,
)
from ..store.schema import MODEL_FEATURES
from ..text.symbols import END, UNKNOWN

# The modes of scoring. Tokens are taken as:
UPDATE = 0  # the document's next words, which the topics and the cache learn from
SPECULATE = 1  # the same, but the caller will undo them, so a full table must not restart
FROZEN = 2  # running words that leave the topics and the cache as they are
CANDIDATES = 3  # alternatives for the next word, each after the same history

ORDERS = 4
DECAYS = (1.0, 1 - 1 / 400, 1 - 1 / 40)
# At each order, a word of this unigram probability counts a half.
HALF_WEIGHTS = (3e-4, 1e-2, 1.0, 1.0)
MAX_COUNT, MAX_SUCCESSORS = 5000.0, 1500.0  # caps on the gate's features
BIAS = math.exp(-3)  # multiplies a cache expert's weight in the gate
# The gate sees each expert's success: a running mean of P_e / (P_e + SUCCESS_ODDS · P_kn).
SUCCESS_DECAY, SUCCESS_ODDS = 0.98, 4.0
# A table that reaches this many tokens starts again from the last quarter of them.
MAX_TOKENS = 1 << 16
UNDO_TOKENS = 256  # how many of its latest tokens a table can take back

# A token's key is its word id, or UNCOUNTED, or for an unknown word a lower number from its hash.
UNCOUNTED = -1
NONE, ROOT = 0, 1  # entries: one that stays 0, and the empty history
TOKENS, ENTRIES, UNDOABLE, RESTARTS = range(4)  # places in `CacheTable.sizes`
_PARENT, _NEXT, _SUCCESSORS = range(3)  # columns of `CacheTable.links`
_TINY = 1e-30
_LOG2_DECAYS = np.tile(np.log2([*DECAYS, 1]), ORDERS).astype(np.float32)
_INVERSE_HALVES = np.repeat(1 / np.array(HALF_WEIGHTS), 4).astype(np.float32)
# The first row is for words. The second is for </s>, which counts only after a history.
_WHOLE_WEIGHTS = np.array([[1] * LANES, [0] * 4 + [1] * (LANES - 4)], np.float32)
_FEATURE_CAPS = np.tile([MAX_COUNT] * 3 + [MAX_SUCCESSORS], ORDERS).astype(np.float32)


class CacheWords(NamedTuple):
    """What the cache needs to know of a model's words. Both arrays are read-only."""

    unigrams: Array = np.frombuffer(b"", np.float32)
    classes: Array = np.frombuffer(b"", np.int16)
    class_count: int = 0


class CacheTable(NamedTuple):
    """A chained hash table of one document's n-grams, with a log for undoing its latest tokens."""

    words: CacheWords
    sizes: Array  # TOKENS, ENTRIES, UNDOABLE and RESTARTS
    tokens: Array  # (capacity): their keys
    heads: Array  # the latest entry of each hash value
    keys: Array  # (entries): of the n-gram's last word
    links: Array  # (entries, 3): its history, the next entry of its hash, and its successors
    events: Array  # (entries, 4)
    histories: Array  # (entries, 4)
    undo_rows: Array  # (undoable, 9): the events, the histories, and ENTRIES before
    undo_counts: Array  # (undoable, 2, 16)
    classes: Array  # (classes, 16): a whole vector, of which only the first quad matters
    undo_classes: Array  # (undoable, 16)

    def add(self, keys: Array) -> None:
        """Count `keys`, which must fit, after the tokens that the table has."""
        cursor, found = np.zeros((2, ORDERS), np.int32)
        place = CacheCursor(cursor, found, np.empty(0, np.float32), np.empty(0, np.int64))
        replay(self, place, keys)

    @classmethod
    def allocate(cls, words: CacheWords, tokens: int, undoable: int = UNDO_TOKENS) -> "CacheTable":
        capacity, undoable = (1 << (size - 1).bit_length() for size in (tokens, undoable))
        entries = ROOT + 1 + ORDERS * capacity
        return cls(
            words,
            np.array([0, ROOT + 1, 0, 0]),
            np.zeros(capacity, np.int64),
            np.zeros(ORDERS * capacity, np.int32),
            np.zeros(entries, np.int64),
            np.zeros((entries, 3), np.int32),
            np.zeros((entries, 4), np.float32),
            np.zeros((entries, 4), np.float32),
            np.zeros((undoable, 2 * ORDERS + 1), np.int32),
            np.zeros((undoable, 2, LANES), np.float32),
            np.zeros((words.class_count, LANES), np.float32),
            np.zeros((undoable * (words.class_count > 0), LANES), np.float32),
        )


@cache
def no_table() -> Pinned[CacheTable]:
    """Fills a kernel's argument when the cache is off. Nothing then reads or writes it."""
    return Pinned(CacheTable.allocate(CacheWords(), 1))


class CacheCursor(NamedTuple):
    """The part of a document's state that goes with its cache table."""

    cursor: Array  # (4): the entries of the last 0, 1, 2 and 3 words
    found: Array  # (4): the entries of those histories, each extended by the current token
    success: Array  # (16): how well each expert has predicted of late
    digest: Array  # (1): a hash of every key so far


@inline_kernel
def _head(table: CacheTable, parent: int, key: int) -> int:
    """The place in `table.heads` of the n-gram that extends the entry `parent` by `key`."""
    return (multiplicative_hash(key ^ (parent << 24)) >> 40) & (len(table.heads) - 1)


@inline_kernel
def _find(table: CacheTable, place: CacheCursor, key: int, adding: bool) -> None:
    """Set `place.found`, with new entries for new n-grams if `adding`."""
    for n in range(ORDERS):
        parent, entry = place.cursor[n], NONE
        if parent != NONE and key != UNCOUNTED:
            head = _head(table, parent, key)
            entry = table.heads[head] if table.links[parent, _SUCCESSORS] else NONE
            while entry != NONE and (
                table.keys[entry] != key or table.links[entry, _PARENT] != parent
            ):
                entry = table.links[entry, _NEXT]
            if entry == NONE and adding:
                entry = table.sizes[ENTRIES]
                table.sizes[ENTRIES] += 1
                table.keys[entry], table.links[entry, _PARENT] = key, parent
                table.links[entry, _NEXT], table.heads[head] = table.heads[head], entry
                table.links[entry, _SUCCESSORS] = 0
                table.links[parent, _SUCCESSORS] += 1
                for lane in range(4):
                    table.events[entry, lane] = table.histories[entry, lane] = 0
        place.found[n] = entry


@inline_kernel
def _decay(steps: Vector) -> Vector:
    """The share of a count left after `steps` tokens, floored since denormal floats are slow."""
    return exp2(clip(steps * load(_LOG2_DECAYS, 0), -40, 0))


@inline_kernel
def _class_row(table: CacheTable, key: int) -> int:
    """Its place in `table.classes`."""
    return LANES * (table.words.classes[key] if key >= 0 else UNKNOWN)


@inline_kernel
def _step(table: CacheTable, place: CacheCursor, key: int, learning: bool) -> Vector:
    """c(h w) / c(h), c(h) and c(class) before the token `key`, which is counted if `learning`."""
    now, entries = table.sizes[TOKENS], table.sizes[ENTRIES]
    _find(table, place, key, learning)
    events = load_quads(table.events, place.found)
    histories = load_quads(table.histories, place.cursor)
    aligned = events * _decay(spread(histories, 3) - spread(events, 3))
    left, stored, in_class = _decay(now - spread(histories, 3)), broadcast(0), broadcast(0)
    if len(table.classes):
        stored = load(table.classes, _class_row(table, key))
        in_class = stored * _decay(now - spread(stored, 3))
    if learning:
        undo, orders = now & (len(table.undo_rows) - 1), 0
        table.undo_rows[undo, 2 * ORDERS] = entries
        store(table.undo_counts, 2 * undo * LANES, events)
        store(table.undo_counts, (2 * undo + 1) * LANES, histories)
        for n in range(ORDERS):
            table.undo_rows[undo, n] = place.found[n]
            table.undo_rows[undo, ORDERS + n] = place.cursor[n]
            orders += place.found[n] != NONE
        weights = load_some(_WHOLE_WEIGHTS, LANES * (key == END), 4 * orders)
        unigram = table.words.unigrams[key] if key >= 0 else np.float32(0)
        weights /= 1 + load(_INVERSE_HALVES, 0) * unigram
        if len(table.classes):
            store(table.undo_classes, undo * LANES, stored)
            store(table.classes, _class_row(table, key), with_last(in_class + weights, now))
        if orders:
            store_quads(table.events, place.found, with_last(aligned * left + weights, now))
            store_quads(table.histories, place.cursor, with_last(histories * left + weights, now))
        table.tokens[now], table.sizes[TOKENS] = key, now + 1
        table.sizes[UNDOABLE] = min(table.sizes[UNDOABLE] + 1, len(table.undo_rows))
    return with_last(aligned / clip(histories, _TINY, np.inf), 0), histories * left, in_class


@inline_kernel
def _advance(place: CacheCursor, longest: int) -> None:
    """Step past the current token, keeping a history of at most `longest` words."""
    for n in range(1, ORDERS):
        place.cursor[n] = place.found[n - 1] if n <= longest else NONE


@inline_kernel
def _drop_entries(table: CacheTable, first: int) -> None:
    """Forget the entries from `first` on. Each is at the head of its chain when its turn comes."""
    for entry in range(table.sizes[ENTRIES] - 1, first - 1, -1):
        parent = table.links[entry, _PARENT]
        table.heads[_head(table, parent, table.keys[entry])] = table.links[entry, _NEXT]
        table.links[parent, _SUCCESSORS] -= 1
    table.sizes[ENTRIES] = first


@kernel
def undo(table: CacheTable, tokens: int) -> None:
    """Take back the last `tokens`, exactly. They must be no more than are `UNDOABLE`."""
    for _ in range(tokens):
        table.sizes[TOKENS] -= 1
        table.sizes[UNDOABLE] -= 1
        at = table.sizes[TOKENS] & (len(table.undo_rows) - 1)
        rows = table.undo_rows[at]
        store_quads(table.events, rows, load(table.undo_counts, 2 * at * LANES))
        store_quads(table.histories, rows[ORDERS:], load(table.undo_counts, (2 * at + 1) * LANES))
        _drop_entries(table, rows[2 * ORDERS])
        if len(table.classes):
            row = _class_row(table, table.tokens[table.sizes[TOKENS]])
            store(table.classes, row, load(table.undo_classes, at * LANES))


@kernel
def replay(table: CacheTable, place: CacheCursor, keys: Array) -> None:
    """Count `keys`, which must fit, after the table's tokens. `place.cursor` moves past them."""
    for n in range(ORDERS):
        place.cursor[n] = ROOT if n == 0 else NONE
    for t in range(max(0, table.sizes[TOKENS] - ORDERS + 1), table.sizes[TOKENS]):
        _find(table, place, table.tokens[t], False)
        _advance(place, ORDERS)
    for key in keys:
        _step(table, place, key, len(keys) > 0)
        _advance(place, ORDERS)


@kernel
def clear(table: CacheTable) -> None:
    """Empty the table, in time that follows its use and not its capacity."""
    if table.sizes[ENTRIES] < len(table.heads) // 64:
        _drop_entries(table, ROOT + 1)
    else:
        for head in range(len(table.heads)):
            table.heads[head] = NONE
        table.links[ROOT, _SUCCESSORS], table.sizes[ENTRIES] = 0, ROOT + 1
    for lane in range(4):
        table.histories[ROOT, lane] = 0
    for row in range(len(table.classes)):
        store(table.classes, row * LANES, broadcast(0))
    table.sizes[TOKENS] = table.sizes[UNDOABLE] = 0
    table.sizes[RESTARTS] += 1


class ExpertPredictions(NamedTuple):
    """Each cache expert's probabilities, and the factors of its gate weight: (tokens, 16)."""

    probabilities: Array
    biases: Array
    in_class: Array  # (tokens, 2, 16): the counts of the word and of its class, in the first quad


@kernel
def predict(
    table: CacheTable,
    place: CacheCursor,
    keys: Array,
    baseline: Array,
    mode: int,
    order: int,
    features: Array,
    predictions: ExpertPredictions,
) -> None:
    """Fill `predictions`, and the cache's columns of `features`, for `keys` (tokens).

    `baseline` (tokens) is their P_kn. In the mode FROZEN, histories have under `order` words.
    """
    learning = mode <= SPECULATE
    for t in range(len(keys)):
        at = t * features.shape[1] + MODEL_FEATURES
        for n in range(ORDERS):
            features[t, MODEL_FEATURES + 4 * n + 3] = table.links[place.cursor[n], _SUCCESSORS]
        shares, counts, in_class = _step(table, place, keys[t], learning)
        if len(table.classes):
            store(predictions.in_class, 2 * t * LANES, shares * counts)
            store(predictions.in_class, (2 * t + 1) * LANES, in_class)
        on, success = spread(clip(counts * (1 / _TINY), 0, 1), 0), load(place.success, 0)
        sizes = clip(with_last(counts, load(features, at)), 0, load(_FEATURE_CAPS, 0))
        store(features, at, log(1 + sizes))
        store(features, at + LANES, with_last(success, on))
        store(predictions.probabilities, t * LANES, shares)
        store(predictions.biases, t * LANES, with_last(clip(counts, 0, 1) * BIAS, 0))
        if mode != CANDIDATES:
            _advance(place, ORDERS if learning else order - 1)
        if learning:
            won = shares / (shares + (SUCCESS_ODDS * baseline[t] + _TINY))
            moved = success + on * (1 - SUCCESS_DECAY) * (won - success)
            store(place.success, 0, clip(moved, _TINY, broadcast(1)))
            digest = place.digest[0]
            place.digest[0] = wrapped_sum(multiplicative_hash(digest ^ (digest >> 29)), keys[t] + 2)
            if mode == UPDATE and table.sizes[TOKENS] == MAX_TOKENS:
                clear(table)
                replay(table, place, table.tokens[MAX_TOKENS * 3 // 4 :])
