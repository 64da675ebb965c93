"""Fit a gate's weights by Adam (Kingma and Ba, 2015), to make the tokens likeliest."""

from typing import NamedTuple

import numpy as np

from ..numeric.jit import Array
from ..numeric.vectors import LANES
from ..scoring.gate import CACHE_LANES, MOST_LOGIT
from ..store.schema import CACHE_FEATURES, MODEL_FEATURES

_STEPS, _BATCH, _LEARNING_RATE = 2000, 1024, 0.05
# The start counts for this many tokens, so that a little text moves the weights only a little.
_START_TOKENS = 20.0


class Cases(NamedTuple):
    """What a gate saw, with a row for each token."""

    features: Array
    probabilities: Array  # a column for each expert
    biases: Array

    @classmethod
    def of_topics(cls, seen: Array, rates: int) -> "Cases":
        experts = seen[:, CACHE_FEATURES : CACHE_FEATURES + 1 + rates]
        return cls(seen[:, :MODEL_FEATURES], experts, np.ones_like(experts))

    @classmethod
    def of_cache(cls, seen: Array, model: Array) -> "Cases":
        """`model` is the probability that the cache is mixed with."""
        probabilities, biases = (seen[:, CACHE_FEATURES + n * LANES + CACHE_LANES] for n in (1, 2))
        probabilities[:, 0], biases[:, 0] = model, 1
        return cls(seen[:, :CACHE_FEATURES], probabilities, biases)

    def trust(self, weights: Array) -> Array:
        trust = np.exp((self.features @ weights).clip(-MOST_LOGIT, MOST_LOGIT)) * self.biases
        return trust / trust.sum(axis=1, keepdims=True)

    def mixed(self, weights: Array) -> Array:
        return (self.trust(weights.astype(np.float32)) * self.probabilities).sum(axis=1)


def fit_gate(cases: Cases, start: Array) -> Array:
    # Adam steps in the weights of standardised features. The first feature is the constant.
    means, spreads = cases.features.mean(axis=0), cases.features.std(axis=0) + 0.1
    means[0], spreads[0] = 0, 1
    to_weights = np.diag(1 / spreads)
    to_weights[0] -= means / spreads
    generator, start = np.random.default_rng(0), start.astype(np.float32)
    change, velocity, power = np.zeros((3, *start.shape), np.float32)
    for step in range(1, _STEPS + 1):
        rows = generator.integers(len(cases.features), size=_BATCH)
        batch = Cases._make(column[rows] for column in cases)
        trust = batch.trust(start + to_weights @ change)
        joint = trust * batch.probabilities + np.float32(1e-35)
        slopes = trust - joint / joint.sum(axis=1, keepdims=True)
        gradient = to_weights.T @ (batch.features.T @ slopes) / _BATCH
        gradient += change * (_START_TOKENS / len(cases.features))
        velocity += 0.1 * (gradient - velocity)
        power += 0.01 * (gradient**2 - power)
        scale = np.sqrt(power / (1 - 0.99**step)) + 1e-8
        change -= _LEARNING_RATE * (1 - step / _STEPS) * velocity / scale
    return start + to_weights @ change
