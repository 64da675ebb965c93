"""The one scoring path: tokens through the tables, the topics, the cache and the gates."""

from typing import Any, NamedTuple

import numpy as np

from ..model.lookup import Found, Trie, find_ngrams
from ..model.method import Terms, fill_terms
from ..numeric.intrinsics import copy_bytes
from ..numeric.jit import Array, inline_kernel, kernel
from ..numeric.pinning import FarCall, Pinned, unpin
from ..numeric.special import log10
from ..numeric.vectors import LANES, aligned_zeros, lane_of, lane_sum, load, padded
from ..store.schema import CACHE_FEATURES, MODEL_FEATURES
from .cache import ORDERS, Opinions, Place, Table, clear, consult, no_table
from .gate import MODEL_LANE, Gates, describe_histories, gate_topics, open_gate
from .mixture import Rates, mix
from .modes import RIVALS, TRYING

# The rows of scores. The last two are there only with the cache.
TOPICS, BASELINE, CACHED_TOPICS, CACHED_BASELINE = range(4)
BLOCK = 128  # tokens, whose misses of the processor's cache overlap

_SMALLEST_PROBABILITY = 1e-99  # for `<s>`, which is never predicted
_TOKENS_TO_A_SUM = 1024  # float32 holds their topics' totals well enough


class Weights(NamedTuple):
    """All that scoring needs of a model."""

    trie: Trie
    tables: Any  # the method's own
    rates: Rates
    gates: Gates


class Memory(NamedTuple):
    """All that is remembered of a document, besides its cache's table: views of `whole`."""

    whole: Array  # bytes
    owner: Array  # (1): tells the model, and whether the cache is on
    place: Place
    histories: Array  # (order)
    g: Array  # (E, K), padded

    @staticmethod
    def position_bytes(order: int) -> int:
        """The owner, digest, cursor and histories come first: they are a decoder's state."""
        return 16 + 4 * ORDERS + 8 * order

    @classmethod
    def over(cls, whole: Array, order: int, topics: int) -> "Memory":
        sizes = np.cumsum([8, 8, 4 * ORDERS, 8 * order, -8 * order % 32, 4 * LANES])
        owner, digest, cursor, histories, _, record, g = np.split(whole, sizes)
        place = Place(
            cursor.view("i4"), np.zeros(ORDERS, "i4"), record.view("f4"), digest.view("i8")
        )
        g = g.view("f4").reshape(-1, padded(topics))
        return cls(whole, owner.view("i8"), place, histories.view("i8"), g)

    @classmethod
    def allocate(cls, order: int, rates: int, topics: int) -> "Memory":
        floats = (cls.position_bytes(order) + -8 * order % 32) // 4 + LANES + rates * padded(topics)
        return cls.over(aligned_zeros(floats).view(np.uint8), order, topics)


class Desk(NamedTuple):
    """One thread's buffers. All but the first four are for a block of tokens."""

    weights: Weights
    entry: Array  # (1): the address of `_read`, as compiled for these weights
    memory: Memory
    totals: Array  # (K), padded: the first rate's Σ q
    found: Found
    terms: Terms
    described: Array  # (MODEL_FEATURES, tokens)
    experts: Array  # (E + 2, tokens): Kneser-Ney, each rate, and their mixture
    features: Array  # (tokens, CACHE_FEATURES)
    opinions: Opinions
    probabilities: Array  # (4, tokens): under the topics' gate, P_kn with spelling, and two spare

    @classmethod
    def pinned(cls, weights: Weights, order: int, topics: int) -> "Pinned[Desk]":
        rates = len(weights.rates.priors)
        desk = cls(
            weights,
            np.zeros(1, np.int64),
            Memory.allocate(order, rates, topics),
            aligned_zeros(padded(topics)),
            Found.allocate(order, BLOCK),
            Terms.allocate(BLOCK, topics, order),
            aligned_zeros(MODEL_FEATURES * BLOCK).reshape(-1, BLOCK),
            aligned_zeros((rates + 2) * BLOCK).reshape(-1, BLOCK),
            aligned_zeros(BLOCK * CACHE_FEATURES).reshape(BLOCK, -1),
            Opinions(*aligned_zeros(2 * BLOCK * LANES).reshape(2, BLOCK, LANES)),
            np.zeros((4, BLOCK)),
        )
        pinned = Pinned(desk)
        desk.entry[0] = _FAR_READ.address(pinned, no_table())
        return pinned


class Tokens(NamedTuple):
    ids: Array  # int32
    keys: Array  # int64: what the cache calls each
    spelling: Array  # float64: log10 P(its spelling | <unk>), or 0


class Record(NamedTuple):
    """Where the scores go. Each has a column, or row, for each token."""

    log10: Array  # (2 to 4, tokens): only these rows are worked out
    lengths: Array
    seen: Array  # what the gates saw, for tuning: features, experts, and opinions. Or no rows.

    @classmethod
    def allocate(
        cls, tokens: int, cached: bool, watched: bool = False, both: bool = True
    ) -> "Record":
        """Unless `both`, the baseline goes without the cache."""
        seen = np.empty((tokens * watched, CACHE_FEATURES + 3 * LANES), np.float32)
        return cls(np.empty((3 + both if cached else 2, tokens)), np.empty(tokens, np.int8), seen)


@kernel
def _take_logarithms(probabilities: Array, spelling: Array, scores: Array) -> None:
    """Set `scores` to log10 of `probabilities`, plus `spelling`. All are (tokens)."""
    for t in range(len(scores)):
        scores[t] = log10(max(probabilities[t], _SMALLEST_PROBABILITY)) + spelling[t]


