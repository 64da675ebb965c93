"""The one scoring path: tokens through the tables, the topics, the cache and the gates."""

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, FarCall, Pinned, copy_bytes, inline_kernel, kernel, unpin
from ..jit.vectors import LANES, aligned_zeros, lane_of, lane_sum, load, padded
from ..methods.terms import Terms, find_terms
from ..ngrams.lookup import MAX_LOG10, STEP, Found, Trie, find_ngrams
from ..numeric import log10
from ..store.schema import CACHE_FEATURES, MODEL_FEATURES
from .cache import (
    CANDIDATES,
    ORDERS,
    SPECULATE,
    CacheCursor,
    CacheTable,
    ExpertPredictions,
    clear,
    no_table,
    predict,
)
from .gates import (
    MODEL_LANE,
    Gates,
    Rates,
    cache_gate_weights,
    gate_topics,
    history_features,
    mix_topics,
)

# The rows of scores. The last two are there only with the cache.
TOPICS, BASELINE, CACHED_TOPICS, CACHED_BASELINE = range(4)
BLOCK = STEP  # tokens that are scored together

_IMPOSSIBLE = 1e-99  # stands for 0, as for `<s>`, which is never predicted
_MIN_PROBABILITY = 10.0**-MAX_LOG10
_TOKENS_PER_SUM = 1024  # float32 holds their topics' totals well enough


class Parameters(NamedTuple):
    """All that scoring needs of a model."""

    trie: Trie
    tables: Any  # the method's own
    rates: Rates
    gates: Gates


class DocumentState(NamedTuple):
    """All that is remembered of a document, besides its cache's table: views of `whole`."""

    whole: Array  # bytes
    owner: Array  # (1): tells the model, and whether the cache is on
    place: CacheCursor
    histories: Array  # (order)
    u: Array  # (E, K), padded: the topic weights at each rate

    @staticmethod
    def position_bytes(order: int) -> int:
        """The owner, digest, cursor and histories come first: they are a decoder's state."""
        return 16 + 4 * ORDERS + 8 * order

    @classmethod
    def over(cls, whole: Array, order: int, topics: int) -> "DocumentState":
        sizes = np.cumsum([8, 8, 4 * ORDERS, 8 * order, -8 * order % 32, 4 * LANES])
        owner, digest, cursor, histories, _, recent, u = np.split(whole, sizes)
        place = CacheCursor(
            cursor.view("i4"), np.zeros(ORDERS, "i4"), recent.view("f4"), digest.view("i8")
        )
        u = u.view("f4").reshape(-1, padded(topics))
        return cls(whole, owner.view("i8"), place, histories.view("i8"), u)

    @classmethod
    def allocate(cls, order: int, rates: int, topics: int) -> "DocumentState":
        floats = (cls.position_bytes(order) + -8 * order % 32) // 4 + LANES + rates * padded(topics)
        return cls.over(aligned_zeros(floats).view(np.uint8), order, topics)


class ThreadBuffers(NamedTuple):
    """One thread's buffers. All but the first four are for a block of tokens."""

    parameters: Parameters
    entry: Array  # (1): the address of `_score_tokens`, as compiled for these parameters
    memory: DocumentState
    totals: Array  # (K), padded: the first rate's Σ q
    found: Found
    terms: Terms
    described: Array  # (MODEL_FEATURES, tokens)
    experts: Array  # (E + 2, tokens): the baseline, each rate and their mixture, over the baseline
    features: Array  # (tokens, CACHE_FEATURES)
    predictions: ExpertPredictions
    probabilities: Array  # (4, tokens): under the topics' gate, P_kn with spelling, and two spare

    @classmethod
    def pinned(cls, parameters: Parameters, order: int, topics: int) -> "Pinned[ThreadBuffers]":
        rates = len(parameters.rates.priors)
        buffers = cls(
            parameters,
            np.zeros(1, np.int64),
            DocumentState.allocate(order, rates, topics),
            aligned_zeros(padded(topics)),
            Found.allocate(order, BLOCK),
            Terms.allocate(BLOCK, topics),
            aligned_zeros(MODEL_FEATURES * BLOCK).reshape(-1, BLOCK),
            aligned_zeros((rates + 2) * BLOCK).reshape(-1, BLOCK),
            aligned_zeros(BLOCK * CACHE_FEATURES).reshape(BLOCK, -1),
            ExpertPredictions(*aligned_zeros(2 * BLOCK * LANES).reshape(2, BLOCK, LANES)),
            np.zeros((4, BLOCK)),
        )
        pinned = Pinned(buffers)
        buffers.entry[0] = _FAR_READ.address(pinned, no_table())
        return pinned


