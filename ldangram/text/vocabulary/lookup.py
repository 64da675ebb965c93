"""A stored vocabulary, and the one lookup of a word's id.

The words are sorted by the thesis's hash, and are bisected in the mapped file. A table in memory
remembers each answer by the word's 62-bit hash, which is trusted to tell words apart, as in KenLM.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, overload

import numpy as np

from ...jit import Array, inline_kernel, kernel
from ...jit.intrinsics import prefetch
from ...jit.vectors import aligned_zeros
from ...lazy import cached_property
from ...store import Root
from ...store.schema import Words
from ..symbols import RESERVED_WORDS, UNKNOWN
from ..wordlist import WordList, find_word, hash_bytes

_WAYS = 4  # The table is set-associative, and a set of so many entries fills one cache line.
_MAX_SETS = 1 << 18  # which take 16 MiB
_WORDS_WORTH_FILLING = 1 << 12  # A call with so many words uses a table that one sweep has filled.
_AHEAD = 16  # Queries are hashed and prefetched so far ahead, so that their cache misses overlap.


class Lexicon(NamedTuple):
    """What a kernel needs to look a word up."""

    words: WordList
    buckets: Array
    ids: Array
    # (sets, ways, 2): hash ^ id, and id. Threads share it with no lock, since an entry that is
    # half written matches no hash (Hyatt and Mann, 2002).
    table: Array
    is_complete: bool = False  # whether `table` was given every word, so only full sets lack any


@inline_kernel
def word_key(lexicon: Lexicon, text: Array, start: int, stop: int) -> int:
    """The hash of `text[start:stop]`, which is never 0. Its set of the table starts to load."""
    key = hash_bytes(text, start, stop) + 1
    prefetch(lexicon.table, (key >> 30 & len(lexicon.table) - 1) * 2 * _WAYS)
    return key


@inline_kernel
def _remember(lexicon: Lexicon, key: int, word: int) -> None:
    """Put a word first in its set of the table, and drop the set's oldest entry."""
    entries = lexicon.table[key >> 30 & len(lexicon.table) - 1]
    for way in range(_WAYS - 1, 0, -1):
        entries[way, 0], entries[way, 1] = entries[way - 1, 0], entries[way - 1, 1]
    entries[0, 0], entries[0, 1] = key ^ word, word


@inline_kernel
def word_id(lexicon: Lexicon, key: int, text: Array, start: int, stop: int) -> int:
    """The id of `text[start:stop]`, whose `word_key` is `key`, or else that of `<unk>`."""
    entries = lexicon.table[key >> 30 & len(lexicon.table) - 1]
    for way in range(_WAYS):
        word = entries[way, 1]
        if entries[way, 0] ^ word == key:
            return word
    if lexicon.is_complete and entries[_WAYS - 1, 0] == 0:
        return UNKNOWN
    position = find_word(lexicon.words, lexicon.buckets, text, start, stop)
    word = lexicon.ids[position] if position >= 0 else UNKNOWN
    _remember(lexicon, key, word)
    return word


@kernel
def _fill(lexicon: Lexicon, count: int) -> None:
    """Remember the `count` commonest words."""
    text, offsets = lexicon.words
    for position, word in enumerate(lexicon.ids):
        if word < count:
            key = word_key(lexicon, text, offsets[position], offsets[position + 1])
            _remember(lexicon, key, word)


@kernel
def _find_all(lexicon: Lexicon, queries: WordList, keys: Array, ids: Array) -> None:
    """Set `ids` (queries). `keys` (queries) is a buffer."""
    text, offsets = queries
    for ahead in range(len(ids) + _AHEAD):
        if ahead < len(ids):
            keys[ahead] = word_key(lexicon, text, offsets[ahead], offsets[ahead + 1])
        i = ahead - _AHEAD
        if i >= 0:
            ids[i] = word_id(lexicon, keys[i], text, offsets[i], offsets[i + 1])


class Vocabulary(Sequence[str]):
    """The words in order of their ids: `<s>`, `</s>`, `<unk>`, then by falling frequency."""

    def __init__(self, root: Root) -> None:
        fields = (Words.text, Words.offsets, Words.buckets, Words.ids)
        text, offsets, buckets, self._ids = (field.open(root).map() for field in fields)
        if root.sections is None:
            self._positions = Words.positions.open(root).map()
        self._words = WordList(text, offsets)
        self.lexicon = Lexicon(self._words, buckets, self._ids, self._empty_table())

    def _empty_table(self) -> Array:
        sets = min(1 << len(self).bit_length() - 1, _MAX_SETS)
        return aligned_zeros(sets * _WAYS * 4).view(np.int64).reshape(sets, _WAYS, 2)

    @cached_property
    def _filled(self) -> Lexicon:
        """It has a table of its own, since another thread's lookup could undo part of the fill."""
        table = self._empty_table()
        count = len(table) * _WAYS // 2
        lexicon = self.lexicon._replace(table=table, is_complete=len(self) <= count)
        _fill(lexicon, count)
        return lexicon

    @cached_property
    def _positions(self) -> Array:
        """Each id's place in the sorted words. A packed file omits them, as few jobs spell ids."""
        positions = np.zeros(len(self), np.int32)
        positions[self._ids] = np.arange(len(self), dtype=np.int32)
        return positions

    def __len__(self) -> int:
        return len(self._ids)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[word_id] for word_id in range(len(self))[index]]
        return self._words.word(self._positions[index]).decode()

    def __contains__(self, word: object) -> bool:
        return self._id_of(word) >= 0

    def index(self, value: str, start: int = 0, stop: int | None = None) -> int:
        word_id = self._id_of(value)
        if word_id not in range(len(self))[start:stop]:
            raise ValueError(f"{value!r} is not in the vocabulary")
        return word_id

    def _id_of(self, word: object) -> int:
        if not isinstance(word, str) or not word:
            return -1
        word_id = int(self.ids([word])[0])
        return word_id if word_id != UNKNOWN or word == RESERVED_WORDS[UNKNOWN] else -1

    @property
    def bytes(self) -> int:
        return len(self._words.text)

    def spell(self, ids: Array) -> WordList:
        return self._words.select(self._positions.take(ids))

    def ids(self, words: WordList | Iterable[str]) -> Array:
        """The int32 id of each word, none of them empty. Unknown words get that of `<unk>`."""
        if not isinstance(words, WordList):
            words = WordList.of(word.encode(errors="surrogatepass") for word in words)
        lexicon = self._filled if words.size >= _WORDS_WORTH_FILLING else self.lexicon
        ids = np.empty(words.size, np.int32)
        _find_all(lexicon, words, np.empty(words.size, np.int64), ids)
        return ids
