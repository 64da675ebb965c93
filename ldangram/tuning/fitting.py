"""Fit the rates, and then the gates, to a sample of text."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..engine.engine import cut
from ..model.adaptation import Adaptation, logs_of_rates, rates_from_logs
from ..model.stored import StoredModel
from ..numeric.jit import Array
from ..scoring.encoder import closed
from ..scoring.sampling import Documents
from ..scoring.scorer import Scorer
from ..store.schema import MODEL_FEATURES
from ..text.vocabulary import Vocabulary
from .gates import Cases, fit_gate

MOST_CASES = 200_000  # tokens whose features are kept, evenly from a longer sample
_RATE_CASES = 50_000
_TOKENS_TO_A_CALL = 1 << 15
_RATE_STEPS = (0.7, 0.7, 0.7, 0.35)  # in ln s and ln(1 − λ)
_NEIGHBOURS = np.array(list(product((0, -1, 1), repeat=2)))  # Staying put comes first.
_LEAST_GAIN = 3.0  # nats over the whole sample, for a rate to move
_EM_STEPS = 12


class Sample(NamedTuple):
    """Text in memory, under the closed vocabulary."""

    ids: Array
    ends: Array

    @classmethod
    def of(cls, text: Documents, vocabulary: Vocabulary) -> "Sample":
        return cls(vocabulary.ids(text.words).take(text.numbers), text.ends)

    def part(self, start: int, stop: int) -> "Sample":
        ends = self.ends[(self.ends > start) & (self.ends <= stop)]
        return Sample(self.ids[start:stop], ends - start)


def watch(scorer: Scorer, sample: Sample, cached: bool, most: int) -> Array:
    """What the gates see of up to `most` tokens, taken evenly."""
    context, kept, stride = scorer.start(cached), [], -(-len(sample.ids) // most)
    for span in cut(len(sample.ids), _TOKENS_TO_A_CALL):
        ids, ends = sample.part(*span)
        scores = scorer.score(context, closed(ids), ends, watched=True)
        kept.append(scores.seen[::stride].copy())
        context = scores.context
    return np.concatenate(kept)


def _best_fixed_mixture(experts: Array) -> float:
    """Its log likelihood, by EM. `experts` is (experts, tokens)."""
    weights = np.full(len(experts), 1 / len(experts), np.float32)
    for _ in range(_EM_STEPS):
        weights *= experts @ (1 / (weights @ experts)) / experts.shape[1]
    return float(np.log(weights @ experts).sum(dtype=np.float64))


def fit_rates(model: StoredModel, start: Adaptation, sample: Sample) -> Array:
    """Move one rate at a time to the neighbour that most helps a fixed mixture of them all."""
    logs, count = logs_of_rates(start.rates), len(start.rates)
    for step, rate in product(_RATE_STEPS, range(count)):
        neighbours = logs[rate] + step * _NEIGHBOURS
        rates = rates_from_logs(np.vstack((np.delete(logs, rate, axis=0), neighbours)))
        trial = Adaptation(rates, np.zeros((MODEL_FEATURES, 1 + len(rates))), start.cache)
        seen = watch(Scorer(model, trial), sample, False, _RATE_CASES)
        experts = Cases.of_topics(seen, len(rates)).probabilities.T.clip(min=1e-30)
        fits = [_best_fixed_mixture(np.vstack((experts[:count], own))) for own in experts[count:]]
        if max(fits) > fits[0] + _LEAST_GAIN:
            logs[rate] = logs_of_rates(rates)[count - 1 + int(np.argmax(fits))]
    return rates_from_logs(logs)


def fit_topics_gate(start: Adaptation, seen: Array) -> Array:
    if not len(start.rates):
        return start.topics
    return fit_gate(Cases.of_topics(seen, len(start.rates)), start.topics)


def fit_cache_gates(start: Adaptation, seen: Array) -> Array:
    topics = Cases.of_topics(seen, len(start.rates))
    models: Sequence[Array] = topics.mixed(start.topics), topics.probabilities[:, 0]
    pairs = zip(models, start.cache, strict=True)
    return np.array([fit_gate(Cases.of_cache(seen, model), weights) for model, weights in pairs])


def refit_cache(model: StoredModel, start: Adaptation, sample: Sample) -> Adaptation:
    seen = watch(Scorer(model, start), sample, True, MOST_CASES)
    return start._replace(cache=fit_cache_gates(start, seen))


def fit(model: StoredModel, start: Adaptation, sample: Sample) -> Adaptation:
    fitted = start._replace(rates=fit_rates(model, start, sample))
    seen = watch(Scorer(model, fitted), sample, True, MOST_CASES)
    fitted = fitted._replace(topics=fit_topics_gate(fitted, seen))
    return fitted._replace(cache=fit_cache_gates(fitted, seen))
