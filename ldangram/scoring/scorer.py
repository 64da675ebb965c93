"""Score token ids. Every way of scoring comes through here, which is why they all agree."""

from typing import NamedTuple

import numpy as np

from ..numeric.jit import Array
from ..text.symbols import BEGIN
from . import cache
from .lookup import SEARCHES, Trie, find_ngrams, interpolate
from .mixture import (
    Leans,
    TopicModels,
    extend_norms,
    fill_leans,
    fill_topic_models,
    mix,
)
from .stored import StoredModel

NO_ENDS = np.empty(0, np.int64)
_BLOCK_CELLS = 1 << 16  # tokens × topics at a time, to stay in the processor's cache
_SMALLEST_PROBABILITY = 1e-99  # for `<s>`, which is never predicted


class Context(NamedTuple):
    """All that is remembered of a document. Its arrays are never changed, so copies are free."""

    histories: Array
    g: Array
    recent: Array | None  # the cache's tokens, if it is on
    model: str  # the fingerprint of the model whose rows these are


class Scores(NamedTuple):
    log10: Array
    baseline_log10: Array
    lengths: Array  # of the longest n-gram found
    topic_totals: Array  # a row for each document that ends, and one for what follows
    context: Context


class _Predictions(NamedTuple):
    baseline: Array
    lengths: Array
    factor: Array
    joint: Array
    norm: Array


class Scorer:
    """It holds nothing that changes, so threads can share one."""

    def __init__(self, model: StoredModel) -> None:
        def mapped(*names: str) -> list[Array]:
            return [model.array(name).map() for name in names]

        self.order, self.topics = model.layout.order, model.topics
        self.fingerprint = model.manifest.fingerprint()
        self._trie = Trie(
            *mapped("ngrams/words", "ngrams/offsets", "baseline/masses", "baseline/backoffs")
        )
        self._topic_part: Leans | TopicModels | None = None
        self.adaptation, self.alpha = model.adaptation, model.alpha
        if model.has_leans:
            arrays = mapped(
                "rows/lean_rows", "topics/leans", "rows/correction_rows", "topics/corrections"
            )
            arrays.append(model.array("topics/base").read().astype(np.float32))
            self._topic_part = Leans(*arrays)
        elif model.has_topic_models:
            self._topic_part = TopicModels(*mapped("topics/masses", "topics/backoffs"))
        self._block = max(_BLOCK_CELLS // max(self.topics, 16), SEARCHES)

    def start(self, cached: bool = False, bos: bool = True) -> Context:
        histories = np.full(self.order, -1)
        histories[1:2] = BEGIN if bos else -1
        return Context(
            histories,
            np.zeros(self.topics, np.float32),
            cache.NO_TOKENS if cached else None,
            self.fingerprint,
        )

    def topic_weights(self, g: Array) -> Array:
        """Weights that sum to 1, from one g or from a row of g for each document."""
        weights = g + self.adaptation.prior / self.adaptation.scale.astype(np.float64)
        return weights / weights.sum(axis=-1, keepdims=True)

    def _predict(self, tokens: Array, histories_now: Array, running: bool) -> _Predictions:
        count, part = len(tokens), self._topic_part
        rows, histories = np.empty((2, self.order, count), np.int64)
        find_ngrams(
            self._trie,
            tokens,
            running,
            histories_now,
            rows,
            histories,
            np.empty(SEARCHES, np.int64),
        )
        baseline, lengths = np.empty(count), np.empty(count, np.int8)
        interpolate(self._trie, rows, histories, baseline, lengths)
        if part is None:
            ones = np.ones((count, 1), np.float32)
            return _Predictions(baseline, lengths, baseline, ones, ones)
        joint, norm = np.empty((2, count, self.topics), np.float32)
        if isinstance(part, TopicModels):
            fill_topic_models(part, rows, histories, joint)
            norm[:] = 1
            return _Predictions(baseline, lengths, np.ones(count), joint, norm)
        fill_leans(part, rows, lengths, joint)
        norm[:] = part.base
        for length in range(1, self.order):
            extend_norms(self._trie, part, histories[length], norm)
        return _Predictions(baseline, lengths, baseline, joint, norm)

    def score(self, context: Context, tokens: Array, ends: Array = NO_ENDS) -> Scores:
        """Score int32 `tokens`, in which a document ends, after a `</s>`, at each of `ends`."""
        histories, g = context.histories.copy(), context.g.copy()
        probabilities, lengths = np.empty((2, len(tokens))), np.empty(len(tokens), np.int8)
        totals = np.zeros((len(ends) + 1, self.topics))
        done = 0
        for start in range(0, len(tokens), self._block):
            block = slice(start, start + self._block)
            found = self._predict(tokens[block], histories, running=True)
            probabilities[0, block], probabilities[1, block] = found.factor, found.baseline
            lengths[block] = found.lengths
            if self._topic_part is not None:
                last = int(ends.searchsorted(block.stop, side="right"))
                block_ends, adapted = ends[done:last] - start, probabilities[0, block]
                mix(self.adaptation, found.joint, found.norm, block_ends, g, totals[done:], adapted)
                done = last
        if len(ends) and ends[-1] == len(tokens):
            g[:] = 0
        recent = context.recent
        if recent is not None:
            added, kept, recent = cache.cache_terms(recent, tokens, ends, self.order)
            probabilities = added + kept * probabilities
        log10 = np.log10(
            np.maximum(probabilities, _SMALLEST_PROBABILITY, out=probabilities), out=probabilities
        )
        return Scores(
            log10[0], log10[1], lengths, totals, Context(histories, g, recent, self.fingerprint)
        )

    def distribution(self, context: Context, vocabulary_size: int) -> Array:
        """The probability of every word coming next."""
        u = context.g.astype(np.float64) * self.adaptation.scale + self.adaptation.prior
        probabilities = np.empty(vocabulary_size)
        for start in range(0, vocabulary_size, self._block):
            words = np.arange(start, min(start + self._block, vocabulary_size), dtype=np.int32)
            found = self._predict(words, context.histories, running=False)
            probabilities[words] = found.factor * (found.joint @ u) / (found.norm[0] @ u)
        probabilities[BEGIN] = 0
        if context.recent is None:
            return probabilities
        return cache.cache_distribution(context.recent, probabilities, self.order)

    def topic_probabilities(self, histories: Array, tokens: Array) -> tuple[Array, Array]:
        """P_z(w | h) for each token and topic, and P_kn. It moves `histories` on."""
        found = self._predict(tokens, histories, running=True)
        by_topic = np.divide(found.joint, found.norm)
        by_topic *= found.factor[:, None]
        return by_topic, found.baseline
