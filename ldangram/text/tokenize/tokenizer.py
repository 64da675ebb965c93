"""How text becomes words. A store keeps its tokenizer, which training and scoring share."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ...errors import LdangramError, Unworkable
from ...jit import Array
from ...store import DiskArray, Store, Summary, schema
from ...store.migrations import word_rules
from ..options import TextOptions
from ..symbols import DOCUMENT_BREAK, RESERVED_WORDS, SENTENCE_BREAK, UPPER_UNKNOWN, Buffer
from ..wordlist import WordList
from .characters import change_non_ascii_words
from .splitter import Splitter, document_bytes

if TYPE_CHECKING:
    from .subwords import SubwordModel  # Most models have none, so it is imported on demand.

# `Tokenizer.cut` ends a part of a long text at the first good place between these two lengths.
PART_CHARACTERS, LONGEST_PART = 1 << 17, 1 << 19

_NEWLINE, _SPACE = re.compile("\n"), re.compile(r"(?<! )(?= )")
_TO_TEXT = bytes.maketrans(SENTENCE_BREAK + DOCUMENT_BREAK + b"\0", b"\n\0 ")
_TO_MARKS = bytes.maketrans(b"\n\0", SENTENCE_BREAK + DOCUMENT_BREAK)
# The unigram probability that a tokenizer may put out of reach. Tags such as [NOISE] have less,
# and capitalised words far more.
_MAX_LOST_SHARE = 0.05
_DRAWS_PER_BLOCK = 500


@cache
def _prose() -> ModuleType:
    from . import prose  # Most models score their first sentence without it.

    return prose


@dataclass(frozen=True)
class Tokenizer:
    prose: bool = False
    lowercase: bool = False
    ascii_spaces: bool = False
    subwords: "SubwordModel | None" = None
    rules: int = schema.WORD_RULES  # the version of the rules, which an older store keeps

    @classmethod
    def of(cls, store: Store) -> "Tokenizer":
        settings, subwords = store.manifest.settings, None
        if settings["tokenizer"]:
            from .subwords import SubwordModel

            subwords = SubwordModel.stored(store)
        rules = word_rules(store.manifest.stages)
        ascii_spaces = settings["split"] == "ascii"
        return cls(settings["tokenize"], settings["lowercase"], ascii_spaces, subwords, rules)

    def adding(self, options: TextOptions) -> "Tokenizer":
        """This tokenizer, with whatever further steps `options` ask for."""
        subwords = self.subwords
        if options.tokenizer:
            from .subwords import SubwordModel

            subwords = SubwordModel.read(Path(options.tokenizer))
        if self.subwords and subwords and subwords.digest != self.subwords.digest:
            raise LdangramError(
                "this store has another tokenizer of its own; leave out `tokenizer`"
            )
        return replace(
            self,
            prose=self.prose or options.tokenize,
            lowercase=self.lowercase or options.lowercase,
            ascii_spaces=self.ascii_spaces or options.split == "ascii" or subwords is not None,
            subwords=subwords,
        )

    @property
    def settings(self) -> Summary:
        return {
            "tokenize": self.prose,
            "lowercase": self.lowercase,
            "split": "ascii" if self.ascii_spaces else "unicode",
            "tokenizer": self.subwords and self.subwords.digest,
        }

    def reads_as(self, other: "Tokenizer") -> bool:
        """Whether the two split and case text alike, whichever spaces they count."""
        return self.settings | {"split": None} == other.settings | {"split": None}

    def write_subwords(self, folder: Path) -> None:
        assert self.subwords is not None
        data = np.frombuffer(self.subwords.data, np.uint8)
        DiskArray.save(schema.TokenizerFile.file.inside(folder), data)

    @property
    def takes_raw_text(self) -> bool:
        """Whether it needs whole sentences: then buffers end only where `cut` does."""
        return self.prose or self.subwords is not None

    @property
    def _composes(self) -> bool:
        """Whether all that it is given counts as NFC. Older rules composed only running text."""
        return self.prose and self.rules > 2

    def word(self, word: str) -> str:
        """A word that is given alone, as it would come out of a text. A piece stays as it is."""
        if self.subwords:
            return word
        if self._composes:  # Phones type a curly apostrophe, which prose makes plain.
            word = unicodedata.normalize("NFC", word).replace("’", "'")
        return self.lower(word)

    def lower(self, text: str) -> str:
        if not self.lowercase:
            return text
        # Python gives the Turkish İ a second dot, so that it would not match i.
        return text.lower().replace("i\u0307", "i") if self.rules > 1 else text.lower()

    def lines(self, text: str, spell_unknown: bool = False) -> str:
        """Raw text as a sentence on each line, with spaces between words. A NUL stays.

        `spell_unknown` is for scoring, as in `SubwordModel.split`.
        """
        text = self.lower(_prose().split_prose(text, self.rules) if self.prose else text)
        return self.subwords.split(text, spell_unknown) if self.subwords else text

    def cut(self, text: str) -> Iterator[str]:
        """Parts of bounded size that can be tokenised apart. They depend on `text` alone."""
        patterns = (_prose().SAFE_CUT, _NEWLINE, _SPACE) if self.prose else (_NEWLINE, _SPACE)
        start = 0
        while len(text) - start > LONGEST_PART:
            window = start + PART_CHARACTERS, start + LONGEST_PART
            matches = (pattern.search(text, *window) for pattern in patterns)
            match = next(filter(None, matches), None)
            if match is None and not self.takes_raw_text:
                break
            stop = match.end() if match else window[1]
            yield text[start:stop]
            start = stop
        yield text[start:]

    def spaced(self, buffer: Buffer, spell_unknown: bool = False) -> Buffer:
        """As `lines`, for a buffer: all that is then left to do is to split at spaces."""
        data, was_composed = buffer.data, True
        if self.takes_raw_text:
            data = data.translate(_TO_TEXT)
        if self.prose:
            data, was_composed = _prose().split_encoded_prose(data, self.rules)
        if self.subwords:
            text = self.lower(data.decode(errors="surrogatepass"))
            data = bytearray(self.subwords.split(text, spell_unknown), "utf-8", "surrogatepass")
        if self.takes_raw_text:
            data = data.translate(_TO_MARKS)
        if self.lowercase and not self.subwords:
            data = change_non_ascii_words(data, self.lower).lower()
        return replace(buffer, data=data, was_composed=was_composed)

    def raw_sizes(self, raw: Buffer, spaced: Buffer) -> Array:
        """`document_bytes` of `raw`, whichever way its accents were saved."""
        if spaced.was_composed or not self._composes:
            return document_bytes(raw.data)
        return document_bytes(change_non_ascii_words(raw.data, _prose().composed))

    def splitter(self) -> Splitter:
        """For text that has been through `spaced`, `lines` or `lower` already."""
        return Splitter(self.ascii_spaces, upper_unknown=self.rules > 1)


def draw_words(blocks: Iterable[tuple[WordList, Array]]) -> dict[str, float]:
    """Ordinary words drawn by their probability, each with the probability that it stands for."""
    drawn: dict[str, float] = {}
    for words, probabilities in filter(lambda block: block[0].size, blocks):
        totals = np.cumsum(probabilities, dtype=np.float64)
        step = totals[-1] / _DRAWS_PER_BLOCK
        places = totals.searchsorted((np.arange(_DRAWS_PER_BLOCK) + 0.5) * step)
        for place, count in zip(*np.unique(places, return_counts=True), strict=True):
            drawn[words.word(place).decode(errors="replace")] = count * step
    markers = (*RESERVED_WORDS, UPPER_UNKNOWN)
    return {word: mass for word, mass in drawn.items() if word not in markers}


def check_words_suit(
    tokenizer: Tokenizer, blocks: Iterable[tuple[WordList, Array]], name: object, advice: str
) -> None:
    """Raise if `tokenizer` could never produce many of a model's words.

    `blocks` has the words with their probabilities. The error has the model's `name`, and `advice`.
    """
    if not (tokenizer.lowercase or tokenizer.takes_raw_text):
        return
    drawn = draw_words(blocks)
    lost = {}
    if tokenizer.lowercase:
        lost["`lowercase`"] = [word for word in drawn if tokenizer.lower(word) != word]
    if tokenizer.subwords:
        lost["`tokenizer`"] = sorted(drawn.keys() - tokenizer.subwords.pieces)
    elif tokenizer.prose:
        lost["`tokenize`"] = [word for word in drawn if len(tokenizer.lines(word).split()) > 1]
    for option, words in lost.items():
        share = sum(drawn[word] for word in words) / (sum(drawn.values()) or 1)
        if share > _MAX_LOST_SHARE:
            example = max(words, key=drawn.__getitem__)
            raise Unworkable(
                f"{share:.0%} of the words of {name}, such as {example!r:.80}, "
                f"could never occur with {option}; {advice}"
            )
