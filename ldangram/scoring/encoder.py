"""From words to the tokens that the scorer reads."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from ..model.spelling import Spelling
from ..numeric.jit import Array
from ..text import prose
from ..text.buffers import Buffer
from ..text.inputs import without_byte_order_marks
from ..text.splitter import split
from ..text.symbols import BEGIN, END, RESERVED_WORDS, SENTENCE_BREAK, UNKNOWN
from ..text.vocabulary import Vocabulary
from ..text.wordlist import WordList
from .cache import UNCOUNTED
from .reading import Tokens

Sentence = str | bytes | Sequence[str]

_MARKERS, _UNKNOWN = {RESERVED_WORDS[BEGIN], RESERVED_WORDS[END]}, RESERVED_WORDS[UNKNOWN]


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

    def word(self, word: str | bytes) -> bytes:
        """One word, as the vocabulary would spell it."""
        if not isinstance(word, str | bytes):
            raise TypeError(f"a word is a string, bytes or an id, and not {type(word).__name__}")
        text = _text(word) or _UNKNOWN
        return (text.lower() if self._lowercase else text).encode(errors="surrogatepass")

    def text(self, sentence: Sentence) -> bytes:
        """Words with spaces between them. Raw prose may have a sentence break between some."""
        text = sentence if isinstance(sentence, str) else _text(sentence)
        if not text.isascii():
            text = without_byte_order_marks(text)
        if not self._tokenize:
            return (text.lower() if self._lowercase else text).encode("utf-8", "surrogatepass")
        parts = [part.split() for part in prose.sentences(text.splitlines())]
        ends = parts[-1:] if parts and set(parts[-1]) <= _MARKERS else []
        sentences = [self.word(" ".join(part)) for part in parts if not set(part) <= _MARKERS]
        return SENTENCE_BREAK.join(sentences) + b"".join(f" {w}".encode() for w in chain(*ends))

    def sentence(self, sentence: Sentence, eos: bool, open_vocabulary: bool = False) -> Tokens:
        """A stray `<s>` or `</s>` is passed over."""
        marks, words = split(Buffer.of(self.text(sentence).replace(b"\n", b" ")))
        closing = [END] * bool(eos or marks[-1:].tolist() == [END])
        numbers = np.append(marks[(marks != BEGIN) & (marks != END)], closing).astype(np.int64)
        return select(self.tokens(words, open_vocabulary), np.where(numbers < 0, END, numbers))
