"""How often a topic's words go together in a text: their mean NPMI (Bouma, 2009).

    NPMI(a, b) = ln(P(a, b) / (P(a) · P(b))) / −ln P(a, b)

P is the share of windows that hold the words. A window is a stretch of one document.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..errors import LdangramError
from ..model.topics import Topic
from ..numeric.jit import Array, kernel
from ..text.vocabulary import Vocabulary
from .batches import Batch

WINDOW_TOKENS = 100
MOST_WORDS = 10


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
    """Over the pairs of words that both occur. Words that never meet have -1."""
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
    lists = np.zeros((len(topics), MOST_WORDS), np.int32)
    listed = [vocabulary.ids(topic.words[:MOST_WORDS]) for topic in topics]
    distinct = np.unique(np.concatenate(listed))
    numbers[distinct] = np.arange(1, len(distinct) + 1)
    for row, ids in zip(lists, listed, strict=True):
        row[: len(ids)] = numbers[ids]
    counts = np.zeros((len(topics), MOST_WORDS, MOST_WORDS), np.int64)
    waiting, windows = np.empty(0, np.int32), 0
    for batch in batches:
        words = np.concatenate((waiting, numbers.take(batch.tokens.ids)))
        edges = np.r_[0, batch.ends + len(waiting), len(words) + 1].tolist()
        bounds = np.concatenate([np.arange(*pair, WINDOW_TOKENS) for pair in pairwise(edges)])
        _count_windows(words, bounds, lists, np.zeros(len(distinct) + 1, np.int64), counts)
        waiting, windows = words[bounds[-1] :], windows + len(bounds) - 1
    if not windows:
        raise LdangramError(f"no words in {name}; check that it is the right input")
    return [
        replace(topic, coherence=_mean_npmi(pairs, windows))
        for topic, pairs in zip(topics, counts, strict=True)
    ]
