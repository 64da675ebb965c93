"""`Document` and `DecodingView`: scoring that adapts to the text so far."""

import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..scoring.cache import CANDIDATES, MAX_TOKENS, UNCOUNTED
from ..scoring.calls import FullScores, Word
from ..scoring.encoder import NewWord, Sentence, closed_tokens, sentence_text
from ..scoring.kernel import Tokens
from ..scoring.results import FullScoreReturn
from ..scoring.scorer import Context
from ..text.symbols import BEGIN, UNKNOWN
from .kenlm import State, state_of
from .loaded import LoadedModel


class Document:
    """One document being read. Get it from `Model.document`, and keep it to one thread."""

    __slots__ = ("__weakref__", "_context", "_model", "_new_words", "_open")

    def __init__(
        self,
        model: LoadedModel,
        context: Context,
        open_vocabulary: bool = False,
        new_words: dict[int, NewWord] | None = None,
    ) -> None:
        self._model, self._context, self._open = model, context, bool(open_vocabulary)
        # The cache knows an unknown word only by its key. Copies share this, and only add to it.
        self._new_words = {} if new_words is None else new_words

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._context, self._open, dict(self._new_words))

    def _note(self, key: int, word: NewWord) -> None:
        if (history := self._context.cache_history) is None:
            return
        if len(self._new_words) > 2 * MAX_TOKENS:
            keys = np.frombuffer(history.keys(), np.int64).tolist()
            self._new_words = {k: self._new_words[k] for k in keys if k in self._new_words}
        self._new_words[key] = word

    def _read(self, sentence: Sentence, scores: FullScores | None = None) -> float:
        log10, self._context = self._model.stepper.sentence(
            self._context, sentence, True, self._open, b"", scores, self._note
        )
        return log10

    def prime(self, text: str | Iterable[Sentence]) -> None:
        """Favour some names and terms from here on, even words that the model has never seen.

        The document reads them as sentences, so call this between two of its own. It turns on the
        open vocabulary and the cache, which keeps the last 16,384 to 65,536 tokens.

        Args:
            text: Phrases, or the sentences of a related text. A string has one on each line.
        """
        self._context, self._open = self._model.scorer.with_cache(self._context), True
        for sentence in text.splitlines() if isinstance(text, str) else text:
            if sentence_text(sentence).strip():
                self._read(sentence)

    def score(self, sentence: Sentence) -> float:
        """Return log10 P(sentence, `</s>` | the document so far), and add it to the document.

        Args:
            sentence: The words of one sentence.
        """
        return self._read(sentence)

    def full_scores(self, sentence: Sentence) -> FullScores:
        """Return (log10 P, n-gram length, is unknown) for each word and `</s>`.

        Args:
            sentence: The words of one sentence, which the document then includes.
        """
        scores: FullScores = []
        self._read(sentence, scores)
        return scores

    def score_word(self, word: Word) -> float:
        """Return log10 P of the next word, and add it to the document.

        Args:
            word: A word, or its id. `</s>` ends the sentence.

        Raises:
            LdangramError: No word has that id.
        """
        token = self._model.stepper.tokens[self._open](word)
        log10, self._context = self._model.stepper.word(self._context, token)
        if token[1] < UNCOUNTED and isinstance(word, str | bytes):
            self._note(token[1], NewWord(self._model.encoder.word(word), token[2]))
        return log10

    def decoding_view(self) -> "DecodingView":
        """Return a view for a decoder, whose topics and cache stay fixed within a sentence."""
        return DecodingView(self)

    def next_word_probabilities(self, history: Sentence = ()) -> NDArray[np.float64]:
        """Return the probability of each of `Model.words`. `<unk>` stands for all other words.

        Args:
            history: The words so far of the current sentence. A copy of the document adapts to
                them, and the document itself does not change.
        """
        scorer, size = self._model.scorer, len(self._model.encoder.vocabulary)
        tokens = self._model.encoder.sentence(history, False, self._open)
        context = scorer.score(self._context, tokens).context
        candidates = closed_tokens(np.arange(size, dtype=np.int32))
        if context.cache_history:  # What the cache gives to unknown spellings goes to <unk>.
            keys = np.unique(np.frombuffer(context.cache_history.keys(), np.int64))
            keys = keys[keys < UNCOUNTED]
            spelled = np.full(len(keys), UNKNOWN, np.int32), keys, np.full(len(keys), -np.inf)
            candidates = Tokens._make(np.r_[a, b] for a, b in zip(candidates, spelled, strict=True))
        probabilities = 10 ** scorer.score(context, candidates, mode=CANDIDATES).final[0]
        probabilities[BEGIN] = 0
        probabilities[UNKNOWN] += probabilities[size:].sum()
        return probabilities[:size]

    def likeliest_next_words(
        self, history: Sentence = (), count: int = 10, *, prefix: str = ""
    ) -> list[tuple[str, float]]:
        """Return the likeliest next words other than `<unk>`, as (word, probability).

        With the cache and the open vocabulary, these may be the document's own new words.
        A model of subwords takes and gives its pieces, as `Model.words` spells them.

        Args:
            history: The words so far of the current sentence.
            count: How many words to return.
            prefix: Only words that start with this. Their probabilities are still among all words.
        """
        if (count := operator.index(count)) < 1:
            return []
        model, context = self._model, self._context
        if len(history):
            _, context = model.stepper.sentence(
                context, history, False, self._open, b"", None, self._note
            )
        start = model.encoder.word(prefix) if prefix else b""
        return model.suggester.likeliest(context, start, count, self._new_words)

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
        """Return an independent document at the same point, in constant time."""
        return type(self)(self._model, self._context, self._open, self._new_words)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()


