"""Scoring that adapts as it reads."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ..text.symbols import BEGIN, UNKNOWN
from .cache import UNCOUNTED
from .encoder import Sentence, closed
from .reading import RIVALS, Tokens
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

    def _key(self) -> bytes:
        return self._context.memory if self._context else b""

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

    __slots__ = ("__weakref__", "_context", "_model", "_open")

    def __init__(self, model: "Model", context: Context, open_vocabulary: bool = False) -> None:
        self._model, self._context, self._open = model, context, open_vocabulary

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._context, self._open)

    def score(self, sentence: Sentence) -> float:
        """log10 P(sentence, `</s>` | the document so far). The document then includes it."""
        return sum(score for score, _, _ in self.full_scores(sentence))

    def full_scores(self, sentence: Sentence) -> list[tuple[float, int, bool]]:
        """As `score`, with (log10 P, n-gram length, is unknown) for each word and `</s>`."""
        return self._read(self._model._encoder.sentence(sentence, True, self._open))

    def score_word(self, word: str) -> float:
        """log10 P of one word, which the document then includes. `</s>` ends the sentence."""
        return self._read(self._model._encoder.word(word, self._open))[0][0]

    def _read(self, tokens: Tokens) -> list[tuple[float, int, bool]]:
        scores = self._model._scorer.score(self._context, tokens)
        self._context = scores.context
        columns = (scores.final[0], scores.lengths, tokens.ids == UNKNOWN)
        return list(zip(*(column.tolist() for column in columns), strict=True))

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
            rivals = Tokens._make(map(np.hstack, zip(rivals, spelled, strict=True)))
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
        self._context = context_in(state, self._model._scorer)

    def copy(self) -> Self:
        """An independent document at the same point. It takes constant time."""
        return type(self)(self._model, self._context, self._open)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()


def context_in(state: State, scorer: Scorer) -> Context:
    context = state._context
    if context is None:
        return scorer.start(bos=False)
    return scorer.check(context)
