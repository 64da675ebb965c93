"""A hash table over a vocabulary's commonest words, which spares most of its bisections."""

import numpy as np

from ..numeric.intrinsics import prefetch
from ..numeric.jit import Array, inline_kernel, kernel
from .symbols import UNKNOWN
from .vocabulary import Lexicon
from .wordlist import WordList, find_word, hash_bytes

MOST_WORDS = 1 << 19  # whose table takes 8 MiB
_AHEAD = 8  # queries, whose misses of the processor's cache overlap


class WordIndex:
    """The words stay in the mapped vocabulary. The table has only their places there."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon, count = lexicon, min(len(lexicon.ids), MOST_WORDS)
        self._is_whole = count == len(lexicon.ids)
        self._table = np.full(4 << (count - 1).bit_length(), -1, np.int32)
        _fill(lexicon, count, self._table)

    def ids(self, words: WordList) -> Array:
        """As `Vocabulary.ids`."""
        ids = np.empty(words.size, np.int32)
        _find(self._lexicon, self._table, self._is_whole, words, words.hashes(), ids)
        return ids


@kernel
def _fill(lexicon: Lexicon, count: int, table: Array) -> None:
    """Put the places of the ids below `count` in `table` (a power of 2), which is all -1."""
    text, offsets = lexicon.words
    mask = len(table) - 1
    for place in range(len(lexicon.ids)):
        if lexicon.ids[place] < count:
            slot = hash_bytes(text, offsets[place], offsets[place + 1]) & mask
            while table[slot] >= 0:
                slot = (slot + 1) & mask
            table[slot] = place


@inline_kernel
def _is_word(words: WordList, place: int, query: Array, start: int, stop: int) -> bool:
    """Whether `query[start:stop]` is the word at `place`."""
    shift = words.offsets[place] - start
    if words.offsets[place + 1] - shift != stop:
        return False
    while start < stop and query[start] == words.text[start + shift]:
        start += 1
    return start == stop


@kernel
def _find(
    lexicon: Lexicon, table: Array, is_whole: bool, queries: WordList, hashes: Array, ids: Array
) -> None:
    """`hashes` and `ids` are (queries). Unless `table` `is_whole`, a miss is searched for."""
    words, mask, last = lexicon.words, len(table) - 1, len(ids) - 1
    for i in range(len(ids)):
        prefetch(table, hashes[min(i + 3 * _AHEAD, last)] & mask)
        prefetch(words.offsets, table[hashes[min(i + 2 * _AHEAD, last)] & mask])
        soon = max(table[hashes[min(i + _AHEAD, last)] & mask], 0)
        prefetch(words.text, words.offsets[soon])
        prefetch(lexicon.ids, soon)
        start, stop, slot = queries.offsets[i], queries.offsets[i + 1], hashes[i] & mask
        while table[slot] >= 0 and not _is_word(words, table[slot], queries.text, start, stop):
            slot = (slot + 1) & mask
        place = table[slot]
        if place < 0 and not is_whole:
            place = find_word(words, lexicon.buckets, queries.text, start, stop)
        ids[i] = lexicon.ids[place] if place >= 0 else UNKNOWN
