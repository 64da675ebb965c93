"""The likeliest next words that have a prefix, without scoring every word.

A mixture is never above its highest expert, and the topics can only raise a probability by so much.
That bounds each word by its plain n-gram probabilities, which are quick to list for all words at
once. Words are then scored, by the one kernel, only if their bounds could put them among the best.
"""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np

from ..jit import Array, kernel
from ..methods.shrinkage.scoring import PosteriorTables
from ..ngrams.lookup import Trie
from ..numeric import at, of_order
from ..store.schema import POSTERIOR_SCALE
from ..text.symbols import BEGIN, UNKNOWN
from ..text.wordlist import WordList
from .cache import CANDIDATES, TOKENS
from .encoder import Encoder, closed_tokens
from .kernel import DocumentState, Tokens
from .scorer import Context, Scorer

_FIRST_TRIED = 16  # words beyond those wanted, whose scores say which others are worth scoring
_SLACK = 1.001  # for rounding


@kernel
def _list_probabilities(trie: Trie, histories: Array, out: Array) -> None:
    """Set `out` (V) to every word's probability after `histories`, from a `DocumentState`."""
    for word in range(len(out)):
        out[word] = trie.unigrams[word]
    for n in range(1, len(histories)):
        if histories[n] < 0:
            continue
        words, values = of_order(trie.words, n), of_order(trie.values, n)
        backoff = np.float64(at(of_order(trie.backoffs, n - 1), histories[n]))
        backoff = backoff if trie.interpolated else 10.0**backoff
        for word in range(len(out)):
            out[word] *= backoff
        for row in range(at(trie.offsets, histories[n]), at(trie.offsets, histories[n] + 1)):
            place, value = np.uint64(at(words, row)), np.float64(at(values, row))
            out[place] = out[place] + value if trie.interpolated else 10.0**value


def _probabilities(trie: Trie, histories: Array) -> Array:
    _list_probabilities(trie, histories, out := np.empty(len(trie.unigrams)))
    return out


def _greatest_tilts(u: Array, norms: Array) -> Array:
    """For each row Z of `norms`, the most that (u · π) / (u · Z) can be at any rate, or 1."""
    return (u.max(axis=1) / (norms @ u[:, : norms.shape[1]].T)).max(axis=1, initial=1)


class Suggester:
    """It holds the vocabulary in alphabetical order, so the words of a prefix are side by side."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._encoder = scorer, encoder
        ids = np.delete(np.arange(len(encoder.vocabulary), dtype=np.int32), [BEGIN, UNKNOWN])
        words = encoder.vocabulary.spell(ids)
        order = words.order(hashed=False)
        self._words, self._ids = words.select(order), ids[order]

    def _starting_with(self, prefix: bytes) -> Array:
        places, word = range(len(self._ids)), self._words.word
        first, stop = (bisect_left(places, end, key=word) for end in (prefix, prefix + b"\xff"))
        return self._ids[first:stop]

    def _score(self, context: Context, tokens: Tokens) -> Array:
        scores = self._scorer.score(context, tokens, mode=CANDIDATES, both=False)
        return 10 ** scores.log10[2 if context.cache_history else 0]

    def _bounds(self, memory: DocumentState, baseline: Array, ids: Array) -> Array:
        """For words that the cache lacks. This thread has just scored a word from `memory`."""
        _, tables, classes, *_ = self._scorer.parameters
        bounds = baseline
        if isinstance(tables, PosteriorTables):
            norm = self._scorer.buffers.value.terms.norm  # Z(h*), which all the words share
            bounds = baseline * _greatest_tilts(memory.u, norm[None])
        elif len(memory.u):  # The method's topics have no such bound.
            bounds = np.full(len(ids), np.inf)
        if classes:
            of_class = _probabilities(classes.trie, memory.class_histories)
            of_class *= _greatest_tilts(memory.u, classes.normalisers / POSTERIOR_SCALE)
            bounds = np.maximum(bounds, of_class[classes.of_words[ids]] * classes.emissions[ids])
        return bounds * _SLACK

    def _cached_keys(self, context: Context) -> Array:
        with self._scorer.table_at(context.cache_history, 0) as (table, _):
            return table.value.tokens[: table.value.sizes[TOKENS]].copy()

    def _known(self, context: Context, ids: Array, keys: Array, count: int) -> tuple[Array, Array]:
        """Some of `ids`, among which are the likeliest `count`, and their probabilities."""
        first = count + _FIRST_TRIED
        if len(ids) > 4 * first:
            memory = self._scorer.recall(context)
            baseline = _probabilities(self._scorer.parameters.trie, memory.histories).take(ids)
            likely = np.flatnonzero(baseline >= np.partition(baseline, -first)[-first])
            least = np.sort(self._score(context, closed_tokens(ids[likely])))[-count]
            is_cached = np.zeros(len(self._encoder.vocabulary), bool)
            is_cached[keys[keys >= 0]] = True
            ids = ids[(self._bounds(memory, baseline, ids) >= least) | is_cached.take(ids)]
        return ids, self._score(context, closed_tokens(ids))

    def likeliest(
        self, context: Context, prefix: bytes, count: int, spellings: Mapping[int, bytes]
    ) -> list[tuple[str, float]]:
        """`spellings` has unknown words by their keys. Those that the cache has are offered too."""
        keys, vocabulary = self._cached_keys(context), self._encoder.vocabulary
        ids, probabilities = self._known(context, self._starting_with(prefix), keys, count)
        best = np.lexsort((ids, -probabilities))[:count].tolist()
        found = [(vocabulary[ids[i]], float(probabilities[i])) for i in best]
        unknown = (spellings.get(key) for key in dict.fromkeys(keys[keys < 0].tolist()))
        if new := [word for word in unknown if word and word.startswith(prefix)]:
            scores = self._score(context, self._encoder.tokens(WordList.of(new), True)).tolist()
            found += zip((word.decode(errors="replace") for word in new), scores, strict=True)
        return sorted(found, key=lambda pair: -pair[1])[:count]
