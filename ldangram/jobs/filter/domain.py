"""Rank documents by Moore and Lewis's (2010) difference in cross-entropy between two models.

These criteria drop none themselves: `keep_lowest` does, once the whole pool is scored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...api.loaded import LoadedModel
from ...errors import LdangramError
from ...jit import Array
from ...scoring.batches import Batch, score_batches
from ...scoring.encoder import take_tokens
from ...scoring.kernel import TOPICS
from ...scoring.sampling import draw_sample
from ...store.schema import Text
from ...text.input import Reader
from ...text.options import TextOptions
from ...text.tokenize.tokenizer import check_words_suit
from .criteria import Assessments, twice, unless_unreadable
from .cutoffs import EMPTY, KEPT
from .signals import Positions, Stream, openings
from .trigrams import Counts, Trigrams, ngram_hashes

_EMPTY_SCORE = 10.0
_SAMPLED_FILES, _SAMPLED_BYTES = 32, 64 << 20  # at least, if the pool has them
_MAX_SAMPLE_TOKENS = 1 << 20  # for each half
_OPENING_TOKENS = 256  # of a document, so that a small sample has many
_TELLING_TOKENS = 32  # These decide a document's half, so its near copies are mostly in it too.
_WORDS_PER_BLOCK = 1 << 16


def _assessments(batch: Batch, tokens: Array, gaps: Array) -> Assessments:
    differences = gaps / np.maximum(tokens, 1)
    reasons = unless_unreadable(batch, np.where(tokens > 0, KEPT, EMPTY))
    scores = np.where(tokens > 0, differences, _EMPTY_SCORE)
    return Assessments(batch.labels, reasons, scores, differences[:, None], np.zeros(len(tokens)))


def _splitter(first: LoadedModel, second: LoadedModel) -> LoadedModel:
    """The model whose way of splitting text suits both. An ARPA file does not say its own."""
    ours, theirs = (m.encoder.tokenizer.settings | {"split": None} for m in (first, second))
    if ours == theirs:
        return first
    for model, other in ((first, second), (second, first)):
        own, made_by = other.encoder.tokenizer, other.stored.manifest.settings["made_by"]
        if made_by == "import" and not (own.lowercase or own.takes_raw_text):
            unigrams = other.scorer.parameters.trie.unigrams[:_WORDS_PER_BLOCK]
            words = other.encoder.vocabulary.spell(np.arange(len(unigrams)))
            advice = f"{model.path} has that option, so give models that split and case text alike"
            check_words_suit(model.encoder.tokenizer, [(words, unigrams)], other.path, advice)
            return model
    raise LdangramError(
        "the two models tokenise differently; train one with the other as its `vocab`"
    )


class AgainstModel:
    """With the open vocabulary both models are over the same strings, whatever words they know."""

    names = ("difference",)

    def __init__(self, model: LoadedModel, general: LoadedModel) -> None:
        self.model, self.general, self.splitter = model, general, _splitter(model, general)
        self.identity = model.identity + general.identity

    def _in_general(self, batch: Batch) -> Batch:
        """The same text, in the general model's vocabulary."""
        tokens = self.general.encoder.tokens(batch.spellings, open_vocabulary=True)
        return batch._replace(tokens=take_tokens(tokens, batch.numbers))

    def assess(self, reader: Reader, threads: int, progress: bool) -> Iterator[Assessments]:
        ours, theirs = twice(self.model.batches(reader, threads, progress, True, warn=False))
        stream = Stream()
        for (batch, domain), (_, general) in zip(
            score_batches(self.model.scorer, ours, False, threads),
            score_batches(self.general.scorer, map(self._in_general, theirs), False, threads),
            strict=True,
        ):
            gaps = general.log10[TOPICS] - domain.log10[TOPICS]
            yield _assessments(batch, *stream.sums(batch.ends, gaps).T)


def _telling(hashes: Array, positions: Array) -> Array:
    """A value for each token. A document's half is the parity of their sum."""
    return hashes[0, 2:] * (positions < _TELLING_TOKENS)


@dataclass(frozen=True)
class AgainstPool:
    """The general model is of a sample of the pool, in the domain's vocabulary.

    A model favours what it has counted. So there is one for each half of the pool, and a document
    is scored by that of the other half.
    """

    model: LoadedModel
    halves: list[Trigrams] = field(default_factory=list)
    names = ("difference",)

    @property
    def identity(self) -> str:
        return self.model.identity

    @property
    def splitter(self) -> LoadedModel:
        return self.model

    def trained(
        self, paths: Sequence[Path], options: TextOptions, threads: int, progress: bool
    ) -> "AgainstPool":
        """Each half has as much text as the domain's model had, so that they know as much."""
        model, stages = self.model, self.model.stored.manifest.stages
        wanted = min(stages.get(Text.name, {}).get("tokens", np.inf), _MAX_SAMPLE_TOKENS)
        size = sum(path.stat().st_size for path in paths)
        step = max(1, min(len(paths) // _SAMPLED_FILES, size // _SAMPLED_BYTES))
        reader = model.reader(list(paths[::step]), options)
        batches = model.batches(reader, threads, progress, warn=False)
        text = draw_sample(openings(batches, _OPENING_TOKENS), 2 * wanted)
        ids = model.encoder.vocabulary.ids(text.words).take(text.numbers).astype(np.int64)
        telling = _telling(ngram_hashes(ids), Positions()(text.ends, len(ids)))
        counts, halves = Counts(ids, text.lengths), text.sums(telling) % 2
        return AgainstPool(model, [counts.model(halves == half) for half in (0, 1)])

    def assess(self, reader: Reader, threads: int, progress: bool) -> Iterator[Assessments]:
        scorer, stream, positions = self.model.scorer, Stream(), Positions()
        batches = self.model.batches(reader, threads, progress, warn=False)
        for batch, domain in score_batches(scorer, batches, False, threads):
            ids = batch.tokens.ids.astype(np.int64)
            hashes, unigrams = stream.hashes(ids), scorer.parameters.trie.unigrams[ids]
            general = [half.predict(hashes, unigrams).probabilities for half in self.halves]
            gaps = np.log10(np.maximum(general, 1e-30)) - domain.log10[TOPICS]
            telling = _telling(hashes, positions(batch.ends, len(ids)))
            tokens, even, odd, told = stream.sums(batch.ends, gaps, telling).T
            yield _assessments(batch, tokens, np.where(told % 2, even, odd))
