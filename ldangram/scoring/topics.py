"""Each topic's distinctive words and phrases, and their coherence in a text.

An n-gram's score is √C_z · ln(lift), where lift is the topic's share of the n-gram over its share
of the corpus. Frequency alone would list "the, of, and", and lift alone would list rare names.

Coherence is how often a topic's words go together: their mean NPMI (Bouma, 2009).

    NPMI(a, b) = ln(P(a, b) / (P(a) · P(b))) / −ln P(a, b)

P is the share of windows that hold the words. A window is a stretch of one document.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

import numpy as np

from ..errors import LdangramError, no_words
from ..jit import Array, inline_kernel, kernel, vector_kernel
from ..methods.method import Expected
from ..methods.registry import method_of
from ..ngrams.lookup import Trie
from ..ngrams.model import StoredModel
from ..numeric import at
from ..store import CHUNK_VALUES
from ..store.rows import cut
from ..text.symbols import UNKNOWN
from ..text.vocabulary.lookup import Vocabulary
from .batches import Batch
from .results import Topic

_LONGEST_PHRASE = 3
_MIN_OCCURRENCES = 3
_SPARE_CANDIDATES = 60  # `_choose` drops n-grams that lack letters or overlap a better one.
_REMEMBERED_WORDS = 1 << 16
_MIN_LIFT = 1.05
# The commonest words, up to this share of the corpus, are taken for function words.
_FUNCTION_WORD_SHARE = 0.45
_MAX_FUNCTION_WORDS = 100
WINDOW_TOKENS = 100
_MAX_COHERENCE_WORDS = 10


@inline_kernel
def _replace_least(scores: Array, rows: Array, score: float, row: int) -> None:
    """Replace the top of the min-heap `scores` by `score`, and move `rows` along with it."""
    at = 0
    while True:
        child = 2 * at + 1
        if child + 1 < len(scores) and scores[child + 1] < scores[child]:
            child += 1
        if child >= len(scores) or scores[child] >= score:
            break
        scores[at], rows[at], at = scores[child], rows[child], child
    scores[at], rows[at] = score, row


@vector_kernel
def _keep_best(block: Expected, usable: Array, least: Array, scores: Array, rows: Array) -> None:
    """Offer the `usable` n-grams of `block` to each topic's heap in `scores` and `rows` (K, count).

    `least` (K) is the share of an n-gram that a topic must pass.
    """
    for i in usable:
        values, total = block.table[i], np.float32(0)
        for z in range(len(least)):
            total += np.float32(values[z])
        for z in range(len(least)):
            if values[z] > total * least[z]:
                lift = values[z] / (total * least[z])
                score = math.sqrt(values[z] * block.scales[i]) * math.log(lift)
                if score > scores[z, 0]:
                    _replace_least(scores[z], rows[z], score, block.rows[i])


@kernel
def _find_histories(offsets: Any, histories: int, rows: Array) -> None:
    """Replace each of `rows` by the row of its history, by bisection in the trie's `offsets`."""
    for i in range(len(rows)):
        start, size = 0, histories + 1
        while size > 1:
            half = size >> 1
            start, size = start + half * (at(offsets, start + half) <= rows[i]), size - half
        rows[i] = start


def _word_ids(model: StoredModel, trie: Trie, order: int, rows: Array) -> Array:
    """The words (rows, order) of n-grams, whose `rows` are counted from that order's first."""
    ids, rows = np.empty((len(rows), order), np.int32), rows + model.layout.starts[order - 1]
    for position in range(order - 1, -1, -1):
        ids[:, position] = trie.words.array[rows]
        _find_histories(trie.offsets, model.layout.histories, rows)
    return ids


def _best_ngrams(model: StoredModel, order: int, count: int) -> Iterator[list[tuple[float, Any]]]:
    """For each topic, up to `count` (score, word ids) with no function word at either end."""
    trie, first_content_word = model.trie(), _first_content_word(model)
    shares = np.maximum(model.topic_tokens / model.topic_tokens.sum(), 1e-9)
    least = (shares * _MIN_LIFT).astype(np.float32)
    scores, rows = np.zeros((model.topics, count)), np.zeros((model.topics, count), np.int64)
    for span in cut(model.layout.size(order) if count else 0, CHUNK_VALUES):
        for block in method_of(model).expected_counts(model, order, span, _MIN_OCCURRENCES):
            ids = _word_ids(model, trie, order, block.rows)
            usable = (ids.min(axis=1) > UNKNOWN) & (ids[:, [0, -1]].min(1) >= first_content_word)
            _keep_best(block, np.flatnonzero(usable), least, scores, rows)
    for topic_scores, topic_rows in zip(scores, rows, strict=True):
        ids = _word_ids(model, trie, order, topic_rows[topic_scores > 0])
        yield list(zip(topic_scores[topic_scores > 0].tolist(), ids.tolist(), strict=True))


