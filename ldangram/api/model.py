"""A loaded model."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import LdangramError
from ..scoring.calls import MAX_BYTES, FullScores, Word
from ..scoring.encoder import Sentence
from ..scoring.results import (
    DETAILS,
    PROTOCOLS,
    DocumentScore,
    Evaluation,
    FullScoreReturn,
    Topic,
    perplexity_of,
)
from ..scoring.scorer import Context, wrong_state
from ..text.options import TextInput, TextOptions
from ..text.symbols import UNKNOWN
from .document import Document
from .kenlm import Config, LoadMethod, State
from .loaded import LoadedModel

ModelPath = str | bytes | os.PathLike[str]


class Model:
    """A model mapped read-only from its files. Threads can share one, and it pickles by path.

    A pickle names the model's contents too, and refuses to open another that is at that path.

    The calls that KenLM's module has mean the same here. Scores are log10. Whatever it scores
    is tokenised as its training text was.
    """

    def __init__(self, path: ModelPath, config: Config | None = None) -> None:
        self.__setstate__(LoadedModel(Path(os.fsdecode(path))))
        if config is not None and config.load_method != LoadMethod.LAZY:
            self._loaded.stored.read_ahead()

    def __getstate__(self) -> LoadedModel:
        return self._loaded

    def __setstate__(self, loaded: LoadedModel) -> None:
        self._loaded, self._encoder, self._scorer = loaded, loaded.encoder, loaded.scorer
        self._stepper = loaded.stepper
        self._local, self._token = self._stepper.local, self._stepper.tokens[False]
        self._begun, self._blank = self._scorer.start(), self._scorer.start(bos=False)

    def __repr__(self) -> str:
        return f"<ldangram.Model {self.path}: order {self.order}, {self.topics} topics>"

    @property
    def path(self) -> Path:
        return self._loaded.path

    @property
    def order(self) -> int:
        return self._scorer.order

    @property
    def topics(self) -> int:
        return self._scorer.topics

    @property
    def words(self) -> Sequence[str]:
        """`<s>`, `</s>`, `<unk>`, and then the vocabulary from its commonest word down."""
        return self._encoder.vocabulary

    def __contains__(self, word: Word) -> bool:
        return self._token(word)[0] != UNKNOWN

    def word_id(self, word: str | bytes) -> int:
        """Its place in `words`, or that of `<unk>`. Whatever takes one word takes its id too."""
        return self._token(word)[0]

    def score(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> float:
        """log10 P of one sentence, taken as the start of a document.

        A leading `<s>` has the effect of `bos`, and itself scores 0.
        """
        bos = bos or self._encoder.has_begin_marker(sentence)
        start, text = self._begun if bos else self._blank, self._encoder.text(sentence)
        if len(text) > MAX_BYTES:
            return self._stepper.sentence(start, sentence, eos)[0]
        calls = self._local.calls
        return calls.text(calls.call, calls.no_table, start.memory, b"", text, eos)

    def full_scores(
        self, sentence: Sentence, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """(log10 P, n-gram length, is unknown) for each word, and for `</s>` if `eos`.

        Without `bos`, a leading `<s>` is the first word's context, and gives (0.0, 1, False).
        """
        scores: FullScores = []
        if not bos and self._encoder.has_begin_marker(sentence):
            bos, scores = True, [(0.0, 1, False)]
        self._stepper.sentence(self._begun if bos else self._blank, sentence, eos, scores=scores)
        return iter(scores)

    def perplexity(self, sentence: Sentence) -> float:
        scores = [score for score, _, _ in self.full_scores(sentence)]
        return perplexity_of(sum(scores), len(scores))

    def BeginSentenceWrite(self, state: State) -> None:
        """Set `state` to the start of a document, after `<s>`."""
        if not isinstance(state, State):
            raise TypeError("expected an ldangram.State; for a decoder, see ldangram.integrations")
        state._memory, state._cache_history = self._begun

    def NullContextWrite(self, state: State) -> None:
        """Set `state` to the start of a document, with no history at all."""
        state._memory, state._cache_history = self._blank

    def BaseScore(self, in_state: State, word: Word, out_state: State) -> float:
        """log10 P(word | `in_state`), leaving what follows in `out_state`.

        After `</s>`, that is the start of the same document's next sentence.
        """
        if in_state._cache_history is not None:
            before = Context(in_state._memory, in_state._cache_history)
            log10, (out_state._memory, out_state._cache_history) = self._stepper.word(
                before, self._token(word)
            )
            return log10
        calls = self._local.calls  # The same as `Stepper.word`, whose layers would double the time.
        log10 = calls.word(calls.call, calls.no_table, in_state._memory, b"", self._token(word))
        if log10 != log10:
            raise wrong_state()
        out_state._memory, out_state._cache_history = calls.memory(), None
        return log10

    def BaseFullScore(self, in_state: State, word: Word, out_state: State) -> FullScoreReturn:
        """As `BaseScore`, with the length of the n-gram found and whether the word is unknown."""
        return self._stepper.last_word(self.BaseScore(in_state, word, out_state))

    def document(self, *, cache: bool = False, open_vocabulary: bool = False) -> Document:
        """A scorer that adapts as it reads. With `cache`, it also favours what it has read.

        With `open_vocabulary`, an unknown word pays for its spelling, and the cache can learn it.
        """
        return Document(self._loaded, self._scorer.start(cache), open_vocabulary)

    def topic_word_matrix(self) -> NDArray[np.float32]:
        """P(word | topic), with a row for each topic and a column for each of `words`."""
        from ..scoring.topics import topic_word_matrix

        return topic_word_matrix(self._loaded.stored, self._scorer.weights.trie.unigrams)

    def list_topics(
        self,
        words: int = 10,
        phrases: int = 5,
        *,
        text: TextInput | None = None,
        options: TextOptions | None = None,
    ) -> list[Topic]:
        """Each topic's distinctive words and phrases, and given `text`, their coherence in it."""
        from ..scoring.topics import list_topics, with_coherence

        topics = list_topics(self._loaded.stored, words, phrases)
        if text is None:
            return topics
        reader = self._loaded.reader(text, options)
        return with_coherence(
            topics, self._encoder.vocabulary, self._loaded.batches(reader), reader.name
        )

    def score_documents(
        self,
        text: TextInput,
        *,
        cache: bool = False,
        open_vocabulary: bool = False,
        detail: str | None = None,
        options: TextOptions | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> Iterator[DocumentScore]:
        """Stream a score for each document of `text`, in order.

        `text` is a path, a list of `pathlib.Path`, or an iterable of documents. `detail` may be
        "sentences", or "words" for both sentences and words.
        """
        from ..scoring.summaries import document_details, document_scores

        if detail is not None and detail not in DETAILS:
            raise LdangramError(f"detail must be one of {', '.join(DETAILS)}")
        scored = self._loaded.scored(
            self._loaded.reader(text, options), cache, open_vocabulary, threads, progress
        )
        return document_scores(document_details(self._scorer, scored, detail), detail)

    def evaluate(
        self,
        text: TextInput,
        *,
        cache: bool = False,
        open_vocabulary: bool = False,
        protocol: str = "left-to-right",
        options: TextOptions | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> Evaluation:
        """The perplexity of all of `text`, beside the baseline's.

        The protocol "bound" is the thesis's: a variational bound on each whole document.
        """
        from ..scoring.summaries import total_bound, total_left_to_right

        if protocol not in PROTOCOLS:
            raise LdangramError(f"`protocol` must be one of {', '.join(PROTOCOLS)}")
        if protocol == "bound" and (cache or open_vocabulary):
            option = "`cache`" if cache else "`open_vocabulary`"
            raise LdangramError(
                f"{option} reads left to right; leave out that or `protocol='bound'`"
            )
        reader = self._loaded.reader(text, options)
        if protocol == "bound":
            totals = total_bound(self._scorer, self._loaded.batches(reader, threads, progress))
        else:
            scored = self._loaded.scored(reader, cache, open_vocabulary, threads, progress)
            totals = total_left_to_right(scored, cache)
        return totals.evaluation(reader.name, protocol, open_vocabulary)


class LanguageModel(Model):
    """KenLM's other name for `Model`."""


def loaded_model(model: "Model | ModelPath") -> LoadedModel:
    """What jobs work with, given a user's model or its path."""
    return (model if isinstance(model, Model) else Model(model))._loaded


def load(path: ModelPath) -> Model:
    """Open a model's folder, a packed file or an ARPA file.

    A folder is only mapped, so its size hardly matters. A packed file is read once, to check it.
    An ARPA file is imported each time, so do that once with `import_arpa` if it is large.
    """
    return Model(path)
