"""A language model for flashlight-text's decoders, which torchaudio's `ctc_decoder` wraps."""

from collections.abc import Sequence
from typing import Any

from flashlight.lib.text.decoder import LM, LMState

from ..api.kenlm import State
from ..api.model import Model
from ..text.symbols import END
from .following import Following

_FINISH = -1  # the child of a state that ends the sentence, as in flashlight's own adapter


class LanguageModel(Following, LM):
    """A model as flashlight's `LM`. Call `commit` after each utterance, for it to adapt.

    Args:
        model: The model to score with.
        words: The decoder's word `Dictionary`, or a list in the order of its indices.
        cache: Also favour the n-grams of the utterances that were committed.
    """

    def __init__(self, model: Model, words: Sequence[str] | Any, *, cache: bool = True) -> None:
        LM.__init__(self)
        self._follow(model, cache)
        if not isinstance(words, Sequence):
            words = [words.get_entry(index) for index in range(words.index_size())]
        self._ids = [*(model.word_id(self._cased(word)) for word in words), END]
        self._scored: dict[Any, tuple[State, float]] = {}

    def start(self, start_with_nothing: bool) -> Any:
        view, theirs, ours = self._view, LMState(), State()
        (view.NullContextWrite if start_with_nothing else view.BeginSentenceWrite)(ours)
        self._scored = {theirs: (ours, 0.0)}
        return theirs

    def score(self, state: Any, usr_token_idx: int) -> tuple[Any, float]:
        child = state.child(usr_token_idx)
        if child not in self._scored:
            before, after = self._scored[state][0], State()
            log10 = self._view.BaseScore(before, self._ids[usr_token_idx], after)
            self._scored[child] = after, log10
        return child, self._scored[child][1]

    def finish(self, state: Any) -> tuple[Any, float]:
        return self.score(state, _FINISH)
