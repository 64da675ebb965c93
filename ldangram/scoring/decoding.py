"""A document as a decoder needs it."""

from typing import TYPE_CHECKING

from .encoder import Sentence
from .kenlm import FullScoreReturn
from .state import State
from .stepping import Word

if TYPE_CHECKING:
    from .document import Document


class DecodingView:
    """KenLM's calls, with a document's topics and cache held fixed until `commit`.

    So a state is only the last `order` − 1 words, and hypotheses merge as they do under KenLM.
    Get one from `Document.decoding_view`. After a commit, start states anew.
    """

    def __init__(self, document: "Document") -> None:
        self._document, self._model = document, document._model
        self._stepper, self._token = (
            self._model._stepper,
            self._model._stepper.tokens[document._open],
        )

    def __reduce__(self) -> tuple[type, tuple["Document"]]:
        return type(self), (self._document,)

    @property
    def order(self) -> int:
        return self._model.order

    def __contains__(self, word: Word) -> bool:
        return word in self._model

    def _start(self, bos: bool) -> bytes:
        scorer, context = self._model._scorer, self._document._context
        if bos:
            return context.memory[: scorer.position_bytes]
        memory = scorer.recall(context)
        memory.histories[:], memory.place.cursor[1:] = -1, 0
        return memory.whole[: scorer.position_bytes].tobytes()

    def BeginSentenceWrite(self, state: State) -> None:
        """Set `state` to where the document has got to, which after a commit is `<s>`."""
        state._memory, state._trail = self._start(bos=True), None

    def NullContextWrite(self, state: State) -> None:
        """Set `state` to no history at all."""
        state._memory, state._trail = self._start(bos=False), None

    def BaseScore(self, in_state: State, word: Word, out_state: State) -> float:
        """log10 P(word | `in_state`, the document), leaving what follows in `out_state`."""
        position = in_state._memory or self._start(bos=False)
        log10, _ = self._stepper.word(self._document._context, self._token(word), position)
        out_state._memory, out_state._trail = self._stepper.local.calls.position(), None
        return log10

    def BaseFullScore(self, in_state: State, word: Word, out_state: State) -> FullScoreReturn:
        return self._stepper.last_word(self.BaseScore(in_state, word, out_state))

    def score(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> float:
        """The sum of `BaseScore` over a sentence. The document does not change.

        A leading `<s>` has the effect of `bos`, and itself scores 0.
        """
        bos = bos or self._model._encoder.has_begin_marker(sentence)
        context, is_open = self._document._context, self._document._open
        return self._stepper.sentence(context, sentence, eos, is_open, self._start(bos))[0]

    def commit(self, sentence: Sentence) -> None:
        """Add the chosen words to the document, so that its topics and cache move on."""
        self._document.score(sentence)
