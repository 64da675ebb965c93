"""P(spelling | `<unk>`): a small n-gram model of the bytes of the vocabulary's words.

It is worked out from the vocabulary when it is first needed, and is searched as any model is. It
is scaled to sum to 1 over the byte strings that are not in the vocabulary.
"""

import numpy as np

from ..jit import Array
from ..ngrams.lookup import NO_HINTS, Found, Trie, find_ngrams, follow
from ..numeric import Column, group
from ..store.rows import cut
from ..text.symbols import BEGIN, END, UNKNOWN
from ..text.vocabulary.lookup import Vocabulary
from ..text.wordlist import WordList

ORDER = 4
DISCOUNT = 0.8
MAX_BYTES = 1 << 19  # of words to learn from, which are taken evenly from a larger vocabulary
_FIRST_BYTE = END + 1
_SYMBOLS = _FIRST_BYTE + 256
_WORDS_PER_BLOCK = 1 << 14
_SYMBOLS_PER_BLOCK = 1 << 14


def _symbols(words: WordList) -> Array:
    """Each word as a sentence of its bytes."""
    return np.insert(words.text.astype(np.int32) + _FIRST_BYTE, words.offsets[1:], END)


def _estimate(symbols: Array) -> Trie:
    """Interpolated absolute discounting, on unigrams with one added to each."""
    counts = np.bincount(symbols, minlength=_SYMBOLS) + (np.arange(_SYMBOLS) != BEGIN)
    words, masses = [np.arange(_SYMBOLS)], [counts / counts.sum()]
    offsets, backoffs, first_row = [], [], _SYMBOLS
    rows, histories = symbols.astype(np.int64), np.empty(len(symbols), np.int64)
    for length in range(1, ORDER):
        follow(symbols, rows, length, BEGIN if length == 1 else -1, histories)
        keys, local = group(np.where(histories >= 0, histories * _SYMBOLS + symbols, -1))
        counts, owners, size = np.bincount(local[local >= 0]), keys // _SYMBOLS, len(words[-1])
        totals = np.bincount(owners, counts, size)
        freed = DISCOUNT * np.bincount(owners, minlength=size)
        backoffs.append(np.divide(freed, totals, out=np.ones(size), where=totals > 0))
        offsets.append(first_row + owners.searchsorted(np.arange(size)))
        masses.append((counts - DISCOUNT) / totals[owners])
        words.append(keys % _SYMBOLS)
        rows, first_row = local.astype(np.int64), first_row + len(keys)
    offsets.append(np.array([first_row]))
    arrays = [np.concatenate(parts, dtype="i4") for parts in (words, offsets)]
    arrays += [np.concatenate(parts, dtype="f4") for parts in (masses, backoffs)]
    for array in arrays:  # As a mapped model's are, so that one compiled search serves both.
        array.setflags(write=False)
    all_words, all_offsets, all_masses, all_backoffs = arrays
    columns = (Column(array, 1) for array in (all_words, all_masses, all_offsets, all_backoffs))
    return Trie._make([*columns, NO_HINTS, all_masses[:_SYMBOLS], True, 1.0])


class Spelling:
    def __init__(self, vocabulary: Vocabulary) -> None:
        ids = np.arange(UNKNOWN + 1, len(vocabulary), vocabulary.bytes // MAX_BYTES + 1)
        self._trie = _estimate(_symbols(vocabulary.spell(ids)))
        known = 0.0
        for start, stop in cut(len(vocabulary), _WORDS_PER_BLOCK):
            ids = np.arange(start, stop)
            known += (10 ** self._unscaled(vocabulary.spell(ids[ids != UNKNOWN]))).sum()
        self._log10_unknown = np.log10(1 - known)

    def _unscaled(self, words: WordList) -> Array:
        symbols = _symbols(words)
        log10, histories = np.empty(len(symbols)), np.array([-1, BEGIN, *[-1] * (ORDER - 2)])
        found = Found.allocate(ORDER, min(len(symbols), _SYMBOLS_PER_BLOCK))
        for start, stop in cut(len(symbols), _SYMBOLS_PER_BLOCK):
            find_ngrams(self._trie, symbols[start:stop], True, histories, found)
            np.log10(found.baseline[: stop - start], out=log10[start:stop])
        return np.add.reduceat(log10, words.offsets[:-1] + np.arange(words.size))

    def log10(self, words: WordList) -> Array:
        """For each of `words`, none of which is in the vocabulary."""
        return self._unscaled(words) - self._log10_unknown
