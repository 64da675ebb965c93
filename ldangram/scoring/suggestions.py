"""The likeliest next words that have a prefix, without scoring every word.

A mixture is never above its highest expert, and the topics can only raise a probability by so much.
That bounds each word by its plain n-gram probabilities, which are quick to list for all words at
once. Words are then scored, by the one kernel, only if their bounds could put them among the best.
"""

import threading
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..jit import Array, Pinned, inline_kernel, kernel, unpin
from ..methods.shrinkage.scoring import PosteriorTables
from ..ngrams.lookup import Trie
from ..numeric import at, of_order
from ..store.schema import POSTERIOR_SCALE
from ..text.symbols import BEGIN, UNKNOWN
from .cache import CANDIDATES, TOKENS
from .classes import ClassTables
from .encoder import Encoder, NewWord
from .kernel import CACHED_TOPICS, TOPICS, ThreadBuffers, Tokens
from .scorer import Context, Scorer

_FEW_WORDS = 300  # So many are quicker to score than to bound.
_MAX_COUNT = 1000  # For more, listing the likeliest takes longer than scoring every word.
_FIRST_TRIED = 16  # words beyond those wanted, whose scores say which others are worth scoring
_SLACK = 1.001  # for rounding


@inline_kernel
def _list_probabilities(trie: Trie, histories: Array, ids: Array, out: Array) -> None:
    """Set `out[ids]` to those words' probabilities after `histories`. The rest is undefined."""
    for n in range(len(histories)):
        backoffs = 1.0  # of the longer histories
        for longer in range(n + 1, len(histories)):
            if histories[longer] >= 0:
                stored = np.float64(at(of_order(trie.backoffs, longer - 1), histories[longer]))
                backoffs *= stored if trie.interpolated else 10.0**stored
        for word in ids[: 0 if n else len(ids)]:
            out[np.uint64(word)] = backoffs * at(trie.unigrams, word)
        if n and histories[n] >= 0:
            words, values = of_order(trie.words, n), of_order(trie.values, n)
            for row in range(at(trie.offsets, histories[n]), at(trie.offsets, histories[n] + 1)):
                place, value = np.uint64(at(words, row)), np.float64(at(values, row))
                if trie.interpolated:
                    out[place] += backoffs * value
                else:
                    out[place] = backoffs * np.exp(value * np.log(10.0))


@kernel
def _find_likely(
    trie: Pinned[Trie], pinned: Pinned[ThreadBuffers], ids: Array, baseline: Array, best: Array
) -> None:
    """List `baseline` for `ids` from the buffers' memory, and put its likeliest in `best`."""
    buffers, least = unpin(pinned), -1.0
    _list_probabilities(unpin(trie), buffers.memory.histories, ids, baseline)
    for seen, word in enumerate(ids):
        if baseline[np.uint64(word)] > least:
            place = min(seen, len(best) - 1)
            while place and baseline[best[place - 1]] < baseline[word]:
                best[place], place = best[place - 1], place - 1
            best[place] = word
            least = baseline[best[-1]] if seen + 1 >= len(best) else least


@inline_kernel
def _greatest_tilt(u: Array, norm: Array, unit: float) -> float:
    """The most that (u · π) / (u · Z) can be at any rate, or 1. Z is `norm` times `unit`."""
    greatest = 1.0
    for weights in u:
        most = below = 0.0
        for z in range(len(norm)):
            most, below = max(most, weights[z]), below + weights[z] * norm[z]
        greatest = max(greatest, most / (below * unit))
    return greatest


@inline_kernel
def _bound_by_classes(
    classes: ClassTables | None, buffers: ThreadBuffers, ids: Array, every: Array, bounds: Array
) -> None:
    """Raise `bounds` (V + C) to what the classes can give. `every` counts from 0 up to C."""
    if classes is not None:
        of_class = bounds[len(classes.of_words) :]
        _list_probabilities(classes.trie, buffers.memory.class_histories, every, of_class)
        for c in every:
            norm = classes.normalisers[c]
            of_class[c] *= _greatest_tilt(buffers.memory.u, norm, 1 / POSTERIOR_SCALE)
        for word in ids:
            own = at(of_class, at(classes.of_words, word)) * at(classes.emissions, word)
            bounds[np.uint64(word)] = max(at(bounds, word), own)


