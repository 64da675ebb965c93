"""From words to the tokens that the scorer reads."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..model.spelling import Spelling
from ..numeric.jit import Array
from ..text import prose
from ..text.inputs import without_byte_order_marks
from ..text.symbols import BEGIN, RESERVED_WORDS, UNKNOWN
from ..text.vocabulary import Vocabulary
from ..text.wordlist import WordList
from .cache import UNCOUNTED
from .reading import Tokens

Sentence = str | bytes | Sequence[str]

_BEGIN, _END, _UNKNOWN = RESERVED_WORDS


def _text(sentence: Sentence) -> str:
    if isinstance(sentence, bytes):
        return sentence.decode(errors="replace")
    return sentence if isinstance(sentence, str) else " ".join(sentence)


def closed(ids: Array) -> Tokens:
    """Unknown words are all `<unk>`, which the cache never counts."""
    keys = np.where((ids == UNKNOWN) | (ids == BEGIN), np.int64(UNCOUNTED), ids)
    return Tokens(ids, keys, np.zeros(len(ids)))


def select(tokens: Tokens, which: Array | slice) -> Tokens:
    return Tokens._make(column[which] for column in tokens)


class Encoder:
    def __init__(self, vocabulary: Vocabulary, tokenize: bool, lowercase: bool) -> None:
        self.vocabulary = vocabulary
        self._tokenize = tokenize
        self._lowercase = lowercase

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.vocabulary)

    def tokens(self, words: WordList, open_vocabulary: bool) -> Tokens:
        tokens = closed(self.vocabulary.ids(words))
        unknown = np.flatnonzero(tokens.ids == UNKNOWN)
        if open_vocabulary and len(unknown):
            strangers = words.select(unknown)
            tokens.keys[unknown] = UNCOUNTED - 1 - strangers.hashes()
            tokens.spelling[unknown] = self.spelling.log10(strangers)
        return tokens

    def _encode(self, words: list[str], open_vocabulary: bool) -> Tokens:
        spelled = WordList.of(word.encode(errors="surrogatepass") for word in words)
        return self.tokens(spelled, open_vocabulary)

    def word(self, word: str | bytes, open_vocabulary: bool = False) -> Tokens:
        text = _text(word) or _UNKNOWN
        return self._encode([text.lower() if self._lowercase else text], open_vocabulary)

    def words_of(self, sentence: Sentence, eos: bool) -> list[str]:
        """A stray `<s>` or `</s>` is passed over. Raw prose may hold several sentences."""
        text = without_byte_order_marks(_text(sentence))
        words: list[str] = []
        given: list[str] = []
        for part in filter(None, prose.sentences(text.splitlines())) if self._tokenize else [text]:
            given = (part.lower() if self._lowercase else part).split()
            kept = [word for word in given if word not in (_BEGIN, _END)]
            words += [_END] * bool(words and kept) + kept
        return words + [_END] * (eos or given[-1:] == [_END])

    def sentence(self, sentence: Sentence, eos: bool, open_vocabulary: bool = False) -> Tokens:
        return self._encode(self.words_of(sentence, eos), open_vocabulary)
