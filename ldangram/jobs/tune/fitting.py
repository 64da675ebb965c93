"""Fit a model's adaptation to a sample: first the rates, then the gates of scoring/gates.py."""

from itertools import product
from typing import NamedTuple

import numpy as np

from ...jit import Array
from ...ngrams.model import StoredModel
from ...scoring.adaptation import Adaptation, logs_of_rates, rates_from_logs
from ...scoring.encoder import closed_tokens
from ...scoring.gates import CACHE_LANES, MAX_LOGIT
from ...scoring.kernel import ALL_FEATURES, SEEN_BIASES, SEEN_CACHE, SEEN_EXPERTS
from ...scoring.sampling import Documents
from ...scoring.scorer import Scorer
from ...store.rows import cut
from ...store.schema import CACHE_EXPERTS, CACHE_FEATURES, MODEL_FEATURES
from ...text.vocabulary.lookup import Vocabulary

_STEPS, _BATCH, _LEARNING_RATE = 2000, 1024, 0.05
# A prior holds a gate near its starting weights, as strongly as this many tokens would.
_START_TOKENS = 20.0
MAX_CASES = 200_000  # the most tokens that a gate is fitted to
_RATE_CASES = 50_000  # the most tokens that the rates are fitted to
_TOKENS_PER_CALL = 1 << 15
_RATE_STEPS = (0.7, 0.7, 0.7, 0.35)  # in ln s and ln(1 − λ)
_NEIGHBOURS = np.array(list(product((0, -1, 1), repeat=2)))  # The first is no move at all.
_MIN_GAIN = 3.0  # nats over the whole sample, for a rate to move
_NO_CLASSES = np.s_[..., :CACHE_FEATURES, : 1 + CACHE_EXPERTS]  # of a cache's gate
_EM_STEPS, _EM_TOLERANCE = 12, 1e-6


class Cases(NamedTuple):
    """A gate's inputs, with a row for each token."""

    features: Array
    probabilities: Array  # a column for each expert
    biases: Array

    @classmethod
    def of_topics(cls, seen: Array, weights: Array) -> "Cases":
        """For a gate that has the shape of `weights`."""
        columns = np.r_[:MODEL_FEATURES, CACHE_FEATURES:ALL_FEATURES][: len(weights)]
        experts = seen[:, SEEN_EXPERTS : SEEN_EXPERTS + weights.shape[1]]
        return cls(seen[:, columns], experts, np.ones_like(experts))

    @classmethod
    def of_cache(cls, seen: Array, weights: Array, model: Array) -> "Cases":
        """`model` is the probability that the cache is mixed with."""
        lanes = CACHE_LANES[: weights.shape[1]]
        probabilities, biases = seen[:, SEEN_CACHE + lanes], seen[:, SEEN_BIASES + lanes]
        probabilities[:, 0], biases[:, 0] = model, 1
        return cls(seen[:, : len(weights)], probabilities, biases)

    def shares(self, weights: Array) -> Array:
        """Each expert's share of each token's mixture, under a gate with these weights."""
        shares = np.exp((self.features @ weights).clip(-MAX_LOGIT, MAX_LOGIT)) * self.biases
        return shares / shares.sum(axis=1, keepdims=True)

    def mixed(self, weights: Array) -> Array:
        return (self.shares(weights.astype(np.float32)) * self.probabilities).sum(axis=1)


def fit_gate(cases: Cases, start: Array, steps: int | None = None) -> Array:
    """The gate's weights that make `cases` likeliest, by Adam from the weights `start`."""
    # Adam steps in the weights of standardised features. The first feature is the constant.
    means, spreads = cases.features.mean(axis=0), cases.features.std(axis=0) + 0.1
    means[0], spreads[0] = 0, 1
    to_weights = np.diag(1 / spreads)
    to_weights[0] -= means / spreads
    steps = steps or _STEPS
    generator, start = np.random.default_rng(0), start.astype(np.float32)
    change, moment, variance = np.zeros((3, *start.shape), np.float32)
    for step in range(1, steps + 1):
        rows = generator.integers(len(cases.features), size=_BATCH)
        batch = Cases._make(column[rows] for column in cases)
        shares = batch.shares(start + to_weights @ change)
        joint = shares * batch.probabilities + np.float32(1e-35)
        slopes = shares - joint / joint.sum(axis=1, keepdims=True)
        gradient = to_weights.T @ (batch.features.T @ slopes) / _BATCH
        gradient += change * (_START_TOKENS / len(cases.features))
        moment += 0.1 * (gradient - moment)
        variance += 0.01 * (gradient**2 - variance)
        scale = np.sqrt(variance / (1 - 0.99**step)) + 1e-8
        change -= _LEARNING_RATE * (1 - step / steps) * moment / scale
    return start + to_weights @ change


