"""The signals of junk, from one pass with the cache and the open vocabulary.

Each is a mean over a document's tokens, in log10, and is reported as 10 to that power.

| signal | value |
|---|---|
| perplexity | Kneser-Ney's |
| character perplexity | the same for each character, as strange text falls into short pieces |
| topic gain | Kneser-Ney's perplexity over the topics' |
| cache gain | the topics' perplexity over that with the cache |
| contrast | how much likelier the n-grams are in the sample of junk than in that of good text |
| junk gain | Kneser-Ney's perplexity over that of an even mixture with a model of the junk |
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...api.loaded import LoadedModel
from ...jit import Array
from ...scoring.batches import Batch, RunningSums
from ...scoring.kernel import BASELINE, CACHED_TOPICS, TOPICS, Tokens
from ...scoring.scorer import Scores
from ...text.symbols import END, UNKNOWN
from .trigrams import START, Trigrams, ngram_hashes

SIGNALS = "perplexity", "character_perplexity", "topic_gain", "cache_gain", "contrast", "junk_gain"
PERPLEXITY, PER_CHARACTER, TOPIC_GAIN, CACHE_GAIN, CONTRAST, JUNK_GAIN = range(len(SIGNALS))
MAX_COST = 7.0  # of a token, in log10. Beyond it, a few names and addresses outweigh a page.
LEARNT_TOKENS = 1 << 12  # the most of a document that the junk model counts

_UNKNOWN_CHARACTERS = 5  # at most, since its cost is limited too
_MAX_RATIO = 9  # in log10


def _characters(batch: Batch) -> Array:
    """Each token's. A `</s>` has one, and so have the pieces of a character's bytes together."""
    (text, offsets), is_unknown = batch.spellings, batch.tokens.ids == UNKNOWN
    sizes = np.add.reduceat(text & 0xC0 != 0x80, offsets[:-1], dtype=np.float32)
    suspects = np.flatnonzero(np.diff(offsets) == len("<0xD0>"))
    is_byte = (text[offsets[suspects, None] + np.arange(3)] == list(b"<0x")).all(axis=1)
    pieces = suspects[is_byte]
    sizes[pieces], sizes[END] = ~np.isin(text[offsets[pieces] + 3], list(b"89AB")), 1
    sizes = sizes.take(batch.numbers)
    return np.where(is_unknown, sizes.clip(max=_UNKNOWN_CHARACTERS), sizes)


def model_signals(batch: Batch, log10: Array, max_cost: float | None) -> Array:
    """(4, tokens), for `per_character` to finish. `log10` is with the cache and open vocabulary."""
    floored = log10 if max_cost is None else np.maximum(log10, -max_cost)
    baseline, topics, cached = floored[BASELINE], floored[TOPICS], floored[CACHED_TOPICS]
    return np.stack((-baseline, _characters(batch), topics - baseline, cached - topics))


def per_character(means: Array) -> Array:
    """The signals (documents, signals), given the means of each token's values."""
    means[:, PER_CHARACTER] = means[:, PERPLEXITY] / means[:, PER_CHARACTER].clip(min=0.25)
    return means


def junk_signals(
    model: LoadedModel, junk: Trigrams, hashes: Array, tokens: Tokens, baseline: Array
) -> Array:
    """(2, tokens). `baseline` is Kneser-Ney's log10 for each."""
    unigrams, log10 = model.scorer.parameters.trie.unigrams[tokens.ids], baseline
    if len(spelled := np.flatnonzero(tokens.spelling)):
        # Both models pay alike for a long spelling, which would underflow.
        spelling, log10 = tokens.spelling[spelled], baseline.copy()
        unigrams[spelled] *= 10 ** spelling.clip(min=-_MAX_RATIO)
        log10[spelled] += spelling.clip(min=-_MAX_RATIO) - spelling
    odds, probabilities = junk.predict(hashes, unigrams)
    ratios = probabilities * np.exp(np.log(10) * -log10.clip(min=-3 * _MAX_RATIO))
    return np.stack((odds, np.log10(0.5 + 0.5 * ratios.clip(max=10.0**_MAX_RATIO))))


class NgramHashes:
    """The `ngram_hashes` of batch after batch."""

    def __init__(self) -> None:
        self._before = START

    def __call__(self, keys: Array) -> Array:
        before, self._before = self._before, np.concatenate((self._before, keys[-2:]))[-2:]
        return ngram_hashes(keys, before)


class Positions:
    """Each token's place in its document, batch after batch."""

    def __init__(self) -> None:
        self._open = 0

    def __call__(self, ends: Array, tokens: int) -> Array:
        starts, lengths = np.append(-self._open, ends), np.diff(ends, prepend=0, append=tokens)
        self._open = tokens - starts[-1]
        return np.arange(tokens) - np.repeat(starts, lengths)


def openings(batches: Iterator[Batch], tokens: int) -> Iterator[Batch]:
    """For `draw_sample`: so many tokens from the start of each document."""
    positions = Positions()
    for batch in batches:
        kept = np.flatnonzero(positions(batch.ends, len(batch.numbers)) < tokens)
        yield batch._replace(numbers=batch.numbers[kept], ends=kept.searchsorted(batch.ends))


def fingerprint_terms(hashes: Array, positions: Array) -> Array:
    """Their sum tells a document. They stop before a sample's long document is cut and closed."""
    return hashes[1, 2:] * (positions < LEARNT_TOKENS - 1)


class Measures(NamedTuple):
    """Of the documents that end in a batch."""

    tokens: Array
    values: Array  # (documents, signals), in log10
    fingerprints: Array  # 0 if there is no junk model


def measure(
    model: LoadedModel,
    scored: Iterator[tuple[Batch, Scores]],
    max_cost: float | None,
    junk: Trigrams | None,
) -> Iterator[tuple[Batch, Measures]]:
    hashes_of, sums_of, positions = NgramHashes(), RunningSums(), Positions()
    for batch, scores in scored:
        values = [model_signals(batch, scores.log10, max_cost)]
        if junk:
            hashes, baseline = hashes_of(batch.tokens.keys), scores.log10[BASELINE]
            values.append(junk_signals(model, junk, hashes, batch.tokens, baseline))
            values.append(fingerprint_terms(hashes, positions(batch.ends, len(baseline))))
        sums = sums_of(batch.ends, *values)
        tokens, totals = sums[:, 0], sums[:, 1 : 1 + len(SIGNALS)]
        means = per_character(totals / np.maximum(tokens, 1)[:, None])
        yield batch, Measures(tokens, means, fingerprints=sums[:, -1] * bool(junk))
