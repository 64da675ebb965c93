"""The one scoring path: tokens through the tables, the topics, the classes and the cache.

What depends on a model's types is in stages that are called by address. So a model compiles only
the stages that it has, the cache is compiled only once it is used, and the rest serves every model.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, FarCall, Pinned, inline_kernel, kernel, unpin
from ..jit.intrinsics import copy_bytes
from ..jit.vectors import LANES, aligned_zeros, lane_of, lane_sum, load, padded
from ..methods.terms import Terms, find_terms
from ..ngrams.lookup import MAX_LOG10, STEP, Found, Trie, find_ngrams
from ..numeric import log10
from ..store.schema import CACHE_FEATURES, CLASS_FEATURES, MODEL_FEATURES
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
from .classes import CLASS_BIASES, ClassBlock, ClassTables, find_classes, predict_from_cache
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
ALL_FEATURES = CACHE_FEATURES + CLASS_FEATURES
# A row of `TokenScores.seen` has the features, and then these.
SEEN_EXPERTS, SEEN_CACHE, SEEN_BIASES, _SEEN_WIDTH = (
    ALL_FEATURES + n * LANES for n in (0, 2, 3, 4)
)

_IMPOSSIBLE = 1e-99  # stands for 0, as for `<s>`, which is never predicted
_MIN_PROBABILITY = 10.0**-MAX_LOG10
_TOKENS_PER_SUM = 1024  # float32 holds their topics' totals well enough

_WORDS, _CLASSES, _TOPICS = range(3)  # the rows of `ThreadBuffers.stages`
_WATCHER = np.zeros(1, np.int64)  # the address of `_watch`, after `load_watcher`

Orders = tuple[int, int]  # of the words' n-grams, and of the classes' or 0


class Parameters(NamedTuple):
    """All that scoring needs of a model."""

    trie: Trie
    tables: Any  # the method's own
    classes: ClassTables | None
    rates: Rates
    gates: Gates


class DocumentState(NamedTuple):
    """All that is remembered of a document, besides its cache's table: views of `whole`."""

    whole: Array  # bytes
    owner: Array  # (1): tells the model, and whether the cache is on
    place: CacheCursor
    histories: Array  # (order)
    class_histories: Array  # (the classes' order, or 0)
    u: Array  # (E, K), padded: the topic weights at each rate

    @staticmethod
    def position_bytes(orders: Orders) -> int:
        """The owner, digest, cursor and histories come first: they are a decoder's state."""
        return 16 + 4 * ORDERS + 8 * sum(orders)

    @classmethod
    def over(cls, whole: Array, orders: Orders, topics: int) -> "DocumentState":
        padding = -cls.position_bytes(orders) % 32
        sizes = np.cumsum([8, 8, 4 * ORDERS, 8 * orders[0], 8 * orders[1], padding, 4 * LANES])
        owner, digest, cursor, words, classes, _, recent, u = np.split(whole, sizes)
        place = CacheCursor(
            cursor.view("i4"), np.zeros(ORDERS, "i4"), recent.view("f4"), digest.view("i8")
        )
        u = u.view("f4").reshape(-1, padded(topics))
        return cls(whole, owner.view("i8"), place, words.view("i8"), classes.view("i8"), u)

    @classmethod
    def allocate(cls, orders: Orders, rates: int, topics: int) -> "DocumentState":
        floats = -(-cls.position_bytes(orders) // 32) * 8 + LANES + rates * padded(topics)
        return cls.over(aligned_zeros(floats).view(np.uint8), orders, topics)


class ThreadBuffers(NamedTuple):
    """One thread's buffers, of one type for all models. From `found` on, they are for a block."""

    entry: Array  # (1): the address of `_score_tokens`
    watcher: Array  # `_WATCHER`
    stages: Array  # (3, 2): the addresses of each one's kernel and pinned tables, or 0
    gates: Gates
    unigrams: Array
    ceiling: float
    memory: DocumentState
    totals: Array  # (K), padded: the first rate's Σ q
    found: Found
    terms: Terms
    class_block: ClassBlock
    described: Array  # (MODEL_FEATURES + CLASS_FEATURES, tokens)
    experts: Array  # (groups, 1 + E, tokens), as `mix_topics` sets them. Each group's first is 1.
    gated: Array  # (groups, tokens)
    features: Array  # (tokens, ALL_FEATURES)
    predictions: ExpertPredictions
    probabilities: Array  # (4, tokens): under the first gate, P_kn with spelling, and two spare

    @classmethod
    def pinned(
        cls, parameters: Parameters, stages: "Stages", orders: Orders, topics: int
    ) -> "Pinned[ThreadBuffers]":
        """The caller must keep `stages` for as long as it uses the result."""

        def zeros(*shape: int) -> Array:
            return aligned_zeros(math.prod(shape)).reshape(shape)

        rates, groups = len(parameters.rates.priors), 1 + (parameters.classes is not None)
        buffers = cls(
            np.zeros(1, np.int64),
            _WATCHER,
            np.zeros((3, 2), np.int64),
            parameters.gates,
            parameters.trie.unigrams,
            parameters.trie.ceiling,
            DocumentState.allocate(orders, rates, topics),
            zeros(padded(topics)),
            Found.allocate(orders[0], BLOCK),
            Terms.allocate(BLOCK, topics),
            ClassBlock.allocate(orders[1], BLOCK),
            zeros(MODEL_FEATURES + CLASS_FEATURES, BLOCK),
            zeros(groups, 1 + rates, BLOCK),
            zeros(groups, BLOCK),
            zeros(BLOCK, ALL_FEATURES),
            ExpertPredictions(zeros(BLOCK, LANES), zeros(BLOCK, LANES), zeros(BLOCK, 2, LANES)),
            np.zeros((4, BLOCK)),
        )
        buffers.experts[:, 0] = 1
        pinned = Pinned(buffers)
        for row, (stage, tables) in reversed(stages.items()):  # A spare core starts on the first.
            buffers.stages[row] = _FAR_STAGE.address(stage, tables, pinned), tables
        buffers.entry[0] = _FAR_READ.address(_score_tokens, pinned, no_table())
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
        seen = np.empty((tokens * keep_features, _SEEN_WIDTH), np.float32)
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
    priors: Array,
    model: Array,
    spelling: Array,
    spare: Array,
) -> None:
    """Mix the cache with the probabilities `model`. Like `spelling`, they are (tokens).

    `priors` is `ClassBlock.priors`, and counts if `weights` has the classes' features. Row 0 of
    `spare` gets the result, and row 1 what must still be added to its log10.
    """
    for t in range(len(model)):
        logits = cache_gate_weights(weights, features, t)
        trust, own = logits * load(predictions.biases, t * LANES), lane_of(logits, MODEL_LANE)
        unspelled = model[t] * own
        if len(weights) > CACHE_FEATURES:
            trust += logits * load(CLASS_BIASES, 0)
            unspelled += lane_sum(trust * load(priors, t * LANES))
        inverse = 1 / (np.float64(own) + lane_sum(trust))
        cached = lane_sum(trust * load(predictions.probabilities, t * LANES)) * inverse
        probability, rest = unspelled * inverse, spelling[t]
        if rest and cached > 0:  # Otherwise a long spelling's probability could underflow.
            probability, rest = probability * 10.0**rest, 0.0
        spare[0, t], spare[1, t] = cached + probability, rest


