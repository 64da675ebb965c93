"""The two ways to judge documents: by cutoffs on the signals, and by the Moore-Lewis difference."""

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
from .cutoffs import EMPTY, KEPT, REASONS, UNREADABLE, Cutoffs
from .signals import SIGNALS, measure, plain_values


class Assessments(NamedTuple):
    """Some consecutive documents."""

    labels: list[Label]
    reasons: Array  # places in `REASONS`
    distances: Array  # (documents, signals): the higher, the likelier to go
    values: Array  # (documents, signals): as people know them


def _unless_unreadable(batch: Batch, reasons: Array) -> Array:
    return np.where([label.error is not None for label in batch.labels], UNREADABLE, reasons)


@dataclass(frozen=True)
class ByCutoffs:
    model: LoadedModel
    cutoffs: Cutoffs
    names = tuple(signal.name for signal in SIGNALS)

    def __post_init__(self) -> None:
        self.cutoffs._check(self.model)

    @property
    def identity(self) -> str:
        return repr(self.cutoffs)

    def __call__(
        self, reader: Reader, threads: int | None, progress: bool
    ) -> Iterator[Assessments]:
        for batch, found in measure(self.model, reader, threads, progress):
            tokens, values = found.tokens[:, 0], found.values[:, 0]
            distances = self.cutoffs._distances(tokens, values)
            reasons = _unless_unreadable(batch, self.cutoffs._reasons(tokens, distances))
            yield Assessments(batch.labels, reasons, distances, plain_values(values))


def _twice(batches: Iterator[Batch]) -> tuple[Iterator[Batch], Iterator[Batch]]:
    """As `itertools.tee`, which would hold on to dozens that both have passed."""
    queues: tuple[deque[Batch], ...] = deque(), deque()

    def follow(own: deque[Batch]) -> Iterator[Batch]:
        while True:
            for batch in islice(batches, 0 if own else 1):
                for queue in queues:
                    queue.append(batch)
            if not own:
                return
            yield own.popleft()

    return follow(queues[0]), follow(queues[1])


@dataclass(frozen=True)
class ByDomain:
    """Moore and Lewis (2010). It keeps every document, until the whole pool has been ranked.

    Under the open vocabulary both models are over the same strings, whichever words each knows.
    """

    model: LoadedModel
    general: LoadedModel
    names = ("difference",)

    def __post_init__(self) -> None:
        ours, theirs = (own.encoder.tokenizer.settings for own in (self.model, self.general))
        if ours != theirs:
            raise LdangramError(
                "the two models tokenise differently; train one with `vocab` of the other"
            )

    @property
    def identity(self) -> str:
        return self.model.identity + self.general.identity

    def _in_general(self, batch: Batch) -> Batch:
        tokens = self.general.encoder.tokens(batch.spellings, open_vocabulary=True)
        return batch._replace(tokens=take_tokens(tokens, batch.numbers))

    def __call__(
        self, reader: Reader, threads: int | None, progress: bool
    ) -> Iterator[Assessments]:
        threads = threads_or_cores(threads)
        ours, theirs = _twice(self.model.batches(reader, threads, progress, True, warn=False))
        carried = np.zeros(2)
        for (batch, own), (_, general) in zip(
            score_batches(self.model.scorer, ours, False, threads),
            score_batches(self.general.scorer, map(self._in_general, theirs), False, threads),
            strict=True,
        ):
            gaps = general.log10[TOPICS] - own.log10[TOPICS]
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
    judging, number = ByCutoffs(loaded, cutoffs), 0
    for found in judging(loaded.reader(text, options), threads, progress=False):
        rows = found.labels, found.reasons.tolist(), found.values.tolist()
        for label, reason, values in zip(*rows, strict=True):
            number += 1
            signals = dict(zip(judging.names, values, strict=True))
            yield Verdict(
                id=number if label.id is None else label.id, reason=REASONS[reason], signals=signals
            )
