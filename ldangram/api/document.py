"""Scoring that adapts as it reads."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..scoring.cache import CANDIDATES, UNCOUNTED
from ..scoring.calls import FullScores, Word
from ..scoring.encoder import Sentence, closed_tokens
from ..scoring.kernel import Tokens
from ..scoring.results import FullScoreReturn
from ..scoring.scorer import Context
from ..text.symbols import BEGIN, UNKNOWN
from .kenlm import State, state_of
from .loaded import LoadedModel


class Document:
    """One document being read. Get it from `Model.document`, and keep it to one thread."""

    __slots__ = ("__weakref__", "_context", "_model", "_open")

    def __init__(self, model: LoadedModel, context: Context, open_vocabulary: bool = False) -> None:
        self._model, self._context, self._open = model, context, bool(open_vocabulary)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._context, self._open)

    def score(self, sentence: Sentence) -> float:
        """log10 P(sentence, `</s>` | the document so far). The document then includes it."""
        log10, self._context = self._model.stepper.sentence(
            self._context, sentence, True, self._open
        )
        return log10

    def full_scores(self, sentence: Sentence) -> FullScores:
        """As `score`, with (log10 P, n-gram length, is unknown) for each word and `</s>`."""
        scores: FullScores = []
        _, self._context = self._model.stepper.sentence(
            self._context, sentence, True, self._open, scores=scores
        )
        return scores

    def score_word(self, word: Word) -> float:
        """log10 P of one word or id, which the document then includes. `</s>` ends the sentence."""
        stepper = self._model.stepper
        log10, self._context = stepper.word(self._context, stepper.tokens[self._open](word))
        return log10

    def decoding_view(self) -> "DecodingView":
        """This document, for a decoder: its topics and cache stay fixed within a sentence."""
        return DecodingView(self)

    def next_word_probabilities(self, history: Sentence = ()) -> NDArray[np.float64]:
        """The probability of each of `Model.words` after `history`, the sentence's words so far.

        It adapts to `history` as `score` would, on a copy: the document does not change.
        `<unk>` stands for all other words together.
        """
        scorer, size = self._model.scorer, len(self._model.encoder.vocabulary)
        tokens = self._model.encoder.sentence(history, False, self._open)
        context = scorer.score(self._context, tokens).context
        candidates = closed_tokens(np.arange(size, dtype=np.int32))
        if context.cache_history:  # What the cache gives to unknown spellings goes to <unk>.
            keys = np.unique(np.frombuffer(context.cache_history.keys_since(None), np.int64))
            keys = keys[keys < UNCOUNTED]
            spelled = np.full(len(keys), UNKNOWN, np.int32), keys, np.full(len(keys), -np.inf)
            candidates = Tokens._make(np.r_[a, b] for a, b in zip(candidates, spelled, strict=True))
        probabilities = 10 ** scorer.score(context, candidates, mode=CANDIDATES).final[0]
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
        return [
            (self._model.encoder.vocabulary[word], float(probabilities[word])) for word in words
        ]

    @property
    def topic_weights(self) -> NDArray[np.float64]:
        """The topics' weights now, which sum to 1. They follow the last few dozen words."""
        return self._model.scorer.next_topic_weights(self._context)

    @property
    def state(self) -> State:
        """A snapshot, to go on from with `Model.BaseScore`, or to assign here and go back to."""
        return state_of(self._context)

    @state.setter
    def state(self, state: State) -> None:
        scorer, context = self._model.scorer, Context(state._memory, state._cache_history)
        self._context = scorer.check(context) if context.memory else scorer.start(bos=False)

    def copy(self) -> Self:
        """An independent document at the same point. It takes constant time."""
        return type(self)(self._model, self._context, self._open)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()


class DecodingView:
    """KenLM's calls, with a document's topics and cache held fixed until `commit`.

    So a state is only the last `order` − 1 words, and hypotheses merge as they do under KenLM.
    Get one from `Document.decoding_view`. After a commit, start states anew.
    """

    def __init__(self, document: "Document") -> None:
        self._document, self._model = document, document._model
        self._stepper, self._token = (
            self._model.stepper,
            self._model.stepper.tokens[document._open],
        )

    def __reduce__(self) -> tuple[type, tuple["Document"]]:
        return type(self), (self._document,)

    @property
    def order(self) -> int:
        return self._model.scorer.order

    def __contains__(self, word: Word) -> bool:
        return self._token(word)[0] != UNKNOWN

    def _start(self, bos: bool) -> bytes:
        scorer, context = self._model.scorer, self._document._context
        if bos:
            return context.memory[: scorer.position_bytes]
        memory = scorer.recall(context)
        memory.histories[:], memory.place.cursor[1:] = -1, 0
        return memory.whole[: scorer.position_bytes].tobytes()

    def BeginSentenceWrite(self, state: State) -> None:
        """Set `state` to where the document has got to, which after a commit is `<s>`."""
        state._memory, state._cache_history = self._start(bos=True), None

    def NullContextWrite(self, state: State) -> None:
        """Set `state` to no history at all."""
        state._memory, state._cache_history = self._start(bos=False), None

    def BaseScore(self, in_state: State, word: Word, out_state: State) -> float:
        """log10 P(word | `in_state`, the document), leaving what follows in `out_state`."""
        position = in_state._memory or self._start(bos=False)
        log10, _ = self._stepper.word(self._document._context, self._token(word), position)
        out_state._memory, out_state._cache_history = self._stepper.local.calls.position(), None
        return log10

    def BaseFullScore(self, in_state: State, word: Word, out_state: State) -> FullScoreReturn:
        return self._stepper.last_word(self.BaseScore(in_state, word, out_state))

    def score(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> float:
        """The sum of `BaseScore` over a sentence. The document does not change.

        A leading `<s>` has the effect of `bos`, and itself scores 0.
        """
        bos = bos or self._model.encoder.has_begin_marker(sentence)
        context, is_open = self._document._context, self._document._open
        return self._stepper.sentence(context, sentence, eos, is_open, self._start(bos))[0]

    def commit(self, sentence: Sentence) -> None:
        """Add the chosen words to the document, so that its topics and cache move on."""
        self._document.score(sentence)
