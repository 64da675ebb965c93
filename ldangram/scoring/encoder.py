"""From words to the tokens that the scorer reads."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..jit import Array, kernel
from ..lazy import cached_property
from ..ngrams.model import StoredModel
from ..text.symbols import (
    BEGIN,
    END,
    RESERVED_WORDS,
    SENTENCE_BREAK,
    UNKNOWN,
    UPPER_UNKNOWN,
    Buffer,
    with_newlines,
    without_byte_order_marks,
)
from ..text.tokenize import Split, Tokenizer
from ..text.vocabulary.lookup import Vocabulary
from ..text.wordlist import WordList
from .cache import UNCOUNTED
from .kernel import Tokens

if TYPE_CHECKING:
    from .spelling import Spelling

Sentence = str | bytes | Sequence[str]


class NewWord(NamedTuple):
    """An unknown word, under the open vocabulary."""

    spelling: bytes
    log10: float  # of that spelling


OnUnknown = Callable[[int, NewWord], None]  # is told such a word, with its key in the cache

_MARKERS = {RESERVED_WORDS[BEGIN].encode(), RESERVED_WORDS[END].encode()}
_UNKNOWN_MARKERS = WordList.of(word.encode() for word in (RESERVED_WORDS[UNKNOWN], UPPER_UNKNOWN))


def sentence_text(sentence: Sentence) -> str:
    if isinstance(sentence, bytes):
        return sentence.decode(errors="replace")
    return sentence if isinstance(sentence, str) else " ".join(sentence)


def closed_tokens(ids: Array) -> Tokens:
    """Tokens under the closed vocabulary, where the cache does not count unknown words."""
    keys = np.where((ids == UNKNOWN) | (ids == BEGIN), np.int64(UNCOUNTED), ids)
    return Tokens(ids, keys, np.zeros(len(ids)))


def take_tokens(tokens: Tokens, which: Array | slice) -> Tokens:
    if isinstance(which, slice):
        return Tokens._make(column[which] for column in tokens)
    taken = Tokens._make(np.empty(len(which), column.dtype) for column in tokens)
    _take_tokens(tokens, which.astype(np.int32, copy=False), taken)
    return taken


@kernel
def _take_tokens(tokens: Tokens, places: Array, out: Tokens) -> None:
    ids, keys, spelling = tokens
    for t in range(len(places)):
        place = np.uint32(places[t])
        out.ids[t], out.keys[t], out.spelling[t] = ids[place], keys[place], spelling[place]


class Encoder:
    """Tokenises and looks up a caller's words as the model's training text was."""

    def __init__(self, model: StoredModel) -> None:
        self.vocabulary, self.tokenizer = Vocabulary(model), Tokenizer.of(model)

    @cached_property
    def spelling(self) -> "Spelling":
        from .spelling import Spelling  # Only the open vocabulary needs it.

        return Spelling(self.vocabulary)

    def tokens(self, words: WordList, open_vocabulary: bool) -> Tokens:
        tokens = closed_tokens(self.vocabulary.ids(words))
        unknown = np.flatnonzero(tokens.ids == UNKNOWN)
        if open_vocabulary and len(unknown):
            oovs = words.select(unknown)
            hashes = oovs.hashes()
            is_marker = np.isin(hashes, _UNKNOWN_MARKERS.hashes())  # A literal <unk> is not cached.
            tokens.keys[unknown] = np.where(is_marker, UNCOUNTED, UNCOUNTED - 1 - hashes)
            tokens.spelling[unknown] = self.spelling.log10(oovs)
        return tokens

    def word(self, word: str | bytes) -> bytes:
        """One word, as the vocabulary would spell it."""
        if not isinstance(word, str | bytes):
            raise TypeError(f"a word is a string, bytes or an id, and not {type(word).__name__}")
        text = self.tokenizer.word(sentence_text(word) or RESERVED_WORDS[UNKNOWN])
        subwords = self.tokenizer.subwords
        if subwords and text == subwords.unknown_piece:  # An older model may have it as a word.
            text = RESERVED_WORDS[UNKNOWN]
        return text.encode(errors="surrogatepass")

    def text(self, sentence: Sentence) -> bytes:
        """The sentence's words, spaced. Raw text may turn out to hold a `SENTENCE_BREAK` too."""
        text = sentence if isinstance(sentence, str) else sentence_text(sentence)
        tokenizer = self.tokenizer
        if not text.isascii():
            text = without_byte_order_marks(text)
        if not tokenizer.takes_raw_text:
            return tokenizer.lower(text).encode("utf-8", "surrogatepass")
        text = "\n".join(text.splitlines()) if tokenizer.prose else with_newlines(text, False)
        text = tokenizer.lines(text.replace("\0", " "), spell_unknown=True)
        lines = list(filter(bytes.strip, text.encode(errors="surrogatepass").split(b"\n")))
        ending = [line for line in lines[-1:] if set(line.split()) <= _MARKERS]
        sentences = (line for line in lines if not set(line.split()) <= _MARKERS)
        return b" ".join([SENTENCE_BREAK.join(sentences), *ending])

    def split(self, data: bytes, name: str) -> Split:
        """For what `text` gives, alone or with document breaks between."""
        return self.tokenizer.splitter().split(Buffer.of(data.replace(b"\n", b" "), name))

    def has_begin_marker(self, sentence: Sentence) -> bool:
        """Whether the sentence's first word is `<s>`."""
        text = sentence_text(sentence)
        if RESERVED_WORDS[BEGIN] not in text:
            return False
        return self.split(self.text(text), "the sentence").marks[:1].tolist() == [BEGIN]

    def sentence(
        self,
        sentence: Sentence,
        eos: bool,
        open_vocabulary: bool = False,
        on_unknown: OnUnknown | None = None,
    ) -> Tokens:
        """The sentence's tokens. `<s>` is left out, and so is a `</s>` that is not last."""
        marks, words = self.split(self.text(sentence), "the sentence")
        closing = [END] * bool(eos or marks[-1:].tolist() == [END])
        numbers = np.append(marks[(marks != BEGIN) & (marks != END)], closing).astype(np.int64)
        tokens = self.tokens(words, open_vocabulary)
        if on_unknown:
            for number in np.flatnonzero(tokens.keys < UNCOUNTED).tolist():
                word = NewWord(words.word(number), float(tokens.spelling[number]))
                on_unknown(int(tokens.keys[number]), word)
        return take_tokens(tokens, np.where(numbers < 0, END, numbers))
