"""Scoring that adapts as it reads."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ..text.symbols import BEGIN, UNKNOWN
from .cache import UNCOUNTED
from .decoding import DecodingView
from .encoder import Sentence, closed
from .modes import RIVALS
from .reading import Tokens
from .scorer import Context
from .state import State, state_of
from .stepping import FullScores, Word

if TYPE_CHECKING:
    from .model import Model


class Document:
    """One document being read. Get it from `Model.document`, and keep it to one thread."""

    __slots__ = ("__weakref__", "_context", "_model", "_open")

    def __init__(self, model: "Model", context: Context, open_vocabulary: bool = False) -> None:
        self._model, self._context, self._open = model, context, bool(open_vocabulary)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._context, self._open)

    def score(self, sentence: Sentence) -> float:
        """log10 P(sentence, `</s>` | the document so far). The document then includes it."""
        log10, self._context = self._model._stepper.sentence(
            self._context, sentence, True, self._open
        )
        return log10

    def full_scores(self, sentence: Sentence) -> FullScores:
        """As `score`, with (log10 P, n-gram length, is unknown) for each word and `</s>`."""
        scores: FullScores = []
        _, self._context = self._model._stepper.sentence(
            self._context, sentence, True, self._open, scores=scores
        )
        return scores

    def score_word(self, word: Word) -> float:
        """log10 P of one word or id, which the document then includes. `</s>` ends the sentence."""
        stepper = self._model._stepper
        log10, self._context = stepper.word(self._context, stepper.tokens[self._open](word))
        return log10

    def decoding_view(self) -> DecodingView:
        """This document, for a decoder: its topics and cache stay fixed within a sentence."""
        return DecodingView(self)

    def next_word_probabilities(self, history: Sentence = ()) -> NDArray[np.float64]:
        """The probability of each of `Model.words` after `history`, the sentence's words so far.

        It adapts to `history` as `score` would, on a copy: the document does not change.
        `<unk>` stands for all other words together.
        """
        scorer, size = self._model._scorer, len(self._model.words)
        tokens = self._model._encoder.sentence(history, False, self._open)
        context = scorer.score(self._context, tokens).context
        rivals = closed(np.arange(size, dtype=np.int32))
        if context.trail:  # What the cache gives to the spellings that it knows goes to <unk>.
            keys = np.unique(np.frombuffer(context.trail.keys_since(None), np.int64))
            keys = keys[keys < UNCOUNTED]
            spelled = np.full(len(keys), UNKNOWN, np.int32), keys, np.full(len(keys), -np.inf)
            rivals = Tokens._make(np.r_[a, b] for a, b in zip(rivals, spelled, strict=True))
        probabilities = 10 ** scorer.score(context, rivals, mode=RIVALS).final[0]
        probabilities[BEGIN] = 0
        probabilities[UNKNOWN] += probabilities[size:].sum()
        return probabilities[:size]

    def likeliest_next_words(
        self, history: Sentence = (), count: int = 10
    ) -> list[tuple[str, float]]:
        """The `count` likeliest (word, probability) after `history`, other than `<unk>`."""
        probabilities = self.next_word_probabilities(history)
        best = np.argsort(-probabilities, kind="stable")[: max(count, 0) + 2].tolist()
        words = [word for word in best if word not in (BEGIN, UNKNOWN)][: max(count, 0)]
        return [(self._model.words[word], float(probabilities[word])) for word in words]

    @property
    def topic_weights(self) -> NDArray[np.float64]:
        """The topics' weights now, which sum to 1. They follow the last few dozen words."""
        return self._model._scorer.next_topic_weights(self._context)

    @property
    def state(self) -> State:
        """A snapshot, to go on from with `Model.BaseScore`, or to assign here and go back to."""
        return state_of(self._context)

    @state.setter
    def state(self, state: State) -> None:
        scorer, context = self._model._scorer, Context(state._memory, state._trail)
        self._context = scorer.check(context) if context.memory else scorer.start(bos=False)

    def copy(self) -> Self:
        """An independent document at the same point. It takes constant time."""
        return type(self)(self._model, self._context, self._open)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()
