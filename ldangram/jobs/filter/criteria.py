"""The criteria by which documents are assessed, and `judge`, which gives users the verdicts.

`ByCutoffs` drops junk. `AgainstModel` and `AgainstPool` rank documents by Moore and Lewis's (2010)
difference in cross-entropy between two models. They drop none themselves: `keep_lowest` does, once
the whole pool is scored. Each criterion's `splitter` is the model that says how to read the text.
"""

import hashlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...errors import LdangramError
from ...jit import Array
from ...scoring.batches import Batch, RunningSums, score_batches
from ...scoring.encoder import take_tokens
from ...scoring.kernel import TOPICS
from ...scoring.sampling import draw_sample
from ...store import threads_or_cores
from ...store.schema import Text
from ...text.input import Reader
from ...text.options import TextInput, TextOptions
from ...text.symbols import Label
from ...text.tokenize.tokenizer import check_words_suit
from .cutoffs import EMPTY, KEPT, REASONS, UNREADABLE, Cutoffs, as_json, junk_scores, signal_names
from .signals import NgramHashes, Positions, measure, openings
from .trigrams import Counts, Trigrams, ngram_hashes

_EMPTY_SCORE = 10.0
_SAMPLED_FILES, _SAMPLED_BYTES = 32, 64 << 20  # at least, if the pool has them
_MAX_SAMPLE_TOKENS = 1 << 20  # for each half
_OPENING_TOKENS = 256  # of a document, so that a small sample has many
_TELLING_TOKENS = 32  # These decide a document's half, so its near copies are mostly in it too.
_WORDS_PER_BLOCK = 1 << 16


class Assessments(NamedTuple):
    """A criterion's findings on the documents that end in one batch."""

    labels: list[Label]
    reasons: Array  # indices in `REASONS`
    scores: Array  # the higher, the likelier to be dropped
    values: Array  # (documents, signals): the signals as they are reported
    are_samples: Array  # whether the criterion has learnt from each


def _unless_unreadable(batch: Batch, reasons: Array) -> Array:
    return np.where([label.error is not None for label in batch.labels], UNREADABLE, reasons)


