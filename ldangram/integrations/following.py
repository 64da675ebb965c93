"""What the decoders' adapters share: a document that follows the utterances."""

import mmap
import os
import re
from collections.abc import Callable, Iterable

from ..api.model import Model, loaded_model
from ..errors import LdangramError
from ..scoring.encoder import Encoder, Sentence, sentence_text
from ..text.symbols import RESERVED_WORDS


def _case_of(encoder: Encoder) -> Callable[[str], str]:
    """A function that puts a word in the model's case, if all of its words are in one."""
    if encoder.tokenizer.subwords:
        return str
    if encoder.tokenizer.lowercase:
        return encoder.tokenizer.lower
    words = encoder.vocabulary.lexicon.words.text.tobytes().decode()
    for reserved in RESERVED_WORDS:
        words = words.replace(reserved, "")
    return str.lower if words.islower() else str.upper if words.isupper() else str


class Following:
    """Carries a document from one utterance to the next."""

    def _follow(self, model: Model, cache: bool) -> None:
        self._model, self._cache = model, bool(cache)
        self._case = _case_of(loaded_model(model).encoder)
        self._start_counting_changes()
        self.new_document()

    def _cased(self, word: str) -> str:
        """An acoustic model's labels are often in the other case than the language model's."""
        return word if word in RESERVED_WORDS else self._case(word)

    def _cased_text(self, words: Sentence) -> str:
        return re.sub(r"\S+", lambda word: self._cased(word[0]), sentence_text(words))

    def _set_primed(self, words: set[str]) -> None:
        self._primed = words

    def _start_counting_changes(self) -> None:
        # A forked process shares `_latest`, and so can tell that its document is out of date.
        self._changes, self._latest = 0, memoryview(mmap.mmap(-1, 8)).cast("q")
        self._owner = os.getpid()

    def _note_change(self) -> None:
        if self._owner != os.getpid():  # A child's changes must not outdate its parent's document.
            self._start_counting_changes()
        self._changes = self._latest[0] = self._changes + 1

    def _check_current(self) -> None:
        if self._changes < self._latest[0]:
            raise LdangramError(
                "the document has moved on since this process began; make a new Pool"
            )

    def commit(self, words: Sentence) -> None:
        """Add an utterance to the document, so that the next is decoded in its light.

        Args:
            words: The words that the decoder chose.

        Raises:
            LdangramError: The parent process has changed the document since it forked this one.
        """
        self._check_current()
        self._view.commit(self._cased_text(words))
        self._note_change()

    def prime(self, text: str | Iterable[Sentence]) -> None:
        """Favour some names and terms until `new_document`, even words that the model lacks.

        This turns on the document's cache.

        Args:
            text: Phrases, or the sentences of a related text. A string has one on each line.

        Raises:
            LdangramError: The parent process has changed the document since it forked this one.
        """
        self._check_current()
        lines = text.splitlines() if isinstance(text, str) else text
        sentences = list(map(self._cased_text, lines))
        self._document.prime(sentences)
        encoder = loaded_model(self._model).encoder
        _, words = encoder.split(b" ".join(map(encoder.text, sentences)), "the text")
        spelled = {words.word(number).decode(errors="replace") for number in range(words.size)}
        self._set_primed(self._primed | spelled.difference(RESERVED_WORDS))
        self._note_change()

    def new_document(self) -> None:
        """Forget what was committed or primed, as at the start of another recording."""
        self._document = self._model.document(cache=self._cache)
        self._view = self._document.decoding_view()
        self._set_primed(set())
        self._note_change()
