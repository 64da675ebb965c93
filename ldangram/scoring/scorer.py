"""Score token ids. Every way of scoring comes through here, which is why they all agree."""

from typing import NamedTuple

import numpy as np

from ..model.lookup import SEARCHES, Found, find_ngrams
from ..model.method import Terms
from ..model.stored import StoredModel
from ..numeric.jit import Array
from ..text.symbols import BEGIN
from . import cache
from .mixture import mix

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


class Scorer:
    """It holds nothing that changes, so threads can share one."""

    def __init__(self, model: StoredModel) -> None:
        self.order, self.topics = model.order, model.topics
        self.fingerprint = model.manifest.identity
        self._trie, self._tables = model.trie(), model.method.topic_tables(model)
        self.adaptation, self.alpha = model.method.adaptation(model), model.alpha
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

    def _predict(self, tokens: Array, histories: Array, running: bool) -> tuple[Found, Terms]:
        count = len(tokens)
        found = Found.allocate(self.order, count)
        terms = Terms(np.empty(count), *np.empty((2, count, self.topics), np.float32))
        find_ngrams(self._trie, tokens, running, histories, found)
        self._tables.fill(self._tables, self._trie, found, count, terms)
        return found, terms

    def score(self, context: Context, tokens: Array, ends: Array = NO_ENDS) -> Scores:
        """Score int32 `tokens`, in which a document ends, after a `</s>`, at each of `ends`."""
        histories, g = context.histories.copy(), context.g.copy()
        probabilities, lengths = np.empty((2, len(tokens))), np.empty(len(tokens), np.int8)
        totals = np.zeros((len(ends) + 1, self.topics))
        done = 0
        for start in range(0, len(tokens), self._block):
            block = slice(start, start + self._block)
            found, terms = self._predict(tokens[block], histories, running=True)
            probabilities[0, block], probabilities[1, block] = terms.factor, found.baseline
            lengths[block] = found.lengths
            if self.topics > 1:
                last = int(ends.searchsorted(block.stop, side="right"))
                block_ends, adapted = ends[done:last] - start, probabilities[0, block]
                mix(self.adaptation, terms.joint, terms.norm, block_ends, g, totals[done:], adapted)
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
            _, terms = self._predict(words, context.histories, running=False)
            probabilities[words] = terms.factor * (terms.joint @ u) / (terms.norm[0] @ u)
        probabilities[BEGIN] = 0
        if context.recent is None:
            return probabilities
        return cache.cache_distribution(context.recent, probabilities, self.order)

    def topic_probabilities(self, histories: Array, tokens: Array) -> tuple[Array, Array]:
        """P_z(w | h) for each token and topic, and P_kn. It moves `histories` on."""
        found, terms = self._predict(tokens, histories, running=True)
        by_topic = np.divide(terms.joint, terms.norm)
        by_topic *= terms.factor[:, None]
        return by_topic, found.baseline