@inline_kernel
def _keep_what_was_seen(buffers: ThreadBuffers, seen: Array) -> None:
    """Fill `seen` for a block. Its experts have whole probabilities."""
    (groups, each, _), predictions = buffers.experts.shape, buffers.predictions
    for t in range(len(seen)):
        copy_bytes(seen[t], buffers.features[t], 4 * ALL_FEATURES)
        for group in range(groups):
            fixed = buffers.class_block.fixed[t] if group else buffers.found.probabilities[-1, t]
            for expert in range(each):
                column = SEEN_EXPERTS + group * each + expert
                seen[t, column] = fixed * buffers.experts[group, expert, t]
        for lane in range(LANES):
            prior = buffers.class_block.priors[t, lane]
            seen[t, SEEN_CACHE + lane] = predictions.probabilities[t, lane] + prior
            seen[t, SEEN_BIASES + lane] = predictions.biases[t, lane] + CLASS_BIASES[lane]


@kernel
def _words_stage(trie: Pinned[Trie], pinned: Pinned[ThreadBuffers], ids: Array, mode: int) -> None:
    buffers = unpin(pinned)
    find_ngrams(unpin(trie), ids, mode != CANDIDATES, buffers.memory.histories, buffers.found)


@kernel
def _classes_stage(
    classes: Pinned[ClassTables], pinned: Pinned[ThreadBuffers], ids: Array, mode: int
) -> None:
    buffers = unpin(pinned)
    histories, features = buffers.memory.class_histories, buffers.described[MODEL_FEATURES:]
    find_classes(unpin(classes), ids, mode != CANDIDATES, histories, buffers.class_block, features)


@kernel
def _topics_stage(model: Pinned[Any], pinned: Pinned[ThreadBuffers], ids: Array, mode: int) -> None:
    (rates, tables, classes), buffers = unpin(model), unpin(pinned)
    found, terms, count = buffers.found, buffers.terms, len(ids)
    find_terms(tables, found, count, terms)
    state = mode <= SPECULATE, buffers.memory.u, buffers.totals, buffers.experts
    mix_topics(rates, tables, found, classes, buffers.class_block, terms, count, *state)