class Tokens(NamedTuple):
    ids: Array  # int32
    keys: Array  # int64: what the cache calls each
    spelling: Array  # float64: log10 P(its spelling | <unk>), or 0


class TokenScores(NamedTuple):
    """Where the scores go. Each has a column, or row, for each token."""

    log10: Array  # (2 to 4, tokens): only these rows are worked out
    lengths: Array
    seen: Array  # for tuning, or no rows: the gates' features and all their experts' predictions

    @classmethod
    def allocate(
        cls, tokens: int, cached: bool, keep_features: bool = False, both: bool = True
    ) -> "TokenScores":
        """`cached` adds the row CACHED_TOPICS, and with `both`, CACHED_BASELINE."""
        seen = np.empty((tokens * keep_features, CACHE_FEATURES + 3 * LANES), np.float32)
        return cls(np.empty((3 + both if cached else 2, tokens)), np.empty(tokens, np.int8), seen)


@kernel
def _take_logarithms(probabilities: Array, spelling: Array, scores: Array) -> None:
    """Set `scores` to log10 of `probabilities`, plus `spelling`. All are (tokens)."""
    for t in range(len(scores)):
        probability = max(probabilities[t], _MIN_PROBABILITY) if probabilities[t] else _IMPOSSIBLE
        scores[t] = log10(probability) + spelling[t]


@kernel
def _gate_cache(
    weights: Array,
    features: Array,
    predictions: ExpertPredictions,
    model: Array,
    spelling: Array,
    spare: Array,
) -> None:
    """Mix the cache with the probabilities `model`. Like `spelling`, they are (tokens).

    Row 0 of `spare` gets the result, and row 1 what must still be added to its log10.
    """
    for t in range(len(model)):
        logits = cache_gate_weights(weights, features, t)
        trust, own = logits * load(predictions.biases, t * LANES), lane_of(logits, MODEL_LANE)
        inverse = 1 / (np.float64(own) + lane_sum(trust))
        cached = lane_sum(trust * load(predictions.probabilities, t * LANES)) * inverse
        probability, rest = model[t] * (own * inverse), spelling[t]
        if rest and cached > 0:  # Otherwise a long spelling's probability could underflow.
            probability, rest = probability * 10.0**rest, 0.0
        spare[0, t], spare[1, t] = cached + probability, rest


@kernel
def _keep_what_was_seen(
    features: Array, experts: Array, baseline: Array, predictions: ExpertPredictions, seen: Array
) -> None:
    """`seen` is (tokens, CACHE_FEATURES + 3 · 16)."""
    for t in range(len(seen)):
        copy_bytes(seen[t], features[t], 4 * CACHE_FEATURES)
        for expert in range(LANES):
            seen[t, CACHE_FEATURES + expert] = (
                experts[expert, t] * baseline[t] if expert < len(experts) else 0
            )
        for part, lanes in enumerate((predictions.probabilities, predictions.biases), 1):
            copy_bytes(seen[t][CACHE_FEATURES + part * LANES :], lanes[t], 4 * LANES)


