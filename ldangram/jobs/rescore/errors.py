"""Count word errors, and say how sure a difference between two systems is."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from ...errors import LdangramError
from ...jit import Array
from .features import UtteranceBatch, best_of
from .nbest import Utterance
from .weights import SYSTEMS, Weights

_RESAMPLES = 2000
_CONFIDENCE = 0.95


@dataclass(frozen=True, kw_only=True)
class ErrorRates:
    """Word error rates, in per cent, of several ways to choose from the same lists.

    Attributes:
        first_pass: The decoder's own choices.
        kneser_ney: Kneser-Ney, with penalties for words and unknown words.
        kneser_ney_with_support: All that `full` weighs, but for the topics and the cache.
        full: The model and every other feature.
        oracle: The best hypothesis of each list.
        interval_against_first_pass: A 95% interval for `full` minus `first_pass`, by a paired
            bootstrap over documents. With one document it is None.
        interval_against_kneser_ney: The same for `full` minus `kneser_ney`.
        words: How many words the references have.
        utterances: How many lists there are.
        documents: How many documents they are in.
    """

    first_pass: float
    kneser_ney: float
    kneser_ney_with_support: float
    full: float
    oracle: float
    interval_against_first_pass: tuple[float, float] | None
    interval_against_kneser_ney: tuple[float, float] | None
    words: int
    utterances: int
    documents: int


def _words(text: str, lowercase: bool) -> list[str]:
    return (text.lower() if lowercase else text).split()


def _reference(utterance: Utterance, lowercase: bool) -> list[str]:
    if utterance.reference is None:
        raise LdangramError(f"{utterance.id} has no reference; give them by `references`")
    return _words(utterance.reference, lowercase)


def count_errors(batch: UtteranceBatch, lowercase: bool) -> Array:
    """Each hypothesis's word edit distance from its reference."""
    errors: list[int] = []
    for utterance in batch.utterances:
        reference = _reference(utterance, lowercase)
        errors += (Levenshtein.distance(_words(t, lowercase), reference) for t in utterance.texts)
    return np.array(errors, np.int64)


def _interval(differences: Array, words: Array) -> tuple[float, float] | None:
    """A bootstrap interval for a difference in error rate, from each document's counts."""
    if len(words) < 2:
        return None
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(words), size=len(words)) for _ in range(_RESAMPLES))
    rates = [100 * differences[draw].sum() / max(1, words[draw].sum()) for draw in draws]
    low, high = np.quantile(rates, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2]).tolist()
    return low, high


def compare_systems(
    batches: Iterable[UtteranceBatch], weights: Weights, lowercase: bool
) -> ErrorRates:
    """Count the errors of the first pass, of each of `SYSTEMS` and of the oracle."""
    names = "first_pass", *SYSTEMS, "oracle"
    # For each document: its utterances, its words, and the errors of each of `names`.
    documents: dict[str, Array] = defaultdict(lambda: np.zeros(2 + len(names), int))
    for batch in batches:
        errors, bounds = count_errors(batch, lowercase), batch.lists.utterances
        chosen = [bounds[:-1] + [utterance.first for utterance in batch.utterances]]
        chosen += [best_of(batch.totals(weights[name]), bounds) for name in SYSTEMS]
        rows = errors[np.column_stack([*chosen, best_of(errors, bounds)])].tolist()
        for utterance, row in zip(batch.utterances, rows, strict=True):
            documents[utterance.document] += (1, len(_reference(utterance, False)), *row)
    utterances, words, *columns = np.array(list(documents.values())).T
    if not words.any():
        raise LdangramError("the references have no words; check that they are the right file")
    counts = dict(zip(names, columns, strict=True))
    return ErrorRates(
        **{name: float(100 * column.sum() / words.sum()) for name, column in counts.items()},
        interval_against_first_pass=_interval(counts["full"] - counts["first_pass"], words),
        interval_against_kneser_ney=_interval(counts["full"] - counts["kneser_ney"], words),
        words=int(words.sum()),
        utterances=int(utterances.sum()),
        documents=len(words),
    )
