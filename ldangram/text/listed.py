"""A vocabulary that is given as words: a list, a file of them, or a symbol table."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Span
from ..errors import LdangramError
from ..limits import MAX_WORD_BYTES
from ..store.arrays import ArrayWriter
from .inputs import check_inputs, open_text
from .merging import Runs, merge_runs
from .options import TextOptions
from .symbols import UPPER_UNKNOWN
from .tokenizer import Tokenizer
from .wordlist import WordList
from .wordruns import WordWriter

LISTED = 1 << 48  # added to the count of a word that is in the list
_WORDS_TO_A_RUN = 1 << 17


def is_word(symbol: str) -> bool:
    """A symbol table's ε and disambiguation symbols are not."""
    return symbol != "<eps>" and not (symbol[0] == "#" and symbol[1:].isdigit())


class ListedWords:
    def __init__(
        self, given: Path | Iterable[str], options: TextOptions, tokenizer: Tokenizer
    ) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._fields = re.compile(r"\S+", re.ASCII if tokenizer.ascii_spaces else 0).findall
        self._given: Path | list[str]
        if isinstance(given, Path):
            check_inputs([given])
            self._given = given if given.is_file() else list(self._file_words(given))  # a pipe
        else:
            self._given = list(given)
        digest = hashlib.sha256()
        for word in self._words():
            digest.update(word + b"\n")
        if digest.digest() == hashlib.sha256().digest():
            raise LdangramError("--vocab has no words; check that it is the right file")
        self.digest = digest.hexdigest()[:32]

    def _file_words(self, path: Path) -> Iterator[str]:
        with open_text(path, self._options.encoding, self._options.encoding_errors) as file:
            for number, line in file.lines():
                word, *rest = self._fields(line) or [""]
                if len(rest) > 1 or not re.fullmatch(r"-?\d*+\.?\d*+", "".join(rest)):
                    raise LdangramError(
                        f"{path}, line {number}: expected one word, and perhaps a number; "
                        "to take the words of a text, run ldangram-vocab on it"
                    )
                if word and (is_word(word) or not rest):
                    yield word

    def _words(self) -> Iterator[bytes]:
        given = self._given
        for word in self._file_words(given) if isinstance(given, Path) else given:
            if not isinstance(word, str) or self._fields(word) != [word]:
                raise LdangramError(f"the vocabulary has {word!r:.80}, which is not one word")
            spelled = word if self._tokenizer.subwords else self._tokenizer.lower(word)
            if len(data := spelled.encode(errors="replace")) > MAX_WORD_BYTES:
                raise LdangramError(f"a word of the vocabulary is over {MAX_WORD_BYTES:,} bytes")
            if word != UPPER_UNKNOWN:
                yield data

    def merged_with(self, engine: Engine, counted: Runs, folder: Path) -> Runs:
        """`counted` is one run. In the result, the count of each listed word is `LISTED` more."""
        folder.mkdir()
        words, values = WordWriter(folder), ArrayWriter(folder / "values.npy", np.int64)
        for span in counted.words.cut(counted.spans[0], engine.budget.slot_bytes):
            words.append(counted.words.read(*span))
            values.append(counted.values.read(*span))
        spans, listed = [Span(0, len(values))], self._words()
        while part := set(islice(listed, _WORDS_TO_A_RUN)):
            run = WordList.of(part)
            spans.append(words.append(run.select(run.order(hashed=True))))
            values.append(np.full(run.size, LISTED))
        return merge_runs(engine, Runs(words.finish(), values.finish(), spans), True, folder)
