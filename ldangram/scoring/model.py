"""A loaded model."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.budget import available_cores
from ..engine.progress import Progress
from ..errors import LdangramError
from ..model.stored import StoredModel
from ..model.topics import Topic, list_topics, topic_word_matrix
from ..text.options import TextOptions
from ..text.reader import Reader, TextInput
from ..text.symbols import UNKNOWN
from ..text.vocabulary import Vocabulary
from .batches import Batch, read_batches, score_batches
from .bound import total_bound
from .coherence import with_coherence
from .document import Document, State, context_in
from .encoder import Encoder, Sentence
from .results import DETAILS, PROTOCOLS, DocumentScore, Evaluation, perplexity_of
from .scorer import Scorer
from .summaries import document_scores, total_left_to_right


class Model:
    """A model mapped read-only from its folder. Threads can share one, and it pickles by path.

    A pickle names the model's contents too, and refuses to open another that is at that path.

    The calls that KenLM's module has mean the same here. Scores are log10. If the model was
    trained with `tokenize` or `lowercase`, they are applied to whatever it scores.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._stored = StoredModel.open(Path(path))
        settings = self._stored.manifest.settings
        self._vocabulary = Vocabulary(self._stored)
        self._encoder = Encoder(self._vocabulary, settings["tokenize"], settings["lowercase"])
        self._scorer = Scorer(self._stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_again, (str(self.path), self._stored.manifest.identity)

    def __repr__(self) -> str:
        return f"<ldangram.Model {self.path}: order {self.order}, {self.topics} topics>"

    @property
    def path(self) -> Path:
        return self._stored.path

    @property
    def order(self) -> int:
        return self._scorer.order

    @property
    def topics(self) -> int:
        return self._scorer.topics

    @property
    def words(self) -> Sequence[str]:
        """`<s>`, `</s>`, `<unk>`, and then the vocabulary from its commonest word down."""
        return self._vocabulary

    def __contains__(self, word: str) -> bool:
        return bool(self._encoder.word(word).ids[0] != UNKNOWN)

    def score(self, sentence: Sentence, bos: bool = True, eos: bool = True) -> float:
        """log10 P of one sentence, taken as the start of a document."""
        return sum((score for score, _, _ in self.full_scores(sentence, bos, eos)), 0.0)

    def full_scores(
        self, sentence: Sentence, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """(log10 P, n-gram length, is unknown) for each word, and for `</s>` if `eos`."""
        document = Document(self, self._scorer.start(bos=bos))
        return iter(document._read(self._encoder.sentence(sentence, eos)))

    def perplexity(self, sentence: Sentence) -> float:
        scores = [score for score, _, _ in self.full_scores(sentence)]
        return perplexity_of(sum(scores), len(scores))

    def BeginSentenceWrite(self, state: State) -> None:
        """Set `state` to the start of a document, after `<s>`."""
        state._context = self._scorer.start()

    def NullContextWrite(self, state: State) -> None:
        """Set `state` to the start of a document, with no history at all."""
        state._context = self._scorer.start(bos=False)

    def BaseScore(self, in_state: State, word: str, out_state: State) -> float:
        """log10 P(word | `in_state`), leaving what follows in `out_state`.

        After `</s>`, that is the start of the same document's next sentence.
        """
        scores = self._scorer.score(context_in(in_state, self._scorer), self._encoder.word(word))
        out_state._context = scores.context
        return float(scores.final[0, 0])

    def document(self, *, cache: bool = False, open_vocabulary: bool = False) -> Document:
        """A scorer that adapts as it reads. With `cache`, it also favours what it has read.

        With `open_vocabulary`, an unknown word pays for its spelling, and the cache can learn it.
        """
        return Document(self, self._scorer.start(cache), open_vocabulary)

    def topic_word_matrix(self) -> NDArray[np.float32]:
        """P(word | topic), with a row for each topic and a column for each of `words`."""
        return topic_word_matrix(self._stored)

    def list_topics(
        self,
        words: int = 10,
        phrases: int = 5,
        *,
        text: TextInput | None = None,
        options: TextOptions | None = None,
    ) -> list[Topic]:
        """Each topic's distinctive words and phrases, and given `text`, their coherence in it."""
        topics = list_topics(self._stored, words, phrases)
        if text is None:
            return topics
        reader, batches, _ = self._batches(text, options, None, progress=False)
        return with_coherence(topics, self._vocabulary, batches, reader.name)

    def _batches(
        self,
        text: TextInput,
        options: TextOptions | None,
        threads: int | None,
        progress: bool,
        open_vocabulary: bool = False,
    ) -> tuple[Reader, Iterator[Batch], int]:
        if threads is not None and threads < 1:
            raise LdangramError("--threads must be 1 or more")
        threads = threads or available_cores()
        reader = Reader(
            text, (options or TextOptions()).remembering(self._stored.manifest.settings)
        )
        batches = read_batches(
            reader, self._encoder, self.topics, threads, Progress(progress), open_vocabulary
        )
        return reader, batches, threads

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
        if detail is not None and detail not in DETAILS:
            raise LdangramError(f"detail must be one of {', '.join(DETAILS)}")
        _, batches, threads = self._batches(text, options, threads, progress, open_vocabulary)
        return document_scores(
            self._scorer,
            score_batches(self._scorer, batches, cache, threads),
            detail,
            open_vocabulary,
        )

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
        if protocol not in PROTOCOLS:
            raise LdangramError(f"--protocol must be one of {', '.join(PROTOCOLS)}")
        if protocol == "bound" and (cache or open_vocabulary):
            option = "--cache" if cache else "--open-vocabulary"
            raise LdangramError(f"{option} reads left to right; leave out that or --protocol bound")
        reader, batches, threads = self._batches(text, options, threads, progress, open_vocabulary)
        if protocol == "bound":
            totals = total_bound(self._scorer, batches)
        else:
            scored = score_batches(self._scorer, batches, cache, threads)
            totals = total_left_to_right(scored, cache, open_vocabulary)
        return totals.evaluation(reader.name, protocol, open_vocabulary)


def _load_again(path: str, identity: str) -> Model:
    """Pickles name this function, so it stays where it is."""
    model = Model(path)
    if model._stored.manifest.identity != identity:
        raise LdangramError(f"{path} is no longer the model that was pickled; load it anew")
    return model


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model. It maps the arrays and reads none, so its size hardly matters."""
    return Model(path)
