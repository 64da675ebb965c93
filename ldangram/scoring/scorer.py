"""Score token ids. Every way of scoring comes through `reading.read`, so they all agree."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..errors import LdangramError
from ..jit import Array, Pinned
from ..methods.registry import topic_tables
from ..methods.terms import Terms, fill_terms
from ..ngrams.lookup import Found, find_ngrams
from ..ngrams.model import StoredModel
from ..text.symbols import BEGIN
from .adaptation import Adaptation
from .cache import ROOT, UPDATE, CacheTable, no_table
from .cache_history import CacheHistory, SharedTable
from .gates import Gates, Rates
from .kernel import (
    DocumentState,
    Parameters,
    ThreadBuffers,
    Tokens,
    TokenScores,
    score_across_documents,
)

NO_ENDS = np.empty(0, np.int64)
_CELLS_PER_CALL = 1 << 25  # tokens × topics, so that Ctrl-C is never kept waiting


class Context(NamedTuple):
    """All that is remembered of a document. It never changes, so copies are free."""

    memory: bytes  # of a `Memory`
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


def wrong_state() -> LdangramError:
    return LdangramError(
        "this State belongs to another model, view or sentence; start it from this one"
    )


class Scorer:
    """Threads can share one. Each has a desk of its own."""

    def __init__(self, model: StoredModel, adaptation: Adaptation | None = None) -> None:
        self.order, self.topics, self.alpha = model.order, model.topics, model.alpha
        self.adaptation = adaptation or Adaptation.of(model)
        tables = topic_tables(model)
        self._scale = tables.scale
        rates = Rates.of(self._scale, self.adaptation.rates)
        self.weights = Parameters(model.trie(), tables, rates, Gates.of(self.adaptation))
        self._owner = int(model.manifest.identity[:14], 16) << 1
        self.position_bytes = DocumentState.position_bytes(self.order)
        self._local = threading.local()
        self._starts = {
            (cached, bos): self._first_memory(cached, bos)
            for cached in (False, True)
            for bos in (False, True)
        }

    def _first_memory(self, cached: bool, bos: bool) -> bytes:
        memory = DocumentState.allocate(self.order, len(self.adaptation.rates), self.topics)
        memory.owner[0], memory.place.cursor[0] = self._owner | cached, ROOT
        memory.histories[:] = -1
        memory.histories[1:2] = BEGIN if bos else -1
        return memory.whole.tobytes()

    @property
    def buffers(self) -> Pinned[ThreadBuffers]:
        if not hasattr(self._local, "buffers"):
            self._local.buffers = ThreadBuffers.pinned(self.weights, self.order, self.topics)
        return self._local.buffers

    def start(self, cached: bool = False, bos: bool = True) -> Context:
        return Context(self._starts[bool(cached), bool(bos)], CacheHistory() if cached else None)

    def check(self, context: Context) -> Context:
        """Kernels do not check their indices, so another model's rows must never reach them."""
        own = self._starts[context.cache_history is not None, True]
        if context.memory[:8] != own[:8] or len(context.memory) != len(own):
            raise wrong_state()
        return context

    def recall(self, context: Context) -> DocumentState:
        return DocumentState.over(
            np.frombuffer(bytearray(context.memory), "u1"), self.order, self.topics
        )

    def topic_weights(self, g: Array) -> Array:
        """Weights that sum to 1, from one g or from a row of g for each document."""
        weights = g + (self.adaptation.rates[0, 0] if self.topics > 1 else 1) / self._scale
        return weights / weights.sum(axis=-1, keepdims=True)

    def next_topic_weights(self, context: Context) -> Array:
        if self.topics == 1:
            return np.ones(1)
        return self.topic_weights(self.recall(context).g[0, : self.topics])

    @contextmanager
    def table_at(
        self, cache_history: CacheHistory | None, more: int
    ) -> Iterator[tuple[Pinned[CacheTable], SharedTable | None]]:
        """The cache's table at `cache_history`, locked, and a call that gives its later history."""
        if cache_history is None:
            yield no_table(), None
            return
        shared = cache_history.take(self.weights.trie.unigrams, more)
        try:
            assert shared.pinned is not None
            yield shared.pinned, shared
        except BaseException:
            shared.pinned = None  # It may have counted tokens that no trail has.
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
    ) -> Scores:
        """Score `tokens`, in which a document ends, after a `</s>`, at each of `ends`."""
        count, cache_history, buffers = len(tokens.ids), context.cache_history, self.buffers
        cached = cache_history is not None
        record = TokenScores.allocate(count, cached, keep_features, both)
        totals = np.zeros((len(ends) + 1, self.topics))
        fresh, memory = np.frombuffer(self._starts[cached, True], "u1"), buffers.value.memory.whole
        longest = int(np.diff(ends, prepend=0, append=count).max()) if len(ends) else count
        with self.table_at(cache_history, longest * (mode == UPDATE)) as (table, shared):
            memory[:] = np.frombuffer(context.memory, np.uint8)
            done, step = 0, max(1, _CELLS_PER_CALL // max(self.topics, 64))
            for start in range(0, max(count, 1), step):
                stop = min(start + step, count)
                last = int(ends.searchsorted(stop, side="right"))
                call = tokens, start, stop, ends[done:last], fresh, record, totals[done:]
                score_across_documents(buffers, table, cached, mode, *call)
                done = last
            if cache_history and shared:
                cache_history = shared.extend(cache_history)
        return Scores(*record[:2], totals, record.seen, Context(memory.tobytes(), cache_history))

    def topic_probabilities(self, histories: Array, ids: Array) -> tuple[Array, Array]:
        """P_z(w | h) for each token and topic, and P_kn. It moves `histories` (order or 1) on."""
        found, terms = (
            Found.allocate(len(histories), len(ids)),
            Terms.allocate(len(ids), self.topics, self.order),
        )
        find_ngrams(self.weights.trie, ids, True, histories, found)
        fill_terms(self.weights.tables, self.weights.trie, found, len(ids), terms)
        by_topic = terms.joint[:, : self.topics] / terms.norm[:, : self.topics]
        by_topic *= terms.factor[:, None]
        return by_topic, found.baseline