def twice(batches: Iterator[Batch]) -> tuple[Iterator[Batch], Iterator[Batch]]:
    """Like `itertools.tee`, which would keep dozens of used batches in memory."""
    queues: tuple[deque[Batch], ...] = deque(), deque()

    def follow(waiting: deque[Batch]) -> Iterator[Batch]:
        while True:
            for batch in islice(batches, 0 if waiting else 1):
                for queue in queues:
                    queue.append(batch)
            if not waiting:
                return
            yield waiting.popleft()

    return follow(queues[0]), follow(queues[1])


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether one document is kept, and why.

    Attributes:
        id: The record's id, or else the document's number, from 1.
        reason: Why it is dropped, such as "high_perplexity", or None if it is kept.
        junk_score: The higher, the likelier it is junk. It is dropped if this is above 0.
        signals: Its perplexity, character_perplexity, topic_gain and cache_gain. With `unlike`,
            also its contrast and junk_gain.
    """

    id: str | int
    reason: str | None
    junk_score: float
    signals: dict[str, float]


class ByCutoffs:
    """Drops a document whose junk score is above 0."""

    def __init__(self, model: LoadedModel, cutoffs: Cutoffs) -> None:
        if cutoffs.model != model.identity:
            raise LdangramError("these cutoffs are for another model; calibrate anew with `like`")
        self.model = self.splitter = model
        self.cutoffs, self.names = cutoffs, signal_names(cutoffs)

    @property
    def identity(self) -> str:
        return hashlib.sha256(as_json(self.cutoffs)).hexdigest()

    def _assess(self, batches: Iterator[Batch], threads: int) -> Iterator[Assessments]:
        cutoffs = self.cutoffs
        scored = score_batches(self.model.scorer, batches, True, threads, False)
        for batch, found in measure(self.model, scored, cutoffs.max_cost, cutoffs._junk):
            scores, reasons = junk_scores(cutoffs, found.tokens, found.values)
            values, reasons = 10 ** found.values.clip(max=300), _unless_unreadable(batch, reasons)
            are_samples = np.isin(found.fingerprints, cutoffs.fingerprints)
            yield Assessments(batch.labels, reasons, scores, values, are_samples)

    def assess(self, reader: Reader, threads: int, progress: bool) -> Iterator[Assessments]:
        return self._assess(self.model.batches(reader, threads, progress, True), threads)

    def verdicts(self, batches: Iterator[Batch], threads: int) -> Iterator[list[Verdict]]:
        """Those of each batch, which must have the open vocabulary."""
        numbers, names = count(1), self.names
        for labels, *columns, _ in self._assess(batches, threads):
            rows = zip(labels, *(column.tolist() for column in columns), numbers, strict=False)
            yield [
                Verdict(
                    id=number if label.id is None else label.id,
                    reason=REASONS[reason],
                    junk_score=score,
                    signals=dict(zip(names, values, strict=True)),
                )
                for label, reason, score, values, number in rows
            ]


def judge(
    model: Model,
    text: TextInput,
    cutoffs: Cutoffs,
    *,
    options: TextOptions | None = None,
    threads: int | None = None,
) -> Iterator[Verdict]:
    """Stream a verdict on each document, in order.

    Args:
        model: The model that `cutoffs` were calibrated with.
        text: Files or folders, or an iterable of documents.
        cutoffs: What `calibrate` returned.
        options: How to read `text`.
        threads: The default is every core.

    Returns:
        An iterator with a `Verdict` for each document.

    Raises:
        LdangramError: If the cutoffs are for another model, or the text cannot be read.
    """
    loaded, threads = loaded_model(model), threads_or_cores(threads)
    batches = loaded.batches(loaded.reader(text, options), threads, open_vocabulary=True)
    yield from chain.from_iterable(ByCutoffs(loaded, cutoffs).verdicts(batches, threads))


def _by_difference(batch: Batch, tokens: Array, gaps: Array) -> Assessments:
    differences = gaps / np.maximum(tokens, 1)
    reasons = _unless_unreadable(batch, np.where(tokens > 0, KEPT, EMPTY))
    scores = np.where(tokens > 0, differences, _EMPTY_SCORE)
    return Assessments(batch.labels, reasons, scores, differences[:, None], np.zeros(len(tokens)))


def _splitter(first: LoadedModel, second: LoadedModel) -> LoadedModel:
    """The model whose way of splitting text suits both. An ARPA file does not say its own."""
    if first.encoder.tokenizer.reads_as(second.encoder.tokenizer):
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
        sums_of, domains = RunningSums(), score_batches(self.model.scorer, ours, False, threads)
        generals = score_batches(self.general.scorer, map(self._in_general, theirs), False, threads)
        for (batch, domain), (_, general) in zip(domains, generals, strict=True):
            gaps = general.log10[TOPICS] - domain.log10[TOPICS]
            yield _by_difference(batch, *sums_of(batch.ends, gaps).T)


def _telling(hashes: Array, positions: Array) -> Array:
    """A value for each token. A document's half is the parity of their sum."""
    return hashes[0, 2:] * (positions < _TELLING_TOKENS)


class AgainstPool:
    """The general model is of a sample of the pool, in the domain's vocabulary.

    A model favours what it has counted. So there is one for each half of the pool, and a document
    is scored by that of the other half.
    """

    names = ("difference",)

    def __init__(self, model: LoadedModel, halves: Sequence[Trigrams] = ()) -> None:
        self.model = self.splitter = model
        self.halves, self.identity = halves, model.identity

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
        ids = text.ids(model.encoder.vocabulary).astype(np.int64)
        telling = _telling(ngram_hashes(ids), Positions()(text.ends, len(ids)))
        counts, halves = Counts(ids, text.lengths), text.sums(telling) % 2
        return AgainstPool(model, [counts.model(halves == half) for half in (0, 1)])

    def assess(self, reader: Reader, threads: int, progress: bool) -> Iterator[Assessments]:
        scorer = self.model.scorer
        hashes_of, sums_of, positions = NgramHashes(), RunningSums(), Positions()
        batches = self.model.batches(reader, threads, progress, warn=False)
        for batch, domain in score_batches(scorer, batches, False, threads):
            ids = batch.tokens.ids.astype(np.int64)
            hashes, unigrams = hashes_of(ids), scorer.parameters.trie.unigrams[ids]
            general = [half.predict(hashes, unigrams).probabilities for half in self.halves]
            gaps = np.log10(np.maximum(general, 1e-30)) - domain.log10[TOPICS]
            telling = _telling(hashes, positions(batch.ends, len(ids)))
            tokens, even, odd, told = sums_of(batch.ends, gaps, telling).T
            yield _by_difference(batch, tokens, np.where(told % 2, even, odd))


Criterion = ByCutoffs | AgainstModel | AgainstPool
