"""A language model for flashlight-text's decoders, which torchaudio's `ctc_decoder` wraps."""

import math
from collections.abc import Sequence
from typing import Any

from flashlight.lib.text.decoder import LM, LMState

from ..api.kenlm import State
from ..api.model import Model
from ..text.symbols import END, UNKNOWN
from .following import Following

_FINISH = -1  # the child of a state that ends the sentence, as in flashlight's own adapter
_START = -2  # stands for `<s>` among a state's last words
_NOWHERE = LMState()

_Known = tuple[State, tuple[int, ...]]  # our state, and its last words


class LanguageModel(Following, LM):
    """A model as flashlight's `LM`. Call `commit` after each utterance, for it to adapt.

    Several decoders can use one at once. They then share its document.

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
        unknown = (index for index, own in enumerate(self._ids) if own == UNKNOWN)
        self._unknown = {index: self._cased(words[index]) for index in unknown}
        self._kept = max(self._view.order - 1, 1)

    def _forget(self) -> None:
        self._states: dict[Any, _Known] = {}
        self._scores: dict[Any, float] = {}

    def _note_change(self) -> None:
        super()._note_change()
        self._forget()

    def _step(self, before: State, index: int, after: State) -> float:
        if (word := self._unknown.get(index, "")) not in self._primed:
            return self._view.BaseScore(before, self._ids[index], after)
        # Any unknown word of the lexicon gets all of P(<unk>), so a primed one keeps that too.
        unprimed = self._view.BaseScore(before, UNKNOWN, State())
        return math.log10(10**unprimed + 10 ** self._view.BaseScore(before, word, after))

    def _label(self, theirs: Any, last: tuple[int, ...]) -> None:
        """Write a state's last words into it, as children under keys that no word has.

        flashlight keeps no Python attribute of a state, and never says when it is done with one.
        With these, `_recall` can serve a decoder whose states we have forgotten.
        """
        if not theirs.children:
            keys = (_START - (word - _START) * self._kept - at for at, word in enumerate(last))
            theirs.children = dict.fromkeys(keys, _NOWHERE)

    def _recall(self, theirs: Any) -> _Known:
        labels = (divmod(_START - key, self._kept) for key in theirs.children if key <= _START)
        last = tuple(word + _START for word, _ in sorted(labels, key=lambda label: label[1]))
        view, ours = self._view, State()
        view.NullContextWrite(ours)
        for word in last:
            if word == _START:
                view.BeginSentenceWrite(ours)
            else:
                self._step(ours, word, ours)
        self._states[theirs] = ours, last
        return ours, last

    def start(self, start_with_nothing: bool) -> Any:
        self._forget()
        self._label(theirs := LMState(), () if start_with_nothing else (_START,))
        return theirs

    def score(self, state: Any, usr_token_idx: int) -> tuple[Any, float]:
        child = state.child(usr_token_idx)
        if (log10 := self._scores.get(child)) is None:
            before, last = self._states.get(state) or self._recall(state)
            log10 = self._step(before, usr_token_idx, after := State())
            last = (*last, usr_token_idx)[-self._kept :]
            self._label(child, last)
            self._states[child], self._scores[child] = (after, last), log10
        return child, log10

    def finish(self, state: Any) -> tuple[Any, float]:
        return self.score(state, _FINISH)
