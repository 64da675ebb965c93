"""From one sentence to token ids, as the reader would have it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..numeric.jit import Array
from ..text import prose
from ..text.inputs import without_byte_order_marks
from ..text.symbols import BEGIN, END, UNKNOWN
from ..text.vocabulary import Vocabulary

Sentence = str | bytes | Sequence[str]

_REMEMBERED_WORDS = 1 << 16


def _text(sentence: Sentence) -> str:
    if isinstance(sentence, bytes):
        return sentence.decode(errors="replace")
    return sentence if isinstance(sentence, str) else " ".join(sentence)


class Encoder:
    def __init__(self, vocabulary: Vocabulary, tokenize: bool, lowercase: bool) -> None:
        self.vocabulary = vocabulary
        self._tokenize = tokenize
        self._lowercase = lowercase
        self.word_id = lru_cache(_REMEMBERED_WORDS)(self._look_up)

    def _look_up(self, word: str | bytes) -> int:
        text = _text(word)
        return (
            int(self.vocabulary.ids([text.lower() if self._lowercase else text])[0])
            if text
            else UNKNOWN
        )

    def word(self, word: str | bytes) -> Array:
        return np.array([self.word_id(word)], np.int32)

    def sentence(self, sentence: Sentence, eos: bool) -> Array:
        """A stray `<s>` or `</s>` is passed over. Raw prose may hold several sentences."""
        text = without_byte_order_marks(_text(sentence))
        tokens: list[int] = []
        ids: list[int] = []
        for part in filter(None, prose.sentences(text.splitlines())) if self._tokenize else [text]:
            ids = list(map(self.word_id, part.split()))
            words = [token for token in ids if token not in (BEGIN, END)]
            tokens += [END] * bool(tokens and words) + words
        return np.array(tokens + [END] * (eos or ids[-1:] == [END]), np.int32)
