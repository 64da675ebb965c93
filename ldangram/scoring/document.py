"""Scoring that adapts as it reads."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import LdangramError
from ..text.symbols import BEGIN, UNKNOWN
from .encoder import Sentence
from .scorer import Context, Scorer

if TYPE_CHECKING:
    from .model import Model


class State:
    """Where a document has got to, for `Model.BaseScore`: its last words and its topics.

    States are equal, and hash alike, when they give every continuation the same score.
    """

    __slots__ = ("_context",)

    def __init__(self) -> None:
        self._context: Context | None = None

    def _key(self) -> tuple[object, ...]:
        return tuple(
            part.tobytes() if isinstance(part, np.ndarray) else part for part in self._context or ()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __copy__(self) -> "State":
        return state_of(self._context)


def state_of(context: Context | None) -> State:
    state = State()
    state._context = context
    return state


class Document:
    """One document being read. Get it from `Model.document`, and keep it to one thread."""

    def __init__(self, model: "Model", context: Context) -> None:
        self._model, self._scorer, self._encoder = model, model._scorer, model._encoder
        self._context = context

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._context)

    def score(self, sentence: Sentence) -> float:
        """log10 P(sentence, `</s>` | the document so far). The document then includes it."""
        return sum(score for score, _, _ in self.full_scores(sentence))

    def full_scores(self, sentence: Sentence) -> list[tuple[float, int, bool]]:
        """As `score`, with (log10 P, n-gram length, is unknown) for each word and `</s>`."""
        return self._read(self._encoder.sentence(sentence, eos=True))

    def score_word(self, word: str) -> float:
        """log10 P of one word, which the document then includes. `</s>` ends the sentence."""
        return self._read(self._encoder.word(word))[0][0]

    def _read(self, tokens: NDArray[np.int32]) -> list[tuple[float, int, bool]]:
        scores = self._scorer.score(self._context, tokens)
        self._context = scores.context
        columns = (scores.log10.tolist(), scores.lengths.tolist(), (tokens == UNKNOWN).tolist())
        return list(zip(*columns, strict=True))

    def next_word_probabilities(self, history: Sentence = ()) -> NDArray[np.float64]:
        """The probability of each of `Model.words` after `history`, the sentence's words so far.

        It adapts to `history` as `score` would, on a copy: the document does not change.
        """
        tokens = self._encoder.sentence(history, eos=False)
        context = self._scorer.score(self._context, tokens).context
        return self._scorer.distribution(context, len(self._encoder.vocabulary))

    def likeliest_next_words(
        self, history: Sentence = (), count: int = 10
    ) -> list[tuple[str, float]]:
        """The `count` likeliest (word, probability) after `history`, other than `<unk>`."""
        probabilities = self.next_word_probabilities(history)
        best = np.argsort(-probabilities, kind="stable")[: max(count, 0) + 2].tolist()
        words = [word for word in best if word not in (BEGIN, UNKNOWN)][: max(count, 0)]
        return [(self._encoder.vocabulary[word], float(probabilities[word])) for word in words]

    @property
    def topic_weights(self) -> NDArray[np.float64]:
        """The weights, summing to 1, that the next word will be predicted with."""
        return self._scorer.topic_weights(self._context.g)

    @property
    def state(self) -> State:
        """A snapshot, to go on from with `Model.BaseScore`, or to assign here and go back to."""
        return state_of(self._context)

    @state.setter
    def state(self, state: State) -> None:
        self._context = context_in(state, self._scorer)

    def copy(self) -> Self:
        """An independent document at the same point. It takes constant time."""
        return type(self)(self._model, self._context)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()


def context_in(state: State, scorer: Scorer) -> Context:
    context = state._context
    if context is None:
        return scorer.start(bos=False)
    # Kernels do not check their indices, so another model's rows must never reach them.
    if context.model != scorer.fingerprint:
        raise LdangramError("this State belongs to another model; start it from this one")
    return context
