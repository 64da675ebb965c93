"""What the decoders' adapters share."""

from ..scoring.encoder import Sentence
from ..scoring.model import Model


class Following:
    """Carries a document from one utterance to the next."""

    def _follow(self, model: Model, cache: bool) -> None:
        self._document = model.document(cache=cache)
        self._start, self._view = self._document.state, self._document.decoding_view()

    def commit(self, words: Sentence) -> None:
        """Add an utterance's chosen words, for the next utterance to be decoded in their light."""
        self._view.commit(words)

    def new_document(self) -> None:
        """Forget what was committed, as at the start of another recording."""
        self._document.state = self._start