def _first_content_word(model: StoredModel) -> int:
    counts = model.counts(1).read(0, _MAX_FUNCTION_WORDS)
    limit = _FUNCTION_WORD_SHARE * model.topic_tokens.sum()
    return min(int(np.searchsorted(np.cumsum(counts), limit)), model.layout.size(1) // 10)


def _choose(model: StoredModel, orders: range, count: int) -> list[list[str]]:
    """For each topic, up to `count` n-grams of words with letters, none inside another."""
    spell = lru_cache(_REMEMBERED_WORDS)(Vocabulary(model).__getitem__)
    by_order = [_best_ngrams(model, n, count + _SPARE_CANDIDATES if count else 0) for n in orders]
    lists: list[list[str]] = [[] for _ in range(model.topics)]
    for chosen, *candidates in zip(lists, *by_order, strict=True):
        for _, ids in sorted(chain(*candidates), key=lambda pair: (-pair[0], pair[1])):
            spelled = [spell(word) for word in ids]
            text = " ".join(spelled)
            nested = (f" {text} " in f" {old} " or f" {old} " in f" {text} " for old in chosen)
            overlaps = len(ids) > 1 and any(nested)
            if all(any(map(str.isalpha, word)) for word in spelled) and not overlaps:
                chosen.append(text)
            if len(chosen) == count:
                break
    return lists


def list_topics(model: StoredModel, words: int, phrases: int) -> list[Topic]:
    if min(words, phrases) < 0:
        raise LdangramError("`words` and `phrases` must be 0 or more")
    shares = (model.topic_tokens / model.topic_tokens.sum()).tolist()
    if model.topics == 1:
        return [Topic(0, 1.0, [], [])]
    model.check_is_folder()
    phrase_orders = range(2, min(model.order, _LONGEST_PHRASE) + 1)
    columns = shares, _choose(model, range(1, 2), words), _choose(model, phrase_orders, phrases)
    return [Topic(z, *row) for z, row in enumerate(zip(*columns, strict=True))]


def topic_word_matrix(model: StoredModel, unigrams: Array) -> Array:
    """Each topic's expected counts of the words, over their sum. With no counts, `unigrams`."""
    if model.topics == 1 and not model.has_own_counts:
        return unigrams[None].copy()
    matrix = np.zeros((model.topics, model.layout.size(1)), np.float32)
    for span in cut(matrix.shape[1], CHUNK_VALUES):
        for rows, scales, table in method_of(model).expected_counts(model, 1, span, 1):
            matrix[:, rows] = table.T * scales
    matrix /= np.maximum(matrix.sum(axis=1, keepdims=True, dtype=np.float64), 1e-30)
    return matrix


@kernel
def _count_windows(words: Array, bounds: Array, lists: Array, last: Array, counts: Array) -> None:
    """Add the windows between `bounds` to `counts` (K, words, words).

    `words` (tokens) and `lists` (K, words) number the listed words from 1. `last` is a buffer
    with a place for each.
    """
    for window in range(1, len(bounds)):
        for t in range(bounds[window - 1], bounds[window]):
            last[words[t]] = window
        last[0] = 0
        for z in range(len(lists)):
            for a in range(lists.shape[1]):
                for b in range(lists.shape[1] if last[lists[z, a]] == window else 0):
                    counts[z, a, b] += last[lists[z, b]] == window


def _mean_npmi(counts: Array, windows: int) -> float | None:
    """The mean NPMI of the pairs of words that both occur. A pair that never meets has -1."""
    alone = np.diag(counts) / windows
    a, b = np.nonzero(np.triu(np.outer(alone, alone), 1))
    together = counts[a, b] / windows
    npmi, between = np.where(together > 0, 1.0, -1.0), (together > 0) & (together < 1)
    independent, together = (alone[a] * alone[b])[between], together[between]
    npmi[between] = np.log(together / independent) / -np.log(together)
    return float(npmi.mean()) if len(npmi) else None


def with_coherence(
    topics: list[Topic], vocabulary: Vocabulary, batches: Iterator[Batch], name: str
) -> list[Topic]:
    numbers = np.zeros(len(vocabulary), np.int32)
    lists = np.zeros((len(topics), _MAX_COHERENCE_WORDS), np.int32)
    listed = [vocabulary.ids(topic.words[:_MAX_COHERENCE_WORDS]) for topic in topics]
    distinct = np.unique(np.concatenate(listed))
    numbers[distinct] = np.arange(1, len(distinct) + 1)
    for row, ids in zip(lists, listed, strict=True):
        row[: len(ids)] = numbers[ids]
    counts = np.zeros((len(topics), _MAX_COHERENCE_WORDS, _MAX_COHERENCE_WORDS), np.int64)
    waiting, windows = np.empty(0, np.int32), 0
    for batch in batches:
        words = np.concatenate((waiting, numbers.take(batch.tokens.ids)))
        edges = np.r_[0, batch.ends + len(waiting), len(words) + 1].tolist()
        bounds = np.concatenate([np.arange(*pair, WINDOW_TOKENS) for pair in pairwise(edges)])
        _count_windows(words, bounds, lists, np.zeros(len(distinct) + 1, np.int64), counts)
        waiting, windows = words[bounds[-1] :], windows + len(bounds) - 1
    if not windows:
        raise no_words(name)
    scores = (_mean_npmi(pairs, windows) for pairs in counts)
    return [replace(topic, coherence=npmi) for topic, npmi in zip(topics, scores, strict=True)]
