"""Cutoffs on the signals, from a sample of good text.

The signals depend on a document's length. Scoring never looks ahead, so the start of a good
document is a good shorter one, and the sample gives each signal's centre and spread at every
length. A document's **distance** is how many spreads it lies from the centre, towards junk.
"""

import json
import logging
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...engine import write_file
from ...errors import LdangramError
from ...jit import Array
from ...scoring.batches import score_batches
from ...scoring.familiarity import MappedModel, without_training_text
from ...scoring.sampling import draw_sample
from ...store import threads_or_cores
from ...text.input import Reader, check_inputs
from ...text.options import TextInput, TextOptions
from .signals import LENGTHS, SIGNALS, Measures, measure_scored

log = logging.getLogger("ldangram")

REASONS = (None, *(signal.reason for signal in SIGNALS), "out_of_domain", "empty", "unreadable")
KEPT, OUT_OF_DOMAIN, EMPTY, UNREADABLE = 0, *range(len(SIGNALS) + 1, len(REASONS))
BINS = np.linspace(-6, 10, 65)  # of distances, for the report
MIN_DOCUMENTS, ENOUGH_DOCUMENTS, MAX_DOCUMENTS = 50, 200, 20_000
MAX_SAMPLE_TOKENS = 1 << 22
KEEP_GOOD = 0.9

_FORMAT, _VERSION = "ldangram cutoffs", 1
_MIN_AT_A_LENGTH = 25
_SHORT_TOKENS = 50
_MIN_SPREAD = np.array([0.02, 0.003, 0.003, 0.03])  # Very short texts all score alike.
_SIDES = np.array([signal.side for signal in SIGNALS])


def histograms(distances: Array) -> Array:
    """(signals, bins). The end bins take in what lies beyond them."""
    return np.array([np.histogram(own.clip(BINS[0], BINS[-1]), BINS)[0] for own in distances.T])


@dataclass(frozen=True, kw_only=True)
class Cutoffs:
    """What `calibrate` learnt of good text under one model. They can be saved and reused.

    Attributes:
        model: The model's checksum.
        keep_good: The share of good text that is meant to pass.
        lengths: The document lengths, in tokens, at which the signals were measured.
        centres: Each signal's median in good text, at each length.
        spreads: Each signal's robust standard deviation, at each length.
        limits: For each signal, the most spreads from the centre, towards junk, that pass.
        sample: For each signal, a histogram of the good sample, for the report.
    """

    model: str  # its checksum
    keep_good: float
    lengths: list[int]
    centres: list[list[float]]  # by signal and length
    spreads: list[list[float]]
    limits: list[float]  # the greatest distance that passes, by signal
    sample: list[list[int]]  # the sample's histograms

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the cutoffs as JSON.

        Args:
            path: The file to write.
            force: Whether to replace a different file at `path`.

        Raises:
            LdangramError: If `path` is in the way.
        """
        write_file(Path(path), self._dumps, [], force=force)

    def _dumps(self) -> bytes:
        return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(self)}).encode()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Cutoffs":
        """Read saved cutoffs.

        Args:
            path: A file from `save`, or from `filter_corpus` with `save_cutoffs`.

        Returns:
            The cutoffs.

        Raises:
            LdangramError: If the file is missing, holds no cutoffs, or is from a newer release.
        """
        check_inputs([Path(path)])
        try:
            fields = json.loads(Path(path).read_bytes())
            if fields["format"] == _FORMAT and fields["version"] > _VERSION:
                raise LdangramError(f"{path} is from a newer release; upgrade ldangram")
            cutoffs = cls(**{name: fields[name] for name in cls.__dataclass_fields__})
            cutoffs._reasons(
                np.ones(1), cutoffs._distances(np.ones(1), np.zeros((1, len(SIGNALS))))
            )
        except (ValueError, KeyError, TypeError):
            raise LdangramError(f"{path} holds no cutoffs; write them by `save_cutoffs`") from None
        return cutoffs

    def _check(self, model: LoadedModel) -> None:
        if self.model != model.identity:
            raise LdangramError("these cutoffs are for another model; calibrate anew with `like`")

    def _distances(self, tokens: Array, values: Array) -> Array:
        """(documents, signals). Past the sample's lengths, a centre moves only to spare a text."""
        known, lengths = np.log(self.lengths), np.log(np.maximum(tokens, 1))
        distances = []
        for own, side, centres, spreads in zip(
            values.T, _SIDES, self.centres, self.spreads, strict=True
        ):
            last = slice(-3, None)
            slope = np.polyfit(known[last], centres[last], 1)[0] if len(known) > 1 else 0
            drift = max(side * slope, 0) * np.maximum(lengths - known[-1], 0)
            beyond = side * (own - np.interp(lengths, known, centres)) - drift
            distances.append(beyond / np.interp(lengths, known, spreads))
        return np.column_stack(distances)

    def _reasons(self, tokens: Array, distances: Array) -> Array:
        """For each document, its place in `REASONS`: that of the limit which it most exceeds."""
        excess = distances - self.limits
        reasons = np.where(excess.max(axis=1) > 0, 1 + excess.argmax(axis=1), KEPT)
        return np.where(tokens > 0, reasons, EMPTY)


