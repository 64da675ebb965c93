"""A corpus's n-grams of one order, as keys that carry their counts.

Every token knows the row of the n-gram one shorter that ends there, so an n-gram's key is
(that row for the token before) · V + word. `check_keys_fit` holds it to 64 bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..engine.engine import Engine, Span
from ..errors import Unworkable
from ..numeric.grouping import GROUP_BYTES
from ..numeric.intrinsics import prefetch
from ..numeric.jit import Array, kernel
from ..store.arrays import DiskArray
from ..store.chunked import ChunkedArray
from ..store.schema import MOST_SEGMENTS, Order
from ..text.segments import segments_in, shard_spans
from ..text.symbols import BEGIN, END
from .index import Index

KEY_LIMIT = 2**63
_SHARD_BYTES_PER_TOKEN = GROUP_BYTES + 12


@dataclass(frozen=True)
class Occurrences:
    """Its columns are how often each n-gram occurs, and in how many segments."""

    tokens: ChunkedArray
    segments: DiskArray
    shorter_rows: DiskArray | None  # each token's row one order down; None when that is its word
    vocabulary_size: int
    spans: Sequence[Span]

    @classmethod
    def of(cls, engine: Engine, index: Index, order: int) -> "Occurrences":
        tokens, segments = index.tokens, index.segments
        shorter_rows = index.array(order - 1, Order.token_rows) if order > 2 else None
        spans = shard_spans(segments, engine.task_rows(len(tokens), _SHARD_BYTES_PER_TOKEN))
        return cls(tokens, segments, shorter_rows, index.table(1).size, spans)

    def read(self, start: int, stop: int) -> Array:
        words, keys = _with_previous(self.tokens, start, stop), np.empty(stop - start, np.int64)
        if self.shorter_rows is None:
            _form_keys(words, words, BEGIN, self.vocabulary_size, keys)
        else:
            rows = _with_previous(self.shorter_rows, start, stop)
            _form_keys(words, rows, -1, self.vocabulary_size, keys)
        return keys

    def tally(self, span: Span, local: Array, distinct: int) -> list[Array]:
        tallies = np.zeros((distinct, 3), np.int32)
        _count_occurrences(local, segments_in(self.segments, span)[1], tallies)
        return [tallies[:, 0], np.minimum(tallies[:, 1], MOST_SEGMENTS).astype(np.uint8)]


def _with_previous(source: ChunkedArray | DiskArray, start: int, stop: int) -> Array:
    if start:
        return source.read(start - 1, stop)
    return np.insert(source.read(start, stop), 0, END)


@kernel
def _form_keys(words: Array, rows: Array, opening: int, vocabulary_size: int, keys: Array) -> None:
    """`opening` is the history of a sentence's first word. No history gives a negative key.

    `keys` is (tokens). `words` and `rows` start one token earlier.
    """
    for t in range(len(keys)):
        history = opening if words[t] == END else rows[t]
        keys[t] = history * vocabulary_size + words[t + 1] if history >= 0 else -1


@kernel
def _count_occurrences(local: Array, segment_offsets: Array, tallies: Array) -> None:
    """Fill the columns of `tallies`: occurrences, segments, and 1 + the last segment seen.

    `local` is (tokens), `segment_offsets` (segments + 1) and `tallies` (n-grams, 3).
    """
    for segment in range(len(segment_offsets) - 1):
        for t in range(segment_offsets[segment], segment_offsets[segment + 1]):
            prefetch(tallies, 3 * local[min(t + 32, len(local) - 1)] + 1)
            row = local[t]
            if row >= 0:
                tallies[row, 0] += 1
                tallies[row, 1] += tallies[row, 2] != segment + 1
                tallies[row, 2] = segment + 1


def check_keys_fit(tokens: int, vocabulary_size: int, order: int) -> None:
    """Refuse at once what the highest order might, after all the work on the others."""
    most_histories = min(max(tokens, vocabulary_size), vocabulary_size ** (order - 1))
    if most_histories * vocabulary_size >= KEY_LIMIT:
        raise Unworkable(
            f"{tokens:,} tokens are too many for a vocabulary of {vocabulary_size:,} words; "
            f"use --max-size {KEY_LIMIT // tokens - 4} or less"
        )
