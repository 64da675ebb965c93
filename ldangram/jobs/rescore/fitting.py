"""Fit weights by minimising the expected word errors under the hypotheses' posteriors."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...errors import LdangramError, log
from ...jit import Array
from .errors import count_errors
from .features import PRIMED, SHARPNESS, UtteranceBatch, posteriors_of
from .scoring import SUPPORT_FEATURES
from .weights import SYSTEMS, Weights

MAX_TOKENS = 50_000_000  # Tuning holds the lists, at about 60 bytes a token.
_MIN_UTTERANCES = 200
# The decoder's cost gets the weight that gives it this spread within a list, whatever its units.
_COST_SPREAD = 1.65
_L2_PENALTY = 1.0  # in errors, for each squared weight of a standardised feature
_ROUNDS = 2  # of refitting, because the support features depend on the weights


def hold(batches: Iterator[UtteranceBatch]) -> list[UtteranceBatch]:
    """Read all the batches into memory, where the optimiser can go over them many times."""
    held, tokens = [], 0
    for batch in batches:
        held.append(batch)
        tokens += len(batch.spellings)
        if tokens > MAX_TOKENS:
            raise LdangramError(f"over {MAX_TOKENS:,} words of hypotheses; tune on fewer lists")
    if (count := sum(len(batch.utterances) for batch in held)) < _MIN_UTTERANCES:
        log.warning(f"{count} utterances are few to tune on; check the weights on other lists")
    return held


def minimise_errors(
    features: Mapping[str, Array], names: Sequence[str], errors: Array, utterances: Array
) -> dict[str, float]:
    """Weights for `names`. The first is the decoder's cost, which sets the scale."""
    from scipy.optimize import minimize  # Slow to import, and only tuning needs it.

    starts, sizes = utterances[:-1], np.diff(utterances)
    columns = np.array([features[name] for name in names])
    columns -= (np.add.reduceat(columns, starts, axis=1) / sizes).repeat(sizes, axis=1)
    spreads = columns.std(axis=1)
    spreads[spreads < 1e-9] = np.inf  # A feature that is constant within lists gets no weight.
    cost, *rest = columns / spreads[:, None]
    others = np.array(rest)

    def risk(weights: Array) -> tuple[float, Array]:
        posteriors = posteriors_of(_COST_SPREAD * cost + weights @ others, utterances)
        expected = np.add.reduceat(posteriors * errors, starts)
        slopes = -SHARPNESS * others @ (posteriors * (errors - expected.repeat(sizes)))
        return expected.sum() + _L2_PENALTY * weights @ weights, slopes + 2 * _L2_PENALTY * weights

    fitted = minimize(risk, np.zeros(len(others)), jac=True, method="BFGS").x
    weights = np.r_[_COST_SPREAD, fitted] / spreads
    return {name: float(f"{weight:.5g}") for name, weight in zip(names, weights, strict=True)}


def _joined(features: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([columns[name] for columns in features]) for name in features[0]}


def fit_weights(batches: list[UtteranceBatch], lowercase: bool, cache: bool) -> Weights:
    """Fit weights for each set of features in `SYSTEMS`."""
    errors = np.concatenate([count_errors(batch, lowercase) for batch in batches])
    utterances = np.cumsum([0, *(len(u.texts) for batch in batches for u in batch.utterances)])
    plain = _joined([batch.features for batch in batches])
    costs = [name for name in plain if name.startswith("cost")]
    fitted = {}
    for system, weighed in SYSTEMS.items():
        names = [name for name in weighed if name != PRIMED or name in plain]
        unsupported = [*costs, *(name for name in names if name not in SUPPORT_FEATURES)]
        weights = minimise_errors(plain, unsupported, errors, utterances)
        for _ in range(_ROUNDS if SUPPORT_FEATURES[0] in names else 0):
            features = _joined([batch.with_support(weights) for batch in batches])
            weights = minimise_errors(features, [*costs, *names], errors, utterances)
        fitted[system] = weights
    return {"cache": bool(cache), **fitted}