def _read_sample(
    model: LoadedModel, reader: Reader, threads: int | None, progress: bool
) -> Measures:
    threads = threads_or_cores(threads)
    batches = model.batches(reader, threads, progress)
    text = draw_sample(batches, MAX_SAMPLE_TOKENS, MAX_DOCUMENTS, int(LENGTHS[-1]))
    mapped = MappedModel(model.stored, model.encoder, model.scorer.weights.trie)
    text = without_training_text([mapped], text, reader.name, min_documents=MIN_DOCUMENTS)
    if (documents := len(text.ends)) < MIN_DOCUMENTS:
        raise LdangramError(
            f"{reader.name} has {documents} documents, and `like` needs {MIN_DOCUMENTS}; "
            "add some, or check `documents`"
        )
    if documents < ENOUGH_DOCUMENTS:
        log.warning(
            f"{documents} good documents give rough cutoffs; {ENOUGH_DOCUMENTS} would do better"
        )
    batches = text.batches(model.encoder, open_vocabulary=True)
    scored = score_batches(model.scorer, batches, True, threads, both=False)
    parts = (found for _, found in measure_scored(model, scored, with_starts=True))
    sample = Measures._make(map(np.concatenate, zip(*parts, strict=True)))
    if (median := np.median(sample.tokens[:, 0])) < _SHORT_TOKENS:
        log.warning(
            f"the median document of {reader.name} has {median:.0f} tokens, too few for the topics "
            "and the cache to tell much; check `documents`, which applies to `like` too"
        )
    return sample


def _curves(sample: Measures) -> tuple[list[int], Array, Array]:
    """The lengths that enough documents reach, and each signal's centre and spread at those."""
    reached = np.flatnonzero((sample.tokens[:, 1:] > 0).sum(axis=0) >= _MIN_AT_A_LENGTH)
    texts = [sample.values[sample.tokens[:, 1 + i] > 0, 1 + i] for i in reached]
    quantiles = [
        np.quantile(own, [0.16, 0.5, 0.84], axis=0) for own in texts or [sample.values[:, 0]]
    ]
    low, centres, high = np.moveaxis(np.array(quantiles), 0, -1)
    lengths = LENGTHS[reached].tolist() or [int(LENGTHS[0])]
    return lengths, centres, np.maximum((high - low) / 2, _MIN_SPREAD[:, None])


def _limits(distances: Array, keep_good: float) -> Array:
    """Each signal drops its share of some total, which is as large as `keep_good` allows."""
    shares = np.array([signal.share for signal in SIGNALS])
    ordered, count = np.sort(distances, axis=0), len(distances)
    as_far = count - np.array(
        [o.searchsorted(d) for o, d in zip(ordered.T, distances.T, strict=True)]
    )
    total = np.quantile((as_far.T / count / shares).min(axis=1), 1 - keep_good)
    # By Weibull's plotting position, that is the share of new text beyond the limit.
    levels = 1 - (total * shares).clip(max=1)
    return np.diag(np.quantile(ordered, levels, axis=0, method="weibull"))


def calibrate(
    model: Model,
    good: TextInput,
    keep_good: float = KEEP_GOOD,
    *,
    options: TextOptions | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Cutoffs:
    """Find cutoffs that tell text like `good` from junk.

    Args:
        model: A model of the wanted kind of text.
        good: At least 50 good documents that the model was not trained on.
        keep_good: About what share of text like `good` is to pass.
        options: How to read `good`.
        threads: The default is every core.
        progress: Whether to show progress on stderr.

    Returns:
        Cutoffs for `judge` and `filter_corpus`.

    Raises:
        LdangramError: If `good` has too few held-out documents, or `keep_good` is no share.
    """
    loaded = loaded_model(model)
    if not 0 < keep_good < 1:
        raise LdangramError("`keep_good` must be a share between 0 and 1, such as 0.9")
    sample = _read_sample(loaded, loaded.reader(good, options), threads, progress)
    lengths, centres, spreads = _curves(sample)
    curves = {"lengths": lengths, "centres": centres.tolist(), "spreads": spreads.tolist()}
    identity = loaded.identity
    cutoffs = Cutoffs(model=identity, keep_good=float(keep_good), limits=[], sample=[], **curves)
    distances = cutoffs._distances(sample.tokens[:, 0], sample.values[:, 0])
    limits = _limits(distances, keep_good).tolist()
    return replace(cutoffs, limits=limits, sample=histograms(distances).tolist())
