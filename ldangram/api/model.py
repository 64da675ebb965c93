"""`Model` and `load`: what a program scores with."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import LdangramError, check_choice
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
    """A model mapped read-only from its files. Threads can share one.

    The calls that KenLM's module has mean the same here. Scores are log10. A sentence is a string,
    bytes or a list of words, and is tokenised as the training text was. A model pickles by path and
    checksum, so a pickle refuses to open another model at that path.

    Args:
        path: A model's folder, a packed file or an ARPA file.
        config: KenLM's options for loading.

    Raises:
        LdangramError: `path` is no model, or is damaged. This error is also an `OSError`.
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
        classes = ", with classes" * bool(self._loaded.stored.class_model)
        return f"<ldangram.Model {self.path}: order {self.order}, {self.topics} topics{classes}>"

    @property
    def path(self) -> Path:
        """Where the model was loaded from."""
        return self._loaded.path

    @property
    def order(self) -> int:
        """The length of the longest n-grams."""
        return self._scorer.order

    @property
    def topics(self) -> int:
        """How many topics the model has."""
        return self._scorer.topics

    @property
    def words(self) -> Sequence[str]:
        """`<s>`, `</s>`, `<unk>`, and then the vocabulary from its commonest word down."""
        return self._encoder.vocabulary

    def __contains__(self, word: Word) -> bool:
        return self._token(word)[0] != UNKNOWN

    def word_id(self, word: str | bytes) -> int:
        """Return a word's place in `words`, or that of `<unk>`.

        Args:
            word: Any word. Whatever takes one word also takes its id, which is quicker.
        """
        return self._token(word)[0]

    def score(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> float:
        """Return log10 P of one sentence, taken as the start of a document.

        Args:
            sentence: The words of one sentence.
            bos: Whether the sentence follows `<s>`. A leading `<s>` does the same, and scores 0.
            eos: Whether to score `</s>` too.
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
        """Yield (log10 P, length of the n-gram found, is unknown) for each token of a sentence.

        Args:
            sentence: The words of one sentence.
            bos: Whether the sentence follows `<s>`. If not, a leading `<s>` is still the first
                word's context, and gives (0.0, 1, False).
            eos: Whether to score `</s>` too.
        """
        scores: FullScores = []
        if not bos and self._encoder.has_begin_marker(sentence):
            bos, scores = True, [(0.0, 1, False)]
        self._stepper.sentence(self._begun if bos else self._blank, sentence, eos, scores=scores)
        return iter(scores)

    def perplexity(self, sentence: Sentence) -> float:
        """Return the perplexity of one sentence, counting its `</s>`.

        Args:
            sentence: The words of one sentence.
        """
        scores = [score for score, _, _ in self.full_scores(sentence)]
        return perplexity_of(sum(scores), len(scores))

    def BeginSentenceWrite(self, state: State) -> None:
        """Start a document, after `<s>`.

        Args:
            state: The state to set.

        Raises:
            TypeError: `state` is another library's.
        """
        if not isinstance(state, State):
            raise TypeError("expected an ldangram.State; for a decoder, see ldangram.integrations")
        state._memory, state._cache_history = self._begun

    def NullContextWrite(self, state: State) -> None:
        """Start a document, with no history at all.

        Args:
            state: The state to set.
        """
        state._memory, state._cache_history = self._blank

    def BaseScore(self, in_state: State, word: Word, out_state: State) -> float:
        """Return log10 P(`word` | `in_state`).

        Args:
            in_state: The state before the word.
            word: A word, or its id.
            out_state: Set to the state after the word. After `</s>`, that is the start of the same
                document's next sentence.

        Raises:
            LdangramError: `in_state` is not from this model, or no word has that id.
        """
        if in_state._cache_history is not None:
            before = Context(in_state._memory, in_state._cache_history)
            log10, after = self._stepper.word(before, self._token(word))
            out_state._memory, out_state._cache_history = after
            return log10
        calls = self._local.calls  # This is `Stepper.word` inlined, which halves the time.
        log10 = calls.word(calls.call, calls.no_table, in_state._memory, b"", self._token(word))
        if log10 != log10:  # The kernel answers NaN to another model's state.
            raise wrong_state()
        out_state._memory, out_state._cache_history = calls.memory(), None
        return log10

    def BaseFullScore(self, in_state: State, word: Word, out_state: State) -> FullScoreReturn:
        """Return `BaseScore`'s score, with the n-gram's length and whether the word is unknown.

        Args:
            in_state: The state before the word.
            word: A word, or its id.
            out_state: Set to the state after the word.

        Raises:
            LdangramError: `in_state` is not from this model, or no word has that id.
        """
        return self._stepper.last_word(self.BaseScore(in_state, word, out_state))

    def document(self, *, cache: bool = False, open_vocabulary: bool = False) -> Document:
        """Return an empty document, which adapts to the sentences that it scores.

        Args:
            cache: Also favour the n-grams that a document has already had.
            open_vocabulary: Make an unknown word pay for its spelling. The cache can then learn it.
        """
        return Document(self._loaded, self._scorer.start(cache), open_vocabulary)

    def topic_word_matrix(self) -> NDArray[np.float32]:
        """Return P(word | topic), with a row for each topic and a column for each of `words`."""
        from ..scoring.topics import topic_word_matrix

        return topic_word_matrix(self._loaded.stored, self._scorer.parameters.trie.unigrams)

    def list_topics(
        self,
        words: int = 10,
        phrases: int = 5,
        *,
        text: TextInput | None = None,
        options: TextOptions | None = None,
    ) -> list[Topic]:
        """Return each topic's share of the corpus, and its distinctive words and phrases.

        Args:
            words: The most words to list for a topic.
            phrases: The most phrases to list for a topic.
            text: Also measure each topic's coherence in this text.
            options: How to read the text.

        Raises:
            LdangramError: The model is packed, a count is negative, or `text` has no words.
        """
        from ..scoring.topics import list_topics, with_coherence

        topics = list_topics(self._loaded.stored, words, phrases)
        if text is None:
            return topics
        reader = self._loaded.reader(text, options)
        batches = self._loaded.batches(reader)
        return with_coherence(topics, self._encoder.vocabulary, batches, reader.name)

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
        """Yield the scores of each document, in order, as the text is read.

        Args:
            text: A path, a list of `pathlib.Path`, or an iterable of documents.
            cache: Also favour the n-grams that a document has already had.
            open_vocabulary: Make an unknown word pay for its spelling. The cache can then learn it.
            detail: "sentences" adds each sentence's scores, and "words" each word's too.
            options: How to read the text.
            threads: The default is every core.
            progress: Whether to show progress on stderr.

        Raises:
            LdangramError: `detail` is unknown, or the text cannot be read.
        """
        from ..scoring.summaries import document_details, document_scores

        if detail is not None:
            check_choice("detail", detail, DETAILS)
        reader = self._loaded.reader(text, options)
        scored = self._loaded.scored(reader, cache, open_vocabulary, threads, progress)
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
        """Return the perplexity of a whole text, beside Kneser-Ney's.

        Args:
            text: A path, a list of `pathlib.Path`, or an iterable of documents.
            cache: Also favour the n-grams that a document has already had.
            open_vocabulary: Make an unknown word pay for its spelling. The cache can then learn it.
            protocol: "left-to-right", or the thesis's "bound": a variational bound on each whole
                document, which allows neither `cache` nor `open_vocabulary`.
            options: How to read the text.
            threads: The default is every core.
            progress: Whether to show progress on stderr.

        Raises:
            LdangramError: The arguments do not go together, or the text is unreadable or empty.
        """
        from ..scoring.summaries import total_bound, total_left_to_right

        check_choice("protocol", protocol, PROTOCOLS)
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
    """Return the model at `path`, ready to score.

    A folder is only mapped, so its size hardly matters. A packed file is read once, to check it.
    An ARPA file is imported each time, so do that once with `import_arpa` if it is large.

    Args:
        path: A model's folder, a packed file or an ARPA file.

    Raises:
        LdangramError: `path` is no model, or is damaged. This error is also an `OSError`.
    """
    return Model(path)