@kernel
def _find_possible(
    classes: Pinned[ClassTables | None],
    pinned: Pinned[ThreadBuffers],
    ids: Array,
    keys: Array,
    least: float,
    every_class: Array,
    bounds: Array,
    out: Array,
) -> int:
    """List in `out` the `ids` that may reach `least`, or are in the cache's `keys`, and count them.

    `bounds` starts as the baseline. The buffers have just scored a word, so they hold its Z(h*).
    """
    buffers, count = unpin(pinned), 0
    tilt = _greatest_tilt(buffers.memory.u, buffers.terms.norm, 1.0)
    for word in ids:
        bounds[np.uint64(word)] *= tilt
    _bound_by_classes(unpin(classes), buffers, ids, every_class, bounds)
    for key in keys:
        if key >= 0:
            bounds[key] = np.inf
    for word in ids:
        out[count] = word
        count += at(bounds, word) * _SLACK >= least
    return count


class Suggester:
    """It holds the vocabulary in alphabetical order, so the words of a prefix are side by side."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._vocabulary, self._local = scorer, encoder.vocabulary, threading.local()
        self._all = np.delete(np.arange(len(self._vocabulary), dtype=np.int32), [BEGIN, UNKNOWN])
        words = self._vocabulary.spell(self._all)
        order = words.order(hashed=False)
        self._words, self._ids = words.select(order), self._all[order]
        self._classes = np.arange(scorer.cache_words.class_count, dtype=np.int32)
        self._trie, classes = Pinned(scorer.parameters.trie), scorer.parameters.classes
        self._tables = Pinned(classes._replace(posteriors=None) if classes else None)
        self._has_bound = isinstance(scorer.parameters.tables, PosteriorTables)
        self._has_bound |= scorer.topics == 1

    def _starting_with(self, prefix: bytes) -> Array:
        if not prefix:
            return self._all
        places, word = range(len(self._ids)), self._words.word
        first, stop = (bisect_left(places, end, key=word) for end in (prefix, prefix + b"\xff"))
        return self._ids[first:stop]

    def _score(self, context: Context, ids: Array, new: Mapping[int, NewWord]) -> Array:
        """The probabilities of `ids`, and then of the `new` words."""
        tokens = Tokens(ids, ids.astype(np.int64), np.zeros(len(ids)))
        if new:
            more = [UNKNOWN] * len(new), list(new), [word.log10 for word in new.values()]
            pairs: Any = zip(tokens, more, strict=True)
            tokens = Tokens._make(np.concatenate(pair, dtype=pair[0].dtype) for pair in pairs)
        scores = self._scorer.score(context, tokens, mode=CANDIDATES, both=False)
        return 10 ** scores.log10[CACHED_TOPICS if context.cache_history else TOPICS]

    def _possible(self, context: Context, ids: Array, keys: Array, count: int) -> Array:
        """Some of `ids`, among which are the likeliest `count`."""
        if not hasattr(self._local, "bounds"):
            self._local.bounds = np.zeros(len(self._vocabulary) + len(self._classes))
            self._local.ids = np.empty_like(self._all)
        buffers, bounds, out = self._scorer.buffers, self._local.bounds, self._local.ids
        buffers.value.memory.whole[:] = np.frombuffer(context.memory, np.uint8)
        _find_likely(self._trie, buffers, ids, bounds, best := out[: count + _FIRST_TRIED])
        least = np.sort(self._score(context, best, {}))[-count]
        found = _find_possible(self._tables, buffers, ids, keys, least, self._classes, bounds, out)
        return out[:found]

    def likeliest(
        self, context: Context, prefix: bytes, count: int, new_words: Mapping[int, NewWord]
    ) -> list[tuple[str, float]]:
        """`new_words` has unknown words by their keys. Those that the cache has are offered too."""
        with self._scorer.table_at(context.cache_history, 0) as (table, _):
            keys = table.value.tokens[: table.value.sizes[TOKENS]].copy()
        ids = self._starting_with(prefix)
        if self._has_bound and count <= _MAX_COUNT and len(ids) > _FEW_WORDS + count + _FIRST_TRIED:
            ids = self._possible(context, ids, keys, count)
        read = (key for key in keys[keys < 0].tolist() if key in new_words)
        new = {key: new_words[key] for key in read if new_words[key].spelling.startswith(prefix)}
        probabilities = self._score(context, ids, new)
        least = np.sort(probabilities)[-count:][:1]
        found = [
            (-probabilities[i], len(self._vocabulary) + i if i >= len(ids) else ids[i], i)
            for i in np.flatnonzero(probabilities >= least).tolist()
        ]
        spellings = [word.spelling.decode(errors="replace") for word in new.values()]
        return [
            (self._vocabulary[word] if i < len(ids) else spellings[i - len(ids)], float(-negated))
            for negated, word, i in sorted(found)[:count]
        ]