class Sample(NamedTuple):
    """Text in memory, under the closed vocabulary."""

    ids: Array
    ends: Array

    @classmethod
    def of(cls, text: Documents, vocabulary: Vocabulary) -> "Sample":
        return cls(text.ids(vocabulary), text.ends)

    def part(self, start: int, stop: int) -> "Sample":
        ends = self.ends[(self.ends > start) & (self.ends <= stop)]
        return Sample(self.ids[start:stop], ends - start)


def watch(scorer: Scorer, sample: Sample, cached: bool, max_tokens: int) -> Array:
    """The gates' features and the experts' probabilities, for tokens taken evenly."""
    context, kept, stride = scorer.start(cached), [], -(-len(sample.ids) // max_tokens)
    for span in cut(len(sample.ids), _TOKENS_PER_CALL):
        ids, ends = sample.part(*span)
        scores = scorer.score(context, closed_tokens(ids), ends, keep_features=True)
        kept.append(scores.seen[::stride].copy())
        context = scores.context
    return np.concatenate(kept)


def mixture_weights(probabilities: Array, max_steps: int) -> Array:
    """EM for the weights of a fixed mixture, given (components, tokens)."""
    probabilities = probabilities[:, probabilities.max(axis=0) > 0]
    weights = np.full(len(probabilities), 1 / len(probabilities), probabilities.dtype)
    for _ in range(max_steps if probabilities.size else 0):
        before = weights
        weights = before * (probabilities @ (1 / (before @ probabilities))) / probabilities.shape[1]
        if np.abs(weights - before).max() < _EM_TOLERANCE:
            break
    return weights


def _best_fixed_mixture(experts: Array) -> float:
    """The log likelihood of the best fixed mixture of `experts`, which is (experts, tokens)."""
    return float(np.log(mixture_weights(experts, _EM_STEPS) @ experts).sum(dtype=np.float64))


def fit_rates(model: StoredModel, start: Adaptation, sample: Sample) -> Array:
    """Move one rate at a time to the neighbour that most helps a fixed mixture, with no classes."""
    logs, count = logs_of_rates(start.rates), len(start.rates)
    for step, rate in product(_RATE_STEPS, range(count)):
        neighbours = logs[rate] + step * _NEIGHBOURS
        rates = rates_from_logs(np.vstack((np.delete(logs, rate, axis=0), neighbours)))
        even = np.zeros((MODEL_FEATURES, 1 + len(rates)))
        trial = Adaptation(rates, even, start.cache[_NO_CLASSES])
        seen = watch(Scorer(model, trial), sample, False, _RATE_CASES)
        experts = Cases.of_topics(seen, trial.topics).probabilities.T.clip(min=1e-30)
        fits = [_best_fixed_mixture(np.vstack((experts[:count], row))) for row in experts[count:]]
        if max(fits) > fits[0] + _MIN_GAIN:
            logs[rate] = logs_of_rates(rates)[count - 1 + int(np.argmax(fits))]
    return rates_from_logs(logs)


def fit_topics_gate(start: Adaptation, seen: Array, steps: int | None = None) -> Array:
    if start.topics.shape[1] == 1:
        return start.topics
    return fit_gate(Cases.of_topics(seen, start.topics), start.topics, steps)


def fit_cache_gates(start: Adaptation, seen: Array, steps: int | None = None) -> Array:
    """The gates that mix the cache with the first gate's result, and with Kneser-Ney alone."""
    topics, gates = Cases.of_topics(seen, start.topics), start.cache.astype(np.float64)
    models = topics.mixed(start.topics), topics.probabilities[:, 0]
    for model, weights in zip(models, (gates[0], gates[1][_NO_CLASSES]), strict=True):
        weights[:] = fit_gate(Cases.of_cache(seen, weights, model), weights, steps)
    return gates


def refit_cache(model: StoredModel, start: Adaptation, sample: Sample) -> Adaptation:
    seen = watch(Scorer(model, start), sample, True, MAX_CASES)
    return start._replace(cache=fit_cache_gates(start, seen))


def fit(model: StoredModel, start: Adaptation, sample: Sample) -> Adaptation:
    fitted = start._replace(rates=fit_rates(model, start, sample))
    seen = watch(Scorer(model, fitted), sample, True, MAX_CASES)
    fitted = fitted._replace(topics=fit_topics_gate(fitted, seen))
    return fitted._replace(cache=fit_cache_gates(fitted, seen))