@kernel
def _gate_cache(
    weights: Array, features: Array, opinions: Opinions, model: Array, spelling: Array, spare: Array
) -> None:
    """Mix the cache with the probabilities `model`. Like `spelling`, they are (tokens).

    Row 0 of `spare` gets the result, and row 1 what must still be added to its log10.
    """
    for t in range(len(model)):
        logits = open_gate(weights, features, t)
        trust, own = logits * load(opinions.biases, t * LANES), lane_of(logits, MODEL_LANE)
        inverse = 1 / (np.float64(own) + lane_sum(trust))
        cached = lane_sum(trust * load(opinions.probabilities, t * LANES)) * inverse
        probability, rest = model[t] * (own * inverse), spelling[t]
        if rest and cached > 0:  # Otherwise a long spelling's probability could underflow.
            probability, rest = probability * 10.0**rest, 0.0
        spare[0, t], spare[1, t] = cached + probability, rest


@kernel
def _keep_what_was_seen(features: Array, experts: Array, opinions: Opinions, seen: Array) -> None:
    """`seen` is (tokens, CACHE_FEATURES + 3 · 16)."""
    for t in range(len(seen)):
        copy_bytes(seen[t], features[t], 4 * CACHE_FEATURES)
        for expert in range(LANES):
            seen[t, CACHE_FEATURES + expert] = experts[expert, t] if expert < len(experts) else 0
        for part, lanes in enumerate((opinions.probabilities, opinions.biases), 1):
            copy_bytes(seen[t][CACHE_FEATURES + part * LANES :], lanes[t], 4 * LANES)


@kernel
def _read(
    pinned: Pinned[Desk],
    table: Pinned[Table],
    cached: bool,
    mode: int,
    tokens: Tokens,
    start: int,
    stop: int,
    record: Record,
) -> None:
    """Score the tokens from `start` up to `stop`, of one document, from the desk's memory."""
    desk = unpin(pinned)
    trie, tables, rates, gates = desk.weights
    memory, found, features = desk.memory, desk.found, desk.features
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        count, spelling = last - first, tokens.spelling[first:last]
        find_ngrams(trie, tokens.ids[first:last], mode != RIVALS, memory.histories, found)
        mixed, baseline = desk.probabilities[0][:count], found.baseline[:count]
        if cached or len(rates.priors):
            describe_histories(trie, found, count, desk.described)
        for t in range(count if cached or len(record.seen) else 0):
            for f in range(MODEL_FEATURES):
                features[t, f] = desk.described[f, t]
        for t in range(count):
            desk.experts[0, t] = mixed[t] = baseline[t]
            record.lengths[first + t] = found.lengths[t]
        if len(rates.priors):
            fill_terms(tables, trie, found, count, desk.terms)
            mix(rates, desk.terms, count, mode <= TRYING, memory.g, desk.totals, desk.experts)
            gate_topics(gates.topics, desk.described, desk.experts, count, desk.experts[-1])
            for t in range(count):
                mixed[t] = desk.experts[-1, t]
        _take_logarithms(mixed, spelling, record.log10[TOPICS][first:last])
        _take_logarithms(baseline, spelling, record.log10[BASELINE][first:last])
        if cached:
            spelled, keys, opinions = desk.probabilities[1], tokens.keys[first:last], desk.opinions
            for t in range(count):
                spelled[t] = baseline[t] * (10.0 ** spelling[t] if spelling[t] else 1.0)
            place, order = memory.place, len(memory.histories)
            consult(
                unpin(table), place, trie.unigrams, keys, spelled, mode, order, features, opinions
            )
            for row in range(len(record.log10) - CACHED_TOPICS):
                model, spare = baseline if row else mixed, desk.probabilities[2:]
                _gate_cache(gates.cache[row], features, opinions, model, spelling, spare)
                _take_logarithms(spare[0], spare[1], record.log10[CACHED_TOPICS + row][first:last])
        if len(record.seen):
            _keep_what_was_seen(features, desk.experts[:-1], desk.opinions, record.seen[first:last])


_NO_TOKENS = Tokens(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0))
_FAR_READ = FarCall(_read, True, 0, _NO_TOKENS, 0, 0, Record.allocate(0, True))
_call_read = _FAR_READ.call


@inline_kernel
def read(pinned: Pinned[Desk], *arguments: Any) -> None:
    """`_read`, with its arguments."""
    _call_read(unpin(pinned).entry[0], (pinned, *arguments))


@kernel
def read_documents(
    pinned: Pinned[Desk],
    table: Pinned[Table],
    cached: bool,
    mode: int,
    tokens: Tokens,
    start: int,
    stop: int,
    ends: Array,
    fresh: Array,
    record: Record,
    totals: Array,
) -> None:
    """As `read`, for several documents. At each of `ends`, the memory becomes `fresh` (bytes).

    Row d of `totals` (ends + 1, K) gains document d's Σ q.
    """
    desk = unpin(pinned)
    for document in range(len(ends) + 1):
        end = ends[document] if document < len(ends) else stop
        for first in range(start, end, _TOKENS_TO_A_SUM):
            for z in range(totals.shape[1]):
                desk.totals[z] = 0
            last = min(first + _TOKENS_TO_A_SUM, end)
            read(pinned, table, cached, mode, tokens, first, last, record)
            for z in range(totals.shape[1]):
                totals[document, z] += desk.totals[z]
        if document < len(ends):
            copy_bytes(desk.memory.whole, fresh, len(fresh))
            if cached:
                clear(unpin(table))
        start = end