class DecodingView:
    """KenLM's calls, with a document's topics and cache held fixed until `commit`.

    So a state is only the last `order` − 1 words, or their classes, and hypotheses can merge.
    Get one from `Document.decoding_view`. After a commit, start states anew.
    """

    def __init__(self, document: Document) -> None:
        self._document, self._model = document, document._model
        self._stepper = self._model.stepper

    def __reduce__(self) -> tuple[type, tuple[Document]]:
        return type(self), (self._document,)

    @property
    def order(self) -> int:
        """The length of the model's longest n-grams, of words or of classes."""
        return max(self._model.scorer.orders)

    def __contains__(self, word: Word) -> bool:
        return self._stepper.tokens[False](word)[0] != UNKNOWN

    def _start(self, bos: bool) -> bytes:
        scorer, context = self._model.scorer, self._document._context
        if bos:
            return context.memory[: scorer.position_bytes]
        memory = scorer.recall(context)
        memory.histories[:], memory.class_histories[:], memory.place.cursor[1:] = -1, -1, 0
        return memory.whole[: scorer.position_bytes].tobytes()

    def BeginSentenceWrite(self, state: State) -> None:
        """Start from where the document has got to, which after a commit is `<s>`.

        Args:
            state: The state to set.
        """
        state._memory, state._cache_history = self._start(bos=True), None

    def NullContextWrite(self, state: State) -> None:
        """Start with no history at all.

        Args:
            state: The state to set.
        """
        state._memory, state._cache_history = self._start(bos=False), None

    def BaseScore(self, in_state: State, word: Word, out_state: State) -> float:
        """Return log10 P(`word` | `in_state`, the document).

        Args:
            in_state: The state before the word.
            word: A word, or its id.
            out_state: Set to the state after the word.

        Raises:
            LdangramError: `in_state` is not from this view, or no word has that id.
        """
        position = in_state._memory or self._start(bos=False)
        token = self._stepper.tokens[self._document._open](word)
        log10, _ = self._stepper.word(self._document._context, token, position)
        out_state._memory, out_state._cache_history = self._stepper.local.calls.position(), None
        return log10

    def BaseFullScore(self, in_state: State, word: Word, out_state: State) -> FullScoreReturn:
        """Return `BaseScore`'s score, with the n-gram's length and whether the word is unknown.

        Args:
            in_state: The state before the word.
            word: A word, or its id.
            out_state: Set to the state after the word.

        Raises:
            LdangramError: `in_state` is not from this view, or no word has that id.
        """
        return self._stepper.last_word(self.BaseScore(in_state, word, out_state))

    def score(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> float:
        """Return the sum of `BaseScore` over a sentence. The document does not change.

        Args:
            sentence: The words of one sentence.
            bos: Whether the sentence follows `<s>`. A leading `<s>` does the same, and scores 0.
            eos: Whether to score `</s>` too.
        """
        bos = bos or self._model.encoder.has_begin_marker(sentence)
        context, is_open = self._document._context, self._document._open
        return self._stepper.sentence(context, sentence, eos, is_open, self._start(bos))[0]

    def commit(self, sentence: Sentence) -> None:
        """Add a sentence to the document, so that its topics and cache move on.

        Args:
            sentence: The words that the decoder chose.
        """
        self._document.score(sentence)
