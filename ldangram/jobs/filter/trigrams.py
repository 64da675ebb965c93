"""A small model of a sample's n-grams, which is counted in memory and fits in a file of cutoffs.

N-grams of one to three tokens are known by 32-bit hashes. Each has a row of three values: how far
it points to junk, and its mass and backoff in a trigram model with absolute discounting. That
model's unigrams back off to the large model's. Row 0 stands for every n-gram that is not there.
"""

import base64
import zlib
from typing import NamedTuple

import numpy as np

from ...jit import Array, kernel
from ...text.symbols import END

START = np.array([END, END], np.int64)  # what comes before a document
_ODDS, _MASS, _BACKOFF = range(3)
_ABSENT = np.array([0, 0, 1], np.float32)
_DISCOUNT = 0.8
_MULTIPLIER, _HALF = np.uint64(0x2545F4914F6CDD1D), np.uint64(32)
_BUCKET_SHIFT = 14
_ROW_BYTES, _MAX_BYTES = 16, 1 << 28


def ngram_hashes(keys: Array, before: Array = START) -> Array:
    """(3, 2 + tokens): the n-grams that end at each of two tokens `before`, and then of `keys`.

    No n-gram reaches back past a `</s>`. The hash of one that would is 0.
    """
    tokens = np.concatenate((before, keys)).view(np.uint64)
    hashes, mixed = np.zeros((3, len(tokens)), np.uint32), np.ones(len(tokens) + 1, np.uint64)
    for n in range(3):
        mixed = (mixed[:-1] + tokens[n:]) * _MULTIPLIER
        mixed ^= mixed >> _HALF
        mixed *= _MULTIPLIER
        hashes[n, n:] = mixed >> _HALF
    hashes[2, 1:] *= tokens[:-1] != END
    return hashes


@kernel
def _find(known: Array, starts: Array, hashes: Array, rows: Array) -> None:
    """Set `rows` to the place of each of `hashes` in `known`, or 0. `starts` are its buckets'."""
    for i in range(len(hashes)):
        bucket, row = hashes[i] >> _BUCKET_SHIFT, 0
        for place in range(starts[bucket], starts[bucket + 1]):
            row += place * (known[place] == hashes[i])
        rows[i] = row


class Predictions(NamedTuple):
    """Each has a value for each token."""

    odds: Array  # log10 of how much likelier its n-grams are in junk than in good text
    probabilities: Array


class Trigrams:
    """The rows of `values` go with `hashes`, which rise from 0."""

    def __init__(self, hashes: Array, values: Array, unseen: float) -> None:
        self._hashes, self._values, self._unseen = hashes, values, unseen
        self._starts = hashes.searchsorted(np.arange(0, 2**32 + 1, 1 << _BUCKET_SHIFT)).astype("i4")

    def predict(self, hashes: Array, unigrams: Array) -> Predictions:
        """For the tokens whose `ngram_hashes` and P(w) these are."""
        rows = np.empty(hashes.shape, np.int32)
        _find(self._hashes, self._starts, hashes.ravel(), rows.ravel())
        found = self._values.take(rows, axis=0)
        probabilities = found[0, 2:, _MASS] + self._unseen * unigrams
        for n in (1, 2):
            probabilities = found[n, 2:, _MASS] + found[n - 1, 1:-1, _BACKOFF] * probabilities
        return Predictions(found[:, 2:, _ODDS].sum(axis=0), probabilities)

    def as_text(self) -> str:
        parts = np.float32(self._unseen), self._hashes, self._values.T
        return base64.b64encode(zlib.compress(b"".join(p.tobytes() for p in parts), 3)).decode()

    @classmethod
    def from_text(cls, text: str) -> "Trigrams":
        """Raises `ValueError` if `text` is not what `as_text` gives."""
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_BYTES)
        except zlib.error as error:
            raise ValueError(error) from None
        count, floats = len(data) // _ROW_BYTES, np.frombuffer(data, "<f4")
        hashes = np.frombuffer(data, "<u4", count, 4).copy()
        values = floats[1 + count :].reshape(3, count).T.copy()
        is_sound = count and (hashes[1:] > hashes[:-1]).all() and np.isfinite(values).all()
        if not (is_sound and floats[0] > 0):
            raise ValueError("not a table of n-grams")
        return cls(hashes, values, float(floats[0]))


class Counts:
    """The n-grams of some documents, from which a model of any of those is quickly made."""

    def __init__(self, keys: Array, lengths: Array) -> None:
        hashes = ngram_hashes(keys)
        self._hashes, rows = np.unique(hashes, return_inverse=True)
        self._rows = rows.reshape(hashes.shape).astype(np.int32)
        del rows
        self._owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        # Each document's distinct n-grams, so that repeating one is no more evidence.
        pairs = np.sort((self._rows[:, 2:].astype(np.int64) << 32 | self._owners).ravel())
        pairs = pairs[(np.diff(pairs, prepend=-1) != 0) & (pairs >> 32 > 0)]
        self._distinct, self._holders = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)

    def _count(self, rows: Array, weights: Array | None = None) -> Array:
        return np.bincount(rows, weights, len(self._hashes))

    def _odds(self, junk: Array, good: Array) -> Array:
        """Naive Bayes, from how many documents of each kind have an n-gram."""
        in_junk, in_good = (self._count(self._distinct[w[self._holders]]) for w in (junk, good))
        in_good[(in_good == 1) & (in_junk == 0)] = 0  # These are most rows, and tell little.
        share = in_junk.sum() / (in_junk.sum() + in_good.sum() + 1)
        return np.log10((in_junk / share + 1) / (in_good / (1 - share) + 1))

    def _values(self, modelled: Array, good: Array | None) -> tuple[Array, float]:
        values = np.tile(_ABSENT, (len(self._hashes), 1))
        if good is not None:
            values[:, _ODDS] = self._odds(modelled, good)
        places = np.flatnonzero(modelled[self._owners]) + 2
        words, counts = np.unique(self._rows[0, places], return_counts=True)
        total = len(places) + len(words) + 1  # Witten and Bell's share is left for new words.
        values[words, _MASS] = counts / total
        for n in (1, 2):
            at = places[self._rows[n, places] > 0]
            rows = self._rows[n, at]
            ngrams, firsts, counts = np.unique(rows, return_index=True, return_counts=True)
            histories = self._rows[n - 1, at[firsts] - 1]
            totals = self._count(histories, counts)[histories]
            values[ngrams, _MASS] = (counts - _DISCOUNT) / totals
            values[histories, _BACKOFF] = _DISCOUNT * self._count(histories)[histories] / totals
        values[0] = _ABSENT
        return values, (len(words) + 1) / total

    def model(self, modelled: Array, good: Array | None = None) -> Trigrams:
        """Of the documents that `modelled` marks. With `good`, they are junk, and it has odds."""
        values, unseen = self._values(modelled, good)
        is_kept = (values != _ABSENT).any(axis=1)
        is_kept[0] = True
        return Trigrams(self._hashes[is_kept], values[is_kept], unseen)
