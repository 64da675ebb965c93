"""Score token ids. Every way of scoring comes through `kernel.score_tokens`, so they all agree."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..errors import LdangramError
from ..jit import Array, Pinned, kernel
from ..methods.registry import topic_tables
from ..methods.terms import Terms, find_terms, load_terms
from ..ngrams.lookup import Found, find_ngrams
from ..ngrams.model import StoredModel, expect_kernels
from ..text.symbols import BEGIN
from .adaptation import Adaptation
from .cache import ROOT, UPDATE, CacheTable, CacheWords, no_table
from .cache_history import CacheHistory, SharedTable
from .classes import ClassTables
from .gates import Gates, Rates
from .kernel import (
    DocumentState,
    Parameters,
    ThreadBuffers,
    Tokens,
    TokenScores,
    load_watcher,
    score_across_documents,
    stages_of,
)

NO_ENDS = np.empty(0, np.int64)
_CELLS_PER_CALL = 1 << 25  # tokens × topics, so that Ctrl-C is never kept waiting


class Context(NamedTuple):
    """All that is remembered of a document. It never changes, so copies are free."""

    memory: bytes  # of a `DocumentState`
    cache_history: CacheHistory | None  # the cache's tokens, if it is on


class Scores(NamedTuple):
    log10: Array  # rows for the topics and Kneser-Ney, and with the cache, for both with it
    lengths: Array  # of the longest n-gram found
    topic_totals: Array  # a row for each document that ends, and one for what follows
    seen: Array  # by the gates, if that was asked for
    context: Context

    @property
    def final(self) -> Array:
        """The model's scores and the baseline's, both with the cache if it is on."""
        return self.log10[-2:]


@kernel
def _each_topic(tables: Any, found: Found, terms: Terms, out: Array) -> None:
    """Set `out` (tokens, K) to P_z(w | h)."""
    find_terms(tables, found, len(out), terms)
    for t in range(len(out)):
        load_terms(tables, found, t, len(out), terms)
        for z in range(out.shape[1]):
            ratio = terms.kept[t] + terms.tilted[t] * (terms.joint[z] / terms.norm[z])
            out[t, z] = found.probabilities[-1, t] * ratio


def wrong_state() -> LdangramError:
    return LdangramError(
        "this State belongs to another model, view or sentence; start it from this one"
    )


class Scorer:
    """Threads can share one. Each has buffers of its own."""

    def __init__(self, model: StoredModel, adaptation: Adaptation | None = None) -> None:
        self.order, self.topics, self.alpha = model.order, model.topics, model.alpha
        self.adaptation = adaptation or Adaptation.of(model)
        expect_kernels("scoring")
        expect_kernels("folder" if model.sections is None else "packed")
        tables = topic_tables(model)
        self._scale = tables.scale
        rates = Rates.of(self._scale, self.adaptation.rates)
        classes = ClassTables.of(model, tables) if self.adaptation.has_classes else None
        gates = Gates.of(self.adaptation)
        self.parameters = Parameters(model.trie(), tables, classes, rates, gates)
        self.cache_words = CacheWords(self.parameters.trie.unigrams)
        self.orders = self.order, 0
        if classes and model.class_model:
            self.orders, count = (self.order, model.class_model.order), len(classes.normalisers)
            self.cache_words = CacheWords(self.cache_words.unigrams, classes.of_words, count)
        self._owner = int(model.manifest.identity[:14], 16) << 1
        self.position_bytes = DocumentState.position_bytes(self.orders)
        self._local, self._has_watcher = threading.local(), False
        self._starts = {key: self._first_memory(*key) for key in product((False, True), repeat=2)}

    def _first_memory(self, cached: bool, bos: bool) -> bytes:
        memory = DocumentState.allocate(self.orders, len(self.adaptation.rates), self.topics)
        memory.owner[0], memory.place.cursor[0] = self._owner | cached, ROOT
        memory.u[:, : self.topics] = self.parameters.rates.priors[:, None]
        for histories in (memory.histories, memory.class_histories):
            histories[:], histories[1:2] = -1, BEGIN if bos else -1
        return memory.whole.tobytes()

    @property
    def buffers(self) -> Pinned[ThreadBuffers]:
        if not hasattr(self._local, "buffers"):
            stages = self._local.stages = stages_of(self.parameters)
            sizes = self.orders, self.topics
            self._local.buffers = ThreadBuffers.pinned(self.parameters, stages, *sizes)
        return self._local.buffers

    def _load_watcher(self) -> None:
        if not self._has_watcher:
            expect_kernels("cache")
            load_watcher(self.buffers)
            self._has_watcher = True

    def start(self, cached: bool = False, bos: bool = True) -> Context:
        if cached:
            self._load_watcher()
        return Context(self._starts[bool(cached), bool(bos)], CacheHistory() if cached else None)

    def with_cache(self, context: Context) -> Context:
        """The same, with a cache that starts here if it had none."""
        if context.cache_history:
            return context
        return Context(self._starts[True, True][:8] + context.memory[8:], CacheHistory())

    def check(self, context: Context) -> Context:
        """Kernels do not check their indices, so another model's rows must never reach them."""
        own = self._starts[context.cache_history is not None, True]
        if context.memory[:8] != own[:8] or len(context.memory) != len(own):
            raise wrong_state()
        return context

    def recall(self, context: Context) -> DocumentState:
        memory = np.frombuffer(bytearray(context.memory), np.uint8)
        return DocumentState.over(memory, self.orders, self.topics)

    def topic_weights(self, totals: Array) -> Array:
        """Weights that sum to 1, from a document's Σ q, or from a row of those for each."""
        weights = totals + (self.adaptation.rates[0, 0] if self.topics > 1 else 1) / self._scale
        return weights / weights.sum(axis=-1, keepdims=True)

    def next_topic_weights(self, context: Context) -> Array:
        if self.topics == 1:
            return np.ones(1)
        weights = self.recall(context).u[0, : self.topics] / self._scale
        return weights / weights.sum()

    @contextmanager
    def table_at(
        self, cache_history: CacheHistory | None, more: int
    ) -> Iterator[tuple[Pinned[CacheTable], SharedTable | None]]:
        """The cache's table at `cache_history`, locked, and a call that gives its later history."""
        if cache_history is None:
            yield no_table(), None
            return
        self._load_watcher()
        shared = cache_history.take(self.cache_words, more)
        try:
            assert shared.pinned is not None
            yield shared.pinned, shared
        except BaseException:
            shared.pinned = None  # It may have counted tokens that no `CacheHistory` has.
            raise
        finally:
            shared.lock.release()

    def score(
        self,
        context: Context,
        tokens: Tokens,
        ends: Array = NO_ENDS,
        mode: int = UPDATE,
        keep_features: bool = False,
        both: bool = True,
        first: int = 0,
        into: TokenScores | None = None,
    ) -> Scores:
        """Score `tokens`, in which a document ends, after a `</s>`, at each of `ends`.

        Those before `first` are passed over, and a later call can score them `into` the result.
        """
        count, cache_history, buffers = len(tokens.ids), context.cache_history, self.buffers
        cached = cache_history is not None
        out = into or TokenScores.allocate(count, cached, keep_features, both)
        if len(out.seen):
            self._load_watcher()
        totals = np.zeros((len(ends) + 1, self.topics))
        fresh, memory = np.frombuffer(self._starts[cached, True], "u1"), buffers.value.memory.whole
        longest = count - first
        if len(ends):
            longest = int(np.diff(ends, prepend=first, append=count).max())
        with self.table_at(cache_history, longest * (mode == UPDATE)) as (table, shared):
            memory[:] = np.frombuffer(context.memory, np.uint8)
            done, step = 0, max(1, _CELLS_PER_CALL // max(self.topics, 64))
            for start in range(first, max(count, first + 1), step):
                stop = min(start + step, count)
                last = int(ends.searchsorted(stop, side="right"))
                call = tokens, start, stop, ends[done:last], fresh, out, totals[done:]
                score_across_documents(buffers, table, cached, mode, *call)
                done = last
            if cache_history and shared:
                cache_history = shared.extend(cache_history)
        return Scores(*out[:2], totals, out.seen, Context(memory.tobytes(), cache_history))

    def topic_probabilities(self, histories: Array, ids: Array) -> tuple[Array, Array]:
        """P_z(w | h) for each token and topic, and P_kn. It moves `histories` (order or 1) on."""
        found = Found.allocate(len(histories), len(ids))
        terms = Terms.allocate(len(ids), self.topics)
        by_topic = np.empty((len(ids), self.topics), np.float32)
        find_ngrams(self.parameters.trie, ids, True, histories, found)
        _each_topic(self.parameters.tables, found, terms, by_topic)
        return by_topic, found.baseline
