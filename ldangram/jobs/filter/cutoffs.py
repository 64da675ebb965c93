"""Saved cutoffs, and the junk score that they give a document's signals.

A signal's **distance** is how many spreads it lies from the centre of good text of that length. A
**rule** is a weighted sum of distances, and has a limit. The junk score is the most by which a
rule passes its limit, so a document is dropped if that is above 0.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...engine import file_job
from ...errors import LdangramError
from ...jit import Array
from ...lazy import cached_property
from ...store import StrPath
from ...text.input import check_inputs
from .signals import CACHE_GAIN, CONTRAST, PERPLEXITY, SIGNALS, TOPIC_GAIN
from .trigrams import Trigrams

REASONS = (
    *(None, "high_perplexity", "low_topic_gain", "high_cache_gain", "like_junk", "low_cache_gain"),
    *("low_perplexity", "too_short", "out_of_domain", "empty", "unreadable"),
)
KEPT = 0
LOW_CACHE_GAIN, LOW_PERPLEXITY, TOO_SHORT, OUT_OF_DOMAIN, EMPTY, UNREADABLE = range(5, len(REASONS))
BINS = np.linspace(-6, 10, 65)  # of junk scores, for the report

_FORMAT, _VERSION = "ldangram cutoffs", 2
_REASON_OF = np.array([1, 1, 2, 3, 4, 4])  # each signal, in `REASONS`
_MAX_CREDIT = 3  # for a low perplexity, which the bytes of another script can have
_STRANGE = 2  # A signal at this distance is high, whatever else is.
_MIN_COST_SHARE = 1 / 8  # of what a token of good text costs, with the cache


@dataclass(frozen=True, kw_only=True)
class Cutoffs:
    """What `calibrate` learnt under one model. They can be saved and reused.

    Attributes:
        model: The model's checksum.
        keep_good: The share of good text that is meant to pass.
        min_tokens: A shorter document is too short to judge.
        max_cost: The most that one token counts against a document, in log10.
        lengths: The document lengths, in tokens, at which the signals were measured.
        centres: Each signal's median in good text, at each length.
        spreads: Each signal's robust standard deviation, at each length.
        rules: Each rule's weight for each signal's distance from its centre.
        limits: The most that each rule lets pass.
        sample: A histogram of the good sample's junk scores, for the report.
        junk_model: The n-grams of the samples, encoded, if there was one of junk.
        fingerprints: A hash of each document that those came from.
    """

    model: str
    keep_good: float
    min_tokens: int
    max_cost: float | None
    lengths: list[int]
    centres: list[list[float]]
    spreads: list[list[float]]
    rules: list[list[float]]
    limits: list[float]
    sample: list[int]
    junk_model: str | None = field(repr=False)
    fingerprints: list[int] = field(repr=False)

    @cached_property
    def _junk(self) -> Trigrams | None:
        return None if self.junk_model is None else Trigrams.from_text(self.junk_model)

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Write the cutoffs as JSON.

        Args:
            path: The file to write.
            force: Whether to replace a different file at `path`.

        Raises:
            LdangramError: If `path` is in the way.
        """
        file_job(Path(path), lambda: as_json(self)).run(None, force)

    @classmethod
    def load(cls, path: StrPath) -> "Cutoffs":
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
            fields |= _from_version_1(fields) if fields["version"] == 1 else {}
            cutoffs = cls(**{name: fields[name] for name in cls.__dataclass_fields__})
            _check(cutoffs)
        except (ValueError, KeyError, TypeError):
            raise LdangramError(
                f"{path} holds no cutoffs; write them with `save_cutoffs`"
            ) from None
        return cutoffs


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It had a limit for each signal alone, and a fourth signal that is no longer measured."""
    (first, *centres, _), (spread, *spreads, _) = fields["centres"], fields["spreads"]
    return {
        "centres": [first, first, *centres],  # No rule weighs the character perplexity.
        "spreads": [spread, spread, *spreads],
        "limits": fields["limits"][:-1],
        "min_tokens": 1,
        "max_cost": None,
        "rules": [[1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]],
        "sample": [0] * (len(BINS) - 1),
        "junk_model": None,
        "fingerprints": [],
    }


def _check(cutoffs: Cutoffs) -> None:
    """Raise `ValueError` or `TypeError` at a field of the wrong type or shape."""
    signals, rules = len(signal_names(cutoffs)), len(cutoffs.limits)
    for values, shape in (
        ((cutoffs.centres, cutoffs.spreads), (2, signals, len(cutoffs.lengths))),
        (cutoffs.rules, (rules, signals)),
        (cutoffs.sample, (len(BINS) - 1,)),
        ([cutoffs.max_cost or 0, *cutoffs.fingerprints], (1 + len(cutoffs.fingerprints),)),
    ):
        if np.shape(values) != shape or not np.isfinite(values).all():
            raise ValueError(shape)
    with np.errstate(all="ignore"):
        scores, _ = junk_scores(cutoffs, np.ones(1), np.zeros((1, signals)))
    if not np.isfinite(scores).all():
        raise ValueError(scores)


def as_json(cutoffs: Cutoffs) -> bytes:
    return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(cutoffs)}).encode()


def signal_names(cutoffs: Cutoffs) -> tuple[str, ...]:
    return SIGNALS if cutoffs._junk else SIGNALS[:CONTRAST]


def distances_from_good(cutoffs: Cutoffs, tokens: Array, values: Array) -> Array:
    """(documents, signals), from each document's length and `Measures.values`.

    Past the sample's longest length, a centre may stay level or follow its trend. The distance is
    to whatever between the two is nearest.
    """
    known, lengths = np.log(cutoffs.lengths), np.log(np.maximum(tokens, 1))
    distances = []
    for column, centres, spreads in zip(values.T, cutoffs.centres, cutoffs.spreads, strict=True):
        slope = np.polyfit(known[-3:], centres[-3:], 1)[0] if len(known) > 1 else 0
        drift = slope * np.maximum(lengths - known[-1], 0)
        gap = column - np.interp(lengths, known, centres)
        gap -= gap.clip(np.minimum(drift, 0), np.maximum(drift, 0))
        distances.append(gap / np.interp(lengths, known, spreads))
    distances[PERPLEXITY] = distances[PERPLEXITY].clip(min=-_MAX_CREDIT)
    return np.column_stack(distances)


def _reasons(parts: Array, distances: Array) -> Array:
    """The reason of the signal that has the greatest of `parts` in the rule."""
    signals, cache_gain = parts.argmax(axis=1), distances[:, CACHE_GAIN]
    # The cache helps foreign text too, by learning its words. That is not repetition.
    is_strange = (signals == CACHE_GAIN) & (distances[:, :TOPIC_GAIN].max(axis=1) > _STRANGE)
    signals = np.where(is_strange, PERPLEXITY, signals)
    return np.where((signals == CACHE_GAIN) & (cache_gain < 0), LOW_CACHE_GAIN, _REASON_OF[signals])


def _monotony(cutoffs: Cutoffs, tokens: Array, values: Array) -> Array:
    """Above 0 for text such as "hahaha…", which is so predictable that the rules favour it."""

    def cost(signals: Array) -> Array:
        return (signals[PERPLEXITY] - signals[TOPIC_GAIN] - signals[CACHE_GAIN]).clip(min=1e-3)

    usual = np.interp(tokens, cutoffs.lengths, cost(np.array(cutoffs.centres)))
    return np.log2(_MIN_COST_SHARE * usual / cost(values.T))


def junk_scores(cutoffs: Cutoffs, tokens: Array, values: Array) -> tuple[Array, Array]:
    """Each document's junk score, and its index in `REASONS`."""
    distances, rules = distances_from_good(cutoffs, tokens, values), np.array(cutoffs.rules)
    excess = distances @ rules.T - cutoffs.limits
    scores = excess.max(axis=1)
    reasons = np.where(scores > 0, _reasons(distances * rules[excess.argmax(1)], distances), KEPT)
    shortness = np.log2(cutoffs.min_tokens / np.maximum(tokens, 0.5))
    monotony = _monotony(cutoffs, tokens, values) * (shortness <= 0)
    for bound in (shortness, monotony):
        scores = np.where(bound > 0, np.maximum(scores, bound), scores)
    repeats = distances[:, CACHE_GAIN] > _STRANGE
    repetition = np.where(repeats, _REASON_OF[CACHE_GAIN], LOW_PERPLEXITY)
    cases = [tokens == 0, shortness > 0, monotony > 0]
    return scores, np.select(cases, [EMPTY, TOO_SHORT, repetition], reasons)
