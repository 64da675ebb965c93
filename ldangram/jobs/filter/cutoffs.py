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
from .signals import LENGTHS, SIGNALS, Measures, measure

log = logging.getLogger("ldangram")

REASONS = (None, *(signal.reason for signal in SIGNALS), "out_of_domain", "empty", "unreadable")
KEPT, OUT_OF_DOMAIN, EMPTY, UNREADABLE = 0, *range(len(SIGNALS) + 1, len(REASONS))
BINS = np.linspace(-6, 10, 65)  # of distances, for the report
MIN_DOCUMENTS, ENOUGH_DOCUMENTS, MAX_DOCUMENTS = 50, 200, 20_000
MAX_SAMPLE_TOKENS = 1 << 22
KEEP_GOOD = 0.9

_FORMAT, _VERSION = "ldangram cutoffs", 1
_MIN_AT_A_LENGTH = 25  # sample documents that must reach a length for it to be used
_SHORT_TOKENS = 50
_MIN_SPREAD = np.array([0.02, 0.003, 0.003, 0.03])  # Very short texts all score alike.


def histograms(distances: Array) -> Array:
    """Counts of distances, (signals, bins). The end bins take in what lies beyond them."""
    return np.array([np.histogram(row.clip(BINS[0], BINS[-1]), BINS)[0] for row in distances.T])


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
        write_file(Path(path), lambda: as_json(self), [], force=force)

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
            # Fields of the wrong type or shape fail on a trial document.
            tokens, values = np.ones(1), np.zeros((1, len(SIGNALS)))
            drop_reasons(cutoffs, tokens, distances_from_good(cutoffs, tokens, values))
        except (ValueError, KeyError, TypeError):
            raise LdangramError(
                f"{path} holds no cutoffs; write them with `save_cutoffs`"
            ) from None
        return cutoffs


def as_json(cutoffs: Cutoffs) -> bytes:
    return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(cutoffs)}).encode()


def distances_from_good(cutoffs: Cutoffs, tokens: Array, values: Array) -> Array:
    """(documents, signals), from each document's length and `Measures.values`.

    Past the sample's longest length, a centre follows its trend only if that drops fewer texts.
    """
    known, lengths = np.log(cutoffs.lengths), np.log(np.maximum(tokens, 1))
    curves = zip(cutoffs.centres, cutoffs.spreads, strict=True)
    distances = []
    for signal, column, (centres, spreads) in zip(SIGNALS, values.T, curves, strict=True):
        slope = np.polyfit(known[-3:], centres[-3:], 1)[0] if len(known) > 1 else 0
        drift = max(signal.side * slope, 0) * np.maximum(lengths - known[-1], 0)
        beyond = signal.side * (column - np.interp(lengths, known, centres)) - drift
        distances.append(beyond / np.interp(lengths, known, spreads))
    return np.column_stack(distances)


def drop_reasons(cutoffs: Cutoffs, tokens: Array, distances: Array) -> Array:
    """Each document's index in `REASONS`: that of the limit which it most exceeds, if any."""
    excess = distances - cutoffs.limits
    reasons = np.where(excess.max(axis=1) > 0, 1 + excess.argmax(axis=1), KEPT)
    return np.where(tokens > 0, reasons, EMPTY)


def _read_sample(model: LoadedModel, reader: Reader, threads: int, progress: bool) -> Measures:
    """Measure a random sample of the good text, less any that the model was trained on."""
    batches = model.batches(reader, threads, progress)
    text = draw_sample(batches, MAX_SAMPLE_TOKENS, MAX_DOCUMENTS, int(LENGTHS[-1]))
    mapped = MappedModel(model.stored, model.encoder, model.scorer.parameters.trie)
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
    parts = (measures for _, measures in measure(model, scored, with_starts=True))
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
    texts = texts or [sample.values[:, 0]]
    quantiles = [np.quantile(values, [0.16, 0.5, 0.84], axis=0) for values in texts]
    low, centres, high = np.moveaxis(np.array(quantiles), 0, -1)
    lengths = LENGTHS[reached].tolist() or [int(LENGTHS[0])]
    return lengths, centres, np.maximum((high - low) / 2, _MIN_SPREAD[:, None])


def _limits(distances: Array, keep_good: float) -> Array:
    """Limits that together pass `keep_good`, with each dropping in proportion to its `share`."""
    shares = np.array([signal.share for signal in SIGNALS])
    ordered, count = np.sort(distances, axis=0), len(distances)
    # For each signal and document, how many documents are at least as distant.
    as_far = count - np.array(list(map(np.searchsorted, ordered.T, distances.T)))
    total = np.quantile((as_far.T / count / shares).min(axis=1), 1 - keep_good)
    # With Weibull's plotting position, a quantile's level is the share of new text below it.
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
    sample = _read_sample(loaded, loaded.reader(good, options), threads_or_cores(threads), progress)
    lengths, centres, spreads = _curves(sample)
    curves = {"lengths": lengths, "centres": centres.tolist(), "spreads": spreads.tolist()}
    identity = loaded.identity
    cutoffs = Cutoffs(model=identity, keep_good=float(keep_good), limits=[], sample=[], **curves)
    distances = distances_from_good(cutoffs, sample.tokens[:, 0], sample.values[:, 0])
    limits = _limits(distances, keep_good).tolist()
    return replace(cutoffs, limits=limits, sample=histograms(distances).tolist())
