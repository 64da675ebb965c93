"""Each topic's distinctive words and phrases.

An n-gram's score is √C_z · ln(lift), where lift is the topic's share of the n-gram over its share
of the corpus. Frequency alone would list "the, of, and", and lift alone would list rare names.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..engine.engine import cut
from ..model.stored import StoredModel
from ..numeric.jit import Array
from ..store.chunked import CHUNK_VALUES
from ..store.schema import Ngrams
from ..text.symbols import UNKNOWN
from ..text.vocabulary import Vocabulary

_LONGEST_PHRASE = 3
_FEWEST_OCCURRENCES = 3
_CANDIDATES_TO_A_PLACE = 30  # Most fall to the rules on letters and on a phrase's ends.
_LEAST_LIFT = 1.05
# The words that make up this share of the corpus from the top are taken for function words.
_FUNCTION_WORD_SHARE = 0.45
_MOST_FUNCTION_WORDS = 100


@dataclass(frozen=True)
class Topic:
    topic: int
    share: float
    words: list[str]
    phrases: list[str]


def _expected_counts(model: StoredModel, order: int) -> Iterator[tuple[Array, Array]]:
    """Blocks of (rows in the model, C_z) for the n-grams that are frequent enough to judge."""
    first = model.layout.starts[order - 1]
    for span in cut(model.layout.size(order), CHUNK_VALUES):
        for rows, counts in model.method.expected_counts(model, order, span, _FEWEST_OCCURRENCES):
            yield first + rows, counts


def _best_rows(model: StoredModel, orders: range, count: int) -> list[list[int]]:
    """For each topic, the rows of up to `count` n-grams, best first."""
    shares = np.maximum(model.topic_tokens / model.topic_tokens.sum(), 1e-9).astype(np.float32)
    rows, scores = np.empty((model.topics, 0), np.int64), np.empty((model.topics, 0), np.float32)
    for order in orders:
        for block_rows, expected in _expected_counts(model, order):
            lift = expected / (expected.sum(axis=1, keepdims=True) * shares)
            block_scores = np.sqrt(expected) * np.log(np.maximum(lift / _LEAST_LIFT, 1))
            scores = np.hstack((scores, block_scores.T))
            rows = np.hstack((rows, np.broadcast_to(block_rows, block_scores.T.shape)))
            if scores.shape[1] > count:
                best = np.argpartition(-scores, count, axis=1)[:, :count]
                rows = np.take_along_axis(rows, best, 1)
                scores = np.take_along_axis(scores, best, 1)
    return [
        topic_rows[np.lexsort((topic_rows, -topic_scores))][
            : np.count_nonzero(topic_scores)
        ].tolist()
        for topic_rows, topic_scores in zip(rows, scores, strict=True)
    ]


def _first_content_word(model: StoredModel) -> int:
    counts = model.counts(1).read(0, _MOST_FUNCTION_WORDS)
    limit = _FUNCTION_WORD_SHARE * model.topic_tokens.sum()
    return min(int(np.searchsorted(np.cumsum(counts), limit)), model.layout.size(1) // 10)


def list_topics(model: StoredModel, words: int, phrases: int) -> list[Topic]:
    shares = (model.topic_tokens / model.topic_tokens.sum()).tolist()
    if model.topics == 1:
        return [Topic(0, 1.0, [], [])]
    vocabulary, layout = Vocabulary(model), model.layout
    last_words, offsets = Ngrams.words.open(model), Ngrams.offsets.open(model)
    first_content_word = _first_content_word(model)

    def ids_of(row: int) -> list[int]:
        if row < layout.size(1):
            return [row]
        return [*ids_of(offsets.search(row + 1) - 1), last_words[row]]

    def choose(rows: list[int], count: int) -> list[str]:
        chosen: list[str] = []
        for ids in map(ids_of, rows):
            if len(chosen) == count:
                break
            if min(ids) <= UNKNOWN or min(ids[0], ids[-1]) < first_content_word:
                continue
            spelled = [vocabulary[word] for word in ids]
            text = " ".join(spelled)
            overlaps = any(
                f" {text} " in f" {other} " or f" {other} " in f" {text} " for other in chosen
            )
            if all(any(map(str.isalpha, word)) for word in spelled) and not overlaps:
                chosen.append(text)
        return chosen

    phrase_orders = range(2, min(layout.order, _LONGEST_PHRASE) + 1)
    word_rows = _best_rows(model, range(1, 2), words * _CANDIDATES_TO_A_PLACE)
    phrase_rows = _best_rows(model, phrase_orders, phrases * _CANDIDATES_TO_A_PLACE)
    return [
        Topic(z, share, choose(word_rows[z], words), choose(phrase_rows[z], phrases))
        for z, share in enumerate(shares)
    ]