@kernel
def _score_tokens(
    pinned: Pinned[ThreadBuffers],
    table: Pinned[CacheTable],
    cached: bool,
    mode: int,
    tokens: Tokens,
    start: int,
    stop: int,
    out: TokenScores,
) -> None:
    """Score the tokens from `start` up to `stop`, of one document, from the buffers' memory."""
    buffers = unpin(pinned)
    trie, tables, rates, gates = buffers.parameters
    memory, found, features = buffers.memory, buffers.found, buffers.features
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        count, spelling = last - first, tokens.spelling[first:last]
        find_ngrams(trie, tokens.ids[first:last], mode != CANDIDATES, memory.histories, found)
        mixed, baseline = buffers.probabilities[0][:count], found.probabilities[-1][:count]
        if cached or len(rates.priors):
            history_features(trie, found, count, buffers.described)
        for t in range(count if cached or len(out.seen) else 0):
            for f in range(MODEL_FEATURES):
                features[t, f] = buffers.described[f, t]
        for t in range(count):
            buffers.experts[0, t], mixed[t] = 1, baseline[t]
            out.lengths[first + t] = found.lengths[t]
        if len(rates.priors):
            terms, learning = buffers.terms, mode <= SPECULATE
            find_terms(tables, found, count, terms)
            mix_topics(
                rates,
                tables,
                found,
                terms,
                count,
                learning,
                memory.u,
                buffers.totals,
                buffers.experts,
            )
            gate_topics(
                gates.topics, buffers.described, buffers.experts, count, buffers.experts[-1]
            )
            for t in range(count):
                mixed[t] = min(baseline[t] * buffers.experts[-1, t], trie.ceiling)
        _take_logarithms(mixed, spelling, out.log10[TOPICS][first:last])
        _take_logarithms(baseline, spelling, out.log10[BASELINE][first:last])
        if cached:
            spelled, keys, predictions = (
                buffers.probabilities[1],
                tokens.keys[first:last],
                buffers.predictions,
            )
            for t in range(count):
                spelled[t] = baseline[t] * (10.0 ** spelling[t] if spelling[t] else 1.0)
            place, order = memory.place, len(memory.histories)
            predict(
                unpin(table),
                place,
                trie.unigrams,
                keys,
                spelled,
                mode,
                order,
                features,
                predictions,
            )
            for row in range(len(out.log10) - CACHED_TOPICS):
                model, spare = baseline if row else mixed, buffers.probabilities[2:]
                _gate_cache(gates.cache[row], features, predictions, model, spelling, spare)
                _take_logarithms(spare[0], spare[1], out.log10[CACHED_TOPICS + row][first:last])
        if len(out.seen):
            _keep_what_was_seen(
                features,
                buffers.experts[:-1],
                baseline,
                buffers.predictions,
                out.seen[first:last],
            )


_NO_TOKENS = Tokens(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0))
_FAR_READ = FarCall(_score_tokens, True, 0, _NO_TOKENS, 0, 0, TokenScores.allocate(0, True))
_call_read = _FAR_READ.call


@inline_kernel
def score_tokens(pinned: Pinned[ThreadBuffers], *arguments: Any) -> None:
    """`_score_tokens`, with its arguments."""
    _call_read(unpin(pinned).entry[0], (pinned, *arguments))


@kernel
def score_across_documents(
    pinned: Pinned[ThreadBuffers],
    table: Pinned[CacheTable],
    cached: bool,
    mode: int,
    tokens: Tokens,
    start: int,
    stop: int,
    ends: Array,
    fresh: Array,
    out: TokenScores,
    totals: Array,
) -> None:
    """As `score_tokens`, where a document ends at each of `ends`, and `fresh` starts the next.

    Row d of `totals` (ends + 1, K) gains document d's Σ q.
    """
    buffers = unpin(pinned)
    for document in range(len(ends) + 1):
        end = ends[document] if document < len(ends) else stop
        for first in range(start, end, _TOKENS_PER_SUM):
            for z in range(totals.shape[1]):
                buffers.totals[z] = 0
            last = min(first + _TOKENS_PER_SUM, end)
            score_tokens(pinned, table, cached, mode, tokens, first, last, out)
            for z in range(totals.shape[1]):
                totals[document, z] += buffers.totals[z]
        if document < len(ends):
            copy_bytes(buffers.memory.whole, fresh, len(fresh))
            if cached:
                clear(unpin(table))
        start = end