Stages = dict[int, tuple[Any, Pinned[Any]]]  # each one's kernel and tables, by its row


def stages_of(parameters: Parameters) -> Stages:
    """Each is given only the tables that it reads, so that it has the fewest types."""
    trie, tables, classes, rates, _ = parameters
    stages: Stages = {_WORDS: (_words_stage, Pinned(trie))}
    if classes:
        stages[_CLASSES] = _classes_stage, Pinned(classes._replace(posteriors=None))
    if len(rates.priors):
        emissions = classes and classes._replace(trie=None)  # type: ignore[arg-type]
        stages[_TOPICS] = _topics_stage, Pinned((rates, tables, emissions))
    return stages


_NO_TOKENS = Tokens(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0))
_FAR_READ = FarCall(True, 0, _NO_TOKENS, 0, 0, TokenScores.allocate(0, True))
_FAR_STAGE = FarCall(_NO_TOKENS.ids, 0)
_call_read, _call_stage = _FAR_READ.call, _FAR_STAGE.call


@kernel
def _watch(
    pinned: Pinned[ThreadBuffers],
    table: Pinned[CacheTable],
    cached: bool,
    mode: int,
    tokens: Tokens,
    first: int,
    last: int,
    out: TokenScores,
) -> None:
    """For the block just scored, add the scores with the cache, and what the gates saw."""
    buffers = unpin(pinned)
    memory, features, predictions = buffers.memory, buffers.features, buffers.predictions
    count, spelling, block = last - first, tokens.spelling[first:last], buffers.class_block
    mixed, baseline = buffers.probabilities[0][:count], buffers.found.probabilities[-1][:count]
    has_classes = len(buffers.experts) > 1
    for t in range(count):
        for f in range(MODEL_FEATURES):
            features[t, f] = buffers.described[f, t]
        for f in range(CLASS_FEATURES if has_classes else 0):
            features[t, CACHE_FEATURES + f] = buffers.described[MODEL_FEATURES + f, t]
    if cached:
        spelled, spare = buffers.probabilities[1], buffers.probabilities[2:]
        for t in range(count):
            spelled[t] = baseline[t] * (10.0 ** spelling[t] if spelling[t] else 1.0)
        keys, order = tokens.keys[first:last], len(memory.histories)
        predict(unpin(table), memory.place, keys, spelled, mode, order, features, predictions)
        if has_classes:
            predict_from_cache(block, buffers.experts[1], count, predictions)
        for row in range(len(out.log10) - CACHED_TOPICS):
            model = baseline if row else mixed
            weights = buffers.gates.cache[row][: CACHE_FEATURES if row else ALL_FEATURES]
            _gate_cache(weights, features, predictions, block.priors, model, spelling, spare)
            _take_logarithms(spare[0], spare[1], out.log10[CACHED_TOPICS + row][first:last])
    if len(out.seen):
        _keep_what_was_seen(buffers, out.seen[first:last])


def load_watcher(pinned: Pinned[ThreadBuffers]) -> None:
    """This must come before any scoring with the cache, or that keeps what the gates saw."""
    _WATCHER[0] = _FAR_READ.address(_watch, pinned, no_table())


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
    stages, found, gated = buffers.stages, buffers.found, buffers.gated
    is_gated, is_watched = len(buffers.gates.topics) > 1, cached or len(out.seen) > 0
    if is_watched and not buffers.watcher[0]:
        raise RuntimeError("load_watcher has not been called")
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        count, spelling = last - first, tokens.spelling[first:last]
        for row in range(len(stages)):
            if stages[row, 0]:
                _call_stage(stages[row, 0], (stages[row, 1], pinned, tokens.ids[first:last], mode))
        if is_gated or is_watched:
            history_features(buffers.unigrams, found, count, buffers.described)
        if is_gated:
            gate_topics(buffers.gates.topics, buffers.described, buffers.experts, count, gated)
        mixed, baseline = buffers.probabilities[0][:count], found.probabilities[-1][:count]
        for t in range(count):
            probability = baseline[t] * gated[0, t] if is_gated else baseline[t]
            if len(gated) > 1:
                probability += buffers.class_block.fixed[t] * gated[1, t]
            mixed[t] = min(probability, buffers.ceiling)
        for t in range(count):
            out.lengths[first + t] = found.lengths[t]
        _take_logarithms(mixed, spelling, out.log10[TOPICS][first:last])
        _take_logarithms(baseline, spelling, out.log10[BASELINE][first:last])
        if is_watched:
            _call_read(buffers.watcher[0], (pinned, table, cached, mode, tokens, first, last, out))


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
