"""The criteria for keeping a document: cutoffs on the signals, or the Moore-Lewis difference."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...errors import LdangramError
from ...jit import Array
from ...scoring.batches import Batch, part_sums, score_batches
from ...scoring.encoder import take_tokens
from ...scoring.kernel import TOPICS
from ...store import threads_or_cores
from ...text.input import Reader
from ...text.options import TextInput, TextOptions
from ...text.symbols import Label
from .cutoffs import EMPTY, KEPT, REASONS, UNREADABLE, Cutoffs, distances_from_good, drop_reasons
from .signals import SIGNALS, measure, plain_values


class Assessments(NamedTuple):
    """A criterion's findings on the documents that end in one batch."""

    labels: list[Label]
    reasons: Array  # indices in `REASONS`
    distances: Array  # (documents, signals): the higher, the likelier to be dropped
    values: Array  # (documents, signals): the signals as they are reported


def _unless_unreadable(batch: Batch, reasons: Array) -> Array:
    return np.where([label.error is not None for label in batch.labels], UNREADABLE, reasons)


@dataclass(frozen=True)
class ByCutoffs:
    """Drops a document if any signal is too far from that of good text."""

    model: LoadedModel
    cutoffs: Cutoffs
    names = tuple(signal.name for signal in SIGNALS)

    def __post_init__(self) -> None:
        if self.cutoffs.model != self.model.identity:
            raise LdangramError("these cutoffs are for another model; calibrate anew with `like`")

    @property
    def identity(self) -> str:
        return repr(self.cutoffs)

    def assess(self, reader: Reader, threads: int, progress: bool) -> Iterator[Assessments]:
        scored = self.model.scored(reader, True, True, threads, progress, both=False)
        for batch, measures in measure(self.model, scored):
            tokens, values = measures.tokens[:, 0], measures.values[:, 0]
            distances = distances_from_good(self.cutoffs, tokens, values)
            reasons = _unless_unreadable(batch, drop_reasons(self.cutoffs, tokens, distances))
            yield Assessments(batch.labels, reasons, distances, plain_values(values))


def _twice(batches: Iterator[Batch]) -> tuple[Iterator[Batch], Iterator[Batch]]:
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


@dataclass(frozen=True)
class ByDomain:
    """Ranks documents by Moore and Lewis's (2010) difference in cross-entropy between two models.

    It drops none itself: `keep_lowest` does, once the whole pool is scored.
    Under the open vocabulary both models are over the same strings, whichever words each knows.
    """

    model: LoadedModel
    general: LoadedModel
    names = ("difference",)

    def __post_init__(self) -> None:
        if self.model.encoder.tokenizer.settings != self.general.encoder.tokenizer.settings:
            raise LdangramError(
                "the two models tokenise differently; train one with the other as its `vocab`"
            )

    @property
    def identity(self) -> str:
        return self.model.identity + self.general.identity

    def _in_general(self, batch: Batch) -> Batch:
        """The same text, in the general model's vocabulary."""
        tokens = self.general.encoder.tokens(batch.spellings, open_vocabulary=True)
        return batch._replace(tokens=take_tokens(tokens, batch.numbers))

    def assess(self, reader: Reader, threads: int, progress: bool) -> Iterator[Assessments]:
        ours, theirs = _twice(self.model.batches(reader, threads, progress, True, warn=False))
        carried = np.zeros(2)  # the sums of a document that goes on into the next batch
        for (batch, domain), (_, general) in zip(
            score_batches(self.model.scorer, ours, False, threads),
            score_batches(self.general.scorer, map(self._in_general, theirs), False, threads),
            strict=True,
        ):
            gaps = general.log10[TOPICS] - domain.log10[TOPICS]
            sums = part_sums(np.vstack((np.ones(len(gaps)), gaps)), batch.ends)
            sums[:, 0] += carried
            carried, (tokens, gaps) = sums[:, -1], sums[:, :-1]
            differences = (gaps / np.maximum(tokens, 1))[:, None]
            reasons = _unless_unreadable(batch, np.where(tokens > 0, KEPT, EMPTY))
            yield Assessments(batch.labels, reasons, differences, differences)


Criterion = ByCutoffs | ByDomain


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether one document is kept, and why.

    Attributes:
        id: The record's id, or else the document's number, from 1.
        reason: Why it is dropped, such as "high_perplexity", or None if it is kept.
        signals: Its perplexity, topic_gain, cache_gain and recurrence.
    """

    id: str | int
    reason: str | None
    signals: dict[str, float]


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
    loaded = loaded_model(model)
    criterion, number = ByCutoffs(loaded, cutoffs), 0
    assessed = criterion.assess(loaded.reader(text, options), threads_or_cores(threads), False)
    for labels, reasons, _, values in assessed:
        for label, reason, row in zip(labels, reasons.tolist(), values.tolist(), strict=True):
            number += 1
            signals = dict(zip(criterion.names, row, strict=True))
            name = number if label.id is None else label.id
            yield Verdict(id=name, reason=REASONS[reason], signals=signals)
