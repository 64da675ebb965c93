"""How text becomes words. A store keeps its tokenizer, which training and scoring share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import LdangramError
from ..store import schema
from ..store.arrays import DiskArray
from ..store.finished import Store
from ..store.manifest import Summary
from .buffers import Buffer
from .foreign import change_foreign_words
from .options import TextOptions
from .prose import SAFE_CUT, split_encoded_prose, split_prose
from .splitter import Split, split
from .subwords import Subwords
from .symbols import DOCUMENT_BREAK, SENTENCE_BREAK

PART_CHARACTERS = 1 << 17  # A longer text is cut at the first good place after so many,
_SEARCH_CHARACTERS = 3 << 17  # within so many more.
LONGEST_PART = PART_CHARACTERS + _SEARCH_CHARACTERS

_NEWLINE, _SPACE = re.compile("\n"), re.compile(r"(?<! )(?= )")
_TO_TEXT = bytes.maketrans(SENTENCE_BREAK + DOCUMENT_BREAK + b"\0", b"\n\0 ")
_TO_MARKS = bytes.maketrans(b"\n\0", SENTENCE_BREAK + DOCUMENT_BREAK)


@dataclass(frozen=True)
class Tokenizer:
    prose: bool = False
    lowercase: bool = False
    ascii_spaces: bool = False
    subwords: Subwords | None = None
    rules: int = schema.WORD_RULES

    @classmethod
    def of(cls, store: Store) -> "Tokenizer":
        settings, subwords = store.manifest.settings, None
        if settings["tokenizer"]:
            stored = schema.Subwords.file.open(store)
            subwords = Subwords(stored.read().tobytes(), stored.path)
        rules = store.summary(schema.Words).get("rules", 1)
        ascii_spaces = settings["split"] == "ascii"
        return cls(settings["tokenize"], settings["lowercase"], ascii_spaces, subwords, rules)

    def adding(self, options: TextOptions) -> "Tokenizer":
        """This one, with whatever more `options` ask for."""
        subwords = Subwords.read(Path(options.tokenizer)) if options.tokenizer else self.subwords
        if self.subwords and subwords and subwords.digest != self.subwords.digest:
            raise LdangramError(
                "this store has another tokenizer of its own; leave out --tokenizer"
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

    def write_subwords(self, folder: Path) -> None:
        assert self.subwords is not None
        DiskArray.save(schema.Subwords.file.inside(folder), np.frombuffer(self.subwords.data, "u1"))

    @property
    def takes_raw_text(self) -> bool:
        """If so, a buffer holds whole parts of `cut`, and every document ends by a break."""
        return self.prose or self.subwords is not None

    def lower(self, text: str) -> str:
        if not self.lowercase:
            return text
        # Python gives the Turkish İ a second dot, so that it would not match i.
        return text.lower().replace("i\u0307", "i") if self.rules > 1 else text.lower()

    def lines(self, text: str, spell_unknown: bool = False) -> str:
        """Raw text as a sentence on each line, with spaces between words. A NUL stays.

        `spell_unknown` is for scoring, as in `Subwords.split`.
        """
        text = self.lower(split_prose(text, self.rules > 1) if self.prose else text)
        return self.subwords.split(text, spell_unknown) if self.subwords else text

    def cut(self, text: str) -> Iterator[str]:
        """Parts of bounded size that can be tokenised apart. They depend on `text` alone."""
        patterns = (SAFE_CUT, _NEWLINE, _SPACE) if self.prose else (_NEWLINE, _SPACE)
        start = 0
        while len(text) - start > LONGEST_PART:
            window = start + PART_CHARACTERS, start + LONGEST_PART
            found = next(
                filter(None, (pattern.search(text, *window) for pattern in patterns)), None
            )
            if found is None and not self.takes_raw_text:
                break
            stop = found.end() if found else window[1]
            yield text[start:stop]
            start = stop
        yield text[start:]

    def split(self, buffer: Buffer, spell_unknown: bool = False) -> Split:
        data = buffer.data
        if self.subwords:
            text = self.lines(
                data.translate(_TO_TEXT).decode(errors="surrogatepass"), spell_unknown
            )
            data = bytearray(text.encode(errors="surrogatepass").translate(_TO_MARKS))
        else:
            if self.prose:
                words = split_encoded_prose(data.translate(_TO_TEXT), self.rules > 1)
                data = words.translate(_TO_MARKS)
            if self.lowercase:
                data = change_foreign_words(data, self.lower).lower()
        return self.split_words(replace(buffer, data=data))

    def split_words(self, buffer: Buffer) -> Split:
        """For text that has been through `lines` or `lower` already."""
        return split(buffer, self.ascii_spaces, upper_unknown=self.rules > 1)
