"""A stored vocabulary: words sorted by the thesis's hash, and searched in the mapped file."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple, overload

import numpy as np

from ..lazy import cached_property
from ..numeric.jit import Array
from ..store.fields import Root
from ..store.schema import Words
from .symbols import UNKNOWN
from .wordlist import WordList

log = logging.getLogger("ldangram")

_SUSPICIOUS_UNKNOWN_SHARE = 0.15
_FEWEST_WORDS_TO_JUDGE = 50


def warn_of_unknown_words(unknown: int, words: int, name: str) -> None:
    is_telling = words >= _FEWEST_WORDS_TO_JUDGE or unknown == words > 2
    if is_telling and unknown > _SUSPICIOUS_UNKNOWN_SHARE * words:
        log.warning(
            f"{unknown / words:.0%} of the words in {name} are unknown; "
            "check that they are tokenised and cased as the vocabulary's are"
        )


class Lexicon(NamedTuple):
    """What a kernel needs to look a word up."""

    words: WordList
    buckets: Array
    ids: Array


class Vocabulary(Sequence[str]):
    """The words in order of their ids: `<s>`, `</s>`, `<unk>`, then by falling frequency."""

    def __init__(self, root: Root) -> None:
        fields = (Words.text, Words.offsets, Words.buckets, Words.ids)
        text, offsets, self._buckets, self._ids = (field.open(root).map() for field in fields)
        if root.sections is None:
            self._positions = Words.positions.open(root).map()
        self._words = WordList(text, offsets)
        self.lexicon = Lexicon(self._words, self._buckets, self._ids)

    @cached_property
    def _positions(self) -> Array:
        """A packed file leaves them out, since scoring seldom spells a word."""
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
        position = self._words.find(self._buckets, _encode([word]))[0]
        return int(self._ids[position]) if position >= 0 else -1

    @property
    def bytes(self) -> int:
        return len(self._words.text)

    def spell(self, ids: Array) -> WordList:
        return self._words.select(self._positions.take(ids))

    def ids(self, words: WordList | Iterable[str]) -> Array:
        """The int32 id of each word, none of them empty. Strangers get that of `<unk>`."""
        queries = words if isinstance(words, WordList) else _encode(words)
        positions = self._words.find(self._buckets, queries)
        return np.where(positions >= 0, self._ids[positions], np.int32(UNKNOWN))


def _encode(words: Iterable[str]) -> WordList:
    return WordList.of(word.encode(errors="surrogatepass") for word in words)
