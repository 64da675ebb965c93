"""A language model for pyctcdecode's `BeamSearchDecoderCTC`."""

from collections.abc import Collection
from typing import Any

from pyctcdecode import language_model
from pyctcdecode.constants import LOG_BASE_CHANGE_FACTOR

from ..api.kenlm import State
from ..api.model import Model, loaded_model
from ..errors import LdangramError
from .following import Following


class LanguageModel(Following, language_model.LanguageModel):
    """A model as pyctcdecode's `LanguageModel`. Call `commit` after each utterance.

    Args:
        model: The model to score with.
        unigrams: The words that the decoder may spell without a penalty. By default, all.
        cache: Also favour the n-grams of the utterances that were committed.
        **options: pyctcdecode's `alpha`, `beta` and others.

    Raises:
        LdangramError: The model is of subwords.
    """

    def __init__(
        self,
        model: Model,
        unigrams: Collection[str] | None = None,
        *,
        cache: bool = True,
        **options: Any,
    ) -> None:
        if loaded_model(model).encoder.tokenizer.subwords:
            raise LdangramError("pyctcdecode scores whole words; train a model with no `tokenizer`")
        self._follow(model, cache)
        words = model.words if unigrams is None else list(map(self._cased, unigrams))
        super().__init__(self._view, words, **options)

    def score_partial_token(self, partial_token: str) -> float:
        return super().score_partial_token(self._cased(partial_token))

    def get_start_state(self) -> State:
        self._check_current()
        view, state = self._view, State()
        (view.BeginSentenceWrite if self.score_boundary else view.NullContextWrite)(state)
        return state

    def score(
        self, prev_state: State, word: str, is_last_word: bool = False
    ) -> tuple[float, State]:
        word = self._cased(word)
        log10 = self._view.BaseScore(prev_state, word, after := State())
        if word not in (self._unigram_set or self._view):
            log10 += self.unk_score_offset
        if is_last_word and self.score_boundary:
            log10 += self._view.BaseScore(after, "</s>", State())
        return self.alpha * log10 * LOG_BASE_CHANGE_FACTOR + self.beta, after

    def save_to_dir(self, filepath: str, unigram_encoding: str | None = None) -> None:
        raise LdangramError("pyctcdecode saves only KenLM's files; copy the model's folder instead")
