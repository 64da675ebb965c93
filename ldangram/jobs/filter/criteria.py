"""Assess documents by cutoffs, and `judge`, which gives users the verdicts."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...errors import LdangramError
from ...jit import Array
from ...scoring.batches import Batch, score_batches
from ...store import threads_or_cores
from ...text.input import Reader
from ...text.options import TextInput, TextOptions
from ...text.symbols import Label
from .cutoffs import REASONS, UNREADABLE, Cutoffs, as_json, junk_scores, signal_names
from .signals import measure


class Assessments(NamedTuple):
    """A criterion's findings on the documents that end in one batch."""

    labels: list[Label]
    reasons: Array  # indices in `REASONS`
    scores: Array  # the higher, the likelier to be dropped
    values: Array  # (documents, signals): the signals as they are reported
    are_samples: Array  # whether the criterion has learnt from each


def unless_unreadable(batch: Batch, reasons: Array) -> Array:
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


@dataclass(frozen=True)
class ByCutoffs:
    """Drops a document whose junk score is above 0."""

    model: LoadedModel
    cutoffs: Cutoffs

    def __post_init__(self) -> None:
        if self.cutoffs.model != self.model.identity:
            raise LdangramError("these cutoffs are for another model; calibrate anew with `like`")

    @property
    def names(self) -> tuple[str, ...]:
        return signal_names(self.cutoffs)

    @property
    def identity(self) -> str:
        return hashlib.sha256(as_json(self.cutoffs)).hexdigest()

    @property
    def splitter(self) -> LoadedModel:
        """The model that says how to read the text."""
        return self.model

    def _assess(self, batches: Iterator[Batch], threads: int) -> Iterator[Assessments]:
        cutoffs = self.cutoffs
        scored = score_batches(self.model.scorer, batches, True, threads, False)
        for batch, found in measure(self.model, scored, cutoffs.max_cost, cutoffs._junk):
            scores, reasons = junk_scores(cutoffs, found.tokens, found.values)
            values, reasons = 10 ** found.values.clip(max=300), unless_unreadable(batch, reasons)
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
